import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { ISOLATIONS, testWith, twoUsers } from "../support/abilities.js";
import { CHIPMUX, expectRefusal, simulate } from "../support/host.js";

test("every line runs once on devices of its own, with a log", async () => {
  const host = simulate("v6e-8");
  const lines = range(24).map((n) => `mkdir $CHIPMUX_DEVICES && echo job ${n} && sleep 0.05 && rmdir $CHIPMUX_DEVICES`);
  const result = await host.json(`batch ${host.write("sweep.txt", lines.join("\r\n"))} --chips 2`);
  expect(result).toMatchObject({ succeeded: 24, failed: 0, notRun: 0 });
  for (const [n, { log, devices }] of result.jobs.entries()) {
    expect([readFileSync(`${host.root}/home/${log}`, "utf8"), devices.length]).toEqual([`job ${n}\n`, 2]);
  }
  expect(host.processes()).toEqual([]);
});

test("jobs run side by side", async () => {
  const host = simulate("v5e-4");
  const meet = "touch here-$CHIPMUX_BATCH_LINE; until [ $(ls here-* | wc -l) = 4 ]; do sleep 0.02; done\n";
  expect((await host.json(`batch ${host.write("sweep.txt", meet.repeat(4))}`)).succeeded).toBe(4);
});

test("from stdin, failures are listed and make the exit code 1", async () => {
  const batch = simulate("v5e-4").start("batch --timeout 1s");
  batch.type("true\n\n# a comment\nexit 3\nsleep 600\ncat\n");
  const { code, stdout, stderr } = await batch.finish();
  expect(stdout).toMatch(/4 +exit 3 .*4\.log[\s\S]*5 +timed out[\s\S]*4 jobs in .*: 2 succeeded, 2 failed/);
  expect([code, stderr]).toEqual([1, expect.stringContaining("[4/4]")]);
});

test("somebody who is waiting gets the next free device", async () => {
  const host = simulate("v5e-1");
  const batch = host.start(
    `batch ${host.write("sweep.txt", "touch began; until [ -e go ]; do sleep 0.02; done\ntest -e theirs")}`,
  );
  await expect.poll(() => host.states()).toEqual(["leased"]);
  const other = host.start("run", ["touch", "theirs"]);
  await other.shows(/position 1/);
  host.write("go", "");
  expect((await batch.finish()).code).toBe(0);
});

test("with --no-wait it uses what is free, and exits 75 if that is nothing", async () => {
  const host = simulate("v5e-4");
  const sweep = host.write("sweep.txt", "true\n".repeat(6));
  await host.occupy("--chips 2");
  expect(await host.json(`batch ${sweep} --no-wait`)).toMatchObject({ succeeded: 6 });
  await host.occupy("--chips 2");
  expectRefusal(await host.chipmux(`batch ${sweep} --no-wait`), 75, /leased by/);
});

test.each(["SIGINT", "SIGKILL"] as const)("%s leaves no job or lease behind", async (signal) => {
  const host = simulate("v5e-4");
  const batch = host.start(`batch ${host.write("sweep.txt", "setsid sleep 600 & sleep 600\n".repeat(9))}`);
  await expect.poll(() => host.processes().filter(({ name }) => name === "sleep")).toHaveLength(8);
  batch.child.kill(signal);
  const { code, stdout } = await batch.done;
  if (signal === "SIGINT") expect([code, stdout]).toEqual([130, expect.stringContaining("4 failed, 5 not run")]);
  await expect.poll(() => host.processes()).toEqual([]);
});

test("cancelling one job, or killing its supervisor, fails only that job", async () => {
  const host = simulate("v5e-1");
  const batch = host.start(`batch ${host.write("sweep.txt", "exec sleep 600\nkill -KILL $PPID\ntrue")} --json`);
  await expect.poll(() => host.processes().some(({ name }) => name === "sleep")).toBe(true);
  expect((await host.chipmux(`cancel ${(await host.queue()).leases[0]?.id}`)).code).toBe(0);
  expect(JSON.parse((await batch.done).stdout).jobs).toMatchObject([
    { exitCode: 143 },
    { status: "failed", error: expect.stringContaining("SIGKILL") },
    { status: "succeeded" },
  ]);
});

test("a batch that is stopped keeps no device", async () => {
  const host = simulate("v5e-1");
  const batch = host.start(`batch ${host.write("sweep.txt", "sleep 0.05\n".repeat(500))}`);
  await batch.shows(/ok on/);
  batch.child.kill("SIGSTOP");
  await expect.poll(() => host.states()).toEqual(["free"]);
});

test("endless input is refused", async () => {
  expectRefusal(await simulate("v5e-1").chipmux("batch /dev/zero"), 2, /larger than 16 MiB/);
});

describe.each(ISOLATIONS)("with flags $flags", ({ flags, needs }) => {
  testWith(...needs)("lines are bash, and are judged by the work that they start", async () => {
    const host = simulate("v6e-8");
    host.write("fit", "#!/bin/sh\nsleep 0.7; echo fitted; exit $1\n", 0o755);
    host.write("settings", "export CODE=4\n");
    const lines = {
      "./fit 0 &> fit.log": 0,
      "source settings && exit $CODE": 4,
      "./fit 5 &": 5,
      "./missing &": 127,
      "./fit 6 & ./fit 0 &": 6,
      "nohup ./fit 7 & echo started": 7,
      "sleep 600 & sleep 0.1; kill $!": 0,
      "(trap 'sleep 0.7; exit 143' TERM; sleep 0.4) & sleep 0.2; kill $!": 0,
    };
    const { jobs } = await host.json(`batch ${host.write("sweep.txt", Object.keys(lines).join("\n"))} ${flags}`);
    expect(jobs.map(({ exitCode }: { exitCode: number }) => exitCode)).toEqual(Object.values(lines));
    expect(readFileSync(`${host.root}/home/fit.log`, "utf8")).toBe("fitted\n");
  });
});

test("a line that cannot be started is not run, and the others are", async () => {
  const host = simulate("v5e-1");
  for (const line of [1, 2, 3]) host.write(`logs/${line}.log/in-the-way`, "");
  const { code, stdout } = await host.chipmux(
    `batch ${host.write("sweep.txt", "true\n".repeat(5))} --logs logs --json`,
  );
  expect(code).toBe(1);
  expect(JSON.parse(stdout)).toMatchObject({
    succeeded: 2,
    failed: 0,
    notRun: 3,
    jobs: [{ error: expect.stringContaining("EISDIR") }, {}, {}, {}, {}],
  });
});

test("a slot that has run out of descriptors fails no line", async () => {
  const host = simulate("v5e-4");
  const lines = ["prlimit --pid=$PPID --nofile=20:", ...range(12).map(() => "sleep 0.05")];
  const result = await host.json(`batch ${host.write("sweep.txt", lines.join("\n"))} --jobs 2`);
  expect(result).toMatchObject({ succeeded: 13 });
});

testWith(twoUsers)("under a low limit on processes it runs fewer lines at once", async () => {
  const host = simulate("v6e-8");
  const sweep = host.write("sweep.txt", "sleep 0.02; true\n".repeat(16));
  const limited = host.spawn(["prlimit", "--nproc=30", ...CHIPMUX, "batch", sweep, "--json"], { uid: 60_104 });
  expect(JSON.parse((await limited.finish()).stdout)).toMatchObject({ succeeded: 16 });
});

test("queue shows the line that is running", async () => {
  const host = simulate("v5e-1");
  const { jobs } = await host.json(`batch ${host.write("sweep.txt", "true\nchipmux queue")}`);
  expect(readFileSync(`${host.root}/home/${jobs[1].log}`, "utf8")).toMatch(/running .* chipmux queue\n/);
});
