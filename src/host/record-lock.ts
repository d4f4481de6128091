import { closeSync, readFileSync, type Stats } from "node:fs";
import { orUndefined } from "../common/errors.js";
import { openRegularFile } from "./flock.js";
import { libc } from "./native.js";
import { inRootPidNamespace } from "./processes.js";

/** A POSIX record lock, as `lockf` takes it. `pid` is absent if the holder is in another PID namespace. */
export type RecordLock = { state: "held"; pid?: number } | { state: "free" } | { state: "unknown" };

const F_OFD_GETLK = 36;
const F_WRLCK = 1;
const F_UNLCK = 2;

/** Closing any descriptor of a file drops this process's own record locks on it, so these stay open. */
const ownLockedFiles = new Map<number, number>();

/** Asks who has locked a file, without taking the lock. */
export function inspectRecordLock(path: string, stats: Stats): RecordLock {
  const fd = ownLockedFiles.get(stats.ino) ?? orUndefined(() => openRegularFile(path));
  if (fd === undefined) return lookUpInLockTable(stats);

  const flock = Buffer.alloc(32);
  flock.writeInt16LE(F_WRLCK, 0);
  const failed = libc("int fcntl(int fd, int command, void *argument)")(fd, F_OFD_GETLK, flock) !== 0;
  const pid = flock.readInt32LE(24);
  if (pid === process.pid) {
    ownLockedFiles.set(stats.ino, fd);
  } else {
    ownLockedFiles.delete(stats.ino);
    closeSync(fd);
  }
  if (failed) return lookUpInLockTable(stats);
  return flock.readInt16LE(0) === F_UNLCK ? { state: "free" } : heldBy(pid);
}

function heldBy(pid: number): RecordLock {
  return pid > 0 ? { state: "held", pid } : { state: "held" };
}

/** The slow way, for another user's 0600 file. */
function lookUpInLockTable(stats: Stats): RecordLock {
  const table = orUndefined(() => readFileSync("/proc/locks", "utf8"));
  const onInode = parseRecordLocks(table ?? "").filter(({ inode }) => inode === stats.ino);
  // On overlayfs and btrfs the table's device differs from the one that stat reports.
  const lock = onInode.find(({ device }) => device === stats.dev) ?? onInode.find(({ device }) => isAnonymous(device));
  if (lock) return heldBy(lock.pid);
  return table !== undefined && inRootPidNamespace() ? { state: "free" } : { state: "unknown" };
}

function isAnonymous(device: number): boolean {
  return (device & 0xfff00) === 0;
}

/** The granted record locks in the text of `/proc/locks`, with devices numbered as stat numbers them. */
export function parseRecordLocks(table: string): { pid: number; device: number; inode: number }[] {
  const rows = table.matchAll(/^\d+: +(?:POSIX|OFDLCK) +\w+ +\w+ +(-?\d+) +([0-9a-f]+):([0-9a-f]+):(\d+) /gm);
  return [...rows].map(([, pid, majorHex = "", minorHex = "", inode]) => {
    const major = Number.parseInt(majorHex, 16);
    const minor = Number.parseInt(minorHex, 16);
    return { pid: Number(pid), device: major * 256 + (minor % 256) + (minor >> 8) * 2 ** 20, inode: Number(inode) };
  });
}
