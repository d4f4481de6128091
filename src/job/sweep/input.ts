import { createReadStream, fstatSync, openSync, realpathSync } from "node:fs";
import { Socket } from "node:net";
import { type ChipmuxError, errnoOf, usageError } from "../../common/errors.js";
import { isTerminal } from "../../host/terminal.js";
import { type SweepLine, SweepParser } from "./lines.js";

/** Where a sweep's lines come from. */
export interface SweepSource {
  fd: number;
  /** For messages. */
  label: string;
  /** The real path of a regular file. */
  path?: string;
}

/** @param file `-` is stdin. */
export function openSweep(file: string): SweepSource {
  const label = file === "-" ? "the input" : file;
  try {
    const fd = file === "-" ? 0 : openSync(file, "r");
    if (isTerminal(fd)) throw usageError("batch needs commands", "Name a file of them, or pipe them in.");
    const isNamedFile = fstatSync(fd).isFile() && fstatSync(fd).nlink > 0;
    return { fd, label, path: isNamedFile ? realpathSync.native(`/proc/self/fd/${fd}`) : undefined };
  } catch (error) {
    throw unreadable(label, error);
  }
}

/** Gives a file's lines all at once, so that a mistake in any stops them all, and a pipe's as they arrive. */
export async function* readSweep({ fd, label }: SweepSource): AsyncGenerator<SweepLine[]> {
  const stats = fstatSync(fd);
  const isPipe = stats.isFIFO() || stats.isSocket();
  const parser = new SweepParser(label);
  const held: SweepLine[][] = [];
  try {
    // A read of a pipe as a file would take a thread, which Node then waits for at its exit.
    for await (const bytes of isPipe ? new Socket({ fd, writable: false }) : createReadStream("", { fd })) {
      const lines = parser.add(bytes);
      if (isPipe && lines.length > 0) yield lines;
      else held.push(lines);
    }
    yield [...held.flat(), ...parser.end()];
  } catch (error) {
    throw unreadable(label, error);
  }
}

function unreadable(label: string, error: unknown): ChipmuxError {
  if ((error as Error).name === "ChipmuxError") return error as ChipmuxError;
  const reason = errnoOf(error) === "ENOENT" ? "there is no such file" : errnoOf(error);
  return usageError(`cannot read ${label}: ${reason}`, "Name a text file with one command a line.");
}
