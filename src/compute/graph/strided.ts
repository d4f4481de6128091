import { product, range, sum } from "../../common/collections.js";
import type { Shape } from "../array/shape.js";
import * as g from "./build.js";
import type { Node } from "./node.js";

// Drivers know only contiguous arrays, so reading and writing through a view are spelled out in primitives.

/** Where a view's elements lie in its storage, counted in elements. */
export interface Layout {
  readonly shape: Shape;
  readonly strides: readonly number[];
  readonly offset: number;
}

export interface Axis {
  axis: number;
  size: number;
  stride: number;
}

export function contiguousLayout(shape: Shape, offset = 0): Layout {
  const strides = shape.map((_, axis) => product(shape.slice(axis + 1).map((size) => size || 1)));
  return { shape, strides, offset };
}

/** How many elements a storage needs in order to hold it. */
export function extentOf({ shape, strides, offset }: Layout): number {
  return shape.includes(0) ? 0 : offset + 1 + sum(shape.map((size, axis) => (size - 1) * (strides[axis] as number)));
}

export function isContiguous({ shape, strides }: Layout): boolean {
  let expected = 1;
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    if (shape[axis] !== 1 && strides[axis] !== expected) return shape.includes(0);
    expected *= shape[axis] as number;
  }
  return true;
}

export function readStrided(storage: Node, layout: Layout): Node {
  const { shape, offset } = layout;
  const flat = g.flatten(storage);
  if (isContiguous(layout)) return g.reshape(g.slice(flat, 0, offset, product(shape)), shape);

  const axes = movingAxes(layout);
  const outermostFirst = axes.toSorted((a, b) => b.stride - a.stride);
  const carved = carve(flat, offset, outermostFirst);
  const order = axes.map((axis) => outermostFirst.indexOf(axis));
  const distinct = carved ? g.transpose(carved, order) : g.gather(flat, positions(layout), layout);
  return g.broadcast(g.reshape(distinct, shapeWith(axes, shape.length)), shape);
}

/** The whole storage, with the view's elements replaced by `values`. */
export function writeStrided(storage: Node, layout: Layout, values: Node): Node {
  const flat = g.flatten(storage);
  if (!isContiguous(layout)) {
    const indices = g.flatten(g.broadcast(positions(layout), layout.shape));
    return g.reshape(g.scatter(flat, indices, g.flatten(values), layout), storage.shape);
  }
  const end = layout.offset + g.sizeOf(values);
  const parts = [g.slice(flat, 0, 0, layout.offset), g.flatten(values), g.slice(flat, 0, end, g.sizeOf(flat) - end)];
  return g.reshape(g.concat(parts, 0), storage.shape);
}

/** Those along which the position in the storage changes. */
export function movingAxes({ shape, strides }: Layout): Axis[] {
  const all = shape.map((size, axis) => ({ axis, size, stride: strides[axis] as number }));
  return all.filter(({ size, stride }) => size > 1 && stride > 0);
}

function shapeWith(axes: readonly Axis[], rank: number): Shape {
  return range(rank).map((position) => axes.find(({ axis }) => axis === position)?.size ?? 1);
}

/**
 * Cuts the view out with reshapes and slices, which are much faster than a gather. Each step folds what is left into
 * rows and keeps those that the axis visits. Undefined if the inner axes reach across the end of a row.
 */
function carve(flat: Node, offset: number, axes: readonly Axis[]): Node | undefined {
  let carved = flat;
  let start = offset;
  for (const [depth, { size, stride }] of axes.entries()) {
    const length = carved.shape.at(-1) as number;
    const row = greatestCommonDivisor(length, stride);
    const reach = sum(axes.slice(depth + 1).map((inner) => (inner.size - 1) * inner.stride));
    if ((start % row) + reach >= row) return undefined;
    const rows = g.reshape(carved, [...carved.shape.slice(0, depth), length / row, row]);
    carved = g.slice(rows, depth, Math.floor(start / row), size, stride / row);
    start %= row;
  }
  const sizes = axes.map(({ size }) => size);
  return g.reshape(g.slice(carved, axes.length, start, 1), sizes);
}

/** Each element's index in the storage, with size 1 on the axes that only repeat. */
function positions(layout: Layout): Node {
  const steps = movingAxes(layout).map((axis) =>
    g.reshape(g.mul(g.iota(axis.size), axis.stride), shapeWith([axis], layout.shape.length)),
  );
  return steps.reduce((total, step) => g.add(total, step), g.constant(layout.offset, "int64"));
}

function greatestCommonDivisor(a: number, b: number): number {
  return b === 0 ? a : greatestCommonDivisor(b, a % b);
}
