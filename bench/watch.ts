import type { ChildProcess } from "node:child_process";
import { sleep } from "../src/common/async.js";
import { range } from "../src/common/collections.js";
import { liveProcesses } from "../src/host/processes.js";
import { buildTpuJob } from "../test/support/tpu-job.js";
import { againstBareNode, chipmuxCommand, nextOutput, start } from "./commands.js";
import { cpuMs, growTo, megabytes } from "./processes.js";
import { report } from "./report.js";

// Runs on a simulated v6e-8, whose PID namespace ends everything that is started here.

const SCRAPE_INTERVAL_MS = 5000;
const tpuJob = buildTpuJob("/tmp/train.cjs");

/** The busiest case: a job with a server on every chip, somebody waiting, and 500 processes. */
async function fillHost(): Promise<ChildProcess[]> {
  const jobs = range(8).map(() =>
    start(chipmuxCommand("run", "--", ...tpuJob({ memory: { 0: 2 ** 33 }, duty: { 0: 75 } }))),
  );
  await Promise.all(jobs.map(({ stdout }) => nextOutput(stdout)));
  await nextOutput(start(chipmuxCommand("run", "--chips", "all", "--", "true")).stderr);
  growTo(500);
  return jobs;
}

function measureListing(measure: string): void {
  report({ measure, ...againstBareNode(15, chipmuxCommand("ls")) });
}

/** @returns Its pid. */
async function startTop(...flags: string[]): Promise<number> {
  const inTerminal = ["env", "TERM=xterm", "python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])"] as const;
  const terminal = start([...inTerminal, ...chipmuxCommand("top", ...flags)]);
  await nextOutput(terminal.stdout);
  return liveProcesses.descendants([terminal.pid as number])[0]?.pid as number;
}

/** @returns Its pid. */
async function startServe(scrapeIntervalMs: number): Promise<number> {
  const server = start(chipmuxCommand("serve", "--port", "0", "--json"));
  const { url } = JSON.parse(await nextOutput(server.stdout));
  setInterval(async () => (await fetch(url).catch(() => undefined))?.text(), scrapeIntervalMs);
  return server.pid as number;
}

async function measureCpu(pids: Record<string, number>): Promise<void> {
  const seconds = 20;
  await sleep(10_000);
  const watched = Object.entries(pids).map(([measure, pid]) => ({ measure, pid, before: cpuMs(pid) }));
  await sleep(seconds * 1000);
  for (const { measure, pid, before } of watched) {
    const value = (cpuMs(pid) - before) / seconds / 10;
    report({
      measure,
      value,
      unit: "% of a core",
      basis: `8 jobs, 500 processes, ${seconds} s`,
      target: { atMost: 3 },
    });
  }
}

/** Compares the least memory in each of two spells, since between collections it saws up and down. */
async function measureMemory(pids: Record<string, number>): Promise<void> {
  const residentMb = (pid: number) => megabytes(pid, "VmRSS");
  const floors = async () => {
    let least = Object.values(pids).map(residentMb);
    for (let look = 0; look < 100; look++) {
      await sleep(200);
      least = Object.values(pids).map((pid, index) => Math.min(residentMb(pid), least[index] as number));
    }
    return least;
  };
  // The first spell only lets the heap reach its working size.
  await floors();
  const [early, late] = [await floors(), await floors()];
  for (const [index, measure] of Object.keys(pids).entries()) {
    const [from, to] = [early[index] as number, late[index] as number];
    const basis = `${from.toFixed(0)} MB, and ${to.toFixed(0)} MB 20 s later`;
    report({ measure, value: to / from, unit: "×", basis, target: { atMost: 1.05 } });
  }
}

const [job] = await fillHost();
measureListing("ls, asking 8 metrics servers");
await measureCpu({
  top: await startTop(),
  "serve, scraped every 5 s": await startServe(SCRAPE_INTERVAL_MS),
  "a job's supervisor": job?.pid as number,
});
await measureMemory({
  "top's memory, at 20 times its usual rate": await startTop("--interval", "100ms"),
  "serve's memory, scraped 20 times a second": await startServe(50),
});
job?.stdin?.write('{"fault": "hang"}\n');
measureListing("ls, with a server that hangs");
process.exit();
