import { product } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";
import { describe, formatShape } from "./describe.js";
import type { DType } from "./dtype.js";

export type Shape = readonly number[];

const MOST_DIMENSIONS = 32;
const MOST_ELEMENTS = 2 ** 40;

/** A dtype and a shape. */
export interface Spec {
  readonly dtype: DType;
  readonly shape: Shape;
  /** The number of elements. */
  readonly size: number;
  /** Such as `float32[2,3]`. Equal for equal specs. */
  readonly key: string;
}

export function specOf(dtype: DType, shape: Shape): Spec {
  return { dtype, shape: Object.freeze([...shape]), size: product(shape), key: `${dtype}[${shape}]` };
}

/** A bigint serves wherever a number does, if one can hold it. Anything else is left as it is. */
export function asNumber(given: unknown): unknown {
  return typeof given === "bigint" && Number.isSafeInteger(Number(given)) ? Number(given) : given;
}

/** A checked copy of a shape that a caller has given. */
export function parseShape(given: unknown): Shape {
  const shape = Array.isArray(given)
    ? (Array.from(given.slice(0, MOST_DIMENSIONS + 1), asNumber) as number[])
    : undefined;
  if (shape?.every((size) => Number.isInteger(size) && size >= 0)) return withinLimits(shape);
  const message = `expected a shape of whole numbers from 0, but got ${describe(given)}`;
  throw new ChipmuxError("INVALID_SIZE", message, "Give the size of every dimension, as in [1, 3, 224, 224].");
}

export function withinLimits(shape: Shape): Shape {
  // The other dimensions of an empty array count too, because strides are made of them.
  if (shape.length <= MOST_DIMENSIONS && product(shape.filter(Boolean)) <= MOST_ELEMENTS) return shape;
  const message = `expected at most ${MOST_DIMENSIONS} dimensions and 2^40 elements, but got ${describe(shape)}`;
  throw new ChipmuxError("INVALID_SIZE", message, "Check the shape, or work in smaller parts.");
}

export function sameShape(a: Shape, b: Shape): boolean {
  return a.length === b.length && a.every((size, axis) => size === b[axis]);
}

/** With size 1 on every other axis. */
export function onlyAlong(shape: Shape, axis: number): Shape {
  return shape.map((size, each) => (each === axis ? size : 1));
}

export function shapeMismatch(message: string, fix: string): ChipmuxError {
  return new ChipmuxError("SHAPE_MISMATCH", message, fix);
}

/** NumPy's rule: aligned from the right, two sizes must be equal unless one is 1. */
export function broadcastShapes(...shapes: Shape[]): Shape {
  const rank = Math.max(...shapes.map(({ length }) => length));
  const result = Array.from({ length: rank }, (_, axis) => {
    const sizes = new Set(shapes.map((shape) => shape.at(axis - rank) ?? 1).filter((size) => size !== 1));
    if (sizes.size <= 1) return [...sizes][0] ?? 1;
    throw shapeMismatch(
      `expected shapes that broadcast together, but got ${shapes.map(formatShape).join(" and ")}`,
      "Counting from the right, the sizes must be equal or 1; `unsqueeze` adds a dimension.",
    );
  });
  return withinLimits(result);
}

/** Turns a dimension that may count from the end into an axis. As in PyTorch, a 0-d tensor takes 0 and -1. */
export function parseAxis(dim: unknown, rank: number): number {
  return parseIndex(dim, Math.max(1, rank), "a dimension");
}

export function parseIndex(given: unknown, length: number, what: string): number {
  const index = asNumber(given) as number;
  if (Number.isInteger(index) && index >= -length && index < length) return index < 0 ? index + length : index;
  const expected =
    length === 0 ? `${what} into something that is not empty` : `${what} from ${-length} to ${length - 1}`;
  throw outOfRange(`expected ${expected}, but got ${describe(given)}`, "Check it against the tensor's shape.");
}

export function outOfRange(message: string, fix: string): ChipmuxError {
  return new ChipmuxError("OUT_OF_RANGE", message, fix);
}
