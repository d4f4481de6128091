import { outOfRange } from "../array/shape.js";
import { along, dim, positions, tableOf } from "../graph/axes.js";
import * as g from "../graph/build.js";
import { listOf } from "../graph/fold.js";
import { takeAlong } from "../graph/indexing.js";
import type { Node } from "../graph/node.js";
import { Pool, spaceAxes, type Track } from "../graph/windows.js";
import { batched, inWideFloats, layer } from "./layer.js";
import { FLOATS, NUMBERS, within } from "./operand.js";
import { average } from "./reductions.js";

/** Each list has an entry for every axis of space. */
export interface Pooling {
  kernelSize: readonly number[];
  stride: readonly number[];
  padding: readonly number[];
  dilation?: readonly number[];
  ceilMode: boolean;
}

interface Averaging extends Pooling {
  countIncludePad: boolean;
  divisorOverride?: number;
}

/** An axis without a size keeps its own. */
export interface Adapting {
  outputSize: readonly (number | undefined)[];
}

function poolOf(x: Node, { kernelSize, stride, padding, dilation, ceilMode }: Pooling): Pool {
  const tracks = kernelSize.map((size, axis): Track => {
    const [margin, spacing] = [padding[axis] as number, dilation?.[axis] ?? 1];
    if (2 * margin > size)
      throw outOfRange(`expected a padding of at most half of ${size}, but got ${margin}`, "Pad the input with `pad`.");
    return {
      length: dim(x, axis + 2),
      size,
      stride: stride[axis] as number,
      dilation: spacing,
      reach: g.reachOf(size, spacing),
      padding: [margin, margin],
    };
  });
  return new Pool(x, tracks, ceilMode);
}

export const maxPool = layer("maxPool", ([input]: [Node], settings: Pooling) => {
  within(NUMBERS, input.dtype);
  return batched(input, settings.stride.length, (x) => poolOf(x, settings).reduce("max", x));
});

export const avgPool = layer("avgPool", ([input]: [Node], settings: Averaging) =>
  inWideFloats(input, (floats) =>
    batched(floats, settings.stride.length, (x) => {
      const pool = poolOf(x, settings);
      return g.div(
        pool.reduce("sum", x),
        settings.divisorOverride ?? pool.populations(x.dtype, settings.countIncludePad),
      );
    }),
  ),
);

/** An axis as `count` windows that cover it evenly, whose elements lie along a new axis after it. */
interface Windows {
  elements: Node;
  /** Where they differ, a short window repeats its last element. */
  lengths?: number[];
}

function windowsAlong(x: Node, axis: number, count: number): Windows {
  const length = dim(x, axis);
  if (length % count === 0) return { elements: g.reshape(x, x.shape.toSpliced(axis, 1, count, length / count)) };
  const startOf = (at: number) => Math.floor((at * length) / count);
  const lengths = tableOf(count, (at) => Math.ceil(((at + 1) * length) / count) - startOf(at));
  const longest = lengths.reduce((a, b) => Math.max(a, b));
  const indices = lengths.flatMap((own, at) => tableOf(longest, (tap) => startOf(at) + Math.min(tap, own - 1)));
  return { elements: g.gather(x, listOf(indices, "int32", [count, longest]), axis), lengths };
}

/** The last axis goes first, so that among equal elements the first in row-major order is the largest. */
function adapt(x: Node, sizes: Adapting["outputSize"], reduce: (windows: Windows, tapAxis: number) => Node): Node {
  const space = sizes.map((size, axis) => size ?? dim(x, axis + 2));
  const shape = [...x.shape.slice(0, 2), ...space];
  if (shape.includes(0)) return g.filled(0, x.dtype, shape);
  return space.reduceRight(
    (rest, size, axis) => (size === dim(x, axis + 2) ? rest : reduce(windowsAlong(rest, axis + 2, size), axis + 3)),
    x,
  );
}

export function averageAdaptively(x: Node, sizes: Adapting["outputSize"]): Node {
  if (sizes.every((size) => size === 1)) return average(x, spaceAxes(x), true);
  return adapt(x, sizes, ({ elements, lengths }, tapAxis) => {
    if (!lengths) return average(elements, [tapAxis], false);
    const rank = elements.shape.length;
    const isOwn = g.lt(positions(elements.shape, tapAxis), along(listOf(lengths, "int32"), tapAxis - 1, rank));
    const sums = g.reduce("sum", g.where(isOwn, elements, 0), [tapAxis], false);
    return g.div(sums, along(listOf(lengths, x.dtype), tapAxis - 1, rank - 1));
  });
}

export const adaptiveAvgPool = layer("adaptiveAvgPool", ([input]: [Node], { outputSize }: Adapting) =>
  inWideFloats(input, (floats) => batched(floats, outputSize.length, (x) => averageAdaptively(x, outputSize))),
);

/** It is read at its index, so that only one of equal elements gets the gradient. */
function firstLargest({ elements }: Windows, tapAxis: number): Node {
  const largest = takeAlong(elements, g.argReduce("max", elements, tapAxis, true), tapAxis);
  return g.reshape(largest, elements.shape.toSpliced(tapAxis, 1));
}

export const adaptiveMaxPool = layer("adaptiveMaxPool", ([input]: [Node], { outputSize }: Adapting) => {
  within(FLOATS, input.dtype);
  return batched(input, outputSize.length, (x) => adapt(x, outputSize, firstLargest));
});
