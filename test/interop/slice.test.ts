import { once } from "node:events";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { pipeline } from "node:stream";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { range } from "../../src/common/collections.js";
import type { JobInfo } from "../../src/index.js";
import { expectRefusal, installation, WAIT_FOR_INPUT } from "../support/host.js";
import type { TestProcess } from "../support/process.js";
import { probe } from "./peers.js";
import { eventually, SimulatedCluster } from "./simulated-cluster.js";

vi.setConfig({ testTimeout: 900_000, hookTimeout: 600_000 });

const cluster = new SimulatedCluster();
beforeAll(() => cluster.up());
afterAll(() => cluster.down());
afterEach(() => eventually(() => cluster.leftovers()).toEqual([]));

/** Leaves children that no signal to a process group would end: one in a session of its own, one deaf to TERM. */
const LITTER = `setsid sleep 900 & (trap "" TERM; sleep 900) &`;
const LINGER = `${LITTER} echo "up $CHIPMUX_ATTEMPT $TPU_NAME"; wait`;

/** Only a test that cuts a host off wants a slow one to count as lost. */
function run(flags: string | string[], script: string, env = {}): TestProcess {
  const words = typeof flags === "string" ? flags.split(" ").filter(Boolean) : flags;
  const client = cluster.start(
    ["slice", "run", "--host-timeout=2m", "--grace=1s", ...words],
    ["sh", "-c", script],
    env,
  );
  onTestFinished(() => void client.child.kill("SIGKILL"));
  return client;
}

/** Waits until both ranks of `LINGER` are up. @returns Their slice's number. */
async function running(client: TestProcess, attempt = 0): Promise<number> {
  const seen = () => [...client.stdout.matchAll(new RegExp(`up ${attempt} slice-(\\d)`, "g"))];
  await eventually(() => seen().length === 2 || client.child.exitCode !== null).toBe(true);
  expect(seen(), client.stderr).toHaveLength(2);
  return Number(seen()[0]?.[1]);
}

const load = (): Promise<typeof import("../../src/index.js")> => import(`${installation}/dist/index.js`);
const sortedLines = (text: string) => text.trimEnd().split("\n").sort();
const addressOf = (slice: number, worker: number) => `127.0.${slice + 1}.${worker + 1}`;
const rayletAt = (address: string) => new RegExp(`^\\S+/raylet .*--node_ip_address=${address} `);
const killRaylet = (address: string) => cluster.kill(rayletAt(address));

describe("a run", () => {
  test("does a JAX psum over all the ranks of two slices, under the runtime that it has sent", async () => {
    cluster.write("psum.py", readFileSync(probe("slice_psum"), "utf8"));
    const script = 'echo "$TPU_NAME $TPU_WORKER_ID $LD_PRELOAD$(readlink /proc/$PPID/exe)" >&2; python psum.py';
    const { code, stdout, stderr } = await run("-t V4-16 --slices 2 -e JAX_PLATFORMS=cpu", script).finish();
    expect(
      sortedLines(stdout).filter((line) => /process \d/.test(line)),
      stderr,
    ).toEqual(range(4).map((rank) => `[${rank}] process ${rank} of 4: 1111`));
    for (const rank of range(4))
      expect(stderr).toContain(`[${rank}] slice-${rank >> 1} ${rank % 2} ${cluster.folder}/hosts-cache/runtimes/`);
    expect(stderr).toContain("sending chipmux to the cluster, once");
    expect(code).toBe(0);
  });

  test("uploads what git would keep, and repeats the setup only when a file that it names has changed", async () => {
    cluster.write(".gitignore", "*.log\n");
    cluster.write("secret.log", "");
    cluster.write("needs.txt", "one\n");
    const flags = ["--slices=2", "--setup", "cat needs.txt | tee -a installed"];
    const first = await run([...flags, "--per-chip"], "echo $CHIPMUX_RANK/$WORLD_SIZE $CHIPMUX_DEVICES *").finish();
    expect(sortedLines(first.stdout), first.stderr).toEqual(
      range(16).map((rank) => `[${String(rank).padStart(2)}] ${rank}/16 tpu:${rank % 4} installed needs.txt psum.py`),
    );
    expect(first.stderr).not.toContain("sending chipmux");

    rmSync(`${cluster.project}/psum.py`);
    const script = "echo $CHIPMUX_RANK/$CHIPMUX_WORLD_SIZE $MEGASCALE_NUM_SLICES $(cat installed) *";
    const second = await run([...flags, "--replicas"], script).finish();
    expect(second).toMatchObject({ code: 0, stderr: "" });
    expect(sortedLines(second.stdout)).toEqual(range(4).map((n) => `[${n}] ${n % 2}/2 one installed needs.txt`));

    cluster.write("needs.txt", "two\n");
    const third = await run([...flags, "--ranks=3"], "echo $(cat installed)").finish();
    expect(third).toMatchObject({ code: 0, stdout: "[3] one two\n", stderr: "[3] two\n" });
  });

  test("repeats a setup that another project has overridden, that edits the upload, or whose variable differs", async () => {
    const { runOnSlice } = await load();
    const install = "echo $VERSION | tee $CHIPMUX_ROOT/installed";
    cluster.write("config", "blank\n");
    const outputOf = async (upload: string | false, setup: string, env: Record<string, string>) => {
      const lines = new Set<string>();
      const onOutput = ({ line }: { line: string }) => lines.add(line);
      const command = ["sh", "-c", "echo has $(cat $CHIPMUX_ROOT/installed) $(cat config 2>/dev/null)"];
      await runOnSlice(command, { settings: cluster.env, slices: 2, upload, setup, env, onOutput });
      return [...lines].join();
    };
    onTestFinished(() => rmSync(`${cluster.project}/config`));
    expect(await outputOf(cluster.project, install, { VERSION: "1", RATE: "1" })).toBe("1,has 1 blank");
    expect(await outputOf(cluster.project, install, { VERSION: "1", RATE: "2" })).toBe("has 1 blank");
    expect(await outputOf(false, install, { VERSION: "2" })).toBe("2,has 2");
    expect(await outputOf(cluster.project, install, { VERSION: "1" })).toBe("1,has 1 blank");
    expect(await outputOf(cluster.project, install, { VERSION: "3" })).toBe("3,has 3 blank");
    for (const _ of range(2))
      expect(await outputOf(cluster.project, "sed -i s/blank/filled/ config", {})).toBe("has 3 filled");
  });

  test("names the host where a local job holds the only other slice, and takes that once it is free", async () => {
    const holder = run("", LINGER);
    const other = 1 - (await running(holder));
    const local = cluster.start("run", WAIT_FOR_INPUT, { CHIPMUX_ROOT: cluster.rootOf(other, 1) });
    onTestFinished(() => void local.child.stdin?.end());
    await local.shows(/started on/);
    const client = run("", "echo $TPU_NAME");
    await eventually(() => client.stderr).toMatch(new RegExp(`waiting: .*; slice-${other} worker 1 `));
    await local.finish();
    await eventually(() => client.stdout).toContain(`[0] slice-${other}\n`);
    holder.child.kill("SIGTERM");
    await Promise.all([client.finish(), holder.finish()]);
  });

  test("takes turns with competing runs, none of which is split or stuck", async () => {
    const script = 'mkdir "$CHIPMUX_ROOT/taken" && sleep 1 && rmdir "$CHIPMUX_ROOT/taken" && echo $TPU_NAME';
    const outcomes = await Promise.all([2, 1, 2].map((slices) => run(`--slices ${slices}`, script).finish()));
    expect(outcomes).toMatchObject([{ code: 0 }, { code: 0 }, { code: 0 }]);
    const [first, single, second] = outcomes.map(({ stdout }) => sortedLines(stdout).join());
    expect([first, second]).toEqual(Array(2).fill("[0] slice-0,[1] slice-0,[2] slice-1,[3] slice-1"));
    expect(single).toMatch(/^\[0\] (slice-\d),\[1\] \1$/);
  });

  test("loses no line when its connection drops, with only an address and a token's path to go by", async () => {
    const sockets = new Set<Socket>();
    const relay = createServer((outer) => {
      sockets.add(outer);
      pipeline(outer, connect(`${cluster.folder}/dashboard`), outer, () => {});
    });
    onTestFinished(() => void relay.close());
    const [address, resume] = [`${cluster.folder}/relay`, `${cluster.folder}/resume`];
    await once(relay.listen(address), "listening");
    const env = {
      XDG_STATE_HOME: cluster.project,
      RAY_ADDRESS: address,
      RAY_AUTH_TOKEN_PATH: `${cluster.folder}/token`,
    };
    const script = `seq 10000; until [ -e ${resume} ]; do sleep 0.2; done; seq 10001 50000; printf last >&2`;
    const client = run("", script, env);
    await eventually(() => client.stdout + client.stderr).toContain("] 10000\n");
    relay.close();
    for (const socket of sockets) socket.destroy();
    writeFileSync(resume, "");
    await eventually(() => client.stderr).toContain("trying again");
    relay.listen(address);

    const { code, stdout, stderr } = await client.finish();
    for (const prefix of ["[0] ", "[1] "]) {
      const own = stdout.split("\n").filter((line) => line.startsWith(prefix));
      expect(
        own.join() ===
          range(50_000)
            .map((n) => prefix + (n + 1))
            .join(),
      ).toBe(true);
      expect(stderr).toContain(`${prefix}last\n`);
    }
    expect(code).toBe(0);
  });

  test("outlives its client when detached, keeps others waiting, and is no success after `slice stop`", async () => {
    const script = `trap "echo saved; exit 0" TERM; ${LINGER}`;
    const id = (await run("--slices 2 --detach", script).finish()).stdout.trim();
    const follower = cluster.start("slice logs -f --ranks 2-3");
    expect(await running(follower)).toBe(1);
    expect((await cluster.chipmux("slice ls")).stdout).toMatch(new RegExp(`in use +${id}\n[^]*\n${id} .* running`));
    expectRefusal(await run("--no-wait", "true").finish(), 75, /the v4-16 slices are in use/);

    expect(await cluster.chipmux("slice stop", [])).toMatchObject({ code: 0, stdout: `Stopped ${id}.\n` });
    expect(await cluster.leftovers()).toEqual([]);
    expectRefusal(await follower.finish(), 1, /the run was stopped/);
    expect((await cluster.chipmux(`slice logs ${id}`)).stdout.match(/\] (up|saved)/g)).toHaveLength(8);
  });

  test("is a job where it was started, by its name too, and each host records and counts its part", async () => {
    const jobsOf = async (args: string, env = {}): Promise<JobInfo[]> =>
      JSON.parse((await cluster.chipmux(`jobs --json ${args}`.trim(), [], env)).stdout).jobs;
    const id = (
      await run("--slices 2 --detach --name nightly --env CODE=4", "echo ran; exit $CODE").finish()
    ).stdout.trim();
    expect(await cluster.chipmux("wait nightly")).toMatchObject({ code: 4 });
    expect(await jobsOf("nightly")).toMatchObject([{ id, type: "slice", state: "failed", attempts: 1 }]);
    for (const args of ["logs nightly", "slice logs nightly", `slice logs ${id.slice(0, 5)}`])
      expect((await cluster.chipmux(args)).stdout).toMatch(/\] ran/);
    expect(await cluster.chipmux("rerun nightly")).toMatchObject({ code: 4 });

    await run("--slices 2 --detach --name endless", "sleep 900").finish();
    await eventually(() => jobsOf("endless")).toMatchObject([{ state: "running" }]);
    expect(await cluster.chipmux("cancel endless")).toMatchObject({ code: 0 });
    expect(await jobsOf("endless")).toMatchObject([{ state: "cancelled" }]);

    const onHost = { CHIPMUX_ROOT: cluster.rootOf(1, 1), CHIPMUX_HISTORY_DIR: "" };
    expect(await jobsOf("--limit 3", onHost)).toMatchObject([
      { type: "rank", command: expect.stringContaining(id), state: "failed", exitCode: 4, devices: { length: 4 } },
      { state: "failed" },
      { state: "cancelled" },
    ]);
    const { usage } = JSON.parse((await cluster.chipmux("usage --json", [], onHost)).stdout);
    expect(usage[0].deviceSeconds).toBeGreaterThan(0);
  });
});

describe("before any rank starts", () => {
  test("a wrong token and a type that the cluster lacks are refused", async () => {
    expectRefusal(
      await run("", "true", { RAY_AUTH_TOKEN: "wrong" }).finish(),
      1,
      /refuses the token in RAY_AUTH_TOKEN/,
    );
    expectRefusal(await run("--type v6e-32", "true").finish(), 2, /has no v6e-32\n.*2 × v4-16/);
  });

  test("setup steps run in order, and one that fails is quoted although its rank is hidden", async () => {
    const steps = ["echo full > disk # first", '[ $TPU_WORKER_ID = 0 ] || { echo "disk $(cat disk)"; exit 3; }'];
    const outcome = await run(["--ranks=0", ...steps.map((step) => `--setup=${step}`)], "echo ran").finish();
    expectRefusal(outcome, 1, /worker 1 .*setup command exited with code 3, after: disk full\n/);
  });

  test("a host whose chip a local job has is named", async () => {
    const local = cluster.start("run", WAIT_FOR_INPUT, { CHIPMUX_ROOT: cluster.rootOf(1, 1) });
    onTestFinished(() => void local.child.stdin?.end());
    await local.shows(/started on/);
    const outcome = await run("--slices 2", "echo ran").finish();
    await local.finish();
    expectRefusal(outcome, 75, /^chipmux: slice-1 worker 1 \(127\.0\.2\.2\): /);
    expect(outcome.stdout).toBe("");
  });

  test("a host with another JAX is named, by the run and by the doctor", async () => {
    const metadata = "$CHIPMUX_ROOT/site/jax-0.4.1.dist-info";
    const install = `mkdir -p ${metadata}; printf 'Name: jax\\nVersion: 0.4.1\\n' >${metadata}/METADATA`;
    const python = `${cluster.folder}/python`;
    writeFileSync(python, '#!/bin/sh\nPYTHONPATH=$CHIPMUX_ROOT/site exec python3 "$@"\n', { mode: 0o755 });
    const setup = `if [ $TPU_NAME.$TPU_WORKER_ID = slice-0.1 ]; then ${install}; fi`;
    const outcome = await cluster.chipmux(["slice", "run", "--slices=2", "--setup", setup], [python, "-c", "print(1)"]);
    expectRefusal(outcome, 1, /slice-0 worker 1 \(127\.0\.1\.2\) has jax 0\.4\.1, but slice-0 worker 0 .* has 0\.\d+/);
    expect(outcome.stdout).toBe("");

    const doctor = await cluster.chipmux(`slice doctor --python ${python}`);
    expect(doctor.stdout).toMatch(/differs {2}jax: [\d.]+ on slice-0 worker 0, .*; 0\.4\.1 on slice-0 worker 1\n/);
    expect(doctor.code).toBe(1);
  });
});

describe("the library", () => {
  const options = { settings: cluster.env, upload: cluster.project, hostTimeout: "2m" };
  const module = `${cluster.project}/counter.mjs`;
  const COUNTER = `
    import { listDevices } from "chipmux";
    const rank = Number(process.env.CHIPMUX_RANK);
    let total = 0;
    export const add = (step) => Float32Array.of(rank, (total += step));
    export const states = async () => (await listDevices()).devices.map(({ state }) => state).join();
    export function fail() { if (rank === 1) throw new Error("out of luck"); }`;

  test("calls a function on every rank", async () => {
    cluster.write("counter.mjs", COUNTER);
    const { callOnSlice } = await load();
    expect(await callOnSlice(module, "states", [], options)).toEqual(Array(2).fill("leased,leased,leased,leased"));
  });

  test("gives a failed command's results by rank", async () => {
    const { runOnSlice } = await load();
    const script = "echo out$CHIPMUX_RANK; [ $CHIPMUX_RANK = 0 ] && exec sleep 900; echo why >&2; exit 7";
    expect(await runOnSlice(["sh", "-c", script], { ...options, capture: true })).toMatchObject({
      exitCode: 7,
      failure: { rank: 1 },
      attempts: 1,
      ranks: [{ signal: "SIGTERM" }, { rank: 1, host: { worker: 1 }, exitCode: 7, stdout: "out1\n", stderr: "why\n" }],
    });
  });

  test("keeps a slice, and its ranks' state, from call to call", async () => {
    cluster.write("counter.mjs", COUNTER);
    const slice = await (await load()).reserveSlice({ ...options, capture: true, grace: "30s" });
    onTestFinished(() => slice.release());
    const totals = (total: number) => range(2).map((rank) => Float32Array.of(rank, total));
    expect(await Promise.all([2, 3].map((step) => slice.call(module, "add", [step])))).toEqual([2, 5].map(totals));
    await expect(slice.call(module, "fail")).rejects.toThrow(/^rank 1 on .* threw: out of luck$/);
    await expect(slice.call(module, "add", [new Uint8Array(80 * 2 ** 20)])).rejects.toThrow(/more than the 64 MiB/);
    expect(await slice.run(["false"])).toMatchObject({ exitCode: 1 });
    expect((await slice.run(["printenv", "CHIPMUX_RANK"])).ranks).toMatchObject([{ stdout: "0\n" }, { stdout: "1\n" }]);
    expect(await slice.call(module, "add", [1])).toEqual(totals(6));

    await slice.release();
    expect(await cluster.leftovers()).toEqual([]);
    expect((await cluster.chipmux(`wait ${slice.id}`)).code).toBe(0);
    await expect(slice.run(["true"])).rejects.toMatchObject({ code: "DISPOSED" });
  });
});

describe("no process or lease is left after", () => {
  test("a rank segfaults, which is what is shown, on each of its tries", async () => {
    const script = `${LITTER} if [ $CHIPMUX_RANK = 1 ]; then echo "try $CHIPMUX_ATTEMPT" >&2; kill -SEGV $$; fi; wait`;
    const { code, stderr } = await run("--retries 1 --backoff 100ms", script).finish();
    expect(stderr).toMatch(/\[1\] try 0\n.*SIGSEGV; retry 1 of 1 in 0.1s\n.*\[1\] try 1\n/s);
    expect(stderr).toMatch(/\nchipmux: rank 1 on slice-\d worker 1 \([\d.]+\) was killed by SIGSEGV\n$/);
    expect(code).toBe(139);
    expect(await cluster.leftovers()).toEqual([]);
  });

  test("Ctrl-C", async () => {
    const client = run("", LINGER);
    await running(client);
    expect((await cluster.leftovers()).length).toBeGreaterThan(16);
    client.child.kill("SIGINT");
    expect(await client.finish()).toMatchObject({ code: 130 });
    expect(await cluster.leftovers()).toEqual([]);
  });

  test("Ctrl-C while nobody reads the output", async () => {
    const client = run("", `seq 200000; ${LINGER}`);
    client.child.stdout?.pause();
    await eventually(() => client.child.stdout?.readableLength).toBeGreaterThan(0);
    await eventually(() => cluster.processes(/^sleep 900/)).toHaveLength(4);
    client.child.kill("SIGINT");
    await eventually(() => client.child.exitCode).toBe(130);
  });

  test("the reader of stderr leaves", async () => {
    const client = run("", "while sleep 0.1; do echo more >&2; done");
    await eventually(() => client.stderr).toContain("more");
    client.child.stderr?.destroy();
    await eventually(() => client.child.exitCode).toBe(141);
  });

  test("the client is killed", async () => {
    const client = run("", LINGER);
    await running(client);
    client.child.kill("SIGKILL");
    await eventually(() => cluster.leftovers()).toEqual([]);
  });

  test("the driver is killed", async () => {
    const client = run("", LINGER);
    await running(client);
    cluster.kill(/^\S+ -c .*gcs:\/\/chipmux_\w+_plan/s);
    expectRefusal(await client.finish(), 1, /the run's driver has died/);
  });

  describe("a host is lost:", () => {
    afterEach(() => cluster.up());

    test("its raylet is killed, and the run moves to the other slice until that is lost too", async () => {
      const client = run("--wait 2s", LINGER);
      const first = await running(client);
      killRaylet(addressOf(first, 1));
      const second = await running(client, 1);
      expect(second).toBe(1 - first);
      expect(client.stderr).toMatch(new RegExp(`slice-${first} worker 1 \\S+ was lost: .*; retry 1 of 10`));

      killRaylet(addressOf(second, 0));
      expectRefusal(await client.finish(), 69, new RegExp(`slice-${second} worker 0 .* no other slice came in time`));
      await eventually(() => cluster.states()).toEqual(["broken", "broken"]);
      expectRefusal(await run("", "true").finish(), 1, /slice-0: expected 2 hosts, found 1 \(worker \d missing\)/);
    });

    test("it is cut off, and stops its own ranks", async () => {
      const client = run("--host-timeout 10s --host-retries 0", LINGER);
      const slice = await running(client);
      const route = ["blackhole", addressOf(slice, 1), "table", "local"];
      await cluster.inside("ip", "route", "add", ...route);
      expectRefusal(await client.finish(), 69, new RegExp(`slice-${slice} worker 1 \\S+ was lost`));
      await eventually(() => cluster.leftovers()).toEqual([]);
      await eventually(() => cluster.states()).toContain("broken");
      await cluster.inside("ip", "route", "del", ...route);
    });

    test("it is preempted, after a notice in which every rank saves its work", async () => {
      const save = `trap 'echo saved; exit' USR1; [ $CHIPMUX_ATTEMPT = 1 ] && echo "resumed on $TPU_NAME" && exit`;
      const client = run("--preempt-signal usr1", `${save}; ${LINGER}`);
      const slice = await running(client);
      await cluster.inside("python", probe("drain_node"), addressOf(slice, 1));
      const { code, stdout, stderr } = await client.finish();
      for (const rank of range(2)) expect(stdout).toContain(`[${rank}] saved\n`);
      expect(stdout).toContain(`[0] resumed on slice-${1 - slice}\n`);
      expect(stderr).toMatch(/worker 1 \S+ was preempted; retry 1 of 10/);
      expect(code).toBe(0);
    });

    test("it is preempted, and a program under a script has longer than the grace period to save", async () => {
      cluster.write("saver.py", readFileSync(probe("slow_saver"), "utf8"));
      const client = run("--host-retries 0", "python saver.py | cat; echo went on");
      await cluster.inside("python", probe("drain_node"), addressOf(await running(client), 1));
      const { code, stdout } = await client.finish();
      for (const rank of range(2)) expect(stdout).toContain(`[${rank}] saved with its worker alive\n`);
      expect(stdout).not.toContain("went on");
      expect(code).toBe(69);
    });

    test("it is preempted, and ranks that ignore the notice are stopped", async () => {
      const client = run("--host-retries 0", `trap "" TERM; ${LINGER}`);
      await cluster.inside("python", probe("drain_node"), addressOf(await running(client), 1));
      await eventually(() => client.child.exitCode).toBe(69);
    });
  });
});

test("`slice up` also replaces a host whose raylet ends only while it waits", async () => {
  await cluster.up();
  const [ending, ended] = [addressOf(0, 0), addressOf(1, 1)];
  // Frozen, it is dead to Ray but still a process, as a preempted one is for a moment.
  cluster.kill(rayletAt(ending), "SIGSTOP");
  killRaylet(ended);
  await eventually(() => cluster.states()).toEqual(["broken", "broken"]);
  const up = cluster.up();
  // Hosts are looked at in order, so the frozen one has been passed over by now.
  await eventually(() => cluster.processes(rayletAt(ended))).toHaveLength(1);
  killRaylet(ending);
  await up;
  await eventually(() => cluster.states()).toEqual(["complete", "complete"]);
});

test("two `slice up` at once start one cluster, and `slice down` ends a client that is attached to it", async () => {
  const own = new SimulatedCluster();
  onTestFinished(() => own.down());
  const [first, second] = await Promise.all(range(2).map(() => own.up().then(() => own.folder)));
  expect(second).toBe(first);
  const client = own.start("slice run", ["sh", "-c", LINGER]);
  await running(client);
  await own.chipmux("slice down");
  await eventually(() => client.child.exitCode).not.toBeNull();
  expect(client.stderr).toContain("the cluster has been stopped");
});
