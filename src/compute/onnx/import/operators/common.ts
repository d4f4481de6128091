import { range } from "../../../../common/collections.js";
import { outOfRange } from "../../../array/shape.js";
import { axisOf, dim, misfit } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import { loop } from "../../../graph/control.js";
import { knownNumbers, listOf } from "../../../graph/fold.js";
import { requiringAll } from "../../../graph/indexing.js";
import type { Node, Padding } from "../../../graph/node.js";
import { padOrCrop } from "../../../graph/padding.js";
import type { Operator } from "../../../operators/operator.js";
import * as structure from "../../../operators/structure.js";

// Steps that several of ONNX's operators share.

/** One of the operators that tensors have. */
export function apply<Settings>(operator: Operator<Settings>, operands: Node[], settings?: Settings): Node {
  return operator.lower(operands, settings as Settings) as Node;
}

export function scalar(x: Node): Node {
  if (g.sizeOf(x) === 1) return g.reshape(x, []);
  throw misfit("one element", x);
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

/** Padded or cut at the end of its last axis. */
export function withRowLength(x: Node, length: number, filler = 0): Node {
  return padOrCrop(x, x.shape.map((): Padding => [0, 0]).with(-1, [0, length - dim(x, -1)]), filler);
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
