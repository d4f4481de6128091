import { readNpy } from "../../src/cli/infer/npy.js";
import type { HostArray } from "../../src/index.js";

/** Reads a file that is in memory. */
export function parseNpy(file: Buffer): HostArray {
  let position = 0;
  const read = (target: Uint8Array) => {
    const count = file.copy(target, 0, position);
    position += count;
    return count;
  };
  return readNpy({ size: file.length, read });
}
