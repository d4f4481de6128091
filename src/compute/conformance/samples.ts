import type { Accelerator } from "../accelerator.js";
import type { DType } from "../array/dtype.js";
import { cat, stack, type Tensor } from "../tensor/tensor.js";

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
  softplus clone`;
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
};

/** Its result's shape depends on values. */
export const UNTRACEABLE = ["maskedSelect"];

function writeInto(x: Tensor, write: (copy: Tensor) => unknown): Tensor {
  const copy = x.clone();
  write(copy);
  return copy;
}
