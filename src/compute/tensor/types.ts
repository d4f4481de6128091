import type { DescribedArray, NumericArray } from "../array/array-like.js";
import type { DType } from "../array/dtype.js";
import type { ScalarValue } from "../array/scalar.js";

export type Nested<T> = T | readonly Nested<T>[];

/** A scalar, nested lists, a typed array, or anything with `data`, such as a model's output or an `ort.Tensor`. */
export type TensorData = Nested<ScalarValue | NumericArray> | DescribedArray<NumericArray | readonly string[]>;

/** A position along a dimension, or a size. Token ids, for one, are bigints. */
export type Index = number | bigint;

/** An Accelerator or a Mesh, as far as a tensor knows one. */
export interface AcceleratorLike {
  readonly id: string;
  readonly capabilities: object;
}

export interface DTypeOption {
  dtype?: DType;
}

export interface ToOptions extends DTypeOption {
  /** The dimension to split over the devices of a Mesh. Without one, each device gets the whole tensor. */
  shard?: number | null;
}

/** How a tensor lies on the devices of a Mesh. */
export interface Sharding {
  /** The dimension that is split, or the first of them. Null if each device has the whole tensor. */
  shard: number | null;
  /** Into how many parts each dimension is split. */
  parts: number[];
}

export interface TensorOptions extends ToOptions {
  /** Arranges the elements in this shape. */
  shape?: readonly Index[];
}

/** One dimension or several, counted from the end if negative. Without any, all of them. */
export type Dims = number | readonly number[] | null;

/** Sizes or dimensions, as separate arguments or in one list. */
export type Sizes = Index[] | [readonly Index[]];

/** As in Python, the leading arguments go by position and the rest by name, here in a final object. */
export type ReduceArguments<More = unknown, D = Dims> =
  | [dim?: D, keepdim?: boolean]
  | [dim: D | undefined, named: { keepdim?: boolean } & More]
  | [named: { dim?: D; keepdim?: boolean } & More];

export type ScanArguments = [dim: number, named?: DTypeOption] | [named: { dim: number } & DTypeOption];

type Spread = { keepdim?: boolean; correction?: number };
export type SpreadArguments = [dim?: Dims, named?: Spread] | [named: { dim?: Dims } & Spread];

type Order = number | "fro";
type Norm = { dim?: Dims; keepdim?: boolean } & DTypeOption;
export type NormArguments =
  | [p?: Order, dim?: Dims, keepdim?: boolean]
  | [p: Order, named: Norm]
  | [p: Order, dim: Dims, named: Omit<Norm, "dim">]
  | [named: { p?: Order } & Norm];

/** Any leading ones of the arguments by position, in this order, and then the rest by name. Null counts as absent. */
export type Arguments<Named, Order extends readonly (keyof Named)[]> = Order extends readonly [
  infer First extends keyof Named,
  ...infer Rest extends (keyof Named)[],
]
  ? [named?: Named] | [Named[First] | null, ...Arguments<Named, Rest>]
  : [named?: Named];

export type SortArguments = Arguments<{ dim?: number; descending?: boolean; stable?: boolean }, ["dim", "descending"]>;
export type TopkArguments = Arguments<
  { dim?: number; largest?: boolean; sorted?: boolean },
  ["dim", "largest", "sorted"]
>;
export type RepeatArguments = Arguments<{ dim?: number; outputSize?: Index }, ["dim"]>;

export type Numbers<Name extends string> = number[] | [named: Partial<Record<Name, number>>];

export type Dim = number | { dim?: number };

export type Diagonal = Index | { diagonal?: Index };

export type Rounding = { roundingMode?: "trunc" | "floor" };
