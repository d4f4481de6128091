import { once } from "node:events";
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import { ChipmuxError, errnoOf, messageOf } from "../common/errors.js";
import type { Observation } from "../inventory/monitor.js";
import { CONTENT_TYPE, formatMetrics } from "./prometheus.js";

/** Scrapes this close together share one look at the host, so that no number of them can load it. */
const FRESH_MS = 1000;

const LISTEN_PROBLEMS: Record<string, [problem: string, fix: string]> = {
  EADDRINUSE: ["the port is in use", "Name another with --port; 0 picks a free one."],
  EACCES: ["only root may use that port", "Name one from 1024 with --port."],
};

/** Answers `GET /metrics`. The host is looked at only when somebody asks. */
export async function serveMetrics(observe: () => Promise<Observation>, host: string, port: number): Promise<Server> {
  let page: Promise<string> | undefined;
  const freshPage = () => {
    page ??= observe()
      .then(formatMetrics)
      .finally(() => setTimeout(() => (page = undefined), FRESH_MS));
    return page;
  };
  const server = createServer((request, response) => void answer(request, response, freshPage));
  try {
    await once(server.listen(port, host), "listening");
    return server;
  } catch (error) {
    const otherwise = [
      messageOf(error),
      "Give --host an address of this machine, or 0.0.0.0 for all of them.",
    ] as const;
    const [problem, fix] = LISTEN_PROBLEMS[errnoOf(error) ?? ""] ?? otherwise;
    throw new ChipmuxError("SYSTEM_ERROR", `cannot listen on ${host} port ${port}: ${problem}`, fix, { cause: error });
  }
}

async function answer({ method, url = "" }: IncomingMessage, response: ServerResponse, page: () => Promise<string>) {
  const send = (status: number, text: string, headers = {}) =>
    response.writeHead(status, { "content-type": CONTENT_TYPE, ...headers }).end(text);
  const [path] = url.split("?");
  if (path !== "/metrics") return send(path === "/" ? 200 : 404, "chipmux's metrics are at /metrics.\n");
  if (method !== "GET" && method !== "HEAD") return send(405, "Use GET.\n", { allow: "GET, HEAD" });
  return page().then(
    (text) => send(200, text),
    (error) => send(500, `${messageOf(error)}\n`),
  );
}
