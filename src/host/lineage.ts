import { hashOf } from "../common/hash.js";
import { libc } from "./native.js";
import { liveProcesses, type ProcessStat } from "./processes.js";

// Finds what a job has started once no parent is left to go by. Descriptors can be closed and environments cleared,
// but every process inherits its limits, and anybody may read them. Linux has ignored the limit on file locks since
// 2.4.25, so its value is free to say which lease a process descends from.

const RLIMIT_LOCKS = 10;

function limitFor(lineage: string): bigint {
  return (1n << 48n) | BigInt.asUintN(48, hashOf(lineage));
}

function prlimit(pid: number, set: BigUint64Array | null, get: BigUint64Array | null): boolean {
  return libc("int prlimit(int pid, int resource, void *set, void *get)")(pid, RLIMIT_LOCKS, set, get) === 0;
}

/** A child that `start` creates belongs to the lineage, with all that comes of it, unless the hard limit is too low. */
export function withLineage<T>(lineage: string | undefined, start: () => T): T {
  const own = new BigUint64Array(2);
  if (lineage === undefined || !prlimit(0, null, own)) return start();
  prlimit(0, own.with(0, limitFor(lineage)), null);
  try {
    return start();
  } finally {
    prlimit(0, own, null);
  }
}

/** The running processes of a lineage, and whatever is below them. */
export function findLineage(lineage: string): ProcessStat[] {
  const wanted = limitFor(lineage);
  const look = () => liveProcesses.pids().filter((pid) => limitOf(pid) === wanted);
  // A process can fork and exit between being listed and being read, so finding nothing takes two looks.
  const first = look();
  const pids = first.length > 0 ? first : look();
  return pids.length > 0 ? liveProcesses.families(pids).filter(({ zombie }) => !zombie) : [];
}

/** The call is ten times as fast as the file, but is refused for another user's process. */
function limitOf(pid: number): bigint | undefined {
  const limit = new BigUint64Array(2);
  if (prlimit(pid, null, limit)) return limit[0];
  const text = liveProcesses.read(`${pid}/limits`)?.match(/^Max file locks +(\d+)/m)?.[1];
  return text === undefined ? undefined : BigInt(text);
}
