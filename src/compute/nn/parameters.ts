import { groupBy, sum } from "../../common/collections.js";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { describe, formatShape } from "../array/describe.js";
import { isFloat } from "../array/dtype.js";
import { sameShape, shapeMismatch } from "../array/shape.js";
import { deviceMismatch } from "../device/context.js";
import { tensorsWithin } from "../tensor/nested.js";
import type { View } from "../tensor/view.js";

// Finds the weights, or their gradients, in lists and objects.

export interface Parameter {
  view: View;
  /** Where it is in the structure. A tied weight is in several places. */
  paths: string[];
}

/** Each float tensor once. @param what What they are, for errors. */
export function parametersWithin(given: unknown, what: "weights" | "gradients"): Parameter[] {
  const leaves = tensorsWithin(given);
  const [first] = leaves;
  if (!first)
    throw usageError(
      `expected the ${what}, but got ${describe(given)}`,
      "Pass a tensor, or lists and objects of them.",
    );
  const { device } = first[1].storage.context;
  for (const [path, { spec, storage }] of leaves) {
    if (storage.context.device !== device)
      throw deviceMismatch(`all the ${what}`, device, storage.context.device, "Move them with `to`.");
    if (isFloat(spec.dtype)) continue;
    const message = `expected the ${what} to be floats, but ${nameOf(path)} is ${spec.dtype}`;
    throw new ChipmuxError("NOT_DIFFERENTIABLE", message, "Leave it out.");
  }
  const ambiguous = [...groupBy(leaves, ([path]) => path)].find(([, group]) => group.length > 1);
  if (ambiguous) throw usageError(`two of the ${what} have the name ${nameOf(ambiguous[0])}`, "Rename one.");
  return [...groupBy(leaves, ([, view]) => view.storage).values()].flatMap(distinctIn);
}

/** @param leaves They share a storage. */
function distinctIn(leaves: [path: string, view: View][]): Parameter[] {
  const alike = groupBy(leaves, ([, { layout }]) => `${layout.shape} by ${layout.strides} at ${layout.offset}`);
  const parameters = Array.from(alike.values(), (group) => ({
    view: group[0]?.[1] as View,
    paths: group.map(([path]) => path),
  }));
  const { storage } = (parameters[0] as Parameter).view;
  if (sum(parameters.map(({ view }) => view.spec.size)) <= storage.spec.size) return parameters;
  throw usageError(
    `expected tensors that do not overlap, but got views with elements in common: ${leaves.map(([path]) => nameOf(path)).join(", ")}`,
    "Keep one tensor, and make the views of it inside the loss function. Or `clone` them.",
  );
}

/** For each weight, its gradient from each place where it is. Those of other weights are passed over. */
export function gradientsFor(parameters: readonly Parameter[], gradients: unknown): View[][] {
  const byPath = new Map(tensorsWithin(gradients));
  const fix = "Pass the gradients in the structure of the weights, as `grad` gives them.";
  return parameters.map(({ view: { spec }, paths }) =>
    paths.map((path) => {
      const gradient = byPath.get(path);
      if (!gradient) throw usageError(`expected a gradient for ${nameOf(path)}, but got none`, fix);
      if (sameShape(gradient.spec.shape, spec.shape)) return gradient;
      const [wanted, given] = [spec, gradient.spec].map(({ shape }) => formatShape(shape));
      throw shapeMismatch(`expected a gradient of shape ${wanted} for ${nameOf(path)}, but got ${given}`, fix);
    }),
  );
}

function nameOf(path: string): string {
  return path === "" ? "the tensor" : describe(path);
}
