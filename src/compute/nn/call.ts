import { range } from "../../common/collections.js";
import { usageError } from "../../common/errors.js";
import { parseWhole } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import { type Layer, LayerCall } from "../operators/layer.js";
import { requireTensor } from "../tensor/composites.js";
import { applyAll } from "../tensor/dispatch.js";
import { Tensor } from "../tensor/tensor.js";
import type { View } from "../tensor/view.js";

// What the functions of `chipmux/nn` share in reading their arguments and running a layer.

/** One number for every axis of space, or a list with one for each. */
export type PerAxis = number | readonly number[];

export function required(tensor: unknown): View {
  if (tensor === undefined)
    throw usageError("expected a Tensor, but got undefined", "Pass one. If you looked it up, check its name.");
  return requireTensor(Tensor.unwrap(tensor));
}

export function optional(tensor: unknown): View | undefined {
  return tensor == null ? undefined : required(tensor);
}

export function runAll<S extends object>(layer: Layer<S>, operands: (View | undefined)[], settings: S): View[] {
  return applyAll(layer, operands.filter(Boolean), new LayerCall(settings, operands.map(Boolean)));
}

export function run<S extends object>(layer: Layer<S>, operands: (View | undefined)[], settings: S): Tensor {
  return new Tensor(runAll(layer, operands, settings)[0] as View);
}

export function perAxis(given: unknown, name: string, rank: number): unknown[] {
  const list = Array.isArray(given) ? given : [given];
  if (list.length === 1 || list.length === rank) return range(rank).map((axis) => list[axis % list.length]);
  throw usageError(
    `expected ${name} to be a number or a list of ${rank}, but got ${describe(given)}`,
    "Give one for each axis of space.",
  );
}

export function wholePerAxis(given: unknown, name: string, rank: number, least: number): number[] {
  return perAxis(given, name, rank).map((each) => parseWhole(each, name, least));
}
