import { ChipmuxError } from "../../common/errors.js";
import { checkOptionNames } from "../../common/options.js";
import { parseSizes } from "../array/arguments.js";
import { partsOf } from "../array/array-like.js";
import { describe, formatShape } from "../array/describe.js";
import {
  type DType,
  holds,
  isExotic,
  isTypedArray,
  NUMERIC_DTYPES,
  plainView,
  type TypedArray,
} from "../array/dtype.js";
import { encode, encodeAll } from "../array/elements.js";
import { isHalf } from "../array/halves.js";
import { newArray } from "../array/memory.js";
import { parseShape, type Shape, type Spec, shapeMismatch, specOf } from "../array/shape.js";
import { widenHalves } from "../array/widen.js";
import type { Context } from "../device/context.js";
import { resolveShape } from "./layout.js";
import { parseShard } from "./sharding.js";
import { contiguousAs, parseTensorDType, upload } from "./transfer.js";
import type { TensorOptions } from "./types.js";
import type { View } from "./view.js";

// Makes a tensor from a scalar, nested lists or a typed array.

/** A caller's data, with the shape and the dtype that it has by itself. */
interface Source {
  data: unknown;
  shape: Shape;
  dtype: DType;
}

export function dtypeOfScalar(value: unknown): DType {
  return typeof value === "boolean" ? "bool" : typeof value === "bigint" ? "int64" : "float32";
}

/** @param wanted The dtype that was asked for. A 16-bit float makes a Uint16Array its bits, as `data()` gives them. */
function dtypeOfArray(array: TypedArray, wanted: DType | undefined): DType {
  if (wanted && isHalf(wanted) && holds(array, wanted)) return wanted;
  return NUMERIC_DTYPES.find((dtype) => dtype !== "bool" && holds(array, dtype)) as DType;
}

function inspect(given: unknown, wanted: DType | undefined): Source {
  const { data, shape: stated, dtype } = partsOf(given ?? {});
  if (isTypedArray(data)) {
    const own = dtype == null ? dtypeOfArray(data, wanted) : NUMERIC_DTYPES.find((known) => known === dtype);
    if (own && isExotic(own)) {
      throw new ChipmuxError("UNSUPPORTED", `a tensor cannot be made from ${own}`, "Cast it within the model.");
    }
    const shape = resolveShape(parseShape(stated ?? [data.length]), [data.length]);
    if (own && holds(data, own)) return { data, shape, dtype: own };
    const message = `expected ${describe(dtype)} data, but got ${describe(data)}`;
    throw new ChipmuxError("DTYPE_MISMATCH", message, "Make them agree.");
  }
  const shape: number[] = [];
  let first = given;
  // The limit on dimensions also stops a list that contains itself.
  for (; Array.isArray(first) && shape.length <= 64; first = first[0]) shape.push(first.length);
  if (isTypedArray(first))
    return { data: given, shape: parseShape([...shape, first.length]), dtype: dtypeOfArray(first, wanted) };
  return { data: given, shape: parseShape(shape), dtype: widestScalar(given, shape.length) };
}

/** A number anywhere makes it float32, and otherwise a bigint makes it int64. */
function widestScalar(value: unknown, depth: number): DType {
  if (depth === 0 || !Array.isArray(value) || value.length === 0) return dtypeOfScalar(value);
  let widest: DType = "bool";
  for (let index = 0; index < value.length && widest !== "float32"; index++) {
    const dtype = widestScalar(value[index], depth - 1);
    if (dtype !== "bool") widest = dtype;
  }
  return widest;
}

/** Converts row by row, and refuses ragged lists and values that would not survive. */
function pack({ data, shape }: Source, dtype: DType): TypedArray {
  const packed = newArray(specOf(dtype, shape));
  const isFlat = isTypedArray(data) || shape.length === 0;
  const sizes = isFlat ? [packed.length] : shape;
  let count = 0;
  const visit = (value: unknown, depth: number): void => {
    const list = Array.isArray(value) || isTypedArray(value) ? value : undefined;
    if (!list || list.length !== sizes[depth]) {
      const message = `expected a list of ${sizes[depth]}, for the shape ${formatShape(shape)}, but got ${describe(value)}`;
      throw shapeMismatch(message, "Give every row the same length.");
    }
    const isRow = depth === sizes.length - 1;
    const row = isRow && isTypedArray(list) ? encodeAll(list, dtype) : undefined;
    for (let index = 0; index < list.length; index++) {
      if (isRow) packed[count++] = row ? (row[index] as number) : encode(list[index], dtype);
      else visit(list[index], depth + 1);
    }
  };
  visit(isFlat && !isTypedArray(data) ? [data] : data, 0);
  return packed;
}

export function fromData(context: Context, given: unknown, options: TensorOptions): View {
  checkOptionNames(options, ["shape", "dtype", "shard"]);
  const { shape: wantedShape, dtype: named, shard } = options;
  const wanted = named == null ? undefined : parseTensorDType(context.assertOpen(), named);
  const source = inspect(given, wanted);
  const dtype = wanted ?? parseTensorDType(context.assertOpen(), source.dtype);
  const shape = wantedShape === undefined ? source.shape : resolveShape(sizesOf(wantedShape), source.shape);

  // A typed array goes to the device as it is, and is converted there. Bools pass as bytes, so that each becomes 0 or 1.
  const asBytes = source.dtype === "bool" ? "uint8" : source.dtype;
  const isDirect = isTypedArray(source.data) && context.device.tensors.dtypes.includes(asBytes);
  const spec = specOf(isDirect ? asBytes : dtype, shape);
  using uploaded = upload(
    context,
    spec,
    isDirect ? ownView(source.data as TypedArray, spec) : pack(decoded(source, dtype), dtype),
    parseShard(context, shard, shape.length),
  );
  return contiguousAs(uploaded, dtype);
}

/** Converts on the host where a Uint16Array is ambiguous, so that a 16-bit float's bits are never taken for integers. */
function decoded(source: Source, target: DType): Source {
  const { data, dtype } = source;
  if (dtype === target || !isTypedArray(data)) return source;
  if (dtype === "uint16" && isHalf(target)) return { ...source, data: Float32Array.from(data as Uint16Array) };
  if (!isHalf(dtype)) return source;
  return { ...source, data: widenHalves(plainView(data, dtype) as Uint16Array, dtype) };
}

function sizesOf(shape: unknown): unknown[] {
  return Array.isArray(shape) ? parseSizes([shape]) : [...parseShape(shape)];
}

function ownView(data: TypedArray, { dtype, size }: Spec): TypedArray {
  const view = plainView(data, dtype);
  if (view.length === size) return view;
  throw shapeMismatch(`expected ${size} elements, but the typed array has ${view.length}`, "Check the tensor's data.");
}
