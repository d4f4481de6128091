import { product } from "../../../../common/collections.js";
import { isFloat } from "../../../array/dtype.js";
import * as g from "../../../graph/build.js";
import * as identities from "../../../graph/identities.js";
import type { Node, NodeOf } from "../../../graph/node.js";

// Where XLA is wrong or slow on a primitive as it stands, and the nodes to give it instead.

/** XLA would merge each of these with the next operation, as if floats were real numbers: log(exp(1000)) would be 1000. */
const MERGED_BY_ALGEBRA: readonly string[] = ["exp", "sqrt", "pow", "div"];

/** XLA also folds constants together across a rounding, and takes false times anything, infinity too, for 0. */
export function temptsTheSimplifier(node: Node): boolean {
  if (!isFloat(node.dtype)) return false;
  if (node.op === "unary" || node.op === "binary") return MERGED_BY_ALGEBRA.includes(node.fn);
  return node.op === "constant" || (node.op === "cast" && node.inputs[0]?.dtype === "bool");
}

/** The longest axis that XLA reduces on a CPU as it is. It turns a longer one into windows, which use no vectors. */
const LANES = 32;

export function reducesLongRows({ fn, axes, dtype, inputs }: NodeOf<"reduce">): boolean {
  const { shape } = inputs[0] as Node;
  const isOfRows = axes.length === 1 && axes[0] === shape.length - 1;
  return isOfRows && isFloat(dtype) && fn !== "prod" && (shape.at(-1) as number) >= 2 * LANES;
}

/** Folds each row into runs, and reduces across those first. The product with 1 keeps the two steps apart. */
export function reduceInLanes({ fn, inputs, shape }: NodeOf<"reduce">): Node {
  const length = inputs[0]?.shape.at(-1) as number;
  const [count, runs] = [product(shape), Math.floor(length / LANES)];
  const rows = g.reshape(inputs[0] as Node, [count, length]);
  const lanes = g.reduce(fn, g.reshape(g.slice(rows, 1, 0, runs * LANES), [count, runs, LANES]), [1], false);
  const rest = g.slice(rows, 1, runs * LANES, length % LANES);
  return g.reshape(g.reduce(fn, g.concat([g.mul(lanes, 1), rest], 1), [1], false), shape);
}

/**
 * XLA fuses all that leads to a 16-bit row into its product with a matrix, and so works the row out anew for each column.
 * It drops a barrier before it fuses, but it does not repeat a reduction.
 */
export function computedOnce(row: Node): Node {
  return g.reduce("max", g.broadcast(g.reshape(row, [1, ...row.shape]), [2, ...row.shape]), [0], false);
}

/** Two int32 that sort as the whole does. */
export function halvesOf(x: Node): Node[] {
  const low = g.and(x, 2 ** 32 - 1);
  const high = g.div(g.sub(x, low), 2 ** 32);
  return [x.dtype === "int64" ? high : g.sub(high, 2 ** 31), g.sub(low, 2 ** 31)].map((half) => g.cast(half, "int32"));
}

/** By the first of the keys in which the two differ. */
export function comesBefore([a, ...restOfA]: Node[], [b, ...restOfB]: Node[]): Node {
  const [x, y] = [a, b] as [Node, Node];
  if (isFloat(x.dtype)) return g.or(g.lt(x, y), g.and(g.eq(x, x), identities.isNaNValue(y)));
  return restOfA.length === 0 ? g.lt(x, y) : g.where(g.eq(x, y), comesBefore(restOfA, restOfB), g.lt(x, y));
}
