import { product, range } from "../../../../common/collections.js";
import { ChipmuxError } from "../../../../common/errors.js";
import { formatShape } from "../../../array/describe.js";
import type { DType } from "../../../array/dtype.js";
import { widened } from "../../../array/scalar.js";
import { onlyAlong, outOfRange, type Shape, sameShape } from "../../../array/shape.js";
import { contiguousLayout } from "../../../array/strides.js";
import * as g from "../../../graph/build.js";
import { loop } from "../../../graph/control.js";
import { knownNumbers, listOf } from "../../../graph/fold.js";
import type { Node, Padding } from "../../../graph/node.js";
import type { Operator } from "../../../operators/operator.js";
import * as structure from "../../../operators/structure.js";

// Steps that several of ONNX's operators share.

/** One of the operators that tensors have. */
export function apply<Settings>(operator: Operator<Settings>, operands: Node[], settings?: Settings): Node {
  return operator.lower(operands, settings as Settings) as Node;
}

export function misfit(expected: string, ...given: { shape: Shape }[]): ChipmuxError {
  const shapes = given.map(({ shape }) => formatShape(shape)).join(" and ");
  return new ChipmuxError("SHAPE_MISMATCH", `expected ${expected}, but got ${shapes}`, "Check the shapes.");
}

export function expectShape(x: Node, shape: Shape, what: string): Node {
  if (sameShape(x.shape, shape)) return x;
  throw misfit(`${what} of the shape ${formatShape(shape)}`, x);
}

/** It may count from the end. */
export function axisOf(given: number, rank: number): number {
  if (Number.isInteger(given) && given >= -rank && given < rank) return (given + rank) % rank;
  throw outOfRange(`expected one of ${rank} axes, but got ${given}`, "Check the shapes.");
}

export function dim({ shape }: { shape: Shape }, axis: number): number {
  return shape[axisOf(axis, shape.length)] as number;
}

export function scalar(x: Node): Node {
  if (g.sizeOf(x) === 1) return g.reshape(x, []);
  throw misfit("one element", x);
}

/** In the dtype that arithmetic is done in. */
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

export function stack(parts: readonly Node[], axis: number): Node {
  const apart = parts.map((part) => g.reshape(part, part.shape.toSpliced(axis, 0, 1)));
  return apply(structure.cat, apart, axis);
}

export function splitEvenly(x: Node, axis: number, count: number): [Node, Node, Node, Node] {
  const length = dim(x, axis) / count;
  if (!Number.isInteger(length)) throw misfit(`a size on axis ${axis} that ${count} divides`, x);
  const parts = range(count).map((index) => g.slice(x, axisOf(axis, x.shape.length), index * length, length));
  return parts as [Node, Node, Node, Node];
}

/** As 1, 2 becomes 1, 1, 2, 2. */
export function repeatEach(x: Node, axis: number, times: number): Node {
  const apart = g.reshape(x, x.shape.toSpliced(axis + 1, 0, 1));
  return g.reshape(g.broadcast(apart, apart.shape.with(axis + 1, times)), x.shape.with(axis, dim(x, axis) * times));
}

/** A negative amount cuts that many off. */
export function padOrCrop(x: Node, padding: readonly Padding[], filler: Node | number = 0): Node {
  const added = padding.map(([before, after, between]) => [Math.max(0, before), Math.max(0, after), between] as const);
  return padding.reduce(
    (rest, [before, after], axis) => {
      const length = dim(rest, axis) + Math.min(0, before) + Math.min(0, after);
      if (length < 0) throw misfit(`enough to cut ${-before} and ${-after} from axis ${axis}`, x);
      return g.slice(rest, axis, Math.max(0, -before), length);
    },
    g.pad(x, added, filler),
  );
}

/** Padded or cut at the end of its last axis. */
export function withRowLength(x: Node, length: number, filler = 0): Node {
  return padOrCrop(x, x.shape.map((): Padding => [0, 0]).with(-1, [0, length - dim(x, -1)]), filler);
}

/** The value. The run fails, for an index that is out of range, unless all of `holds` is true. */
export function requiringAll(holds: Node, value: Node): Node {
  return g.sizeOf(holds) === 0
    ? value
    : g.requiring("indexInRange", g.reduce("min", g.flatten(holds), [0], false), value);
}

/** Indices that may count from the end, as ones from 0. They are int32 wherever that will do, which suits a TPU. */
export function inRange(indices: Node, length: number): Node {
  const dtype = length < 2 ** 31 ? "int32" : "int64";
  const known = knownNumbers(indices);
  const stray = known?.find((index) => index < -length || index >= length);
  if (stray !== undefined || (length === 0 && !known))
    throw outOfRange(`expected an index into ${length} elements, but got ${stray ?? "some"}`, "Check the indices.");
  if (known)
    return listOf(
      known.map((index) => (index + length) % length),
      dtype,
      indices.shape,
    );
  const signed = indices.dtype === "int32" ? indices : g.cast(indices, "int64");
  const fromStart = g.where(g.lt(signed, 0), g.add(signed, length), signed);
  return requiringAll(g.and(g.le(0, fromStart), g.lt(fromStart, length)), g.cast(fromStart, dtype));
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

/** For each element of `indices`, its own position but on the axis, where the element says. */
export function elementPositions(indices: Node, axis: number): Node[] {
  return indices.shape.map((_, each) => (each === axis ? indices : positions(indices.shape, each)));
}

export function takeAlong(x: Node, indices: Node, axis: number): Node {
  return takeAt(x, elementPositions(indices, axis));
}

/** A loop on the device. `round` is a 0-d int32. */
export function repeat<Values extends Node[]>(
  count: number,
  first: Values,
  renew: (values: Values, round: Node) => Values,
): Values {
  if (count <= 1) return count === 1 ? renew(first, g.constant(0, "int32")) : first;
  const [, ...last] = loop(
    [g.constant(0, "int32"), ...first],
    ([round]) => g.lt(round as Node, count),
    ([round, ...values]) => [g.add(round as Node, 1), ...renew(values as Values, round as Node)],
  );
  return last as Values;
}
