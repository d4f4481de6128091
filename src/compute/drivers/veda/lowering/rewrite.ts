import { product, range } from "../../../../common/collections.js";
import { isFloat } from "../../../array/dtype.js";
import * as g from "../../../graph/build.js";
import {
  castsFloatToNarrowInteger,
  erf,
  expm1,
  integerFmod,
  isNaNValue,
  LONGEST_RUN,
  log1p,
  logSoftmax,
  padByJoining,
  reduceByHalves,
  round,
  softmax,
  sumInStages,
  tanh,
  windowBySlicing,
} from "../../../graph/identities.js";
import type { Node, NodeOf } from "../../../graph/node.js";
import { scatterByPadding } from "./scatter.js";
import { lacks } from "./writer.js";

// Makes up for the kernels that veda-tensors lacks, and for where the others fall short of a primitive's definition.

/** Nodes that stand for a kernel as it is, shortcomings and all. */
const bare = new WeakSet<Node>();

function kernel(node: Node): Node {
  bare.add(node);
  return node;
}

/** The same result in terms of other nodes. Undefined if a kernel computes it as it stands. */
export function rewrite(node: Node): Node | undefined {
  if (bare.has(node)) return undefined;
  const [x, y, z] = node.inputs as [Node, Node, Node];
  switch (node.op) {
    case "cast":
      if (node.dtype === "bool") return g.ne(x, 0);
      return castsFloatToNarrowInteger(node) ? g.cast(g.cast(x, "int64"), node.dtype) : undefined;
    case "scatter":
      return node.layout && scatterByPadding(x, node.layout, z);
    case "maskedScatter": {
      // The kernel would read past the end of a short source.
      const [length, shortfall] = [g.sizeOf(z), g.sizeOf(x) - g.sizeOf(z)];
      if (shortfall <= 0) return undefined;
      return g.maskedScatter(x, y, g.concat([z, g.broadcast(g.slice(z, 0, length - 1, 1), [shortfall])], 0));
    }
    case "literal": {
      const elements = [...node.data].map((value) => g.filled(value, node.dtype, [1]));
      return g.reshape(g.concat(elements, 0), node.shape);
    }
    case "pad":
      return padByJoining(x, node.padding, y);
    case "window":
      return windowBySlicing(node);
    case "unary":
      return unary(node, x);
    case "binary":
      return binary(node, x, y);
    case "clamp":
      return extreme("min", z, extreme("max", y, x));
    case "reduce":
      return reduce(node, x);
    case "argReduce":
      return g.reshape(indexOfExtreme(node.fn, asRows(x, [node.axis])), node.shape);
    case "cumsum":
      // PyTorch keeps the running total as a double.
      return x.dtype === "float32"
        ? g.cast(g.alongAxis("cumsum", g.cast(x, "float64"), node.axis), x.dtype)
        : undefined;
    case "softmax":
    case "logSoftmax":
      // The library's own do not subtract the maximum, and so overflow.
      return { softmax, logSoftmax }[node.op](x, node.axis);
    default:
      return undefined;
  }
}

/** The kernel gives its second operand if either is NaN. */
function extreme(fn: "min" | "max", neverNaN: Node | number, x: Node): Node {
  return kernel(g.binary(fn, neverNaN, x));
}

function unary({ fn }: NodeOf<"unary">, x: Node): Node | undefined {
  switch (fn) {
    case "not":
      return g.binary("xor", x, x.dtype === "bool" ? 1 : -1);
    case "relu":
      return extreme("max", 0, x);
    case "ceil":
      // The library's own turns -0.5 into +0.
      return g.unary("neg", g.unary("floor", g.unary("neg", x)));
    case "erf":
      return g.cast(erf(g.cast(x, "float64")), x.dtype);
    // The library's own log1p is log(1 + x).
    case "log1p":
    case "expm1":
    case "round":
    case "tanh":
      return { log1p, expm1, round, tanh }[fn](x);
    default:
      return undefined;
  }
}

function binary({ fn, dtype }: NodeOf<"binary">, a: Node, b: Node): Node | undefined {
  if (fn === "fmod" && isFloat(dtype))
    lacks("the remainder of floats, which floorDivide also needs", "Try x.div(y).floor(), or another device.");
  if (fn === "fmod") return integerFmod(a, b);
  if ((fn === "min" || fn === "max") && isFloat(dtype)) return g.where(isNaNValue(a), a, extreme(fn, a, b));
  if (fn !== "div" || (dtype !== "int32" && dtype !== "int64")) return undefined;
  // Dividing the most negative integer by -1 overflows, which a processor may trap.
  const negates = g.eq(b, -1);
  return g.where(negates, g.unary("neg", a), kernel(g.div(a, g.where(negates, 1, b))));
}

function reduce({ fn, axes, shape }: NodeOf<"reduce">, x: Node): Node | undefined {
  if (fn === "prod") return g.reshape(reduceByHalves(fn, x, axes), shape);
  if (fn !== "sum") return g.reshape(extremeOfRows(fn, asRows(x, axes)), shape);
  if (axes.length !== 1) return g.reshape(g.reduce(fn, asRows(x, axes), [1], false), shape);
  const isLong = x.dtype === "float32" && g.sizeOf(x) > LONGEST_RUN * product(shape);
  return isLong ? g.reshape(sumInStages(x, axes), shape) : undefined;
}

/** A matrix with a row for each result. Along any other axis, the library's maximum of negative floats is wrong. */
function asRows(x: Node, axes: readonly number[]): Node {
  const kept = range(x.shape.length).filter((axis) => !axes.includes(axis));
  const rows = product(kept.map((axis) => x.shape[axis] as number));
  return g.reshape(g.transpose(x, [...kept, ...axes.toSorted((a, b) => a - b)]), [rows, g.sizeOf(x) / rows]);
}

/** The kernel passes over a NaN. */
function extremeOfRows(fn: "min" | "max", rows: Node): Node {
  const found = kernel(g.reduce(fn, rows, [1], false));
  return isFloat(rows.dtype) ? g.where(extremeOfRows("max", isNaNValue(rows)), Number.NaN, found) : found;
}

function indexOfExtreme(fn: "min" | "max", rows: Node): Node {
  const found = kernel(g.argReduce(fn, rows, 1, false));
  if (!isFloat(rows.dtype)) return found;
  const nans = isNaNValue(rows);
  return g.where(extremeOfRows("max", nans), indexOfExtreme("max", nans), found);
}
