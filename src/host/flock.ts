import { libc, systemError } from "./native.js";
import { withRegularFile } from "./regular-file.js";

export type LockMode = "shared" | "exclusive";

const OPERATIONS = { shared: 1, exclusive: 2 } as const;
const LOCK_NB = 4;

/** flock(2) without waiting. The lock lasts until the last copy of `fd`, in any process, is closed. */
export function tryLock(fd: number, mode: LockMode): boolean {
  if (libc("int flock(int fd, int operation)")(fd, OPERATIONS[mode] | LOCK_NB) === 0) return true;
  const error = systemError("flock");
  if (error.code === "EAGAIN") return false;
  throw error;
}

/**
 * Whether a lock of this mode would be refused. A trial lock is used because `/proc/locks` takes 10 to 25 ms to read
 * and leaves out other PID namespaces. A request that collides with the trial simply bids again.
 */
export function isLocked(path: string, mode: LockMode): boolean {
  return withRegularFile(path, (fd) => !tryLock(fd, mode));
}
