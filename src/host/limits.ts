import { closeSync, openSync } from "node:fs";
import { sum } from "../common/collections.js";
import { libc } from "./native.js";
import { liveProcesses } from "./processes.js";

/** Counting this user's tasks means reading every process, which a limit this high is not worth. */
const AMPLE_TASKS = 10_000;

/** prlimit(2), on pairs of a soft and a hard limit. False if it is refused, as for another user's process. */
export function prlimit(
  pid: number,
  resource: number,
  set: BigUint64Array | null,
  get: BigUint64Array | null,
): boolean {
  return libc("int prlimit(int pid, int resource, void *set, void *get)")(pid, resource, set, get) === 0;
}

/** @returns A function that puts back what was there, or undefined if this value is refused. */
export function setSoftLimit(resource: number, value: bigint): (() => void) | undefined {
  const own = new BigUint64Array(2);
  const isSet = prlimit(0, resource, null, own) && prlimit(0, resource, own.with(0, value), null);
  return isSet ? () => void prlimit(0, resource, own, null) : undefined;
}

/** How many more processes and threads `ulimit -u` allows this user. Root is exempt. */
export function spareTasks(): number {
  const uid = process.getuid?.();
  const limit = liveProcesses.limit("self", "Max processes")?.soft ?? Number.POSITIVE_INFINITY;
  if (uid === 0 || limit >= AMPLE_TASKS) return Number.POSITIVE_INFINITY;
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
