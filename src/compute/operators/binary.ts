import { ChipmuxError } from "../../common/errors.js";
import { arrayTypeOf, type DType, isFloat } from "../array/dtype.js";
import { widened } from "../array/scalar.js";
import * as g from "../graph/build.js";
import type { BinaryFunction, Node } from "../graph/node.js";
import {
  ANY,
  BITS,
  BOOL,
  convert,
  type Domain,
  FLOATS,
  isNode,
  NUMBERS,
  type Operand,
  orFloat32,
  resultType,
  within,
} from "./operand.js";
import { operator } from "./operator.js";
import { truncate } from "./unary.js";

// Operators on two or more operands, with broadcasting and promotion.

const ON_BOOL: Partial<Record<BinaryFunction, BinaryFunction>> = { add: "or", max: "or", mul: "and", min: "and" };

function apply(fn: BinaryFunction): (a: Node, b: Node) => Node {
  return (a, b) => g.binary(a.dtype === "bool" ? (ON_BOOL[fn] ?? fn) : fn, a, b);
}

/** Computes with every operand rounded to `dtype`, in the working precision. */
function inDType(dtype: DType, operands: Operand[], compute: (...nodes: Node[]) => Node, exact = false): Node {
  const working = operands.map((operand) => g.cast(convert(operand, dtype, { exact }), widened(dtype)));
  return g.cast(compute(...working), dtype);
}

/** PyTorch takes a lone factor or divisor in the working precision, without rounding it to a 16-bit float first. */
function scaling(dtype: DType, [a, b]: [Node, Operand], compute: (a: Node, b: Node) => Node): Node {
  return isLone(b) ? inDType(dtype, [a], (x) => compute(x, convert(b, x.dtype))) : inDType(dtype, [a, b], compute);
}

function isLone(operand: Operand): boolean {
  return !isNode(operand) || g.sizeOf(operand) === 1;
}

function promoting(name: string, domain: Domain, compute: (...nodes: Node[]) => Node, exact = false) {
  return operator(name, "ts", (operands: Operand[]) =>
    inDType(within(domain, resultType(...operands)), operands, compute, exact),
  );
}

function sumOrDifference(fn: "add" | "sub", domain: Domain) {
  return operator(fn, "ts", ([a, b, alpha]: [Node, Operand, Operand?]) => {
    for (const { dtype } of [a, b]) within(domain, dtype);
    const dtype = resultType(a, b);
    if (!alpha) return inDType(dtype, [a, b], apply(fn));
    if (isFloat(alpha.dtype) && !isFloat(dtype)) {
      const message = `expected a whole number as alpha for ${dtype} tensors, but got a fraction`;
      throw new ChipmuxError("DTYPE_MISMATCH", message, 'Convert a tensor with `to("float32")`.');
    }
    return inDType(dtype, [a, b, alpha], (x, y, scale) => apply(fn)(x, apply("mul")(y, scale)));
  });
}

/** Whether a division's remainder has the opposite sign to its divisor, so that flooring differs from truncating. */
function straddlesZero(remainder: Node, divisor: Node): Node {
  return g.and(g.ne(remainder, 0), g.ne(g.lt(remainder, 0), g.lt(divisor, 0)));
}

function flooredRemainder(a: Node, b: Node): Node {
  const remainder = g.binary("fmod", a, b);
  return g.where(straddlesZero(remainder, b), g.add(remainder, b), remainder);
}

/** As in Python, 1 // 0.1 is 9: the quotient comes from the exact remainder, not from the rounded a / b. */
function flooredQuotient(a: Node, b: Node): Node {
  const remainder = g.binary("fmod", a, b);
  const quotient = g.sub(g.div(g.sub(a, remainder), b), g.cast(straddlesZero(remainder, b), a.dtype));
  if (!isFloat(a.dtype)) return quotient;
  const plain = g.div(a, b);
  const signed = g.where(g.eq(quotient, 0), g.mul(plain, 0), g.unary("round", quotient));
  return g.named("step", g.where(g.eq(b, 0), plain, signed), a, b);
}

/** By squaring, because a runtime's own power goes through doubles and loses the low bits. */
function integerPower(base: Node, exponent: Node): Node {
  const { dtype } = base;
  const valueBits = 8 * arrayTypeOf(dtype).BYTES_PER_ELEMENT - (dtype === "uint8" ? 0 : 1);
  const hasBit = (bit: number) => g.ne(g.and(exponent, g.constant(1n << BigInt(bit), dtype)), 0);
  let result = g.where(hasBit(0), base, 1);
  let square = base;
  for (let bit = 1; bit < valueBits; bit++) {
    square = g.mul(square, square);
    result = g.where(hasBit(bit), g.mul(result, square), result);
  }
  return g.where(g.and(g.lt(exponent, 0), g.ne(g.unary("abs", base), 1)), 0, result);
}

function power(base: Node, exponent: Node): Node {
  return isFloat(base.dtype) ? g.binary("pow", base, exponent) : integerPower(base, exponent);
}

function powerByMultiplying(x: Node, exponent: number): Node {
  if (exponent <= 1) return exponent === 1 ? x : g.filled(1, x.dtype, x.shape);
  const rest = powerByMultiplying(g.mul(x, x), Math.floor(exponent / 2));
  return exponent % 2 === 1 ? g.mul(rest, x) : rest;
}

function comparison(name: string, compare: (a: Node, b: Node) => Node) {
  return operator(name, "ts", ([a, b]: [Node, Operand]) => {
    const dtype = resultType(a, b);
    return compare(convert(a, dtype), convert(b, dtype));
  });
}

function logical(name: string, fn: BinaryFunction) {
  return operator(name, "ts", ([a, b]: [Node, Operand]) => g.binary(fn, convert(a, "bool"), convert(b, "bool")));
}

export const add = sumOrDifference("add", ANY);
export const sub = sumOrDifference("sub", NUMBERS);
export const mul = operator("mul", "ts", (operands: [Node, Operand]) =>
  scaling(resultType(...operands), operands, apply("mul")),
);
export const div = operator("div", "ts", (operands: [Node, Operand]) =>
  scaling(orFloat32(resultType(...operands)), operands, g.div),
);
export const truncDivide = operator("div(trunc)", "ts", (operands: [Node, Operand]) => {
  const dtype = within(NUMBERS, resultType(...operands));
  if (!isFloat(dtype)) return inDType(dtype, operands, g.div);
  if (isLone(operands[1])) return scaling(dtype, operands, (a, b) => truncate(g.div(a, b)));
  return inDType(dtype, [inDType(dtype, operands, g.div)], truncate);
});
export const floorDivide = operator("floorDivide", "ts", (operands: [Node, Operand]) =>
  scaling(within(NUMBERS, resultType(...operands)), operands, flooredQuotient),
);
export const fmod = promoting("fmod", NUMBERS, apply("fmod"));
export const remainder = promoting("remainder", NUMBERS, flooredRemainder);
export const minimum = promoting("minimum", ANY, apply("min"));
export const maximum = promoting("maximum", ANY, apply("max"));

export const pow = operator("pow", "ts", ([base, exponent]: [Node, Operand]) => {
  const dtype = resultType(base, exponent);
  if (dtype === "bool" && !isNode(exponent)) return g.or(base, g.not(convert(exponent, dtype)));
  return inDType(within(NUMBERS, dtype), [base, exponent], power, true);
});

/** The exponent is a small whole number from 0. */
export const wholePower = operator("pow(n)", "t", ([x]: [Node], exponent: number) =>
  inDType(x.dtype === "bool" ? "int64" : x.dtype, [x], (base) => powerByMultiplying(base, exponent)),
);

const atLeast = (x: Node, low: Node) => g.named("atLeast", apply("max")(x, low), x, low);
const atMost = (x: Node, high: Node) => g.named("atMost", apply("min")(x, high), x, high);
const clamped = (x: Node, low: Node, high: Node) => g.named("clamped", g.min(g.max(x, low), high), x, low, high);

export const clampMin = promoting("clampMin", ANY, atLeast, true);
export const clampMax = promoting("clampMax", ANY, atMost, true);
export const clamp = promoting("clamp", NUMBERS, clamped, true);

/** For a float tensor and scalar bounds that are not NaN, which one pass can do. */
export const clampFloats = promoting("clamp(scalars)", FLOATS, g.clamp);

export const addcmul = operator("addcmul", "ttts", ([input, first, second, value]: [Node, Node, Node, Operand]) => {
  const dtype = within(NUMBERS, resultType(input, first, second));
  return inDType(dtype, [input, first, second], (x, a, b) =>
    g.add(x, g.mul(g.mul(convert(value, x.dtype, { exact: true }), a), b)),
  );
});

export const addcdiv = operator("addcdiv", "ttts", ([input, first, second, value]: [Node, Node, Node, Operand]) => {
  within(FLOATS, resultType(first, second));
  return inDType(resultType(input, first, second), [input, first, second], (x, a, b) =>
    g.add(x, g.div(g.mul(convert(value, x.dtype), a), b)),
  );
});

export const eq = comparison("eq", g.eq);
export const ne = comparison("ne", g.ne);
export const lt = comparison("lt", g.lt);
export const le = comparison("le", g.le);
export const gt = comparison("gt", (a, b) => g.lt(b, a));
export const ge = comparison("ge", (a, b) => g.le(b, a));

export const logicalAnd = logical("logicalAnd", "and");
export const logicalOr = logical("logicalOr", "or");
export const logicalXor = logical("logicalXor", "xor");
export const bitwiseAnd = promoting("bitwiseAnd", BITS, apply("and"));
export const bitwiseOr = promoting("bitwiseOr", BITS, apply("or"));
export const bitwiseXor = promoting("bitwiseXor", BITS, apply("xor"));

export const where = operator(
  "where",
  "ts",
  ([condition, a, b]: [Node, Operand, Operand], wanted: DType | undefined) => {
    within(BOOL, condition.dtype);
    const dtype = wanted ?? resultType(a, b);
    return g.where(condition, convert(a, dtype, { exact: true }), convert(b, dtype, { exact: true }));
  },
);
