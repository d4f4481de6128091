import { widened } from "../../../array/scalar.js";
import { along, dim, misfit, moveAxis, positions, swapLastAxes, wide } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import type { Node } from "../../../graph/node.js";
import { byGroups } from "../../../operators/attention.js";
import * as structure from "../../../operators/structure.js";
import { type Attributes, type Definitions, define, IGNORED, MAYBE_NUMBER, number, oneOf } from "../definition.js";
import { apply, stack, withRowLength } from "./common.js";
import { gather } from "./indexing.js";

const MASKED = Number.NEGATIVE_INFINITY;

/** From [batch, length, heads × size] to [batch, heads, length, size]. */
export function splitHeads(x: Node, heads: number | undefined): Node {
  if (x.shape.length === 4) return x;
  if (!heads || x.shape.length !== 3 || dim(x, 2) % heads !== 0) throw misfit(`the features of ${heads} heads`, x);
  return moveAxis(g.reshape(x, [dim(x, 0), dim(x, 1), heads, dim(x, 2) / heads]), 2, 1);
}

export function joinHeads(x: Node): Node {
  return g.reshape(moveAxis(x, 1, 2), [dim(x, 0), dim(x, 2), dim(x, 1) * dim(x, 3)]);
}

/**
 * Turns pairs of each head's first features. The rest stay.
 * @param cos Of [batch, length, pairs], as is `sin`.
 */
export function rotate(heads: Node, cos: Node, sin: Node, isInterleaved: boolean): Node {
  const pairs = dim(cos, -1);
  if (2 * pairs > dim(heads, 3)) throw misfit("heads with two features for each angle", heads, cos);
  const x = wide(heads);
  const [c, s] = [cos, sin].map((each) => g.reshape(g.cast(each, x.dtype), each.shape.toSpliced(1, 0, 1))) as [
    Node,
    Node,
  ];
  const [a, b] = [0, 1].map((side) =>
    isInterleaved ? g.slice(x, 3, side, pairs, 2) : g.slice(x, 3, side * pairs, pairs),
  ) as [Node, Node];
  const turned = stack([g.sub(g.mul(a, c), g.mul(b, s)), g.add(g.mul(a, s), g.mul(b, c))], isInterleaved ? 4 : 3);
  const rest = g.slice(x, 3, 2 * pairs, dim(x, 3) - 2 * pairs);
  return g.cast(g.concat([g.reshape(turned, x.shape.with(3, 2 * pairs)), rest], 3), heads.dtype);
}

export interface Attending {
  scale?: number;
  softcap: number;
  /** Added to the scores. */
  bias?: Node;
  /** Masks of the keys that a query sees, all of which must be set. */
  visible: Node[];
}

/** Gives the scores too: as they are, capped, masked, and as weights. A query that sees nothing gives zeros. */
export function attend(
  query: Node,
  key: Node,
  value: Node,
  { scale, softcap, bias, visible }: Attending,
): { result: Node; scores: Node[] } {
  const raw = g.mul(byGroups(wide(query), swapLastAxes(wide(key))), scale ?? 1 / Math.sqrt(dim(query, 3)));
  const capped = softcap > 0 ? g.mul(g.unary("tanh", g.div(raw, softcap)), softcap) : raw;
  const masked = visible.reduce(
    (rest, mask) => g.where(mask, rest, MASKED),
    bias ? g.add(capped, g.cast(bias, raw.dtype)) : capped,
  );
  const weights = g.where(g.eq(g.reduce("max", masked, [3], true), MASKED), 0, g.alongAxis("softmax", masked, 3));
  const result = byGroups(g.cast(weights, widened(value.dtype)), wide(value));
  return { result: g.cast(result, query.dtype), scores: [raw, capped, masked, weights] };
}

/**
 * How many positions each key lies before each query, as [batch, 1, queries, keys].
 * @param first The position of the first query: one in all, or one for each item of the batch.
 */
export function distances(first: Node, queries: number, keys: number): Node {
  const shape = [1, 1, queries, keys];
  return g.sub(g.add(along(g.cast(first, "int32"), 0, 4), positions(shape, 2)), positions(shape, 3));
}

const ATTENTION = {
  is_causal: number(0),
  q_num_heads: MAYBE_NUMBER,
  kv_num_heads: MAYBE_NUMBER,
  scale: MAYBE_NUMBER,
  softcap: number(0),
  softmax_precision: IGNORED,
  qk_matmul_output_mode: oneOf(0, 1, 2, 3),
  left_window_size: number(-1),
  right_window_size: number(-1),
};

type AttentionInputs = [
  query: Node,
  key: Node,
  value: Node,
  mask?: Node,
  pastKey?: Node,
  pastValue?: Node,
  lengths?: Node,
];

function attention(
  [q, k, v, givenMask, pastKey, pastValue, lengths]: AttentionInputs,
  attributes: Attributes<typeof ATTENTION>,
): Node[] {
  const { is_causal, kv_num_heads, left_window_size: left, right_window_size: right } = attributes;
  const extend = (past: Node | undefined, next: Node) =>
    apply(structure.cat, [...(past ? [past] : []), splitHeads(next, kv_num_heads)], 2);
  const [query, key, value] = [splitHeads(q, attributes.q_num_heads), extend(pastKey, k), extend(pastValue, v)];
  const [queries, keys] = [dim(query, 2), dim(key, 2)];
  // The keys beyond a short mask are hidden.
  const mask = givenMask && withRowLength(givenMask, keys, givenMask.dtype === "bool" ? 0 : MASKED);
  const behind = distances(
    lengths && !pastKey ? g.sub(lengths, queries) : g.constant(pastKey ? dim(pastKey, 2) : 0, "int32"),
    queries,
    keys,
  );
  const visible = [
    mask?.dtype === "bool" && mask,
    is_causal !== 0 && g.le(0, behind),
    left >= 0 && g.le(behind, left),
    right >= 0 && g.le(-right, behind),
    lengths && g.lt(positions([1, 1, 1, keys], 3), along(g.cast(lengths, "int32"), 0, 4)),
  ].filter((each) => typeof each === "object");
  const { result, scores } = attend(query, key, value, {
    ...attributes,
    bias: mask?.dtype === "bool" ? undefined : mask,
    visible,
  });
  return [
    q.shape.length === 3 ? joinHeads(result) : result,
    key,
    value,
    g.cast(scores[attributes.qk_matmul_output_mode] as Node, q.dtype),
  ];
}

export const ATTENDING: Definitions = {
  Attention: define(ATTENTION, attention, { inputs: 7 }),
  RotaryEmbedding: define(
    { interleaved: number(0), num_heads: MAYBE_NUMBER, rotary_embedding_dim: number(0) },
    ([x, cos, sin, ids]: [Node, Node, Node, Node?], { interleaved, num_heads, rotary_embedding_dim }) => {
      const heads = splitHeads(x, num_heads);
      const anglesOf = (cache: Node) =>
        g.slice(ids ? gather(cache, ids, 0) : cache, 2, 0, (rotary_embedding_dim || dim(heads, 3)) / 2);
      const turned = rotate(heads, anglesOf(cos), anglesOf(sin), interleaved !== 0);
      return x.shape.length === 3 ? joinHeads(turned) : turned;
    },
  ),
};
