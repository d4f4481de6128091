import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { sleep } from "../../src/common/async.js";
import { RayClient } from "../../src/slice/ray/client.js";

const SILENCE_MS = 500;
/** More than the sockets between the two sides can hold. */
const LOG = "line\n".repeat(4_000_000);

async function connect(): Promise<RayClient> {
  const server = createServer(({ url }, response) => {
    if (url === "/stalls") response.write("line\n");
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
