import type { TypedArray } from "./dtype.js";

/** A `Float16Array`, which Node has from 24 on. It is spelled out for projects whose TypeScript lacks it. */
type Float16Values = ArrayBufferView & ArrayLike<number> & { readonly [Symbol.toStringTag]: "Float16Array" };

export type NumericArray = TypedArray | Uint8ClampedArray | Float16Values;

/** Elements with their shape and dtype. onnxruntime-node and Transformers.js call those `dims` and `type`. */
export interface DescribedArray<Data = NumericArray> {
  readonly data: Data;
  readonly shape?: readonly number[];
  readonly dims?: readonly number[];
  readonly dtype?: string;
  readonly type?: string;
}

/** Unchecked, and under our names. */
export function partsOf(given: object): { data: unknown; shape: unknown; dtype: unknown } {
  const { data, dims, shape = dims, type, dtype = type } = given as Record<keyof DescribedArray, unknown>;
  return { data, shape, dtype };
}
