import { product, range, sum } from "../../common/collections.js";
import { bitWidthOf, type DType, isFloat, type TypedArray } from "../array/dtype.js";
import { encodeAll } from "../array/elements.js";
import { halfBits, halfValue, isHalf } from "../array/halves.js";
import type { ScalarValue } from "../array/scalar.js";
import type { Shape } from "../array/shape.js";
import { contiguousLayout } from "../array/strides.js";
import type { HostArray } from "../array/values.js";
import * as g from "./build.js";
import { padByJoining } from "./identities.js";
import { type BinaryFunction, inOrder, type Node, type UnaryFunction } from "./node.js";

// Works out small constant arrays while a graph is being built, since the shapes of later nodes may depend on them.

/** Far more than any shape has, and few enough to be written into a graph. */
const MOST_FOLDED_ELEMENTS = 1024;

/** A float is a number. An integer or a bool is a bigint, so that it is exact. */
type Element = number | bigint;

/** The elements of a constant or a literal. Undefined for any other node that has some. */
function knownElements(node: Node): Element[] | undefined {
  const { dtype } = node;
  if (g.sizeOf(node) === 0) return [];
  if (node.op === "constant") return [stored(node.value, dtype)];
  if (node.op !== "literal") return undefined;
  const elements = node.data as ArrayLike<Element>;
  return Array.from(elements, (each) => (isHalf(dtype) ? halfValue(each as number, dtype) : stored(each, dtype)));
}

export function knownNumbers(node: Node): number[] | undefined {
  return knownElements(node)?.map(Number);
}

export function leafOf({ data, dtype, shape }: HostArray): Node {
  if (data.length === 0) return g.filled(0, dtype, shape);
  const literal = g.literal(data, dtype, shape);
  return shape.length > 0 ? literal : g.constant(knownElements(literal)?.[0] as Element, dtype);
}

export function listOf(elements: readonly Element[], dtype: DType, shape: Shape = [elements.length]): Node {
  return leafOf({ data: encodeAll(elements, dtype) as TypedArray, dtype, shape });
}

/**
 * A constant or a literal in place of the node, or else the node.
 * @param since The nodes before this serial have been folded already.
 */
export function fold(node: Node, since = 0): Node {
  const elements = node.serial >= since && node.inputs.length + Number(node.op === "iota") > 0 && evaluate(node, since);
  return elements && elements.length > 0 ? listOf(elements, node.dtype, node.shape) : node;
}

function evaluate(result: Node, since: number, values = new Map<Node, Element[]>()): Element[] | undefined {
  const isLarge = (node: Node) => g.sizeOf(node) > MOST_FOLDED_ELEMENTS;
  const isLeaf = (node: Node) => node.serial < since || node.op === "constant" || node.op === "literal";
  const nodes = inOrder([result], (node) => values.has(node) || isLeaf(node) || isLarge(node));
  if (nodes.some(isLarge)) return undefined;
  for (const node of nodes.filter((each) => !values.has(each))) {
    const elements = isLeaf(node) ? knownElements(node) : compute(node, values);
    if (!elements) return undefined;
    values.set(node, elements);
  }
  return values.get(result);
}

/** As a cast to the dtype would leave it. */
function stored(value: ScalarValue, dtype: DType): Element {
  if (dtype === "bool") return Number(value) === 0 ? 0n : 1n;
  if (isHalf(dtype)) return halfValue(halfBits(Number(value), dtype), dtype);
  if (isFloat(dtype)) return dtype === "float32" ? Math.fround(Number(value)) : Number(value);
  const whole = BigInt(typeof value === "number" ? Math.trunc(value) : value);
  return (dtype.startsWith("u") ? BigInt.asUintN : BigInt.asIntN)(bitWidthOf(dtype), whole);
}

/** A large integer would be rounded twice, and what an integer makes of a large float is up to the device. */
function isCastExactly(value: Element, dtype: DType): boolean {
  return isFloat(dtype) === (typeof value === "number") || Math.abs(Number(value)) <= Number.MAX_SAFE_INTEGER;
}

// Each of these serves for bigints too, wherever the primitive takes integers.
const UNARY: Partial<Record<UnaryFunction, (x: number) => number>> = {
  abs: (x) => (x < 0 || Object.is(x, -0) ? -x : x),
  neg: (x) => -x,
  ceil: Math.ceil,
  floor: Math.floor,
  sqrt: Math.sqrt,
  reciprocal: (x) => 1 / x,
};

const BINARY: Partial<Record<BinaryFunction | "eq" | "lt" | "le", (a: number, b: number) => ScalarValue>> = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  fmod: (a, b) => a % b,
  min: (a, b) => (a < b || Number.isNaN(a) ? a : b),
  max: (a, b) => (a > b || Number.isNaN(a) ? a : b),
  and: (a, b) => a & b,
  or: (a, b) => a | b,
  xor: (a, b) => a ^ b,
  eq: (a, b) => a === b,
  lt: (a, b) => a < b,
  le: (a, b) => a <= b,
};

const REDUCERS = { sum: BINARY.add, prod: BINARY.mul, min: BINARY.min, max: BINARY.max };

/** Undefined for what is left to the device: the primitives that shapes have no use for, and whatever would fail. */
function compute(node: Node, values: Map<Node, Element[]>): Element[] | undefined {
  const { dtype, shape } = node;
  const inputs = node.inputs.map((input) => values.get(input) as number[]);
  const [x, y] = inputs as [number[], number[]];
  const [source, second] = node.inputs as [Node, Node];
  const elementwise = (fn: ((...operands: number[]) => ScalarValue) | undefined) => {
    const spread = node.inputs.map((input, side) => broadcast(inputs[side] as number[], input.shape, shape));
    return fn && range(product(shape)).map((at) => stored(fn(...spread.map((each) => each[at] as number)), dtype));
  };
  const strides = source ? contiguousLayout(source.shape).strides : [];
  switch (node.op) {
    case "iota":
      return range(product(shape)).map(BigInt);
    case "cast":
      return x.every((each) => isCastExactly(each, dtype)) ? elementwise((each) => each) : undefined;
    case "reshape":
      return x;
    case "require":
      return y[0] ? x : undefined;
    case "broadcast":
      return broadcast(x, source.shape, shape);
    case "transpose":
      return read(
        x,
        shape,
        node.axes.map((axis) => strides[axis] as number),
      );
    case "slice": {
      const stride = strides[node.axis] as number;
      return read(x, shape, strides.with(node.axis, stride * node.step), stride * node.start);
    }
    case "reverse": {
      const signed = strides.map((stride, axis) => (node.axes.includes(axis) ? -stride : stride));
      return read(
        x,
        shape,
        signed,
        sum(node.axes.map((axis) => ((shape[axis] as number) - 1) * (strides[axis] as number))),
      );
    }
    case "concat": {
      const rows = product(shape.slice(0, node.axis));
      return range(rows).flatMap((row) => inputs.flatMap((part) => partOf(part, row, part.length / rows)));
    }
    case "gather": {
      const [length, run] = [source.shape[node.axis], strides[node.axis]] as [number, number];
      if (y.some((index) => index < 0 || index >= length)) return undefined;
      const rows = range(product(shape.slice(0, node.axis)));
      return rows.flatMap((row) => y.flatMap((index) => partOf(x, row * length + Number(index), run)));
    }
    case "pad":
      return evaluate(padByJoining(source, node.padding, second), 0, values);
    case "unary":
      return elementwise(node.fn === "not" ? (each) => (dtype === "bool" ? !each : ~each) : UNARY[node.fn]);
    case "binary":
      return ["div", "fmod"].includes(node.fn) && (y as Element[]).includes(0n)
        ? undefined
        : elementwise(BINARY[node.fn]);
    case "compare":
      return elementwise(BINARY[node.fn]);
    case "where":
      return elementwise((condition, ifTrue, ifFalse) => (condition ? ifTrue : ifFalse));
    case "reduce": {
      const order = [...range(strides.length).filter((axis) => !node.axes.includes(axis)), ...node.axes];
      const rows = evaluate(g.transpose(source, order), 0, values) as number[];
      const combine = REDUCERS[node.fn] as (a: number, b: number) => number;
      const count = product(shape);
      return range(count).map((row) => stored(partOf(rows, row, rows.length / count).reduce(combine), dtype));
    }
    default:
      return undefined;
  }
}

function partOf<T>(elements: readonly T[], index: number, length: number): T[] {
  return elements.slice(index * length, (index + 1) * length);
}

function read<T>(elements: readonly T[], shape: Shape, strides: readonly number[], offset = 0): T[] {
  const positions = shape.reduce(
    (starts, size, axis) =>
      starts.flatMap((start) => range(size).map((index) => start + index * (strides[axis] as number))),
    [offset],
  );
  return positions.map((position) => elements[position] as T);
}

function broadcast<T>(elements: readonly T[], from: Shape, to: Shape): T[] {
  const { strides } = contiguousLayout(from);
  const strideAt = (axis: number) => ((from.at(axis) ?? 1) === 1 ? 0 : (strides.at(axis) as number));
  return read(
    elements,
    to,
    to.map((_, axis) => strideAt(axis - to.length)),
  );
}
