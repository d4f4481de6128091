import { closeSync, constants, fstatSync, openSync, readFileSync } from "node:fs";
import { libc, systemError } from "./native.js";

export type LockMode = "shared" | "exclusive";

const OPERATIONS = { shared: 1, exclusive: 2 } as const;
const LOCK_NB = 4;

/** Opens a file that another user may have replaced with a link, a FIFO or a device. */
export function openRegularFile(path: string, flags = 0): number {
  const fd = openSync(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK | flags, 0o644);
  if (fstatSync(fd).isFile()) return fd;
  closeSync(fd);
  throw new Error(`${path} is not a regular file`);
}

export function readRegularFile(path: string): string {
  const fd = openRegularFile(path);
  try {
    return readFileSync(fd, "utf8");
  } finally {
    closeSync(fd);
  }
}

/** flock(2) without waiting. The lock lasts until the last copy of `fd`, in any process, is closed. */
export function tryLock(fd: number, mode: LockMode): boolean {
  if (libc("int flock(int fd, int operation)")(fd, OPERATIONS[mode] | LOCK_NB) === 0) return true;
  const error = systemError("flock");
  if (error.code === "EAGAIN") return false;
  throw error;
}

/**
 * Whether a lock of this mode would be refused. A trial lock is used because `/proc/locks` takes 10 to 25 ms to read
 * and leaves out other PID namespaces. A caller that collides with the trial waits on the lock and wakes at once.
 */
export function isLocked(path: string, mode: LockMode): boolean {
  const fd = openRegularFile(path);
  try {
    return !tryLock(fd, mode);
  } finally {
    closeSync(fd);
  }
}
