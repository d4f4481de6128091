import { chmodSync, readdirSync, renameSync, rmSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { liveProcesses } from "../../src/host/processes.js";
import { ordinaryUser, secondUser, testWith, twoUsers } from "../support/abilities.js";
import { NODES_STAND_IN } from "../support/extra-devices.js";
import { expectRefusal, installation, simulate, type TestHost, WAIT_FOR_INPUT } from "../support/host.js";
import { isRunning } from "../support/process.js";

// No device is granted twice, or against the pool, whatever is deleted, killed or hidden.

const [ada, bob] = [ordinaryUser, secondUser];

const tryRun = (host: TestHost, flags = "", as = {}) => host.chipmux(`run --no-wait ${flags}`, ["true"], as);

function emptyStateFolder({ stateFolder }: TestHost): void {
  for (const name of readdirSync(stateFolder)) rmSync(`${stateFolder}/${name}`, { force: true });
}

describe("after a clean-up of the state folder", () => {
  test("a held device still goes to one job at a time", async () => {
    const host = simulate("v5e-1");
    const { env } = await host.json("hold");
    await host.occupy("");
    for (const { pid } of (await host.queue()).leases) process.kill(pid, "SIGSTOP");
    rmSync(host.stateFolder, { recursive: true });
    for (const as of [{}, { env }]) expectRefusal(await tryRun(host, "", as), 75, /tpu:0 leased/);
  });

  test("a nested run stays inside its parent, even before the record is back", async () => {
    const host = simulate("v6e-8");
    const script = `kill -STOP $PPID; rm -r ${host.stateFolder}
      chipmux run -n 2 printenv CHIPMUX_DEVICES; chipmux run -n 4 true; echo $?; kill -CONT $PPID`;
    expect((await host.chipmux("run --devices tpu:4,5", ["sh", "-c", script])).stdout).toBe("tpu:4,tpu:5\n2\n");
  });

  test("owners restore their records, which keep their order and can be released and cancelled", async () => {
    const host = simulate("v5e-4");
    await host.json("hold --devices tpu:3", ada);
    const job = await host.occupy("", bob);
    const [large, small] = [await host.enqueue("--chips 4", bob), await host.enqueue("", bob)];
    const before = await host.queue();
    rmSync(host.stateFolder, { recursive: true });
    await expect.poll(() => host.queue()).toEqual(before);

    expectRefusal(await tryRun(host, "", bob), 75, /wanted first/);
    expect((await host.json("release", ada)).released).toHaveLength(1);
    expect((await host.chipmux(`cancel ${before.leases[1]?.id}`, [], bob)).code).toBe(0);
    expect((await job.done).code).toBe(143);
    await large.shows(/started on/);
    expect(small.stdout).toBe("");
  });
});

describe("when the supervisor and a Python launcher are killed", () => {
  const LAUNCHER = `
import os, subprocess, time
worker = subprocess.Popen(["/bin/sleep", "600"], env={"TEST_HOST": os.environ["TEST_HOST"]}, start_new_session=True)
print("pids", os.getpid(), worker.pid, flush=True)
time.sleep(600)`;

  /** Leaves only a worker that has none of the lease's descriptors or variables, and has not opened its chip yet. */
  async function orphanWorker(host: TestHost, flags: string, { withCompanions = false } = {}) {
    const job = host.start(`run ${flags}`, ["/usr/bin/python3", "-c", LAUNCHER], ada);
    const [, launcher, worker] = (await job.shows(/pids (\d+) (\d+)\n/)).map(Number) as [number, number, number];
    const companions = () => liveProcesses.descendants([job.pid]).filter(({ name }) => ["sh", "cat"].includes(name));
    await expect.poll(companions).toHaveLength(2);
    const { id } = (await host.queue()).leases[0] ?? {};
    job.child.kill("SIGSTOP");
    const doomed = [...(withCompanions ? companions().map(({ pid }) => pid) : []), launcher, job.pid];
    for (const pid of doomed) process.kill(pid, "SIGKILL");
    await job.exited;
    return { id, worker };
  }

  test("the lease lasts as long as the worker, even through a clean-up", async () => {
    const host = simulate("v5e-1");
    const { id, worker } = await orphanWorker(host, "");
    emptyStateFolder(host);
    const next = await host.enqueue("", bob);
    await expect.poll(async () => (await host.queue()).leases).toMatchObject([{ id }]);
    expect(next.stdout).toBe("");
    process.kill(worker);
    await next.shows(/started on/);
  });

  test("so it does if every process of chipmux's is killed with them", async () => {
    const host = simulate("v5e-1");
    const { id, worker } = await orphanWorker(host, "", { withCompanions: true });
    for (const as of [ada, bob]) expectRefusal(await tryRun(host, "", as), 75, /leased by/);
    expect(await host.states()).toEqual(["leased"]);
    const next = await host.enqueue("", bob);
    expect((await host.chipmux(`cancel ${id}`, [], ada)).code).toBe(0);
    expect(isRunning(worker)).toBe(false);
    await next.shows(/started on/);
  });

  test("the time limit still ends the worker", async () => {
    const host = simulate("v5e-1");
    await orphanWorker(host, "--timeout 3s");
    await expect.poll(() => host.processes()).toEqual([]);
    expect(await host.states()).toEqual(["free"]);
  });
});

test.each(["SIGKILL", "SIGSTOP"] as const)("%s for a supervisor's companions costs its job nothing", async (signal) => {
  const host = simulate("v5e-1");
  const job = host.start("run", ["sh", "-c", "echo started; exec sed d"]);
  const companions = () =>
    liveProcesses.descendants([job.pid]).filter(({ name, zombie }) => ["sh", "cat"].includes(name) && !zombie);
  await job.shows(/started/);
  await expect.poll(() => companions().length === 2 && host.processes().some(({ name }) => name === "sed")).toBe(true);
  const before = companions().map(({ pid }) => pid);
  for (const pid of before) process.kill(pid, signal);
  if (signal === "SIGKILL")
    await expect.poll(() => companions().filter(({ pid }) => !before.includes(pid))).toHaveLength(2);
  expect(await job.finish()).toMatchObject({ code: 0, stderr: "" });
  expect(host.processes()).toEqual([]);
});

test("an Accelerator that is joining a hold as it ends does not join the next job's lock", async () => {
  const host = simulate("cpu");
  host.tree.file("/sys/gate/lock", "1\n");
  // A vendor that lets the test choose the moment at which its first search for holders returns.
  const plugin = host.write(
    "gate.mjs",
    `import { existsSync, writeFileSync } from "node:fs";
     export default { apiVersion: 1, kind: "tpu2", timeoutMs: 60000, attach: () => ({ env: {} }),
       discover: () => [{ model: "Gate", nodes: [], lockFile: "/sys/gate/lock" }],
       async holders(host) {
         if (host.env.PAUSE) writeFileSync("paused", "");
         while (host.env.PAUSE && !existsSync("go")) await new Promise((resolve) => setTimeout(resolve, 10));
         return [];
       } };`,
  );
  const as = { env: { CHIPMUX_PLUGINS: plugin } };
  const { env } = await host.json("hold", as);
  const script = `
    import { Worker, MessageChannel } from "node:worker_threads";
    const { port1, port2: port } = new MessageChannel();
    const workerData = { device: "tpu2:0", env: { ...process.env }, argv: [], shareableKinds: [], port, answers: new Int32Array(new SharedArrayBuffer(4)) };
    new Worker("${installation}/dist/lease-worker.js", { workerData, transferList: [port], execArgv: [] });
    port1.once("message", (answer) => { console.log(answer.error?.code ?? "opened"); process.exit(); });`;
  const opener = host.spawn([process.execPath, "--input-type=module", "-e", script], { env: { ...env, PAUSE: "1" } });
  await expect.poll(() => readdirSync(`${host.root}/home`)).toContain("paused");
  await host.chipmux("release", [], as);
  await host.occupy("", as);
  host.write("go", "");
  expect((await opener.done).stdout).toBe("DEVICES_BUSY\n");
});

describe("what cannot be seen", () => {
  testWith(twoUsers)("a VFIO group that another user has open is busy until it is closed", async () => {
    const host = simulate("v5e-4");
    const holder = host.spawn(["flock", `${host.root}/dev/vfio/9`, ...WAIT_FOR_INPUT], bob);
    await holder.shows(/started/);
    const as = { ...ada, env: NODES_STAND_IN };
    expectRefusal(await tryRun(host, "--devices tpu:0", as), 75, /tpu:0 open without a lease in an unseen process/);
    expect((await host.jobEnv("--no-wait", as)).CHIPMUX_DEVICES).toBe("tpu:1");
    const waiter = await host.enqueue("--chips 4", as);
    await holder.finish();
    await waiter.shows(/started on/);
  });

  test("a chip whose group will not open is passed over, and never waited for", async () => {
    const host = simulate("v5e-4");
    // Like a node with no driver, a socket has an ordinary mode and gives ENXIO.
    rmSync(`${host.root}/dev/vfio/9`);
    await host.spawn(["python3", "-c", "import socket; socket.socket(socket.AF_UNIX).bind('../dev/vfio/9')"]).finish();
    expect((await host.jobEnv("")).CHIPMUX_DEVICES).toBe("tpu:1");
    expect((await host.jobEnv("--chips all")).CHIPMUX_DEVICES).toBe("tpu:2,tpu:3");
    const cause = "tpu:0 is unusable: /dev/vfio/9 has no driver behind it";
    expectRefusal(await host.chipmux("run --devices tpu:0", ["true"]), 2, new RegExp(cause));
    expectRefusal(await host.chipmux("run --chips 4", ["true"]), 2, new RegExp(`${cause}\\s+Ask for 1 or 2`));

    const job = await host.occupy("--chips 2");
    const waiter = await host.enqueue("--chips 2");
    await job.finish();
    await waiter.shows(/started on tpu:2,tpu:3/);
  });

  test("however few descriptors are left, an open chip is not granted", async () => {
    const host = simulate("v5e-1");
    await host.open("/dev/vfio/9");
    const script = `
      import { closeSync, openSync } from "node:fs";
      import { lease } from "${installation}/dist/index.js";
      const ask = () => lease({ wait: false, kind: "tpu", onWarning() {} }).then(() => "granted", (error) => error.code);
      const answers = [await ask()];
      const hoard = [];
      try { for (;;) hoard.push(openSync("/", "r")); } catch {}
      for (let spare = 0; spare < 6; spare++, closeSync(hoard.pop())) answers.push(await ask());
      console.log([...new Set(answers)].join());`;
    const limited = [
      "sh",
      "-c",
      'ulimit -n 100; exec "$@"',
      "sh",
      process.execPath,
      "--input-type=module",
      "-e",
      script,
    ];
    expect((await host.spawn(limited).finish()).stdout).toBe("DEVICES_BUSY,SYSTEM_ERROR\n");
  });

  test("a device whose driver will not list its users is not granted", async () => {
    const host = simulate("cpu");
    host.tree.file("/sys/mute/lock", "1\n");
    const vendor = `export default { apiVersion: 1, kind: "mute", attach: () => ({ env: {} }), holders() { throw new Error("no"); },
      discover: () => [{ model: "Mute", nodes: [], lockFile: "/sys/mute/lock" }] };`;
    const env = { CHIPMUX_PLUGINS: host.write("mute.mjs", vendor) };
    expectRefusal(await tryRun(host, "", { env }), 75, /mute:0 not known to be free/);
  });

  test("a waiter's quick look finds a process that has opened the chip since its last", async () => {
    const host = simulate("v5e-1");
    const running = await host.occupy("");
    const late = host.spawn(["sh", "-c", 'read _; exec 3<"$0"; echo opened; read _', `${host.root}/dev/vfio/9`]);
    const waiter = await host.enqueue("");
    await expect.poll(() => readdirSync(`${host.root}/tmp/chipmux-${process.getuid?.()}/cleared`)).toHaveLength(1);
    late.type("\n");
    await late.shows(/opened/);
    await running.finish();
    await waiter.shows(new RegExp(`open without a lease in pid ${late.pid}`));
  });
});

test("two containers with a sysfs each, and one state folder, take turns and subdivide each other's leases", async () => {
  const [first, second] = [simulate("v5e-1"), simulate("v5e-1")];
  const env = { CHIPMUX_STATE_DIR: first.stateFolder };
  const job = await first.occupy("");
  const inside = { env: { ...env, CHIPMUX_LEASE_TPU: (await first.queue()).leases[0]?.id } };
  job.child.kill("SIGSTOP");
  emptyStateFolder(first);
  expectRefusal(await tryRun(second, "", { env }), 75, /leased/);
  job.child.kill("SIGCONT");

  const inner = await second.occupy("", inside);
  expectRefusal(await tryRun(first, "", inside), 75, /leased/);
  await inner.finish();
  const waiter = await second.enqueue("", { env });
  await job.finish();
  await waiter.shows(/started on/);
});

describe("the pool", () => {
  function setPool({ tree, root }: TestHost, text: string): void {
    tree.file("/etc/chipmux/pool.new", text);
    renameSync(`${root}/etc/chipmux/pool.new`, `${root}/etc/chipmux/pool`);
  }

  testWith(twoUsers).each(["/etc/chipmux/pool", "/etc/chipmux"])("is an error if %s cannot be read", async (path) => {
    const host = simulate("v5e-4");
    setPool(host, "!tpu:0\n");
    chmodSync(host.root + path, 0o700);
    expectRefusal(await tryRun(host, "", ada), 1, /cannot read the pool.*EACCES/);
  });

  test("is obeyed by those who were waiting when it changed", async () => {
    const host = simulate("v5e-4");
    setPool(host, "tpu:0");
    const running = await host.occupy("");
    const [named, any] = [await host.enqueue("--devices tpu:0"), await host.enqueue("")];
    setPool(host, "tpu:2");
    await running.finish();
    expectRefusal(await named.done, 2, /tpu:0 is kept out of the pool/);
    await any.shows(/started on tpu:2/);

    const next = await host.enqueue("");
    setPool(host, "tpu:2-3");
    await next.shows(/started on tpu:3/);
  });

  test("is obeyed if it changes while the device is being checked", async () => {
    const host = simulate("v5e-1");
    setPool(host, "");
    const vendor = `import { writeFileSync } from "node:fs";
      export default {
        apiVersion: 1, kind: "abacus", attach: () => ({ env: {} }),
        discover: () => [0, 1].map((n) => ({ model: "Abacus", nodes: [], lockFile: "/home/lock-" + n })),
        holders() { writeFileSync("${host.root}/etc/chipmux/pool", "!abacus:0"); return []; },
      };`;
    for (const name of ["lock-0", "lock-1"]) host.write(name, "");
    const as = { env: { CHIPMUX_PLUGINS: host.write("abacus.mjs", vendor) } };
    expect((await host.jobEnv("--kind abacus", as)).CHIPMUX_DEVICES).toBe("abacus:1");
  });

  test("is obeyed by each line of a sweep, which spreads out when it grows", async () => {
    const host = simulate("v5e-4");
    setPool(host, "tpu:0");
    const change = (text: string) => `echo ${text} >$CHIPMUX_ROOT/etc/chipmux/pool`;
    const meet = "touch here-$CHIPMUX_DEVICES; until [ $(ls here-* | wc -l) = 2 ]; do sleep 0.02; done";
    const { jobs } = await host.json(
      `batch ${host.write("sweep", [change("tpu:1"), change("tpu:2-3"), meet, meet].join("\n"))}`,
    );
    const devices = jobs.flatMap((job: { devices: string[] }) => job.devices);
    expect([...devices.slice(0, 2), ...devices.slice(2).sort()]).toEqual(["tpu:0", "tpu:1", "tpu:2", "tpu:3"]);
  });

  test("advice on what to ask for instead can be followed", async () => {
    const host = simulate("v6e-8");
    setPool(host, "!tpu:7");
    expectRefusal(await tryRun(host, "--chips 8"), 2, /Ask for 1, 2 or 4\./);
    expectRefusal(await tryRun(host, "--chips 3"), 2, /Ask for 1, 2 or 4\./);
    expectRefusal(await tryRun(host, "--devices tpu:1,2"), 2, /Choose tpu:0,tpu:1, tpu:2,tpu:3 or tpu:4,tpu:5\./);
    expectRefusal(await tryRun(host, "--join-slice"), 2, /tpu:7 is kept out[\s\S]*Leave out --join-slice/);
    expect((await host.jobEnv("--chips all")).CHIPMUX_DEVICES).toBe("tpu:0,tpu:1,tpu:2,tpu:3");
  });
});

testWith(twoUsers)("a waiter needs no further process", async () => {
  const host = simulate("v5e-1");
  const running = await host.occupy("");
  const waiter = await host.enqueue("", { uid: 60_103 });
  const setLimit = (tasks: number) =>
    host.spawn(["prlimit", `--pid=${waiter.pid}`, `--nproc=${tasks}:`], { uid: 60_103 }).finish();
  expect((await setLimit(1)).code).toBe(0);
  const next = await host.enqueue("");
  await running.finish();
  expectRefusal(await waiter.done, 1, /run out of processes/);
  await next.shows(/started on/);
});
