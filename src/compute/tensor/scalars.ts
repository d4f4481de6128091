import type { DType } from "../array/dtype.js";
import { type ScalarValue, widened } from "../array/scalar.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { type Scalar, scalarDType } from "../operators/operand.js";

/** @param make Gives the scalar's node, in a dtype that JavaScript has a typed array for. */
export function scalarOperand(value: ScalarValue, make: (dtype: DType, exact: boolean) => Node): Scalar {
  return { dtype: scalarDType(value), as: (dtype, exact) => g.cast(make(widened(dtype), exact), dtype) };
}
