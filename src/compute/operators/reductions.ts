import { product } from "../../common/collections.js";
import { formatShape } from "../array/describe.js";
import { type DType, isFloat } from "../array/dtype.js";
import { widened } from "../array/scalar.js";
import { shapeMismatch } from "../array/shape.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { FLOATS, NUMBERS, orFloat32, within } from "./operand.js";
import { operator } from "./operator.js";

/** `dtype` is what the input is converted to first. `parameter` is a norm's order or a variance's correction. */
export type Over = [axes: readonly number[], keepDims: boolean, dtype?: DType, parameter?: number];
export type Along = [axis: number, dtype?: DType];

type Reducer = (x: Node, axes: readonly number[], keepDims: boolean, parameter: number) => Node;

function reduction(name: string, resultTypeOf: (dtype: DType) => DType, reduce: Reducer) {
  return operator(name, "t", ([x]: [Node], [axes, keepDims, wanted, parameter = 0]: Over) => {
    const dtype = resultTypeOf(wanted ?? x.dtype);
    const working = g.cast(g.cast(x, wanted ?? dtype), widened(dtype));
    return g.cast(reduce(working, axes, keepDims, parameter), wanted ?? dtype);
  });
}

const accumulated = (dtype: DType) => (isFloat(dtype) ? dtype : "int64");
const floating = (dtype: DType) => within(FLOATS, dtype);

export function countOver({ shape }: Node, axes: readonly number[]): number {
  return product(axes.map((axis) => shape[axis] ?? 1));
}

function requireElements(x: Node, axes: readonly number[]): Node {
  if (countOver(x, axes) > 0) return x;
  const message = `expected at least one element to choose from, but got the shape ${formatShape(x.shape)}`;
  throw shapeMismatch(message, "Reduce over a dimension that is not empty.");
}

const total: Reducer = (x, axes, keepDims) => g.reduce("sum", x, axes, keepDims);

export function average(x: Node, axes: readonly number[], keepDims: boolean): Node {
  return g.div(g.reduce("sum", x, axes, keepDims), countOver(x, axes));
}

export function logSumExp(x: Node, axes: readonly number[], keepDims: boolean): Node {
  const shape = g.reducedShape(x.shape, axes, keepDims);
  if (g.sizeOf(x) === 0) return g.filled(Number.NEGATIVE_INFINITY, x.dtype, shape);
  const largest = g.reduce("max", g.detach(x), axes, true);
  const shift = g.where(g.lt(g.unary("abs", largest), Number.POSITIVE_INFINITY), largest, 0);
  return g.reshape(g.add(g.unary("log", g.reduce("sum", g.unary("exp", g.sub(x, shift)), axes, true)), shift), shape);
}

/** A function that is 0 at 0 and infinitely steep there. PyTorch takes that slope for 0. */
function levelAtZero(x: Node, steep: (x: Node) => Node): Node {
  const isZero = g.eq(x, 0);
  return g.where(isZero, 0, steep(g.where(isZero, 1, x)));
}

function root(x: Node): Node {
  return levelAtZero(x, (positive) => g.unary("sqrt", positive));
}

function power(x: Node, exponent: number): Node {
  const raise = (base: Node) => g.binary("pow", base, exponent);
  return exponent > 0 && exponent < 1 ? levelAtZero(x, raise) : raise(x);
}

const variance: Reducer = (x, axes, keepDims, correction) => {
  const deviation = g.sub(x, average(x, axes, true));
  const squares = g.reduce("sum", g.mul(deviation, deviation), axes, keepDims);
  return g.div(squares, Math.max(0, countOver(x, axes) - correction));
};

export const pNorm: Reducer = (x, axes, keepDims, p) => {
  const add = (terms: Node) => g.reduce("sum", terms, axes, keepDims);
  if (p === 2) return root(add(g.mul(x, x)));
  if (p === 0) return add(g.named("step", g.cast(g.ne(x, 0), x.dtype), x));
  const magnitude = g.unary("abs", x);
  if (p === 1) return add(magnitude);
  if (p < 0 || !Number.isFinite(p)) requireElements(x, axes);
  if (!Number.isFinite(p)) return g.reduce(p > 0 ? "max" : "min", magnitude, axes, keepDims);
  return power(add(power(magnitude, p)), 1 / p);
};

function extreme(name: string, fn: "min" | "max") {
  return operator(name, "t", ([x]: [Node], [axes, keepDims]: Over) =>
    g.reduce(fn, requireElements(x, axes), axes, keepDims),
  );
}

function extremeWithIndex(fn: "min" | "max") {
  return operator(`${fn}(dim)`, "t", ([x]: [Node], [axes, keepDims]: Over) => [
    g.named("first", g.reduce(fn, requireElements(x, axes), axes, keepDims), x),
    g.argReduce(fn, x, axes[0] as number, keepDims),
  ]);
}

/** Over several axes, which must be all of them, the index is into the flattened tensor. */
function indexOfExtreme(fn: "min" | "max") {
  return operator(`arg${fn}`, "t", ([x]: [Node], [axes, keepDims]: Over) => {
    within(NUMBERS, requireElements(x, axes).dtype);
    if (axes.length === 1) return g.argReduce(fn, x, axes[0] as number, keepDims);
    return g.reshape(g.argReduce(fn, g.flatten(x), 0, false), g.reducedShape(x.shape, axes, keepDims));
  });
}

function quantifier(name: string, fn: "min" | "max") {
  return operator(name, "t", ([x]: [Node], [axes, keepDims]: Over) => {
    const ofNothing = g.filled(fn === "min", "bool", g.reducedShape(x.shape, axes, keepDims));
    const result = g.sizeOf(x) === 0 ? ofNothing : g.reduce(fn, g.cast(x, "bool"), axes, keepDims);
    // PyTorch keeps this one dtype, from before it had bool.
    return g.cast(result, x.dtype === "uint8" ? "uint8" : "bool");
  });
}

function scan(op: "cumsum" | "softmax" | "logSoftmax", resultTypeOf: (dtype: DType) => DType) {
  return operator(op, "t", ([x]: [Node], [axis, wanted]: Along) => {
    const dtype = resultTypeOf(wanted ?? x.dtype);
    return g.cast(g.alongAxis(op, g.cast(g.cast(x, wanted ?? dtype), dtype), axis), wanted ?? dtype);
  });
}

export const sum = reduction("sum", accumulated, total);
export const prod = reduction("prod", accumulated, (x, axes, keepDims) => g.reduce("prod", x, axes, keepDims));
export const mean = reduction("mean", floating, average);
export const logsumexp = reduction("logsumexp", orFloat32, logSumExp);
export const norm = reduction("norm", floating, pNorm);
export const varianceOf = reduction("var", floating, variance);
export const std = reduction("std", floating, (...args) => root(variance(...args)));

export const amin = extreme("amin", "min");
export const amax = extreme("amax", "max");
export const minWithIndex = extremeWithIndex("min");
export const maxWithIndex = extremeWithIndex("max");
export const argmin = indexOfExtreme("min");
export const argmax = indexOfExtreme("max");
export const all = quantifier("all", "min");
export const any = quantifier("any", "max");

export const cumsum = scan("cumsum", accumulated);
export const softmax = scan("softmax", floating);
export const logSoftmax = scan("logSoftmax", floating);
