import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { listJobs, run } from "../../src/index.js";
import { ADA, BOB, testWith, twoUsers } from "../support/abilities.js";
import { expectRefusal, simulate, untilExists } from "../support/host.js";

const shell = (script: string) => ["sh", "-c", script];

describe("jobs", () => {
  test("lists how each has ended, filters them, and shows one whole", async () => {
    const host = simulate("v5e-4");
    await host.chipmux("run --name Baseline --chips 2", shell("exit 5"));
    const between = new Date().toISOString();
    await host.chipmux("run", ["true"]);
    await host.chipmux("run --timeout 50ms", ["sleep", "600"]);
    const [first, ...others] = await host.jobs();
    expect(first).toMatchObject({
      ...{ name: "Baseline", command: "sh -c 'exit 5'", cwd: `${host.root}/home`, devices: ["tpu:0", "tpu:1"] },
      ...{ state: "failed", exitCode: 5, attempts: 1 },
    });
    const times = [first?.submittedAt, first?.startedAt, first?.endedAt, between].map((time) => Date.parse(time ?? ""));
    expect(times).toEqual(times.filter(Number.isFinite).toSorted());
    expect(others.map(({ state, exitCode }) => [state, exitCode])).toEqual([
      ["succeeded", 0],
      ["timedOut", 124],
    ]);

    const statesFor = async (flags: string) => (await host.jobs(flags)).map(({ state }) => state);
    expect(await statesFor("--state FAILED,timed-out")).toEqual(["failed", "timedOut"]);
    expect(await statesFor(`--since ${between}`)).toEqual(["succeeded", "timedOut"]);
    expect(await statesFor(`--until ${between}`)).toEqual(["failed"]);
    expect(await host.json("jobs --limit 1")).toMatchObject({ jobs: [{ state: "timedOut" }], omitted: 2 });
    expect((await host.chipmux("jobs baseline")).stdout).toMatch(
      /exited with code 5[\s\S]*Folder .*home[\s\S]*tpu:0,tpu:1/,
    );
    expect(await listJobs({ env: host.env, states: ["failed"] })).toEqual(await host.json("jobs --state failed"));
  });

  test("a job that a signal ends is no success, even if it exits with 0", async () => {
    const host = simulate("v5e-1");
    const job = host.start("run --retries 3", shell("trap 'exit 0' TERM; echo up; while :; do sleep 0.02; done"));
    await job.shows(/up/);
    job.child.kill("SIGTERM");
    expect((await job.done).code).toBe(0);
    expect(await host.jobs()).toMatchObject([{ state: "cancelled", attempts: 1 }]);
  });

  test("one whose supervisor or host has died is lost, and what follows it is skipped", async () => {
    const host = simulate("v5e-1");
    const orphan = await host.detach("", ["sleep", "600"]);
    const follower = await host.detach(`--after ${orphan}`, ["true"]);
    process.kill((await host.queue()).leases[0]?.pid as number, "SIGKILL");
    expect(await host.chipmux(`wait ${follower} ${orphan}`)).toMatchObject({ code: 1 });
    await expect.poll(() => host.jobs(orphan)).toMatchObject([{ state: "lost", stillRunning: true }]);
    expectRefusal(await host.chipmux(`rerun ${orphan}`), 1, /is still running/);
    expect((await host.chipmux(`cancel ${orphan}`)).code).toBe(0);

    await host.detach("", ["sleep", "600"]);
    await host.detach("", ["true"]);
    await host.killEverything();
    expect((await host.jobs()).map(({ state }) => state)).toEqual(["lost", "skipped", "lost", "lost"]);
  });

  test("a name or the start of an id works in each command, and what is ambiguous is refused", async () => {
    const host = simulate("v5e-4");
    const start = async (name: string) =>
      (
        await host.chipmux(["run", "-d", "--timeout", "1h", "--name", name], shell("seq 5; exec sleep 600"))
      ).stdout.trim();
    const [spaced, twin, otherTwin] = [await start("lr 3e-4"), await start("twin"), await start("twin")];
    expectRefusal(await host.chipmux("cancel twin"), 2, /"twin" could be \w+ or \w+/);
    expect((await host.chipmux(["logs", "--tail", "2", "LR 3E-4"])).stdout).toBe("4\n5\n");
    expect(await host.json(`extend ${spaced.slice(0, 5)} --for 1h`)).toMatchObject({ id: spaced });
    expect(await host.json(`cancel ${twin.slice(0, 5).toUpperCase()}`)).toMatchObject({ cancelled: [twin] });
    expect(await host.json("cancel twin")).toMatchObject({ cancelled: [otherTwin] });
    expectRefusal(await host.chipmux("cancel twin"), 2, new RegExp(`${otherTwin} has ended already`));
  });

  test("a command cannot send escapes to the terminal of whoever lists it", async () => {
    const host = simulate("v5e-1");
    await host.chipmux("run --name loud", ["true", "\x1b]0;owned\x07"]);
    for (const args of ["jobs", "jobs loud"]) expect((await host.chipmux(args)).stdout).toContain("\\x1b]0;owned\\x07");
  });

  testWith(twoUsers)("others see that a job ran, but not what it was", async () => {
    const host = simulate("v5e-4");
    const ada = { uid: ADA, env: { TOKEN: "secret-variable" } };
    const script = "umask 077; chipmux run -d -- true secret-argument && echo 'true secret-line' | chipmux batch";
    await host.spawn(shell(script), ada).finish();
    await expect
      .poll(async () => (await host.jobs("", ada)).map(({ state }) => state))
      .toEqual(["succeeded", "succeeded"]);

    expect(await host.jobs("", { uid: BOB })).toEqual([]);
    const [seen] = await host.jobs(`--user ${ADA}`, { uid: BOB });
    expect(seen).toMatchObject({ user: String(ADA), state: "succeeded", devices: ["tpu:0"] });
    const search = [
      "grep",
      "-rlsa",
      "-D",
      "skip",
      "secret-",
      `${host.root}/var`,
      `${host.root}/run`,
      `${host.root}/home`,
    ];
    expect((await host.spawn(search, { uid: BOB }).finish()).stdout).toBe("");
    expect((await host.spawn(search).finish()).stdout).toContain(".details");
    expect(await host.jobs()).toMatchObject([{ command: "true secret-argument" }, { command: "true secret-line" }]);
    expectRefusal(await host.chipmux(`logs ${seen?.id}`, [], { uid: BOB }), 1, /belongs to/);
    expectRefusal(await host.chipmux(`rerun ${seen?.id}`), 1, /belongs to/);
  });
});

describe("--after", () => {
  test("holds nothing while it waits, runs after a success, and is skipped down the chain after a failure", async () => {
    const host = simulate("v5e-4");
    await host.detach("--name build", shell(`${untilExists("go")}; printf '#!/bin/sh\\nexit 3' >made; chmod +x made`));
    await host.detach("--name test --after build --chips all", ["./made"]);
    await host.detach("--name ship --after build,test", ["touch", "shipped"]);
    const last = host.start("run --after ship", ["touch", "shipped"]);
    await last.shows(/waiting for \w+ to succeed/);
    expect(await host.queue()).toMatchObject({ leases: [{ name: "build" }], waiting: [] });
    expect((await host.chipmux("run --no-wait --chips 2", ["true"])).code).toBe(0);

    host.write("go", "");
    expectRefusal(await last.done, 1, /ship \(\w+\), which it was to follow, was skipped/);
    expect(await host.jobs("build test ship")).toMatchObject([
      { state: "succeeded" },
      { state: "failed", exitCode: 3 },
      { state: "skipped", attempts: 0 },
    ]);
    expect((await host.chipmux("wait build test ship")).code).toBe(3);
    await expect(run(["true"], { env: host.env, after: ["test"] })).rejects.toMatchObject({ code: "SKIPPED" });
  });
});

test("a chain from a hold's shell goes on after the hold", async () => {
  const host = simulate("v5e-4");
  const chain = `chipmux run -d --name first sh -c '${untilExists("go")}'; chipmux run -d --name second --after first true`;
  await host.spawn(shell(`eval "$(chipmux hold --chips 2)"; ${chain}; chipmux release`)).finish();
  host.write("go", "");
  expect((await host.chipmux("wait second")).code).toBe(0);
});

describe("--retries", () => {
  test("tries other devices until it succeeds, as one job", async () => {
    const host = simulate("v5e-4");
    const started: string[] = [];
    const script = "echo $CHIPMUX_JOB $CHIPMUX_ATTEMPT; test $CHIPMUX_ATTEMPT = 2";
    const { id, ...result } = await run(shell(script), {
      ...{ env: host.env, retries: 5, capture: true, onWarning: () => {} },
      onStart: ({ devices }) => started.push(...devices),
    });
    expect(result).toMatchObject({ exitCode: 0, attempts: 3, stdout: `${id} 0\n${id} 1\n${id} 2\n` });
    expect(new Set(started).size).toBe(3);
    const attemptHistory = started.map((device, index) => ({ devices: [device], exitCode: index < 2 ? 1 : 0 }));
    expect(await host.jobs()).toMatchObject([{ id, state: "succeeded", attempts: 3, attemptHistory }]);
  });

  test("uses the same device if there is no other, and a later attempt can be cancelled by the job's id", async () => {
    const host = simulate("v5e-1");
    const id = await host.detach("--retries 9", shell("test $CHIPMUX_ATTEMPT = 1 && exec sleep 600"));
    await expect.poll(() => host.jobs()).toMatchObject([{ state: "running", attempts: 2 }]);
    expect((await host.chipmux("queue")).stdout).toContain(id);
    await host.chipmux(`cancel ${id}`);
    expect(await host.jobs()).toMatchObject([{ state: "cancelled", attempts: 2, exitCode: 143 }]);
  });
});

test("rerun has the first job's command, folder, environment and options, from any shell", async () => {
  const host = simulate("v5e-4");
  host.write("project/.keep", "");
  const job =
    "chipmux run --name first --chips 2 --no-linger -- sh -c 'echo $PWD $SEED $TERM $CHIPMUX_DEVICES; exit 4'";
  await host.spawn(shell(`cd project && SEED=7 TERM=then ${job}`)).finish();
  const again = await host.chipmux("rerun first", [], { env: { SEED: "8", TERM: "now" } });
  expect(again).toMatchObject({ code: 4, stdout: `${host.root}/home/project 7 now tpu:0,tpu:1\n` });

  const { id, log } = await host.json("rerun first --detach");
  expect((await host.chipmux("wait first")).code).toBe(4);
  expect(readFileSync(log, "utf8")).toContain("project 7");
  expect((await host.jobs()).map((one) => [one.name, one.id === id])).toEqual([
    ["first", false],
    ["first", false],
    ["first", true],
  ]);
});

test("wait gives up at its timeout and stops nothing, and cancel --all ends all but holds", async () => {
  const host = simulate("v5e-4");
  await host.chipmux("hold");
  const running = await host.detach("--chips all", ["sleep", "600"]);
  await host.detach("--chips all", ["touch", "started"]);
  await host.detach(`--after ${running}`, ["touch", "started"]);
  await host.chipmux(`batch -d ${host.write("sweep", "touch started\n".repeat(9))}`);
  expectRefusal(await host.chipmux(`wait ${running} --timeout 100ms`), 124, /did not end within 100ms/);

  expect((await host.json("cancel --all")).cancelled).toHaveLength(4);
  const { jobs, sweeps } = await host.json("jobs");
  expect([...jobs, ...sweeps].map(({ state }) => state)).toEqual(Array(13).fill("cancelled"));
  expect(jobs.filter(({ attempts }: { attempts: number }) => attempts > 0)).toMatchObject([{ id: running }]);
  expect(await host.queue()).toMatchObject({ leases: [{ type: "hold" }], waiting: [] });
});

test("extend moves the end of a hold and of a time limit, even under a supervisor that is then killed", async () => {
  const host = simulate("v5e-4");
  const extended = async (name: string) => Date.parse((await host.json(`extend ${name} --for 1500ms`)).until);
  const script = (name: string) => shell(`trap 'date +%s%3N >${name}; exit' TERM; while :; do sleep 0.02; done`);
  await host.detach("--name kept --timeout 2s", script("kept"));
  const keptEnd = await extended("kept");
  await host.detach("--name orphan --timeout 2s", script("orphan"));
  const orphanEnd = await extended("orphan");
  await host.chipmux("hold --name book --for 2s");
  const holdEnd = await extended("book");
  const { leases } = await host.queue();
  expect(leases.map(({ until }) => Date.parse(until ?? ""))).toEqual([keptEnd, orphanEnd, holdEnd]);
  process.kill(leases[1]?.pid as number, "SIGKILL");

  await expect.poll(async () => (await host.queue()).leases, { interval: 200 }).toEqual([]);
  expect(Date.now()).toBeGreaterThanOrEqual(holdEnd);
  expect(Number(host.linesOf("kept")[0])).toBeGreaterThanOrEqual(keptEnd);
  expect(Number(host.linesOf("orphan")[0])).toBeGreaterThanOrEqual(orphanEnd);
  expect(await host.jobs("kept")).toMatchObject([{ state: "timedOut" }]);
  expectRefusal(await host.chipmux("extend kept --for 1h"), 1, /has ended/);
  await host.detach("--name endless", ["sleep", "600"]);
  expectRefusal(await host.chipmux("extend endless --for 1h"), 2, /no time limit/);
});

test("logs --tail counts lines from the end of a large log, and --follow goes on from there", async () => {
  const host = simulate("v5e-1");
  const id = await host.detach("", shell(`seq 100000; echo ready >ready; ${untilExists("go")}; printf last`));
  await expect.poll(() => host.linesOf("ready")).toEqual(["ready"]);
  expect((await host.json("logs --tail 30000")).output).toMatch(/^70001\n[\s\S]*\n100000\n$/);
  const follower = host.start(`logs -f -n 1 ${id}`);
  await follower.shows(/100000/);
  host.write("go", "");
  expect(await follower.done).toMatchObject({ code: 0, stdout: "100000\nlast" });
  expect((await host.chipmux("logs -n 2")).stdout).toBe("100000\nlast");
});
