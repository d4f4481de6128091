import { product, sum } from "../../common/collections.js";
import type { DType } from "../array/dtype.js";
import type { ScalarValue } from "../array/scalar.js";
import { broadcastShapes, type Shape, sameShape, withinLimits } from "../array/shape.js";
import type { BinaryFunction, Comparison, Node, Primitive, Reduction, Requirement, UnaryFunction } from "./node.js";
import type { Layout } from "./strided.js";

// Makes nodes and works out their shapes. Steps that change nothing are left out, and so is all work on empty arrays: a
// node that has elements never reads one that has none.

/** A plain number stands for a constant of the other operand's dtype. */
type Term = Node | number;

function make(primitive: Primitive, inputs: Node[], dtype: DType, shape: Shape): Node {
  return { ...primitive, inputs, dtype, shape: withinLimits(shape) };
}

function alike(a: Term, b: Term): [Node, Node] {
  const { dtype } = (typeof a === "number" ? b : a) as Node;
  return [typeof a === "number" ? constant(a, dtype) : a, typeof b === "number" ? constant(b, dtype) : b];
}

export function sizeOf({ shape }: Node): number {
  return product(shape);
}

export function input(dtype: DType, shape: Shape): Node {
  return make({ op: "input" }, [], dtype, shape);
}

export function constant(value: ScalarValue, dtype: DType): Node {
  return make({ op: "constant", value }, [], dtype, []);
}

export function filled(value: ScalarValue, dtype: DType, shape: Shape): Node {
  return broadcast(constant(value, dtype), shape);
}

export function iota(length: number): Node {
  return make({ op: "iota" }, [], "int64", [length]);
}

export function cast(x: Node, dtype: DType): Node {
  return x.dtype === dtype ? x : make({ op: "cast" }, [x], dtype, x.shape);
}

export function reshape(x: Node, shape: Shape): Node {
  if (sameShape(x.shape, shape)) return x;
  return x.op === "reshape" ? reshape(x.inputs[0] as Node, shape) : make({ op: "reshape" }, [x], x.dtype, shape);
}

export function flatten(x: Node): Node {
  return reshape(x, [sizeOf(x)]);
}

export function broadcast(x: Node, shape: Shape): Node {
  return sameShape(x.shape, shape) ? x : make({ op: "broadcast" }, [x], x.dtype, shape);
}

export function transpose(x: Node, axes: readonly number[]): Node {
  if (axes.every((axis, position) => axis === position)) return x;
  const shape = axes.map((axis) => x.shape[axis] as number);
  return make({ op: "transpose", axes }, [x], x.dtype, shape);
}

export function slice(x: Node, axis: number, start: number, count: number, step = 1): Node {
  if (count === x.shape[axis]) return x;
  return make({ op: "slice", axis, start, step }, [x], x.dtype, x.shape.with(axis, count));
}

export function concat(parts: readonly Node[], axis: number): Node {
  const [{ dtype, shape }] = parts as [Node];
  const present = parts.filter((part) => sizeOf(part) > 0);
  if (present.length === 1) return present[0] as Node;
  const length = sum(parts.map((part) => part.shape[axis] as number));
  return make({ op: "concat", axis }, present, dtype, shape.with(axis, length));
}

export function gather(source: Node, indices: Node, layout?: Layout): Node {
  return make({ op: "gather", layout }, [source, indices], source.dtype, indices.shape);
}

export function scatter(target: Node, indices: Node, values: Node, layout?: Layout): Node {
  return make({ op: "scatter", layout }, [target, indices, values], target.dtype, target.shape);
}

/** @param count How many elements of the mask are set. */
export function compress(source: Node, mask: Node, count: number): Node {
  return make({ op: "compress" }, [source, mask], source.dtype, [count]);
}

export function maskedScatter(target: Node, mask: Node, source: Node): Node {
  return make({ op: "maskedScatter" }, [target, mask, source], target.dtype, target.shape);
}

export function requiring(requirement: Requirement, holds: Node, value: Node): Node {
  return make({ op: "require", requirement }, [value, holds], value.dtype, value.shape);
}

export function unary(fn: UnaryFunction, x: Node): Node {
  return make({ op: "unary", fn }, [x], x.dtype, x.shape);
}

export function binary(fn: BinaryFunction, a: Term, b: Term): Node {
  const [x, y] = alike(a, b);
  return make({ op: "binary", fn }, [x, y], x.dtype, broadcastShapes(x.shape, y.shape));
}

export function compare(fn: Comparison, a: Term, b: Term): Node {
  const [x, y] = alike(a, b);
  return make({ op: "compare", fn }, [x, y], "bool", broadcastShapes(x.shape, y.shape));
}

export function where(condition: Node, ifTrue: Term, ifFalse: Term): Node {
  const [x, y] = alike(ifTrue, ifFalse);
  return make({ op: "where" }, [condition, x, y], x.dtype, broadcastShapes(condition.shape, x.shape, y.shape));
}

export function clamp(x: Node, low: Term, high: Term): Node {
  const bounds = [low, high].map((bound) => alike(x, bound)[1]);
  return make({ op: "clamp" }, [x, ...bounds], x.dtype, x.shape);
}

export function reducedShape(shape: Shape, axes: readonly number[], keepDims: boolean): Shape {
  return shape.flatMap((size, axis) => (axes.includes(axis) ? (keepDims ? 1 : []) : size));
}

/** `min` and `max` have no result over an empty axis, which the caller must rule out. */
export function reduce(fn: Reduction, x: Node, axes: readonly number[], keepDims: boolean): Node {
  if (x.shape.length === 0) return x;
  const shape = reducedShape(x.shape, axes, keepDims);
  if (sizeOf(x) === 0) return filled(fn === "prod" ? 1 : 0, x.dtype, shape);
  return make({ op: "reduce", fn, axes, keepDims }, [x], x.dtype, shape);
}

export function argReduce(fn: "min" | "max", x: Node, axis: number, keepDims: boolean): Node {
  if (x.shape.length === 0) return constant(0, "int64");
  return make({ op: "argReduce", fn, axis, keepDims }, [x], "int64", reducedShape(x.shape, [axis], keepDims));
}

export function alongAxis(op: "cumsum" | "softmax" | "logSoftmax", x: Node, axis: number): Node {
  if (x.shape.length === 0) return reshape(alongAxis(op, flatten(x), 0), []);
  return make({ op, axis }, [x], x.dtype, x.shape);
}

export function matmul(a: Node, b: Node): Node {
  const batch = broadcastShapes(a.shape.slice(0, -2), b.shape.slice(0, -2));
  const shape = [...batch, a.shape.at(-2), b.shape.at(-1)] as Shape;
  return a.shape.at(-1) === 0 ? filled(0, a.dtype, shape) : make({ op: "matmul" }, [a, b], a.dtype, shape);
}

export const add = (a: Term, b: Term) => binary("add", a, b);
export const sub = (a: Term, b: Term) => binary("sub", a, b);
export const mul = (a: Term, b: Term) => binary("mul", a, b);
export const div = (a: Term, b: Term) => binary("div", a, b);
export const and = (a: Term, b: Term) => binary("and", a, b);
export const not = (x: Node) => unary("not", x);
export const eq = (a: Term, b: Term) => compare("eq", a, b);
export const lt = (a: Term, b: Term) => compare("lt", a, b);
export const ne = (a: Term, b: Term) => not(eq(a, b));
