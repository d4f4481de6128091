import { product, range } from "../../common/collections.js";
import { isFloat } from "../array/dtype.js";
import { onlyAlong } from "../array/shape.js";
import * as g from "./build.js";
import type { Node, NodeOf, Padding, Reduction } from "./node.js";

// Primitives in terms of other primitives, at full precision, for a runtime that lacks them.

export function isNaNValue(x: Node): Node {
  return g.ne(x, x);
}

export function signum(x: Node): Node {
  return g.named("step", g.sub(g.cast(g.lt(0, x), x.dtype), g.cast(g.lt(x, 0), x.dtype)), x);
}

/** Unlike the sigmoid kernels of some runtimes, it keeps its relative precision far below 0. */
export function logistic(x: Node): Node {
  return g.named("sigmoid", g.div(1, g.add(g.unary("exp", g.unary("neg", x)), 1)), x);
}

/** GELU's approximation takes the tanh of x times (linear + cubic x²). */
export const GELU = { linear: Math.sqrt(2 / Math.PI), cubic: 0.044715 * Math.sqrt(2 / Math.PI) };

/** What that approximation multiplies x by. */
export function geluGate(x: Node): Node {
  const inner = g.mul(x, g.add(g.mul(g.mul(x, x), GELU.cubic), GELU.linear));
  return g.add(g.mul(g.unary("tanh", inner), 0.5), 0.5);
}

/** The rounding error of 1 + x is the same above and below the line, and so cancels. */
export function log1p(x: Node): Node {
  const u = g.add(x, 1);
  const corrected = g.mul(g.unary("log", u), g.div(x, g.sub(u, 1)));
  return g.where(g.or(g.eq(u, 1), g.eq(u, Number.POSITIVE_INFINITY)), x, corrected);
}

/** Near 0, where subtracting 1 would lose the digits, the rounding error of e^x is cancelled in the same way. */
export function expm1(x: Node): Node {
  const u = g.unary("exp", x);
  const corrected = g.where(g.eq(u, 1), x, g.mul(g.sub(u, 1), g.div(x, g.unary("log", u))));
  return g.where(g.lt(g.unary("abs", x), 1), corrected, g.sub(u, 1));
}

export function tan(x: Node): Node {
  return g.div(g.unary("sin", x), g.unary("cos", x));
}

/** `size` with the sign of `x`, whose zeros are kept as they are. */
function signedLike(x: Node, size: Node): Node {
  return g.where(g.eq(x, 0), x, g.where(g.lt(x, 0), g.unary("neg", size), size));
}

export function tanh(x: Node): Node {
  const decay = expm1(g.mul(g.unary("abs", x), -2));
  return signedLike(x, g.div(decay, g.sub(-2, decay)));
}

/** From `whole` on a float has no fraction, so adding it rounds to even. */
export function round(x: Node): Node {
  const whole = x.dtype === "float64" ? 2 ** 52 : 2 ** 23;
  const size = g.unary("abs", x);
  return g.where(g.lt(size, whole), signedLike(x, g.sub(g.add(size, whole), whole)), x);
}

const TERMS = 14;
/** The step of the trapezoid rule. Its error is about e^(-π²/h²), which at this step is below a double's precision. */
const STEP = 0.5;
/** From here on, erf rounds to 1. */
export const SATURATION = 6;

/** The Taylor series near 0, and elsewhere the trapezoid rule on the integral for erfc. */
export function erf(x: Node): Node {
  const size = g.min(g.unary("abs", x), SATURATION);
  const square = g.mul(size, size);

  const factorial = (n: number): number => (n === 0 ? 1 : n * factorial(n - 1));
  const coefficients = range(TERMS).map((n) => ((-1) ** n * 2) / (Math.sqrt(Math.PI) * factorial(n) * (2 * n + 1)));
  const series = coefficients.reduceRight((rest, term) => g.add(g.mul(rest, square), term), g.constant(0, x.dtype));

  const points = range(TERMS).map((k) => ((k + 1) * STEP) ** 2);
  const total = points.reduce((rest, t) => g.add(rest, g.div(Math.exp(-t), g.add(square, t))), g.div(0.5, square));
  const weight = g.mul(g.mul(size, (2 * STEP) / Math.PI), g.unary("exp", g.unary("neg", square)));
  const pole = g.div(2, g.sub(1, g.unary("exp", g.mul(size, (2 * Math.PI) / STEP))));
  const far = g.sub(1, g.add(g.mul(weight, total), pole));

  return g.where(g.lt(size, 0.5), g.mul(x, series), g.where(g.lt(x, 0), g.unary("neg", far), far));
}

export function softmax(x: Node, axis: number): Node {
  const weights = g.unary("exp", g.sub(x, g.reduce("max", x, [axis], true)));
  return g.div(weights, g.reduce("sum", weights, [axis], true));
}

export function logSoftmax(x: Node, axis: number): Node {
  const shifted = g.sub(x, g.reduce("max", x, [axis], true));
  return g.sub(shifted, g.unary("log", g.reduce("sum", g.unary("exp", shifted), [axis], true)));
}

/** The result keeps the axis, with size 1. */
export function argReduce(fn: "min" | "max", x: Node, axis: number): Node {
  const length = x.shape[axis] as number;
  const indices = g.reshape(g.iota(length), onlyAlong(x.shape, axis));
  // With a NaN, the extreme is NaN and equals nothing.
  const isExtreme = g.or(g.eq(x, g.reduce(fn, x, [axis], true)), isNaNValue(x));
  return g.reduce("min", g.where(isExtreme, indices, length), [axis], true);
}

/** For each element of the mask that is set, how many before it are. */
function ranksOf(mask: Node): Node {
  return g.sub(g.alongAxis("cumsum", g.cast(mask, "int64"), 0), 1);
}

/** Each chosen element goes to its rank, and all the others to one spare place at the end. */
export function compress(source: Node, mask: Node, count: number): Node {
  const places = g.where(mask, ranksOf(mask), count);
  return g.slice(g.scatter(g.filled(0, source.dtype, [count + 1]), places, source), 0, 0, count);
}

export function maskedScatter(target: Node, mask: Node, source: Node): Node {
  const indices = g.min(g.max(ranksOf(mask), 0), g.sizeOf(source) - 1);
  return g.where(mask, g.gather(source, indices), target);
}

export function matmulBySumming(a: Node, b: Node): Node {
  const products = g.mul(g.reshape(a, [...a.shape, 1]), g.reshape(b, b.shape.toSpliced(-2, 0, 1)));
  return g.reduce("sum", products, [products.shape.length - 2], false);
}

export function integerFmod(a: Node, b: Node): Node {
  return g.sub(a, g.mul(g.div(a, b), b));
}

const PAIRWISE = { sum: "add", prod: "mul", min: "min", max: "max" } as const;

/** Folds each axis in half until one element is left. The result keeps the axes, with size 1. */
export function reduceByHalves(fn: Reduction, x: Node, axes: readonly number[]): Node {
  const combine = (a: Node, b: Node) => g.binary(PAIRWISE[fn], a, b);
  const fold = (rest: Node, axis: number): Node => {
    const length = rest.shape[axis] as number;
    if (length === 1) return rest;
    const half = Math.floor(length / 2);
    const folded = fold(combine(g.slice(rest, axis, 0, half), g.slice(rest, axis, half, half)), axis);
    return length % 2 === 0 ? folded : combine(folded, g.slice(rest, axis, length - 1, 1));
  };
  return axes.reduce(fold, x);
}

/** A float32 total stays within about 1e-5 over this many additions. */
export const LONGEST_RUN = 2048;

/**
 * Sums short runs and then their results, since a long float32 total loses what is added to it. An axis that does not
 * divide into runs is summed as float64. The result keeps the axes, with size 1.
 */
export function sumInStages(x: Node, axes: readonly number[]): Node {
  const stage = (rest: Node, axis: number): Node => {
    const length = rest.shape[axis] as number;
    if (length <= LONGEST_RUN) return g.reduce("sum", rest, [axis], true);
    const run = range(LONGEST_RUN + 1).findLast((size) => size > 1 && length % size === 0);
    if (!run) return g.cast(g.reduce("sum", g.cast(rest, "float64"), [axis], true), rest.dtype);
    const runs = g.reshape(rest, rest.shape.toSpliced(axis, 1, length / run, run));
    return stage(g.reduce("sum", runs, [axis + 1], false), axis);
  };
  const isWhole = x.shape.every((size, axis) => size === 1 || axes.includes(axis));
  return isWhole ? g.reshape(stage(g.flatten(x), 0), g.reducedShape(x.shape, axes, true)) : axes.reduceRight(stage, x);
}

/** One axis after another: each element is followed by what goes between, and the ends are joined on. */
export function padByJoining(x: Node, padding: readonly Padding[], filler: Node): Node {
  return padding.reduce((rest, [before, after, between = 0], axis) => {
    const length = rest.shape[axis] as number;
    const fill = (like: Node, along: number, count: number) => g.broadcast(filler, like.shape.with(along, count));
    const apart = g.reshape(rest, rest.shape.toSpliced(axis + 1, 0, 1));
    const followed = g.concat([apart, fill(apart, axis + 1, between)], axis + 1);
    const spaced = g.reshape(followed, rest.shape.with(axis, length * (between + 1)));
    const inner = g.slice(spaced, axis, 0, g.paddedSize(length, [0, 0, between]));
    return g.concat([fill(rest, axis, before), inner, fill(rest, axis, after)], axis);
  }, x);
}

/** One axis after another, since a box is a product of ranges. `combine` gets the elements in row-major order. */
export function windowBySlicing(
  { fn, sizes, strides, dilations, shape, inputs }: NodeOf<"window">,
  combine = (earlier: Node, later: Node) => g.binary(PAIRWISE[fn], earlier, later),
): Node {
  return sizes.reduceRight((rest, size, axis) => {
    const [count, stride, dilation] = [shape[axis], strides[axis], dilations[axis]] as [number, number, number];
    const taps = range(size).map((index) => g.slice(rest, axis, index * dilation, count, stride));
    return taps.reduce((a, b) => combine(a, b));
  }, inputs[0] as Node);
}

/** Lays out what each element of the window meets as a row, and multiplies each group's filters by those. */
export function convolveByMatmul({ strides, dilations, padding, groups, shape, inputs }: NodeOf<"convolve">): Node {
  const [x, filters] = inputs as [Node, Node];
  const [batch, filterCount, ...space] = shape as [number, number, ...number[]];
  const taps = filters.shape
    .slice(2)
    .reduce(
      (parts, size, axis) =>
        parts.flatMap((part) =>
          range(size).map((index) =>
            g.slice(
              part,
              axis + 2,
              index * (dilations[axis] as number),
              space[axis] as number,
              strides[axis] as number,
            ),
          ),
        ),
      [g.pad(x, [[0, 0], [0, 0], ...padding])],
    );
  const rows = g.concat(
    taps.map((each) => g.reshape(each, [batch, x.shape[1] as number, 1, product(space)])),
    2,
  );
  const depth = product(filters.shape.slice(1));
  const byGroup = g.reshape(filters, [groups, filterCount / groups, depth]);
  return g.reshape(g.matmul(byGroup, g.reshape(rows, [batch, groups, depth, product(space)])), shape);
}

/**
 * A runtime saturates a float that is outside a narrow integer's range. PyTorch wraps it, as a cast by way of a wide
 * one does.
 */
export function castsFloatToNarrowInteger({ inputs, dtype }: Node): boolean {
  return isFloat((inputs[0] as Node).dtype) && /int(8|16)/.test(dtype);
}
