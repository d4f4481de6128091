import { usageError } from "../../common/errors.js";
import { isPlainObject } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import { Tensor } from "./tensor.js";
import { View } from "./view.js";

// What a jit function takes and returns: tensors and plain values, in lists and plain objects.

const DEEPEST_NESTING = 32;

/** Marks the place of a tensor in what the function has returned. */
export class Slot {
  /** Its position among the function's results, or if `isWritten` among the tensors that the function has changed. */
  readonly index: number;
  readonly isWritten: boolean;

  constructor(index: number, isWritten = false) {
    this.index = index;
    this.isWritten = isWritten;
  }
}

/** A copy with each leaf replaced. A Tensor reaches `replace` as its view. */
export function mapLeaves(given: unknown, replace: (leaf: unknown) => unknown, depth = 0): unknown {
  const value = Tensor.unwrap(given);
  if (value instanceof Slot || value instanceof View || isPrimitive(value)) return replace(value);
  const map = (item: unknown) => mapLeaves(item, replace, depth + 1);
  const container = requireContainer(value, depth);
  if (Array.isArray(container)) return Array.from(container, map);
  const copy = Object.fromEntries(Object.entries(container).map(([name, item]) => [name, map(item)]));
  // The result of `max(dim)` can be unpacked as a list too.
  return Symbol.iterator in container ? Object.assign(copy, { [Symbol.iterator]: container[Symbol.iterator] }) : copy;
}

/** The tensors within a value, in the order of `mapLeaves`, each with the names that lead to it, joined by dots. */
export function tensorsWithin(given: unknown, path = "", depth = 0): [path: string, view: View][] {
  const value = Tensor.unwrap(given);
  if (value instanceof View) return [[path, value.live()]];
  if (isPrimitive(value)) return [];
  return Object.entries(requireContainer(value, depth)).flatMap(([name, item]) =>
    tensorsWithin(item, depth === 0 ? name : `${path}.${name}`, depth + 1),
  );
}

/** Text that is equal for values that one graph can serve. Their tensors are added to `views`, in order. */
export function signatureOf(given: unknown, views: View[], depth = 0): string {
  const value = Tensor.unwrap(given);
  if (value instanceof View) {
    views.push(value.live());
    return value.key + value.storage.context.device.id;
  }
  if (isPrimitive(value))
    return typeof value === "string" ? JSON.stringify(value) : Object.is(value, -0) ? "-0" : describe(value);
  const container = requireContainer(value, depth);
  let text = Array.isArray(container) ? "(" : `(${JSON.stringify(Object.keys(container))}`;
  for (const item of Array.isArray(container) ? container : Object.values(container))
    text += `${signatureOf(item, views, depth + 1)},`;
  return `${text})`;
}

function isPrimitive(value: unknown): boolean {
  return value === null || !["object", "function", "symbol"].includes(typeof value);
}

function requireContainer(value: unknown, depth: number): unknown[] | Record<string, unknown> {
  if (depth < DEEPEST_NESTING && (Array.isArray(value) || isPlainObject(value))) return value;
  const given = depth < DEEPEST_NESTING ? describe(value) : `more than ${DEEPEST_NESTING} levels`;
  const message = `expected tensors and plain values, in lists and objects, but got ${given}`;
  throw usageError(message, fixFor(value));
}

function fixFor(value: unknown): string {
  if (value instanceof Promise) return "A function under jit or grad cannot be async.";
  if (ArrayBuffer.isView(value)) return "Make it a Tensor first.";
  return "Keep the tensors in a plain object, rather than in a Map or an instance of a class.";
}
