import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test, vi } from "vitest";
import { sleep } from "../../src/common/async.js";
import { range } from "../../src/common/collections.js";
import { Channel } from "../../src/slice/ray/channel.js";
import { RayClient } from "../../src/slice/ray/client.js";
import { findRun, runMetadata, stopRun } from "../../src/slice/runs.js";

const SILENCE_MS = 500;
/** More than the sockets between the two sides can hold. */
const LOG = "line\n".repeat(4_000_000);

async function connect(serveRun?: RequestListener): Promise<RayClient> {
  const server = createServer((request, response) => {
    const { url = "" } = request;
    if (serveRun && /jobs|logs|packages/.test(url)) serveRun(request, response);
    else if (url === "/stalls") response.write("line\n");
    else response.end(url === "/log" ? LOG : '{"ray_version": "2.61.0"}');
  });
  onTestFinished(() => void server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  return RayClient.connect({ address: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, settings: {} });
}

test("a reader may pause for longer than the dashboard may be silent", async () => {
  let length = 0;
  for await (const piece of (await connect()).stream("log", { silenceMs: SILENCE_MS })) {
    if (length === 0) await sleep(3 * SILENCE_MS);
    length += piece.length;
  }
  expect(length).toBe(LOG.length);
});

test("a dashboard that falls silent in the middle of an answer is given up", async () => {
  const answer = (await connect()).text("stalls", { silenceMs: SILENCE_MS });
  await expect(answer).rejects.toMatchObject({ code: "CLUSTER_UNREACHABLE" });
});

test("an answer that Ray cuts while its reader is stalled costs no record, and is no outage", async () => {
  const records = [...range(20_000).map((n) => ({ type: "note", message: String(n).padEnd(1000) })), { type: "ended" }];
  const log = records.map((record, index) => `${JSON.stringify({ n: index + 1, ...record })}\n`).join("");
  const cuts: (() => void)[] = [];
  const client = await connect(({ url = "" }, response) => {
    if (url.includes("jobs")) return void response.end('{"status": "SUCCEEDED", "driver_node_id": "head"}');
    cuts.push(() => response.destroy());
    // The first is still being sent when it is cut.
    if (cuts.length === 1) response.write(log.slice(0, log.length / 2));
    else response.end(log);
  });
  const [notes, received]: [string[], unknown[]] = [[], []];
  for await (const record of new Channel(client, "id", (note) => notes.push(note)).records())
    if (received.push(record) === 1) cuts[0]?.();
  expect([notes, received.length, received.at(-1)]).toEqual([[], records.length, { type: "ended" }]);
});

test("a stop waits out a long grace period before it has Ray kill the driver", async () => {
  const MINUTE_MS = 60_000;
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const began = performance.now();
  let killedAfterMs: number | undefined;
  const client = await connect(({ url = "" }, response) => {
    if (url.endsWith("/stop")) killedAfterMs ??= performance.now() - began;
    vi.advanceTimersByTime(MINUTE_MS);
    const status = killedAfterMs === undefined ? "RUNNING" : "STOPPED";
    response.end(JSON.stringify({ status, metadata: runMetadata("train", 5 * MINUTE_MS) }));
  });
  await stopRun(client, "id");
  expect(killedAfterMs).toBeGreaterThan(8 * MINUTE_MS);
});

test.each(["abc", " Chipmux-ABC", "a", "chipmux-trial"])("a run is found as %j", async (typed) => {
  const job = { submission_id: "chipmux-abc", status: "RUNNING", metadata: runMetadata("true", 0, "chipmux-trial") };
  const client = await connect((_request, response) => response.end(JSON.stringify([job])));
  expect(await findRun(client, typed)).toMatchObject({ id: "abc" });
});
