import { product } from "../../common/collections.js";
import type { Shape } from "../array/shape.js";
import { contiguousLayout } from "../array/strides.js";
import { dim, positions } from "./axes.js";
import * as g from "./build.js";
import type { Node, Reduction, Requirement } from "./node.js";

// Reads and writes at positions that are themselves arrays.

/** The value. The run fails unless all of `holds` is true. */
export function requiringAll(holds: Node, value: Node, requirement: Requirement = "indexInRange"): Node {
  return g.sizeOf(holds) === 0 ? value : g.requiring(requirement, g.reduce("min", g.flatten(holds), [0], false), value);
}

/** Positions in the first axes of an array of this shape, as one position in those axes flattened. */
export function flatIndex(shape: Shape, indices: readonly Node[]): Node {
  const leading = shape.slice(0, indices.length);
  const dtype = product(leading) < 2 ** 31 ? "int32" : "int64";
  const { strides } = contiguousLayout(leading);
  const terms = indices.map((index, axis) => g.mul(g.cast(index, dtype), strides[axis] as number));
  return terms.reduce((a, b) => g.add(a, b), g.constant(0, dtype));
}

/** The array with its first `count` axes as one. */
export function asRows(x: Node, count: number): Node {
  return g.reshape(x, [product(x.shape.slice(0, count)), ...x.shape.slice(count)]);
}

/** NumPy's `x[a, b, ...]`, for indices from 0 that broadcast together. */
export function takeAt(x: Node, indices: readonly Node[]): Node {
  return g.gather(asRows(x, indices.length), flatIndex(x.shape, indices));
}

/** NumPy's `x[a, b, ...] = updates`. */
export function putAt(x: Node, indices: Node[], updates: Node, combine?: Reduction): Node {
  const rest = x.shape.slice(indices.length);
  const places = g.flatten(
    g.broadcast(flatIndex(x.shape, indices), updates.shape.slice(0, updates.shape.length - rest.length)),
  );
  const values = g.reshape(updates, [g.sizeOf(places), ...rest]);
  return g.reshape(g.scatter(asRows(x, indices.length), places, values, { combine }), x.shape);
}

/** For each element of `indices`, its own position but on the axis, where the element says. */
export function elementPositions(indices: Node, axis: number): Node[] {
  return indices.shape.map((_, each) => (each === axis ? indices : positions(indices.shape, each)));
}

export function takeAlong(x: Node, indices: Node, axis: number): Node {
  return takeAt(x, elementPositions(indices, axis));
}

/** For each value, how many elements of its row, which is in ascending order, are no larger. It stops at the last. */
export function searchSorted(rows: Node, values: Node): Node {
  const [axis, last] = [rows.shape.length - 1, dim(rows, -1) - 1];
  let count = g.filled(0, "int64", values.shape);
  for (let step = 2 ** Math.floor(Math.log2(last)); step >= 1; step /= 2) {
    const further = g.min(g.add(count, step), last);
    count = g.where(g.le(takeAlong(rows, g.sub(further, 1), axis), values), further, count);
  }
  return count;
}
