import { product, range } from "../../../common/collections.js";
import { swapLastAxes } from "../axes.js";
import * as g from "../build.js";
import type { Node, NodeOf, Padding } from "../node.js";
import type { Rule } from "./rule.js";

export const matmul: Rule = (_, gradient, [a, b]) => {
  // One matrix that serves a whole batch gets one long product, rather than the sum of many.
  const asRows = (x: Node) =>
    b.shape.length === 2 ? g.reshape(x, [product(x.shape.slice(0, -1)), x.shape.at(-1) as number]) : x;
  return [() => g.matmul(gradient, swapLastAxes(b)), () => g.matmul(swapLastAxes(asRows(a)), asRows(gradient))];
};

export const convolve: Rule<NodeOf<"convolve">> = (node, gradient) => [
  () => towardsInput(node, gradient),
  () => towardsFilters(node, gradient),
];

/** Spreads the gradient out by the strides, and passes the mirrored filters over it. */
function towardsInput({ strides, dilations, padding, groups, inputs }: NodeOf<"convolve">, gradient: Node): Node {
  const [x, filters] = inputs as [Node, Node];
  const [filterCount, depth, ...window] = filters.shape as [number, number, ...number[]];
  const byGroup = g.reshape(filters, [groups, filterCount / groups, depth, ...window]);
  const swapped = g.reshape(swap(byGroup, 1, 2), [groups * depth, filterCount / groups, ...window]);
  const axes = padding.map(([before, , between = 0], axis) => {
    const length = x.shape[axis + 2] as number;
    const spacing = (strides[axis] as number) - 1;
    const low = ((window[axis] as number) - 1) * (dilations[axis] as number) - before;
    const spread = g.paddedSize(gradient.shape[axis + 2] as number, [0, 0, spacing]);
    const high = g.paddedSize(length, [before, 0, between]) - spread;
    const edges: Padding = [Math.max(0, low), Math.max(0, high), spacing];
    return { edges, start: Math.max(0, -low), length, step: between + 1 };
  });
  const mirrored = g.reverse(
    swapped,
    window.map((_, axis) => axis + 2),
  );
  const sliding = { strides: strides.map(() => 1), dilations };
  const full = g.convolve(gradient, mirrored, { ...sliding, padding: axes.map(({ edges }) => edges), groups });
  return axes.reduce((rest, { start, length, step }, axis) => g.slice(rest, axis + 2, start, length, step), full);
}

/** The gradient serves as the filters, and the batch as the channels that are summed over. */
function towardsFilters({ strides, dilations, padding, groups, inputs }: NodeOf<"convolve">, gradient: Node): Node {
  const [x, filters] = inputs as [Node, Node];
  const [batch, channels, ...space] = x.shape as [number, number, ...number[]];
  const byGroup = g.reshape(x, [batch, groups, channels / groups, ...space]);
  const images = g.reshape(swap(byGroup, 0, 2), [channels / groups, groups * batch, ...space]);
  const full = g.convolve(images, swap(gradient, 0, 1), { strides: dilations, dilations: strides, padding, groups });
  return filters.shape.reduce((rest, size, axis) => g.slice(rest, axis, 0, size), swap(full, 0, 1));
}

function swap(x: Node, a: number, b: number): Node {
  return g.transpose(x, range(x.shape.length).with(a, b).with(b, a));
}
