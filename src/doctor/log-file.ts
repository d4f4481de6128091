import { createReadStream, statSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import { ChipmuxError, errnoOf } from "../common/errors.js";

const MIB = 2 ** 20;
/** A device fails as a job starts, or as it dies. So this much is read at each end, and the middle is passed over. */
export const READ_AT_EACH_END_MIB = 8;
const END_BYTES = READ_AT_EACH_END_MIB * MIB;
/** A pipe cannot be skipped through, and may have no end. */
const LONGEST_STREAM_GIB = 2;
const SAMPLE_BYTES = 4096;

export interface Log {
  text: string;
  /** Its middle was passed over. */
  isCut: boolean;
}

/** @param path `-` is the standard input. */
export async function readLog(path: string): Promise<Log> {
  const name = path === "-" ? "the standard input" : path;
  try {
    const ends = path === "-" ? await endsOfStream(process.stdin, name) : await endsOfFile(path);
    const isCut = ends.head.length + ends.tail.length < ends.size;
    return { text: Buffer.concat([ends.head, Buffer.from(isCut ? "\n" : ""), ends.tail]).toString(), isCut };
  } catch (error) {
    if (error instanceof ChipmuxError) throw error;
    throw new ChipmuxError(
      "BAD_FILE",
      `cannot read ${name} (${errnoOf(error)})`,
      "Name the file that holds the job's output.",
    );
  }
}

async function endsOfFile(path: string) {
  const { size } = statSync(path);
  if (size <= 2 * END_BYTES) return endsOfStream(createReadStream(path, { highWaterMark: MIB }), path);
  const read = (start: number) =>
    buffer(createReadStream(path, { start, end: start + END_BYTES - 1, highWaterMark: MIB }));
  const [head, tail] = await Promise.all([read(0), read(size - END_BYTES)]);
  // A log that was rotated while open begins with a hole, so either end may vouch for it.
  if (!looksLikeText(tail.subarray(-SAMPLE_BYTES))) requireText(head, path);
  return { head, tail, size };
}

async function endsOfStream(stream: AsyncIterable<Buffer>, name: string) {
  const head: Buffer[] = [];
  const tail: Buffer[] = [];
  let [size, tailSize] = [0, 0];
  for await (const chunk of stream) {
    if (size === 0) requireText(chunk, name);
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
  return { head: Buffer.concat(head), tail: Buffer.concat(tail), size };
}

/** Real logs have a few stray bytes. */
function looksLikeText(bytes: Buffer): boolean {
  const sample = bytes.toString("utf8", 0, SAMPLE_BYTES);
  return (sample.match(/[\0\ufffd]/g)?.length ?? 0) <= sample.length / 5;
}

function requireText(start: Buffer, name: string): void {
  if (looksLikeText(start)) return;
  const fix = "Give the job's output as UTF-8 text. For a compressed log: zcat FILE | chipmux doctor --explain -";
  throw new ChipmuxError("BAD_FILE", `${name} is binary, not a log`, fix);
}
