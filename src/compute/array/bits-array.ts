import { ChipmuxError } from "../../common/errors.js";
import { arrayNameOf, type DType, type TypedArray } from "./dtype.js";
import { encodeAll } from "./elements.js";

/**
 * Makes `set` and `fill` safe on an array that holds floats as their bits. Left alone, they would cut each float to an integer and
 * store that as a bit pattern. The array keeps its class, so that it still compares equal to a plain one.
 */
export function guardBits(array: TypedArray, dtype: DType): TypedArray {
  const { set, fill, subarray } = Object.getPrototypeOf(array);
  const method = (value: unknown) => ({ value, writable: true, configurable: true });
  return Object.defineProperties(array, {
    set: method((source: ArrayLike<number>, offset?: number) => set.call(array, asBits(source, dtype), offset)),
    fill: method((value: number, ...bounds: number[]) => fill.call(array, asBits([value], dtype)[0], ...bounds)),
    subarray: method((...bounds: number[]) => guardBits(subarray.apply(array, bounds), dtype)),
  });
}

function asBits(source: ArrayLike<number>, dtype: DType): ArrayLike<unknown> {
  if (arrayNameOf(source)?.startsWith("Float")) return encodeAll(source, dtype);
  if (!Array.isArray(source) || source.every((value) => Number.isInteger(value) && value >= 0)) return source;
  const message = `expected bit patterns for the data of ${dtype} memory, but got a fraction or a negative number`;
  throw new ChipmuxError("DTYPE_MISMATCH", message, "Store numbers with `memory.set(values)`.");
}
