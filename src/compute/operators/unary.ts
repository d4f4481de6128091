import { isFloat } from "../array/dtype.js";
import { widened } from "../array/scalar.js";
import * as g from "../graph/build.js";
import { geluGate, isNaNValue, logistic, signum } from "../graph/identities.js";
import type { Node, UnaryFunction } from "../graph/node.js";
import { ANY, BITS, convert, type Domain, FLOATS, NUMBERS, type Operand, orFloat32, within } from "./operand.js";
import { operator } from "./operator.js";

const INFINITY = Number.POSITIVE_INFINITY;
/** From here on, even as a double, mish(x) is x. */
const MISH_LINEAR_FROM = 40;

/** Keeps the dtype. Further operands are parameters, such as a slope. */
function elementwise(name: string, domain: Domain, compute: (x: Node, ...parameters: Node[]) => Node) {
  return operator(name, "ts", ([x, ...parameters]: [Node, ...Operand[]]) => {
    const working = widened(within(domain, x.dtype));
    return g.cast(compute(g.cast(x, working), ...parameters.map((each) => convert(each, working))), x.dtype);
  });
}

/** Takes bool and integers as float32. */
function real(name: string, compute: (x: Node) => Node = (x) => g.unary(name as UnaryFunction, x)) {
  return operator(name, "t", ([x]: [Node]) => {
    const dtype = orFloat32(x.dtype);
    return g.cast(compute(g.cast(x, widened(dtype))), dtype);
  });
}

function rounding(name: string, round: (x: Node) => Node = (x) => g.unary(name as UnaryFunction, x)) {
  return elementwise(name, NUMBERS, (x) => (isFloat(x.dtype) ? round(x) : x));
}

function floatTest(name: string, ofIntegers: boolean, test: (x: Node) => Node) {
  return operator(name, "t", ([x]: [Node]) => (isFloat(x.dtype) ? test(x) : g.filled(ofIntegers, "bool", x.shape)));
}

export function truncate(x: Node): Node {
  return g.where(g.lt(0, x), g.unary("floor", x), g.unary("ceil", x));
}

function signOf(x: Node): Node {
  return x.dtype === "bool" ? x : signum(x);
}

function between(x: Node, low: number, high: number): Node {
  const bounds = [low, high].map((bound) => g.constant(bound, x.dtype)) as [Node, Node];
  return isFloat(x.dtype) ? g.named("between", g.clamp(x, ...bounds), x, ...bounds) : g.min(g.max(x, low), high);
}

/** An overflow makes a derivative NaN, even in a value that is not used. */
function tamed(x: Node, most: number): Node {
  return g.clamp(x, -INFINITY, most);
}

function softplusOf(x: Node): Node {
  return g.unary("log1p", g.unary("exp", x));
}

export const abs = elementwise("abs", NUMBERS, (x) => g.unary("abs", x));
export const neg = elementwise("neg", NUMBERS, (x) => g.unary("neg", x));
export const sign = elementwise("sign", ANY, signOf);
export const bitwiseNot = elementwise("bitwiseNot", BITS, g.not);
export const logicalNot = operator("logicalNot", "t", ([x]: [Node]) => g.not(g.cast(x, "bool")));

export const ceil = rounding("ceil");
export const floor = rounding("floor");
export const round = rounding("round");
export const roundFine = elementwise("round(fine)", FLOATS, (x, scale) =>
  g.div(g.unary("round", g.mul(x, scale)), scale),
);
export const roundCoarse = elementwise("round(coarse)", FLOATS, (x, scale) =>
  g.mul(g.unary("round", g.div(x, scale)), scale),
);
export const trunc = rounding("trunc", truncate);

export const exp = real("exp");
export const expm1 = real("expm1");
export const log = real("log");
export const log1p = real("log1p");
export const log2 = real("log2", (x) => g.mul(g.unary("log", x), Math.LOG2E));
export const log10 = real("log10", (x) => g.mul(g.unary("log", x), Math.LOG10E));
export const sqrt = real("sqrt");
export const rsqrt = real("rsqrt", (x) => g.unary("reciprocal", g.unary("sqrt", x)));
export const reciprocal = real("reciprocal");
export const sin = real("sin");
export const cos = real("cos");
export const tan = real("tan");
export const tanh = real("tanh");
export const erf = real("erf");
export const sigmoid = real("sigmoid", logistic);

export const isnan = floatTest("isnan", false, isNaNValue);
export const isinf = floatTest("isinf", false, (x) => g.eq(g.unary("abs", x), INFINITY));
export const isfinite = floatTest("isfinite", true, (x) => g.lt(g.unary("abs", x), INFINITY));

export const relu = elementwise("relu", NUMBERS, (x) => g.unary("relu", x));
export const relu6 = elementwise("relu6", NUMBERS, (x) => between(x, 0, 6));
export const leakyRelu = elementwise("leakyRelu", FLOATS, (x, slope) => g.where(g.lt(0, x), x, g.mul(x, slope)));
export const elu = elementwise("elu", FLOATS, (x, alpha) =>
  g.where(g.lt(0, x), x, g.mul(g.unary("expm1", tamed(x, 0)), alpha)),
);
export const silu = elementwise("silu", FLOATS, (x) =>
  g.named("silu", g.div(x, g.add(g.unary("exp", g.unary("neg", x)), 1)), x),
);
export const mish = elementwise("mish", FLOATS, (x) =>
  g.mul(x, g.unary("tanh", softplusOf(tamed(x, MISH_LINEAR_FROM)))),
);
export const hardsigmoid = elementwise("hardsigmoid", FLOATS, (x) => g.div(between(g.add(x, 3), 0, 6), 6));
export const hardswish = elementwise("hardswish", FLOATS, (x) => g.div(g.mul(x, between(g.add(x, 3), 0, 6)), 6));

export const softplus = elementwise("softplus", FLOATS, (x, beta, threshold) => {
  const scaled = g.mul(x, beta);
  const isLinear = g.lt(threshold, scaled);
  return g.where(isLinear, x, g.div(softplusOf(g.where(isLinear, 0, scaled)), beta));
});

export const gelu = elementwise("gelu", FLOATS, (x) =>
  g.mul(g.mul(x, 0.5), g.add(g.unary("erf", g.mul(x, Math.SQRT1_2)), 1)),
);

export const geluTanh = elementwise("gelu(tanh)", FLOATS, (x) => g.named("geluTanh", g.mul(x, geluGate(x)), x));
