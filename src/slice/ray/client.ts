import { execFile } from "node:child_process";
import * as http from "node:http";
import * as https from "node:https";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";
import * as v from "valibot";
import { ChipmuxError, errnoOf, messageOf, orUndefined } from "../../common/errors.js";
import { lastLine, truncate } from "../../common/text.js";
import type { Environment } from "../../host/host.js";
import type { ClusterOptions } from "../options.js";
import { recallCluster } from "./remembered.js";
import { type Endpoint, findEndpoint, findToken, type Token } from "./settings.js";
import { requireSupportedRay } from "./versions.js";

const FIRST_ANSWER_MS = 5000;
const SILENCE_MS = 30_000;
/** What a proxy says when the dashboard is away, and what the dashboard says when it is swamped. */
const PASSING_STATUSES = [429, 502, 503, 504];

interface RequestOptions {
  method?: "GET" | "POST" | "PUT";
  body?: string | Uint8Array;
  silenceMs?: number;
}

/** Ray's dashboard. It uses `node:http`, because Ray takes `fetch` for a browser and refuses it every change. */
export class RayClient {
  readonly endpoint: Endpoint;
  readonly env: Environment;
  #token?: Token;

  private constructor(endpoint: Endpoint, env: Environment) {
    this.endpoint = endpoint;
    this.env = env;
  }

  static async connect({ address, settings = process.env }: ClusterOptions): Promise<RayClient> {
    const client = new RayClient(findEndpoint(address, settings), settings);
    // Asked with no token, since a cluster that needs none refuses any request that has one.
    const mode = await client.#send("api/authentication_mode", { silenceMs: FIRST_ANSWER_MS }).then(text);
    if (/"authentication_mode": *"(?!disabled)/.test(mode)) client.#token = findToken(client.endpoint, settings);
    const { ray_version } = await client.json("api/version", v.object({ ray_version: v.string() }));
    requireSupportedRay(ray_version, `the cluster at ${client.endpoint.name}`);
    return client;
  }

  async json<S extends v.GenericSchema>(path: string, schema: S, call?: RequestOptions): Promise<v.InferOutput<S>> {
    const answer = await this.text(path, call);
    const parsed = v.safeParse(
      schema,
      orUndefined(() => JSON.parse(answer)),
    );
    if (parsed.success) return parsed.output;
    throw this.#failure(`gave an answer to ${path} that is not Ray's`);
  }

  async text(path: string, call?: RequestOptions): Promise<string> {
    let whole = "";
    for await (const piece of this.stream(path, call)) whole += piece;
    return whole;
  }

  async *stream(path: string, call: RequestOptions = {}): AsyncGenerator<string> {
    const response = await this.#send(path, call);
    try {
      if (response.statusCode !== 200) throw this.#refusal(path, response.statusCode ?? 0, await text(response));
      for await (const piece of response.setEncoding("utf8")) {
        // A reader that holds the answer up, as under a pager, is not a server that has fallen silent.
        response.socket?.setTimeout(0);
        yield piece;
        response.socket?.setTimeout(call.silenceMs ?? SILENCE_MS);
      }
    } catch (error) {
      throw error instanceof ChipmuxError ? error : this.#unreachable(error);
    }
  }

  async #send(path: string, call: RequestOptions): Promise<http.IncomingMessage> {
    try {
      return await this.#request(path, call).catch(async (error) => {
        await this.#reopenAfter(error);
        return this.#request(path, call);
      });
    } catch (error) {
      throw error instanceof ChipmuxError ? error : this.#unreachable(error);
    }
  }

  /** Opens the tunnel of `slice up` again if it has closed. Throws if that is not the trouble. */
  async #reopenAfter(error: unknown): Promise<void> {
    const { tokenPath, reopen: [file, ...args] = [] } = this.endpoint;
    if (tokenPath && !recallCluster(this.env))
      throw new ChipmuxError("NO_CLUSTER", "the cluster has been stopped", "Start one with `chipmux slice up`.");
    if (!file || !["ECONNREFUSED", "ENOENT"].includes(errnoOf(error) ?? "")) throw error;
    await promisify(execFile)(file, args, { env: this.env });
  }

  #request(path: string, { method, body, silenceMs = SILENCE_MS }: RequestOptions): Promise<http.IncomingMessage> {
    const { url, socketPath } = this.endpoint;
    const headers = this.#token && { authorization: `Bearer ${this.#token.value}` };
    return new Promise((resolve, reject) => {
      const options = { method, socketPath, headers, timeout: silenceMs };
      const request = (url.protocol === "https:" ? https : http).request(new URL(path, url), options, resolve);
      request.on("timeout", () => request.destroy(new Error(`no answer in ${silenceMs / 1000}s`)));
      request.on("error", reject).end(body);
    });
  }

  #refusal(path: string, status: number, body: string): ChipmuxError {
    if (status === 401 || status === 403) {
      const what = this.#token ? `refuses the token in ${this.#token.source}` : `refuses access (HTTP ${status})`;
      const fix = "Set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to the cluster's token.";
      return new ChipmuxError("PERMISSION_DENIED", `the cluster at ${this.endpoint.name} ${what}`, fix);
    }
    // Ray's errors are tracebacks.
    const reason = `HTTP ${status}: ${truncate(lastLine(body), 200)}`;
    if (PASSING_STATUSES.includes(status)) return this.#unreachable(new Error(reason));
    return this.#failure(`answered ${path.split("?")[0]} with ${reason}`);
  }

  #failure(what: string): ChipmuxError {
    const fix = "Check that this is the address of Ray's dashboard, and that the cluster is healthy.";
    return new ChipmuxError("CLUSTER_FAILED", `the server at ${this.endpoint.name} ${what}`, fix);
  }

  #unreachable(cause: unknown): ChipmuxError {
    const message = `cannot reach Ray's dashboard at ${this.endpoint.name} (${messageOf(cause).trim() || errnoOf(cause)})`;
    const fix = this.endpoint.tokenPath
      ? "Run `chipmux slice up` again, or `chipmux slice down` to forget that cluster."
      : "Check the address, and any tunnel to it. The usual port is 8265, and the head needs ray[default].";
    return new ChipmuxError("CLUSTER_UNREACHABLE", message, fix, { cause });
  }
}
