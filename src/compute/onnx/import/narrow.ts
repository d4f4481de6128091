import { product, range } from "../../../common/collections.js";
import { arrayLength, bitWidthOf, type DType, isExotic, isFloat } from "../../array/dtype.js";
import { type Shape, type Spec, specOf } from "../../array/shape.js";
import * as g from "../../graph/build.js";
import { listOf } from "../../graph/fold.js";
import { isNaNValue } from "../../graph/identities.js";
import type { Node } from "../../graph/node.js";
import { type AnyArray, Narrow } from "./values.js";

// The dtypes of 8 bits and fewer, converted by ordinary arithmetic, so that a device need know none of them.

interface FloatFormat {
  fractionBits: number;
  bias: number;
  /** The code of the largest number. The next, where there is one, is what an overflow gives. */
  largest: number;
  /** If it is the code of the sign alone, there is no -0. */
  nan: number;
}

const FLOAT_FORMATS: Partial<Record<DType, FloatFormat>> = {
  float8_e4m3fn: { fractionBits: 3, bias: 7, largest: 0x7e, nan: 0x7f },
  float8_e4m3fnuz: { fractionBits: 3, bias: 8, largest: 0x7f, nan: 0x80 },
  float8_e5m2: { fractionBits: 2, bias: 15, largest: 0x7b, nan: 0x7e },
  float8_e5m2fnuz: { fractionBits: 2, bias: 16, largest: 0x7f, nan: 0x80 },
  // It has no NaN, which becomes -0.
  float4_e2m1: { fractionBits: 1, bias: 1, largest: 0x7, nan: 0x8 },
};

export interface Rounding {
  /** A float that is too large becomes the largest, rather than infinity or NaN. */
  saturate?: boolean | number;
  /** For float8_e8m0, which holds only powers of 2. */
  round_mode?: "up" | "down" | "nearest";
}

/** How an array lies in a buffer. */
export function storedSpec(dtype: DType, shape: Shape): Spec {
  return isExotic(dtype) ? specOf("uint8", [arrayLength(dtype, product(shape))]) : specOf(dtype, shape);
}

export function fromStored(stored: Node, dtype: DType, shape: Shape): AnyArray {
  if (!isExotic(dtype)) return stored;
  return new Narrow(dtype, g.reshape(unpack(stored, bitWidthOf(dtype), product(shape)), shape));
}

export function toStored(array: AnyArray): Node {
  if (!(array instanceof Narrow)) return array;
  const { dtype, bits } = array;
  const [width, length] = [bitWidthOf(dtype), arrayLength(dtype, g.sizeOf(bits))];
  const weights = range(8 / width).map((index) => 2 ** (index * width));
  const whole = g.pad(g.flatten(bits), [[0, length * weights.length - g.sizeOf(bits)]]);
  return g.reduce("sum", g.mul(g.reshape(whole, [length, weights.length]), listOf(weights, "uint8")), [1], false);
}

/** The first `count` fields of `width` bits along the last axis of some bytes, from the low bits up. */
export function unpack(bytes: Node, width: number, count: number): Node {
  const rank = bytes.shape.length;
  const apart = g.reshape(bytes, [...bytes.shape, 1]);
  const fields = range(8 / width).map((index) => g.and(g.div(apart, 2 ** (index * width)), 2 ** width - 1));
  const shape = bytes.shape.with(-1, (bytes.shape.at(-1) as number) * fields.length);
  return g.slice(width === 8 ? bytes : g.reshape(g.concat(fields, rank), shape), rank - 1, 0, count);
}

/** As a dtype that holds every value. */
export function decode(array: AnyArray): Node {
  if (!(array instanceof Narrow)) return array;
  const { dtype, bits } = array;
  const half = 2 ** (bitWidthOf(dtype) - 1);
  if (!isFloat(dtype)) return dtype.startsWith("u") ? bits : g.sub(g.cast(g.binary("xor", bits, half), "int8"), half);
  const values = range(2 * half).map((code) => numberOf(code, dtype));
  return g.gather(listOf(values, "float32"), g.cast(bits, "int32"));
}

export function convert(array: AnyArray, dtype: DType, rounding: Rounding = {}): AnyArray {
  if (array.dtype === dtype) return array;
  const x = decode(array);
  if (!isExotic(dtype)) return g.cast(x, dtype);
  const format = FLOAT_FORMATS[dtype];
  const codes = format
    ? encodeFloat(g.cast(x, "float32"), format, 2 ** (bitWidthOf(dtype) - 1), rounding)
    : isFloat(dtype)
      ? encodePower(g.cast(x, "float32"), rounding)
      : g.and(nearestInteger(x), 2 ** bitWidthOf(dtype) - 1);
  return new Narrow(dtype, g.cast(codes, "uint8"));
}

/** Unlike its casts to wider integers, ONNX Runtime's to these round, with a half going away from 0. */
function nearestInteger(x: Node): Node {
  if (!isFloat(x.dtype)) return g.cast(x, "int32");
  const real = g.cast(x, "float32");
  return g.cast(g.add(real, g.where(g.lt(real, 0), g.constant(-0.5, "float32"), 0.5)), "int32");
}

function magnitudeOf(code: number, { fractionBits, bias }: FloatFormat): number {
  const [exponent, fraction] = [code >> fractionBits, (code / 2 ** fractionBits) % 1];
  return exponent === 0 ? fraction * 2 ** (1 - bias) : (1 + fraction) * 2 ** (exponent - bias);
}

function numberOf(code: number, dtype: DType): number {
  const format = FLOAT_FORMATS[dtype];
  if (!format) return code === 0xff ? Number.NaN : 2 ** (code - 127);
  const signBit = 2 ** (bitWidthOf(dtype) - 1);
  const [sign, size] = [code < signBit ? 1 : -1, code % signBit];
  if (dtype === "float8_e5m2" && size === format.largest + 1) return sign * Number.POSITIVE_INFINITY;
  return size > format.largest || (code === 0x80 && format.nan === 0x80)
    ? Number.NaN
    : sign * magnitudeOf(size, format);
}

/** A binary search for the last code whose least input the size reaches. Both are compared as their bits. */
function encodeFloat(x: Node, format: FloatFormat, signBit: number, { saturate = true }: Rounding): Node {
  const highest = format.largest + (saturate || signBit < 0x80 ? 0 : 1);
  const leastInputs = range(2 * signBit).map((code) => {
    const midpoint = Float32Array.of((magnitudeOf(Math.max(0, code - 1), format) + magnitudeOf(code, format)) / 2);
    // A tie goes to the even code.
    return code > highest ? 2 ** 31 - 1 : (new Int32Array(midpoint.buffer)[0] as number) + (code % 2);
  });
  const [bits, table] = [g.bitcast(x, "int32"), listOf(leastInputs, "int32")];
  const size = g.and(bits, 2 ** 31 - 1);
  let code = g.filled(0, "int32", x.shape);
  for (let step = signBit; step >= 1; step /= 2) {
    const higher = g.add(code, step);
    code = g.where(g.le(g.gather(table, higher), size), higher, code);
  }
  const hasSign = format.nan === 0x80 ? g.and(g.lt(bits, 0), g.ne(code, 0)) : g.lt(bits, 0);
  return g.where(isNaNValue(x), format.nan, g.where(hasSign, g.or(code, signBit), code));
}

/** The exponent of a float32 is such a code. */
function encodePower(x: Node, { saturate = true, round_mode = "up" }: Rounding): Node {
  const one = 2 ** 23;
  const size = g.bitcast(g.unary("abs", x), "uint32");
  const code = g.div(g.add(size, { up: one - 1, nearest: one / 2, down: 0 }[round_mode]), one);
  return g.where(isNaNValue(x), 0xff, g.min(code, saturate ? 0xfe : 0xff));
}
