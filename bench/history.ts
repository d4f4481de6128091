import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { range } from "../src/common/collections.js";
import { newId } from "../src/common/ids.js";
import { JobRecorder } from "../src/history/job-recorder.js";
import { LeaseMeter } from "../src/history/lease-meter.js";
import { Machine } from "../src/host/machine.js";
import { BARE_NODE, type Command, chipmuxCommand, race } from "./commands.js";
import { ms, report } from "./report.js";

const peer = (name: string) => resolve(".interop/spoolers/usr/bin", name);
const LINES = 1000;

// Its server ends with the simulated host's PID namespace.
process.env.TS_SOCKET = "/tmp/task-spooler";
process.env.TS_SLOTS = "8";

function measureRecording(): void {
  // In a process of its own, because a code cache is valid only under the V8 flags that it was made with.
  execFileSync(process.execPath, ["--import", "tsx", "bench/without-history.ts", "/tmp/bare"]);
  const { recorded, unrecorded, spooler } = race(201, {
    recorded: chipmuxCommand("run", "--", "true"),
    unrecorded: [process.execPath, "/tmp/bare/dist/chipmux.cjs", "run", "--", "true"],
    spooler: [peer("tsp"), "-nf", "true"],
  });
  const basis = `${recorded.toFixed(1)} ms against ${unrecorded.toFixed(1)} ms with no history; tsp -nf true takes ${spooler.toFixed(1)} ms`;
  const value = 100 * (recorded / unrecorded - 1);
  if (value < -5) throw new Error(`the build without a history is slower, so it is no baseline: ${basis}`);
  report({ measure: "recording adds to run -- true", value, unit: "%", basis, target: { atMost: 10 } });
}

function measureSweep(): void {
  writeFileSync("/tmp/sweep", "true\n".repeat(LINES));
  const inShell = (script: string, ...args: string[]): Command => ["bash", "-c", script, "bash", ...args];
  const { batch, parallel, spooler } = race(5, {
    batch: inShell('exec "$@" --logs /tmp/logs-$$', ...chipmuxCommand("batch", "/tmp/sweep")),
    parallel: inShell('HOME=/tmp exec "$1" --will-cite -j8 --joblog /tmp/joblog-$$ </tmp/sweep', peer("parallel")),
    spooler: inShell('while read line; do "$1" bash -c "$line"; done </tmp/sweep; "$1" -w; "$1" -C', peer("tsp")),
  });
  const basis = `${ms(batch)} against ${ms(parallel)} for parallel -j8 --joblog; task-spooler takes ${ms(spooler)}`;
  const measure = "batch of 1,000, against GNU parallel";
  report({ measure, value: batch / parallel, unit: "×", basis, target: { atMost: 1 } });
}

/** Through the product's own writers. Each thousand is a sweep of 950 lines and 50 runs, and each has a lease. */
function addJobs(machine: Machine, thousands: number): void {
  const env = { ...process.env };
  const perform = (recorder: JobRecorder, index: number) => {
    const devices = [`tpu:${index % 8}`];
    const meter = new LeaseMeter(machine, { id: newId(), isHold: false, devices, sinceMs: Date.now() });
    recorder.start(devices);
    meter.stop();
    recorder.finish({ exitCode: index % 50 === 0 ? 1 : 0 });
  };
  for (const _ of range(thousands)) {
    const sweep = JobRecorder.submit(machine, newId(), { type: "sweep", command: "batch sweep", cwd: "/work" }, env);
    const lines = range(950).map((line) => ({ id: newId(), line, command: `python train.py --seed ${line}` }));
    sweep.submitLines(lines).forEach(perform);
    sweep.finish({ exitCode: 1 });
    const run = { type: "run" as const, command: ["python", "train.py"], cwd: "/work" };
    for (const index of range(50)) perform(JobRecorder.submit(machine, newId(), run, env), index);
  }
}

function peakMegabytes([, script, ...args]: Command): number {
  const probe = 'process.on("exit", () => fs.writeFileSync("/tmp/peak", String(process.resourceUsage().maxRSS)))';
  writeFileSync("/tmp/probe.cjs", `const fs = require("node:fs"); ${probe}`);
  spawnSync(process.execPath, ["--require", "/tmp/probe.cjs", script as string, ...args], { stdio: "ignore" });
  return (Number(readFileSync("/tmp/peak", "utf8")) * 1024) / 1e6;
}

function requireJobs(count: number): void {
  const [file, ...args] = chipmuxCommand("usage", "--json");
  const found = JSON.parse(spawnSync(file, args, { encoding: "utf8" }).stdout).usage[0].jobs;
  if (found !== count) throw new Error(`the history has ${found} jobs, not ${count}`);
}

function measureReading(): void {
  process.env.CHIPMUX_HISTORY_DIR = "/tmp/long-history";
  const commands = {
    jobs: chipmuxCommand("jobs"),
    "jobs --json, failed": chipmuxCommand("jobs", "--state", "failed", "--json"),
    usage: chipmuxCommand("usage"),
  };
  const timeAfterAdding = (thousands: number, total: number) => {
    addJobs(new Machine(), thousands);
    requireJobs(total);
    return race(21, { bare: BARE_NODE, ...commands });
  };
  const names = Object.keys(commands) as (keyof typeof commands)[];
  const small = timeAfterAdding(100, 100_000);
  for (const name of names) {
    const basis = `${ms(small[name])} against ${ms(small.bare)} for node -e 0`;
    report({ measure: `${name}, 100,000`, value: small[name] / small.bare, unit: "×", basis, target: { atMost: 5 } });
    const value = peakMegabytes(commands[name]);
    report({ measure: "  its peak memory", value, unit: "MB", basis: "", target: { atMost: 150 } });
  }
  const large = timeAfterAdding(900, 1_000_000);
  for (const name of names) {
    const value = large[name] / large.bare / (small[name] / small.bare);
    const basis = `${ms(large[name])} and ${peakMegabytes(commands[name]).toFixed(0)} MB`;
    report({ measure: `${name}, ten times as many`, value, unit: "×", basis, target: { atMost: 10 } });
  }
}

measureRecording();
measureSweep();
measureReading();
