import { product, range, sum } from "../../common/collections.js";
import type { Shape } from "../array/shape.js";
import { type Axis, isContiguous, type Layout, movingAxes, outermostFirst } from "../array/strides.js";
import * as g from "./build.js";
import type { Node } from "./node.js";

// Drivers know only contiguous arrays, so reading and writing through a view are spelled out in primitives.

/** A step in cutting a view out of its storage: what is left is folded into rows, and some of those are kept. */
interface Cut {
  row: number;
  start: number;
  count: number;
  step: number;
}

/**
 * The numbers that depend on the offset when a view that is not contiguous is read. One graph can read any two views
 * that differ only in their offsets, as long as they have equally many starts.
 */
export function startsOf(layout: Layout, storageSize: number): number[] {
  return cutsOf(layout, storageSize)?.map(({ start }) => start) ?? [layout.offset];
}

/** @param startAt Gives a node for each of `startsOf`. Without it, they are part of the graph. */
export function readStrided(storage: Node, layout: Layout, startAt?: (index: number) => Node): Node {
  const { shape, offset } = layout;
  const flat = g.flatten(storage);
  if (isContiguous(layout)) return g.reshape(g.slice(flat, 0, offset, product(shape)), shape);

  const axes = movingAxes(layout);
  const cuts = cutsOf(layout, g.sizeOf(flat));
  const distinct = cuts
    ? carve(flat, axes, cuts, startAt)
    : g.gather(flat, positions(layout, startAt?.(0)), 0, startAt ? undefined : layout);
  return g.broadcast(g.reshape(distinct, shapeWith(axes, shape.length)), shape);
}

/**
 * The whole storage, with the view's elements replaced by `values`.
 * @param offset Takes the place of the layout's own.
 */
export function writeStrided(storage: Node, layout: Layout, values: Node, offset?: Node): Node {
  const flat = g.flatten(storage);
  if (isContiguous(layout))
    return g.reshape(g.updateAt(flat, 0, offset ?? layout.offset, g.flatten(values)), storage.shape);
  const indices = g.flatten(g.broadcast(positions(layout, offset), layout.shape));
  return g.reshape(g.scatter(flat, indices, g.flatten(values), { layout: offset ? undefined : layout }), storage.shape);
}

function shapeWith(axes: readonly Axis[], rank: number): Shape {
  return range(rank).map((position) => axes.find(({ axis }) => axis === position)?.size ?? 1);
}

/**
 * One for each moving axis, and a last that keeps one element of each row. Undefined if inner axes reach across a row's
 * end.
 */
function cutsOf(layout: Layout, storageSize: number): Cut[] | undefined {
  const axes = outermostFirst(movingAxes(layout));
  const cuts: Cut[] = [];
  let [length, start] = [storageSize, layout.offset];
  for (const [depth, { size, stride }] of axes.entries()) {
    const row = greatestCommonDivisor(length, stride);
    const reach = sum(axes.slice(depth + 1).map((inner) => (inner.size - 1) * inner.stride));
    if ((start % row) + reach >= row) return undefined;
    cuts.push({ row, start: Math.floor(start / row), count: size, step: stride / row });
    [length, start] = [row, start % row];
  }
  return [...cuts, { row: 1, start, count: 1, step: 1 }];
}

/** Reshapes and slices are much faster than a gather. */
function carve(flat: Node, axes: readonly Axis[], cuts: readonly Cut[], startAt?: (index: number) => Node): Node {
  const carved = cuts.reduce((rest, { row, start, count, step }, depth) => {
    const isLast = depth === axes.length;
    const rows = isLast
      ? rest
      : g.reshape(rest, [...rest.shape.slice(0, depth), (rest.shape[depth] as number) / row, row]);
    if (!startAt) return g.slice(rows, depth, start, count, step);
    return g.slice(g.sliceAt(rows, depth, startAt(depth), (count - 1) * step + 1), depth, 0, count, step);
  }, flat);
  const order = outermostFirst(axes);
  return g.transpose(
    g.reshape(
      carved,
      order.map(({ size }) => size),
    ),
    axes.map((axis) => order.indexOf(axis)),
  );
}

/** Each element's index in the storage, with size 1 on the axes that only repeat. */
function positions(layout: Layout, offset = g.constant(layout.offset, "int64")): Node {
  const steps = movingAxes(layout).map((axis) =>
    g.reshape(g.mul(g.iota(axis.size), axis.stride), shapeWith([axis], layout.shape.length)),
  );
  return steps.reduce((total, step) => g.add(total, step), g.reshape(offset, []));
}

function greatestCommonDivisor(a: number, b: number): number {
  return b === 0 ? a : greatestCommonDivisor(b, a % b);
}
