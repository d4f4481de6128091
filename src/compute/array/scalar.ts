import { arrayTypeOf, bitWidthOf, type DType, isFloat, type TypedArray } from "./dtype.js";
import { isHalf } from "./halves.js";

export type ScalarValue = number | bigint | boolean;

export function isScalar(value: unknown): value is ScalarValue {
  return typeof value === "number" || typeof value === "boolean" || typeof value === "bigint";
}

/** What to store in a typed array of `dtype`, which then wraps or rounds it as a cast would. */
export function toElement(value: ScalarValue, dtype: DType): number | bigint {
  if (dtype === "bool") return Number(value) === 0 ? 0 : 1;
  if (dtype !== "int64" && dtype !== "uint64")
    return Number(typeof value === "bigint" && !isFloat(dtype) ? BigInt.asIntN(32, value) : value);
  return BigInt(typeof value !== "number" ? value : Number.isFinite(value) ? Math.trunc(value) : 0);
}

export function scalarArray(value: ScalarValue, dtype: DType): TypedArray {
  const array = new (arrayTypeOf(dtype))(1);
  array[0] = toElement(value, dtype);
  return array;
}

/** The dtype in which arithmetic on `dtype` is done. Neither PyTorch nor JavaScript has any for 16-bit floats. */
export function widened(dtype: DType): DType {
  return isHalf(dtype) ? "float32" : dtype;
}

export function lowestOf(dtype: DType): number | bigint {
  if (isFloat(dtype)) return Number.NEGATIVE_INFINITY;
  return dtype.startsWith("int") ? -(2n ** BigInt(bitWidthOf(dtype) - 1)) : 0n;
}

export function highestOf(dtype: DType): number | bigint {
  if (isFloat(dtype)) return Number.POSITIVE_INFINITY;
  return dtype === "bool" ? 1n : 2n ** BigInt(bitWidthOf(dtype)) - 1n + BigInt(lowestOf(dtype));
}
