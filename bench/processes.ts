import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { sum } from "../src/common/collections.js";
import { liveProcesses } from "../src/host/processes.js";

/** Adds idle processes with three open files each. They end with the simulated host's PID namespace. */
export function growTo(processes: number): void {
  const missing = processes - liveProcesses.pids().length;
  spawnSync("sh", ["-c", `for n in $(seq ${missing}); do sleep 3600 & done`], { stdio: "ignore" });
}

/** The processor time that all of its threads have had. */
export function cpuMs(pid: number): number {
  const ofThread = (thread: string) => Number.parseInt(liveProcesses.read(`${pid}/task/${thread}/schedstat`) ?? "", 10);
  return sum(readdirSync(`/proc/${pid}/task`).map(ofThread)) / 1e6;
}

/** Its resident memory: now, or at its peak. */
export function megabytes(pid: number, field: "VmRSS" | "VmHWM"): number {
  return (Number.parseInt(liveProcesses.statusField(pid, field) ?? "", 10) * 1024) / 1e6;
}
