import { closeSync, constants, fstatSync, openSync } from "node:fs";

/** Opens a file that another user may have replaced with a link, a FIFO or a device. */
export function openRegularFile(path: string, flags = 0): number {
  const fd = openSync(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK | flags, 0o644);
  if (fstatSync(fd).isFile()) return fd;
  closeSync(fd);
  throw new Error(`${path} is not a regular file`);
}

/** Has such a file open while `use` runs. */
export function withRegularFile<T>(path: string, use: (fd: number) => T, flags = 0): T {
  const fd = openRegularFile(path, flags);
  try {
    return use(fd);
  } finally {
    closeSync(fd);
  }
}
