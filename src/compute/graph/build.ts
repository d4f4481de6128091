import { product, sum } from "../../common/collections.js";
import type { DType, TypedArray } from "../array/dtype.js";
import type { ScalarValue } from "../array/scalar.js";
import { broadcastShapes, type Shape, sameShape, withinLimits } from "../array/shape.js";
import type { Layout } from "../array/strides.js";
import type {
  BinaryFunction,
  Comparison,
  Convolution,
  Name,
  Node,
  NodeOf,
  Padding,
  Primitive,
  Reduction,
  Requirement,
  Sliding,
  UnaryFunction,
} from "./node.js";

// Makes nodes and works out their shapes. Steps that change nothing are left out, and so is all work on empty arrays: a
// node that has elements never reads one that has none.

/** A plain number stands for a constant of the other operand's dtype. */
type Term = Node | number;

let nodesMade = 0;

/** The serial that the next node will get. */
export function nextSerial(): number {
  return nodesMade;
}

export function make(primitive: Primitive, inputs: Node[], dtype: DType, shape: Shape): Node {
  return { ...primitive, serial: nodesMade++, inputs, dtype, shape: withinLimits(shape) };
}

/** Turns a node that has been computed into `leaf`, which has its dtype and shape. The node's readers stay as they are. */
export function become(node: Node, leaf: Node): void {
  Object.assign(node, leaf, { serial: node.serial });
}

function alike(a: Term, b: Term): [Node, Node] {
  const { dtype } = (typeof a === "number" ? b : a) as Node;
  return [typeof a === "number" ? constant(a, dtype) : a, typeof b === "number" ? constant(b, dtype) : b];
}

export function sizeOf({ shape }: Node): number {
  return product(shape);
}

export function hasElements(node: Node): boolean {
  return sizeOf(node) > 0;
}

export function input(dtype: DType, shape: Shape): Node {
  return make({ op: "input" }, [], dtype, shape);
}

export function constant(value: ScalarValue, dtype: DType): Node {
  return make({ op: "constant", value }, [], dtype, []);
}

export function literal(data: TypedArray, dtype: DType, shape: Shape): Node {
  return make({ op: "literal", data }, [], dtype, shape);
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

export function bitcast(x: Node, dtype: DType): Node {
  return x.dtype === dtype ? x : make({ op: "bitcast" }, [x], dtype, x.shape);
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

/** A position that is known already becomes part of the graph. */
function knownPosition(start: Node | number): number | undefined {
  return typeof start === "number" ? start : start.op === "constant" ? Number(start.value) : undefined;
}

export function sliceAt(x: Node, axis: number, start: Node, count: number): Node {
  const known = count === x.shape[axis] ? 0 : knownPosition(start);
  if (known !== undefined) return slice(x, axis, known, count);
  return make({ op: "sliceAt", axis }, [x, start], x.dtype, x.shape.with(axis, count));
}

export function updateAt(target: Node, axis: number, start: Node | number, values: Node): Node {
  const [length, count] = [target.shape[axis], values.shape[axis]] as [number, number];
  const known = count === length || count === 0 ? 0 : knownPosition(start);
  if (known === undefined)
    return make({ op: "updateAt", axis }, [target, values, start as Node], target.dtype, target.shape);
  return concat(
    [slice(target, axis, 0, known), values, slice(target, axis, known + count, length - known - count)],
    axis,
  );
}

export function reverse(x: Node, axes: readonly number[]): Node {
  const moving = axes.filter((axis) => (x.shape[axis] as number) > 1);
  return moving.length === 0 ? x : make({ op: "reverse", axes: moving }, [x], x.dtype, x.shape);
}

export function paddedSize(size: number, [before, after, between = 0]: Padding): number {
  return before + size + Math.max(0, size - 1) * between + after;
}

export function pad(x: Node, padding: readonly Padding[], filler: Term = 0): Node {
  const shape = x.shape.map((size, axis) => paddedSize(size, padding[axis] as Padding));
  const [, value] = alike(x, filler);
  if (sameShape(shape, x.shape)) return x;
  return sizeOf(x) === 0 ? broadcast(value, shape) : make({ op: "pad", padding }, [x, value], x.dtype, shape);
}

export function concat(parts: readonly Node[], axis: number): Node {
  const [{ dtype, shape }] = parts as [Node];
  const present = parts.filter(hasElements);
  if (present.length === 1) return present[0] as Node;
  const length = sum(parts.map((part) => part.shape[axis] as number));
  return make({ op: "concat", axis }, present, dtype, shape.with(axis, length));
}

export function gather(source: Node, indices: Node, axis = 0, layout?: Layout): Node {
  const shape = source.shape.toSpliced(axis, 1, ...indices.shape);
  return make({ op: "gather", axis, layout }, [source, indices], source.dtype, shape);
}

type Scattering = Partial<Pick<NodeOf<"scatter">, "axis" | "combine" | "layout">>;

export function scatter(
  target: Node,
  indices: Node,
  values: Node,
  { axis = 0, combine, layout }: Scattering = {},
): Node {
  if (sizeOf(values) === 0) return target;
  return make({ op: "scatter", axis, combine, layout }, [target, indices, values], target.dtype, target.shape);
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

export function named(name: Name, value: Node, ...operands: Node[]): Node {
  return sizeOf(value) === 0 ? value : make({ op: "named", name }, [value, ...operands], value.dtype, value.shape);
}

export function detach(x: Node): Node {
  return named("detached", x);
}

export function unary(fn: UnaryFunction, x: Node): Node {
  return make({ op: "unary", fn }, [x], x.dtype, x.shape);
}

export function binary(fn: BinaryFunction, a: Term, b: Term): Node {
  const [x, y] = alike(a, b);
  return make({ op: "binary", fn }, [x, y], x.dtype, broadcastShapes(x.shape, y.shape));
}

function compare(fn: Comparison, a: Term, b: Term): Node {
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

export function argSort(x: Node, axis: number, descending: boolean, count = x.shape[axis] as number): Node {
  return make({ op: "argSort", axis, descending }, [x], "int64", x.shape.with(axis, count));
}

/** How far a window reaches, from its first element to its last. */
export function reachOf(size: number, dilation: number): number {
  return (size - 1) * dilation + 1;
}

/** How many positions a window has along each axis. */
function positionCounts(shape: Shape, sizes: Shape, { strides, dilations }: Sliding): Shape {
  return sizes.map((size, axis) => {
    const reach = reachOf(size, dilations[axis] as number);
    return Math.max(0, Math.floor(((shape[axis] as number) - reach) / (strides[axis] as number)) + 1);
  });
}

export function window(fn: NodeOf<"window">["fn"], x: Node, sizes: Shape, { strides, dilations }: Sliding): Node {
  return make(
    { op: "window", fn, sizes, strides, dilations },
    [x],
    x.dtype,
    positionCounts(x.shape, sizes, { strides, dilations }),
  );
}

export function convolve(x: Node, filters: Node, convolution: Convolution): Node {
  const { strides, dilations, padding, groups } = convolution;
  const space = x.shape.slice(2).map((size, axis) => paddedSize(size, padding[axis] as Padding));
  const shape = [x.shape[0], filters.shape[0], ...positionCounts(space, filters.shape.slice(2), convolution)] as Shape;
  if (sizeOf(x) === 0 || sizeOf(filters) === 0) return filled(0, x.dtype, shape);
  return make({ op: "convolve", strides, dilations, padding, groups }, [x, filters], x.dtype, shape);
}

export const add = (a: Term, b: Term) => binary("add", a, b);
export const sub = (a: Term, b: Term) => binary("sub", a, b);
export const mul = (a: Term, b: Term) => binary("mul", a, b);
export const div = (a: Term, b: Term) => binary("div", a, b);
export const and = (a: Term, b: Term) => binary("and", a, b);
export const or = (a: Term, b: Term) => binary("or", a, b);
export const min = (a: Term, b: Term) => binary("min", a, b);
export const max = (a: Term, b: Term) => binary("max", a, b);
export const not = (x: Node) => unary("not", x);
export const eq = (a: Term, b: Term) => compare("eq", a, b);
export const lt = (a: Term, b: Term) => compare("lt", a, b);
export const le = (a: Term, b: Term) => compare("le", a, b);
export const ne = (a: Term, b: Term) => not(eq(a, b));
