import { product, range } from "../../common/collections.js";
import { bitsOf, type TypedArray } from "./dtype.js";
import type { Shape } from "./shape.js";

/** A block of this many elements stays in the cache while it is read one way and written the other. */
const BLOCK_ELEMENTS = 4096;

interface Axis {
  /** How far the block that is being copied reaches along it. */
  extent: number;
  sourceStride: number;
  targetStride: number;
}

/** The axes of an array in memory, from the one whose index varies fastest. */
export type AxisOrder = readonly number[];

export function rowMajorOrder(rank: number): number[] {
  return range(rank).reverse();
}

/** Copies an array that lies in one order into memory where it is to lie in another. */
export function reorder(
  shape: Shape,
  input: TypedArray,
  inputOrder: AxisOrder,
  output: TypedArray,
  outputOrder: AxisOrder,
): void {
  const strideOf = (axis: number, order: AxisOrder) =>
    product(order.slice(0, order.indexOf(axis)).map((inner) => shape[inner] as number));
  const [source, target] = [bitsOf(input), bitsOf(output)];
  const axes = outputOrder
    .toReversed()
    .map((axis) => ({
      extent: shape[axis] as number,
      sourceStride: strideOf(axis, inputOrder),
      targetStride: strideOf(axis, outputOrder),
    }))
    .filter(({ extent }) => extent !== 1);
  if (axes.length < 2 || source.length === 0) {
    (target as Uint8Array).set(source as Uint8Array);
    return;
  }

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
}
