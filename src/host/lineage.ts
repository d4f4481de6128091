import { becomesTrue } from "../common/async.js";
import { hashOf } from "../common/hash.js";
import { prlimit, setSoftLimit } from "./limits.js";
import { liveProcesses, type ProcessStat } from "./processes.js";
import { signalProcess } from "./signals.js";
import { askAllToStop } from "./stopping.js";

// Finds what a job has started once no parent is left to go by. Descriptors can be closed and environments cleared,
// but every process inherits its limits, and anybody may read them. Linux has ignored the limit on file locks since
// 2.4.25, so its value is free to say which lease a process descends from.

/** The second is for gVisor, which refuses the first. Linux ignores it too, but batch schedulers set it. */
const RLIMITS = { "Max file locks": 10, "Max resident set": 5 };

const KILL_INTERVAL_MS = 50;

/** For a process that joins a lineage by setting its own limit on file locks. */
export function limitFor(lineage: string): bigint {
  return (1n << 48n) | BigInt.asUintN(48, hashOf(lineage));
}

/** A child that `start` creates belongs to the lineage, and so does all that comes of it. */
export function withLineage<T>(lineage: string | undefined, start: () => T): T {
  let restore: (() => void) | undefined;
  if (lineage !== undefined)
    for (const resource of Object.values(RLIMITS)) restore ??= setSoftLimit(resource, limitFor(lineage));
  try {
    return start();
  } finally {
    restore?.();
  }
}

/** The running processes of a lineage, and whatever is below them, parents first. */
export function findLineage(lineage: string): ProcessStat[] {
  const wanted = limitFor(lineage);
  const look = () => liveProcesses.pids().filter((pid) => hasLimit(pid, wanted));
  // A process can fork and exit between being listed and being read, so finding nothing takes two looks.
  const first = look();
  const pids = first.length > 0 ? first : look();
  return pids.length > 0 ? liveProcesses.families(pids).filter(({ zombie }) => !zombie) : [];
}

/** TERM, then KILL after `graceMs`. Returns only when none of it is left. */
export async function stopLineage(lineage: string, graceMs: number): Promise<void> {
  askAllToStop(findLineage(lineage));
  const isOver = () => findLineage(lineage).length === 0;
  for (let patienceMs = graceMs; !(await becomesTrue(isOver, patienceMs)); patienceMs = KILL_INTERVAL_MS) {
    for (const member of findLineage(lineage)) signalProcess(member, "SIGKILL");
  }
}

const limit = new BigUint64Array(2);

/** The call is ten times as fast as the file, but is refused for another user's process. */
function hasLimit(pid: number, wanted: bigint): boolean {
  let table: string | undefined;
  return Object.entries(RLIMITS).some(([title, resource]) => {
    if (table === undefined && prlimit(pid, resource, null, limit)) return limit[0] === wanted;
    table ??= liveProcesses.read(`${pid}/limits`) ?? "";
    return new RegExp(`^${title} +${wanted} `, "m").test(table);
  });
}
