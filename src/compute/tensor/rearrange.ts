import { byName, parseAxes, parseFlag, parseWhole } from "../array/arguments.js";
import { parseAxis, shapeMismatch } from "../array/shape.js";
import type { Operator } from "../operators/operator.js";
import * as ordering from "../operators/ordering.js";
import * as patterns from "../operators/patterns.js";
import { apply, applyAll } from "./dispatch.js";
import { elementsOf } from "./transfer.js";
import { View } from "./view.js";

// Reads the arguments of the methods that sort and repeat.

export function sort(operator: Operator<ordering.Order>, x: View, args: readonly unknown[]): View[] {
  const [dim = -1, descending, stable] = byName(args, ["dim", "descending", "stable"], 2);
  // Every sort is stable.
  parseFlag(stable, "stable");
  return applyAll(operator, [x], [parseAxis(dim, x.spec.shape.length), parseFlag(descending, "descending")]);
}

export function topk(x: View, args: readonly unknown[]): View[] {
  const [k, dim = -1, largest = true, sorted] = byName(args, ["k", "dim", "largest", "sorted"]);
  // The results are always sorted.
  parseFlag(sorted, "sorted");
  return applyAll(
    ordering.topk,
    [x],
    [parseAxis(dim, x.spec.shape.length), parseFlag(largest, "largest"), parseWhole(k, "k", 0)],
  );
}

export function flip(x: View, dims: readonly unknown[]): View {
  return apply(patterns.flip, [x], dims.length === 0 ? [] : parseAxes(dims, x.spec.shape.length));
}

export function repeatInterleave(x: View, repeats: unknown, args: readonly unknown[]): View {
  const [dim, outputSize] = byName(args, ["dim", "outputSize"], 1);
  const axis = dim === undefined ? undefined : parseAxis(dim, x.spec.shape.length);
  const stated = outputSize === undefined ? undefined : parseWhole(outputSize, "outputSize", 0);
  if (repeats instanceof View)
    return apply(patterns.repeatUnevenly, [x, repeats], [axis, stated ?? countRepeats(x, repeats, axis)]);
  const count = parseWhole(repeats, "repeats", 0);
  const length = count * (axis === undefined ? x.spec.size : (x.spec.shape[axis] ?? 1));
  if (stated === undefined || stated === length) return apply(patterns.repeatEvenly, [x], [axis, count]);
  throw shapeMismatch(`repeatInterleave: expected an outputSize of ${length}, but got ${stated}`, "Leave it out.");
}

function countRepeats(x: View, repeats: View, axis: number | undefined): number {
  using count = apply(patterns.countRepeats, [x, repeats], axis);
  return parseWhole(elementsOf(count)[0], "the sum of the repeats", 0);
}
