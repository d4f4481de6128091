import { closeSync, constants, fchmodSync, fstatSync, openSync, readSync } from "node:fs";
import { errnoOf, orUndefined } from "../common/errors.js";
import { koffi, libc, systemError } from "./native.js";

// The kernel announces nothing when a lock is released. So whoever has a lock also keeps a FIFO open for writing, and
// never writes. When its last copy closes, however that comes about, every reader is woken by the end of the file.

const { O_RDONLY, O_RDWR, O_NONBLOCK, O_NOFOLLOW } = constants;

/** @returns The descriptor whose closing rings it. */
export function hangBell(path: string): number {
  if (libc("int mkfifo(const char *path, uint32_t mode)")(path, 0o644) !== 0) throw systemError("mkfifo");
  const fd = openSync(path, O_RDWR | O_NONBLOCK | O_NOFOLLOW);
  fchmodSync(fd, 0o644);
  return fd;
}

/**
 * Calls `onRing` when the bell rings.
 * @returns A function that stops listening, or undefined if there is no bell, or it has already rung.
 */
export function listenToBell(path: string, onRing: () => void): (() => void) | undefined {
  const fd = orUndefined(() => openSync(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW));
  if (fd === undefined) return undefined;
  if (!fstatSync(fd).isFIFO() || !hasWriter(fd)) return void closeSync(fd);
  const poll = koffi().node.poll(fd, { readable: true }, onRing);
  return () => {
    poll.close();
    closeSync(fd);
  };
}

function hasWriter(fd: number): boolean {
  try {
    readSync(fd, Buffer.alloc(1));
    return false;
  } catch (error) {
    return errnoOf(error) === "EAGAIN";
  }
}
