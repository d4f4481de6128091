import { ChipmuxError } from "../../common/errors.js";
import { listChoices } from "../../common/text.js";
import { describe } from "./describe.js";

/** What holds each dtype in JavaScript. A float that the language lacks is held as its bits. */
const ARRAYS = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int8: Int8Array,
  uint16: Uint16Array,
  int16: Int16Array,
  uint32: Uint32Array,
  int32: Int32Array,
  uint64: BigUint64Array,
  int64: BigInt64Array,
  float16: Uint16Array,
  bfloat16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  float8_e4m3fn: Uint8Array,
  float8_e4m3fnuz: Uint8Array,
  float8_e5m2: Uint8Array,
  float8_e5m2fnuz: Uint8Array,
  float8_e8m0: Uint8Array,
  float4_e2m1: Uint8Array,
  uint4: Uint8Array,
  int4: Uint8Array,
  uint2: Uint8Array,
  int2: Uint8Array,
};

const ELEMENTS_PER_BYTE: Partial<Record<DType, number>> = { float4_e2m1: 2, uint4: 2, int4: 2, uint2: 4, int2: 4 };

export type NumericDType = keyof typeof ARRAYS;
/** An element type. Only a model's inputs and outputs can hold strings. */
export type DType = NumericDType | "string";
export type TypedArray<D extends DType = DType> = (typeof ARRAYS & { string: never })[D]["prototype"];

export const NUMERIC_DTYPES = Object.keys(ARRAYS) as NumericDType[];

/** From the narrowest to the widest. */
export const TENSOR_DTYPES: readonly DType[] = [
  "bool",
  "uint8",
  "int8",
  "int16",
  "int32",
  "int64",
  "float16",
  "bfloat16",
  "float32",
  "float64",
];

export interface ArrayType {
  new (length: number): TypedArray;
  new (buffer: ArrayBufferLike, byteOffset?: number, length?: number): TypedArray;
  readonly BYTES_PER_ELEMENT: number;
  readonly name: string;
}

export function arrayTypeOf(dtype: DType): ArrayType {
  return ARRAYS[dtype as NumericDType] as ArrayType;
}

export function bitWidthOf(dtype: DType): number {
  return byteLengthOf(dtype, 8);
}

/** The length of the typed array that holds `count` elements. */
export function arrayLength(dtype: DType, count: number): number {
  return Math.ceil(count / (ELEMENTS_PER_BYTE[dtype] ?? 1));
}

export function byteLengthOf(dtype: DType, count: number): number {
  return arrayLength(dtype, count) * arrayTypeOf(dtype).BYTES_PER_ELEMENT;
}

const TYPED_ARRAY_PROTOTYPE = Object.getPrototypeOf(Uint8Array.prototype);

/** What V8 says of a typed array, whatever a subclass overrides. */
function intrinsic(array: unknown, property: PropertyKey) {
  return Reflect.get(TYPED_ARRAY_PROTOTYPE, property, array);
}

/** Such as `Float32Array`. Unlike `instanceof`, it is right for a Buffer and for arrays from another realm. */
export function arrayNameOf(value: unknown): string | undefined {
  const name = ArrayBuffer.isView(value) ? intrinsic(value, Symbol.toStringTag) : undefined;
  // A canvas's pixels.
  return name === "Uint8ClampedArray" ? "Uint8Array" : name;
}

/** Whether `value` is a typed array whose bytes can be taken, as they are, for elements of `dtype`. */
export function holds(value: unknown, dtype: DType): value is TypedArray {
  const name = arrayNameOf(value);
  return name === "Float16Array" ? dtype === "float16" : dtype !== "string" && name === arrayTypeOf(dtype).name;
}

/** An array of our own over a caller's memory, which is safe to hand to C for as long as it keeps its length. */
export function plainView(array: TypedArray, dtype: DType): TypedArray {
  const Type = arrayTypeOf(dtype);
  const length = intrinsic(array, "length");
  return length === 0 ? new Type(0) : new Type(intrinsic(array, "buffer"), intrinsic(array, "byteOffset"), length);
}

export function isTypedArray(value: unknown): value is TypedArray {
  return arrayNameOf(value) !== undefined;
}

export function bytesOf(array: TypedArray): Uint8Array {
  // A detached array has no length, and its buffer refuses new views.
  return array.length === 0 ? new Uint8Array() : new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
}

/** The same memory as unsigned integers, since a NaN that passes through JavaScript may come out as another. */
export function bitsOf({ buffer, byteOffset, length, BYTES_PER_ELEMENT }: TypedArray): TypedArray {
  return new (arrayTypeOf(`uint${8 * BYTES_PER_ELEMENT}` as DType))(buffer, byteOffset, length);
}

export function isFloat(dtype: DType): boolean {
  return dtype.includes("float");
}

/** A float of under 16 bits, or an integer of under 8. Only a model can convert it. */
export function isExotic(dtype: DType): boolean {
  return dtype.startsWith("float8") || dtype in ELEMENTS_PER_BYTE;
}

/** @param subject What is to have the dtype, such as `a tensor on cpu:0`. */
export function parseDType<D extends DType>(given: unknown, allowed: readonly D[], subject: string): D {
  const name = typeof given === "string" ? given.trim().toLowerCase() : undefined;
  const dtype = allowed.find((candidate) => candidate === name);
  if (dtype) return dtype;
  const message = `${subject} cannot have the dtype ${describe(given)}`;
  throw new ChipmuxError("UNSUPPORTED", message, `Use ${listChoices(allowed)}.`);
}
