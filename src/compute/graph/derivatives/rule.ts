import { range } from "../../../common/collections.js";
import type { Shape } from "../../array/shape.js";
import { wide } from "../axes.js";
import * as g from "../build.js";
import type { Node } from "../node.js";

/**
 * From the gradient of a node, makes that of one of its operands. It is called only if that is needed, and may leave the
 * axes along which the operand was broadcast. A missing one stands for zeros.
 */
export type Share = (() => Node) | undefined;

/** A share for each operand. Rules are written in primitives, so that their results have derivatives too. */
export type Rule<Of extends Node = Node> = (node: Of, gradient: Node, operands: [Node, Node, Node]) => Share[];

export function zerosLike({ dtype, shape }: Node): Node {
  return g.filled(0, dtype, shape);
}

/** Undoes a broadcast from `shape`. */
export function sumTo(gradient: Node, shape: Shape): Node {
  const added = gradient.shape.length - shape.length;
  const axes = range(gradient.shape.length).filter((axis) => gradient.shape[axis] !== (shape[axis - added] ?? 1));
  if (axes.length === 0) return g.reshape(gradient, shape);
  const total = g.reduce("sum", wide(gradient), axes, true);
  return g.cast(g.reshape(total, shape), gradient.dtype);
}
