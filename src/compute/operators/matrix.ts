import { formatShape } from "../array/describe.js";
import { isFloat } from "../array/dtype.js";
import { shapeMismatch } from "../array/shape.js";
import { wide } from "../graph/axes.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { NUMBERS, requireSameDType, within } from "./operand.js";
import { operator } from "./operator.js";

function refuse(expected: string, a: Node, b: Node): Error {
  const message = `expected ${expected}, but got ${formatShape(a.shape)} and ${formatShape(b.shape)}`;
  return shapeMismatch(message, "Check the order of the operands, or use `transpose` or `unsqueeze`.");
}

/** A vector counts as a row on the left and as a column on the right, and that dimension is dropped again. */
export function multiply(a: Node, b: Node): Node {
  if (a.shape.length === 0 || b.shape.length === 0) throw refuse("at least one dimension on each side", a, b);
  requireSameDType(a, b);
  within(NUMBERS, a.dtype);
  const left = a.shape.length === 1 ? g.reshape(a, [1, ...a.shape]) : a;
  const right = b.shape.length === 1 ? g.reshape(b, [...b.shape, 1]) : b;
  if (left.shape.at(-1) !== right.shape.at(-2)) throw refuse("shapes like [n, k] and [k, m]", a, b);
  if (left !== a && right !== b && isFloat(a.dtype)) {
    // A sum keeps its precision over a long vector, which a matrix kernel does not.
    const products = g.mul(wide(a), wide(b));
    return g.cast(g.reduce("sum", products, [0], false), a.dtype);
  }
  const result = g.matmul(left, right);
  const rows = left === a ? result.shape.slice(-2, -1) : [];
  const columns = right === b ? result.shape.slice(-1) : [];
  return g.reshape(result, [...result.shape.slice(0, -2), ...rows, ...columns]);
}

function ofRank(name: string, rank: number, expected: string) {
  return operator(name, "t", ([a, b]: [Node, Node]) => {
    const fits = a.shape.length === rank && b.shape.length === rank && (rank < 3 || a.shape[0] === b.shape[0]);
    if (!fits) throw refuse(expected, a, b);
    return multiply(a, b);
  });
}

export const matmul = operator("matmul", "t", ([a, b]: [Node, Node]) => multiply(a, b));
export const dot = ofRank("dot", 1, "two vectors");
export const mm = ofRank("mm", 2, "two matrices");
export const bmm = ofRank("bmm", 3, "two equally long batches of matrices");
