import {
  appendFileSync,
  existsSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  truncateSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { describe, expect, test } from "vitest";
import { sleep } from "../../src/common/async.js";
import { range, sum } from "../../src/common/collections.js";
import { DAY_MS } from "../../src/common/duration.js";
import { type JobList, lease, readUsage, type Usage } from "../../src/index.js";
import { ADA, BOB, bubblewrap, testWith, twoUsers } from "../support/abilities.js";
import { installation, simulate, type TestHost } from "../support/host.js";

const UID = process.getuid?.();
const folderOf = (host: TestHost) => `${host.root}/var/tmp/chipmux-history-${UID}`;
const filesOf = (host: TestHost, ending: string) =>
  readdirSync(folderOf(host)).flatMap((name) => (name.endsWith(ending) ? `${folderOf(host)}/${name}` : []));
const daysAgo = (days: number) => new Date(Date.now() - days * DAY_MS);

describe("usage", () => {
  testWith(twoUsers)(
    "of two users lies between clocks read inside and outside their jobs, after a reboot",
    async () => {
      const host = simulate("v6e-8");
      const timer =
        '#!/bin/bash\nfile=$1 chips=$2 from=$EPOCHREALTIME; shift 2; "$@"; echo $from $EPOCHREALTIME $chips >>$file-$UID';
      host.write("time", timer, 0o755);
      host.write("sweep", "./time inside 2 sleep 0.5\n".repeat(4));
      const timed = (chips: number, command: string) =>
        `./time outside ${chips} chipmux run -n ${chips} ./time inside ${chips} ${command}`;
      const work = [
        { uid: ADA, jobs: 2, script: `${timed(4, "sleep 1")}; ${timed(1, "sh -c 'sleep 0.5; false'")}` },
        // What runs inside a job is not counted again.
        {
          uid: BOB,
          jobs: 6,
          script: `./time outside 4 chipmux batch sweep -n 2 -j 2; ${timed(4, "chipmux run -n 4 sleep 0.6")}`,
        },
      ];
      await Promise.all(work.map(({ uid, script }) => host.spawn(["sh", "-c", script], { uid }).finish()));
      for (const volatile of [host.stateFolder, `${host.root}/tmp`]) rmSync(volatile, { recursive: true });

      const { usage } = await host.json<Usage>("usage", { uid: ADA });
      const secondsIn = (name: string) =>
        sum(
          host
            .linesOf(name)
            .map((line) => line.split(" ").map(Number))
            .map(([from = 0, to = 0, chips = 0]) => (to - from) * chips),
        );
      for (const { uid, jobs } of work) {
        const row = usage.find(({ user }) => user === String(uid));
        expect(row).toMatchObject({ kind: "tpu", jobs, holds: 0 });
        expect(row?.deviceSeconds).toBeGreaterThan(Math.max(4, secondsIn(`inside-${uid}`)));
        expect(row?.deviceSeconds).toBeLessThan(secondsIn(`outside-${uid}`));
      }
      expect((await host.chipmux("usage", [], { uid: BOB })).stdout).toMatch(
        new RegExp(`${ADA} +tpu +0\\.00\\d+ +2 +\\d+% █+`),
      );
    },
  );

  test("counts a hold once, a job for as long as it outlasts the hold, and only the period", async () => {
    const host = simulate("v5e-4");
    const secondsIn = async (sinceMs: number, untilMs: number) =>
      (await readUsage({ env: host.env, since: new Date(sinceMs), until: new Date(untilMs) })).usage[0]?.deviceSeconds;
    const secondsIn100Ms = async () => {
      const sinceMs = Date.now();
      await sleep(110);
      return () => secondsIn(sinceMs, sinceMs + 100);
    };
    await host.chipmux("hold --chips 2");
    const job = await host.occupy("");
    const duringHold = await secondsIn100Ms();
    expect(await duringHold()).toBe(0.2);
    await host.chipmux("release");
    const afterHold = await secondsIn100Ms();
    await job.finish();
    const afterJob = await secondsIn100Ms();
    expect([await duringHold(), await afterHold(), await afterJob()]).toEqual([0.2, 0.1, undefined]);
    expect((await host.json<Usage>("usage")).usage).toMatchObject([{ jobs: 1, holds: 1 }]);
  });

  test("of a lease that dies with its host, or that a program never releases, ends about when it did", async () => {
    const host = simulate("v5e-4");
    const script = `import { lease } from "${installation}/dist/index.js"; await lease({ kind: "cpu" });
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);`;
    await host.detach("", ["sleep", "600"]);
    await host.spawn([process.execPath, "--input-type=module", "-e", script]).finish();
    const index = filesOf(host, ".index")[0] as string;
    const before = readFileSync(index);
    await expect.poll(() => readFileSync(index).equals(before)).toBe(false);
    await host.killEverything();
    const { usage } = await readUsage({ env: host.env });
    expect(
      usage.map(({ kind, deviceSeconds }) => [kind, deviceSeconds >= (kind === "tpu" ? 1.4 : 0.3)]).sort(),
    ).toEqual([
      ["cpu", true],
      ["tpu", true],
    ]);
    await sleep(50);
    expect((await readUsage({ env: host.env })).usage).toEqual(usage);
  });
});

describe("no other record is lost to", () => {
  test("writers at once", async () => {
    const host = simulate("v6e-8");
    const file = host.write("sweep", "true\n".repeat(40));
    await Promise.all([
      ...range(8).map((n) => host.chipmux("run", ["echo", String(n)])),
      ...range(2).map(() => host.chipmux(`batch ${file} -j 2`)),
    ]);
    const { jobs, warnings } = await host.json<JobList>("jobs");
    expect([jobs.filter(({ state, command }) => state === "succeeded" && command).length, warnings]).toEqual([88, []]);
  });

  test("a torn or damaged record", async () => {
    const host = simulate("v5e-1");
    for (const word of ["garbled", "whole", "torn"]) await host.chipmux("run", ["echo", word]);
    const [index, details] = [filesOf(host, ".index")[0], filesOf(host, ".details")[0]] as [string, string];
    const bytes = readFileSync(index).fill(0xff, 20, 30);
    writeFileSync(index, bytes.subarray(0, 4 * 128 + 50));
    truncateSync(details, statSync(details).size - 40);
    appendFileSync(details, '{"id":"half');

    expect(await host.chipmux("run", ["echo", "later"])).toMatchObject({ code: 0, stderr: "" });
    expect(await host.json("jobs")).toMatchObject({
      jobs: ["whole", "later"].map((word) => ({ command: `echo ${word}`, state: "succeeded", attemptHistory: [{}] })),
      warnings: [expect.stringContaining("damaged")],
    });
  });

  testWith(bubblewrap)("a disk that fills up, where jobs still run and those under way get their end", async () => {
    const host = simulate("v5e-1");
    host.write("sweep", "cat /dev/zero >$FILLER; echo filled >>ran\necho next >>ran\nexit 7");
    const script = `export FILLER=$0/filler CHIPMUX_HISTORY_DIR=$0
      chipmux batch sweep >/dev/null
      for n in $(seq 40); do test $n -lt 40 && printf 'true %3000s\\n' x || echo 'echo unrecorded >>ran'; done | chipmux batch >/dev/null
      chipmux run -- sh -c 'echo run >>ran'; rm $FILLER
      chipmux batch sweep --resume >/dev/null; chipmux jobs --json`;
    const disk = `${host.root}/var/tmp`;
    const { stdout, stderr } = await host
      .spawn(["bwrap", "--dev-bind", "/", "/", "--size", "65536", "--tmpfs", disk, "sh", "-c", script, disk])
      .finish();
    expect(stderr).toMatch(/cannot write to the history/);
    expect(host.linesOf("ran")).toEqual(["filled", "next", "unrecorded", "run"]);
    const { jobs } = JSON.parse(stdout) as JobList;
    expect([...jobs.slice(0, 3), jobs.at(-1)].map((job) => job?.exitCode)).toEqual([0, 0, 7, 7]);
  });

  testWith(bubblewrap)("a disk that is full already, where the home takes over", async () => {
    const host = simulate("v5e-1");
    const script =
      "cat /dev/zero >$0/filler; chipmux run -d --name first true && chipmux run --after first echo second";
    const disk = `${host.root}/var/tmp`;
    const outcome = await host
      .spawn(["bwrap", "--dev-bind", "/", "/", "--size", "4096", "--tmpfs", disk, "sh", "-c", script, disk])
      .finish();
    expect(outcome).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/second/),
      stderr: expect.stringMatching(/history is kept in/),
    });
  });

  test("a home that two hosts share", async () => {
    const [here, there] = [simulate("v5e-1"), simulate("v5e-1")];
    const as = { env: { XDG_STATE_HOME: `${here.root}/home/shared` } };
    const id = await there.detach("", ["echo", "there"], as);
    await expect.poll(() => there.processes()).toEqual([]);
    expect([await here.jobs("", as), await there.jobs("", as)]).toMatchObject([[], [{ id, state: "succeeded" }]]);
    expect(await here.chipmux(`logs ${id}`, [], as)).toMatchObject({
      stdout: "there\n",
      stderr: expect.stringMatching(/no record of it/),
    });
  });

  testWith(bubblewrap)("a read-only home, where logs go beside the history", async () => {
    const host = simulate("v5e-1");
    const script =
      "chipmux run -d echo detached && chipmux logs -f && echo 'echo line' | chipmux batch && chipmux logs $(chipmux jobs --json | grep -o '\"id.*' | sed -n 2p | cut -d'\"' -f4)";
    const home = `${host.root}/home`;
    const outcome = await host
      .spawn(["bwrap", "--dev-bind", "/", "/", "--ro-bind", home, home, "--chdir", home, "sh", "-c", script])
      .finish();
    expect(outcome).toMatchObject({ code: 0, stdout: expect.stringMatching(/detached\n.*1 succeeded.*\nline\n$/) });
    expect(outcome.stderr).toMatch(/cannot create a log in .*, so it goes to .*chipmux-history/);
  });

  testWith(twoUsers)("a shared folder that is closed, or a name in it that another user has taken", async () => {
    const host = simulate("v5e-1");
    host.tree.folder(`/var/tmp/chipmux-history-${ADA}`, 0o777);
    await host.chipmux("run", ["echo", "beside"], { uid: ADA });
    expect(readdirSync(`${host.root}/var/tmp/chipmux-history-${ADA}`)).toEqual([]);
    host.tree.folder("/var/tmp", 0o755);
    expect((await host.chipmux("run", ["echo", "at home"], { uid: BOB })).stderr).toMatch(/your history is kept in/);
    expect(await host.jobs("--user all", { uid: BOB })).toMatchObject([
      { user: String(ADA) },
      { command: "echo 'at home'" },
    ]);
  });
});

describe("the bound", () => {
  function age(host: TestHost, days: number): void {
    for (const path of [...filesOf(host, ".index"), ...filesOf(host, ".details")]) {
      const older = path.replace(/\d{4}-\d\d-\d\d/, (day) =>
        new Date(Date.parse(day) - days * DAY_MS).toISOString().slice(0, 10),
      );
      const then = new Date(statSync(path).mtimeMs - days * DAY_MS);
      renameSync(path, older);
      utimesSync(older, then, then);
    }
  }

  test("removes old history, but no part with a live lease, and nothing that a sweep needs", async () => {
    const host = simulate("v5e-4");
    const file = host.write("sweep", "echo once >>ran\ntest -e mended");
    await host.chipmux(`batch ${file}`);
    for (const name of readdirSync(`${folderOf(host)}/sweeps`))
      utimesSync(`${folderOf(host)}/sweeps/${name}`, daysAgo(500), daysAgo(500));
    age(host, 20);
    await host.chipmux("run", ["echo", "beside a lease"]);
    expect(await host.jobs()).toHaveLength(3);
    {
      using _alive = await lease({ env: host.env });
      age(host, 401);
      await host.chipmux(`batch ${host.write("other", "echo recent")}`);
      expect((await host.jobs()).map(({ command }) => command)).toEqual(["echo 'beside a lease'", "echo recent"]);
    }
    host.write("mended", "");
    expect(await host.json(`batch ${file} --resume`)).toMatchObject({ succeededBefore: 1, succeeded: 1 });
  });

  test("removes the oldest history beyond 1 GiB", async () => {
    const host = simulate("v5e-1");
    for (const word of ["oldest", "older"]) {
      await host.chipmux("run", ["echo", word]);
      truncateSync(filesOf(host, ".details").sort().at(-1) as string, 600 * 2 ** 20);
    }
    await host.chipmux("run", ["echo", "new"]);
    expect((await host.jobs()).map(({ command }) => command)).toEqual(["echo older", "echo new"]);
  });

  test("removes old and excess logs, but not a running job's or an earlier release's", async () => {
    const host = simulate("v5e-4");
    const plant = (id: string, days: number, gib = 0) => {
      const path = host.write(`state-self/chipmux/jobs/${id}.log`, "");
      truncateSync(path, gib * 2 ** 30);
      utimesSync(path, daysAgo(days), daysAgo(days));
      return path;
    };
    const running = JSON.parse((await host.chipmux("run -d --json", ["sleep", "600"])).stdout).log;
    utimesSync(running, daysAgo(200), daysAgo(200));
    host.write("state-self/chipmux/jobs/release.json", readFileSync("test/fixtures/detached-status-1.json"));
    const kept = [running, plant("release", 900), plant("largest", 1, 6), plant("monthly", 30)];
    const removed = [plant("expired", 91), plant("surplus", 40, 5)];
    await host.detach("", ["true"]);
    await expect.poll(() => removed.filter(existsSync)).toEqual([]);
    expect(kept.filter(existsSync)).toEqual(kept);
  });
});

describe("what has been stored", () => {
  test("as a detached job's status of format 1 is a job", async () => {
    const host = simulate("v5e-1");
    host.write("state-self/chipmux/jobs/old.log", "output\n");
    host.write("state-self/chipmux/jobs/old.json", readFileSync("test/fixtures/detached-status-1.json"));
    await host.chipmux("run", ["true"]);
    expect(await host.jobs()).toMatchObject([
      { id: "old", state: "timedOut", exitCode: 124, signal: "SIGTERM" },
      { state: "succeeded" },
    ]);
    expect((await host.chipmux("wait old")).code).toBe(124);
  });

  test("as a sweep's ledger of format 1 is resumed", async () => {
    const host = simulate("v5e-1");
    await host.chipmux(`batch ${host.write("sweep", "false")}`);
    const [name] = readdirSync(`${folderOf(host)}/sweeps`);
    writeFileSync(`${folderOf(host)}/sweeps/${name}`, readFileSync("test/fixtures/sweep-ledger-1.txt"));
    const resumed = await host.json(`batch ${host.write("sweep", "true\nexit 3")} --resume`);
    expect(resumed).toMatchObject({ succeededBefore: 1, jobs: [{ line: 2, exitCode: 3 }] });
  });

  test("as history of format 1 is read whole", async () => {
    const host = simulate("v5e-1");
    const { index, details, jobs, usage } = JSON.parse(readFileSync("test/fixtures/history-1.json", "utf8"));
    host.tree.file(`/var/tmp/chipmux-history-${UID}/2026-12-30.1.v1.details`, details.join("\n"));
    writeFileSync(`${folderOf(host)}/2026-12-30.1.v1.index`, Buffer.from(index.join(""), "hex"));
    expect(await host.json("jobs")).toMatchObject({ ...jobs, warnings: [] });
    expect(await host.json("usage --since 2026-12-01 --until 2027-01-01")).toMatchObject({ usage });
  });
});
