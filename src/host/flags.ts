import { hashOf } from "../common/hash.js";
import { queryRangeLock, takeReadLock } from "./range-lock.js";

// A flag is a read lock on some bytes of a file or folder, at an offset that follows from the flag's name. So anybody
// who may read the file can raise or see one, nobody can delete it, and it falls when its descriptor's last copy
// closes.

/** Each name has this many levels, of one byte each. */
export const LEVELS = 64;

export interface Flag {
  name: string;
  /** The levels that it covers, both included. */
  from: number;
  to: number;
}

/** One name is used several times in a row, on the way from one job to the next. */
let latest = { name: "", offset: 0n };

function offsetOf(name: string): bigint {
  if (name !== latest.name) latest = { name, offset: BigInt.asUintN(56, hashOf(name)) * BigInt(LEVELS) };
  return latest.offset;
}

export function raiseFlag(fd: number, { name, from, to }: Flag): void {
  takeReadLock(fd, offsetOf(name) + BigInt(from), to - from + 1);
}

/** The first level of a flag that overlaps this one, and has been raised through another opening of the file. */
export function findFlag(fd: number, { name, from, to }: Flag): number | undefined {
  const offset = offsetOf(name);
  const lock = queryRangeLock(fd, offset + BigInt(from), to - from + 1);
  return lock && Number(lock.start - offset);
}
