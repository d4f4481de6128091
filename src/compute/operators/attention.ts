import { ChipmuxError } from "../../common/errors.js";
import type { DType } from "../array/dtype.js";
import { shapeMismatch } from "../array/shape.js";
import { diagonals, dim, misfit, swapLastAxes, wide } from "../graph/axes.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { expectWithin, inWideFloats, layer } from "./layer.js";
import { multiply } from "./matrix.js";
import { FLOATS, within } from "./operand.js";
import { dropOut, RandomStream } from "./random.js";

const HIDDEN = Number.NEGATIVE_INFINITY;

/** A product for each head, where a run of heads of `a` shares one of `b`, which is not copied for that. */
export function byGroups(a: Node, b: Node): Node {
  if (Math.min(a.shape.length, b.shape.length) < 3 || dim(a, -3) % dim(b, -3) !== 0)
    throw misfit("query heads in a group for each key head", a, b);
  const [heads, length, size] = a.shape.slice(-3) as [number, number, number];
  const result = multiply(g.reshape(a, [...a.shape.slice(0, -3), dim(b, -3), (heads / dim(b, -3)) * length, size]), b);
  return g.reshape(result, [...result.shape.slice(0, -3), heads, length, dim(b, -1)]);
}

export interface Attending {
  isCausal: boolean;
  enableGqa: boolean;
  scale?: number;
  dropoutP: number;
}

function biasOf(mask: Node, scores: Node, dtype: DType): Node {
  expectWithin(mask, scores.shape, "an attnMask");
  if (mask.dtype === "bool") return g.where(mask, g.constant(0, scores.dtype), HIDDEN);
  if (mask.dtype === dtype || mask.dtype === "float32") return g.cast(mask, scores.dtype);
  const message = `expected an attnMask of bool or ${dtype}, but got ${mask.dtype}`;
  throw new ChipmuxError("DTYPE_MISMATCH", message, "Convert it with `to`.");
}

function requireMatchingHeads(query: Node, key: Node): void {
  const [queries = 1, keys = 1] = [query.shape.at(-3), key.shape.at(-3)];
  if (queries === keys || queries === 1 || keys === 1) return;
  throw shapeMismatch(
    `expected as many heads of keys as of queries, but got ${keys} and ${queries}`,
    "The heads come before the positions. For query heads that share keys, pass { enableGqa: true }.",
  );
}

/** With a generator's state, it also gives the next state. */
export const scaledDotProductAttention = layer(
  "scaledDotProductAttention",
  (
    [query, key, value, mask, state]: [Node, Node, Node, Node?, Node?],
    { isCausal, enableGqa, scale, dropoutP }: Attending,
  ) => {
    const dtype = within(FLOATS, query.dtype);
    const fits =
      [query, key, value].every(({ shape }) => shape.length >= 2) &&
      dim(query, -1) === dim(key, -1) &&
      dim(key, -2) === dim(value, -2);
    if (!fits) throw misfit("shapes like [..., L, E], [..., S, E] and [..., S, V]", query, key, value);
    if (!enableGqa) requireMatchingHeads(query, key);
    const times = enableGqa ? byGroups : multiply;
    // The queries are fewer than the scores, and scaling first keeps a score within 16 bits.
    const scaled = inWideFloats(query, (x) => g.mul(x, scale ?? 1 / Math.sqrt(dim(query, -1))));
    const scores = wide(times(scaled, swapLastAxes(key)));
    const stream = state && new RandomStream(state);
    const attend = (biased: Node) => {
      const weights = g.alongAxis("softmax", biased, biased.shape.length - 1);
      return times(g.cast(stream ? dropOut(weights, dropoutP, stream) : weights, dtype), value);
    };
    const result = mask
      ? attendWithBias(scores, biasOf(mask, scores, dtype), attend)
      : attend(isCausal ? g.add(scores, biasOf(g.le(diagonals(scores), 0), scores, dtype)) : scores);
    return stream ? [result, stream.state] : result;
  },
);

/** A query that sees no key gives zeros. Its row of the bias is cleared as well, or its gradient would be NaN. */
function attendWithBias(scores: Node, bias: Node, attend: (biased: Node) => Node): Node {
  const seesAny = g.reduce("max", g.ne(bias, HIDDEN), [bias.shape.length - 1], true);
  return g.where(seesAny, attend(g.add(scores, g.where(seesAny, bias, 0))), 0);
}
