import { ChipmuxError } from "../../../common/errors.js";
import { isFloat } from "../../array/dtype.js";
import * as g from "../build.js";
import { isNaNValue, maskedScatter, reduceByHalves, windowBySlicing } from "../identities.js";
import { inOrder, type Node, type NodeOf } from "../node.js";
import * as elementwise from "./elementwise.js";
import * as movement from "./movement.js";
import * as products from "./products.js";
import * as reductions from "./reductions.js";
import { type Rule, type Share, sumTo, zerosLike } from "./rule.js";

// Reverse-mode differentiation, from graph to graph.

/** For each variable, the gradient of the sum of `result` times `seed`. No variable may depend on another. */
export function gradientsOf(result: Node, variables: readonly Node[], seed: Node): Node[] {
  const varying = new Set(variables);
  const nodes = nodesSince(variables, result).filter((node) => !varying.has(node));
  for (const node of nodes) if (isFloat(node.dtype) && operandsOf(node).some((x) => varying.has(x))) varying.add(node);

  const gradients = new Map([[result, seed]]);
  for (const node of nodes.reverse()) {
    const gradient = gradients.get(node);
    if (!gradient || !varying.has(node) || g.sizeOf(node) === 0) continue;
    const operands = operandsOf(node);
    const shares = ((RULES[node.op] ?? refuse) as Rule)(node, gradient, operands as [Node, Node, Node]);
    for (const [index, operand] of operands.entries()) {
      const share = varying.has(operand) && shares[index]?.();
      if (!share) continue;
      const [part, earlier] = [sumTo(share, operand.shape), gradients.get(operand)];
      gradients.set(operand, earlier ? g.add(earlier, part) : part);
    }
  }
  return variables.map((variable) => gradients.get(variable) ?? zerosLike(variable));
}

/** The variables that reach the result only through integers or bools. A gradient of 0 for them would hide a mistake. */
export function blockedAmong(variables: readonly Node[], result: Node): Node[] {
  const [reached, reachedByFloats] = [new Set([result]), new Set([result])];
  for (const node of nodesSince(variables, result).reverse()) {
    if (!reached.has(node)) continue;
    if (node.op === "named" && node.name === "detached") continue;
    for (const operand of operandsOf(node)) {
      reached.add(operand);
      if (reachedByFloats.has(node) && isFloat(operand.dtype)) reachedByFloats.add(operand);
    }
  }
  return variables.filter((variable) => reached.has(variable) && !reachedByFloats.has(variable));
}

/** Nothing that was made before the variables can depend on them. */
function nodesSince(variables: readonly Node[], result: Node): Node[] {
  const given = new Set(variables);
  const earliest = variables.reduce((least, { serial }) => Math.min(least, serial), g.nextSerial());
  return inOrder([result], (node) => node.serial < earliest || given.has(node));
}

/** What a node's derivative is taken for. For a named function that is its operands, not the primitives that compute it. */
function operandsOf(node: Node): readonly Node[] {
  return node.op === "named" && node.inputs.length > 1 ? node.inputs.slice(1) : node.inputs;
}

const passOn: Rule = (_, gradient) => [() => gradient];

/** For each primitive that takes and gives floats, its rule. */
const RULES: { [Op in Node["op"]]?: Rule<Node & { op: Op }> } = {
  cast: (_, gradient, [x]) => [() => g.cast(gradient, x.dtype)],
  reshape: (_, gradient, [x]) => [() => g.reshape(gradient, x.shape)],
  broadcast: passOn,
  require: passOn,
  reverse: ({ axes }, gradient) => [() => g.reverse(gradient, axes)],
  transpose: movement.transpose,
  slice: movement.slice,
  sliceAt: movement.sliceAt,
  updateAt: movement.updateAt,
  concat: movement.concat,
  pad: movement.pad,
  gather: movement.gather,
  scatter: choosing(({ combine }) => (!combine || combine === "sum" ? movement.scatter : undefined)),
  maskedScatter: byWayOf((_, operands) => maskedScatter(...operands)),
  named: choosing(({ name }) => (name === "first" ? reductions.first : elementwise.NAMED[name])),
  unary: elementwise.unary,
  binary: choosing(({ fn }) => elementwise.BINARY[fn]),
  where: elementwise.where,
  clamp: elementwise.clamp,
  reduce: choosing(({ fn }) => (fn === "prod" ? product : fn === "sum" ? reductions.sum : reductions.extreme)),
  cumsum: reductions.cumsum,
  softmax: reductions.softmax,
  logSoftmax: reductions.logSoftmax,
  window: byWayOf((node, [x]) => windowBySlicing({ ...node, inputs: [x] }, keepingTheFirst(node))),
  matmul: products.matmul,
  convolve: products.convolve,
};

/** Dividing the product by each factor would fail at a zero. */
const product = byWayOf<NodeOf<"reduce">>(({ axes, shape }, [x]) => g.reshape(reduceByHalves("prod", x, axes), shape));

function choosing<Of extends Node>(choose: (node: Of) => Rule<Of> | undefined): Rule<Of> {
  return (node, ...rest) => (choose(node) ?? refuse)(node, ...rest);
}

/** The rule of a primitive that `equivalent` says in others. */
function byWayOf<Of extends Node>(equivalent: (node: Of, operands: [Node, Node, Node]) => Node): Rule<Of> {
  return (node, gradient, operands) => {
    const variables = operands.map((operand) => g.named("variable", operand)) as [Node, Node, Node];
    return gradientsOf(equivalent(node, variables), variables, gradient).map(
      (share): Share =>
        () =>
          share,
    );
  };
}

/** Of equal extremes in a window, the first gets the whole gradient. */
function keepingTheFirst({ fn }: NodeOf<"window">): ((earlier: Node, later: Node) => Node) | undefined {
  if (fn === "sum") return undefined;
  const beats = (a: Node, b: Node) => (fn === "max" ? g.lt(b, a) : g.lt(a, b));
  return (earlier, later) => g.where(g.or(beats(later, earlier), isNaNValue(later)), later, earlier);
}

function refuse({ op }: Node): never {
  throw new ChipmuxError(
    "NOT_DIFFERENTIABLE",
    `this ${op} has no derivative`,
    "`detach` its operands, if that is meant.",
  );
}
