import type { ValueInfo } from "../../array/values.js";
import { type Declaration, dtypeOf, type Type } from "../schema.js";

/** Undefined if it has no type, or one that a device cannot hold. */
export function infoOf({ name = "", type }: Declaration): ValueInfo | undefined {
  const described = describe(type);
  return described && { name, ...described };
}

function describe({ tensor, sequence, optional }: Type = {}): Omit<ValueInfo, "name"> | undefined {
  const item = (sequence ?? optional)?.item;
  const inner = item && describe(item);
  if (inner) return sequence ? { ...inner, container: "sequence" } : { ...inner, optional: true };
  const dtype = dtypeOf(tensor?.elementType);
  if (!dtype || dtype === "string") return undefined;
  if (!tensor?.shape) return { dtype, shape: [], anyRank: true };
  const { dimensions = [] } = tensor.shape;
  const shape = dimensions.map(({ size = -1 }) => Math.max(size, -1));
  return { dtype, shape, ...(shape.includes(-1) && { dimNames: dimensions.map(({ name = "" }) => name) }) };
}
