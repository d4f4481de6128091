import type { DType } from "../array/dtype.js";
import type { ScalarValue } from "../array/scalar.js";
import type { Shape } from "../array/shape.js";
import type { Layout } from "./strided.js";

// The primitives that every tensor operator is made of, as plain data. A driver sees no other operation, no empty array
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
  | "tanh"
  | "erf";

/**
 * Integers wrap, their `div` truncates, and a divisor of 0 fails the run. `fmod` has the sign of the dividend. `pow`
 * takes floats. `min` and `max` pass NaN on. `and`, `or` and `xor` take bool and integers.
 */
export type BinaryFunction = "add" | "sub" | "mul" | "div" | "fmod" | "pow" | "min" | "max" | "and" | "or" | "xor";
export type Comparison = "eq" | "lt" | "le";
export type Reduction = "sum" | "prod" | "min" | "max";

export type Requirement = "nonZeroDivisor" | "longEnoughSource";

export type Primitive =
  | { op: "input" }
  /** 0-d. */
  | { op: "constant"; value: ScalarValue }
  /** 0, 1, 2 and so on, as 1-D int64. */
  | { op: "iota" }
  /** To the node's own dtype or shape. */
  | { op: "cast" | "reshape" | "broadcast" }
  | { op: "transpose"; axes: readonly number[] }
  | { op: "slice"; axis: number; start: number; step: number }
  | { op: "concat"; axis: number }
  /** (1-D source, int64 indices of any shape). If the indices are those of a view, `layout` says which. */
  | { op: "gather"; layout?: Layout }
  /** (1-D target, 1-D int64 indices, 1-D values): the target with those elements replaced. `layout` is as for `gather`. */
  | { op: "scatter"; layout?: Layout }
  /** (1-D source, 1-D mask): the elements where the mask is set. */
  | { op: "compress" }
  /** (1-D target, 1-D mask, 1-D source): the source in order where the mask is set. If it runs out, its last repeats. */
  | { op: "maskedScatter" }
  /** (value, 0-d bool): the value. The run fails unless the bool is true. */
  | { op: "require"; requirement: Requirement }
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
  | { op: "matmul" };

export type Node = Primitive & { readonly inputs: readonly Node[]; readonly dtype: DType; readonly shape: Shape };

export type NodeOf<Op extends Node["op"]> = Extract<Node, { op: Op }>;

export interface Graph {
  inputs: Node[];
  outputs: Node[];
  /** Each after the nodes that it reads. */
  nodes: Node[];
}

/** The graph of everything that `outputs` depend on. */
export function graphOf(outputs: Node[]): Graph {
  const ordered = new Set<Node>();
  // No recursion, because a traced loop can be deeper than the stack.
  const pending = outputs.toReversed();
  for (let node = pending.at(-1); node; node = pending.at(-1)) {
    const unseen = node.inputs.filter((input) => !ordered.has(input));
    for (const input of unseen.reverse()) pending.push(input);
    if (unseen.length === 0) ordered.add(pending.pop() as Node);
  }
  const nodes = [...ordered];
  return { inputs: nodes.filter(({ op }) => op === "input"), outputs, nodes };
}
