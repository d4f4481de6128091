import { describe } from "../describe.js";
import { arrayTypeOf, type DType, isFloat } from "../dtype.js";
import * as g from "../graph/build.js";
import type { Node, ScalarValue } from "../graph/node.js";
import { widened } from "../graph/scalar.js";
import { type Scalar, scalarDType } from "../operators/operand.js";
import { outOfRange } from "../shape.js";

/** @param make Gives the scalar's node, in a dtype that JavaScript has a typed array for. */
export function scalarOperand(value: ScalarValue, make: (dtype: DType, exact: boolean) => Node): Scalar {
  return { dtype: scalarDType(value), as: (dtype, exact) => g.cast(make(widened(dtype), exact), dtype) };
}

/** As PyTorch does, this lets a negative integer wrap into uint8, and a fraction be cut off. */
export function requireFit(value: ScalarValue, dtype: DType): void {
  if (dtype === "bool" || isFloat(dtype) || typeof value === "boolean") return;
  const bits = 8 * arrayTypeOf(dtype).BYTES_PER_ELEMENT;
  const [least, beyond] =
    dtype === "uint8" ? [Number.isInteger(Number(value)) ? -255 : 0, 256] : [-(2 ** (bits - 1)), 2 ** (bits - 1)];
  if (value >= least && value < beyond) return;
  throw outOfRange(`expected a value that ${dtype} can hold, but got ${describe(value)}`, "Use a wider dtype.");
}
