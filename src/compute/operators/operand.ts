import { ChipmuxError } from "../../common/errors.js";
import { type DType, isFloat, TENSOR_DTYPES } from "../array/dtype.js";
import type { ScalarValue } from "../array/scalar.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";

/**
 * A JavaScript number, bigint or boolean as an operand. An operator sees only its kind, so that one graph serves
 * every value.
 */
export interface Scalar {
  /** What it would be as a tensor. A whole number counts as an integer, as it would in Python. */
  dtype: "bool" | "int64" | "float32";
  /** @param exact Refuse a value that an integer dtype cannot hold, rather than wrap it. */
  as(dtype: DType, exact: boolean): Node;
}

export type Operand = Node | Scalar;

export function scalarDType(value: ScalarValue): Scalar["dtype"] {
  if (typeof value === "boolean") return "bool";
  return typeof value === "bigint" || (Number.isInteger(value) && Math.abs(value) < 2 ** 63) ? "int64" : "float32";
}

export function isNode(operand: Operand): operand is Node {
  return "op" in operand;
}

export function convert(operand: Operand, dtype: DType, { exact = false } = {}): Node {
  return isNode(operand) ? g.cast(operand, dtype) : operand.as(dtype, exact);
}

function promote(a: DType, b: DType): DType {
  const [narrow, wide] = TENSOR_DTYPES.indexOf(a) < TENSOR_DTYPES.indexOf(b) ? [a, b] : [b, a];
  if (narrow === "uint8" && wide === "int8") return "int16";
  return narrow === "float16" && wide === "bfloat16" ? "float32" : wide;
}

/** 0 for bool, 1 for an integer and 2 for a float. */
export function categoryOf(dtype: DType): number {
  return dtype === "bool" ? 0 : isFloat(dtype) ? 2 : 1;
}

/** PyTorch's rule. Tensors with dimensions decide. 0-d tensors, and then scalars, count only if of a higher category. */
export function resultType(...operands: Operand[]): DType {
  const tierOf = (operand: Operand) => (isNode(operand) ? (operand.shape.length > 0 ? 0 : 1) : 2);
  const byTier = [0, 1, 2].flatMap((tier) => {
    const dtypes = operands.filter((operand) => tierOf(operand) === tier).map(({ dtype }) => dtype as DType);
    return dtypes.length > 0 ? dtypes.reduce(promote) : [];
  });
  return byTier.reduce((decided, later) => (categoryOf(later) > categoryOf(decided) ? later : decided));
}

export function promoteAll(nodes: readonly Node[]): DType {
  return nodes.map(({ dtype }) => dtype).reduce(promote);
}

export function orFloat32(dtype: DType): DType {
  return isFloat(dtype) ? dtype : "float32";
}

/** Which dtypes an operator is defined for. */
export interface Domain {
  name: string;
  has(dtype: DType): boolean;
}

export const ANY: Domain = { name: "any dtype", has: () => true };
export const NUMBERS: Domain = { name: "an integer or float dtype", has: (dtype) => dtype !== "bool" };
export const FLOATS: Domain = { name: "a float dtype", has: isFloat };
export const BITS: Domain = { name: "bool or an integer dtype", has: (dtype) => !isFloat(dtype) };
export const INDICES: Domain = {
  name: "indices of int64 or int32",
  has: (dtype) => dtype === "int64" || dtype === "int32",
};
export const BOOL: Domain = { name: "bool", has: (dtype) => dtype === "bool" };

export function within(domain: Domain, dtype: DType): DType {
  if (domain.has(dtype)) return dtype;
  throw new ChipmuxError("UNSUPPORTED", `expected ${domain.name}, but got ${dtype}`, "Convert the tensor with `to`.");
}

export function requireSameDType(a: Node, b: Node): void {
  if (a.dtype === b.dtype) return;
  const message = `expected two tensors of one dtype, but got ${a.dtype} and ${b.dtype}`;
  throw new ChipmuxError("DTYPE_MISMATCH", message, "Convert one of them with `to`.");
}
