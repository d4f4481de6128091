import { along, dim, expectShape, misfit, swapLastAxes, wide } from "../graph/axes.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { convolveAlong, convolveTransposedAlong, type Track } from "../graph/windows.js";
import { batched, expectWithin, layer } from "./layer.js";
import { multiply } from "./matrix.js";
import { NUMBERS, requireSameDType, within } from "./operand.js";

// The layers that multiply by weights and add a bias.

/** Each list has an entry for every axis of space. */
interface Convolving {
  stride: readonly number[];
  padding: readonly number[] | "same";
  dilation: readonly number[];
  groups: number;
  outputPadding?: readonly number[];
}

type Weighted = [x: Node, weight: Node, bias?: Node];

function plus(x: Node, bias: Node): Node {
  requireSameDType(x, bias);
  return g.cast(g.add(wide(x), wide(bias)), x.dtype);
}

/** One for each channel. */
export function withBias(x: Node, bias: Node | undefined): Node {
  return bias ? plus(x, along(expectShape(bias, [dim(x, 1)], "a bias"), 1, x.shape.length)) : x;
}

export const linear = layer("linear", ([x, weight, bias]: Weighted) => {
  if (weight.shape.length > 2 || x.shape.at(-1) !== weight.shape.at(-1))
    throw misfit("an input of [..., in] and a weight of [out, in]", x, weight);
  const result = multiply(x, swapLastAxes(weight));
  return bias ? plus(result, expectWithin(bias, result.shape, "a bias")) : result;
});

function tracksOf(x: Node, filters: Node, { stride, padding, dilation, outputPadding }: Convolving): Track[] {
  return filters.shape.slice(2).map((size, axis) => {
    const reach = g.reachOf(size, dilation[axis] as number);
    const [before, after] =
      padding === "same"
        ? [Math.floor((reach - 1) / 2), Math.floor(reach / 2)]
        : [padding[axis] as number, padding[axis] as number];
    return {
      length: dim(x, axis + 2),
      size,
      stride: stride[axis] as number,
      dilation: dilation[axis] as number,
      reach,
      padding: [before, after - (outputPadding?.[axis] ?? 0)],
    };
  });
}

function convolution(name: string, convolve: typeof convolveAlong) {
  return layer(name, ([input, filters, bias]: Weighted, settings: Convolving) => {
    const spaceRank = settings.stride.length;
    within(NUMBERS, input.dtype);
    requireSameDType(input, filters);
    if (filters.shape.length !== spaceRank + 2 || g.sizeOf(filters) === 0)
      throw misfit(`a weight of ${spaceRank + 2} dimensions, none of them empty`, filters);
    return batched(input, spaceRank, (x) => {
      const result = convolve(x, filters, tracksOf(x, filters, settings), settings.groups);
      if (result.shape.includes(0, 2)) throw misfit("an input that the padding leaves something of", input);
      return withBias(result, bias);
    });
  });
}

export const conv = convolution("conv", convolveAlong);
export const convTranspose = convolution("convTranspose", convolveTransposedAlong);
