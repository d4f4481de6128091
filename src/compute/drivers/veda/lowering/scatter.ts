import { type Axis, type Layout, movingAxes, outermostFirst } from "../../../array/strides.js";
import * as g from "../../../graph/build.js";
import type { Node } from "../../../graph/node.js";
import { spanOf } from "./movement.js";
import { lacks } from "./writer.js";

/** The library cannot write at a stride. So the values are padded out to the whole storage, and a mask chooses. */
export function scatterByPadding(target: Node, layout: Layout, values: Node): Node {
  const axes = movingAxes(layout);
  const nested = outermostFirst(axes);
  if (nested.some(({ stride }, depth) => stride < spanOf(nested.slice(depth + 1)))) {
    lacks("a write through a view whose rows overlap or interleave", "Write one row at a time.");
  }
  // Along an axis that only repeats, every element goes to one place.
  const distinct = layout.strides.reduce(
    (rest, stride, axis) => (stride === 0 ? g.slice(rest, axis, 0, 1) : rest),
    g.reshape(values, layout.shape),
  );
  const ordered = g.transpose(
    g.reshape(
      distinct,
      axes.map(({ size }) => size),
    ),
    nested.map((axis) => axes.indexOf(axis)),
  );
  const spread = (x: Node) => spreadOut(x, nested, layout.offset, g.sizeOf(target));
  return g.where(spread(g.filled(true, "bool", ordered.shape)), spread(ordered), target);
}

/** From the innermost axis outwards, each row gets the length of its axis's stride, and the rows become one. */
function spreadOut(x: Node, axes: readonly Axis[], offset: number, length: number): Node {
  const spread = axes.reduceRight(
    (rows, { size, stride }) => {
      const padded = resizeRows(rows, 0, stride);
      return g.reshape(padded, [g.sizeOf(padded) / (size * stride), size * stride]);
    },
    g.reshape(x, [g.sizeOf(x), 1]),
  );
  return g.flatten(resizeRows(spread, offset, length));
}

/** Puts zeros before each row, and then cuts it to `length` or fills it up with more. */
function resizeRows(rows: Node, before: number, length: number): Node {
  const [count, width] = rows.shape as [number, number];
  const kept = Math.min(width, length - before);
  const zeros = (columns: number) => g.filled(0, rows.dtype, [count, columns]);
  return g.concat([zeros(before), g.slice(rows, 1, 0, kept), zeros(length - before - kept)], 1);
}
