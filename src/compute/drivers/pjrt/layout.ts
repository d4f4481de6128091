import type { TypedArray } from "../../array/dtype.js";
import { arrayAt } from "../../array/memory.js";
import { reorder, rowMajorOrder } from "../../array/reorder.js";
import type { Spec } from "../../array/shape.js";
import { STRUCTS } from "./api/abi.js";
import { type Field, type Pointer, Struct } from "./api/struct.js";

/** How an array's elements are arranged in memory. */
export interface MemoryLayout {
  /** The axes, from the one whose index varies fastest. */
  minorToMajor: number[];
  /** The blocks that a TPU cuts it into, each within the one before. */
  tiles: number[][];
}

export function rowMajor(rank: number): MemoryLayout {
  return { minorToMajor: rowMajorOrder(rank), tiles: [] };
}

/** From XLA's notation, such as `{1,0:T(8,128)(2,1)}`. */
export function parseLayout(text: string): MemoryLayout {
  const [axes = "", details = ""] = text.split(":");
  const integersIn = (part: string) => (part.match(/\d+/g) ?? []).map(Number);
  const tiles = details.match(/(?<=T(\([^)]*\))*)\([^)]*\)/g) ?? [];
  return { minorToMajor: integersIn(axes), tiles: tiles.map(integersIn) };
}

/** A `PJRT_Buffer_MemoryLayout`. */
export function encodeLayout({ minorToMajor, tiles }: MemoryLayout): Struct {
  const words = (values: number[]) => BigInt64Array.from(values, BigInt);
  return Struct.of(STRUCTS.Buffer_MemoryLayout, {
    "tiled.struct_size": STRUCTS.Buffer_MemoryLayout_Tiled.size,
    "tiled.minor_to_major": words(minorToMajor),
    "tiled.minor_to_major_size": minorToMajor.length,
    "tiled.tile_dims": words(tiles.flat()),
    "tiled.tile_dim_sizes": words(tiles.map(({ length }) => length)),
    "tiled.num_tiles": tiles.length,
  });
}

/** Copies an array that is not empty from one untiled layout into another, in host memory. */
export function rearrange(spec: Spec, source: Field, from: MemoryLayout, target: Field, to: MemoryLayout): void {
  reorder(spec.shape, elementsAt(spec, source), from.minorToMajor, elementsAt(spec, target), to.minorToMajor);
}

export function elementsAt(spec: Spec, memory: Field): TypedArray {
  return ArrayBuffer.isView(memory) ? (memory as TypedArray) : arrayAt(memory as Pointer, spec);
}
