import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { sleep } from "../src/common/async.js";
import { range } from "../src/common/collections.js";
import { ClearedProcesses } from "../src/host/cleared-processes.js";
import { Machine } from "../src/host/machine.js";
import { againstBareNode, type Command, chipmuxCommand, nextOutput, race, start } from "./commands.js";
import { median } from "./measure.js";
import { cpuMs, growTo, megabytes } from "./processes.js";
import { ms, report } from "./report.js";

function measureRun(label: string): void {
  const figure = againstBareNode(41, chipmuxCommand("run", "--", "true"));
  report({ measure: `run -- true, ${label}`, ...figure, target: { atMost: 3 } });
}

function measureBatch(): void {
  const sweepOf = (jobs: number): Command => {
    writeFileSync(`/tmp/sweep-${jobs}`, "true\n".repeat(jobs));
    const batch = chipmuxCommand("batch", `/tmp/sweep-${jobs}`, "--logs");
    return ["sh", "-c", 'exec "$@" /tmp/logs-$$', "sh", ...batch];
  };
  const { batch, startUp, xargs } = race(9, {
    batch: sweepOf(1000),
    startUp: sweepOf(8),
    xargs: ["xargs", "-a", "/tmp/sweep-1000", "-P", "8", "-d", "\\n", "-n", "1", "bash", "-c"],
  });
  const basis = `${ms(batch)}, of which ${ms(startUp)} to start 8 slots, against ${ms(xargs)} for xargs -P 8`;
  report({ measure: "batch of 1,000 on 8 chips", value: batch / xargs, unit: "×", basis, target: { atMost: 3 } });
}

const HAND_OVERS = 21;

/**
 * The median time from the last instruction of one command to the first of the next in line, while at least `behind`
 * more are waiting. Each runs for `seconds`.
 */
async function handOver(prefix: Command, behind: number, seconds: number): Promise<number> {
  const stamps = "/tmp/hand-overs";
  rmSync(stamps, { force: true });
  const stamp = `echo $EPOCHREALTIME >>${stamps}`;
  const first = start([...prefix, "bash", "-c", `echo; read _; ${stamp}`]);
  await nextOutput(first.stdout);
  const waiters: ChildProcess[] = [];
  while (waiters.length < HAND_OVERS + behind) {
    const work = waiters.length < HAND_OVERS ? `${stamp}; ${seconds ? `sleep ${seconds};` : ""} ${stamp}` : "";
    // With no pipes, or this process would have a thousand open files for every hand-over to look at.
    waiters.push(spawn(prefix[0], [...prefix.slice(1), "bash", "-c", work], { stdio: "ignore" }));
    // Long enough for each to take its place before the next.
    await sleep(120);
  }
  const exits = waiters.map((waiter) => once(waiter, "exit"));
  await sleep(5000);
  first.stdin?.end();
  await Promise.all(exits.slice(0, HAND_OVERS));
  const times = readFileSync(stamps, "utf8").split("\n").map(Number);
  for (const waiter of waiters.toReversed()) waiter.kill();
  await Promise.all(exits);
  return median(range(HAND_OVERS).map((n) => ((times[2 * n + 1] ?? 0) - (times[2 * n] ?? 0)) * 1000));
}

/** What any safe grant adds to a bare lock, however it is written: listing the processes and reading their clocks. */
function timeProcessCheck(): number {
  const timeOne = () => {
    const began = performance.now();
    new ClearedProcesses(new Machine(), []).saveWithout([]);
    return performance.now() - began;
  };
  return median(range(21).map(timeOne));
}

async function measureHandOver(jobs: string, seconds: number): Promise<void> {
  const run = chipmuxCommand("run", "--quiet", "--chips", "all", "--");
  const floor = await handOver(["flock", "/tmp/hand-over.lock"], 0, seconds);
  const [short, long] = [await handOver(run, 10, seconds), await handOver(run, 300, seconds)];
  report({
    measure: `hand-over, ${jobs}, 10 behind, 500 processes`,
    value: short,
    unit: "ms",
    basis: `${(short / floor).toFixed(1)} × the ${floor.toFixed(1)} ms of flock(1); finding which processes have run takes ${timeProcessCheck().toFixed(1)} ms more`,
    target: { atMost: 15 },
  });
  const basis = `${long.toFixed(1)} ms, with the waiters on top of the 500 processes`;
  report({
    measure: `hand-over, ${jobs}, 300 behind against 10`,
    value: long / short,
    unit: "×",
    basis,
    target: { atMost: 1.5 },
  });
}

async function measureIdle(): Promise<void> {
  const job = start(chipmuxCommand("run", "--chips", "4", "--", "sh", "-c", "echo; exec cat"));
  await nextOutput(job.stdout);
  const waiter = start(chipmuxCommand("run", "--chips", "all", "--", "true"));
  const bare = start([process.execPath, "-e", "process.stdin.resume()"]);
  // Past the garbage collections that V8 makes in the first 20 s after any program falls idle.
  await sleep(25_000);

  const before = cpuMs(waiter.pid as number);
  await sleep(10_000);
  const basis = "over 10 s; `top` and `ps` count in ticks of 10 ms";
  report({
    measure: "CPU time of a waiter",
    value: cpuMs(waiter.pid as number) - before,
    unit: "ms",
    basis,
    target: { atMost: 10 },
  });

  const peakMb = ({ pid }: ChildProcess) => megabytes(pid as number, "VmHWM");
  const memory = `${(peakMb(job) / peakMb(bare)).toFixed(2)} × the ${peakMb(bare).toFixed(0)} MB of an idle Node`;
  report({
    measure: "supervisor's peak resident memory",
    value: peakMb(job),
    unit: "MB",
    basis: memory,
    target: { atMost: 70 },
  });
  for (const child of [job, bare]) child.stdin?.end();
  await once(waiter, "exit");
}

/** @returns The listing's time as a multiple of Node's own start. */
function measureListing(): number {
  const figure = againstBareNode(41, chipmuxCommand("ls"));
  report({ measure: "ls, 8 chips and 500 processes", ...figure, target: { atMost: 2.5 } });
  const peer = race(11, { ls: chipmuxCommand("ls"), tpuInfo: [".interop/jax/bin/tpu-info", "-p"] });
  const caveat = "this flatters chipmux, since tpu-info is about three times slower without libtpu, as here";
  const against = `${ms(peer.ls)} against ${ms(peer.tpuInfo)}; ${caveat}`;
  report({
    measure: "ls, faster than tpu-info -p by",
    value: peer.tpuInfo / peer.ls,
    unit: "×",
    basis: against,
    target: { atLeast: 8 },
  });
  return figure.value;
}

function measureGrowth(at500: number): void {
  const costAt = (processes: number) => {
    growTo(processes);
    return againstBareNode(11, chipmuxCommand("ls")).value;
  };
  const [at2500, at5000] = [costAt(2500), costAt(5000)];
  const [early, late] = [(at2500 - at500) / 2, (at5000 - at2500) / 2.5];
  const basis = `${at2500.toFixed(1)} × node -e 0 at 2,500 processes, and ${at5000.toFixed(1)} × at 5,000`;
  report({
    measure: "ls, growth in cost per process",
    value: late / early,
    unit: "×",
    basis,
    target: { atMost: 1.25 },
  });
}

measureRun("few processes");
measureBatch();
growTo(500);
measureRun("500 processes");
const listingCost = measureListing();
await measureHandOver("jobs of 0.3 s", 0.3);
await measureHandOver("empty jobs", 0);
await measureIdle();
measureGrowth(listingCost);
