import type { DType, TypedArray } from "../array/dtype.js";

// A file is the length of its header, the header as JSON, and the tensors' bytes with no gaps, all little-endian. The
// rules are those of safetensors/src/tensor.rs in huggingface/safetensors.

export const LENGTH_BYTES = 8;
export const MOST_HEADER_BYTES = 100_000_000;
export const METADATA_KEY = "__metadata__";

export type Metadata = Record<string, string>;

/** In the order in which Python's writer lays tensors out. The widest come first, which aligns them all. */
export const STORED_TYPES = new Map<string, { bits: number; dtype?: DType }>([
  ["U64", { bits: 64 }],
  ["I64", { bits: 64, dtype: "int64" }],
  ["F64", { bits: 64, dtype: "float64" }],
  ["C64", { bits: 64 }],
  ["F32", { bits: 32, dtype: "float32" }],
  ["U32", { bits: 32 }],
  ["I32", { bits: 32, dtype: "int32" }],
  ["BF16", { bits: 16, dtype: "bfloat16" }],
  ["F16", { bits: 16, dtype: "float16" }],
  ["U16", { bits: 16 }],
  ["I16", { bits: 16, dtype: "int16" }],
  ["F8_E5M2FNUZ", { bits: 8 }],
  ["F8_E4M3FNUZ", { bits: 8 }],
  ["F8_E8M0", { bits: 8 }],
  ["F8_E4M3", { bits: 8 }],
  ["F8_E5M2", { bits: 8 }],
  ["I8", { bits: 8, dtype: "int8" }],
  ["U8", { bits: 8, dtype: "uint8" }],
  ["F6_E3M2", { bits: 6 }],
  ["F6_E2M3", { bits: 6 }],
  ["F4", { bits: 4 }],
  ["BOOL", { bits: 8, dtype: "bool" }],
]);

const PART_BYTES = 2 ** 30;

/** An array's bytes. One Uint8Array cannot span more than 4 GiB on Node 20, though an array of floats can. */
export function bytesInParts({ buffer, byteOffset, byteLength }: TypedArray): Uint8Array[] {
  return Array.from({ length: Math.ceil(byteLength / PART_BYTES) }, (_, index) => {
    const start = index * PART_BYTES;
    return new Uint8Array(buffer, byteOffset + start, Math.min(PART_BYTES, byteLength - start));
  });
}

export function isIndex(path: string): boolean {
  return path.endsWith(".json");
}
