import { readFileSync } from "node:fs";
import { userInfo } from "node:os";
import { describe, expect, test } from "vitest";
import { run } from "../../src/index.js";
import { bubblewrap, ISOLATIONS, testWith } from "../support/abilities.js";
import { expectRefusal, simulate, type TestHost } from "../support/host.js";

// A stop reaches every process with all of its grace, and work that is cut short is never a success.

const ME = userInfo().username;

/** Takes its argument's seconds to save on TERM, and then exits with 0. */
const TRAINER = `
import signal, sys, time
def save(*_):
    print("saving")
    time.sleep(float(sys.argv[1]))
    print("saved")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("training")
time.sleep(600)`;
const SAVED_ONCE = "training\nsaving\nsaved\n";

const SCRIPTS = { "a script that traps TERM": "trap : TERM;", "a script that dies of it": "" };

function trainUnder(host: TestHost, prelude: string, seconds: number): string {
  return `${prelude} python3 ${host.write("train.py", TRAINER)} ${seconds}; exit $?`;
}

const cancel = async (host: TestHost, flags = "") =>
  host.chipmux(`cancel ${(await host.queue()).leases[0]?.id} ${flags}`);

describe.each(Object.entries(SCRIPTS))("Python under %s", (_name, prelude) => {
  describe.each([
    { nested: false, flags: "", needs: [] },
    ...ISOLATIONS.map((isolation) => ({ nested: true, ...isolation })),
  ])("with flags $flags, nested: $nested", ({ nested, flags, needs }) => {
    const via = nested ? ["chipmux", "run", "--grace", "100ms"] : [];

    testWith(...needs)("gets one TERM and all the grace that cancel gives", async () => {
      const host = simulate("v5e-1");
      const job = host.start(`run --grace 100ms ${flags}`, [...via, "sh", "-c", trainUnder(host, prelude, 1)]);
      await job.shows(/training/);
      expect((await cancel(host, "--grace 30s")).code).toBe(0);
      expect(await job.done).toMatchObject({
        code: 143,
        stdout: SAVED_ONCE,
        stderr: expect.stringContaining(`cancelled by ${ME}`),
      });
    });
  });

  test("saves when TERM is sent to the supervisor", async () => {
    const host = simulate("v5e-1");
    const job = host.start("run", ["sh", "-c", trainUnder(host, prelude, 0.8)]);
    await job.shows(/training/);
    job.child.kill("SIGTERM");
    expect((await job.done).stdout).toBe(SAVED_ONCE);
  });

  test("saves when its sweep is interrupted, and its line is no success", async () => {
    const host = simulate("v5e-1");
    const batch = host.start(`batch ${host.write("sweep", trainUnder(host, prelude, 0.6))} --logs logs --json`);
    const log = () => readFileSync(`${host.root}/home/logs/1.log`, "utf8");
    await expect.poll(log).toBe("training\n");
    batch.child.kill("SIGINT");
    expect(JSON.parse((await batch.done).stdout).jobs).toMatchObject([
      { status: "failed", exitCode: 143, cancelledBy: ME },
    ]);
    expect(log()).toBe(SAVED_ONCE);
  });
});

test("a program that prints as it saves keeps the `tee` that it prints through", async () => {
  const host = simulate("v5e-1");
  const job = host.start("run", ["sh", "-c", `python3 ${host.write("train.py", TRAINER)} 0.2 | cat | tee log`]);
  await job.shows(/training/);
  await cancel(host);
  expect((await job.done).stdout).toBe(SAVED_ONCE);
});

test("a program under a script that passes TERM on gets it once", async () => {
  const host = simulate("v5e-1");
  const script = `python3 ${host.write("train.py", TRAINER)} 0.5 & trap 'sleep 0.02; kill $!; wait' TERM; wait`;
  const job = host.start("run", ["bash", "-c", script]);
  await job.shows(/training/);
  await cancel(host);
  expect((await job.done).stdout).toBe(SAVED_ONCE);
});

test.each(["fork", "spawn"])("a program can save what a manager holds, started by %s", async (method) => {
  const host = simulate("v5e-1");
  const program = `
import multiprocessing, os, signal, time
def save(*_):
    time.sleep(0.3)
    print("saved", state["step"])
    os._exit(0)
state = multiprocessing.get_context("${method}").Manager().dict(step=7)
signal.signal(signal.SIGTERM, save)
print("training")
time.sleep(600)`;
  const job = host.start("run --grace 5m", ["python3", "-c", program]);
  await job.shows(/training/);
  await cancel(host);
  expect((await job.done).stdout).toBe("training\nsaved 7\n");
});

test("a job is no success if what it left running is killed", async () => {
  const job = simulate("v5e-1").start("run", ["sh", "-c", "sleep 600 &"]);
  const [, pid] = await job.shows(/pid (\d+)\)/);
  process.kill(Number(pid), "SIGKILL");
  expect((await job.done).code).toBe(137);
});

test("a job gets its own grace, which may be longer than cancel's slack", async () => {
  const host = simulate("v5e-1");
  const job = host.start("run --grace 5m", ["sh", "-c", trainUnder(host, "", 3.5)]);
  await job.shows(/training/);
  await cancel(host);
  expect((await job.done).stdout).toBe(SAVED_ONCE);
});

test.each(["cancel", "kill"])(
  "a detached job that saves and exits with 0 on %s is recorded as cancelled",
  async (how) => {
    const host = simulate("v5e-1");
    const started = await host.chipmux("run --detach --json", ["python3", host.write("train.py", TRAINER), "0"]);
    const { id, pid } = JSON.parse(started.stdout);
    const follower = host.start(`logs -f ${id}`);
    await follower.shows(/training/);
    if (how === "cancel") await cancel(host);
    else process.kill(pid);
    expectRefusal(await follower.done, 143, /was cancelled/);
    const { cancelled, cancelledBy, output } = await host.json(`logs ${id}`);
    expect([cancelled, cancelledBy, output]).toEqual([true, how === "cancel" ? ME : undefined, SAVED_ONCE]);
  },
);

describe.each(ISOLATIONS)("what a command leaves running, with $flags,", ({ flags, needs }) => {
  const background = "(sleep 0.8; echo compressed) &";

  testWith(...needs)("is waited for after a success", async () => {
    const { code, stdout, stderr } = await simulate("v5e-1").chipmux(`run ${flags}`, ["sh", "-c", background]);
    expect([code, stdout]).toEqual([0, "compressed\n"]);
    expect(stderr).toMatch(/waiting for 2 processes \(sh, sleep; pids \d+, \d+\)/);
  });

  testWith(...needs)("is stopped after a failure, unless --linger is given", async () => {
    const host = simulate("v5e-4");
    const outcomes = ["sleep 600 &", background].map((leftover, lingers) =>
      host.chipmux(`run ${flags} ${lingers ? "--linger" : ""}`, ["sh", "-c", `${leftover} exit 3`]),
    );
    expect(await Promise.all(outcomes)).toMatchObject([
      { code: 3, stderr: expect.stringContaining("stopping 1 process") },
      { code: 3, stdout: "compressed\n" },
    ]);
  });

  testWith(...needs)("is stopped by Ctrl-C, and the job is then no success", async () => {
    const host = simulate("v5e-1");
    const job = host.start(`run ${flags}`, ["sh", "-c", "sleep 600 &"], { detached: true });
    await job.shows(/waiting for/);
    process.kill(-job.pid, "SIGINT");
    expect((await job.done).code).toBe(130);
    expect(host.processes()).toEqual([]);
  });
});

test("a killed Python job's log has what it had printed", async () => {
  const host = simulate("v5e-1");
  await host.chipmux("run --detach", ["python3", "-c", "import os; print('epoch 1'); os.kill(os.getpid(), 9)"]);
  expect(await host.chipmux("logs -f")).toMatchObject({ code: 137, stdout: "epoch 1\n" });
});

testWith(bubblewrap)("a job that fills the disk of its log still has its exit code recorded", async () => {
  const host = simulate("v5e-1");
  const disk = `${host.root}/home/state-self`;
  const script = "chipmux run -qd sh -c 'head -c 99999 /dev/zero; exit 0' && chipmux logs -f >/dev/null";
  const small = ["bwrap", "--dev-bind", "/", "/", "--size", "16384", "--tmpfs", disk, "sh", "-c", script];
  expectRefusal(await host.spawn(small).finish(), 0, /exited with code 0/);
});

test("a pipe that is inherited with both of its ends, like make's jobserver, reaches the job", async () => {
  const script = `
import os, subprocess
read, write = os.pipe()
subprocess.run(["chipmux", "run", "bash", "-c", f"echo token >&{write}; head -1 <&{read}"], pass_fds=(read, write))`;
  expect(await simulate("v5e-1").spawn(["python3", "-c", script]).finish()).toMatchObject({
    stdout: "token\n",
    stderr: "",
  });
});

test("more output than can be captured is a typed error, once the job has finished", async () => {
  const { env, root } = simulate("v5e-1");
  const job = run(["sh", "-c", "head -c 600000000 /dev/zero; echo done >finished"], { env, cwd: root, capture: true });
  await expect(job).rejects.toMatchObject({ code: "OUTPUT_TOO_LARGE", message: expect.stringContaining("code 0") });
  expect(readFileSync(`${root}/finished`, "utf8")).toBe("done\n");
});
