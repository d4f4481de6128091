import * as v from "valibot";
import { range } from "../../../../common/collections.js";
import { bitWidthOf, type DType, isExotic, isFloat } from "../../../array/dtype.js";
import { widened } from "../../../array/scalar.js";
import { broadcastShapes } from "../../../array/shape.js";
import { wide } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import { knownNumbers, listOf } from "../../../graph/fold.js";
import { isNaNValue } from "../../../graph/identities.js";
import type { Node } from "../../../graph/node.js";
import * as binary from "../../../operators/binary.js";
import { requireSameDType } from "../../../operators/operand.js";
import type { Operator } from "../../../operators/operator.js";
import * as unary from "../../../operators/unary.js";
import {
  type Attributes,
  type Definition,
  type Definitions,
  DTYPE,
  define,
  defineOnValues,
  MAYBE_NUMBER,
  number,
  oneOf,
} from "../definition.js";
import { convert, decode } from "../narrow.js";
import { type AnyArray, bitsOrNode, Narrow } from "../values.js";
import { apply, scalar } from "./common.js";

const INFINITY = Number.POSITIVE_INFINITY;
/** Up to this, a power is a few multiplications. */
const MOST_WHOLE_EXPONENT = 16;

/** ONNX never promotes, so every operand has one dtype. */
function like(operator: Operator): Definition {
  return define({}, (inputs) => applyToAll(operator, inputs));
}

function applyToAll(operator: Operator, [first, ...others]: Node[]): Node {
  for (const other of others) requireSameDType(first as Node, other);
  return others.length === 0
    ? apply(operator, [first as Node])
    : others.reduce((a, b) => apply(operator, [a, b]), first as Node);
}

function ofAnyNumber(operator: Operator): Definition {
  return define({}, (inputs) => (inputs.length === 1 ? inputs[0] : applyToAll(operator, inputs)));
}

/** A function of one array, with its arithmetic in at least 32 bits. */
export function mapping<Entries extends v.ObjectEntries>(
  attributes: Entries,
  compute: (x: Node, attributes: Attributes<Entries>) => Node,
): Definition {
  return define(attributes, ([x], given) => g.cast(compute(wide(x), given), x.dtype));
}

const sqrt = (x: Node) => g.unary("sqrt", x);
const atan = (x: Node) => g.unary("atan", x);
const log1p = (x: Node) => g.unary("log1p", x);
const expm1 = (x: Node) => g.unary("expm1", x);

/** For a function that is odd, from its values at 0 and above. */
function odd(compute: (size: Node) => Node): (x: Node) => Node {
  return (x) => g.where(g.eq(x, 0), x, g.mul(apply(unary.sign, [x]), compute(g.unary("abs", x))));
}

/** Half of e^x, without an overflow before the halving. */
function halfExp(x: Node): Node {
  const root = g.unary("exp", g.mul(x, 0.5));
  return g.mul(g.mul(root, 0.5), root);
}

/** From here on, 1 is lost beside the square of x, even in float64. */
const HUGE = 2 ** 28;

function inverseHyperbolic(x: Node, near: Node): Node {
  return g.where(g.lt(HUGE, x), g.add(g.unary("log", x), Math.LN2), log1p(near));
}

/** In at least 32 bits. */
export function sumOf(terms: (Node | undefined)[]): Node {
  return terms.flatMap((term) => (term ? wide(term) : [])).reduce((a, b) => apply(binary.add, [a, b]));
}

export function swish(x: Node, alpha: number): Node {
  return g.mul(x, apply(unary.sigmoid, [g.mul(x, alpha)]));
}

export function gelu(x: Node, approximate: "none" | "tanh"): Node {
  return apply(approximate === "tanh" ? unary.geluTanh : unary.gelu, [x]);
}

export function elu(x: Node, alpha: number): Node {
  return apply(unary.elu, [x, g.constant(alpha, x.dtype)]);
}

export function hardSigmoid(x: Node, alpha: number, beta: number): Node {
  return g.clamp(g.add(g.mul(x, alpha), beta), 0, 1);
}

export function thresholdedRelu(x: Node, alpha: number): Node {
  return g.where(g.lt(alpha, x), x, 0);
}

export function softplus(x: Node): Node {
  return g.add(g.max(x, 0), log1p(g.unary("exp", g.unary("neg", g.unary("abs", x)))));
}

export function softsign(x: Node): Node {
  return g.div(x, g.add(g.unary("abs", x), 1));
}

function power([base, exponent]: [Node, Node]): Node {
  const [known = -1, ...more] = knownNumbers(exponent) ?? [];
  const isSmall = more.length === 0 && Number.isInteger(known) && known >= 0 && known <= MOST_WHOLE_EXPONENT;
  if (isSmall) return g.broadcast(apply(binary.wholePower, [base], known), broadcastShapes(base.shape, exponent.shape));
  if (isFloat(base.dtype) && !isFloat(exponent.dtype)) {
    // As a float, a large exponent would no longer be odd.
    const size = apply(binary.pow, [g.unary("abs", wide(base)), g.cast(exponent, widened(base.dtype))]);
    return g.cast(g.where(g.and(g.lt(base, 0), g.eq(g.and(exponent, 1), 1)), g.unary("neg", size), size), base.dtype);
  }
  // An integer base with a fraction as its exponent is raised as a double.
  const dtype = isFloat(base.dtype) || !isFloat(exponent.dtype) ? widened(base.dtype) : "float64";
  return g.cast(apply(binary.pow, [g.cast(base, dtype), g.cast(exponent, dtype)]), base.dtype);
}

/** A shift by the width or more, or by less than 0, leaves none of the bits. */
function shift(x: Node, count: Node, direction: "LEFT" | "RIGHT"): Node {
  const width = bitWidthOf(x.dtype);
  const unsigned = `uint${width}` as DType;
  const isWithin = g.lt(g.cast(count, unsigned), width);
  const powers = listOf(
    range(width).map((bit) => 1n << BigInt(bit)),
    unsigned,
  );
  const factor = g.gather(powers, g.cast(g.where(isWithin, count, 0), "int32"));
  const moved = (bits: Node) =>
    g.cast(
      g.where(isWithin, g.binary(direction === "LEFT" ? "mul" : "div", g.cast(bits, unsigned), factor), 0),
      x.dtype,
    );
  return direction === "LEFT" || x.dtype === unsigned
    ? moved(x)
    : g.where(g.lt(x, 0), g.not(moved(g.not(x))), moved(x));
}

/** What `Clip` has for a bound that is left out. */
const LARGEST_FINITE: Partial<Record<DType, number>> = {
  float16: 65504,
  bfloat16: (2 - 2 ** -7) * 2 ** 127,
  float32: (2 - 2 ** -23) * 2 ** 127,
  float64: Number.MAX_VALUE,
};

const ROUNDING = { saturate: number(1), round_mode: oneOf("up", "down", "nearest") };
const APPROXIMATE = { approximate: oneOf("none", "tanh") };

export const ELEMENTWISE: Definitions = {
  Abs: like(unary.abs),
  BitwiseNot: like(unary.bitwiseNot),
  Ceil: like(unary.ceil),
  Cos: like(unary.cos),
  Erf: like(unary.erf),
  Exp: like(unary.exp),
  Expm1: like(unary.expm1),
  Floor: like(unary.floor),
  HardSwish: like(unary.hardswish),
  IsNaN: like(unary.isnan),
  Log: like(unary.log),
  Log1p: like(unary.log1p),
  Mish: like(unary.mish),
  Neg: like(unary.neg),
  Not: like(unary.logicalNot),
  Reciprocal: like(unary.reciprocal),
  Relu: like(unary.relu),
  Round: like(unary.round),
  Sigmoid: like(unary.sigmoid),
  Sin: like(unary.sin),
  Sqrt: like(unary.sqrt),
  Tan: like(unary.tan),
  Tanh: like(unary.tanh),
  Sign: mapping({}, (x) => g.where(isNaNValue(x), x, apply(unary.sign, [x]))),

  Atan: mapping({}, atan),
  Asin: mapping({}, (x) => atan(g.div(x, sqrt(g.mul(g.sub(1, x), g.add(1, x)))))),
  Acos: mapping({}, (x) => g.mul(atan(sqrt(g.div(g.sub(1, x), g.add(1, x)))), 2)),
  Cosh: mapping({}, (x) => g.add(halfExp(x), halfExp(g.unary("neg", x)))),
  Sinh: mapping(
    {},
    odd((x) => g.mul(halfExp(x), g.unary("neg", expm1(g.mul(x, -2))))),
  ),
  Asinh: mapping(
    {},
    odd((x) => inverseHyperbolic(x, g.add(x, g.div(g.mul(x, x), g.add(sqrt(g.add(g.mul(x, x), 1)), 1))))),
  ),
  Acosh: mapping({}, (x) => inverseHyperbolic(x, g.add(g.sub(x, 1), g.mul(sqrt(g.sub(x, 1)), sqrt(g.add(x, 1)))))),
  Atanh: mapping({}, (x) => g.mul(g.sub(log1p(x), log1p(g.unary("neg", x))), 0.5)),

  Celu: mapping({ alpha: number(1) }, (x, { alpha }) =>
    g.add(g.max(x, 0), g.min(g.mul(expm1(g.div(x, alpha)), alpha), 0)),
  ),
  Elu: mapping({ alpha: number(1) }, (x, { alpha }) => elu(x, alpha)),
  Selu: mapping({ alpha: number(1.6732632423543772), gamma: number(1.0507009873554805) }, (x, { alpha, gamma }) =>
    g.mul(elu(x, alpha), gamma),
  ),
  Gelu: mapping(APPROXIMATE, (x, { approximate }) => gelu(x, approximate)),
  HardSigmoid: mapping({ alpha: number(0.2), beta: number(0.5) }, (x, { alpha, beta }) => hardSigmoid(x, alpha, beta)),
  LeakyRelu: mapping({ alpha: number(0.01) }, (x, { alpha }) =>
    apply(unary.leakyRelu, [x, g.constant(alpha, x.dtype)]),
  ),
  Shrink: mapping({ bias: number(0), lambd: number(0.5) }, (x, { bias, lambd }) => {
    const real = isFloat(x.dtype) ? x : g.cast(x, "float64");
    return g.where(g.lt(real, -lambd), g.add(real, bias), g.where(g.lt(lambd, real), g.sub(real, bias), 0));
  }),
  Softplus: mapping({}, softplus),
  Softsign: mapping({}, softsign),
  Swish: mapping({ alpha: number(1) }, (x, { alpha }) => swish(x, alpha)),
  ThresholdedRelu: mapping({ alpha: number(1) }, (x, { alpha }) => thresholdedRelu(x, alpha)),
  PRelu: define({}, ([x, slope]) => g.where(g.lt(x, 0), apply(binary.mul, [x, slope]), x)),
  GeGLU: define(APPROXIMATE, ([a, b], { approximate }) => g.cast(g.mul(gelu(wide(a), approximate), wide(b)), a.dtype)),
  SwiGLU: define({ alpha: number(1) }, ([a, b], { alpha }) => g.cast(g.mul(swish(wide(a), alpha), wide(b)), a.dtype)),

  Add: like(binary.add),
  Sub: like(binary.sub),
  Mul: like(binary.mul),
  Div: define({}, ([a, b]) => applyToAll(isFloat(a.dtype) ? binary.div : binary.truncDivide, [a, b])),
  Mod: define({ fmod: number(0) }, (inputs, { fmod }) => applyToAll(fmod ? binary.fmod : binary.remainder, inputs)),
  Pow: define({}, power),
  And: like(binary.logicalAnd),
  Or: like(binary.logicalOr),
  Xor: like(binary.logicalXor),
  BitwiseAnd: like(binary.bitwiseAnd),
  BitwiseOr: like(binary.bitwiseOr),
  BitwiseXor: like(binary.bitwiseXor),
  BitShift: define({ direction: v.picklist(["LEFT", "RIGHT"]) }, ([x, count], { direction }) =>
    shift(x, count, direction),
  ),
  Equal: like(binary.eq),
  Greater: like(binary.gt),
  GreaterOrEqual: like(binary.ge),
  Less: like(binary.lt),
  LessOrEqual: like(binary.le),
  Max: ofAnyNumber(binary.maximum),
  Min: ofAnyNumber(binary.minimum),
  Sum: define({}, (inputs) => g.cast(sumOf(inputs), inputs[0].dtype)),
  Mean: define({}, (inputs) => g.cast(g.div(sumOf(inputs), inputs.length), inputs[0].dtype)),
  Where: define({}, (inputs) => apply(binary.where, inputs)),

  Clip: define({ min: MAYBE_NUMBER, max: MAYBE_NUMBER }, ([x, low, high]: [Node, Node?, Node?], { min, max }) => {
    const largest = LARGEST_FINITE[x.dtype];
    const [from, to] = [low ? scalar(low) : (min ?? (largest && -largest)), high ? scalar(high) : (max ?? largest)];
    const raised = from === undefined ? x : g.max(x, from);
    return to === undefined ? raised : g.min(raised, to);
  }),
  IsInf: defineOnValues(
    { detect_negative: number(1), detect_positive: number(1) },
    ([array]: [AnyArray], { detect_negative, detect_positive }) => {
      const x = decode(array);
      return [g.or(g.and(g.eq(x, -INFINITY), detect_negative), g.and(g.eq(x, INFINITY), detect_positive))];
    },
  ),

  Cast: defineOnValues({ to: DTYPE, ...ROUNDING }, ([x]: [AnyArray], { to, ...rounding }) => [
    convert(x, to, rounding),
  ]),
  CastLike: defineOnValues(ROUNDING, ([x, other]: [AnyArray, AnyArray], rounding) => [
    convert(x, other.dtype, rounding),
  ]),
  BitCast: defineOnValues({ to: DTYPE }, ([x]: [AnyArray], { to }) => {
    if (bitWidthOf(x.dtype) !== bitWidthOf(to)) throw new Error(`${x.dtype} and ${to} differ in width`);
    if (isExotic(to)) return [new Narrow(to, g.cast(bitsOrNode(x), "uint8"))];
    return [isFloat(x.dtype) || isFloat(to) ? g.bitcast(bitsOrNode(x), to) : g.cast(bitsOrNode(x), to)];
  }),
};
