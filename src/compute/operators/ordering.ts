import { outOfRange } from "../array/shape.js";
import { dim } from "../graph/axes.js";
import * as g from "../graph/build.js";
import { takeAlong } from "../graph/indexing.js";
import type { Node } from "../graph/node.js";
import { atLeast1d } from "./indexing.js";
import { NUMBERS, within } from "./operand.js";
import { operator } from "./operator.js";

// Operators that sort. Equal elements keep their order, and NaN counts as the largest.

/** Without a count, it takes all the elements. */
export type Order = [axis: number, descending: boolean, count?: number];

function firstInOrder(x: Node, [axis, descending, wanted]: Order): [values: Node, indices: Node] {
  const length = dim(atLeast1d(x), axis);
  const count = wanted ?? length;
  if (count > length) throw outOfRange(`expected k to be at most ${length}, but got ${count}`, "Check the dimension.");
  if (x.shape.length === 0) return [x, g.constant(0, "int64")];
  const indices = g.argSort(x, axis, descending, count);
  return [takeAlong(x, indices, axis), indices];
}

export const sort = operator("sort", "t", ([x]: [Node], order: Order) => firstInOrder(x, order));
export const argsort = operator("argsort", "t", ([x]: [Node], order: Order) => firstInOrder(x, order)[1]);
export const topk = operator("topk", "t", ([x]: [Node], order: Order) => {
  within(NUMBERS, x.dtype);
  return firstInOrder(x, order);
});
