import { openSync } from "node:fs";
import { createServer, type ServerHttp2Stream } from "node:http2";
import { createInterface } from "node:readline";
import { buffer } from "node:stream/consumers";
import { PbfWriter } from "pbf";

// Does what libtpu does inside a job: keeps its chips' nodes open, and serves their metrics on its first port.
// Its argument is a JobPlan as JSON. Each line of input changes the plan, and the end of input ends it.

export interface JobPlan {
  /** The default is the nodes of its lease. */
  nodes?: string[];
  port?: number;
  address?: string;
  /** By libtpu's device id. A metric that is left out answers NOT_FOUND. */
  memory?: Record<number, number>;
  duty?: Record<number, number>;
  fault?: "hang" | "garbage" | "flood" | "not gRPC";
}

const NOT_FOUND = "5";
const { CHIPMUX_ROOT = "", TPU_VISIBLE_DEVICE_PATHS = "", TPU_RUNTIME_METRICS_PORTS = "" } = process.env;
const plan: JobPlan = JSON.parse(process.argv[2] ?? "{}");

function encodeReply(rows: Record<number, number>, isInteger: boolean): Uint8Array {
  const writer = new PbfWriter();
  const nest = (field: number, write: () => void) => writer.writeMessage(field, write, undefined);
  nest(1, () => {
    for (const [id, value] of Object.entries(rows).reverse()) {
      nest(3, () => {
        nest(1, () => nest(2, () => writer.writeVarintField(3, Number(id))));
        nest(3, () => (isInteger ? writer.writeVarintField(2, value) : writer.writeDoubleField(1, value)));
      });
    }
  });
  return writer.finish();
}

async function answer(stream: ServerHttp2Stream): Promise<void> {
  const isMemory = (await buffer(stream.iterator({ destroyOnReturn: false }))).includes("memory.usage");
  const rows = isMemory ? plan.memory : plan.duty;
  const headers = { ":status": 200, "content-type": "application/grpc" };
  if (plan.fault === "hang") return;
  if (plan.fault === "not gRPC") return stream.respond({ ":status": 404 }, { endStream: true });
  if (!rows) return stream.respond({ ...headers, "grpc-status": NOT_FOUND }, { endStream: true });

  const message = plan.fault ? Buffer.alloc(plan.fault === "flood" ? 2 ** 21 : 9, 0xff) : encodeReply(rows, isMemory);
  const prefix = Buffer.alloc(5);
  prefix.writeUInt32BE(message.length, 1);
  stream.respond(headers, { waitForTrailers: true });
  stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" })).end(Buffer.concat([prefix, message]));
}

for (const node of plan.nodes ?? TPU_VISIBLE_DEVICE_PATHS.split(",")) openSync(CHIPMUX_ROOT + node, "r");
createServer()
  .on("session", () => console.log("contacted"))
  .on("stream", (stream) => answer(stream.on("error", () => {})).catch(() => {}))
  .listen(plan.port ?? Number.parseInt(TPU_RUNTIME_METRICS_PORTS, 10), plan.address, () => console.log("serving"));
createInterface(process.stdin)
  .on("line", (line) => Object.assign(plan, JSON.parse(line)))
  .on("close", () => process.exit());
