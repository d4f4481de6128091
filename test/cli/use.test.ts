import { describe, expect, test } from "vitest";
import { ADA, BOB, ISOLATIONS, testWith, twoUsers } from "../support/abilities.js";
import { expectRefusal, installation, simulate, WAIT_FOR_INPUT } from "../support/host.js";
import { WatchedHost } from "../support/watched-host.js";

const OPEN = 'exec 3<"$CHIPMUX_ROOT$TPU_VISIBLE_DEVICE_PATHS"';
const HINT = /try `chipmux doctor` and `chipmux doctor --explain (.+)`/;
const SOON = { env: { CHIPMUX_IDLE_AFTER: "500ms" } };
const LIBRARY = JSON.stringify(`${installation}/dist/index.js`);

test("--require-use stops a job that opens nothing, whatever it then exits with, and frees the chip", async () => {
  const host = simulate("v5e-4");
  const { code, stderr } = await host.start("run --require-use 300ms", ["sh", "-c", "trap 'exit 0' TERM; cat"]).done;
  expect(stderr).toMatch(/stopping the job: it has not opened tpu:\d within 300ms/);
  expect(stderr).toMatch(HINT);
  expect(code).toBe(1);
  expect(await host.states()).not.toContain("leased");
});

describe.each(ISOLATIONS)("with flags $flags", ({ flags, needs }) => {
  testWith(...needs)("--require-use spares a job whose child opens a device", async () => {
    const job = ["sh", "-c", `(${OPEN}; sleep 1.5); exit 0`];
    expect(await simulate("v5e-4").chipmux(`run --require-use 1s ${flags}`, job)).toMatchObject({
      code: 0,
      stderr: "",
    });
  });
});

test("a job that ends early, unseen, keeps its exit code and gets a warning", async () => {
  const outcome = await simulate("v5e-4").chipmux("run --require-use 1h", ["true"]);
  expect(outcome).toMatchObject({ code: 0, stderr: expect.stringMatching(/ended without being seen to open tpu:\d/) });
});

testWith(twoUsers)("a job whose open files are hidden is not stopped on a guess", async () => {
  const hide = "import ctypes, sys; ctypes.CDLL(None).prctl(4, 0); sys.stdin.read()";
  const job = simulate("v5e-4").start("run --require-use 1500ms", ["/usr/bin/python3", "-c", hide], { uid: ADA });
  await job.shows(/cannot see whether the job has opened/);
  expect((await job.finish()).code).toBe(0);
});

test("--require-use reaches detached jobs, sweeps and the library, and the hint names the log", async () => {
  const host = simulate("v5e-4");
  const script = `import(${LIBRARY}).then(({ run }) => run(["sleep", "600"], { requireUse: 200 })).then((result) => console.log(JSON.stringify(result)))`;
  const library = host.spawn([process.execPath, "-e", script]);
  const batch = host.start([
    "batch",
    host.write("sweep", "sleep 600\n"),
    "--require-use",
    "200ms",
    "--logs",
    "my logs",
  ]);
  const id = (await host.chipmux("run -d --require-use 200ms", ["sleep", "600"])).stdout.trim();

  const followed = await host.chipmux(`logs -f ${id}`);
  const status = await host.json(`logs ${id}`);
  expect(followed).toMatchObject({ code: 1, stderr: expect.stringContaining("had opened none of its devices") });
  expect(status).toMatchObject({ exitCode: 1, unused: true });
  expect(followed.stderr.match(HINT)?.[1]).toBe(status.log);
  const swept = await batch.done;
  expect(swept).toMatchObject({ code: 1, stdout: expect.stringContaining("opened no device") });
  expect(swept.stderr.match(HINT)?.[1]).toBe("'my logs/1.log'");
  expect(JSON.parse((await library.done).stdout)).toMatchObject({ exitCode: 1, unused: true, timedOut: false });
});

test.each([
  ["--require-use 0", /would stop the job at once/],
  ["--require-use soon", /require-use is "soon"/],
  ["--require-use 1m --kind cpu", /cpu device is never opened/],
])("%s is refused", async (flags, message) => {
  expectRefusal(await simulate("v5e-4").chipmux(`run ${flags}`, ["true"]), 2, message);
});

test("only a job that fails by itself on an accelerator points to doctor", async () => {
  const host = simulate("v6e-8");
  const cancelled = await host.occupy("--note doomed");
  await host.chipmux(`cancel ${(await host.queue()).leases[0]?.id}`);
  const outcomes = await Promise.all([
    host.chipmux("run", ["false"]),
    host.chipmux("run", ["sh", "-c", "kill -ABRT $$"]),
    host.chipmux("run", ["true"]),
    host.chipmux("run --quiet", ["false"]),
    host.chipmux("run --kind cpu", ["false"]),
    host.chipmux("run --timeout 100ms", ["sleep", "600"]),
    host.chipmux("run", ["sh", "-c", "kill -INT $$"]),
    cancelled.done,
  ]);
  expect(outcomes.map(({ stderr }) => HINT.test(stderr))).toEqual([true, true, ...Array(6).fill(false)]);
});

test("leases that sit idle are flagged, and those at work are not", async () => {
  const host = new WatchedHost("v6e-8");
  await host.start("run --devices tpu:0", ["sh", "-c", `${OPEN}; echo opened; exec cat`]).shows(/opened/);
  await host.occupy("--kind cpu");
  await host.serve({ duty: { 0: 80 } }, "--devices tpu:1");
  const stalled = await host.serve({ duty: { 0: 0 } }, "--devices tpu:2");
  const keep = `import(${LIBRARY}).then(({ lease }) => lease({ devices: ["tpu:3"] })).then(() => process.stdin.resume())`;
  const library = host.spawn([process.execPath, "-e", keep]);
  await host.occupy("--devices tpu:4");
  await host.chipmux("hold --for 1h --devices tpu:5");

  const idle = async () => {
    const { leases } = await host.json("queue", SOON);
    return leases
      .flatMap((lease: { idleSince?: string; devices: string[] }) => (lease.idleSince ? lease.devices : []))
      .sort();
  };
  await expect.poll(idle).toEqual(["tpu:2", "tpu:3", "tpu:4", "tpu:5"]);
  expect((await host.chipmux("queue", [], SOON)).stdout).toMatch(/held, idle \d+m?s +tpu:5/);
  expect((await host.chipmux("ls", [], SOON)).stdout).toMatch(/^tpu:4 .* leased, idle \d+m?s/m);
  expect((await host.chipmux("queue", [], { env: { CHIPMUX_IDLE_AFTER: "1h" } })).stdout).not.toContain("idle");

  stalled.type('{"duty": {"0": 5}}\n');
  await expect.poll(async () => (await host.ls(SOON)).devices[2]?.lease).not.toHaveProperty("idleSince");
  // Looking for idleness does not keep a program alive.
  expect((await library.finish()).code).toBe(0);
});

testWith(twoUsers)("a user who cannot see another's processes still learns which lease is idle", async () => {
  const host = simulate("v5e-4");
  const working = ["sh", "-c", `${OPEN}; echo opened; exec cat`];
  await host.start("run --devices tpu:0", working, { uid: ADA }).shows(/opened/);
  host.start("run --devices tpu:1", WAIT_FOR_INPUT, { uid: ADA });
  const flags = async () =>
    (await host.ls({ ...SOON, uid: BOB })).devices.map(({ lease }) => Boolean(lease?.idleSince));
  await expect.poll(flags).toEqual([false, true, false, false]);
});
