import { product, range } from "../../../../common/collections.js";
import { parseShape, type Shape } from "../../../array/shape.js";
import { contiguousLayout } from "../../../array/strides.js";
import { dim, expectShape, misfit, positions } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import { isNaNValue } from "../../../graph/identities.js";
import { flatIndex } from "../../../graph/indexing.js";
import type { Node, Padding } from "../../../graph/node.js";
import { padOrCrop } from "../../../graph/padding.js";
import {
  convolveAlong,
  convolveTransposedAlong,
  inSpace,
  Pool,
  spaceAxes,
  type Track,
} from "../../../graph/windows.js";
import * as binary from "../../../operators/binary.js";
import { withBias } from "../../../operators/convolution.js";
import * as reductions from "../../../operators/reductions.js";
import * as unary from "../../../operators/unary.js";
import { type Attributes, type Definitions, define, MAYBE_NUMBERS, NUMBERS, number, oneOf } from "../definition.js";
import { apply } from "./common.js";
import { mapping } from "./elementwise.js";
import { mean } from "./reductions.js";

// Convolution and pooling, over arrays of [batch, channels, ...space].

const SLIDING = {
  auto_pad: oneOf("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""),
  kernel_shape: MAYBE_NUMBERS,
  pads: MAYBE_NUMBERS,
  strides: MAYBE_NUMBERS,
  dilations: MAYBE_NUMBERS,
};
export const CONVOLUTION = { ...SLIDING, group: number(1) };
const POOLING = { ...SLIDING, kernel_shape: NUMBERS, ceil_mode: number(0) };

type Placing = Partial<Attributes<typeof SLIDING>>;

function tracksOf(space: Shape, sizes: Shape, { auto_pad, pads = [], strides = [], dilations = [] }: Placing): Track[] {
  if (space.length !== sizes.length) throw misfit(`${sizes.length} axes of space`, { shape: space });
  if ([...sizes, ...strides, ...dilations].some((each) => each < 1))
    throw new Error("a size, stride or dilation is below 1");
  return sizes.map((size, axis) => {
    const [length, stride, dilation] = [space[axis] as number, strides[axis] ?? 1, dilations[axis] ?? 1];
    const reach = g.reachOf(size, dilation);
    const padding: Padding = auto_pad?.startsWith("SAME")
      ? halved(Math.max(0, (Math.ceil(length / stride) - 1) * stride + reach - length), auto_pad)
      : auto_pad === "VALID"
        ? [0, 0]
        : [pads[axis] ?? 0, pads[axis + sizes.length] ?? 0];
    return { length, size, stride, dilation, reach, padding };
  });
}

function halved(total: number, mode: string | undefined): Padding {
  const less = Math.floor(total / 2);
  return mode === "SAME_UPPER" ? [less, total - less] : [total - less, less];
}

export function convolve(x: Node, filters: Node, { group, ...placing }: Placing & { group: number }): Node {
  return convolveAlong(x, filters, tracksOf(x.shape.slice(2), filters.shape.slice(2), placing), group);
}

const TRANSPOSED = { ...CONVOLUTION, output_padding: MAYBE_NUMBERS, output_shape: MAYBE_NUMBERS };

function convolveTransposed(x: Node, filters: Node, attributes: Attributes<typeof TRANSPOSED>): Node {
  const { group, auto_pad, output_padding = [], output_shape } = attributes;
  const sizes = filters.shape.slice(2);
  const tracks = tracksOf(x.shape.slice(2), sizes, attributes).map((track, axis): Track => {
    const { length, stride, reach, padding } = track;
    const extra = output_padding[axis] ?? 0;
    const wanted = output_shape?.at(axis - sizes.length) ?? (auto_pad.startsWith("SAME") ? length * stride : undefined);
    const excess = (length - 1) * stride + reach + extra - (wanted ?? 0);
    const [before, after] = wanted === undefined ? padding : excess < 0 ? [0, excess] : halved(excess, auto_pad);
    return { ...track, padding: [before, after - extra] };
  });
  return convolveTransposedAlong(x, filters, tracks, group);
}

function poolOf(x: Node, attributes: Attributes<typeof POOLING>): Pool {
  return new Pool(x, tracksOf(x.shape.slice(2), attributes.kernel_shape, attributes), attributes.ceil_mode !== 0);
}

/** The index in the whole of `x` of each window's first largest element. */
function indicesOfLargest(x: Node, largest: Node, pool: Pool, isColumnMajor: boolean): Node {
  const order = isColumnMajor ? [0, 1, ...spaceAxes(x).reverse()] : range(x.shape.length);
  const indices = flatIndex(
    order.map((axis) => dim(x, axis)),
    order.map((axis) => positions(x.shape, axis)),
  );
  const values = pool.taps(x, 0);
  return pool.taps(indices, -1).reduceRight((later, index, tap) => {
    const value = values[tap] as Node;
    return g.where(g.and(g.le(0, index), g.or(g.eq(value, largest), isNaNValue(value))), index, later);
  });
}

function lpNorm(x: Node, p: number, add: (powers: Node) => Node): Node {
  return g.binary("pow", add(g.binary("pow", g.unary("abs", x), p)), 1 / p);
}

/** Adds each column of blocks back into the image that it would have been cut from. */
function columnsToImage(x: Node, image: Shape, block: Shape, placing: Placing): Node {
  const tracks = tracksOf(image, block, placing);
  const counts = tracks.map(
    ({ length, padding, reach, stride }) => Math.floor((g.paddedSize(length, padding) - reach) / stride) + 1,
  );
  const [batch, channels] = [dim(x, 0), Math.floor(dim(x, 1) / product(block))];
  const apart = g.reshape(expectShape(x, [batch, channels * product(block), product(counts)], "columns"), [
    batch,
    channels,
    product(block),
    ...counts,
  ]);
  const { strides: blockStrides } = contiguousLayout(block);
  const layers = range(product(block)).map((tap) => {
    const padding = tracks.map(({ length, size, stride, dilation, padding: [before] }, axis): Padding => {
      const start = (Math.floor(tap / (blockStrides[axis] as number)) % size) * dilation - before;
      return [start, length - start - ((counts[axis] as number) - 1) * stride - 1, stride - 1];
    });
    return padOrCrop(g.reshape(g.slice(apart, 2, tap, 1), [batch, channels, ...counts]), inSpace(padding));
  });
  return layers.reduce((a, b) => apply(binary.add, [a, b]));
}

export const WINDOWS: Definitions = {
  Conv: define(CONVOLUTION, ([x, filters, bias]: [Node, Node, Node?], attributes) =>
    withBias(convolve(x, filters, attributes), bias),
  ),
  ConvTranspose: define(TRANSPOSED, ([x, filters, bias]: [Node, Node, Node?], attributes) =>
    withBias(convolveTransposed(x, filters, attributes), bias),
  ),
  CausalConvWithState: define(
    { activation: oneOf("none", "silu", "swish"), dilation: number(1) },
    ([x, filters, bias, past]: [Node, Node, Node?, Node?], { activation, dilation }) => {
      const kept = (dim(filters, 2) - 1) * dilation;
      const all = g.concat([past ?? g.filled(0, x.dtype, x.shape.with(2, kept)), x], 2);
      if (dim(x, 2) === 0) return [x, all];
      const result = withBias(convolve(all, filters, { group: dim(x, 1), dilations: [dilation] }), bias);
      return [activation === "none" ? result : apply(unary.silu, [result]), g.slice(all, 2, dim(x, 2), kept)];
    },
  ),
  Col2Im: define(
    { dilations: MAYBE_NUMBERS, pads: MAYBE_NUMBERS, strides: MAYBE_NUMBERS },
    ([x, image, block], placing, call) =>
      columnsToImage(x, parseShape(call.numbers(image)), parseShape(call.numbers(block)), placing),
  ),

  MaxPool: define({ ...POOLING, storage_order: oneOf(0, 1) }, ([x], attributes, { outputCount }) => {
    const pool = poolOf(x, attributes);
    const largest = pool.reduce("max", x);
    return outputCount === 1
      ? largest
      : [largest, g.cast(indicesOfLargest(x, largest, pool, attributes.storage_order === 1), "int64")];
  }),
  AveragePool: mapping({ ...POOLING, count_include_pad: number(0) }, (x, attributes) => {
    const pool = poolOf(x, attributes);
    return g.div(pool.reduce("sum", x), pool.populations(x.dtype, attributes.count_include_pad !== 0));
  }),
  LpPool: mapping({ ...POOLING, p: number(2) }, (x, attributes) =>
    lpNorm(x, attributes.p, (powers) => poolOf(x, attributes).reduce("sum", powers)),
  ),
  GlobalAveragePool: mapping({}, (x) => mean(x, spaceAxes(x), true)),
  GlobalMaxPool: mapping({}, (x) => apply(reductions.amax, [x], [spaceAxes(x), true])),
  GlobalLpPool: mapping({ p: number(2) }, (x, { p }) =>
    lpNorm(x, p, (powers) => g.reduce("sum", powers, spaceAxes(x), true)),
  ),
};
