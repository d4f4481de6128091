import { type ClientHttp2Session, connect, type IncomingHttpHeaders } from "node:http2";
import { withinTime } from "../common/async.js";

// Unary calls on `node:http2`, because loading @grpc/grpc-js would more than double the time of a listing.

/** A flag for compression, which we never offer, and the message's length. */
const PREFIX_BYTES = 5;
const LARGEST_REPLY_BYTES = 1024 * 1024;
const OK = "0";

/** See `Host.callGrpc`. */
export async function callGrpc(
  url: string,
  requests: readonly Uint8Array[],
  timeoutMs: number,
): Promise<(Uint8Array | undefined)[]> {
  const { origin, pathname } = new URL(url);
  // A failure of the connection reaches each of its calls too.
  const session = connect(origin).on("error", () => {});
  try {
    return await withinTime(Promise.all(requests.map((request) => call(session, pathname, request))), timeoutMs);
  } finally {
    session.destroy();
  }
}

function call(session: ClientHttp2Session, path: string, request: Uint8Array): Promise<Uint8Array | undefined> {
  const prefix = Buffer.alloc(PREFIX_BYTES);
  prefix.writeUInt32BE(request.length, 1);
  const headers = { ":method": "POST", ":path": path, "content-type": "application/grpc", te: "trailers" };
  const stream = session.request(headers).end(Buffer.concat([prefix, request]));

  return new Promise((resolve, reject) => {
    let body = Buffer.alloc(0);
    let status: unknown;
    // A call that fails at once has its status in the headers, and no trailers.
    const noteStatus = (fields: IncomingHttpHeaders) => {
      status = fields["grpc-status"];
    };
    stream.on("response", noteStatus).on("trailers", noteStatus).on("error", reject);
    stream.on("data", (chunk: Buffer) => {
      body = Buffer.concat([body, chunk]);
      if (body.length > LARGEST_REPLY_BYTES) stream.destroy(new Error("its reply is too large"));
    });
    stream.on("close", () => {
      if (status === undefined) reject(new Error("its reply is not gRPC"));
      else resolve(status === OK ? body.subarray(PREFIX_BYTES) : undefined);
    });
  });
}
