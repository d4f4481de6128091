import { readdirSync, readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { sleep } from "../../src/common/async.js";
import { range } from "../../src/common/collections.js";
import { liveProcesses } from "../../src/host/processes.js";
import { signalProcess } from "../../src/host/signals.js";
import { ADA, BOB, canSwitchUser } from "../support/abilities.js";
import { simulate } from "../support/host.js";

const JOBS = 500;
const CONTENDERS = 10;

/**
 * The referee is independent of chipmux: for its whole life a job, and any child that it detaches, keeps a lock of its
 * own on a file for each of its chips. A job that cannot take one has been granted a chip that is still in use.
 */
const JOB = `
fd=4
for id in $(echo "$CHIPMUX_DEVICES" | tr , ' '); do
  eval "exec $((fd + 100))<referee/$id"
  flock -n $((fd + 100)) || echo "$id" >>clashes
  fd=$((fd + 1))
done
echo started >>starts
if [ "$2" = detach ]; then setsid sleep "$1" & else sleep "$1"; fi`;

const plan = fc.record({
  chips: fc.constantFrom(1, 1, 1, 2, 2, 4, 8),
  uid: fc.constantFrom(ADA, BOB),
  seconds: fc.constantFrom("0", "0.02", "0.08"),
  ending: fc.constantFrom("wait", "wait", "detach"),
  // Whether the launcher is by then starting, waiting or supervising is left to chance.
  victim: fc.constantFrom("none", "none", "none", "launcher", "job", "both"),
  signal: fc.constantFrom("SIGKILL", "SIGKILL", "SIGTERM"),
  afterMs: fc.integer({ min: 0, max: 1200 }),
});

test(`${JOBS} contending jobs, killed at random, see no double grant and leave nothing`, {
  timeout: 240_000,
}, async () => {
  const host = simulate("v6e-8");
  for (const chip of range(8)) host.write(`referee/tpu:${chip}`, "");
  host.tree.file("/home/clashes", "", 0o666);
  host.tree.file("/home/starts", "", 0o666);
  const users = canSwitchUser ? [ADA, BOB] : [undefined];
  const plans = fc.sample(plan, JOBS);
  const unexplained: string[] = [];
  const kills = { waiter: 0, launcher: 0, job: 0 };

  const contend = async () => {
    for (let next = plans.pop(); next; next = plans.pop()) {
      const { chips, uid, seconds, ending, victim, signal, afterMs } = next;
      const command = ["bash", "-c", `echo running; sleep 0.01; ${JOB}`, "job", seconds, ending];
      const launcher = host.start(`run --chips ${chips}`, command, { uid: canSwitchUser ? uid : undefined });
      if (victim !== "none") {
        const running = new Promise((resolve) => launcher.child.stdout?.once("data", resolve));
        await Promise.race([launcher.exited, running, ...(victim === "job" ? [] : [sleep(afterMs)])]);
        const jobs =
          victim === "launcher" || launcher.child.exitCode !== null ? [] : liveProcesses.descendants([launcher.pid]);
        for (const job of jobs.filter(({ name }) => name === "bash"))
          if (signalProcess(job, signal) === "sent") kills.job++;
        if (victim !== "job" && launcher.child.kill(signal)) kills[launcher.stdout ? "launcher" : "waiter"]++;
      }
      const outcome = await launcher.finish();
      if (victim === "none" && outcome.code !== 0) unexplained.push(outcome.stderr);
    }
  };
  await Promise.all(range(CONTENDERS).map(contend));

  expect(readFileSync(`${host.root}/home/clashes`, "utf8")).toBe("");
  expect(unexplained).toEqual([]);
  expect(readFileSync(`${host.root}/home/starts`, "utf8").split("\n").length).toBeGreaterThan(JOBS * 0.4);
  for (const count of Object.values(kills)) expect(count).toBeGreaterThan(0);
  await expect.poll(() => host.processes()).toEqual([]);
  for (const uid of users) expect((await host.chipmux("run --chips 8 --no-wait", ["true"], { uid })).code).toBe(0);
  expect(readdirSync(host.stateFolder).filter((name) => !name.endsWith(".draft"))).toEqual([]);
});
