import { range } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";
import { formatShape } from "../array/describe.js";
import type { DType } from "../array/dtype.js";
import { widened } from "../array/scalar.js";
import { onlyAlong, outOfRange, parseShape, type Shape, sameShape } from "../array/shape.js";
import * as g from "./build.js";
import type { Node } from "./node.js";

// Steps on the axes of an array, which the operators of tensors and of ONNX share.

export function misfit(expected: string, ...given: { shape: Shape }[]): ChipmuxError {
  const shapes = given.map(({ shape }) => formatShape(shape)).join(" and ");
  return new ChipmuxError("SHAPE_MISMATCH", `expected ${expected}, but got ${shapes}`, "Check the shapes.");
}

export function expectShape(x: Node, shape: Shape, what: string): Node {
  if (sameShape(x.shape, shape)) return x;
  throw misfit(`${what} of the shape ${formatShape(shape)}`, x);
}

/** An axis from 0, for one that may count from the end. */
export function axisOf(given: number, rank: number): number {
  if (Number.isInteger(given) && given >= -rank && given < rank) return (given + rank) % rank;
  throw outOfRange(`expected one of ${rank} axes, but got ${given}`, "Check the shapes.");
}

export function dim({ shape }: { shape: Shape }, axis: number): number {
  return shape[axisOf(axis, shape.length)] as number;
}

/** Casts to the dtype that arithmetic is done in. */
export function wide(x: Node): Node {
  return g.cast(x, widened(x.dtype));
}

/** A vector, laid along one of `rank` axes. */
export function along(vector: Node, axis: number, rank: number): Node {
  return g.reshape(
    vector,
    range(rank).map((each) => (each === axis ? g.sizeOf(vector) : 1)),
  );
}

/** Each element's index on an axis, ready to be broadcast to the shape. */
export function positions(shape: Shape, axis: number, dtype: DType = "int32"): Node {
  const length = shape[axis] as number;
  return g.reshape(length === 0 ? g.filled(0, dtype, [0]) : g.cast(g.iota(length), dtype), onlyAlong(shape, axis));
}

export function moveAxis(x: Node, from: number, to: number): Node {
  const rank = x.shape.length;
  const [source, target] = [axisOf(from, rank), axisOf(to, rank)];
  return g.transpose(x, range(rank).toSpliced(source, 1).toSpliced(target, 0, source));
}

/** Transposes each matrix of a batch. */
export function swapLastAxes(x: Node, isWanted: number | boolean = true): Node {
  return isWanted && x.shape.length > 1 ? moveAxis(x, -1, -2) : x;
}

export function isSwapOfLastAxes(node: Node): boolean {
  const rank = node.shape.length;
  return node.op === "transpose" && sameShape(node.axes, [...range(rank - 2), rank - 1, rank - 2]);
}

/** Repeats each element where it is, so that 1, 2 becomes 1, 1, 2, 2. */
export function repeatEach(x: Node, axis: number, times: number): Node {
  const apart = g.reshape(x, x.shape.toSpliced(axis + 1, 0, 1));
  return g.reshape(g.broadcast(apart, apart.shape.with(axis + 1, times)), x.shape.with(axis, dim(x, axis) * times));
}

export function tile(x: Node, repeats: readonly number[]): Node {
  if (repeats.length !== x.shape.length) throw misfit(`${repeats.length} axes to repeat`, x);
  return parseShape(repeats).reduce((rest, times, axis) => {
    const copies = g.broadcast(g.reshape(rest, rest.shape.toSpliced(axis, 0, 1)), rest.shape.toSpliced(axis, 0, times));
    return g.reshape(copies, rest.shape.with(axis, times * dim(rest, axis)));
  }, x);
}

/** A column's index less its row's, in the last two axes. */
export function diagonals({ shape }: Node): Node {
  return g.cast(g.sub(positions(shape.slice(-2), 1), positions(shape.slice(-2), 0)), "int64");
}

/** The most positions along one axis that the host works out for a graph. */
const LONGEST_TABLE = 2 ** 22;

/** An entry for each position along an axis. */
export function tableOf<Entry>(length: number, entryAt: (position: number) => Entry): Entry[] {
  if (length <= LONGEST_TABLE) return range(length).map(entryAt);
  const message = `expected at most ${LONGEST_TABLE} positions along an axis, but got ${length}`;
  throw new ChipmuxError("INVALID_SIZE", message, "Work in smaller parts.");
}
