import { closeSync, openSync } from "node:fs";
import { sum } from "../common/collections.js";
import { liveProcesses } from "./processes.js";

/** Counting this user's tasks means reading every process, which a limit this high is not worth. */
const AMPLE_TASKS = 10_000;

/** How many more processes and threads `ulimit -u` allows this user. Root is exempt. */
export function spareTasks(): number {
  const uid = process.getuid?.();
  const limit = Number(liveProcesses.read("self/limits")?.match(/^Max processes +(\d+)/m)?.[1]);
  if (uid === 0 || !(limit < AMPLE_TASKS)) return Number.POSITIVE_INFINITY;
  const numberIn = (pid: number, field: string) => Number.parseInt(liveProcesses.statusField(pid, field) ?? "0", 10);
  const own = liveProcesses.pids().filter((pid) => numberIn(pid, "Uid") === uid);
  return limit - sum(own.map((pid) => numberIn(pid, "Threads")));
}

/** Throws EMFILE unless this process could open that many more files. */
export function requireSpareDescriptors(count: number): void {
  const fds: number[] = [];
  try {
    while (fds.length < count) fds.push(openSync("/", "r"));
  } finally {
    for (const fd of fds) closeSync(fd);
  }
}
