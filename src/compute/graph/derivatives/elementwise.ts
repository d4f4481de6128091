import * as g from "../build.js";
import { GELU, geluGate, logistic, signum } from "../identities.js";
import type { BinaryFunction, Name, Node, NodeOf, UnaryFunction } from "../node.js";
import type { Rule, Share } from "./rule.js";

// Where a function has no derivative, as at a tie or a corner, each rule gives what PyTorch gives.

const neg = (x: Node) => g.unary("neg", x);
const onlyWhere = (condition: Node, gradient: Node) => g.where(condition, gradient, 0);
const exceptWhere = (condition: Node, gradient: Node) => g.where(condition, 0, gradient);

/** A function that is missing here is level wherever it does not jump. `y` is its value. */
const UNARY: Partial<Record<UnaryFunction, (gradient: Node, x: Node, y: Node) => Node>> = {
  abs: (gradient, x) => g.mul(gradient, signum(x)),
  neg,
  relu: (gradient, _, y) => exceptWhere(g.le(y, 0), gradient),
  exp: (gradient, _, y) => g.mul(gradient, y),
  expm1: (gradient, _, y) => g.mul(gradient, g.add(y, 1)),
  log: (gradient, x) => g.div(gradient, x),
  log1p: (gradient, x) => g.div(gradient, g.add(x, 1)),
  sqrt: (gradient, _, y) => g.div(gradient, g.mul(y, 2)),
  reciprocal: (gradient, _, y) => g.mul(neg(gradient), g.mul(y, y)),
  sin: (gradient, x) => g.mul(gradient, g.unary("cos", x)),
  cos: (gradient, x) => g.mul(gradient, neg(g.unary("sin", x))),
  tan: (gradient, _, y) => g.mul(gradient, g.add(g.mul(y, y), 1)),
  atan: (gradient, x) => g.div(gradient, g.add(g.mul(x, x), 1)),
  tanh: (gradient, _, y) => g.mul(gradient, g.sub(1, g.mul(y, y))),
  erf: (gradient, x) => g.mul(gradient, g.mul(g.unary("exp", neg(g.mul(x, x))), 2 / Math.sqrt(Math.PI))),
};

export const unary: Rule<NodeOf<"unary">> = (y, gradient, [x]) => {
  const share = UNARY[y.fn];
  return [share && (() => share(gradient, x, y))];
};

/** Equal operands get half each. */
function sharesOfLarger(gradient: Node, a: Node, b: Node): Share[] {
  const share = (loses: Node) => exceptWhere(loses, g.where(g.eq(a, b), g.mul(gradient, 0.5), gradient));
  return [() => share(g.lt(a, b)), () => share(g.lt(b, a))];
}

export const BINARY: Partial<Record<BinaryFunction, Rule>> = {
  add: (_, gradient) => [() => gradient, () => gradient],
  sub: (_, gradient) => [() => gradient, () => neg(gradient)],
  mul: (_, gradient, [a, b]) => [() => g.mul(gradient, b), () => g.mul(gradient, a)],
  div: (y, gradient, [, b]) => [() => g.div(gradient, b), () => g.mul(neg(gradient), g.div(y, b))],
  fmod: (y, gradient, [a, b]) => [() => gradient, () => g.mul(gradient, g.unary("round", g.div(g.sub(y, a), b)))],
  pow: (y, gradient, [a, b]) => [
    () => exceptWhere(g.eq(b, 0), g.mul(gradient, g.mul(b, g.binary("pow", a, g.sub(b, 1))))),
    () => g.mul(gradient, exceptWhere(g.and(g.eq(a, 0), g.le(0, b)), g.mul(y, g.unary("log", a)))),
  ],
  max: (_, gradient, [a, b]) => sharesOfLarger(gradient, a, b),
  min: (_, gradient, [a, b]) => sharesOfLarger(gradient, b, a),
};

export const where: Rule = (_, gradient, [condition]) => [
  undefined,
  () => onlyWhere(condition, gradient),
  () => exceptWhere(condition, gradient),
];

export const clamp: Rule = (_, gradient, [x, low, high]) => [
  () => onlyWhere(g.and(g.le(low, x), g.le(x, high)), gradient),
  () => onlyWhere(g.and(g.lt(x, low), g.lt(low, high)), gradient),
  () => onlyWhere(g.or(g.lt(high, x), g.lt(high, low)), gradient),
];

export const NAMED: Record<Exclude<Name, "first">, Rule> = {
  variable: (_, gradient) => [() => gradient],
  detached: () => [],
  step: () => [],
  sigmoid: (y, gradient) => [() => g.mul(gradient, g.mul(y, g.sub(1, y)))],
  silu: (_, gradient, [x]) => {
    const gate = logistic(x);
    return [() => g.mul(g.mul(gradient, gate), g.add(g.mul(x, g.sub(1, gate)), 1))];
  },
  // It takes half the passes that the rules of its primitives would, over a transformer's widest tensors.
  geluTanh: (y, gradient, [x]) => {
    const gate = geluGate(x);
    const steepness = g.add(g.mul(g.mul(x, x), 6 * GELU.cubic), 2 * GELU.linear);
    return [() => g.mul(gradient, g.add(g.mul(g.sub(y, g.mul(y, gate)), steepness), gate))];
  },
  atLeast: (_, gradient, [x, low]) => [
    () => onlyWhere(g.le(low, x), gradient),
    () => onlyWhere(g.lt(x, low), gradient),
  ],
  atMost: (_, gradient, [x, high]) => [
    () => onlyWhere(g.le(x, high), gradient),
    () => onlyWhere(g.lt(high, x), gradient),
  ],
  between: (_, gradient, [x, low, high]) => [() => exceptWhere(g.or(g.le(x, low), g.le(high, x)), gradient)],
  clamped: clamp,
};
