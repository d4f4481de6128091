import type { Shape } from "../../../array/shape.js";
import type { ModelSplit } from "../../../driver.js";

/** Gives the axis to split an array along, or nothing to have all of it on each device. */
type Rule = (shape: Shape, deviceCount: number) => number | undefined;

/** How the arrays of an ONNX model that come from the host are put on a mesh. */
export interface Splitting {
  weights?: Rule;
  inputs?: Rule;
}

export const SPLITTINGS: Record<ModelSplit, Splitting> = {
  batch: { inputs: alongBatch },
  weights: { weights: alongLongestAxis },
};

/** A vector is more often a list of sizes or axes than a batch. */
function alongBatch(shape: Shape, deviceCount: number): number | undefined {
  return shape.length > 1 && (shape[0] as number) >= deviceCount ? 0 : undefined;
}

/** That splits a layer that widens by its columns, and the next by its rows, so that only their sum is exchanged. */
function alongLongestAxis(shape: Shape, deviceCount: number): number | undefined {
  const even = shape.filter((size) => size % deviceCount === 0);
  return shape.length > 1 && even.length > 0 ? shape.lastIndexOf(Math.max(...even)) : undefined;
}
