import { sum } from "../../../common/collections.js";
import { isSwapOfLastAxes, swapLastAxes, wide } from "../axes.js";
import * as g from "../build.js";
import type { Node, NodeOf, Padding } from "../node.js";
import { type Rule, zerosLike } from "./rule.js";

// Each element of the gradient goes back to where its element came from.

export const transpose: Rule<NodeOf<"transpose">> = (node, gradient) => {
  const [a, b] = gradient.inputs as [Node, Node];
  // A runtime multiplies transposed matrices as they lie, but would have to copy the product.
  if (gradient.op === "matmul" && isSwapOfLastAxes(node)) return [() => g.matmul(swapLastAxes(b), swapLastAxes(a))];
  const inverse = node.axes.map((_, axis) => node.axes.indexOf(axis));
  return [() => g.transpose(gradient, inverse)];
};

export const slice: Rule<NodeOf<"slice">> = ({ axis, start, step, shape }, gradient, [x]) => {
  const after = (x.shape[axis] as number) - g.paddedSize(shape[axis] as number, [start, 0, step - 1]);
  const padding = shape.map((_, each): Padding => (each === axis ? [start, after, step - 1] : [0, 0]));
  return [() => g.pad(gradient, padding)];
};

export const sliceAt: Rule<NodeOf<"sliceAt">> = ({ axis }, gradient, [x, start]) => [
  () => g.updateAt(zerosLike(x), axis, start, gradient),
];

export const updateAt: Rule<NodeOf<"updateAt">> = ({ axis }, gradient, [, values, start]) => [
  () => g.updateAt(gradient, axis, start, zerosLike(values)),
  () => g.sliceAt(gradient, axis, start, values.shape[axis] as number),
];

export const concat: Rule<NodeOf<"concat">> = ({ axis, inputs }, gradient) => {
  const lengths = inputs.map(({ shape }) => shape[axis] as number);
  return lengths.map((length, index) => () => g.slice(gradient, axis, sum(lengths.slice(0, index)), length));
};

export const pad: Rule<NodeOf<"pad">> = ({ padding }, gradient, [x]) => [
  () =>
    padding.reduce(
      (rest, [before, , between = 0], axis) => g.slice(rest, axis, before, x.shape[axis] as number, between + 1),
      gradient,
    ),
  () => g.where(g.pad(g.filled(false, "bool", x.shape), padding, g.constant(true, "bool")), gradient, 0),
];

/** An index may repeat so often that a 16-bit total would stop growing. */
export const gather: Rule<NodeOf<"gather">> = ({ axis }, gradient, [{ dtype, shape }, indices]) => {
  const values = wide(g.reshape(gradient, shape.with(axis, g.sizeOf(indices))));
  const zeros = g.filled(0, values.dtype, shape);
  return [() => g.cast(g.scatter(zeros, g.flatten(indices), values, { axis, combine: "sum" }), dtype)];
};

/** For one that replaces or adds. */
export const scatter: Rule<NodeOf<"scatter">> = ({ axis, combine, layout }, gradient, [, indices, values]) => [
  () => (combine ? gradient : g.scatter(gradient, indices, zerosLike(values), { axis, layout })),
  undefined,
  () => g.gather(gradient, indices, axis),
];
