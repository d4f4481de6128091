import { orUndefined } from "../common/errors.js";
import { libc } from "./native.js";

// Through libc, because `node:tty` brings in all of Node's streams, which is a tenth of the cost of a listing.

const TIOCGWINSZ = 0x5413;

/** Never throws, since it is also asked on the way to reporting that the native module is missing. */
export function isTerminal(fd: number): boolean {
  return orUndefined(() => libc("int isatty(int fd)")(fd)) === 1;
}

/** Empty for anything but a terminal that knows its size. */
export function terminalSize(fd: number): { rows?: number; columns?: number } {
  const size = new Uint16Array(4);
  libc("int ioctl(int fd, unsigned long request, void *argument)")(fd, TIOCGWINSZ, size);
  return { rows: size[0] || undefined, columns: size[1] || undefined };
}

export function terminalColumns(fd: number): number | undefined {
  return terminalSize(fd).columns;
}
