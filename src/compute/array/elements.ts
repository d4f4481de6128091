import { ChipmuxError, usageError } from "../../common/errors.js";
import { describe } from "./describe.js";
import { arrayTypeOf, type DType, holds, isExotic, isFloat, plainView, type TypedArray } from "./dtype.js";
import { halfBits, isHalf } from "./halves.js";
import { isScalar, type ScalarValue, toElement } from "./scalar.js";
import { outOfRange } from "./shape.js";

// Puts a caller's numbers into the typed array of a dtype.

/** As PyTorch does, this lets a negative integer wrap into an unsigned dtype, and a fraction be cut off. */
export function requireFit(value: ScalarValue, dtype: DType): void {
  if (dtype === "bool" || isFloat(dtype) || typeof value === "boolean") return;
  const count = 256 ** arrayTypeOf(dtype).BYTES_PER_ELEMENT;
  const fits = dtype.startsWith("u")
    ? value < count && (Number.isInteger(Number(value)) ? value > -count : value >= 0)
    : value >= -count / 2 && value < count / 2;
  if (!fits)
    throw outOfRange(`expected a value that ${dtype} can hold, but got ${describe(value)}`, "Use a wider dtype.");
}

/** What the typed array of `dtype` must be given in order to hold `value`. */
export function encode(value: unknown, dtype: DType): number | bigint {
  if (!isScalar(value)) {
    throw usageError(`expected a number, a bigint or a boolean, but got ${describe(value)}`, "Check the data.");
  }
  if (isHalf(dtype)) return halfBits(Number(value), dtype);
  requireFit(value, dtype);
  return toElement(value, dtype);
}

/** A typed array that holds the dtype already, if only as bits, is taken as it is. */
export function encodeAll(values: ArrayLike<unknown>, dtype: DType): TypedArray {
  if (holds(values, dtype) && dtype !== "bool") return plainView(values, dtype);
  if (isExotic(dtype)) {
    const message = `expected the bits of ${dtype} in a Uint8Array, but got ${describe(values)}`;
    throw new ChipmuxError("DTYPE_MISMATCH", message, "Convert the numbers beforehand, or with a Cast in the model.");
  }
  const encoded = new (arrayTypeOf(dtype))(values.length);
  for (let index = 0; index < encoded.length; index++) encoded[index] = encode(values[index], dtype);
  return encoded;
}
