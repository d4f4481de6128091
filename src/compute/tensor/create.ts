import { ChipmuxError, usageError } from "../../common/errors.js";
import { checkOptionNames } from "../../common/options.js";
import { describe, formatShape } from "../describe.js";
import type { Context } from "../device/context.js";
import {
  arrayNameOf,
  arrayTypeOf,
  type DType,
  isTypedArray,
  NUMERIC_DTYPES,
  plainView,
  type TypedArray,
} from "../dtype.js";
import { isScalar, toElement, widened } from "../graph/scalar.js";
import { newArray } from "../memory.js";
import * as structure from "../operators/structure.js";
import { outOfRange, parseShape, type Shape, type Spec, shapeMismatch, specOf } from "../shape.js";
import { isPlainObject, parseNumber } from "./arguments.js";
import { apply } from "./dispatch.js";
import { extentOf, resolveShape, strided } from "./layout.js";
import { requireFit } from "./scalars.js";
import { contiguousAs, parseTensorDType, upload } from "./transfer.js";
import type { DTypeOption, TensorOptions } from "./types.js";
import type { View } from "./view.js";

/** A caller's data, read only as far as its shape and its own dtype. */
interface Source {
  data: unknown;
  shape: Shape;
  dtype: DType;
}

function dtypeOfScalar(value: unknown): DType {
  return typeof value === "boolean" ? "bool" : typeof value === "bigint" ? "int64" : "float32";
}

function dtypeOfArray(array: TypedArray): DType {
  return NUMERIC_DTYPES.find((dtype) => dtype !== "bool" && arrayTypeOf(dtype).name === arrayNameOf(array)) as DType;
}

function inspect(given: unknown): Source {
  const { data, shape: stated, dtype } = (given ?? {}) as Partial<Source>;
  if (isTypedArray(data)) {
    const own = dtype ?? dtypeOfArray(data);
    const shape = resolveShape(parseShape(stated ?? [data.length]), [data.length]);
    if (NUMERIC_DTYPES.some((known) => known === own && arrayTypeOf(known).name === arrayNameOf(data)))
      return { data, shape, dtype: own };
    throw new ChipmuxError(
      "DTYPE_MISMATCH",
      `expected ${describe(own)} data, but got ${describe(data)}`,
      "Make them agree.",
    );
  }
  const shape: number[] = [];
  let first = given;
  // The limit on dimensions also stops a list that contains itself.
  for (; Array.isArray(first) && shape.length <= 64; first = first[0]) shape.push(first.length);
  if (isTypedArray(first))
    return { data: given, shape: parseShape([...shape, first.length]), dtype: dtypeOfArray(first) };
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

/** Converts element by element, and refuses ragged lists and values that would not survive. */
function pack({ data, shape }: Source, dtype: DType): TypedArray {
  const packed = newArray(specOf(dtype, shape));
  const sizes = isTypedArray(data) ? [packed.length] : shape;
  let count = 0;
  const visit = (value: unknown, depth: number): void => {
    if (depth < sizes.length) {
      const list = Array.isArray(value) || isTypedArray(value) ? value : undefined;
      if (!list || list.length !== sizes[depth]) {
        const message = `expected a list of ${sizes[depth]}, for the shape ${formatShape(shape)}, but got ${describe(value)}`;
        throw shapeMismatch(message, "Give every row the same length.");
      }
      for (let index = 0; index < list.length; index++) visit(list[index], depth + 1);
    } else if (isScalar(value)) {
      requireFit(value, dtype);
      packed[count++] = toElement(value, dtype);
    } else {
      throw usageError(
        `expected a number, a bigint or a boolean, but got ${describe(value)}`,
        "Check the tensor's data.",
      );
    }
  };
  visit(data, 0);
  return packed;
}

export function fromData(context: Context, given: unknown, options: TensorOptions): View {
  checkOptionNames(options, ["shape", "dtype"]);
  const { shape: wantedShape, dtype: wantedDType } = options;
  const source = inspect(given);
  const dtype = parseTensorDType(context.assertOpen(), wantedDType ?? source.dtype);
  const shape = wantedShape === undefined ? source.shape : resolveShape(sizesOf(wantedShape), source.shape);

  // A typed array goes to the device as it is, and is converted there. Bools pass as bytes, so that each becomes 0 or 1.
  const asBytes = source.dtype === "bool" ? "uint8" : source.dtype;
  const isDirect = isTypedArray(source.data) && context.device.tensors.dtypes.includes(asBytes);
  const spec = specOf(isDirect ? asBytes : widened(dtype), shape);
  using uploaded = upload(
    context,
    spec,
    isDirect ? ownView(source.data as TypedArray, spec) : pack(source, spec.dtype),
  );
  return contiguousAs(uploaded, dtype);
}

function sizesOf(shape: unknown): unknown[] {
  return Array.isArray(shape) ? Array.from(shape.slice(0, 64)) : [...parseShape(shape)];
}

function ownView(data: TypedArray, { dtype, size }: Spec): TypedArray {
  const view = plainView(data, dtype);
  if (view.length === size) return view;
  throw shapeMismatch(`expected ${size} elements, but the typed array has ${view.length}`, "Check the tensor's data.");
}

function dtypeFrom(context: Context, options: DTypeOption, otherwise: DType): DType {
  checkOptionNames(options, ["dtype"]);
  return parseTensorDType(context.assertOpen(), options.dtype ?? otherwise);
}

export function full(context: Context, shape: unknown, value: unknown, options: DTypeOption): View {
  const sizes = parseShape(shape);
  return apply(structure.fill, [value], [dtypeFrom(context, options, dtypeOfScalar(value)), sizes], context);
}

export function emptyStrided(context: Context, shape: unknown, strides: unknown, options: DTypeOption): View {
  const layout = strided(shape, strides, 0);
  using storage = full(context, [extentOf(layout)], 0, options);
  return storage.with(layout);
}

export function arange(context: Context, args: unknown[]): View {
  const options = isPlainObject(args.at(-1)) ? (args.pop() as DTypeOption) : {};
  const given = args.filter((value) => value !== undefined);
  const bounds = (given.length > 1 ? given : [0, given[0]]).map((value) => parseNumber(value, "a bound or a step"));
  const [start, end, step = 1] = bounds as [number, number, number?];
  const length = Math.ceil((end - start) / step);
  if (!bounds.every(Number.isFinite) || !((end - start) / step >= 0) || step === 0) {
    throw outOfRange(
      `expected a finite step that leads from ${start} to ${end}, but got ${step}`,
      "Check the step's sign.",
    );
  }
  const dtype = dtypeFrom(context, options, bounds.every(Number.isInteger) ? "int64" : "float32");
  return apply(structure.arange, [start, step], [dtype, parseShape([Math.abs(length)])], context);
}
