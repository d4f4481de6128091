import { product } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";
import { plural } from "../../common/text.js";
import { partsOf } from "../array/array-like.js";
import { describe, formatShape, withArticle } from "../array/describe.js";
import {
  arrayLength,
  arrayTypeOf,
  type DType,
  holds,
  isTypedArray,
  plainView,
  type TypedArray,
} from "../array/dtype.js";
import { parseShape, type Shape, shapeMismatch } from "../array/shape.js";
import type { ModelValue, ValueInfo } from "../array/values.js";
import { deviceMismatch } from "../device/context.js";
import type { Device } from "../device/device.js";
import type { LoadedModel } from "../driver.js";
import { Tensor } from "../tensor/tensor.js";
import { View } from "../tensor/view.js";
import { fromNames, inList, isByName, NONE, type Side } from "./names.js";

// Holds what a caller passes to a model against the model's signature.

/** Such as `[batch, 128]`. */
export function formatDeclaredShape({ shape, dimNames, anyRank }: ValueInfo): string {
  return anyRank ? "any shape" : formatShape(shape.map((size, axis) => (size < 0 ? dimNames?.[axis] || "?" : size)));
}

export function checkSpec(info: ValueInfo, side: Side, dtype: DType, shape: Shape): void {
  if (dtype !== info.dtype) throw dtypeMismatch(info, side, info.dtype, dtype);
  const item = info.batchable && shape.length === info.shape.length + 1 ? shape.slice(1) : shape;
  const fits = (size: number, axis: number) => size < 0 || size === item[axis];
  if (info.anyRank || (item.length === info.shape.length && info.shape.every(fits))) return;
  const message = `expected ${side} "${info.name}" to have the shape ${formatDeclaredShape(info)}, but got ${formatShape(shape)}`;
  const hint = info.batchable
    ? "A batch goes in front, and `layout` at launch moves the channels"
    : "-1 there stands for any size";
  throw shapeMismatch(message, `See model.${side}s. ${hint}.`);
}

function dtypeMismatch({ name }: ValueInfo, side: Side, expected: string, given: string): ChipmuxError {
  const message = `expected ${side} "${name}" to be ${expected}, but got ${given}`;
  return new ChipmuxError("DTYPE_MISMATCH", message, "Convert the data; chipmux never does so unasked.");
}

/** A tensor on the model's own device stays there. */
export type Input = ModelValue | View;

interface ParsedInputs {
  /** As `Executable.run` takes them. They lie over the caller's own memory. */
  values: Input[];
  byName: boolean;
}

function parseInputs(
  given: unknown,
  model: LoadedModel,
  keepsOnDevice: (view: View, info: ValueInfo) => boolean,
): ParsedInputs {
  const { inputs, overridableInputs = NONE } = model;
  const byName = isByName(given, inputs, overridableInputs);
  const { values: ordered, overridden } = byName
    ? fromNames(given, inputs, overridableInputs, "input", "ignored")
    : { values: inList(given, inputs, "input"), overridden: NONE };
  const infos = overridden === NONE ? inputs : [...inputs, ...overridden];
  const values = infos.map((info, index): Input => {
    const view = Tensor.unwrap(ordered[index]);
    if (!(view instanceof View) || info.container || !keepsOnDevice(view.live(), info))
      return parseValue(ordered[index], info, model);
    checkSpec(info, "input", view.spec.dtype, view.spec.shape);
    return view;
  });
  // Only now, because a getter on one input can empty the memory of another.
  for (const [index, info] of infos.entries()) checkLengths(values[index] as Input, info);
  if (overridden === NONE) return { values, byName };
  const overrides = values.splice(inputs.length);
  return {
    values: [...values, ...overridableInputs.map((info) => overrides[overridden.indexOf(info)] ?? null)],
    byName,
  };
}

function parseValue(value: unknown, info: ValueInfo, model: LoadedModel): ModelValue {
  if (info.optional && (value === null || value === undefined)) return null;
  if (!info.container) return parseArray(value, info, model);
  if (info.container === "map")
    throw new ChipmuxError("UNSUPPORTED", `input "${info.name}" is a map`, "Export the model with tensor inputs.");
  if (Array.isArray(value)) return Array.from(value, (item) => parseArray(item, info, model));
  throw dtypeMismatch(info, "input", "a list of arrays", describe(value));
}

function parseArray(value: unknown, info: ValueInfo, model: LoadedModel): ModelValue {
  if (value instanceof Tensor)
    return parseArray({ data: value.dataSync(), dtype: value.dtype, shape: value.shape }, info, model);
  const isBare = isTypedArray(value) || Array.isArray(value) || typeof value !== "object" || value === null;
  const { data, dtype = info.dtype, shape: stated } = partsOf(isBare ? { data: value } : value);
  if (dtype !== info.dtype) throw dtypeMismatch(info, "input", info.dtype, String(dtype));
  let elements = info.dtype === "string" ? parseStrings(data, info) : parseElements(data, info);
  const shape = stated === undefined ? inferShape(info, elements.length) : parseShape(stated);
  // Only onnxruntime-node's tensors have a location. It lets their data run on past the shape, and leaves scalars unchecked.
  const isFeed = !isBare && "location" in value;
  if (isFeed && !Array.isArray(elements) && elements.length > 0)
    elements = elements.subarray(0, arrayLength(info.dtype, product(shape)));
  if (!(isFeed && model.scalarsTakeAnyShape && info.shape.length === 0)) checkSpec(info, "input", info.dtype, shape);
  return { data: elements, dtype: info.dtype, shape } as ModelValue;
}

function checkLengths(value: Input, info: ValueInfo): void {
  if (Array.isArray(value)) for (const item of value) checkLengths(item, info);
  if (!value || !("data" in value)) return;
  const length = arrayLength(info.dtype, product(value.shape));
  if (value.data.length === length) return;
  const expected = `${length} elements for input "${info.name}" of shape ${formatShape(value.shape)}`;
  const fix = `Make the data and the shape agree.${info.batchable ? " Pass a batch as { data, shape }." : ""}`;
  throw shapeMismatch(`expected ${expected}, but got ${value.data.length}`, fix);
}

function parseStrings(data: unknown, info: ValueInfo): string[] {
  const strings = Array.isArray(data) ? Array.from(data) : undefined;
  if (strings?.every((item) => typeof item === "string")) return strings;
  throw dtypeMismatch(info, "input", "a list of strings", describe(data));
}

function parseElements(data: unknown, info: ValueInfo): TypedArray {
  if (holds(data, info.dtype)) return plainView(data, info.dtype);
  throw dtypeMismatch(info, "input", `${info.dtype}, in ${withArticle(arrayTypeOf(info.dtype).name)}`, describe(data));
}

function inferShape(info: ValueInfo, length: number): Shape {
  const dynamic = info.shape.filter((size) => size < 0).length;
  if (!info.anyRank && dynamic === 0) return info.shape;
  const fixed = product(info.shape.filter((size) => size >= 0));
  const declared = formatDeclaredShape(info);
  if (info.anyRank || dynamic > 1) {
    const message = `input "${info.name}" takes ${declared}, so ${plural(length, "element")} alone do not tell its shape`;
    throw shapeMismatch(message, "Pass it as { data, shape }.");
  }
  if (length % fixed === 0) return info.shape.map((size) => (size < 0 ? length / fixed : size));
  const message = `expected a multiple of ${fixed} elements for input "${info.name}" of shape ${declared}, but got ${length}`;
  throw shapeMismatch(message, "See model.inputs.");
}

/** For `infer`, which reads a tensor on another device to the host. */
export function parseForHost(inputs: unknown, model: LoadedModel, device: Device): ParsedInputs {
  return parseInputs(inputs, model, ({ storage }) => storage.context.device === device);
}

/** For `forward`, which refuses a tensor on another device. */
export function parseForDevice(inputs: unknown, model: LoadedModel, device: Device): ParsedInputs {
  return parseInputs(inputs, model, ({ storage }, { name }) => {
    if (storage.context.device === device) return true;
    throw deviceMismatch(`input "${name}"`, device, storage.context.device, "Move it with `to`.");
  });
}
