import * as v from "valibot";
import { sum } from "../../../../common/collections.js";
import { widened } from "../../../array/scalar.js";
import { along, axisOf, dim, moveAxis, positions, swapLastAxes } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import type { Node } from "../../../graph/node.js";
import * as binary from "../../../operators/binary.js";
import {
  type Attributes,
  type Call,
  type Definition,
  type Definitions,
  define,
  defineOnValues,
  IGNORED,
  NUMBER,
  number,
  oneOf,
} from "../definition.js";
import { decode, unpack } from "../narrow.js";
import { type AnyArray, mapNodes, Narrow } from "../values.js";
import { attend, distances, joinHeads, rotate, splitHeads } from "./attention.js";
import { apply } from "./common.js";
import { gelu, mapping, sumOf, swish } from "./elementwise.js";
import { gather, writeIntoCache } from "./indexing.js";
import { matmul, scaledProduct } from "./matrices.js";
import { layerNorm, rmsNorm } from "./normalization.js";
import { multiplyIntegers, QUANTIZATION, quantizeDynamically, spreadOver } from "./quantization.js";
import { LSTM, lstm, ofDirection, type Product, type RecurrentInputs } from "./recurrent.js";
import { split } from "./shapes.js";

// The operators of ONNX Runtime's own that its optimizer, its quantizer and its model builder leave in a model.

function withOptionalBias(x: Node, bias: Node | undefined): Node {
  return bias ? apply(binary.add, [x, bias]) : x;
}

function biasedGelu(approximate: "none" | "tanh"): Definition {
  return define({}, ([x, bias]: [Node, Node?]) => gelu(withOptionalBias(x, bias), approximate));
}

const GROUPED = {
  num_heads: NUMBER,
  kv_num_heads: NUMBER,
  scale: number(0),
  softcap: number(0),
  local_window_size: v.optional(v.pipe(NUMBER, v.notValue(0)), -1),
  do_rotary: number(0),
  rotary_interleaved: number(0),
  smooth_softmax: oneOf(0, -1),
  qk_output: oneOf(0),
};

type GroupedInputs = [
  query: Node,
  key: Node | undefined,
  value: Node | undefined,
  pastKey: Node | undefined,
  pastValue: Node | undefined,
  lastPositions: Node,
  totalLength: Node,
  cos?: Node,
  sin?: Node,
  positionIds?: Node,
];

/** Its cache grows to the total length, unless it has room already. Then no shape changes from one token to the next. */
function groupQueryAttention(inputs: GroupedInputs, attributes: Attributes<typeof GROUPED>, call: Call): Node[] {
  const [q, k, v, pastKey, pastValue, lastPositions, totalLength, cos, sin, positionIds] = inputs;
  const { num_heads, kv_num_heads, local_window_size, softcap } = attributes;
  const heads = [num_heads, kv_num_heads, kv_num_heads];
  const parts =
    k && v ? [q, k, v].map((x, index) => splitHeads(x, heads[index])) : split(splitHeads(q, sum(heads)), 1, heads);
  const [query, key, value] = parts as [Node, Node, Node];
  const [count, total] = [dim(query, 2), call.number(totalLength)];
  // A first prompt may be padded at its end.
  const first = count === total ? g.filled(0, "int32", [dim(query, 0)]) : g.sub(g.flatten(lastPositions), count - 1);

  // For a first prompt, ONNX Runtime counts on from the first of the ids.
  const isListed = positionIds && g.sizeOf(positionIds) > 1 && count < total;
  const ids = isListed
    ? positionIds
    : g.add(
        positionIds ? g.cast(g.slice(g.flatten(positionIds), 0, 0, 1), "int32") : along(first, 0, 2),
        positions([1, count], 1),
      );
  const turn = (x: Node) =>
    attributes.do_rotary
      ? rotate(x, gather(cos as Node, ids, 0), gather(sin as Node, ids, 0), attributes.rotary_interleaved !== 0)
      : x;
  const extend = (past: Node | undefined, next: Node) => {
    const cache = past ?? g.filled(0, next.dtype, next.shape.with(2, 0));
    return writeIntoCache(
      g.pad(cache, [
        [0, 0],
        [0, 0],
        [0, Math.max(0, total - dim(cache, 2))],
        [0, 0],
      ]),
      next,
      2,
      first,
    );
  };
  const [keys, values] = [extend(pastKey, turn(key)), extend(pastValue, value)];
  const behind = distances(first, count, dim(keys, 2));
  const isToken = g.le(positions([1, 1, 1, dim(keys, 2)], 3), along(lastPositions, 0, 4));
  const visible = [
    g.le(0, behind),
    ...(count === total ? [isToken] : []),
    ...(local_window_size > 0 ? [g.lt(behind, local_window_size)] : []),
  ];
  const { result } = attend(turn(query), keys, values, { scale: attributes.scale || undefined, softcap, visible });
  return [joinHeads(result), keys, values];
}

const BITS = oneOf(4, 2, 8);

type Blocked = [a: Node, packed: Node, scales: Node, zeros?: Node, groups?: Node, bias?: Node];

/** The weights stay packed on the device. `accuracy_level` would allow less precision than this has. */
const matmulNBits = define(
  { K: NUMBER, N: NUMBER, bits: BITS, block_size: NUMBER, accuracy_level: IGNORED },
  ([a, packed, scales, zeros, groups, bias]: Blocked, { K: depth, N: columns, bits, block_size }) => {
    const rows = (x: Node) => g.reshape(x, [columns, g.sizeOf(x) / columns]);
    const spread = (x: Node) => {
      const wider = g.cast(x, widened(a.dtype));
      return groups
        ? gather(wider, g.slice(groups, 0, 0, depth), 1)
        : spreadOver([columns, depth], wider, 1, block_size);
    };
    const zero =
      zeros && spread(zeros.dtype === "uint8" ? unpack(rows(zeros), bits, Math.ceil(depth / block_size)) : rows(zeros));
    const steps = g.sub(g.cast(unpack(rows(packed), bits, depth), widened(a.dtype)), zero ?? 2 ** (bits - 1));
    return withOptionalBias(matmul(a, swapLastAxes(g.cast(g.mul(steps, spread(rows(scales))), a.dtype))), bias);
  },
);

/** Where it can, it unpacks and scales only the rows that it has picked. */
const gatherBlockQuantized = defineOnValues(
  { gather_axis: number(0), quantize_axis: number(1), block_size: number(128), bits: BITS },
  (
    [table, indices, scales, zeros]: [AnyArray, Node, Node, AnyArray?],
    { gather_axis, quantize_axis, block_size, bits },
  ) => {
    const rank = table.shape.length;
    const [picked, blocked] = [axisOf(gather_axis, rank), axisOf(quantize_axis, rank)];
    const pick = (x: Node) => gather(x, g.flatten(indices), picked);
    const picksFirst = picked !== blocked;
    const integersOf = (array: AnyArray, count: number) => {
      const part = mapNodes(array, (node) => (picksFirst ? pick(node) : node)) as AnyArray;
      return g.cast(part instanceof Narrow ? decode(part) : unpack(part, bits, count), "float32");
    };
    const codes = integersOf(table, (dim(table, -1) * 8) / bits);
    const spread = (x: Node) => spreadOver(codes.shape, x, blocked, block_size);
    const zero = zeros ? spread(integersOf(zeros, dim(scales, -1))) : table instanceof Narrow ? 0 : 2 ** (bits - 1);
    const values = g.mul(g.sub(codes, zero), spread(g.cast(picksFirst ? pick(scales) : scales, "float32")));
    const result = g.cast(picksFirst ? values : pick(values), scales.dtype);
    return [g.reshape(result, result.shape.toSpliced(picked, 1, ...indices.shape))];
  },
);

/** The weights are [direction, inputs, gates], and the other side is quantized at each use. */
function quantizedProduct(weights: Node, scales: Node, zeros: Node): Product {
  return (x, direction) => {
    const [quantized, scale, zero] = quantizeDynamically(x);
    const total = multiplyIntegers(quantized, ofDirection(weights, direction), zero, ofDirection(zeros, direction));
    return g.mul(g.cast(total, "float32"), g.mul(scale, ofDirection(scales, direction)));
  };
}

const SKIP = { epsilon: number(1e-12) };

export const MICROSOFT: Definitions = {
  Gelu: biasedGelu("none"),
  BiasGelu: biasedGelu("none"),
  FastGelu: biasedGelu("tanh"),
  QuickGelu: mapping({ alpha: number(1.702) }, (x, { alpha }) => swish(x, alpha)),
  FusedMatMul: define(
    { alpha: number(1), transA: number(0), transB: number(0), transBatchA: number(0), transBatchB: number(0) },
    ([a, b], { alpha, transA, transB, transBatchA, transBatchB }) => {
      const arranged = (x: Node, swaps: number, batchIsSecond: number) =>
        swapLastAxes(batchIsSecond ? moveAxis(x, 0, -2) : x, swaps);
      return scaledProduct(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB), alpha);
    },
  ),
  SkipLayerNormalization: define(
    SKIP,
    ([x, skip, scale, shift, bias]: [Node, Node, Node, Node?, Node?], { epsilon }) => {
      const total = sumOf([x, skip, bias]);
      const [result, ...statistics] = layerNorm(total, scale, shift, -1, epsilon);
      return [g.cast(result, x.dtype), ...statistics, g.cast(total, x.dtype)];
    },
  ),
  SkipSimplifiedLayerNormalization: define(SKIP, ([x, skip, scale, bias]: [Node, Node, Node, Node?], { epsilon }) => {
    const total = sumOf([x, skip, bias]);
    const [result, inverse] = rmsNorm(total, scale, -1, epsilon);
    return [g.cast(result, x.dtype), g.filled(0, inverse.dtype, inverse.shape), inverse, g.cast(total, x.dtype)];
  }),
  GroupQueryAttention: define(GROUPED, groupQueryAttention, { inputs: 10, outputs: 3 }),
  MatMulNBits: matmulNBits,
  GatherBlockQuantized: gatherBlockQuantized,
  DynamicQuantizeLSTM: define(LSTM, (inputs: RecurrentInputs, settings) => {
    const [, weights, recurrence] = inputs;
    const [weightScales, weightZeros, recurrenceScales, recurrenceZeros] = inputs.slice(8) as [Node, Node, Node, Node];
    return lstm(inputs, settings, {
      ofInput: quantizedProduct(weights, weightScales, weightZeros),
      ofState: quantizedProduct(recurrence, recurrenceScales, recurrenceZeros),
      hiddenSize: dim(recurrence, 1),
    });
  }),
  QuantizeLinear: QUANTIZATION.QuantizeLinear as Definition,
  DequantizeLinear: QUANTIZATION.DequantizeLinear as Definition,
};
