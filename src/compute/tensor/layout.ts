import { product, range, sum } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";
import { distinct, parseAxes, parseWhole } from "../array/arguments.js";
import { describe, formatShape } from "../array/describe.js";
import {
  asNumber,
  outOfRange,
  parseAxis,
  parseIndex,
  parseShape,
  type Shape,
  shapeMismatch,
  withinLimits,
} from "../array/shape.js";
import { contiguousLayout, type Layout } from "../array/strides.js";

// PyTorch's views, as arithmetic on shapes and strides. Each function takes a caller's arguments unchecked.

export function strided(shape: unknown, strides: unknown, offset: unknown): Layout {
  const sizes = parseShape(shape);
  if (!Array.isArray(strides) || strides.length !== sizes.length) {
    throw shapeMismatch(
      `expected a stride for each of ${formatShape(sizes)}, but got ${describe(strides)}`,
      "Give one each.",
    );
  }
  const steps = Array.from(strides, (stride) => parseWhole(stride, "a stride", 0));
  return { shape: sizes, strides: steps, offset: parseWhole(offset, "the offset", 0) };
}

/** Fills in a size given as -1. */
export function resolveShape(sizes: readonly unknown[], from: Shape): Shape {
  const open = sizes.indexOf(-1);
  const known = parseShape(open < 0 ? sizes : sizes.with(open, 1));
  const share = product(from) / product(known);
  if (open < 0 ? product(known) === product(from) : Number.isInteger(share))
    return open < 0 ? known : known.with(open, share);
  const message = `expected a shape with the ${product(from)} elements of ${formatShape(from)}, but got ${describe(sizes)}`;
  throw shapeMismatch(message, "One size may be -1; to change the number of elements, use `resize_`.");
}

/** The same elements in another shape, or undefined if no strides can express that. */
export function reshaped(layout: Layout, shape: Shape): Layout | undefined {
  if (product(shape) <= 1) return contiguousLayout(shape, layout.offset);
  // Neighbouring dimensions that step evenly form one run, which the new dimensions may split but not cross.
  const runs: { size: number; stride: number }[] = [];
  for (const axis of range(layout.shape.length).reverse()) {
    const [size, stride] = [layout.shape[axis], layout.strides[axis]] as [number, number];
    const inner = runs.at(-1);
    if (inner && inner.size * inner.stride === stride) inner.size *= size;
    else if (size > 1) runs.push({ size, stride });
  }
  const strides: number[] = [];
  let run = { size: 1, stride: 1 };
  for (const size of shape.toReversed()) {
    if (run.size === 1) run = runs.shift() ?? run;
    if (run.size % size !== 0) return undefined;
    strides.unshift(run.stride);
    run = { size: run.size / size, stride: run.stride * size };
  }
  return { shape, strides, offset: layout.offset };
}

function withAxes({ shape, strides, offset }: Layout, axes: readonly number[]): Layout {
  return {
    shape: axes.map((axis) => shape[axis] as number),
    strides: axes.map((axis) => strides[axis] as number),
    offset,
  };
}

export function permuted(layout: Layout, dims: readonly unknown[]): Layout {
  const rank = layout.shape.length;
  if (dims.length === rank) return withAxes(layout, distinct(dims.map((dim) => parseAxis(dim, rank))));
  throw outOfRange(`expected an order for ${rank} dimensions, but got ${describe(dims)}`, "Name each dimension once.");
}

export function transposed(layout: Layout, dim0: unknown, dim1: unknown): Layout {
  const rank = layout.shape.length;
  const [a, b] = [parseAxis(dim0, rank), parseAxis(dim1, rank)];
  return withAxes(
    layout,
    range(rank).map((axis) => (axis === a ? b : axis === b ? a : axis)),
  );
}

export function matrixTransposed(layout: Layout): Layout {
  if (layout.shape.length <= 2) return transposed(layout, 0, -1);
  throw shapeMismatch(
    `t: expected at most 2 dimensions, but got ${formatShape(layout.shape)}`,
    "Use `transpose(-2, -1)`.",
  );
}

export function squeezed(layout: Layout, dims: unknown): Layout {
  const rank = layout.shape.length;
  const candidates = Array.isArray(dims) && dims.length === 0 ? [] : parseAxes(dims ?? undefined, rank);
  return withAxes(
    layout,
    range(rank).filter((axis) => layout.shape[axis] !== 1 || !candidates.includes(axis)),
  );
}

export function unsqueezed({ shape, strides, offset }: Layout, dim: unknown): Layout {
  const axis = parseAxis(dim, shape.length + 1);
  const stride = (shape[axis] ?? 1) * (strides[axis] ?? 1);
  return { shape: withinLimits(shape.toSpliced(axis, 0, 1)), strides: strides.toSpliced(axis, 0, stride), offset };
}

export function expanded({ shape, strides, offset }: Layout, sizes: readonly unknown[]): Layout {
  const added = sizes.length - shape.length;
  const target = parseShape(sizes.map((size, axis) => (size === -1 ? (shape[axis - added] ?? size) : size)));
  if (added < 0 || shape.some((size, axis) => size !== 1 && size !== target[axis + added])) {
    const message = `expected a shape that ${formatShape(shape)} broadcasts to, but got ${describe(sizes)}`;
    throw shapeMismatch(message, "Only a dimension of size 1 can grow, and new ones go in front.");
  }
  const steps = target.map((size, axis) => (size === shape[axis - added] ? (strides[axis - added] as number) : 0));
  return { shape: target, strides: steps, offset };
}

function axisToCut({ shape }: Layout, dim: unknown): [axis: number, size: number] {
  if (shape.length === 0) throw outOfRange("expected at least one dimension, but got a 0-d tensor", "Use `item`.");
  const axis = parseAxis(dim, shape.length);
  return [axis, shape[axis] as number];
}

function cut({ shape, strides, offset }: Layout, axis: number, start: number, count: number, step = 1): Layout {
  const stride = strides[axis] as number;
  return {
    shape: shape.with(axis, count),
    strides: strides.with(axis, stride * step),
    offset: offset + start * stride,
  };
}

export function selected(layout: Layout, dim: unknown, index: unknown): Layout {
  const [axis, size] = axisToCut(layout, dim);
  return squeezed(cut(layout, axis, parseIndex(index, size, "an index"), 1), axis);
}

/** Python's `[start:end:step]`, whose bounds may count from the end and may overshoot. */
export function sliced(layout: Layout, dim: unknown, start: unknown, end: unknown, step: unknown): Layout {
  const [axis, size] = axisToCut(layout, dim);
  const bound = (given: unknown, name: string) => {
    const index = given === Number.POSITIVE_INFINITY ? size : parseWhole(given, name);
    return Math.min(size, Math.max(0, index < 0 ? index + size : index));
  };
  const [first, last, stride] = [
    bound(start ?? 0, "start"),
    bound(end ?? size, "end"),
    parseWhole(step ?? 1, "step", 1),
  ];
  return cut(layout, axis, first, Math.ceil(Math.max(0, last - first) / stride), stride);
}

export function narrowed(layout: Layout, dim: unknown, start: unknown, length: unknown): Layout {
  const [axis, size] = axisToCut(layout, dim);
  const first = asNumber(start) === size ? size : parseIndex(start, size, "a start");
  const count = parseWhole(length, "length", 0);
  if (first + count <= size) return cut(layout, axis, first, count);
  throw outOfRange(
    `expected a range within ${size} elements, but got ${count} from ${first}`,
    "`slice` clips its bounds.",
  );
}

export function flattenedShape(shape: Shape, startDim: unknown, endDim: unknown): Shape {
  const [first, last] = [parseAxis(startDim, shape.length), parseAxis(endDim, shape.length)];
  if (first <= last) return shape.toSpliced(first, last - first + 1, product(shape.slice(first, last + 1)));
  throw outOfRange(`expected the first dimension before the last, but got ${first} and ${last}`, "Swap them.");
}

/** Each part is an object on the host, and V8 ends the process when those outgrow its heap. */
const MOST_PARTS = 2 ** 20;

function equalParts(layout: Layout, axis: number, count: number, length: number): Layout[] {
  if (count > MOST_PARTS)
    throw new ChipmuxError("INVALID_SIZE", `expected at most ${MOST_PARTS} parts, but got ${count}`, "Use `narrow`.");
  const size = layout.shape[axis] as number;
  return range(count).map((index) => cut(layout, axis, index * length, Math.min(length, size - index * length)));
}

/** @param lengths One for all the parts, of which the last may fall short, or a list with one for each. */
export function split(layout: Layout, lengths: unknown, dim: unknown): Layout[] {
  const [axis, size] = axisToCut(layout, dim);
  if (!Array.isArray(lengths)) {
    const length = parseWhole(lengths, "the size of a part", Math.min(1, size));
    return equalParts(layout, axis, size === 0 ? 1 : Math.ceil(size / length), length);
  }
  const counts = Array.from(lengths, (length) => parseWhole(length, "the size of a part", 0));
  if (sum(counts) !== size)
    throw shapeMismatch(`expected sizes that add up to ${size}, but got ${describe(counts)}`, "Check the dimension.");
  let end = 0;
  return counts.map((count) => {
    end += count;
    return cut(layout, axis, end - count, count);
  });
}

/** As in PyTorch, there may be fewer parts than were asked for. */
export function chunked(layout: Layout, chunks: unknown, dim: unknown): Layout[] {
  const [axis, size] = axisToCut(layout, dim);
  const count = parseWhole(chunks, "chunks", 1);
  return size === 0 ? equalParts(layout, axis, count, 0) : split(layout, Math.ceil(size / count), axis);
}

export function unbound(layout: Layout, dim: unknown): Layout[] {
  const [axis, size] = axisToCut(layout, dim);
  return equalParts(layout, axis, size, 1).map((part) => squeezed(part, axis));
}
