import { usageError } from "../../common/errors.js";
import { byName, parseAxes, parseFlag, parseNumber } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import { parseAxis } from "../array/shape.js";
import type { Operator } from "../operators/operator.js";
import * as reductions from "../operators/reductions.js";
import { apply, applyAll } from "./dispatch.js";
import { parseTensorDType } from "./transfer.js";
import type { View } from "./view.js";

// Reads the arguments of the reductions, whose signatures differ in PyTorch.

type Reduction = Operator<reductions.Over>;

function over(
  { spec, storage }: View,
  dim: unknown,
  keepdim: unknown,
  dtype?: unknown,
  parameter?: number,
): reductions.Over {
  const wanted = dtype === undefined ? undefined : parseTensorDType(storage.context, dtype);
  return [parseAxes(dim, spec.shape.length), parseFlag(keepdim, "keepdim"), wanted, parameter];
}

export function reduce(operator: Reduction, x: View, args: readonly unknown[]): View {
  const [dim, keepdim] = byName(args, ["dim", "keepdim"]);
  return apply(operator, [x], over(x, dim, keepdim));
}

export function accumulate(operator: Reduction, x: View, args: readonly unknown[]): View {
  const [dim, keepdim, dtype] = byName(args, ["dim", "keepdim", "dtype"], 2);
  return apply(operator, [x], over(x, dim, keepdim, dtype));
}

/** Along one dimension, or over all elements if none is given. */
export function choose(whole: Reduction, along: Reduction, x: View, args: readonly unknown[]): View[] {
  const [dim, keepdim] = byName(args, ["dim", "keepdim"]);
  if (dim === undefined) return [apply(whole, [x], over(x, dim, keepdim))];
  return applyAll(along, [x], over(x, parseAxis(dim, x.spec.shape.length), keepdim));
}

export function spread(operator: Reduction, x: View, args: readonly unknown[]): View {
  // In PyTorch a second argument by position is `unbiased`, which would be mistaken for `keepdim`.
  const [dim, keepdim, correction = 1] = byName(args, ["dim", "keepdim", "correction"], 1);
  return apply(operator, [x], over(x, dim, keepdim, undefined, parseNumber(correction, "correction")));
}

export function norm(x: View, args: readonly unknown[]): View {
  const [p = 2, dim, keepdim, dtype] = byName(args, ["p", "dim", "keepdim", "dtype"], 3);
  if (typeof p === "string" && p !== "fro") {
    throw usageError(
      `expected p to be a number or "fro", but got ${describe(p)}`,
      "For the largest magnitude, pass Infinity.",
    );
  }
  return apply(reductions.norm, [x], over(x, dim, keepdim, dtype, p === "fro" ? 2 : parseNumber(p, "p")));
}

export function scan(operator: Operator<reductions.Along>, x: View, args: readonly unknown[]): View {
  const [dim, dtype] = byName(args, ["dim", "dtype"], 1);
  const wanted = dtype === undefined ? undefined : parseTensorDType(x.storage.context, dtype);
  return apply(operator, [x], [parseAxis(dim, x.spec.shape.length), wanted]);
}
