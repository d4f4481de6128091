import { constants } from "node:buffer";
import type { Readable } from "node:stream";
import { ChipmuxError } from "../common/errors.js";
import { formatBytes } from "../common/text.js";

/** The longest string that Node can make. */
const MOST_CAPTURED_BYTES = constants.MAX_STRING_LENGTH;

/** A stream's text, or undefined if there is too much. It is read to its end either way, so that the job finishes. */
export async function captureText(stream: Readable): Promise<string | undefined> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of stream) {
    bytes += chunk.length;
    if (bytes <= MOST_CAPTURED_BYTES) chunks.push(chunk);
    else chunks.length = 0;
  }
  return bytes <= MOST_CAPTURED_BYTES ? Buffer.concat(chunks).toString() : undefined;
}

export function tooMuchOutput(exitCode: number): ChipmuxError {
  const message = `the job has exited with code ${exitCode}, but printed more than the ${formatBytes(MOST_CAPTURED_BYTES)} that can be captured`;
  return new ChipmuxError("OUTPUT_TOO_LARGE", message, "Leave out `capture`, or have the job write to a file.");
}
