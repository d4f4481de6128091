import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import type { DeviceList } from "../../src/index.js";
import { bubblewrap, ISOLATIONS, testWith } from "../support/abilities.js";
import { addGpus, NVML_STAND_IN } from "../support/extra-devices.js";
import { CHIPMUX, expectRefusal, installation, simulate, WAIT_FOR_INPUT } from "../support/host.js";
import { isRunning, stateOf } from "../support/process.js";

/** Prints each signal that it gets, and exits on TERM. */
const SIGNAL_PRINTER = `
for (const name of ["SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2"]) process.on(name, () => console.log("got " + name));
process.on("SIGTERM", () => process.exit(7));
console.log("listening");
setInterval(() => {}, 1000);`;

/** Leaves behind a child in a session of its own that has none of our descriptors, and prints its pid. */
const detachChild = (script: string) => [
  process.execPath,
  "-e",
  `const child = require("child_process").spawn("bash", ["-c", process.argv[1]], { detached: true, stdio: ["ignore", "inherit", "ignore"] });
   console.log("child " + child.pid); child.unref();
   require("fs").readFileSync(0);`,
  `for fd in $(ls /proc/$$/fd); do [ $fd -gt 2 ] && eval "exec $fd>&-"; done; ${script}`,
];

describe.each(ISOLATIONS)("as if run directly, with $flags", ({ flags, needs }) => {
  testWith(...needs)("streams, arguments and the exit code pass through", async () => {
    const job = simulate("v5e-4").start(`run --quiet ${flags}`, [
      "sh",
      "-c",
      'cat; echo "$1" >&2; exit 42',
      "sh",
      "a b $c 'd'",
    ]);
    job.type("input\n");
    expect(await job.finish()).toMatchObject({ code: 42, stdout: "input\n", stderr: "a b $c 'd'\n" });
  });

  testWith(...needs)("death by a signal is 128 + its number", async () => {
    expect((await simulate("v5e-4").chipmux(`run ${flags}`, ["sh", "-c", "kill -SEGV $$"])).code).toBe(139);
  });

  testWith(...needs)("each signal arrives once, whether sent to the supervisor or to its group", async () => {
    const job = simulate("v5e-4").start(`run ${flags}`, [process.execPath, "-e", SIGNAL_PRINTER], { detached: true });
    let expected = (await job.shows(/listening\n/))[0];
    for (const [target, signal] of [
      [1, "SIGINT"],
      [-1, "SIGINT"],
      [1, "SIGUSR1"],
      [-1, "SIGHUP"],
      [1, "SIGUSR2"],
    ] as const) {
      process.kill(target * job.pid, signal);
      expected += `got ${signal}\n`;
      await expect.poll(() => job.stdout).toBe(expected);
    }
    job.child.kill("SIGTERM");
    expect(await job.done).toMatchObject({ code: 7, stdout: expected });
  });

  testWith(...needs)("on a terminal, input, Ctrl-Z, fg and Ctrl-C work", async () => {
    const host = simulate("v5e-4");
    const shell = await host.terminal();
    shell.type(
      `for n in 1; do chipmux run ${flags} -- sh -c 'test -t 0 && test -t 1 && echo on-$((1+1)) && exec sed -u s/in/out/'; done\n`,
    );
    await shell.shows(/on-2/);
    const sed = () => host.processes().find(({ name }) => name === "sed")?.pid ?? 0;
    await expect.poll(sed).not.toBe(0);
    shell.type("\x1a");
    await shell.shows(/Stopped[\s\S]*ready> /);
    expect([stateOf(sed()), (await host.states())[0]]).toEqual(["T", "leased"]);
    shell.type("fg\n");
    await expect.poll(() => stateOf(sed())).toBe("S");
    shell.type("in-3\n");
    await shell.shows(/out-3/);
    shell.type("\x03");
    await expect.poll(async () => (await host.states())[0]).toBe("free");
    shell.type("echo status-$?\n");
    await shell.shows(/status-130/);
  });
});

describe("as if run directly", () => {
  test.each([
    ["its heir", "HEIR"],
    ["the job", "sleep"],
  ])("Ctrl-Z gives the terminal back even while the supervisor is starting %s", async (_, word) => {
    const host = simulate("v5e-4");
    const shell = await host.terminal();
    shell.type(`CTRL_Z_AT=${word} LD_PRELOAD=${installation}/libearly-ctrl-z.so chipmux run sh -c 'exec sleep 600'\n`);
    await shell.shows(/Stopped[\s\S]*ready> /);
    shell.type("kill %1\n");
    await expect.poll(async () => (await host.states())[0]).toBe("free");
  });

  test("Ctrl-C leaves a shell's loop", async () => {
    const shell = await simulate("v5e-4").terminal();
    shell.type(`bash -c 'for n in 1 2; do chipmux run sh -c "echo round-$n; exec sleep 600"; done'\n`);
    await shell.shows(/round-1/);
    await new Promise((resolve) => setTimeout(resolve, 200));
    shell.type("\x03");
    await shell.shows(/round-1[\s\S]*ready> /);
    expect(shell.stdout).not.toContain("round-2");
  });

  test("extra descriptors, process substitution and a closed pipe work", async () => {
    const script = `
      chipmux run sh -c 'cat <&3; cat $0' <(echo substituted) 3<<<inherited
      chipmux run yes | head -1; echo "pipe \${PIPESTATUS[0]}"
      chipmux run echo teed > >(sleep 1; cat)`;
    const outcome = await simulate("v5e-4").spawn(["bash", "-c", script]).finish();
    expect(outcome).toMatchObject({ stdout: "inherited\nsubstituted\ny\npipe 141\nteed\n", stderr: "" });
  });

  test("arguments and variables that are not UTF-8 arrive unchanged", async () => {
    const script = `V=$'\\xe9' chipmux run sh -c 'printf %s "$0$V"' $'a\\xff' | od -An -tx1`;
    expect((await simulate("v5e-4").spawn(["bash", "-c", script]).finish()).stdout).toBe(" 61 ff e9\n");
  });

  test("under nohup a hang-up ends nothing", async () => {
    const job = simulate("v5e-4").spawn(
      ["bash", "-c", 'exec env _=/usr/bin/nohup nohup "$@"', "sh", ...CHIPMUX, "run", ...WAIT_FOR_INPUT],
      { detached: true },
    );
    await job.shows(/started/);
    process.kill(-job.pid, "SIGHUP");
    job.type("still here\n");
    expect(await job.finish()).toMatchObject({ code: 0, stdout: expect.stringContaining("still here") });
  });

  test("a script needs no #! line, and a broken one is explained", async () => {
    const host = simulate("v5e-4");
    expect((await host.chipmux("run", [host.write("plain", "echo $1", 0o755), "hi"])).stdout).toBe("hi\n");
    expectRefusal(await host.chipmux("run", [host.write("crlf", "#!/bin/sh\r\n", 0o755)]), 127, /carriage return/);
    expect(await host.states()).not.toContain("leased");
  });

  test("--timeout ends the whole tree with 124", async () => {
    const host = simulate("v5e-4");
    const outcome = await host.chipmux("run --timeout 300ms --grace 200ms", [
      "sh",
      "-c",
      "trap '' TERM; setsid sleep 600 & sleep 600",
    ]);
    expectRefusal(outcome, 124, /limit of 300ms/);
    expect(host.processes()).toEqual([]);
  });
});

describe("the lease and the process tree", () => {
  test("with --no-linger, a detached child is stopped before the lease ends", async () => {
    const host = simulate("v5e-1");
    const job = host.start("run --no-linger --grace 500ms", detachChild("trap '' TERM; echo deaf; exec sleep 600"));
    const [, child] = await job.shows(/child (\d+)/);
    await job.shows(/deaf/);
    const next = host.start("run", ["sh", "-c", `test ! -e /proc/${child}`]);
    await next.shows(/waiting/);
    expect(await job.finish()).toMatchObject({
      code: 0,
      stderr: expect.stringMatching(/stopping 1 process \(sleep; pid \d+\)/),
    });
    expect((await next.finish()).code).toBe(0);
  });

  test("by default it runs on, under the lease", async () => {
    const host = simulate("v5e-1");
    const job = host.start("run", detachChild("exec sleep 600"));
    const [, child] = await job.shows(/child (\d+)/);
    void job.finish();
    await job.shows(new RegExp(`waiting for 1 process \\(sleep; pid ${child}\\)`));
    expect(await host.states()).toEqual(["leased"]);
    process.kill(Number(child));
    expect((await job.done).code).toBe(0);
    expect(await host.states()).toEqual(["free"]);
  });

  test("a checkpoint signal does not cut --linger short", async () => {
    const job = simulate("v5e-1").start("run --linger", [
      "sh",
      "-c",
      "trap 'exit 0' USR1; sleep 600 & echo started; wait",
    ]);
    await job.shows(/started/);
    job.child.kill("SIGUSR1");
    await job.shows(/waiting for 1 process/);
  });

  testWith(bubblewrap)("under --isolate nothing survives the supervisor", async () => {
    const host = simulate("v5e-1");
    const job = host.start("run --isolate", ["sh", "-c", "setsid sleep 600 & echo started; sleep 600"]);
    await job.shows(/started/);
    job.child.kill("SIGKILL");
    await expect.poll(() => host.processes()).toEqual([]);
    expect(await host.states()).toEqual(["free"]);
  });
});

describe("other people's devices", () => {
  test("opening one, of any kind, gets a loud warning", async () => {
    const script = "cd $CHIPMUX_ROOT/dev; exec 3<vfio/9 4<vfio/2 5<aries1 cat";
    const job = simulate("mixed").start("run --devices tpu:0", ["sh", "-c", script]);
    await job.shows(/USING tpu:1, WHICH IS OUTSIDE ITS LEASE[\s\S]*USING mblt:1/);
    expect((await job.finish()).stderr.match(/warning/g)).toHaveLength(2);
  });

  testWith(bubblewrap)("--isolate hides their nodes, and libtpu's numbers start again", async () => {
    const script =
      "cd $CHIPMUX_ROOT/dev; echo vfio/* ve[0-9] aries*; ls ve0 2>&1 >/dev/null | wc -l; echo $TPU_VISIBLE_CHIPS";
    const { stdout } = await simulate("mixed").chipmux("run --isolate --devices tpu:0,tpu:1", ["sh", "-c", script]);
    expect(stdout).toBe("vfio/1 vfio/2 vfio/9 vfio/vfio ve[0-9] aries*\n1\n0,1\n");
  });

  testWith(bubblewrap).each(["v4-8", "8i", "ve3", "regulus", "cpu"])(
    "--isolate leaves one device on %s",
    async (profile) => {
      const host = simulate(profile);
      if (profile === "cpu") addGpus(host, 2);
      const { stdout } = await host.chipmux("run --isolate", ["chipmux", "ls", "--json"], { env: NVML_STAND_IN });
      const states = (JSON.parse(stdout) as DeviceList).devices.map(({ state }) => state);
      expect(states.filter((state) => state !== "unusable")).toEqual(["leased"]);
    },
  );

  testWith(bubblewrap)("--isolate renumbers ARIES nodes, and their holders are still told apart", async () => {
    const host = simulate("aries");
    host.tree.file("/dev/aries2", "the third chip\n", 0o666);
    const script =
      'cd $CHIPMUX_ROOT/dev; exec 3<aries0; cat aries*; echo "visible $QBRUNTIME_VISIBLE_DEVICES"; exec cat';
    await host.start("run --isolate --devices mblt:2", ["sh", "-c", script]).shows(/^the third chip\nvisible 0\n$/);
    expect((await host.ls()).devices.map(({ holders }) => holders.length)).toEqual([0, 0, 1, 0]);
  });

  testWith(bubblewrap).each(["aries", "regulus"])(
    "a run nested in --isolate finds its renamed node on %s",
    async (profile) => {
      const inner = "chipmux run printenv CHIPMUX_DEVICES QBRUNTIME_VISIBLE_DEVICES".split(" ");
      expect((await simulate(profile).chipmux("run --isolate --devices mblt:1", inner)).stdout).toBe("mblt:1\n0\n");
    },
  );

  test("--isolate without bubblewrap is an error, not a job left open", async () => {
    expectRefusal(
      await simulate("v5e-4").chipmux("run --isolate", ["/bin/true"], { env: { PATH: "/nowhere" } }),
      1,
      /needs bubblewrap/,
    );
  });
});

describe("a nested run", () => {
  test("subdivides its parent's lease, ahead of those who wait for the parent", async () => {
    const host = simulate("v6e-8");
    await host.occupy("--chips 4");
    const inner = `chipmux run -n 2 sh -c 'mkdir $CHIPMUX_DEVICES && echo $CHIPMUX_DEVICES $TPU_VISIBLE_CHIPS && sleep 0.3 && rmdir $CHIPMUX_DEVICES'`;
    const parent = host.start("run --chips 4", [
      "sh",
      "-c",
      `echo started; read _; for n in 1 2 3 4; do ${inner} || echo clash & done; wait`,
    ]);
    await parent.shows(/started/);
    await host.enqueue("");
    const lines = (await parent.finish()).stdout.trim().split("\n").slice(1);
    expect(lines).toHaveLength(4);
    for (const line of lines) expect(["tpu:4,tpu:5 0,4", "tpu:6,tpu:7 5,6"]).toContain(line);
  });

  test("cannot reach beyond it, even through a lease of another kind", async () => {
    const host = simulate("v6e-8");
    expectRefusal(await host.chipmux("run -n 2", [...CHIPMUX, "run", "-n", "4", "true"]), 2, /only 2 can be leased/);
    const nested = "chipmux run --kind cpu chipmux run --devices tpu:7 true".split(" ");
    expectRefusal(await host.chipmux("run -n 2", nested), 2, /not part of the enclosing lease/);
  });
});

describe("--detach", () => {
  test("keeps a job through a hang-up, waiting or running, with its log and exit code", async () => {
    const host = simulate("v5e-1");
    const running = await host.occupy("");
    const shell = await host.terminal();
    shell.type("chipmux run --detach -- sh -c 'echo out; echo err >&2; exit 3'\n");
    const [, id] = await shell.shows(/queued; see `chipmux logs -f (\w+)/);
    shell.child.kill("SIGKILL");
    await expect.poll(() => host.processes().filter(({ name }) => name === "bash")).toEqual([]);
    expect((await host.queue()).waiting).toMatchObject([{ id }]);

    const follower = host.start(`logs -f ${id}`);
    await running.finish();
    expect(await follower.done).toMatchObject({ code: 3, stdout: "out\nerr\n" });
    expect(await host.json("logs")).toMatchObject({ id, active: false, exitCode: 3, output: "out\nerr\n" });
  });

  test("an outcome stored in format 1 is read whole", async () => {
    const host = simulate("cpu");
    host.write("state-self/chipmux/jobs/old.log", "output\n");
    host.write("state-self/chipmux/jobs/old.json", readFileSync("test/fixtures/detached-status-1.json"));
    expect(await host.json("logs old")).toMatchObject({
      exitCode: 124,
      signal: "SIGTERM",
      timedOut: true,
      output: "output\n",
    });
  });

  test("a detached job can be cancelled, and its log says so", async () => {
    const host = simulate("v5e-1");
    const start = async () => JSON.parse((await host.chipmux("run --detach --json", ["sleep", "600"])).stdout);
    const [running, waiting] = [await start(), await start()];
    expect([running.state, running.devices, waiting.state]).toEqual(["running", ["tpu:0"], "waiting"]);
    const pid = (await host.queue()).leases[0]?.pid ?? 0;
    await host.chipmux(`cancel ${waiting.id}`);
    await host.chipmux(`cancel ${running.id}`);
    expectRefusal(await host.chipmux(`logs -f ${running.id}`), 143, /was cancelled by \w+/);
    expectRefusal(await host.chipmux(`logs -f ${waiting.id}`), 1, /never ran/);
    await expect.poll(() => isRunning(pid)).toBe(false);
    expect(readFileSync(running.log, "utf8")).toBe("");
  });
});
