import { ChipmuxError, usageError } from "../../common/errors.js";
import { parseWhole } from "../array/arguments.js";
import { describe, formatShape } from "../array/describe.js";
import { isFloat } from "../array/dtype.js";
import { isScalar } from "../array/scalar.js";
import { outOfRange, type Shape, sameShape, shapeMismatch } from "../array/shape.js";
import { extentOf } from "../array/strides.js";
import * as binary from "../operators/binary.js";
import * as equations from "../operators/einsum.js";
import * as structure from "../operators/structure.js";
import * as unary from "../operators/unary.js";
import { apply } from "./dispatch.js";
import { reshaped, resolveShape, strided, unsqueezed } from "./layout.js";
import { Trace } from "./trace.js";
import { cloned, elementsOf } from "./transfer.js";
import { View } from "./view.js";

// The methods that choose between operators by the value of an argument, or need more than one step.

/** Each exponent up to this one gets a graph of its own, which only multiplies. */
const LARGEST_UNROLLED_EXPONENT = 8;
const FLOAT_POWERS = new Map<unknown, typeof unary.sqrt>([
  [0.5, unary.sqrt],
  [-0.5, unary.rsqrt],
  [-1, unary.reciprocal],
]);
const DIVISIONS = new Map<unknown, typeof binary.div>([
  [undefined, binary.div],
  ["trunc", binary.truncDivide],
  ["floor", binary.floorDivide],
]);
const GELUS = new Map<unknown, typeof unary.gelu>([
  ["none", unary.gelu],
  ["tanh", unary.geluTanh],
]);

export function pow(x: View, exponent: unknown): View {
  const isWhole = Number.isInteger(exponent) || typeof exponent === "bigint";
  const value = isWhole ? Number(exponent) : Number.NaN;
  if (value < 0 && !isFloat(x.spec.dtype)) {
    throw outOfRange(
      `pow: expected an exponent from 0 for ${x.spec.dtype}, but got ${value}`,
      'Convert with `to("float32")`.',
    );
  }
  if (value >= 0 && value <= LARGEST_UNROLLED_EXPONENT) return apply(binary.wholePower, [x], value);
  const special = FLOAT_POWERS.get(exponent);
  return special ? apply(special, [x]) : apply(binary.pow, [x, exponent]);
}

export function div(x: View, other: unknown, roundingMode: unknown): View {
  const operator = DIVISIONS.get(roundingMode);
  if (operator) return apply(operator, [x, other]);
  throw usageError(`there is no rounding mode ${describe(roundingMode)}`, 'Use "trunc" or "floor".');
}

export function round(x: View, given: unknown): View {
  const decimals = parseWhole(given, "decimals");
  if (decimals === 0) return apply(unary.round, [x]);
  return apply(decimals > 0 ? unary.roundFine : unary.roundCoarse, [x, 10 ** Math.abs(decimals)]);
}

export function gelu(x: View, approximate: unknown): View {
  const operator = GELUS.get(approximate);
  if (operator) return apply(operator, [x]);
  throw usageError(`there is no approximation ${describe(approximate)}`, 'Use "none" or "tanh".');
}

export function clamp(x: View, min: unknown, max: unknown): View {
  if (min === undefined && max === undefined)
    throw usageError("clamp: expected a bound, but got neither", "Give min or max.");
  const limits = [min ?? Number.NEGATIVE_INFINITY, max ?? Number.POSITIVE_INFINITY];
  if (isFloat(x.spec.dtype) && limits.every((limit) => typeof limit === "number" && !Number.isNaN(limit))) {
    return apply(binary.clampFloats, [x, ...limits]);
  }
  if (min !== undefined && max !== undefined) return apply(binary.clamp, [x, min, max]);
  return min === undefined ? apply(binary.clampMax, [x, max]) : apply(binary.clampMin, [x, min]);
}

export function where(condition: unknown, ifTrue: unknown, ifFalse: unknown): View {
  const choices = [ifTrue, ifFalse];
  // -0 usually counts as the integer 0. With no tensor to set the dtype, the result must be a float to keep the sign.
  const needsFloat = choices.every(isScalar) && choices.some((choice) => Object.is(choice, -0));
  return apply(binary.where, [condition, ...choices], needsFloat ? "float32" : undefined);
}

export function reshape(x: View, shape: Shape): View {
  const layout = reshaped(x.layout, shape);
  if (layout) return x.with(layout);
  using packed = cloned(x);
  return reshape(packed, shape);
}

export function view(x: View, sizes: readonly unknown[]): View {
  const shape = resolveShape(sizes, x.spec.shape);
  const layout = reshaped(x.layout, shape);
  if (layout) return x.with(layout);
  const message = `${formatShape(x.spec.shape)} with strides ${formatShape(x.layout.strides)} cannot be viewed as ${formatShape(shape)}`;
  throw shapeMismatch(message, "Use `reshape`, which copies where it must.");
}

export function asStrided(x: View, shape: unknown, strides: unknown, offset: unknown): View {
  const layout = strided(shape, strides, offset ?? x.layout.offset);
  const { size } = x.storage.spec;
  if (extentOf(layout) <= size) return x.with(layout);
  throw outOfRange(`expected a view within ${size} elements, but got one of ${extentOf(layout)}`, "Check the strides.");
}

/** A view of `source` that can take the place of `x`. */
export function replacement(x: View, source: unknown): View {
  const other = requireTensor(source);
  if (other.spec.dtype === x.spec.dtype && other.storage.context.device === x.storage.context.device)
    return other.with();
  const [wanted, given] = [x, other].map(({ spec, storage }) => `${spec.dtype} on ${storage.context.device.id}`);
  throw new ChipmuxError("DTYPE_MISMATCH", `set_: expected ${wanted}, but got ${given}`, "Convert it with `to`.");
}

export function requireTensor(value: unknown): View {
  if (value instanceof View) return value.live();
  const fix = isScalar(value)
    ? "Make a 0-d tensor with accelerator.tensor(value)."
    : "Make one with accelerator.tensor(data).";
  throw usageError(`expected a Tensor, but got ${describe(value)}`, fix);
}

function requireTensors(list: unknown): View[] {
  if (Array.isArray(list) && list.length > 0) return list.map(requireTensor);
  throw usageError(`expected a list of at least one Tensor, but got ${describe(list)}`, "Pass them as [a, b].");
}

export function cat(list: unknown, dim: unknown): View {
  return apply(structure.cat, requireTensors(list), parseWhole(dim, "dim"));
}

export function stack(list: unknown, dim: unknown): View {
  const parts = requireTensors(list);
  const [{ spec }] = parts as [View];
  const misfit = parts.find((part) => !sameShape(part.spec.shape, spec.shape));
  if (misfit) {
    const message = `stack: expected one shape, but got ${formatShape(spec.shape)} and ${formatShape(misfit.spec.shape)}`;
    throw shapeMismatch(message, "`cat` joins tensors of different lengths.");
  }
  const layouts = parts.map(({ layout }) => unsqueezed(layout, dim));
  const raised = parts.map((part, index) => part.with(layouts[index]));
  try {
    return cat(raised, dim);
  } finally {
    for (const part of raised) part.dispose();
  }
}

export function einsum(equation: unknown, operands: unknown): View {
  if (typeof equation === "string") return apply(equations.einsum, requireTensors(operands), equation);
  throw usageError(`einsum: expected an equation, but got ${describe(equation)}`, 'Write einsum("ij,jk->ik", a, b).');
}

function countMasked(x: View, mask: unknown): number {
  using count = apply(structure.countMasked, [x, mask]);
  return elementsOf(count)[0] as number;
}

export function maskedSelect(x: View, mask: unknown): View {
  return apply(structure.maskedSelect, [x, mask], countMasked(x, mask));
}

export function maskedScatter(x: View, mask: unknown, source: unknown): View {
  const { size } = requireTensor(source).spec;
  // A trace has no values to count, so its graph counts them as it runs.
  if (Trace.current) return apply(structure.maskedScatter, [x, mask, source], false);
  const needed = countMasked(x, mask);
  if (needed <= size) return apply(structure.maskedScatter, [x, mask, source], true);
  throw shapeMismatch(
    `maskedScatter: expected a source of at least ${needed} elements, but got ${size}`,
    "Check the mask.",
  );
}
