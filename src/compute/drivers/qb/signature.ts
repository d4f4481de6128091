import { listChoices } from "../../../common/text.js";
import { formatShape } from "../../array/describe.js";
import type { DType } from "../../array/dtype.js";
import { type Shape, shapeMismatch } from "../../array/shape.js";
import type { Quantization, ValueInfo } from "../../array/values.js";
import type { NpuOptions } from "../../npu-options.js";

// The runtime states a shape as height, width and channels, with no batch; -n stands for any multiple of n. A model
// may have several variants, each with shapes of its own.

export type Variants = Shape[][];
type Layout = NonNullable<NpuOptions["layout"]>;

const DIMENSIONS = ["height", "width", "channels"];

function inLayout<T>(hwc: readonly T[], layout: Layout): T[] {
  return layout === "chw" ? [...hwc.slice(-1), ...hwc.slice(0, -1)] : [...hwc];
}

export function variantsIn(layout: Layout, variants: Variants): Variants {
  return variants.map((shapes) => shapes.map((shape) => inLayout(shape, layout)));
}

/** The runtime gives no names, so they are `input0`, `output0` and so on. A size that can vary is -1. */
export function describeValues(
  side: string,
  dtype: DType,
  layout: Layout,
  variants: Variants,
  scales: readonly Quantization[],
): ValueInfo[] {
  return (variants[0] ?? []).map((first, index) => {
    const shape = first.map((size, axis) =>
      size > 0 && variants.every((shapes) => shapes[index]?.[axis] === size) ? size : -1,
    );
    const dimNames = inLayout(DIMENSIONS, layout).map((name, axis) => (shape[axis] === -1 ? name : ""));
    const info = { name: `${side}${index}`, dtype, shape, batchable: true, quantization: scales[index] } as const;
    return shape.includes(-1) ? { ...info, dimNames } : info;
  });
}

/**
 * The runtime's own check does not say what it would have taken, and lets an empty array through.
 * @returns The index of the first variant that fits.
 */
export function checkVariant(variants: Variants, given: readonly Shape[], side = "inputs"): number {
  const fits = (declared: Shape, index: number) =>
    declared.every((wanted, axis) => {
      const size = given[index]?.at(axis - declared.length) as number;
      return wanted > 0 ? size === wanted : size > 0 && size % wanted === 0;
    });
  const found = variants.findIndex((shapes) => shapes.every(fits));
  if (found >= 0) return found;
  const format = (shapes: readonly Shape[]) =>
    shapes.map((shape) => formatShape(shape.map((size) => (size < 0 ? `${-size}n` : size)))).join(" with ");
  const message = `expected ${side} of ${listChoices(variants.map(format))}, but got ${format(given)}`;
  throw shapeMismatch(message, "Resize or pad them, or compile the model for this size.");
}

/** The size of the batch that these shapes have in common. One without that dimension is a batch of 1. */
export function batchSize(shapes: readonly Shape[]): number {
  const sizes = shapes.map((shape) => shape.at(-DIMENSIONS.length - 1) ?? 1);
  const [first = 1] = sizes;
  if (first > 0 && sizes.every((size) => size === first)) return first;
  const message = `expected batches of one size, from 1, but got ${shapes.map(formatShape).join(" and ")}`;
  throw shapeMismatch(message, "Give every input and output the same first dimension.");
}
