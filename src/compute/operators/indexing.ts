import { highestOf } from "../array/scalar.js";
import { outOfRange, parseIndex } from "../array/shape.js";
import { dim, expectShape, misfit, positions, wide } from "../graph/axes.js";
import * as g from "../graph/build.js";
import { elementPositions, putAt, requiringAll, takeAt } from "../graph/indexing.js";
import type { Node, Reduction } from "../graph/node.js";
import { layer } from "./layer.js";
import { convert, INDICES, isNode, type Operand, requireSameDType, within } from "./operand.js";
import { operator } from "./operator.js";

// Operators that read or write where a tensor of indices says.

/** The run fails unless each is from 0 and below `length`. They are clamped too, since the runtime goes on to use them. */
export function checkedIndices(indices: Node, length: number): Node {
  within(INDICES, indices.dtype);
  if (length === 0 && g.sizeOf(indices) > 0)
    throw outOfRange("expected no indices into a dimension that is empty, but got some", "Check the shapes.");
  const last = Math.min(length - 1, Number(highestOf(indices.dtype)));
  const clamped = g.min(g.max(indices, 0), last);
  // A TPU is faster with int32.
  return requiringAll(g.eq(clamped, indices), g.cast(clamped, last < 2 ** 31 ? "int32" : "int64"));
}

/** PyTorch indexes a 0-d tensor as a vector of one element. */
export function atLeast1d(x: Node): Node {
  return x.shape.length === 0 ? g.flatten(x) : x;
}

function listedIndices(indices: Node, x: Node, axis: number): Node {
  if (indices.shape.length > 1) throw misfit("a vector of indices", indices);
  return checkedIndices(g.flatten(indices), dim(atLeast1d(x), axis));
}

function checkedPositions(indices: Node, x: Node, axis: number): Node[] {
  const [{ shape }, whole] = [atLeast1d(indices), atLeast1d(x)];
  if (shape.length !== whole.shape.length || shape.some((size, each) => each !== axis && size > dim(whole, each)))
    throw misfit(`indices with the tensor's dimensions, and no larger except in dimension ${axis}`, indices, x);
  return elementPositions(checkedIndices(atLeast1d(indices), dim(whole, axis)), axis);
}

/** One for each index: a scalar, or the leading corner of a tensor. */
function scatteredValues(source: Operand, x: Node, { shape }: Node): Node {
  if (!isNode(source)) return g.broadcast(convert(source, x.dtype, { exact: true }), shape);
  requireSameDType(x, source);
  const whole = atLeast1d(source);
  if (shape.length !== whole.shape.length || shape.some((size, axis) => size > dim(whole, axis)))
    throw misfit("a source that is at least as large as the indices", source, { shape });
  return shape.reduce((rest, size, axis) => g.slice(rest, axis, 0, size), whole);
}

function slicesFor(source: Node, x: Node, axis: number, indices: Node): Node {
  requireSameDType(x, source);
  return expectShape(atLeast1d(source), atLeast1d(x).shape.with(axis, g.sizeOf(indices)), "a source");
}

function additionOf({ dtype }: Node): Reduction {
  return dtype === "bool" ? "max" : "sum";
}

export const indexSelect = operator("indexSelect", "t", ([x, indices]: [Node, Node], axis: number) => {
  const picked = g.gather(atLeast1d(x), listedIndices(indices, x, axis), axis);
  return x.shape.length === 0 ? g.reshape(expectShape(picked, [1], "indices"), []) : picked;
});

export const indexCopy = operator("indexCopy", "t", ([x, indices, source]: [Node, Node, Node], axis: number) => {
  const places = listedIndices(indices, x, axis);
  return g.reshape(g.scatter(atLeast1d(x), places, slicesFor(source, x, axis, places), { axis }), x.shape);
});

export const indexAdd = operator(
  "indexAdd",
  "ttts",
  ([x, indices, source, alpha]: [Node, Node, Node, Operand?], axis: number) => {
    const places = listedIndices(indices, x, axis);
    const slices = wide(slicesFor(source, x, axis, places));
    const scale = x.dtype === "bool" ? g.and : g.mul;
    const terms = alpha ? scale(slices, convert(alpha, slices.dtype, { exact: true })) : slices;
    const sums = g.scatter(wide(atLeast1d(x)), places, terms, { axis, combine: additionOf(x) });
    return g.reshape(g.cast(sums, x.dtype), x.shape);
  },
);

export const gather = operator("gather", "t", ([x, indices]: [Node, Node], axis: number) => {
  if (g.sizeOf(indices) === 0) return g.filled(0, x.dtype, indices.shape);
  return g.reshape(takeAt(atLeast1d(x), checkedPositions(indices, x, axis)), indices.shape);
});

function scattering(name: string, kinds: string, put: (x: Node, places: Node[], values: Node) => Node) {
  return operator(name, kinds, ([x, indices, source]: [Node, Node, Operand], axis: number) => {
    if (g.sizeOf(indices) === 0) return x;
    const places = checkedPositions(indices, x, axis);
    return g.reshape(put(atLeast1d(x), places, scatteredValues(source, x, atLeast1d(indices))), x.shape);
  });
}

export const scatter = scattering("scatter", "tts", putAt);
export const scatterAdd = scattering("scatterAdd", "t", (x, places, values) =>
  g.cast(putAt(wide(x), places, wide(values), additionOf(x)), x.dtype),
);

export const embedding = layer(
  "embedding",
  ([indices, table]: [Node, Node], { paddingIdx }: { paddingIdx?: number }) => {
    if (table.shape.length !== 2) throw misfit("the indices, and then a weight of 2 dimensions", indices, table);
    const places = checkedIndices(indices, dim(table, 0));
    const rows = g.gather(table, places);
    if (paddingIdx === undefined) return rows;
    const isPadding = g.eq(places, parseIndex(paddingIdx, dim(table, 0), "a paddingIdx"));
    return g.where(g.reshape(isPadding, [...places.shape, 1]), g.detach(rows), rows);
  },
);

export const oneHot = layer("oneHot", ([labels]: [Node], { numClasses }: { numClasses: number }) => {
  const checked = g.reshape(checkedIndices(labels, numClasses), [...labels.shape, 1]);
  return g.cast(g.eq(checked, positions([numClasses], 0, checked.dtype)), "int64");
});
