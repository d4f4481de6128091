import type { DType, TypedArray } from "../array/dtype.js";
import type { ScalarValue } from "../array/scalar.js";
import type { Shape } from "../array/shape.js";
import type { Layout } from "../array/strides.js";

// The primitives that every tensor operator is made of, as plain data. A driver sees no other node, no empty array
// and no mixed dtypes, and computes no arithmetic on bool.

/** `abs`, `neg` and `relu` take any number, `not` takes bool and integers, and the rest floats. `round` is to even. */
export type UnaryFunction =
  | "abs"
  | "neg"
  | "relu"
  | "not"
  | "ceil"
  | "floor"
  | "round"
  | "exp"
  | "expm1"
  | "log"
  | "log1p"
  | "sqrt"
  | "reciprocal"
  | "sin"
  | "cos"
  | "tan"
  | "atan"
  | "tanh"
  | "erf";

/**
 * Integers wrap, their `div` truncates, and a divisor of 0 fails the run. `fmod` has the sign of the dividend. `pow`
 * takes floats. `min` and `max` pass NaN on. `and`, `or` and `xor` take bool and integers.
 */
export type BinaryFunction = "add" | "sub" | "mul" | "div" | "fmod" | "pow" | "min" | "max" | "and" | "or" | "xor";
export type Comparison = "eq" | "lt" | "le";
export type Reduction = "sum" | "prod" | "min" | "max";

export type Requirement = "nonZeroDivisor" | "longEnoughSource" | "indexInRange" | "validWeights" | "validRepeats";

/** What a value is, where its derivative is not that of the primitives that compute it. */
export type Name =
  /** What a derivative is taken with respect to. */
  | "variable"
  /** No derivative flows through it. */
  | "detached"
  /** A function that only jumps, of any number of operands. */
  | "step"
  | "sigmoid"
  | "silu"
  | "geluTanh"
  /** (x, bound): on the bound, it is x. */
  | "atLeast"
  | "atMost"
  /** (x, lower bound, upper bound): on a bound, it is the bound. */
  | "between"
  /** (x, lower bound, upper bound): on a bound, it is x. */
  | "clamped"
  /** (x): a `reduce` along one axis to its `min` or `max`, which is the first such element. */
  | "first";

/** How many elements go at each end of an axis, and between any two. None is negative. */
export type Padding = readonly [before: number, after: number, between?: number];

/** How a window moves over an array, with an entry for each axis that it moves along. It never reaches past the ends. */
export interface Sliding {
  strides: readonly number[];
  /** The distance between the elements that it covers. */
  dilations: readonly number[];
}

export interface Convolution extends Sliding {
  /** With zeros. */
  padding: readonly Padding[];
  groups: number;
}

export type Primitive =
  /** Given at each run. Weights are inputs too, since a compiler is slow to take in a large constant. */
  | { op: "input" }
  /** An input of a region. */
  | { op: "parameter" }
  /** 0-d. */
  | { op: "constant"; value: ScalarValue }
  /** A small array that is part of the graph. */
  | { op: "literal"; data: TypedArray }
  /** 0, 1, 2 and so on, as 1-D int64. */
  | { op: "iota" }
  /** To the node's own dtype or shape. */
  | { op: "cast" | "reshape" | "broadcast" }
  /** The same bits as another dtype of that width. Neither is bool. */
  | { op: "bitcast" }
  | { op: "transpose"; axes: readonly number[] }
  | { op: "slice"; axis: number; start: number; step: number }
  /** (source, one integer): the range that starts there, which must lie within the source. */
  | { op: "sliceAt"; axis: number }
  /** (target, values, one integer): the target with such a range replaced. */
  | { op: "updateAt"; axis: number }
  | { op: "concat"; axis: number }
  | { op: "reverse"; axes: readonly number[] }
  /** (source, 0-d filler), with an entry for every axis. */
  | { op: "pad"; padding: readonly Padding[] }
  /**
   * (source, int32 or int64 indices from 0): the shape of the indices takes the place of the axis. If they are those of a view
   * of a 1-D source, `layout` says which.
   */
  | { op: "gather"; axis: number; layout?: Layout }
  /**
   * (target, 1-D indices, values): the target with those positions along the axis replaced, or combined with the values.
   * Only when combining may an index repeat with another value. `layout` is as for `gather`.
   */
  | { op: "scatter"; axis: number; combine?: Reduction; layout?: Layout }
  /** (1-D source, 1-D mask): the elements where the mask is set. */
  | { op: "compress" }
  /** (1-D target, 1-D mask, 1-D source): the source in order where the mask is set. If it runs out, its last repeats. */
  | { op: "maskedScatter" }
  /** (value, 0-d bool): the value. The run fails unless the bool is true. */
  | { op: "require"; requirement: Requirement }
  /** (value, ...what it is a function of): the value. */
  | { op: "named"; name: Name }
  | { op: "unary"; fn: UnaryFunction }
  /** The operands of these three broadcast. Those of `where` are (condition, if true, if false). */
  | { op: "binary"; fn: BinaryFunction }
  | { op: "compare"; fn: Comparison }
  | { op: "where" }
  /** (floats, 0-d lower bound, 0-d upper bound). Neither bound is NaN. */
  | { op: "clamp" }
  /** `min` and `max` pass NaN on. */
  | { op: "reduce"; fn: Reduction; axes: readonly number[]; keepDims: boolean }
  /** The int64 index of the first extreme, or of the first NaN. */
  | { op: "argReduce"; fn: "min" | "max"; axis: number; keepDims: boolean }
  | { op: "cumsum" | "softmax" | "logSoftmax"; axis: number }
  /** Both operands have at least two dimensions. The leading ones broadcast. */
  | { op: "matmul" }
  /** ([batch, channels, ...space], [filters, channels / groups, ...window]). The window is not mirrored. */
  | ({ op: "convolve" } & Convolution)
  /** A reduction at each position of a window, which has a size on every axis. */
  | ({ op: "window"; fn: "sum" | "min" | "max"; sizes: Shape } & Sliding)
  /**
   * The int64 indices of the first elements in order, as many as the shape says. Ties keep their order, and NaN is
   * largest.
   */
  | { op: "argSort"; axis: number; descending: boolean }
  /** (0-d bool, ...what the regions read from outside): runs one of the regions, which take nothing. */
  | ({ op: "branch"; ifTrue: Region; ifFalse: Region } & Control)
  /**
   * (...first values, ...what the regions read from outside): `body` renews the values for as long as `condition`
   * holds.
   */
  | ({ op: "loop"; condition: Region; body: Region } & Control)
  /** (branch or loop): one of its results. Nothing else reads such a node, whose own dtype and shape mean nothing. */
  | { op: "result"; index: number };

interface Control {
  /** The result that holds a fault code, if anything within can fail. */
  faultIndex?: number;
}

/** A graph within another. Its inputs are parameters, and its nodes may also read the inputs of the node that has it. */
export type Region = Graph;

export type Node = Primitive & {
  /** Higher for a node that was made later. */
  readonly serial: number;
  readonly inputs: readonly Node[];
  readonly dtype: DType;
  readonly shape: Shape;
};

export type NodeOf<Op extends Node["op"]> = Extract<Node, { op: Op }>;

export interface Graph {
  inputs: Node[];
  outputs: Node[];
  /** Each after the nodes that it reads. */
  nodes: Node[];
  /** For an input, the position of an output of its dtype and shape that may take its memory when it is donated. */
  heirs?: ReadonlyMap<Node, number>;
  /** For an input, the position of the output that is going to replace it. */
  state?: ReadonlyMap<Node, number>;
}

/** The graph of everything that `outputs` depend on. */
export function graphOf(outputs: Node[]): Graph {
  const nodes = inOrder(outputs);
  return { inputs: nodes.filter(({ op }) => op === "input"), outputs, nodes };
}

/** `outputs` and what they depend on, each after the nodes that it reads. It does not look behind a `boundary`. */
export function inOrder(outputs: Node[], isBoundary?: (node: Node) => boolean): Node[] {
  const ordered = new Set<Node>();
  // No recursion, because a traced loop can be deeper than the stack.
  const pending = outputs.toReversed();
  for (let node = pending.at(-1); node; node = pending.at(-1)) {
    const unseen = isBoundary?.(node) ? [] : node.inputs.filter((input) => !ordered.has(input));
    for (const input of unseen.reverse()) pending.push(input);
    if (unseen.length === 0) ordered.add(pending.pop() as Node);
  }
  return [...ordered];
}
