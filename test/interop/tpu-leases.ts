import { range } from "../../src/common/collections.js";

// The leases that the real libtpu is started on in test/libtpu, and whose variables CI holds still.

export const LIBTPU_PROFILES = ["v5e-4", "v5e-8", "v5p-8", "v6e-8", "7x", "slice"];

/** Every block of chips that can be leased on a host, by size. */
export function blocksOf(profile: string): [size: number, blocks: number[][]][] {
  const chips = ["v5e-8", "v6e-8"].includes(profile) ? 8 : 4;
  const sizes = [1, 2, 4, 8].filter((size) => size <= chips);
  return sizes.map((size) => [size, range(chips / size).map((n) => range(size).map((chip) => n * size + chip))]);
}

export const devicesFlag = (block: number[]) => `--devices ${block.map((chip) => `tpu:${chip}`)}`;

/** For a script: another job's selection, which must not reach a lease. */
export const EXPORT_LEFTOVERS =
  "export TPU_VISIBLE_DEVICE_PATHS=/dev/vfio/11 TPU_VISIBLE_CHIPS=1 TPU_CHIPS_PER_PROCESS_BOUNDS=1,3,1";

const READ_BY_LIBTPU = /^(TPU_|MEGASCALE_|CLOUD_TPU_)|^(ALLOW_MULTIPLE_LIBTPU_LOAD|(CHIPS_PER_)?HOST_BOUNDS|WRAP|ALT)$/;

/** It leaves out the library's own path, which frameworks read. */
export function libtpuVariables(env: Record<string, string>): Record<string, string> {
  const entries = Object.entries(env).filter(([name]) => READ_BY_LIBTPU.test(name) && name !== "TPU_LIBRARY_PATH");
  return Object.fromEntries(entries);
}
