import { product } from "../../common/collections.js";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { plural } from "../../common/text.js";
import { describe, formatShape, withArticle } from "../describe.js";
import {
  arrayLength,
  arrayNameOf,
  arrayTypeOf,
  type DType,
  isTypedArray,
  plainView,
  type TypedArray,
} from "../dtype.js";
import { parseShape, type Shape, shapeMismatch } from "../shape.js";
import { Tensor } from "../tensor/tensor.js";
import type { ModelValue, ValueInfo } from "../values.js";

// Holds what a caller passes to a model against the model's signature.

export type Side = "input" | "output";

/** Puts values given by name in the model's order. A lone array serves a model that has only one. */
export function inModelOrder(given: unknown, infos: readonly ValueInfo[], side: Side): readonly unknown[] {
  const names = () => infos.map(({ name }) => name).join(", ");
  if (Array.isArray(given)) {
    if (given.length === infos.length) return given;
    throw usageError(
      `expected ${plural(infos.length, side)} (${names()}), but got ${given.length}`,
      `See model.${side}s.`,
    );
  }
  if (typeof given !== "object" || given === null) {
    throw usageError(`expected the ${side}s in a list or by name, but got ${describe(given)}`, `Pass ${names()}.`);
  }
  if (!isByName(given, infos)) return inModelOrder([given], infos, side);
  const unknown = Object.keys(given).find((key) => !infos.some(({ name }) => name === key));
  const missing = infos.find(({ name, optional }) => !optional && !Object.hasOwn(given, name));
  if (unknown === undefined && !missing) return infos.map(({ name }) => (given as Record<string, unknown>)[name]);
  const problem = unknown === undefined ? `got no "${missing?.name}"` : `got ${describe(unknown)}`;
  throw usageError(`expected the ${side}s ${names()}, but ${problem}`, `See model.${side}s.`);
}

export function isByName(given: unknown, infos: readonly ValueInfo[]): boolean {
  if (Array.isArray(given) || isTypedArray(given)) return false;
  const isOneArray = "data" in (given as object) && ("shape" in (given as object) || "dims" in (given as object));
  return !isOneArray || infos.some(({ name }) => name === "shape" || name === "dims");
}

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

/** The results lie over the caller's own memory. */
export function parseInputs(given: unknown, infos: readonly ValueInfo[]): ModelValue[] {
  const ordered = inModelOrder(given, infos, "input");
  const values = infos.map((info, index) => {
    const value = ordered[index];
    if (info.optional && (value === null || value === undefined)) return null;
    if (!info.container) return parseArray(value, info);
    if (info.container === "map")
      throw new ChipmuxError("UNSUPPORTED", `input "${info.name}" is a map`, "Export the model with tensor inputs.");
    if (Array.isArray(value)) return Array.from(value, (item) => parseArray(item, info));
    throw dtypeMismatch(info, "input", "a list of arrays", describe(value));
  });
  // Only now, because a getter on one input can empty the memory of another.
  for (const [index, info] of infos.entries()) checkLengths(values[index] as ModelValue, info);
  return values;
}

function parseArray(value: unknown, info: ValueInfo): ModelValue {
  if (value instanceof Tensor)
    return parseArray({ data: value.dataSync(), dtype: value.dtype, shape: value.shape }, info);
  const isBare = isTypedArray(value) || Array.isArray(value) || typeof value !== "object" || value === null;
  // `dims` is what onnxruntime-node calls the shape.
  const {
    data,
    dtype = info.dtype,
    dims,
    shape: stated = dims,
  } = (isBare ? { data: value } : value) as Record<string, unknown>;
  if (dtype !== info.dtype) throw dtypeMismatch(info, "input", info.dtype, String(dtype));
  const elements = info.dtype === "string" ? parseStrings(data, info) : parseNumbers(data, info);
  const shape = stated === undefined ? inferShape(info, elements.length) : parseShape(stated);
  checkSpec(info, "input", dtype as DType, shape);
  return { data: elements, dtype: info.dtype, shape } as ModelValue;
}

function checkLengths(value: ModelValue, info: ValueInfo): void {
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

function parseNumbers(data: unknown, info: ValueInfo): TypedArray {
  const Type = arrayTypeOf(info.dtype);
  if (arrayNameOf(data) !== Type.name) {
    throw dtypeMismatch(info, "input", `${info.dtype}, in ${withArticle(Type.name)}`, describe(data));
  }
  return plainView(data as TypedArray, info.dtype);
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
