import { fstatSync, openSync, readSync } from "node:fs";
import { ChipmuxError, errnoOf } from "../common/errors.js";

const CHUNK_BYTES = 64 * 1024;
const NEWLINE = 10;

/** Reads a log that may be growing, or may not be there yet. */
export class LogReader {
  /** What it has given so far does not end in a line break. */
  isMidLine = false;
  readonly #path: string;
  readonly #lastLines?: number;
  #fd?: number;
  #position = 0;
  #hasLooked = false;

  /** @param lastLines How much to give of what it holds at the first look. The default is all. */
  constructor(path: string, lastLines?: number) {
    this.#path = path;
    this.#lastLines = lastLines;
  }

  get wasFound(): boolean {
    return this.#fd !== undefined;
  }

  /** What has been added since the last call. */
  *read(): Generator<Buffer> {
    this.#fd ??= this.#open();
    if (this.#fd !== undefined && !this.#hasLooked && this.#lastLines !== undefined)
      this.#position = startOfLastLines(this.#fd, this.#lastLines);
    this.#hasLooked = true;
    while (this.#fd !== undefined) {
      const chunk = readChunk(this.#fd, this.#position, CHUNK_BYTES);
      if (chunk.length === 0) return;
      this.#position += chunk.length;
      this.isMidLine = chunk.at(-1) !== NEWLINE;
      yield chunk;
    }
  }

  #open(): number | undefined {
    try {
      return openSync(this.#path, "r");
    } catch (error) {
      if (errnoOf(error) === "ENOENT") return undefined;
      throw new ChipmuxError("BAD_FILE", `cannot read ${this.#path} (${errnoOf(error)})`, "Check its permissions.");
    }
  }
}

function readChunk(fd: number, position: number, length: number): Buffer {
  const chunk = Buffer.allocUnsafe(length);
  return chunk.subarray(0, readSync(fd, chunk, 0, length, position));
}

/** Reads backwards, so that it takes no longer for a large log. */
function startOfLastLines(fd: number, count: number): number {
  const { size } = fstatSync(fd);
  if (count === 0) return size;
  let left = count;
  // A line break at the very end begins no line.
  for (let end = size - 1; end > 0; end -= CHUNK_BYTES) {
    const start = Math.max(0, end - CHUNK_BYTES);
    const chunk = readChunk(fd, start, end - start);
    for (let at = chunk.length - 1; at >= 0; at--) if (chunk[at] === NEWLINE && --left === 0) return start + at + 1;
  }
  return 0;
}
