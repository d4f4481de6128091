import { ChipmuxError, orUndefined, usageError } from "../common/errors.js";

export const LARGEST_SWEEP_BYTES = 16 * 1024 * 1024;
const MOST_JOBS = 100_000;
/** The kernel's limit on one argument, less its terminator. */
const LONGEST_LINE_BYTES = 128 * 1024 - 1;

export interface SweepLine {
  /** From 1. */
  line: number;
  command: string;
}

/** One shell command a line. Blank lines and those that begin with `#` are skipped. */
export function parseSweep(bytes: Uint8Array, source: string): SweepLine[] {
  const text = orUndefined(() => new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  if (text === undefined || text.includes("\0")) {
    throw new ChipmuxError("BAD_FILE", `${source} is not UTF-8 text`, "Save it as UTF-8, with one command a line.");
  }
  const jobs = text
    .split(/\r\n?|\n/)
    .map((command, index) => ({ line: index + 1, command: command.trim() }))
    .filter(({ command }) => command !== "" && !command.startsWith("#"));
  if (jobs.length === 0) throw usageError(`${source} holds no command`, "Write one shell command a line.");
  if (jobs.length > MOST_JOBS) throw usageError(`${source} has more than ${MOST_JOBS} commands`, "Split it up.");
  for (const { line, command } of jobs) {
    if (Buffer.byteLength(command) > LONGEST_LINE_BYTES) {
      throw usageError(`line ${line} of ${source} is longer than 128 KiB`, "Put that command in a script.");
    }
    // Run as it stands, the command would lose its second half, and that half would become a job of its own.
    if (/(?<!\\)(?:\\\\)*\\$/.test(command.slice(-64))) {
      throw usageError(`line ${line} of ${source} ends in a backslash`, "Write each command on a single line.");
    }
  }
  return jobs;
}
