import { product, sum } from "../../common/collections.js";
import type { Shape } from "./shape.js";

/** Where a view's elements lie in its storage, counted in elements. */
export interface Layout {
  readonly shape: Shape;
  readonly strides: readonly number[];
  readonly offset: number;
}

export interface Axis {
  axis: number;
  size: number;
  stride: number;
}

export function contiguousLayout(shape: Shape, offset = 0): Layout {
  const strides = shape.map((_, axis) => product(shape.slice(axis + 1).map((size) => size || 1)));
  return { shape, strides, offset };
}

/** How many elements a storage needs in order to hold it. */
export function extentOf({ shape, strides, offset }: Layout): number {
  return shape.includes(0) ? 0 : offset + 1 + sum(shape.map((size, axis) => (size - 1) * (strides[axis] as number)));
}

export function isContiguous({ shape, strides }: Layout): boolean {
  let expected = 1;
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    if (shape[axis] !== 1 && strides[axis] !== expected) return shape.includes(0);
    expected *= shape[axis] as number;
  }
  return true;
}

/** Those along which the position in the storage changes. */
export function movingAxes({ shape, strides }: Layout): Axis[] {
  const all = shape.map((size, axis) => ({ axis, size, stride: strides[axis] as number }));
  return all.filter(({ size, stride }) => size > 1 && stride > 0);
}

export function outermostFirst(axes: readonly Axis[]): Axis[] {
  return axes.toSorted((a, b) => b.stride - a.stride);
}
