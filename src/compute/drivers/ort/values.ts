import { product, range } from "../../../common/collections.js";
import { ChipmuxError } from "../../../common/errors.js";
import { koffi, libc } from "../../../host/native.js";
import { byteLengthOf, type DType } from "../../array/dtype.js";
import { newUnclearedArray } from "../../array/memory.js";
import { type Shape, type Spec, specOf } from "../../array/shape.js";
import type { HostArray, ModelValue } from "../../array/values.js";
import { encodeOnnx } from "../../onnx/encode.js";
import { ELEMENT_TYPES } from "../../onnx/schema.js";
import { MEMCPY } from "../host-memory.js";
import type { Ort, Pointer } from "./api.js";
import type { PendingCopy } from "./copies.js";
import type { Owned } from "./owned.js";
import { createPlainSession, runWithoutInputs } from "./session.js";

// Turns JavaScript values into OrtValues and back.

export const ONNX_TYPES = { tensor: 1, sequence: 2, map: 3, optional: 6 };

/** The C API numbers its last three types differently from ONNX's file format. */
const TYPE_CODES: Record<DType, number> = { ...ELEMENT_TYPES, uint2: 24, int2: 25, float8_e8m0: 26 };
const DTYPES = new Map(Object.entries(TYPE_CODES).map(([dtype, code]) => [code, dtype as DType]));

/** Reused, because handing a new small typed array to C makes V8 move it out of its heap first. */
const scratch = new BigInt64Array(64);

function dimensions(shape: Shape): BigInt64Array {
  for (let axis = 0; axis < shape.length; axis++) scratch[axis] = BigInt(shape[axis] as number);
  return shape.length <= scratch.length ? scratch : BigInt64Array.from(shape, BigInt);
}

/** An OrtValue over memory that must outlive its use. */
export function wrapMemory(ort: Ort, address: Pointer, { dtype, shape }: Pick<Spec, "dtype" | "shape">): Pointer {
  const create = ort.api.CreateTensorWithDataAsOrtValue;
  const byteLength = byteLengthOf(dtype, product(shape));
  return ort.get(create, ort.cpuMemory, address, byteLength, dimensions(shape), shape.length, TYPE_CODES[dtype]);
}

export function wrapValue(ort: Ort, value: NonNullable<ModelValue>, dtype: DType, owned: Owned): Pointer {
  if (value instanceof Map) throw unsupported("a map as an input");
  if (Array.isArray(value)) {
    if (value.length === 0) return owned.add(emptySequence(ort, dtype));
    const items = BigUint64Array.from(value, (item) => wrapValue(ort, item as HostArray, dtype, owned));
    return owned.add(ort.get(ort.api.CreateValue, items, items.length, ONNX_TYPES.sequence));
  }
  const { data, shape } = value;
  if (!Array.isArray(data)) return owned.add(wrapMemory(ort, koffi().address(data), value));

  const type = [dimensions(shape), shape.length, TYPE_CODES.string];
  const strings = owned.add(ort.get(ort.api.CreateTensorAsOrtValue, ort.allocator, ...type));
  for (const [index, text] of data.entries()) {
    const bytes = Buffer.from(text);
    libc(MEMCPY)(
      ort.get(ort.api.GetResizedStringTensorElementBuffer, strings, index, bytes.length),
      bytes,
      bytes.length,
    );
  }
  return strings;
}

/** `CreateValue` needs at least one element, so a model has to make this. */
function emptySequence(ort: Ort, dtype: DType): Pointer {
  const nodes = [{ op: "SequenceEmpty", inputs: [], output: "list", attributes: { dtype: ELEMENT_TYPES[dtype] } }];
  const session = createPlainSession(ort, encodeOnnx({ inputs: [], outputs: [{ name: "list" }], nodes }));
  try {
    return runWithoutInputs(ort, session, "list");
  } finally {
    ort.api.ReleaseSession(session);
  }
}

/** The typed arrays in the result are filled once `copies` have been made, and `owned` must live until then. */
export function readValue(ort: Ort, value: Pointer, owned: Owned, copies: PendingCopy[]): ModelValue {
  const { api } = ort;
  if (!value || !ort.count(api.HasValue, value)) return null;
  const type = ort.count(api.GetValueType, value);
  if (type === ONNX_TYPES.tensor) return readTensor(ort, value, copies);

  const readParts = (partCopies: PendingCopy[]) =>
    range(ort.count(api.GetValueCount, value)).map((index) => {
      const part = owned.add(ort.get(api.GetValue, value, index, ort.allocator));
      return readValue(ort, part, owned, partCopies);
    });
  if (type === ONNX_TYPES.sequence) return readParts(copies);
  const immediate: PendingCopy[] = [];
  const [keys, values] = readParts(immediate) as [HostArray<string[]>, HostArray];
  for (const copy of immediate) libc(MEMCPY)(...copy);
  return new Map(Array.from(keys.data, (key, index) => [key, values.data[index]]));
}

export function specOfValue(ort: Ort, tensor: Pointer): Spec {
  const info = ort.get(ort.api.GetTensorTypeAndShape, tensor);
  const { dtype, shape } = readTensorType(ort, info);
  ort.api.ReleaseTensorTypeAndShapeInfo(info);
  return specOf(dtype, shape);
}

function readTensor(ort: Ort, value: Pointer, copies: PendingCopy[]): ModelValue {
  const spec = specOfValue(ort, value);
  const [dtype, shape] = [spec.dtype, [...spec.shape]];
  if (dtype === "string") return { data: range(spec.size).map((index) => readString(ort, value, index)), dtype, shape };
  const data = newUnclearedArray(spec);
  if (spec.size > 0) copies.push([data, ort.get(ort.api.GetTensorMutableData, value), data.byteLength]);
  return { data, dtype, shape };
}

function readString(ort: Ort, value: Pointer, index: number): string {
  const bytes = Buffer.alloc(ort.count(ort.api.GetStringTensorElementLength, value, index));
  ort.check(ort.api.GetStringTensorElement(value, bytes.length, index, bytes));
  return bytes.toString();
}

export function readTensorType(ort: Ort, info: Pointer): { dtype: DType; shape: number[] } {
  const code = ort.count(ort.api.GetTensorElementType, info);
  const dtype = DTYPES.get(code);
  if (!dtype) throw unsupported(`ONNX's element type ${code}`);
  const sizes = new BigInt64Array(ort.count(ort.api.GetDimensionsCount, info));
  ort.check(ort.api.GetDimensions(info, sizes, sizes.length));
  return { dtype, shape: Array.from(sizes, (size) => Math.max(-1, Number(size))) };
}

export function unsupported(what: string): ChipmuxError {
  const fix = "Export the model with plain, real-valued tensors as its inputs and outputs.";
  return new ChipmuxError("UNSUPPORTED", `${what} cannot be passed to or from ONNX Runtime`, fix);
}
