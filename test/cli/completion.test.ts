import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { type As, simulate, type TestHost } from "../support/host.js";

/** What fish is told for a line that ends at the cursor: the candidates, or else what to complete by itself. */
async function offered(host: TestHost, line: string, as?: As): Promise<string> {
  const completion = host.start("completion fish --candidates", [], as);
  completion.type(`chipmux ${line}\0`.replaceAll(" ", "\0"));
  const [type, ...lines] = (await completion.finish()).stdout.split("\n").slice(0, -1);
  return type === "words" ? lines.map((candidate) => candidate.split("\t")[0]).join(" ") : String(type);
}

async function expectOffers(host: TestHost, expected: Record<string, string>): Promise<void> {
  const actual: Record<string, string> = {};
  for (const line of Object.keys(expected)) actual[line] = await offered(host, line);
  expect(actual).toEqual(expected);
}

test("commands, flags and values follow from the commands' definitions", async () => {
  await expectOffers(simulate("v5e-4"), {
    re: "release rerun",
    "slice d": "doctor down",
    "run --no": "--no-wait --note --no-linger",
    "--kind c": "cuda cpu",
    "run -n ": "all",
    "run --devices=tpu:0,tpu:2,": "--devices=tpu:0,tpu:2,tpu:1 --devices=tpu:0,tpu:2,tpu:3",
    "who tpu:1 ": "tpu:0 tpu:2 tpu:3",
    "jobs --state failed,s": "failed,succeeded failed,skipped",
    "compile --for v5e-1": "v5e-1 v5e-16 v5e-128",
    "sim mi": "mixed",
    "sim ./": "files",
    "batch --logs ": "folders",
    "run --chips 2 -- python --": "command 6",
    "run pyt": "command 3",
  });
});

test("each command is offered the jobs that it can act on", async () => {
  const host = simulate("v5e-4");
  const ended = await host.detach("--name ended", ["false"]);
  await host.chipmux("wait ended");
  const live = await host.detach("--name live", ["sleep", "100"]);
  const { id: hold } = await host.json("hold --name held --devices tpu:3");
  await expectOffers(host, {
    "cancel ": `${live} live ${hold} held`,
    "release ": `${hold} held tpu:3`,
    "extend ": `${hold} held`,
    "rerun ": `${ended} ended`,
    "logs ": `${ended} ended ${live} live`,
    "run --after ": `${live} live`,
  });
});

test("Tab asks neither a cluster nor the metadata server", async () => {
  const asked: unknown[] = [];
  const server = createServer((request, response) => response.writeHead(404).end(String(asked.push(request.url))));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const as = { env: { GCE_METADATA_HOST: address, RAY_ADDRESS: `http://${address}` } };
  const host = simulate("v5e-4");
  // With no file that names its slice, `ls` does ask.
  rmSync(`${host.root}/etc/tpu`, { recursive: true });
  expect(await offered(host, "who tpu:3", as)).toBe("tpu:3");
  expect(await offered(host, "slice stop ", as)).toBe("");
  expect(asked).toEqual([]);
  await host.ls(as);
  expect(asked).not.toEqual([]);
});
