import { closeSync, readFileSync, type Stats } from "node:fs";
import { orAbsent } from "../common/errors.js";
import { libc, systemError } from "./native.js";
import { inRootPidNamespace } from "./processes.js";
import { openRegularFile } from "./regular-file.js";

/** A lock on a range of bytes, as `lockf` takes it. `pid` is absent if its process is in another PID namespace. */
export type RangeLock = { state: "locked"; pid?: number } | { state: "free" } | { state: "unknown" };

const F_OFD_GETLK = 36;
const F_OFD_SETLK = 37;
const F_RDLCK = 0;
const F_WRLCK = 1;
const F_UNLCK = 2;

/** Closing any descriptor of a file drops this process's own range locks on it, so these stay open. */
const ownLockedFiles = new Map<number, number>();

/** A `struct flock`: the type, the start, the length and the pid, at 8 bytes each. */
const flock = new BigInt64Array(4);
const words = new Int32Array(flock.buffer);

/** fcntl(2) with `flock`. A length of 0 runs to the end of any file. */
function lockCommand(fd: number, command: number, type: number, start: bigint, length: number): void {
  words.set([type, 0, 0, 0, length, 0, 0, 0]);
  flock[1] = start;
  if (libc("int fcntl(int fd, int command, void *argument)")(fd, command, flock) !== 0) throw systemError("fcntl");
}

/** Like flock(2), it lasts until the last copy of `fd` is closed. */
export function takeReadLock(fd: number, start: bigint, length: number): void {
  lockCommand(fd, F_OFD_SETLK, F_RDLCK, start, length);
}

/** A lock on any of these bytes, other than those taken through `fd`. */
export function queryRangeLock(fd: number, start = 0n, length = 0): { start: bigint; pid: number } | undefined {
  lockCommand(fd, F_OFD_GETLK, F_WRLCK, start, length);
  return words[0] === F_UNLCK ? undefined : { start: flock[1] as bigint, pid: words[6] as number };
}

/** Asks who has locked a file, without taking the lock. */
export function inspectRangeLock(path: string, stats: Stats): RangeLock {
  const fd = ownLockedFiles.get(stats.ino) ?? orAbsent(() => openRegularFile(path));
  if (fd === undefined) return lookUpInLockTable(stats);

  const answer = orAbsent(() => ({ lock: queryRangeLock(fd) }));
  if (answer?.lock?.pid === process.pid) {
    ownLockedFiles.set(stats.ino, fd);
  } else {
    ownLockedFiles.delete(stats.ino);
    closeSync(fd);
  }
  if (!answer) return lookUpInLockTable(stats);
  return answer.lock ? lockedBy(answer.lock.pid) : { state: "free" };
}

function lockedBy(pid: number): RangeLock {
  return pid > 0 ? { state: "locked", pid } : { state: "locked" };
}

/** The slow way, for another user's 0600 file. */
function lookUpInLockTable(stats: Stats): RangeLock {
  const table = orAbsent(() => readFileSync("/proc/locks", "utf8"));
  const onInode = parseRangeLocks(table ?? "").filter(({ inode }) => inode === stats.ino);
  // On overlayfs and btrfs the table's device differs from the one that stat reports.
  const lock = onInode.find(({ device }) => device === stats.dev) ?? onInode.find(({ device }) => isAnonymous(device));
  if (lock) return lockedBy(lock.pid);
  return table !== undefined && inRootPidNamespace() ? { state: "free" } : { state: "unknown" };
}

function isAnonymous(device: number): boolean {
  return (device & 0xfff00) === 0;
}

/** The granted range locks in the text of `/proc/locks`, with devices numbered as stat numbers them. */
export function parseRangeLocks(table: string): { pid: number; device: number; inode: number }[] {
  const rows = table.matchAll(/^\d+: +(?:POSIX|OFDLCK) +\w+ +\w+ +(-?\d+) +([0-9a-f]+):([0-9a-f]+):(\d+) /gm);
  return [...rows].map(([, pid, majorHex = "", minorHex = "", inode]) => {
    const major = Number.parseInt(majorHex, 16);
    const minor = Number.parseInt(minorHex, 16);
    return { pid: Number(pid), device: major * 256 + (minor % 256) + (minor >> 8) * 2 ** 20, inode: Number(inode) };
  });
}
