import { product } from "../../common/collections.js";
import { arrayTypeOf, type DType, type TypedArray } from "../../compute/array/dtype.js";
import { newArray } from "../../compute/array/memory.js";
import type { Spec } from "../../compute/array/shape.js";

/** A block of this many elements stays in the cache while it is read one way and written the other. */
const BLOCK_ELEMENTS = 4096;

interface Axis {
  /** How far the block that is being copied reaches along it. */
  extent: number;
  sourceStride: number;
  targetStride: number;
}

/** Reorders elements that are in Fortran's order, in which NumPy saves a transposed array unasked. */
export function toRowMajor(data: TypedArray, spec: Spec): TypedArray {
  const sizes = spec.shape.filter((size) => size !== 1);
  if (sizes.length < 2 || spec.size === 0) return data;
  const axes = sizes.map((extent, index) => ({
    extent,
    sourceStride: product(sizes.slice(0, index)),
    targetStride: product(sizes.slice(index + 1)),
  }));
  const result = newArray(spec);
  const [source, target] = [bitsOf(data), bitsOf(result)];

  const copyBlock = (depth: number, from: number, to: number): void => {
    const { extent, sourceStride, targetStride } = axes[depth] as Axis;
    if (depth === axes.length - 1) {
      for (let step = 0; step < extent; step++) target[to + step] = source[from + step * sourceStride] as number;
      return;
    }
    for (let step = 0; step < extent; step++)
      copyBlock(depth + 1, from + step * sourceStride, to + step * targetStride);
  };
  const copyInHalves = (from: number, to: number): void => {
    if (product(axes.map(({ extent }) => extent)) <= BLOCK_ELEMENTS) {
      copyBlock(0, from, to);
      return;
    }
    const longest = axes.reduce((best, axis) => (axis.extent > best.extent ? axis : best));
    const { extent, sourceStride, targetStride } = longest;
    const half = Math.floor(extent / 2);
    longest.extent = half;
    copyInHalves(from, to);
    longest.extent = extent - half;
    copyInHalves(from + half * sourceStride, to + half * targetStride);
    longest.extent = extent;
  };
  copyInHalves(0, 0);
  return result;
}

/** As integers, since a NaN that passes through JavaScript may come out as another. */
function bitsOf({ buffer, byteOffset, length, BYTES_PER_ELEMENT }: TypedArray): TypedArray {
  return new (arrayTypeOf(`uint${8 * BYTES_PER_ELEMENT}` as DType))(buffer, byteOffset, length);
}
