import { byName, option, parseNumbers, parseSizes } from "../array/arguments.js";
import type { DType } from "../array/dtype.js";
import type { ScalarValue } from "../array/scalar.js";
import { parseAxis, parseShape } from "../array/shape.js";
import type { Layout } from "../array/strides.js";
import * as binary from "../operators/binary.js";
import * as indexing from "../operators/indexing.js";
import * as matrix from "../operators/matrix.js";
import type { Operator } from "../operators/operator.js";
import * as ordering from "../operators/ordering.js";
import * as patterns from "../operators/patterns.js";
import * as reductions from "../operators/reductions.js";
import * as structure from "../operators/structure.js";
import * as unary from "../operators/unary.js";
import * as composites from "./composites.js";
import { converted } from "./convert.js";
import { apply } from "./dispatch.js";
import { TensorHandle } from "./handle.js";
import * as layouts from "./layout.js";
import { alphaIn, diagonalOf, dimOf, dimsOf, noComplexNumbers, own, patchAlong, store } from "./method.js";
import { copyInto, fill, resized } from "./mutate.js";
import { multinomial } from "./random.js";
import * as rearrange from "./rearrange.js";
import { accumulate, choose, norm, reduce, scan, spread } from "./reduce.js";
import { cloned, contiguousAs } from "./transfer.js";
import type {
  AcceleratorLike,
  Diagonal,
  Dim,
  DTypeOption,
  Index,
  NormArguments,
  Numbers,
  ReduceArguments,
  RepeatArguments,
  Rounding,
  ScanArguments,
  Sizes,
  SortArguments,
  SpreadArguments,
  ToOptions,
  TopkArguments,
} from "./types.js";
import type { View } from "./view.js";

export type Operand = Tensor | ScalarValue;
type Bounds = [min?: Operand | null, max?: Operand | null] | [named: { min?: Operand; max?: Operand }];

/** It can also be unpacked as `[values, indices]`. */
export interface Extremes extends Iterable<Tensor> {
  values: Tensor;
  indices: Tensor;
}

/** An array on a device. Its methods have PyTorch's names, in camel case, and give PyTorch's results. */
export class Tensor extends TensorHandle {
  // Copies and conversions

  /**
   * In another dtype, on another Accelerator, or both. On a Mesh it is replicated, or split along `shard`. If nothing
   * changes, it is a view.
   * @param target A dtype, an Accelerator, a Mesh, or the id of one that is open.
   */
  to(
    target: AcceleratorLike | DType | (string & {}) | ({ device?: AcceleratorLike | string } & ToOptions),
    options?: DType | ToOptions,
  ): Tensor {
    return new Tensor(converted(own(this), target, options));
  }

  clone(): Tensor {
    return new Tensor(cloned(own(this)));
  }

  /** A copy that gradients do not flow through. */
  detach(): Tensor {
    return run(structure.detach, this);
  }

  contiguous(): Tensor {
    return new Tensor(contiguousAs(own(this)));
  }

  // Views. Each shares its storage with this tensor, and is disposed of by itself.

  view(...shape: Sizes): Tensor {
    return new Tensor(composites.view(own(this), parseSizes(shape)));
  }

  /** A view where the strides allow, and otherwise a copy. */
  reshape(...shape: Sizes): Tensor {
    return new Tensor(composites.reshape(own(this), layouts.resolveShape(parseSizes(shape), this.shape)));
  }

  flatten(...dims: [startDim?: number, endDim?: number] | [named: { startDim?: number; endDim?: number }]): Tensor {
    const [startDim = 0, endDim = -1] = byName(dims, ["startDim", "endDim"]);
    return this.reshape(layouts.flattenedShape(this.shape, startDim, endDim));
  }

  squeeze(...dims: Sizes | [undefined]): Tensor {
    return viewOf(this, (layout) => layouts.squeezed(layout, dimsOf(dims)));
  }

  unsqueeze(dim: number): Tensor {
    return viewOf(this, (layout) => layouts.unsqueezed(layout, dim));
  }

  expand(...sizes: Sizes): Tensor {
    return viewOf(this, (layout) => layouts.expanded(layout, parseSizes(sizes)));
  }

  permute(...dims: Sizes): Tensor {
    return viewOf(this, (layout) => layouts.permuted(layout, parseSizes(dims)));
  }

  transpose(dim0: number, dim1: number): Tensor {
    return viewOf(this, (layout) => layouts.transposed(layout, dim0, dim1));
  }

  t(): Tensor {
    return viewOf(this, (layout) => layouts.matrixTransposed(layout));
  }

  select(dim: number, index: Index): Tensor {
    return viewOf(this, (layout) => layouts.selected(layout, dim, index));
  }

  narrow(dim: number, start: Index, length: Index): Tensor {
    return viewOf(this, (layout) => layouts.narrowed(layout, dim, start, length));
  }

  /** Python's `[start:end:step]` along one dimension. As in PyTorch, the step is positive. */
  slice(dim: number, start?: Index | null, end?: Index | null, step?: Index): Tensor {
    return viewOf(this, (layout) => layouts.sliced(layout, dim, start, end, step));
  }

  asStrided(shape: readonly Index[], strides: readonly Index[], storageOffset?: Index): Tensor {
    return new Tensor(composites.asStrided(own(this), shape, strides, storageOffset));
  }

  /** Into parts of one size, of which the last may be shorter, or of the listed sizes. */
  split(sizes: Index | readonly Index[], dim?: Dim): Tensor[] {
    return viewsOf(this, (layout) => layouts.split(layout, sizes, dimOf(dim)));
  }

  chunk(chunks: Index, dim?: Dim): Tensor[] {
    return viewsOf(this, (layout) => layouts.chunked(layout, chunks, dimOf(dim)));
  }

  unbind(dim?: Dim): Tensor[] {
    return viewsOf(this, (layout) => layouts.unbound(layout, dimOf(dim)));
  }

  viewAsReal(): never {
    throw noComplexNumbers("viewAsReal");
  }

  viewAsComplex(): never {
    throw noComplexNumbers("viewAsComplex");
  }

  // Changes to what this tensor is

  /** Keeps the elements in their order in storage, and adds zeros if there are too few. */
  resize_(...shape: Sizes): this {
    return Tensor.repoint(this, resized(own(this), parseSizes(shape)));
  }

  /** Another name for `resize_`. */
  resize(...shape: Sizes): this {
    return this.resize_(...shape);
  }

  squeeze_(...dims: Sizes | [undefined]): this {
    return Tensor.repoint(this, own(this).with(layouts.squeezed(own(this).layout, dimsOf(dims))));
  }

  unsqueeze_(dim: number): this {
    return Tensor.repoint(this, own(this).with(layouts.unsqueezed(own(this).layout, dim)));
  }

  /** Becomes a view of `source`. */
  set_(source: Tensor): this {
    return Tensor.repoint(this, composites.replacement(own(this), Tensor.unwrap(source)));
  }

  // Writes, which every view of the storage sees

  /** `source` may have another dtype, be on another device, or need broadcasting. */
  copy_(source: Tensor): this {
    copyInto(own(this), composites.requireTensor(Tensor.unwrap(source)));
    return this;
  }

  fill_(value: Operand): this {
    fill(own(this), Tensor.unwrap(value));
    return this;
  }

  zero_(): this {
    return this.fill_(0);
  }

  maskedFill_(mask: Tensor, value: Operand): this {
    return store(this, this.maskedFill(mask, value));
  }

  maskedScatter_(mask: Tensor, source: Tensor): this {
    return store(this, this.maskedScatter(mask, source));
  }

  indexCopy_(dim: number, index: Tensor, source: Tensor): this {
    return patchAlong(indexing.indexCopy, this, dim, index, source);
  }

  indexAdd_(dim: number, index: Tensor, source: Tensor, named?: { alpha?: ScalarValue }): this {
    return patchAlong(indexing.indexAdd, this, dim, index, source, ...alphaIn(named));
  }

  scatter_(dim: number, index: Tensor, source: Operand): this {
    return patchAlong(indexing.scatter, this, dim, index, source);
  }

  scatterAdd_(dim: number, index: Tensor, source: Tensor): this {
    return patchAlong(indexing.scatterAdd, this, dim, index, source);
  }

  add_(other: Operand, named?: { alpha?: ScalarValue }): this {
    return store(this, this.add(other, named));
  }

  sub_(other: Operand, named?: { alpha?: ScalarValue }): this {
    return store(this, this.sub(other, named));
  }

  mul_(other: Operand): this {
    return store(this, this.mul(other));
  }

  div_(other: Operand, named?: Rounding): this {
    return store(this, this.div(other, named));
  }

  pow_(exponent: Operand): this {
    return store(this, this.pow(exponent));
  }

  addcmul_(tensor1: Tensor, tensor2: Tensor, named?: { value?: ScalarValue }): this {
    return store(this, this.addcmul(tensor1, tensor2, named));
  }

  addcdiv_(tensor1: Tensor, tensor2: Tensor, named?: { value?: ScalarValue }): this {
    return store(this, this.addcdiv(tensor1, tensor2, named));
  }

  clamp_(...bounds: Bounds): this {
    return store(this, this.clamp(...bounds));
  }

  clampMin_(min: Operand): this {
    return store(this, this.clampMin(min));
  }

  clampMax_(max: Operand): this {
    return store(this, this.clampMax(max));
  }

  bitwiseAnd_(other: Operand): this {
    return store(this, this.bitwiseAnd(other));
  }

  bitwiseOr_(other: Operand): this {
    return store(this, this.bitwiseOr(other));
  }

  bitwiseXor_(other: Operand): this {
    return store(this, this.bitwiseXor(other));
  }

  logicalAnd_(other: Operand): this {
    return store(this, this.logicalAnd(other));
  }

  logicalOr_(other: Operand): this {
    return store(this, this.logicalOr(other));
  }

  logicalXor_(other: Operand): this {
    return store(this, this.logicalXor(other));
  }

  logicalNot_(): this {
    return store(this, this.logicalNot());
  }

  /** Unlike `cumsum`, it keeps a narrow integer dtype. */
  cumsum_(dim: number): this {
    return store(this, this.cumsum(dim, { dtype: this.dtype }));
  }

  neg_(): this {
    return store(this, this.neg());
  }

  abs_(): this {
    return store(this, this.abs());
  }

  ceil_(): this {
    return store(this, this.ceil());
  }

  floor_(): this {
    return store(this, this.floor());
  }

  reciprocal_(): this {
    return store(this, this.reciprocal());
  }

  exp_(): this {
    return store(this, this.exp());
  }

  log_(): this {
    return store(this, this.log());
  }

  log1p_(): this {
    return store(this, this.log1p());
  }

  sqrt_(): this {
    return store(this, this.sqrt());
  }

  relu_(): this {
    return store(this, this.relu());
  }

  // Functions of each element

  abs(): Tensor {
    return run(unary.abs, this);
  }

  neg(): Tensor {
    return run(unary.neg, this);
  }

  sign(): Tensor {
    return run(unary.sign, this);
  }

  ceil(): Tensor {
    return run(unary.ceil, this);
  }

  floor(): Tensor {
    return run(unary.floor, this);
  }

  round(named?: { decimals?: number }): Tensor {
    return new Tensor(composites.round(own(this), option(named, "decimals") ?? 0));
  }

  trunc(): Tensor {
    return run(unary.trunc, this);
  }

  exp(): Tensor {
    return run(unary.exp, this);
  }

  expm1(): Tensor {
    return run(unary.expm1, this);
  }

  log(): Tensor {
    return run(unary.log, this);
  }

  log1p(): Tensor {
    return run(unary.log1p, this);
  }

  log2(): Tensor {
    return run(unary.log2, this);
  }

  log10(): Tensor {
    return run(unary.log10, this);
  }

  sqrt(): Tensor {
    return run(unary.sqrt, this);
  }

  rsqrt(): Tensor {
    return run(unary.rsqrt, this);
  }

  reciprocal(): Tensor {
    return run(unary.reciprocal, this);
  }

  sin(): Tensor {
    return run(unary.sin, this);
  }

  cos(): Tensor {
    return run(unary.cos, this);
  }

  tan(): Tensor {
    return run(unary.tan, this);
  }

  erf(): Tensor {
    return run(unary.erf, this);
  }

  isnan(): Tensor {
    return run(unary.isnan, this);
  }

  isinf(): Tensor {
    return run(unary.isinf, this);
  }

  isfinite(): Tensor {
    return run(unary.isfinite, this);
  }

  logicalNot(): Tensor {
    return run(unary.logicalNot, this);
  }

  bitwiseNot(): Tensor {
    return run(unary.bitwiseNot, this);
  }

  square(): Tensor {
    return this.pow(2);
  }

  // Activations

  relu(): Tensor {
    return run(unary.relu, this);
  }

  relu6(): Tensor {
    return run(unary.relu6, this);
  }

  sigmoid(): Tensor {
    return run(unary.sigmoid, this);
  }

  tanh(): Tensor {
    return run(unary.tanh, this);
  }

  silu(): Tensor {
    return run(unary.silu, this);
  }

  mish(): Tensor {
    return run(unary.mish, this);
  }

  hardsigmoid(): Tensor {
    return run(unary.hardsigmoid, this);
  }

  hardswish(): Tensor {
    return run(unary.hardswish, this);
  }

  gelu(named?: { approximate?: "none" | "tanh" }): Tensor {
    return new Tensor(composites.gelu(own(this), option(named, "approximate") ?? "none"));
  }

  leakyRelu(...args: Numbers<"negativeSlope">): Tensor {
    return run(unary.leakyRelu, this, ...parseNumbers(args, { negativeSlope: 0.01 }));
  }

  elu(...args: Numbers<"alpha">): Tensor {
    return run(unary.elu, this, ...parseNumbers(args, { alpha: 1 }));
  }

  softplus(...args: Numbers<"beta" | "threshold">): Tensor {
    return run(unary.softplus, this, ...parseNumbers(args, { beta: 1, threshold: 20 }));
  }

  softmax(...args: ScanArguments): Tensor {
    return new Tensor(scan(reductions.softmax, own(this), args));
  }

  logSoftmax(...args: ScanArguments): Tensor {
    return new Tensor(scan(reductions.logSoftmax, own(this), args));
  }

  // Arithmetic, comparison and logic, with broadcasting and promotion

  add(other: Operand, named?: { alpha?: ScalarValue }): Tensor {
    return scaled(binary.add, this, other, option(named, "alpha"));
  }

  sub(other: Operand, named?: { alpha?: ScalarValue }): Tensor {
    return scaled(binary.sub, this, other, option(named, "alpha"));
  }

  mul(other: Operand): Tensor {
    return run(binary.mul, this, other);
  }

  div(other: Operand, named?: Rounding): Tensor {
    return new Tensor(composites.div(own(this), Tensor.unwrap(other), option(named, "roundingMode")));
  }

  floorDivide(other: Operand): Tensor {
    return run(binary.floorDivide, this, other);
  }

  remainder(other: Operand): Tensor {
    return run(binary.remainder, this, other);
  }

  fmod(other: Operand): Tensor {
    return run(binary.fmod, this, other);
  }

  pow(exponent: Operand): Tensor {
    return new Tensor(composites.pow(own(this), Tensor.unwrap(exponent)));
  }

  minimum(other: Operand): Tensor {
    return run(binary.minimum, this, other);
  }

  maximum(other: Operand): Tensor {
    return run(binary.maximum, this, other);
  }

  clamp(...bounds: Bounds): Tensor {
    const [min, max] = byName(bounds, ["min", "max"]).map(Tensor.unwrap);
    return new Tensor(composites.clamp(own(this), min, max));
  }

  clampMin(min: Operand): Tensor {
    return this.clamp(min);
  }

  clampMax(max: Operand): Tensor {
    return this.clamp(null, max);
  }

  addcmul(tensor1: Tensor, tensor2: Tensor, named?: { value?: ScalarValue }): Tensor {
    return run(binary.addcmul, this, tensor1, tensor2, option(named, "value") ?? 1);
  }

  addcdiv(tensor1: Tensor, tensor2: Tensor, named?: { value?: ScalarValue }): Tensor {
    return run(binary.addcdiv, this, tensor1, tensor2, option(named, "value") ?? 1);
  }

  eq(other: Operand): Tensor {
    return run(binary.eq, this, other);
  }

  ne(other: Operand): Tensor {
    return run(binary.ne, this, other);
  }

  lt(other: Operand): Tensor {
    return run(binary.lt, this, other);
  }

  le(other: Operand): Tensor {
    return run(binary.le, this, other);
  }

  gt(other: Operand): Tensor {
    return run(binary.gt, this, other);
  }

  ge(other: Operand): Tensor {
    return run(binary.ge, this, other);
  }

  logicalAnd(other: Operand): Tensor {
    return run(binary.logicalAnd, this, other);
  }

  logicalOr(other: Operand): Tensor {
    return run(binary.logicalOr, this, other);
  }

  logicalXor(other: Operand): Tensor {
    return run(binary.logicalXor, this, other);
  }

  bitwiseAnd(other: Operand): Tensor {
    return run(binary.bitwiseAnd, this, other);
  }

  bitwiseOr(other: Operand): Tensor {
    return run(binary.bitwiseOr, this, other);
  }

  bitwiseXor(other: Operand): Tensor {
    return run(binary.bitwiseXor, this, other);
  }

  // Choosing by a mask

  /** This tensor where `condition` holds, and `other` elsewhere. */
  where(condition: Tensor, other: Operand): Tensor {
    return new Tensor(composites.where(Tensor.unwrap(condition), Tensor.unwrap(this), Tensor.unwrap(other)));
  }

  maskedFill(mask: Tensor, value: Operand): Tensor {
    return run(structure.maskedFill, this, mask, value);
  }

  maskedSelect(mask: Tensor): Tensor {
    return new Tensor(composites.maskedSelect(own(this), Tensor.unwrap(mask)));
  }

  maskedScatter(mask: Tensor, source: Tensor): Tensor {
    return new Tensor(composites.maskedScatter(own(this), Tensor.unwrap(mask), Tensor.unwrap(source)));
  }

  // Choosing by indices, which count from 0. One that is out of range is an error.

  indexSelect(dim: number, index: Tensor): Tensor {
    return runAlong(indexing.indexSelect, this, dim, index);
  }

  indexCopy(dim: number, index: Tensor, source: Tensor): Tensor {
    return runAlong(indexing.indexCopy, this, dim, index, source);
  }

  indexAdd(dim: number, index: Tensor, source: Tensor, named?: { alpha?: ScalarValue }): Tensor {
    return runAlong(indexing.indexAdd, this, dim, index, source, ...alphaIn(named));
  }

  gather(dim: number, index: Tensor): Tensor {
    return runAlong(indexing.gather, this, dim, index);
  }

  scatter(dim: number, index: Tensor, source: Operand): Tensor {
    return runAlong(indexing.scatter, this, dim, index, source);
  }

  scatterAdd(dim: number, index: Tensor, source: Tensor): Tensor {
    return runAlong(indexing.scatterAdd, this, dim, index, source);
  }

  /** Draws indices, each as often as its share of its row's weights. */
  multinomial(numSamples: Index, replacement?: boolean | { replacement?: boolean }): Tensor {
    return new Tensor(multinomial(own(this), [numSamples, replacement]));
  }

  // Sorting and rearranging

  sort(...args: SortArguments): Extremes {
    return extremes(rearrange.sort(ordering.sort, own(this), args)) as Extremes;
  }

  argsort(...args: SortArguments): Tensor {
    return new Tensor(rearrange.sort(ordering.argsort, own(this), args)[0] as View);
  }

  topk(k: Index, ...args: TopkArguments): Extremes {
    return extremes(rearrange.topk(own(this), [k, ...args])) as Extremes;
  }

  tril(diagonal?: Diagonal): Tensor {
    return run(patterns.tril, this, diagonalOf(diagonal));
  }

  triu(diagonal?: Diagonal): Tensor {
    return run(patterns.triu, this, diagonalOf(diagonal));
  }

  flip(...dims: Sizes): Tensor {
    return new Tensor(rearrange.flip(own(this), parseSizes(dims)));
  }

  repeat(...repeats: Sizes): Tensor {
    return new Tensor(apply(patterns.repeat, [own(this)], parseShape(parseSizes(repeats))));
  }

  /** With a tensor of repeats, the result's size depends on values, so a jit function must state it as `outputSize`. */
  repeatInterleave(repeats: Index | Tensor, ...args: RepeatArguments): Tensor {
    return new Tensor(rearrange.repeatInterleave(own(this), Tensor.unwrap(repeats), args));
  }

  // Reductions

  sum(...args: ReduceArguments<DTypeOption>): Tensor {
    return new Tensor(accumulate(reductions.sum, own(this), args));
  }

  prod(...args: ReduceArguments<DTypeOption>): Tensor {
    return new Tensor(accumulate(reductions.prod, own(this), args));
  }

  mean(...args: ReduceArguments<DTypeOption>): Tensor {
    return new Tensor(accumulate(reductions.mean, own(this), args));
  }

  logsumexp(...args: ReduceArguments): Tensor {
    return new Tensor(reduce(reductions.logsumexp, own(this), args));
  }

  amin(...args: ReduceArguments): Tensor {
    return new Tensor(reduce(reductions.amin, own(this), args));
  }

  amax(...args: ReduceArguments): Tensor {
    return new Tensor(reduce(reductions.amax, own(this), args));
  }

  all(...args: ReduceArguments): Tensor {
    return new Tensor(reduce(reductions.all, own(this), args));
  }

  any(...args: ReduceArguments): Tensor {
    return new Tensor(reduce(reductions.any, own(this), args));
  }

  argmin(...args: ReduceArguments<unknown, number | null>): Tensor {
    return new Tensor(choose(reductions.argmin, reductions.argmin, own(this), args)[0] as View);
  }

  argmax(...args: ReduceArguments<unknown, number | null>): Tensor {
    return new Tensor(choose(reductions.argmax, reductions.argmax, own(this), args)[0] as View);
  }

  /** Of all elements; of each pair with another tensor; or along a dimension, with the indices. */
  min(other?: Tensor): Tensor;
  min(dim: number, keepdim?: boolean | { keepdim?: boolean }): Extremes;
  min(named: { dim: number; keepdim?: boolean }): Extremes;
  min(...args: unknown[]): Tensor | Extremes {
    if (args[0] instanceof Tensor) return this.minimum(args[0]);
    return extremes(choose(reductions.amin, reductions.minWithIndex, own(this), args));
  }

  /** Of all elements; of each pair with another tensor; or along a dimension, with the indices. */
  max(other?: Tensor): Tensor;
  max(dim: number, keepdim?: boolean | { keepdim?: boolean }): Extremes;
  max(named: { dim: number; keepdim?: boolean }): Extremes;
  max(...args: unknown[]): Tensor | Extremes {
    if (args[0] instanceof Tensor) return this.maximum(args[0]);
    return extremes(choose(reductions.amax, reductions.maxWithIndex, own(this), args));
  }

  var(...args: SpreadArguments): Tensor {
    return new Tensor(spread(reductions.varianceOf, own(this), args));
  }

  std(...args: SpreadArguments): Tensor {
    return new Tensor(spread(reductions.std, own(this), args));
  }

  norm(...args: NormArguments): Tensor {
    return new Tensor(norm(own(this), args));
  }

  cumsum(...args: ScanArguments): Tensor {
    return new Tensor(scan(reductions.cumsum, own(this), args));
  }

  // Matrix products

  matmul(other: Tensor): Tensor {
    return run(matrix.matmul, this, other);
  }

  mm(other: Tensor): Tensor {
    return run(matrix.mm, this, other);
  }

  bmm(other: Tensor): Tensor {
    return run(matrix.bmm, this, other);
  }

  dot(other: Tensor): Tensor {
    return run(matrix.dot, this, other);
  }
}

// Each of these ends in `new Tensor`, and so has to be in this file.

function run(operator: Operator, ...operands: unknown[]): Tensor {
  return new Tensor(apply(operator, operands.map(Tensor.unwrap)));
}

function runAlong(operator: Operator<number>, tensor: Tensor, dim: unknown, ...operands: unknown[]): Tensor {
  return new Tensor(apply(operator, [tensor, ...operands].map(Tensor.unwrap), parseAxis(dim, tensor.ndim)));
}

function scaled(operator: Operator, tensor: Tensor, other: Operand, alpha: unknown): Tensor {
  return alpha === undefined ? run(operator, tensor, other) : run(operator, tensor, other, alpha);
}

function viewOf(tensor: Tensor, arrange: (layout: Layout) => Layout): Tensor {
  const view = own(tensor);
  return new Tensor(view.with(arrange(view.layout)));
}

function viewsOf(tensor: Tensor, divide: (layout: Layout) => Layout[]): Tensor[] {
  const view = own(tensor);
  return divide(view.layout).map((layout) => new Tensor(view.with(layout)));
}

function extremes(results: View[]): Tensor | Extremes {
  const [values, indices] = results.map((view) => new Tensor(view)) as [Tensor, Tensor?];
  return indices ? { values, indices, [Symbol.iterator]: valuesThenIndices } : values;
}

function valuesThenIndices(this: Extremes): Iterator<Tensor> {
  return [this.values, this.indices].values();
}
