import { product, range } from "../../../../common/collections.js";
import type { DType } from "../../../array/dtype.js";
import { lowestOf } from "../../../array/scalar.js";
import { parseShape, type Shape } from "../../../array/shape.js";
import { contiguousLayout } from "../../../array/strides.js";
import * as g from "../../../graph/build.js";
import { listOf } from "../../../graph/fold.js";
import { isNaNValue } from "../../../graph/identities.js";
import type { Node, Padding, Sliding } from "../../../graph/node.js";
import * as binary from "../../../operators/binary.js";
import * as reductions from "../../../operators/reductions.js";
import * as unary from "../../../operators/unary.js";
import { type Attributes, type Definitions, define, MAYBE_NUMBERS, NUMBERS, number, oneOf } from "../definition.js";
import { along, apply, dim, expectShape, flatIndex, misfit, moveAxis, padOrCrop, positions } from "./common.js";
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

/** How a window moves along one axis of space. */
interface Track {
  length: number;
  size: number;
  stride: number;
  dilation: number;
  /** From the window's first element to its last. */
  reach: number;
  padding: Padding;
}

type Placing = Partial<Attributes<typeof SLIDING>>;

function tracksOf(space: Shape, sizes: Shape, { auto_pad, pads = [], strides = [], dilations = [] }: Placing): Track[] {
  if (space.length !== sizes.length) throw misfit(`${sizes.length} axes of space`, { shape: space });
  if ([...sizes, ...strides, ...dilations].some((each) => each < 1))
    throw new Error("a size, stride or dilation is below 1");
  return sizes.map((size, axis) => {
    const [length, stride, dilation] = [space[axis] as number, strides[axis] ?? 1, dilations[axis] ?? 1];
    const reach = (size - 1) * dilation + 1;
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

function inSpace(padding: readonly Padding[]): Padding[] {
  return [[0, 0], [0, 0], ...padding];
}

function slidingOf(tracks: Track[]): Sliding {
  return { strides: tracks.map(({ stride }) => stride), dilations: tracks.map(({ dilation }) => dilation) };
}

export function withBias(x: Node, bias: Node | undefined): Node {
  return bias ? apply(binary.add, [x, along(expectShape(bias, [dim(x, 1)], "a bias"), 1, x.shape.length)]) : x;
}

export function convolve(x: Node, filters: Node, { group, ...placing }: Placing & { group: number }): Node {
  if (dim(x, 1) !== dim(filters, 1) * group)
    throw misfit(`channels that fit the filters in ${group} groups`, x, filters);
  const tracks = tracksOf(x.shape.slice(2), filters.shape.slice(2), placing);
  if (tracks.some(({ length, padding, reach }) => g.paddedSize(length, padding) < reach))
    throw misfit("an input at least as large as the filters", x, filters);
  return g.convolve(x, filters, { ...slidingOf(tracks), padding: tracks.map(({ padding }) => padding), groups: group });
}

const TRANSPOSED = { ...CONVOLUTION, output_padding: MAYBE_NUMBERS, output_shape: MAYBE_NUMBERS };

/** A convolution of the input, spread out by the strides, with the filters mirrored. */
function convolveTransposed(x: Node, filters: Node, attributes: Attributes<typeof TRANSPOSED>): Node {
  const { group, auto_pad, output_padding = [], output_shape } = attributes;
  const [channels, each, ...sizes] = filters.shape as [number, number, ...number[]];
  if (dim(x, 1) !== channels || channels % group !== 0)
    throw misfit(`channels that fit the filters in ${group} groups`, x, filters);
  const tracks = tracksOf(x.shape.slice(2), sizes, attributes);
  const trims = tracks.map(({ length, stride, reach, padding }, axis): Padding => {
    const extra = output_padding[axis] ?? 0;
    const wanted = output_shape?.at(axis - sizes.length) ?? (auto_pad.startsWith("SAME") ? length * stride : undefined);
    const excess = (length - 1) * stride + reach + extra - (wanted ?? 0);
    const [before, after] = wanted === undefined ? padding : excess < 0 ? [0, excess] : halved(excess, auto_pad);
    return [-before, extra - after];
  });
  const byGroup = g.reshape(filters, [group, channels / group, each, ...sizes]);
  const mirrored = g.reverse(
    g.reshape(moveAxis(byGroup, 1, 2), [group * each, channels / group, ...sizes]),
    spaceAxes(x),
  );
  const whole = g.convolve(x, mirrored, {
    ...slidingOf(tracks),
    strides: sizes.map(() => 1),
    padding: tracks.map(({ reach, stride }) => [reach - 1, reach - 1, stride - 1]),
    groups: group,
  });
  return padOrCrop(whole, inSpace(trims));
}

/** The windows of a pooling. With `ceil_mode`, the last may run past the padding, as long as it starts before it. */
class Pool {
  readonly #tracks: Track[];
  readonly #counts: number[];
  readonly #padding: Padding[];

  constructor(x: Node, attributes: Attributes<typeof POOLING>) {
    this.#tracks = tracksOf(x.shape.slice(2), attributes.kernel_shape, attributes);
    this.#counts = this.#tracks.map(({ length, padding, reach, stride }) => {
      const room = (g.paddedSize(length, padding) - reach) / stride;
      const steps =
        attributes.ceil_mode && Math.ceil(room) * stride < length + padding[0] ? Math.ceil(room) : Math.floor(room);
      if (steps < 0) throw misfit("an input at least as large as the window", x);
      return steps + 1;
    });
    this.#padding = this.#tracks.map(({ length, padding: [before], reach, stride }, axis) => [
      before,
      ((this.#counts[axis] as number) - 1) * stride + reach - length - before,
    ]);
  }

  reduce(fn: "sum" | "max", x: Node): Node {
    const { strides, dilations } = slidingOf(this.#tracks);
    const padded = padOrCrop(x, inSpace(this.#padding), g.constant(fn === "max" ? lowestOf(x.dtype) : 0, x.dtype));
    const sizes = this.#tracks.map(({ size }) => size);
    return g.window(fn, padded, [1, 1, ...sizes], { strides: [1, 1, ...strides], dilations: [1, 1, ...dilations] });
  }

  /** How many elements each window has. */
  populations(dtype: DType, countsPadding: boolean): Node {
    const byAxis = this.#tracks.map(({ length, size, stride, dilation, padding: [before, after] }, axis) => {
      const [low, high] = countsPadding ? [0, before + length + after] : [before, before + length];
      const isCounted = (position: number) => position >= low && position < high;
      const counts = range(this.#counts[axis] as number).map(
        (at) => range(size).filter((tap) => isCounted(at * stride + tap * dilation)).length,
      );
      return along(listOf(new Set(counts).size === 1 ? counts.slice(0, 1) : counts, dtype), axis, this.#tracks.length);
    });
    return byAxis.reduce((a, b) => g.mul(a, b));
  }

  /** For each element of the window, what it meets at every position. */
  taps(x: Node, filler: number): Node[] {
    return this.#tracks.reduce(
      (parts, { size, stride, dilation }, axis) =>
        parts.flatMap((part) =>
          range(size).map((tap) => g.slice(part, axis + 2, tap * dilation, this.#counts[axis] as number, stride)),
        ),
      [padOrCrop(x, inSpace(this.#padding), filler)],
    );
  }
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

function spaceAxes({ shape }: Node): number[] {
  return range(shape.length).slice(2);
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
    const pool = new Pool(x, attributes);
    const largest = pool.reduce("max", x);
    return outputCount === 1
      ? largest
      : [largest, g.cast(indicesOfLargest(x, largest, pool, attributes.storage_order === 1), "int64")];
  }),
  AveragePool: mapping({ ...POOLING, count_include_pad: number(0) }, (x, attributes) => {
    const pool = new Pool(x, attributes);
    return g.div(pool.reduce("sum", x), pool.populations(x.dtype, attributes.count_include_pad !== 0));
  }),
  LpPool: mapping({ ...POOLING, p: number(2) }, (x, attributes) =>
    lpNorm(x, attributes.p, (powers) => new Pool(x, attributes).reduce("sum", powers)),
  ),
  GlobalAveragePool: mapping({}, (x) => mean(x, spaceAxes(x), true)),
  GlobalMaxPool: mapping({}, (x) => apply(reductions.amax, [x], [spaceAxes(x), true])),
  GlobalLpPool: mapping({ p: number(2) }, (x, { p }) =>
    lpNorm(x, p, (powers) => g.reduce("sum", powers, spaceAxes(x), true)),
  ),
};
