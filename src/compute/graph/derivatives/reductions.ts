import { widened } from "../../array/scalar.js";
import { onlyAlong } from "../../array/shape.js";
import * as g from "../build.js";
import { isNaNValue } from "../identities.js";
import type { Node, NodeOf } from "../node.js";
import type { Rule } from "./rule.js";

type Along = Extract<Node, { op: "cumsum" | "softmax" | "logSoftmax" }>;

/** With size 1 on the axes that it was reduced over. */
function withAxesKept(value: Node, { axes, inputs }: NodeOf<"reduce">): Node {
  return g.reshape(value, g.reducedShape((inputs[0] as Node).shape, axes, true));
}

export const sum: Rule<NodeOf<"reduce">> = (node, gradient, [x]) => [
  () => g.broadcast(withAxesKept(gradient, node), x.shape),
];

/** Equal extremes share the gradient. */
export const extreme: Rule<NodeOf<"reduce">> = (node, gradient, [x]) => {
  const isExtreme = g.cast(g.or(g.eq(x, withAxesKept(node, node)), isNaNValue(x)), widened(x.dtype));
  const count = g.reduce("sum", isExtreme, node.axes, true);
  return [() => g.cast(g.mul(g.div(g.cast(withAxesKept(gradient, node), count.dtype), count), isExtreme), x.dtype)];
};

export const first: Rule = ({ inputs: [value] }, gradient, [x]) => {
  if (value === x) return [() => gradient];
  const reduction = value as NodeOf<"reduce"> & { fn: "min" | "max" };
  const [axis] = reduction.axes as [number];
  const positions = g.reshape(g.iota(x.shape[axis] as number), onlyAlong(x.shape, axis));
  const isFirst = g.eq(positions, g.argReduce(reduction.fn, x, axis, true));
  return [() => g.where(isFirst, withAxesKept(gradient, reduction), 0)];
};

export const cumsum: Rule<Along> = ({ axis }, gradient) => [
  () => g.reverse(g.alongAxis("cumsum", g.reverse(gradient, [axis]), axis), [axis]),
];

export const softmax = inWorkingPrecision((y, gradient, axis) =>
  g.mul(y, g.sub(gradient, g.reduce("sum", g.mul(gradient, y), [axis], true))),
);

export const logSoftmax = inWorkingPrecision((y, gradient, axis) =>
  g.sub(gradient, g.mul(g.unary("exp", y), g.reduce("sum", gradient, [axis], true))),
);

function inWorkingPrecision(share: (y: Node, gradient: Node, axis: number) => Node): Rule<Along> {
  return (node, gradient) => {
    const working = widened(node.dtype);
    return [() => g.cast(share(g.cast(node, working), g.cast(gradient, working), node.axis), node.dtype)];
  };
}
