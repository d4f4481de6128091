import { ChipmuxError } from "../../common/errors.js";
import { byName, option, parseWhole } from "../array/arguments.js";
import { parseAxis } from "../array/shape.js";
import type { Operator } from "../operators/operator.js";
import { TensorHandle } from "./handle.js";
import { patch, storeResult } from "./mutate.js";
import type { Diagonal, Dim } from "./types.js";
import type { View } from "./view.js";

// What the methods of Tensor share in reading their arguments and storing their results.

/** The view of a tensor, which must be live. */
export function own(tensor: TensorHandle): View {
  return TensorHandle.unwrap(tensor).live();
}

/** Dimensions as separate arguments, in one list, or absent. */
export function dimsOf(args: readonly unknown[]): unknown {
  return args.length > 1 ? args : args[0];
}

/** The default is 0. */
export function dimOf(given: Dim | undefined): unknown {
  return byName([given], ["dim"])[0] ?? 0;
}

export function diagonalOf(given: Diagonal | undefined): number {
  return parseWhole(byName([given], ["diagonal"])[0] ?? 0, "diagonal");
}

/** As a further operand, if it is given. */
export function alphaIn(named: object | undefined): unknown[] {
  return [option(named, "alpha")].filter((alpha) => alpha !== undefined);
}

/** Changes some of the target's elements in place, by an operator that takes a dimension. */
export function patchAlong<T extends TensorHandle>(
  operator: Operator<number>,
  target: T,
  dim: unknown,
  ...operands: unknown[]
): T {
  patch(operator, [own(target), ...operands.map(TensorHandle.unwrap)], parseAxis(dim, target.ndim));
  return target;
}

/** Stores `result` in `target`, and disposes of it. */
export function store<T extends TensorHandle>(target: T, result: TensorHandle): T {
  storeResult(own(target), own(result));
  return target;
}

export function noComplexNumbers(name: string): ChipmuxError {
  const fix = "Keep real and imaginary parts in a last dimension of size 2.";
  return new ChipmuxError("UNSUPPORTED", `${name}: tensors have no complex dtypes`, fix);
}
