import { expect, test } from "vitest";
import { shellJoin } from "../../src/common/text.js";
import type { DeviceList } from "../../src/index.js";
import { ADA, BOB, bubblewrap, testWith, twoUsers } from "../support/abilities.js";
import { freePort } from "../support/tpu-job.js";
import { WatchedHost } from "../support/watched-host.js";

const GIB = 2 ** 30;
const reading = (gib: number, utilization: number) => ({ memoryUsedBytes: gib * GIB, utilization });

test("each job's readings go to its own chips, in the order of libtpu's ids, and 0 is a reading", async () => {
  const host = new WatchedHost("v5e-4");
  await host.serve({ memory: { 8: GIB, 12: 5 * GIB }, duty: { 8: 25, 12: 100 } }, "--devices tpu:2,3");
  await host.serve({ nodes: await host.nodesOf(0), memory: { 0: 0 }, duty: { 0: 0 } });
  await expect.poll(() => host.readings()).toEqual([reading(0, 0), {}, reading(1, 0.25), reading(5, 1)]);
  await expect.poll(async () => (await host.chipmux("ls")).stdout).toMatch(/^tpu:3 .* 5\/16 GiB +100% +leased/m);
});

test.each([
  { profile: "v3-8", duty: { 0: 40 } },
  { profile: "7x", duty: { 0: 30, 1: 50 } },
])("the two cores of a chip are joined on $profile", async ({ profile, duty }) => {
  const host = new WatchedHost(profile);
  await host.serve({ memory: { 0: GIB, 1: 2 * GIB }, duty: duty as Record<number, number> }, "--devices tpu:1");
  await expect.poll(() => host.readings()).toEqual([{}, reading(3, 0.4), {}, {}]);
});

test("a job of one process a chip is read whole from its one server", async () => {
  const host = new WatchedHost("v5e-4");
  const env = { TPU_RUNTIME_METRICS_PORTS: `${await freePort()}` };
  const [first = "", second = ""] = await host.nodesOf(0, 1);
  await host.open(second, { env });
  await host.spawn(host.job({ nodes: [first], duty: { 0: 10, 1: 20 } }), { env }).shows(/serving/);
  await expect.poll(() => host.readings()).toEqual([{ utilization: 0.1 }, { utilization: 0.2 }, {}, {}]);
});

test("a chip with no server is held with its usage unknown, even if another job has its port", async () => {
  const host = new WatchedHost("v5e-4");
  const env = { TPU_RUNTIME_METRICS_PORTS: `${await freePort()}` };
  const [first = "", second = ""] = await host.nodesOf(0, 1);
  await host.open(first, { env });
  await host.spawn(host.job({ nodes: [second], duty: { 0: 70 } }), { env }).shows(/serving/);
  await host.open((await host.nodesOf(2))[0] as string);
  await expect.poll(() => host.readings()).toEqual([{}, { utilization: 0.7 }, {}, {}]);
  const { stdout } = await host.chipmux("ls");
  expect(stdout).toMatch(/^tpu:0 .* 16 GiB +unknown +busy/m);
  expect(stdout).toMatch(/^tpu:3 .* 16 GiB +free/m);
});

test("a server that misbehaves costs only its own readings", async () => {
  const host = new WatchedHost("v5e-4");
  const job = await host.serve({ memory: { 0: GIB }, duty: { 0: 50 } }, "--devices tpu:0");
  await host.serve({ memory: { 0: GIB }, duty: { 0: 50 } }, "--devices tpu:1");
  const cases = [
    [{ fault: "hang" }, /no answer within 300ms/],
    [{ fault: "not gRPC" }, /is not gRPC/],
    [{ fault: "flood" }, /too large/],
    [{ fault: "garbage" }, /usage is unknown.*(varint|type)/i],
    // Rows for two chips from a job with one, and a value that no duty cycle has.
    [{ fault: null, memory: { 0: 1, 1: 2 }, duty: { 0: -1 } }, /^$/],
  ] as const;
  for (const [change, warning] of cases) {
    job.type(`${JSON.stringify(change)}\n`);
    const look = async () => {
      const { devices, warnings } = await host.ls();
      return [devices[0]?.readings, devices[1]?.readings, warnings.join()];
    };
    await expect.poll(look).toEqual([{}, reading(1, 0.5), expect.stringMatching(warning)]);
  }
});

test("a holder's other ports are never contacted", async () => {
  const host = new WatchedHost("v5e-4");
  const job = await host.serve({ port: await freePort(), duty: { 0: 50 } }, "--devices tpu:0");
  expect(await host.readings()).toEqual([{}, {}, {}, {}]);
  expect((await job.finish()).stdout).toBe("serving\n");
});

/** Runs jobs, and then each listing until it has a reading, on a network of their own where the usual ports are free. */
async function onUsualPorts(host: WatchedHost, jobs: string[][], listings: string[], wrapper: string[] = []) {
  const script = `
    mkfifo -m 666 never; exec 9<>never
    ${jobs.map((job, index) => `${shellJoin(job)} <&9 >log${index} &`).join("\n")}
    ${jobs.map((_, index) => `until grep -qs serving log${index}; do sleep 0.05; done`).join("\n")}
    ${listings.map((prefix) => `while ${prefix} chipmux ls --json >out; grep -q 'no answer' out; do :; done; tr -d '\\n' <out; echo`).join("\n")}
    echo done`;
  const sandbox = ["bwrap", "--dev-bind", "/", "/", "--unshare-net"];
  const shell = host.spawn([...sandbox, ...wrapper, "sh", "-c", script]);
  await shell.shows(/^done$/m);
  const documents: DeviceList[] = shell.stdout.split("\n", listings.length).map((line) => JSON.parse(line));
  return documents.map(({ devices }) => devices.map(({ readings }) => readings.utilization));
}

const none = undefined;

testWith(bubblewrap, twoUsers)("split jobs are read on the ports of their leases, by any user", async () => {
  const host = new WatchedHost("v5e-4");
  const as = (uid: number) => ["setpriv", `--reuid=${uid}`, `--regid=${uid}`, "--clear-groups"];
  const run = (devices: string) => [...as(ADA), "chipmux", "run", "--devices", devices, "--"];
  const jobs = [
    [...run("tpu:1"), ...host.job({ duty: { 0: 10 }, address: "::1" })],
    [...run("tpu:2,3"), ...host.job({ duty: { 0: 20, 1: 30 }, address: "127.0.0.1" })],
  ];
  const expected = [none, 0.1, 0.2, 0.3];
  expect(await onUsualPorts(host, jobs, [shellJoin(as(ADA)), shellJoin(as(BOB))])).toEqual([expected, expected]);
});

testWith(bubblewrap)(
  "a server with no holder in sight is read on a real host, and never on a simulated one",
  async () => {
    const host = new WatchedHost("cpu");
    const jobs = [
      host.job({ nodes: [], port: 8431, duty: { 0: 10, 1: 20, 2: 30, 3: 40 } }),
      // Its lease gives it port 8431 too.
      ["chipmux", "run", "--devices", "tpu:0", "--", "sh", "-c", "echo serving; exec cat"],
    ];
    const mounted = ["chipmux", "sim", "v5e-4", "--mount", "--"];
    expect(await onUsualPorts(host, jobs, [""], mounted)).toEqual([[none, none, none, none]]);
    const real = await onUsualPorts(new WatchedHost("cpu"), jobs.slice(0, 1), ["env CHIPMUX_ROOT="], mounted);
    expect(real).toEqual([[0.1, 0.2, 0.3, 0.4]]);
  },
);
