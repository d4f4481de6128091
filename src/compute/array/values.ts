import type { DType, TypedArray } from "./dtype.js";

// What models take and give, as plain data.

/** One input or output of a model. */
export interface ValueInfo {
  readonly name: string;
  readonly dtype: DType;
  /** -1 stands for a dynamic dimension. */
  readonly shape: readonly number[];
  /** Present if a dimension is dynamic: the model's name for each dimension, such as `batch`, or else `""`. */
  readonly dimNames?: readonly string[];
  /** The model does not say how many dimensions it has, and `shape` is empty. */
  readonly anyRank?: true;
  /** It is a list or a map of such values, rather than one. */
  readonly container?: "sequence" | "map";
  /** It may be null. */
  readonly optional?: true;
  /** It may also be a batch: `shape` with one more dimension in front. */
  readonly batchable?: true;
  readonly quantization?: Quantization;
}

export function isFixedArray({ dtype, shape, anyRank, container, optional }: ValueInfo): boolean {
  return dtype !== "string" && !shape.includes(-1) && !anyRank && !container && !optional;
}

/** The names of their dynamic dimensions, each once. */
export function dimensionNamesOf(infos: readonly ValueInfo[]): string[] {
  return [...new Set(infos.flatMap(({ dimNames = [] }) => dimNames))].filter(Boolean);
}

/** How a value is held as int8 on the device. Each list has one entry, or one for each channel. */
export interface Quantization {
  /** As the device's runtime states it. */
  readonly scale: readonly number[];
  readonly zeroPoint: readonly number[];
}

/** What a model's file says about itself. Text that it leaves out is empty. */
export interface ModelMetadata {
  /** The program that has written it, with its version. */
  readonly producer: string;
  readonly description: string;
  /** Of the model, as its author counts. */
  readonly version: number;
  /** The author's own entries, such as a list of labels or a sample rate. */
  readonly properties: Readonly<Record<string, string>>;
}

/** Elements in row-major order, in ordinary JavaScript memory. */
export interface HostArray<Data = TypedArray> {
  data: Data;
  dtype: DType;
  shape: readonly number[];
}

/** Everything that an ONNX model can take or give. Nearly all use `HostArray` alone. */
export type ModelValue = HostArray | HostArray<string[]> | ModelValue[] | Map<string | bigint, unknown> | null;
