import type { DType } from "./dtype.js";

// float16 and bfloat16, which travel as their bits because Node 20 has a typed array for neither.

const FRACTION_BITS = { float16: 10, bfloat16: 7 };
const SIGN = 0x8000;

export type HalfDType = keyof typeof FRACTION_BITS;

export function isHalf(dtype: DType): dtype is HalfDType {
  return dtype === "float16" || dtype === "bfloat16";
}

/** That of the smallest normal number. */
function leastExponentOf(dtype: HalfDType): number {
  return 2 - 2 ** (14 - FRACTION_BITS[dtype]);
}

/** Those of the nearest value, or of the even one of two. */
export function halfBits(value: number, dtype: HalfDType): number {
  const one = 2 ** FRACTION_BITS[dtype];
  const infinity = SIGN - one;
  if (Number.isNaN(value)) return infinity + one / 2;
  const sign = value < 0 || Object.is(value, -0) ? SIGN : 0;
  const size = Math.min(Math.abs(value), Number.MAX_VALUE);
  const leastExponent = leastExponentOf(dtype);
  const exponent = Math.max(leastExponent, Math.floor(Math.log2(size)));
  // A sum this large has no fraction. A carry out of the significand lands in the exponent, where it belongs.
  const significand = (size / 2 ** exponent) * one + 2 ** 52 - 2 ** 52;
  return sign + Math.min(infinity, (exponent - leastExponent) * one + significand);
}

export function halfValue(bits: number, dtype: HalfDType): number {
  const one = 2 ** FRACTION_BITS[dtype];
  const [sign, size] = [bits < SIGN ? 1 : -1, bits % SIGN];
  if (size >= SIGN - one) return size === SIGN - one ? sign * Number.POSITIVE_INFINITY : Number.NaN;
  const doublings = Math.max(0, Math.floor(size / one) - 1);
  return sign * (size / one - doublings) * 2 ** (doublings + leastExponentOf(dtype));
}
