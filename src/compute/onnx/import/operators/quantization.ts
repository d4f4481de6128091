import { product } from "../../../../common/collections.js";
import { type DType, isFloat } from "../../../array/dtype.js";
import { highestOf, lowestOf } from "../../../array/scalar.js";
import type { Shape } from "../../../array/shape.js";
import { along, axisOf, dim, expectShape, misfit, moveAxis, repeatEach } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import { asRows } from "../../../graph/indexing.js";
import type { Node } from "../../../graph/node.js";
import * as binary from "../../../operators/binary.js";
import { withBias } from "../../../operators/convolution.js";
import { type Attributes, type Definitions, define, defineOnValues, MAYBE_DTYPE, number } from "../definition.js";
import { convert, decode } from "../narrow.js";
import type { AnyArray } from "../values.js";
import { apply, scalar } from "./common.js";
import { matmul } from "./matrices.js";
import { runsOf } from "./shapes.js";
import { CONVOLUTION, convolve } from "./windows.js";

/** A sum of this many products of two bytes stays below 2^24. */
const MOST_EXACT_PRODUCTS = 256;

/** A scale or a zero point: one in all, one for each position on the axis, or one for each block of those. */
export function spreadOver(shape: Shape, parameter: Node, axis: number, blockSize = 0): Node {
  if (g.sizeOf(parameter) === 1) return scalar(parameter);
  const [at, length] = [axisOf(axis, shape.length), dim({ shape }, axis)];
  if (blockSize === 0) return along(expectShape(parameter, [length], "a scale or a zero point"), at, shape.length);
  expectShape(parameter, shape.with(at, Math.ceil(length / blockSize)), "a scale or a zero point");
  return g.slice(repeatEach(parameter, at, blockSize), at, 0, length);
}

/** @param steps In units of the scale, from the zero point. */
function toIntegers(steps: Node, zero: Node | undefined, dtype: DType): AnyArray {
  const rounded = g.unary("round", g.cast(steps, "float32"));
  const shifted = zero ? g.add(rounded, g.cast(zero, "float32")) : rounded;
  return convert(g.clamp(shifted, Number(lowestOf(dtype)), Number(highestOf(dtype))), dtype);
}

/** As uint8 over its own range, which is widened to take in 0. Gives the scale and the zero point too. */
export function quantizeDynamically(x: Node): [Node, Node, Node] {
  const extreme = (fn: "min" | "max") => g.binary(fn, g.reduce(fn, g.flatten(x), [0], false), 0);
  const [low, high] = [extreme("min"), extreme("max")];
  const scale = g.where(g.eq(low, high), 1, g.div(g.sub(high, low), 255));
  const zero = toIntegers(g.div(g.unary("neg", low), scale), undefined, "uint8") as Node;
  return [toIntegers(g.div(x, scale), zero, "uint8") as Node, scale, zero];
}

/** As float32. */
function centered(x: Node, zero: Node | undefined): Node {
  return zero ? g.sub(g.cast(x, "float32"), g.cast(zero, "float32")) : g.cast(x, "float32");
}

/**
 * Devices multiply floats many times faster than int32, so each run that float32 can add up exactly is done in those.
 * @param productOf Of the terms from `start` on.
 */
function sumInRuns(length: number, longest: number, productOf: (start: number, count: number) => Node): Node {
  const runs = runsOf(length, longest, Math.max(1, Math.ceil(length / longest)));
  return runs.map((count, index) => g.cast(productOf(index * longest, count), "int32")).reduce((a, b) => g.add(a, b));
}

/** A vector on the left has an entry for each row. One on the right broadcasts as it is. */
function byRow(parameter: Node): Node {
  if (g.sizeOf(parameter) === 1) return scalar(parameter);
  return parameter.shape.length === 1 ? along(parameter, 0, 2) : parameter;
}

export function multiplyIntegers(a: Node, b: Node, zeroOfA: Node | undefined, zeroOfB: Node | undefined): Node {
  const [left, right] = [centered(a, zeroOfA && byRow(zeroOfA)), centered(b, zeroOfB)];
  const [across, down] = [a.shape.length - 1, Math.max(0, b.shape.length - 2)];
  if (dim(a, across) !== dim(b, down)) throw misfit("shapes like [n, k] and [k, m]", a, b);
  return sumInRuns(dim(a, across), MOST_EXACT_PRODUCTS, (start, count) =>
    matmul(g.slice(left, across, start, count), g.slice(right, down, start, count)),
  );
}

function convolveIntegers(
  [x, filters, zeroOfX, zeroOfFilters]: [Node, Node, Node?, Node?],
  attributes: Attributes<typeof CONVOLUTION>,
): Node {
  const input = centered(x, zeroOfX && scalar(zeroOfX));
  const weights = centered(filters, zeroOfFilters && spreadOver(filters.shape, zeroOfFilters, 0));
  const [batch, count, channels] = [dim(x, 0), dim(filters, 0), dim(filters, 1)];
  const runs = Math.ceil(channels / Math.floor(MOST_EXACT_PRODUCTS / product(filters.shape.slice(2))));
  if (runs <= 1) return g.cast(convolve(input, weights, attributes), "int32");
  if (runs > channels || dim(x, 1) !== channels)
    return convolve(g.cast(input, "int32"), g.cast(weights, "int32"), attributes);
  const each = Math.ceil(channels / runs);
  const whole = (y: Node) =>
    g.pad(
      y,
      y.shape.map((_, axis) => [0, axis === 1 ? runs * each - channels : 0]),
    );
  const byRun = moveAxis(g.reshape(whole(weights), weights.shape.toSpliced(1, 1, runs, each)), 1, 0);
  const parts = convolve(whole(input), asRows(byRun, 2), { ...attributes, group: runs });
  return g.reduce("sum", g.cast(g.reshape(parts, [batch, runs, count, ...parts.shape.slice(2)]), "int32"), [1], false);
}

/** From the int32 product of two arrays with these scales, to the scale and the zero point of the result. */
function requantize(total: Node, scales: Node[], zero: Node): AnyArray {
  const [ofA, ofB, ofResult] = scales.map((scale) => g.cast(scale, "float32")) as [Node, Node, Node];
  return toIntegers(
    g.mul(g.cast(total, "float32"), g.div(g.mul(ofA, ofB), scalar(ofResult))),
    scalar(zero),
    zero.dtype,
  );
}

const BLOCKS = { axis: number(1), block_size: number(0), output_dtype: MAYBE_DTYPE };
type Scaled = [x: AnyArray, scale: AnyArray, zero?: AnyArray];
type Quantized = [Node, Node, Node, Node, Node, Node, Node, Node, Node?];

export const QUANTIZATION: Definitions = {
  QuantizeLinear: defineOnValues(
    { ...BLOCKS, saturate: number(1), precision: MAYBE_DTYPE },
    ([x, scale, zero]: Scaled, attributes) => {
      const spread = (parameter: AnyArray) =>
        spreadOver(x.shape, decode(parameter), attributes.axis, attributes.block_size);
      const [divisor, dtype] = [spread(scale), zero?.dtype ?? attributes.output_dtype ?? "uint8"];
      const precision = attributes.precision ?? "float32";
      const steps = apply(binary.div, [g.cast(decode(x), precision), g.cast(divisor, precision)]);
      if (!isFloat(dtype)) return [toIntegers(steps, zero && spread(zero), dtype)];
      return [convert(zero ? g.add(g.cast(steps, "float32"), spread(zero)) : steps, dtype, attributes)];
    },
  ),
  DequantizeLinear: defineOnValues(BLOCKS, ([x, scale, zero]: Scaled, { axis, block_size, output_dtype }) => {
    const spread = (parameter: AnyArray) => g.cast(spreadOver(x.shape, decode(parameter), axis, block_size), "float32");
    const steps = g.cast(decode(x), "float32");
    return [
      g.cast(g.mul(zero ? g.sub(steps, spread(zero)) : steps, spread(scale)), output_dtype ?? decode(scale).dtype),
    ];
  }),
  DynamicQuantizeLinear: define({}, ([x]) => quantizeDynamically(x)),
  MatMulInteger: define({}, ([a, b, zeroOfA, zeroOfB]: [Node, Node, Node?, Node?]) =>
    multiplyIntegers(a, b, zeroOfA, zeroOfB),
  ),
  ConvInteger: define(CONVOLUTION, convolveIntegers),
  QLinearMatMul: define(
    {},
    ([a, scaleOfA, zeroOfA, b, scaleOfB, zeroOfB, scale, zero]: Quantized) =>
      requantize(multiplyIntegers(a, b, zeroOfA, zeroOfB), [byRow(scaleOfA), scaleOfB, scale], zero) as Node,
  ),
  QLinearConv: define(
    CONVOLUTION,
    ([x, scaleOfX, zeroOfX, filters, scaleOfFilters, zeroOfFilters, scale, zero, bias]: Quantized, attributes) => {
      const total = withBias(convolveIntegers([x, filters, zeroOfX, zeroOfFilters], attributes), bias);
      return requantize(total, [scalar(scaleOfX), spreadOver(total.shape, scaleOfFilters, 1), scale], zero) as Node;
    },
  ),
};
