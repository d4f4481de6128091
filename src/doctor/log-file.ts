import { createReadStream, statSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import { ChipmuxError, errnoOf } from "../common/errors.js";

const MIB = 2 ** 20;
/** A device fails as a job starts, or as it dies. So this much is read at each end, and the middle is passed over. */
export const READ_AT_EACH_END_MIB = 8;
const END_BYTES = READ_AT_EACH_END_MIB * MIB;
/** A pipe cannot be skipped through, and may have no end. */
const LONGEST_STREAM_GIB = 2;
const SAMPLE_LENGTH = 4096;

export interface Log {
  text: string;
  /** Its middle was passed over. */
  isCut: boolean;
}

interface Ends {
  head: Buffer;
  tail: Buffer;
  /** Of the whole log. */
  size: number;
}

/** @param path `-` is the standard input. */
export async function readLog(path: string): Promise<Log> {
  const name = path === "-" ? "the standard input" : path;
  try {
    if (path === "-") return await readStream(process.stdin, name);
    const stats = statSync(path);
    return await (stats.isFile()
      ? readFile(path, stats.size)
      : readStream(createReadStream(path, { highWaterMark: MIB }), name));
  } catch (error) {
    if (error instanceof ChipmuxError) throw error;
    const fix = "Name the file that holds the job's output.";
    throw new ChipmuxError("BAD_FILE", `cannot read ${name} (${errnoOf(error)})`, fix);
  }
}

async function readFile(path: string, size: number): Promise<Log> {
  const read = (start: number) =>
    buffer(createReadStream(path, { start, end: start + END_BYTES - 1, highWaterMark: MIB }));
  const [head, tail] = await Promise.all([read(0), read(Math.max(END_BYTES, size - END_BYTES))]);
  const { text, isCut } = join({ head, tail, size });
  // A log that was rotated while open begins with a hole, which reads as NULs.
  const written = text.replace(/^\0+\n?\0*/, "") || text;
  requireText(written, path);
  return { text: written, isCut };
}

async function readStream(stream: AsyncIterable<Buffer>, name: string): Promise<Log> {
  const head: Buffer[] = [];
  const tail: Buffer[] = [];
  let [size, tailSize] = [0, 0];
  for await (const chunk of stream) {
    if (size === 0) requireText(chunk.toString(), name);
    if (size < END_BYTES) head.push(chunk);
    else {
      tail.push(chunk);
      tailSize += chunk.length;
      while (tailSize - (tail[0] as Buffer).length >= END_BYTES) tailSize -= (tail.shift() as Buffer).length;
    }
    size += chunk.length;
    if (size > LONGEST_STREAM_GIB * 1024 * MIB)
      throw new ChipmuxError(
        "BAD_FILE",
        `${name} goes on past ${LONGEST_STREAM_GIB} GiB`,
        "Save it, and name the file.",
      );
  }
  return join({ head: Buffer.concat(head), tail: Buffer.concat(tail), size });
}

function join({ head, tail, size }: Ends): Log {
  const isCut = head.length + tail.length < size;
  return { text: Buffer.concat([head, Buffer.from(isCut ? "\n" : ""), tail]).toString(), isCut };
}

/** Real logs have a few stray bytes, so strict decoding would refuse them. An archive or UTF-16 has many. */
function requireText(text: string, name: string): void {
  const sample = text.slice(0, SAMPLE_LENGTH);
  if ((sample.match(/[\0\ufffd]/g)?.length ?? 0) <= sample.length / 5) return;
  const fix = "Give the job's output as UTF-8 text. For a compressed log: zcat FILE | chipmux doctor --explain -";
  throw new ChipmuxError("BAD_FILE", `${name} is binary, not a log`, fix);
}
