import { rmSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { sleep } from "../../src/common/async.js";
import { range } from "../../src/common/collections.js";
import { type JobList, listJobs } from "../../src/index.js";
import { expectRefusal, simulate, untilExists } from "../support/host.js";

describe("--resume", () => {
  test("finishes a sweep that is killed again and again, with no line lost and no recorded success run again", async () => {
    const host = simulate("v5e-4");
    const lines = range(120).map((n) => `echo ${n} >>began; sleep 0.02; echo ${n} >>finished`);
    const file = host.write("sweep", lines.join("\n"));
    const kills = fc.sample(
      fc.record({
        afterLines: fc.integer({ min: 0, max: 16 }),
        thenMs: fc.integer({ min: 0, max: 120 }),
        isReboot: fc.boolean(),
      }),
      { seed: 20261230, numRuns: 9, unbiased: true },
    );
    const recorded = new Set<string>();
    const noteSuccesses = async () => {
      for (const { command = "" } of (await listJobs({ env: host.env, states: ["succeeded"] })).jobs)
        recorded.add(command.split(" ")[1] as string);
    };

    let interrupted = 0;
    for (const kill of [...kills, undefined]) {
      const before = host.linesOf("began").length;
      const batch = host.start(`batch ${file} --resume`);
      if (kill) {
        const isDue = () => batch.child.exitCode !== null || host.linesOf("began").length >= before + kill.afterLines;
        await expect.poll(isDue, { interval: 2 }).toBe(true);
        await sleep(kill.thenMs);
        if (kill.isReboot)
          await host.killEverything().then(() => rmSync(host.stateFolder, { recursive: true, force: true }));
        else batch.child.kill("SIGKILL");
      }
      const { code, signal } = await batch.done;
      if (signal) interrupted++;
      else expect(code).toBe(0);
      expect(
        host
          .linesOf("began")
          .slice(before)
          .filter((line) => recorded.has(line)),
      ).toEqual([]);
      await noteSuccesses();
    }
    expect(interrupted).toBeGreaterThanOrEqual(3);
    expect(new Set(host.linesOf("finished"))).toEqual(new Set(range(120).map(String)));
    expect(await host.json(`batch ${file} --resume`)).toMatchObject({ succeededBefore: 120, jobs: [] });
  });

  test("goes by a line's text through an edit, keeps the options, and a plain batch starts afresh", async () => {
    const host = simulate("v5e-4");
    const say = (word: string) => `echo ${word} $CHIPMUX_DEVICES >>ran`;
    const ran = async (lines: string[], flags: string) => {
      host.write("ran", "");
      await host.chipmux(`batch ${host.write("sweep", lines.join("\r\n"))} ${flags}`);
      return host.linesOf("ran").map((line) => line.replace(/ .*,.*/, " on two"));
    };
    await ran([say("a"), say("twice"), `${say("b")}; test -e mended`, say("c")], "--chips 2 --jobs 1");
    host.write("mended", "");
    const edited = ["# new", say("new"), say("c"), say("twice"), say("twice"), `${say("b")}; test -e mended`];
    expect(await ran(edited, "--resume")).toEqual(["new on two", "twice on two", "b on two"]);
    expect(await ran([...edited, say("a")], "--resume")).toEqual([]);
    expect(await ran([say("a"), "false"], "--devices tpu:3")).toEqual(["a tpu:3"]);
    expect(await ran([say("a"), say("c")], "--resume")).toEqual(["c tpu:3"]);
    expectRefusal(
      await host.spawn(["sh", "-c", "cd .. && chipmux batch home/sweep --resume"]).finish(),
      2,
      /was run in .*home, not here/,
    );
  });

  test("tells the pipes of one folder apart, even if the first line has changed", async () => {
    const host = simulate("v5e-4");
    const pipe = async (lines: string[], flags = "") => {
      const batch = host.start(`batch --json ${flags}`);
      batch.type(`${lines.join("\n")}\n`);
      return JSON.parse((await batch.finish()).stdout);
    };
    await pipe(["true a", "true b", "false c"], "--chips 2");
    await pipe(["true x", "true y"]);
    const resumed = await pipe(["true new", "true a", "true b", "false c"], "--resume");
    expect(resumed).toMatchObject({ succeededBefore: 2, jobs: [{ devices: { length: 2 } }, { line: 4 }] });
    expect(await pipe(["true other"], "--resume")).toMatchObject({
      succeededBefore: 0,
      jobs: [{ devices: { length: 1 } }],
    });
  });

  test("is refused beside the running sweep, and waits for the lines that a killed one has left", async () => {
    const host = simulate("v5e-4");
    const file = host.write("sweep", `trap '' TERM; mkdir mine || echo met >>clash; ${untilExists("go")}; rmdir mine`);
    const { id, pid } = await host.json(`batch ${file} --detach --grace 1m`);
    await expect.poll(() => host.jobs(id)).toMatchObject([{ state: "running" }]);
    expectRefusal(await host.chipmux(`batch ${file} --resume`), 1, new RegExp(`sweep ${id} is still running`));
    const repeat = await host.chipmux(`batch ${file} --detach --name repeat --after ${id}`);
    expect(repeat.stderr).toContain(`sweep ${id} is running these lines already`);
    await host.chipmux("cancel repeat");
    process.kill(pid, "SIGKILL");
    await host.chipmux(`wait ${id}`);
    const resumed = host.start(`batch ${file} --resume`);
    await resumed.shows(/waiting for 1 line that sweep \w+ has left running/);
    host.write("go", "");
    expect([(await resumed.done).code, host.linesOf("clash")]).toEqual([0, []]);
  });
});

test("a detached sweep outlives its terminal, shows its pending lines, and is cancelled by line or whole", async () => {
  const host = simulate("v5e-1");
  const shell = await host.terminal();
  shell.type(
    `chipmux batch -d --name rates ${host.write(
      "sweep",
      range(5)
        .map((n) => `echo ${n} >>ran; exec sleep 600`)
        .join("\n"),
    )}\n`,
  );
  await shell.shows(/in the background/);
  shell.child.kill("SIGKILL");
  const states = async () => (await host.jobs("rates")).map(({ state }) => state);
  await expect.poll(() => host.linesOf("ran")).toEqual(["0"]);
  expect(await states()).toEqual(["running", "waiting", "waiting", "waiting", "waiting"]);
  expect((await host.chipmux("jobs")).stdout).toMatch(/rates .*running .*\[4 waiting, 1 running\]/);

  const [first, second] = await host.jobs("rates");
  expect((await host.chipmux(`cancel ${second?.id} ${first?.id}`)).code).toBe(0);
  await expect.poll(() => host.linesOf("ran")).toEqual(["0", "2"]);
  expect((await host.chipmux("cancel rates")).code).toBe(0);
  const { sweeps } = await host.json<JobList>("jobs rates");
  expect(sweeps).toMatchObject([{ state: "cancelled", exitCode: 143, lines: { cancelled: 5 } }]);
  expect(host.linesOf("ran")).toEqual(["0", "2"]);
  expectRefusal(await host.chipmux("logs -f rates"), 143, /was cancelled/);
  await expect.poll(() => host.processes()).toEqual([]);
});

test("lines start as they arrive on a pipe, and a mistake there costs only the rest", async () => {
  const host = simulate("v5e-4");
  const batch = host.start("batch --json");
  batch.type("cd /tmp\necho first >>ran\necho sec");
  await expect.poll(() => host.linesOf("ran")).toEqual(["first"]);
  batch.type("ond >>ran\n");
  await expect.poll(() => host.linesOf("ran")).toEqual(["first", "second"]);
  batch.type("echo third \\\n>>ran\n");
  const outcome = await batch.done;
  expectRefusal(outcome, 2, /line 1, `cd \/tmp`, cannot affect the next[\s\S]*line 4 of the input ends in a backslash/);
  expect(JSON.parse(outcome.stdout)).toMatchObject({ succeeded: 3, error: { code: "BAD_USAGE" } });
});

test("a sweep can follow a job and be followed, and its lines are tried again elsewhere", async () => {
  const host = simulate("v5e-4");
  await host.detach("--name prepare", ["sh", "-c", `${untilExists("go")}; touch data`]);
  const file = host.write("sweep", "test -e data -a $CHIPMUX_ATTEMPT = 1\n".repeat(8));
  expect(await host.json(`batch ${file} -d --name rates --after prepare --retries 1`)).toMatchObject({
    state: "waiting",
  });
  await host.detach("--name report --after rates", ["true"]);
  host.write("go", "");
  expect((await host.chipmux("wait report")).code).toBe(0);
  const tries = (await host.jobs("rates")).map(({ attemptHistory = [] }) =>
    attemptHistory.map(({ devices }) => devices.join()),
  );
  expect(tries.map((devices) => new Set(devices).size)).toEqual(Array(8).fill(2));

  expectRefusal(await host.chipmux(`batch ${host.write("bad", "false")} --name bad`), 1, /exit 1/);
  expectRefusal(await host.chipmux(`batch ${file} --name late --after bad`), 1, /which it was to follow, has failed/);
  expect((await host.json<JobList>("jobs late")).sweeps).toMatchObject([{ state: "skipped", lines: { skipped: 8 } }]);
  expectRefusal(await host.chipmux(`batch ${file} --resume`), 1, /which it was to follow, has failed/);
});

test.each([
  ["somebody else has", "", "run -d --devices tpu:2,tpu:3 sleep 600"],
  ["the policy denies it", "max-devices = 2", "hold --chips 2"],
])("a line that has failed on all its devices does not wait for those that %s", async (_, policy, first) => {
  const host = simulate("v5e-4");
  host.tree.file("/etc/chipmux/policy", policy);
  await host.chipmux(first);
  const file = host.write("sweep", `sleep 0.1; false\nsleep 0.2; false\n${"sleep 0.05\n".repeat(4)}`);
  const { jobs } = await host.json(`batch ${file} --retries 2`);
  expect(jobs.map(({ attempts }: { attempts: number }) => attempts)).toEqual([3, 3, 1, 1, 1, 1]);
});

describe("a device that fails every line at once", () => {
  const line = (n: number, seconds: string) =>
    `echo $CHIPMUX_DEVICES >>tried; test $CHIPMUX_DEVICES != tpu:2 && sleep ${seconds} # ${n}`;

  test("is set aside, and costs no line", async () => {
    const host = simulate("v6e-8");
    const { stdout, stderr, code } = await host.chipmux(
      `batch --json ${host.write(
        "sweep",
        range(200)
          .map((n) => line(n, "0.03"))
          .join("\n"),
      )}`,
    );
    expect([code, JSON.parse(stdout)]).toMatchObject([0, { succeeded: 200, setAside: ["tpu:2"] }]);
    expect(stderr).toMatch(/setting tpu:2 aside/);
  });

  test("gets few lines while the good ones are still running", async () => {
    const host = simulate("v5e-4");
    const lines = range(40).map((n) => `${line(n, "0")}`.replace("sleep 0", untilExists("go")));
    const batch = host.start(`batch --json ${host.write("sweep", lines.join("\n"))}`);
    await expect.poll(() => new Set(host.linesOf("tried")).size).toBe(4);
    await sleep(1000);
    expect(host.linesOf("tried").length).toBeLessThan(15);
    host.write("go", "");
    expect(JSON.parse((await batch.done).stdout)).toMatchObject({ succeeded: 40, setAside: ["tpu:2"] });
  });

  test("is found when lines run one at a time", async () => {
    const host = simulate("v6e-8");
    const file = host.write("sweep", "case $CHIPMUX_DEVICES in tpu:0*) exit 9; esac\n".repeat(12));
    expect(await host.json(`batch ${file} -j 1`)).toMatchObject({ succeeded: 12, setAside: ["tpu:0"] });
  });

  test("is not blamed for a run of bad lines, few of which run twice", async () => {
    const host = simulate("v5e-4");
    const lines = range(60).map((n) => (n >= 10 && n < 40 ? `echo ${n} >>bad; false` : "sleep 0.05"));
    expect(await host.json(`batch ${host.write("sweep", lines.join("\n"))}`)).toMatchObject({
      succeeded: 30,
      failed: 30,
      setAside: [],
    });
    expect(host.linesOf("bad").length).toBeLessThanOrEqual(40);
  });
});

test("the command that rerun suggests for a sweep has the file's path as one word", async () => {
  const host = simulate("v5e-1");
  const file = host.write("my $sweep", "true");
  await host.chipmux(["batch", file, "--name", "rates"]);
  const outcome = await host.chipmux("rerun rates");
  expectRefusal(outcome, 2, /is a sweep/);
  expect(outcome.stderr).toContain(`chipmux batch '${file}' --resume`);
});

test("one line of a sweep is run again in the same shell, with its number", async () => {
  const host = simulate("v5e-1");
  await host.chipmux(["batch", host.write("sweep", 'true\necho "$0 $CHIPMUX_BATCH_LINE" >>ran; exit 3')]);
  const failed = (await host.jobs()).find(({ line }) => line === 2);
  expect(await host.chipmux(`rerun ${failed?.id}`)).toMatchObject({ code: 3 });
  const [first, second] = host.linesOf("ran");
  expect(first).toMatch(/sh 2$/);
  expect(second).toBe(first);
});
