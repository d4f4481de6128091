import { createHash, subtle } from "node:crypto";
import { ChipmuxError, orUndefined } from "../../../common/errors.js";
import { type Steps, step } from "../../async/steps.js";

// A compiled program on disk: one line of JSON, and then the plugin's own serialized executable. A plugin trusts those
// bytes, and can crash on damaged ones, so the line carries their hash.

export const PROGRAM_FILE_START = '{"chipmux":"program"';
const FORMAT = 1;
const LONGEST_HEADER = 4096;

export interface CompiledProgram {
  /** Such as `tpu`. */
  platform: string;
  /** The kind of device that it was compiled for, such as `TPU v6 lite`. */
  device: string;
  executable: Uint8Array;
}

export function* sha256(bytes: Uint8Array): Steps<string> {
  const later = async () => Buffer.from(await subtle.digest("SHA-256", bytes)).toString("hex");
  return yield* step(() => createHash("sha256").update(bytes).digest("hex"), later);
}

export function* formatProgramFile({ platform, device, executable }: CompiledProgram): Steps<Buffer> {
  const header = { chipmux: "program", format: FORMAT, platform, device, sha256: yield* sha256(executable) };
  return Buffer.concat([Buffer.from(`${JSON.stringify(header)}\n`), executable]);
}

export function* parseProgramFile(bytes: Uint8Array): Steps<CompiledProgram> {
  const headerEnd = bytes.subarray(0, LONGEST_HEADER).indexOf(0x0a);
  const header = orUndefined(() => JSON.parse(Buffer.from(bytes.subarray(0, Math.max(0, headerEnd))).toString()));
  if (header?.format > FORMAT) throw new ChipmuxError("BAD_MODEL", "a newer chipmux wrote it", "Upgrade chipmux.");
  const executable = bytes.subarray(headerEnd + 1);
  if (header?.sha256 === (yield* sha256(executable)))
    return { platform: header.platform, device: header.device, executable };
  throw new ChipmuxError("BAD_MODEL", "it is cut short or damaged", "Compile it again.");
}

export function isProgramFile(bytes: Uint8Array): boolean {
  return Buffer.from(bytes.subarray(0, PROGRAM_FILE_START.length)).toString() === PROGRAM_FILE_START;
}
