import { constants } from "node:os";
import { rethrowShortage } from "../common/errors.js";
import { koffi, libc, O_CLOEXEC, systemError } from "./native.js";

export interface OpenFiles {
  /** Path → the processes that have it open, with their descriptors. */
  openers: Map<string, { pid: number; fd: number }[]>;
  /** The processes whose descriptors we were refused. */
  unreadable: Set<number>;
}

const SYS_GETDENTS64 = process.arch === "x64" ? 217 : 61;
/** Offsets in `struct linux_dirent64`. */
const ENTRY_LENGTH = 16;
const ENTRY_NAME = 19;
const DIGIT_ZERO = 48;

const entries = Buffer.allocUnsafeSlow(32 * 1024);
const target = Buffer.allocUnsafeSlow(4096);

/**
 * Finds who has any of `paths` open, by reading links only: the files themselves are never touched.
 * This is most of the cost of a listing and of a hand-over, and `node:fs` takes twice as long as the bare calls.
 */
export function scanOpenFiles(procFolder: string, pids: readonly number[], paths: ReadonlySet<string>): OpenFiles {
  const open = libc("int open(const char *path, int flags)");
  const close = libc("int close(int fd)");
  const readEntries = libc("long syscall(long number, long fd, void *entries, long bytes)");
  const readLink = libc("long readlinkat(int folder, const char *name, void *target, size_t bytes)");
  const lengths = new Set([...paths].map((path) => Buffer.byteLength(path)));
  const result: OpenFiles = { openers: new Map(), unreadable: new Set() };

  /** @returns False if a link could not be read. */
  const scan = (pid: number, folder: number): boolean => {
    for (;;) {
      const bytes: number = readEntries(SYS_GETDENTS64, folder, entries, entries.length);
      if (bytes <= 0) return bytes === 0 || !wasRefused();
      for (let at = 0; at < bytes; at += entries.readUInt16LE(at + ENTRY_LENGTH)) {
        const fd = numberAt(at + ENTRY_NAME);
        if (fd < 0) continue;
        const length: number = readLink(folder, String(fd), target, target.length);
        if (length < 0 && wasRefused()) return false;
        const path = lengths.has(length) ? target.toString("utf8", 0, length) : "";
        if (paths.has(path)) result.openers.set(path, [...(result.openers.get(path) ?? []), { pid, fd }]);
      }
    }
  };
  for (const pid of pids) {
    const folder: number = open(`${procFolder}/${pid}/fd`, O_CLOEXEC);
    try {
      if (folder < 0 ? wasRefused() : !scan(pid, folder)) result.unreadable.add(pid);
    } finally {
      if (folder >= 0) close(folder);
    }
  }
  return result;
}

/** Negative for `.` and `..`, whose characters come before the digits. */
function numberAt(start: number): number {
  let number = 0;
  for (let at = start; entries[at]; at++) number = number * 10 + (entries[at] as number) - DIGIT_ZERO;
  return number;
}

/** Throws for a shortage. Any other failure means that the process or the descriptor has just gone. */
function wasRefused(): boolean {
  const errno = koffi().errno();
  if (errno === constants.errno.EACCES || errno === constants.errno.EPERM) return true;
  if (errno !== constants.errno.ENOENT) rethrowShortage(systemError("looking for open devices", errno));
  return false;
}
