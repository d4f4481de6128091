import { ChipmuxError, usageError } from "../../common/errors.js";
import { formatShape } from "../array/describe.js";
import { parseShape, sameShape, shapeMismatch } from "../array/shape.js";
import { contiguousLayout, extentOf } from "../array/strides.js";
import { categoryOf } from "../operators/operand.js";
import { inPlace, type Operator } from "../operators/operator.js";
import * as structure from "../operators/structure.js";
import { apply } from "./dispatch.js";
import { requireNotInUse } from "./in-use.js";
import { DeviceStorage } from "./storage.js";
import { requireReshapable, Trace } from "./trace.js";
import { downloadSync, movedTo } from "./transfer.js";
import { View } from "./view.js";

// In-place operators. Each computes a new value and then puts it in the storage, so that overlapping operands are safe
// and a device whose buffers are immutable can do them too.

/** @param values A new tensor of the target's dtype and shape, which is used up. */
export function overwrite(target: View, values: View): void {
  using source = values;
  if (target.spec.size === 0) return;
  const trace = Trace.current;
  if (trace) trace.write(target, source);
  else writeOnDevice(target, source);
}

function writeOnDevice(target: View, source: View): void {
  const { layout } = target;
  const storage = target.storage as DeviceStorage;
  requireNotInUse(storage);
  if (target.isWhole) {
    storage.take(source.storage as DeviceStorage);
  } else if (target.contiguous) {
    storage.write(layout.offset, source.buffer());
  } else {
    using whole = new View(storage);
    const { shape, strides, offset } = layout;
    if (storage.context.device.tensors.slicesAtOperands)
      patch(structure.overwrite, [whole, source, offset], [shape, strides, 0]);
    else patch(structure.overwrite, [whole, source], [shape, strides, offset]);
  }
}

/** Stores the result of an operator that changes a few elements of its first operand, without copying the others. */
export function patch<S>(operator: Operator<S>, operands: readonly [View, ...unknown[]], settings: S): void {
  const [target, ...others] = operands;
  const isReadAgain = others.some((other) => other instanceof View && other.storage === target.storage);
  const isInPlace = !Trace.current && target.live().isWhole && !isReadAgain;
  if (isInPlace) requireNotInUse(target.storage as DeviceStorage);
  storeResult(target, apply(isInPlace ? inPlace(operator) : operator, operands, settings));
}

function requireDistinctElements({ layout: { shape, strides }, spec }: View): void {
  if (spec.size === 0 || !shape.some((size, axis) => size > 1 && strides[axis] === 0)) return;
  throw usageError("an expanded tensor repeats its elements, so it cannot be written to", "`clone` it first.");
}

export function fill(target: View, value: unknown): void {
  const { spec, storage } = target.live();
  overwrite(target, apply(structure.fill, [value], [spec.dtype, spec.shape], storage.context));
}

export function copyInto(target: View, source: View): void {
  const { dtype, shape } = target.live().spec;
  const { context } = target.storage;
  requireDistinctElements(target);
  using near = source.storage.context.device === context.device ? source.with() : movedTo(source, context, dtype);
  overwrite(target, apply(structure.copy, [near], [dtype, shape], context));
}

/** Stores the result of an operator in its first operand, and disposes of it. */
export function storeResult(target: View, computed: View): void {
  using result = computed;
  const [wanted, given] = [target.spec, result.spec];
  if (!sameShape(wanted.shape, given.shape)) {
    const message = `expected a result of shape ${formatShape(wanted.shape)} to store in place, but got ${formatShape(given.shape)}`;
    throw shapeMismatch(message, "Use the form without an underscore.");
  }
  if (categoryOf(given.dtype) > categoryOf(wanted.dtype)) {
    const message = `expected a result that fits ${wanted.dtype} to store in place, but got ${given.dtype}`;
    throw new ChipmuxError("DTYPE_MISMATCH", message, "Use the form without an underscore.");
  }
  if (!target.contiguous) requireDistinctElements(target);
  if (given.dtype === wanted.dtype) overwrite(target, result);
  else copyInto(target, result);
}

function awaitOutcome(result: View): void {
  using first = result.with(contiguousLayout([]));
  downloadSync(first);
}

/** The storage keeps its contents, and grows by zeros if it is too small. Its other views stay valid. */
export function resized(view: View, sizes: unknown): View {
  const { storage, spec, layout } = view.live();
  const shape = parseShape(sizes);
  if (sameShape(shape, spec.shape)) return view.with();
  const target = contiguousLayout(shape, layout.offset);
  if (extentOf(target) > storage.spec.size) {
    requireReshapable(view);
    if (storage instanceof DeviceStorage) requireNotInUse(storage);
    using whole = new View(storage);
    using grown = apply(structure.grow, [whole], extentOf(target));
    // If growing fails later, the old elements are too few to fall back on. So any failure must show now.
    if (storage instanceof DeviceStorage && storage.buffer) awaitOutcome(grown);
    storage.take(grown.storage);
  }
  return view.with(target);
}
