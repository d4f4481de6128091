import type { Accelerator } from "../accelerator.js";
import type { DType } from "../array/dtype.js";
import { dropout } from "../nn/activations.js";
import { scaledDotProductAttention } from "../nn/attention.js";
import { conv2d, convTranspose2d, embedding, linear, oneHot } from "../nn/linear.js";
import * as losses from "../nn/losses.js";
import * as norms from "../nn/normalization.js";
import * as pools from "../nn/pooling.js";
import { interpolate, pad } from "../nn/resizing.js";
import { cat, einsum, stack } from "../tensor/functions.js";
import type { Tensor } from "../tensor/tensor.js";

/** Two 2 × 3 tensors of one dtype, of which `y` has no zeros, and a mask of that shape. */
export type Operands = [x: Tensor, y: Tensor, mask: Tensor];
export type Sample = (...operands: Operands) => Tensor | Tensor[];

export function sampleOperands(device: Accelerator, dtype: DType): Operands {
  const make = (values: number[], as: DType) => device.tensor(values, { shape: [2, 3], dtype: as });
  const signed = dtype.includes("float") ? [-1.5, 0, 2.25, 5, -4, 0.5] : [-3, 0, 2, 5, -4, 1];
  return [
    make(dtype === "uint8" ? signed.map(Math.abs) : signed, dtype),
    make([2, 1, 3, 5, 2, 4], dtype),
    make([1, 0, 0, 1, 1, 0], "bool"),
  ];
}

const PLAIN = `abs neg sign ceil floor round trunc exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal sin cos tan erf square
  isnan isinf isfinite logicalNot bitwiseNot relu relu6 sigmoid tanh silu mish hardsigmoid hardswish gelu leakyRelu elu
  softplus clone detach`;
const PAIRED = `add sub mul div floorDivide remainder fmod pow minimum maximum clampMin clampMax eq ne lt le gt ge logicalAnd
  logicalOr logicalXor bitwiseAnd bitwiseOr bitwiseXor`;
const REDUCING = "sum prod mean amin amax argmin argmax all any var std";
const ALONG = "cumsum softmax logSoftmax";

function each(
  names: string,
  sample: (call: (x: Tensor, ...args: unknown[]) => Tensor) => Sample,
): Record<string, Sample> {
  const entryOf = (name: string) => [name, sample((x, ...args) => Reflect.apply(Reflect.get(x, name), x, args))];
  return Object.fromEntries(names.split(/\s+/).map(entryOf));
}

/** Of the mask's shape. */
const indices = (mask: Tensor) => mask.to("int64");
/** 1 and 0. */
const pair = (mask: Tensor) => indices(mask).flatten().narrow(0, 0, 2);
const image = (x: Tensor) => x.view(1, 1, 2, 3);

const REARRANGEMENTS: Record<string, Sample> = {
  indexSelect: (x, _, mask) => x.indexSelect(1, pair(mask)),
  indexCopy: (x, y, mask) => x.indexCopy(0, pair(mask), y),
  indexAdd: (x, y, mask) => x.indexAdd(0, pair(mask), y),
  gather: (x, _, mask) => x.gather(1, indices(mask)),
  scatter: (x, _, mask) => x.scatter(1, indices(mask), 1),
  scatterAdd: (x, y, mask) => x.scatterAdd(1, indices(mask), y),
  sort: (x) => [...x.sort(1, true)],
  argsort: (x) => x.argsort(0),
  topk: (x) => [...x.topk(2)],
  tril: (x) => x.tril(),
  triu: (x) => x.triu(1),
  flip: (x) => x.flip(1),
  repeat: (x) => x.repeat(2, 2),
  repeatInterleave: (x) => x.repeatInterleave(2, 1),
};

/** Those that draw random numbers are given no choice. */
const LAYERS: Record<string, Sample> = {
  multinomial: (x, _, mask) => mask.to(x.dtype).narrow(0, 0, 1).multinomial(2, true),
  "nn.dropout": (_, y) => dropout(y, 1),
  "nn.linear": (x, y) => linear(x, y),
  "nn.embedding": (x, _, mask) => embedding(indices(mask), x),
  "nn.oneHot": (_, y) => oneHot(y, 6),
  "nn.conv2d": (x, y) => conv2d(image(x), image(y), { padding: 1 }),
  "nn.convTranspose2d": (x, y) => convTranspose2d(image(x), image(y), { stride: 2 }),
  "nn.maxPool2d": (x) => pools.maxPool2d(image(x), 2, 1, 1),
  "nn.avgPool2d": (x) => pools.avgPool2d(image(x), 2, 1),
  "nn.adaptiveMaxPool2d": (x) => pools.adaptiveMaxPool2d(image(x), 2),
  "nn.adaptiveAvgPool2d": (x) => pools.adaptiveAvgPool2d(image(x), 2),
  "nn.pad": (x) => pad(x, [2, -1]),
  "nn.interpolate": (x) => interpolate(image(x), { size: 4, mode: "bilinear" }),
  "nn.layerNorm": (x) => norms.layerNorm(x, [3]),
  "nn.rmsNorm": (x) => norms.rmsNorm(x, [3]),
  "nn.groupNorm": (x) => norms.groupNorm(x, 1),
  "nn.batchNorm": (x) => norms.batchNorm(x, { training: true }),
  "nn.instanceNorm": (x) => norms.instanceNorm(image(x)),
  "nn.normalize": (x) => norms.normalize(x),
  "nn.cosineSimilarity": (x, y) => norms.cosineSimilarity(x, y),
  "nn.scaledDotProductAttention": (x, y) => scaledDotProductAttention(x, y, y, { isCausal: true }),
  "nn.crossEntropy": (x, _, mask) => losses.crossEntropy(x, pair(mask)),
  "nn.nllLoss": (x, _, mask) => losses.nllLoss(x, pair(mask)),
  "nn.mseLoss": (x, y) => losses.mseLoss(x, y),
  "nn.l1Loss": (x, y) => losses.l1Loss(x, y),
  "nn.smoothL1Loss": (x, y) => losses.smoothL1Loss(x, y),
  "nn.huberLoss": (x, y) => losses.huberLoss(x, y),
  "nn.binaryCrossEntropy": (x, _, mask) => losses.binaryCrossEntropy(x.clamp(0, 1), mask.to(x.dtype)),
  "nn.binaryCrossEntropyWithLogits": (x, y) => losses.binaryCrossEntropyWithLogits(x, y),
  "nn.klDiv": (x, y) => losses.klDiv(x, y),
};

/** One use of every operator that computes anything. */
export const SAMPLES: Record<string, Sample> = {
  ...each(PLAIN, (call) => (x) => call(x)),
  ...each(PAIRED, (call) => (x, y) => [call(x, y), call(x, y.select(0, 0))]),
  ...each(REDUCING, (call) => (x) => [call(x), call(x, 1), call(x, 0, { keepdim: true })]),
  ...each(ALONG, (call) => (x) => [call(x, 0), call(x, 1)]),
  min: (x) => [x.min(), ...x.min(1)],
  max: (x) => [x.max(), ...x.max(0, true)],
  norm: (x) => [x.norm(), x.norm(1, 0), x.norm(3, 1), x.norm(Number.POSITIVE_INFINITY)],
  clamp: (x) => x.clamp(1, 3),
  addcmul: (x, y) => x.addcmul(y, y, { value: 2 }),
  addcdiv: (x, y) => x.addcdiv(x, y, { value: 2 }),
  where: (x, y, mask) => x.where(mask, y),
  maskedFill: (x, _, mask) => x.maskedFill(mask, 1),
  maskedScatter: (x, y, mask) => x.maskedScatter(mask, y),
  maskedSelect: (x, _, mask) => x.maskedSelect(mask),
  matmul: (x, y) => [x.matmul(y.t()), x.t().unsqueeze(0).matmul(y), x.matmul(y.select(0, 1))],
  mm: (x, y) => x.mm(y.view(3, 2)),
  bmm: (x, y) => x.unsqueeze(1).bmm(y.unsqueeze(2)),
  dot: (x, y) => x.flatten().dot(y.flatten()),
  cat: (x, y) => cat([x, y], 1),
  stack: (x, y) => stack([x, y]),
  to: (x) => [x.to("bool"), x.to("int32"), x.to("float32")],
  contiguous: (x) =>
    [x.t(), x.slice(1, 0, 3, 2), x.select(0, 1).expand(2, 3), x.asStrided([2, 2], [1, 1])].map((view) =>
      view.contiguous(),
    ),
  fill_: (x) => [x.clone().fill_(1), writeInto(x, (copy) => copy.select(1, 1).fill_(1))],
  copy_: (x, y) => writeInto(x, (copy) => copy.select(0, 1).copy_(y.select(0, 0))),
  resize_: (x) => x.clone().resize_(2, 4),
  logsumexp: (x) => x.logsumexp(1),
  einsum: (x, y) => einsum("ij,kj->ki", x, y),
  ...REARRANGEMENTS,
  ...LAYERS,
};

/** Its result's shape depends on values. */
export const UNTRACEABLE = ["maskedSelect"];

function writeInto(x: Tensor, write: (copy: Tensor) => unknown): Tensor {
  const copy = x.clone();
  write(copy);
  return copy;
}
