import { readFileSync } from "node:fs";
import { koffi } from "./native.js";

const REPLACEMENT_CHARACTER = "\ufffd";

/** Decoded text → the bytes, with their terminator, that this process was given. */
let originals: Map<string, Buffer> | undefined;

/**
 * For passing an argument or a variable on to a child. Node has decoded ours as UTF-8, which destroys a file name in
 * any other encoding; for those this gives the address of the original bytes.
 */
export function asGiven(text: string): string | bigint {
  if (!text.includes(REPLACEMENT_CHARACTER)) return text;
  originals ??= new Map(
    ["cmdline", "environ"]
      .flatMap((file) => readFileSync(`/proc/self/${file}`, "latin1").split("\0"))
      .map((raw) => [Buffer.from(raw, "latin1").toString(), Buffer.from(`${raw}\0`, "latin1")]),
  );
  const bytes = originals.get(text);
  return bytes ? koffi().address(bytes) : text;
}
