import { product, range } from "../../../src/common/collections.js";
import type { DType } from "../../../src/index.js";
import { Calls, call } from "./calls.js";
import type { Literal, Program } from "./program.js";

const SLACK = 4;
const ACTIVATIONS = "relu relu6 leakyRelu elu gelu silu mish sigmoid tanh hardsigmoid hardswish softplus".split(" ");

function layer(name: string, args: unknown[], named?: Record<string, unknown>): Program {
  return call(`nn.${name}`, args, named, SLACK);
}

/** Seeded programs for `chipmux/nn`, in a float dtype. */
export class LayerPrograms extends Calls {
  /** With or without a batch. */
  #images(dtype: DType, channels: number, rank: number): Literal {
    return this.literal(dtype, [
      ...this.sizes(this.below(4) ? 1 : 0, 1, 2),
      channels,
      ...this.sizes(rank, 2, rank === 3 ? 5 : 8),
    ]);
  }

  #perAxis(rank: number, least: number, most: number): number | number[] {
    return this.flag() ? this.between(least, most) : this.sizes(rank, least, most);
  }

  /** From 0 to 1, both included. */
  #shares(dtype: DType, shape: readonly number[]): Literal {
    return this.of(dtype, shape, () => this.below(9) / 8);
  }

  #positive(dtype: DType, shape: readonly number[]): Literal {
    return this.of(dtype, shape, () => this.between(1, 8) / 4);
  }

  #reduction(): string | undefined {
    return this.mostly(this.pick([undefined, "mean", "sum", "none"]), "total");
  }

  *dense(dtype: DType): Iterable<Program> {
    const [inputs, outputs] = this.sizes(2, this.mostly(1, 0), 6) as [number, number];
    const x = this.literal(dtype, [...this.sizes(this.below(4)), inputs]);
    const bias = this.maybe(this.literal(dtype, [outputs]));
    yield layer("linear", [x, this.literal(dtype, [outputs, this.mostly(inputs, inputs + 1)]), bias]);
    const ids = this.indices(this.sizes(this.below(3)), 5);
    yield layer("embedding", [ids, this.literal(dtype, [5, 3])], { paddingIdx: this.maybe(this.between(-5, 5)) });
    yield layer("oneHot", [ids, 5]);
    yield layer(this.pick(ACTIVATIONS), [x]);
    yield layer(this.pick(["softmax", "logSoftmax"]), [x], { dim: this.dim(x.shape.length) });
    yield layer("dropout", [x, this.pick([0, 1, 1.5]), this.flag()]);
  }

  *convolutions(dtype: DType): Iterable<Program> {
    const [rank, groups] = [this.between(1, 3), this.pick([1, 1, 2, 3])];
    const [inputs, outputs] = this.sizes(2, 1, 2) as [number, number];
    const x = this.#images(dtype, this.mostly(inputs * groups, 5), rank);
    const filters = (...channels: number[]) => this.literal(dtype, [...channels, ...this.sizes(rank, 1, 3)]);
    const bias = () => this.maybe(this.literal(dtype, this.about([outputs * groups])));
    const options = () => ({
      stride: this.maybe(this.#perAxis(rank, 1, 3)),
      padding: this.maybe(this.#perAxis(rank, 0, 2)),
      dilation: this.maybe(this.#perAxis(rank, 1, 2)),
      groups,
    });
    yield layer(`conv${rank}d`, [x, filters(outputs * groups, inputs), bias()], options());
    const padding = this.pick(["same", "same", "valid"]);
    yield layer(`conv${rank}d`, [
      x,
      filters(outputs * groups, inputs),
      bias(),
      this.mostly(1, 2),
      padding,
      this.between(1, 2),
      groups,
    ]);
    const outputPadding = this.maybe(this.#perAxis(rank, 0, 1));
    yield layer(`convTranspose${rank}d`, [x, filters(inputs * groups, outputs), bias()], {
      ...options(),
      outputPadding,
    });
  }

  *pools(dtype: DType): Iterable<Program> {
    const rank = this.between(1, 3);
    const x = this.#images(dtype, this.between(1, 3), rank);
    const options = () => ({
      stride: this.maybe(this.#perAxis(rank, 1, 3)),
      padding: this.maybe(this.#perAxis(rank, 0, 1)),
      ceilMode: this.flag(),
    });
    const kernel = () => this.#perAxis(rank, this.mostly(2, 1), 3);
    yield layer(`maxPool${rank}d`, [x, kernel()], { ...options(), dilation: this.maybe(this.#perAxis(rank, 1, 2)) });
    const divisorOverride = rank > 1 && this.below(4) === 0 ? 3 : undefined;
    yield layer(`avgPool${rank}d`, [x, kernel()], {
      ...options(),
      countIncludePad: this.maybe(false),
      divisorOverride,
    });
    const size = () => (rank === 2 && this.below(4) === 0 ? [null, 2] : this.#perAxis(rank, 1, this.pick([1, 3, 7])));
    yield layer(`adaptiveAvgPool${rank}d`, [x, size()]);
    yield layer(`adaptiveMaxPool${rank}d`, [x, size()]);
  }

  *resizings(dtype: DType): Iterable<Program> {
    const rank = this.between(1, 3);
    const x = this.literal(dtype, [...this.sizes(2, 1, 2), ...this.sizes(rank, 2, 6)]);
    const value = this.maybe(this.pick([1.5, { float: "-Infinity" }]));
    yield layer("pad", [x, this.sizes(2 * this.between(1, rank + 1), -1, 3)], { value });
    yield layer("pad", [
      x,
      this.sizes(2 * rank, this.pick([0, 0, -1]), this.pick([1, 3])),
      this.pick(["reflect", "replicate", "circular"]),
    ]);
    const blending = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1] as string[];
    for (const mode of [
      this.pick(["nearest", "nearest-exact", "area"]),
      this.mostly(this.pick(blending), "bilinear"),
    ]) {
      const factor = () => this.pick([0.5, 0.7, 1.5, 1.7, 2, 2.3]);
      const extent = this.flag()
        ? { size: this.#perAxis(rank, 1, 9) }
        : { scaleFactor: this.flag() ? factor() : range(rank).map(factor), recomputeScaleFactor: this.maybe(true) };
      const alignCorners = blending.includes(mode) ? this.maybe(this.flag()) : this.mostly(undefined, true);
      yield layer("interpolate", [x], { ...extent, mode, alignCorners });
    }
  }

  *norms(dtype: DType): Iterable<Program> {
    const groups = this.between(1, 3);
    const channels = groups * this.between(1, 2);
    const shape = [this.between(2, 3), channels, ...this.sizes(this.below(3), 2, 4)];
    const x = this.literal(dtype, shape);
    const parameter = (sizes: readonly number[]) => this.maybe(this.literal(dtype, this.about(sizes)));
    const eps = () => this.pick([undefined, 0.001, 0.1]);
    const last = shape.slice(-this.between(1, 2));
    // Where the variance is 0, the usual eps magnifies PyTorch's rounding errors.
    const epsFor = (count: number) => (count > 5 ? eps() : 0.1);
    yield layer("layerNorm", [x, this.about(last), parameter(last), parameter(last)], { eps: epsFor(product(last)) });
    yield layer("rmsNorm", [x, last, parameter(last)], { eps: eps() });
    const affine = () => ({
      weight: parameter([channels]),
      bias: parameter([channels]),
      eps: epsFor(product(shape.slice(2))),
    });
    yield layer("groupNorm", [x, this.mostly(groups, 5)], affine());
    const running = () =>
      this.below(4) ? [this.literal(dtype, [channels]), this.#positive(dtype, [channels])] : [null, null];
    yield layer("batchNorm", [x, ...running()], { ...affine(), training: this.maybe(true), momentum: this.maybe(0.3) });
    yield layer("instanceNorm", [x, ...running()], { ...affine(), useInputStats: this.maybe(false) });
    const dim = () => this.maybe(this.dim(shape.length));
    const least = dtype === "float16" ? 0.25 : this.maybe(0.25);
    yield layer("normalize", [x], { p: this.pick([undefined, 1, 3, { float: "Infinity" }]), dim: dim(), eps: least });
    yield layer("cosineSimilarity", [x, this.literal(dtype, this.narrower(shape))], { dim: dim(), eps: least });
  }

  *attention(dtype: DType): Iterable<Program> {
    const [queries, keys, size, valueSize] = this.sizes(4, 1, 5) as [number, number, number, number];
    const leading = this.sizes(this.below(3), 1, 3);
    const enableGqa = leading.length > 0 && this.flag();
    const ofQueries = enableGqa ? leading.with(-1, (leading.at(-1) as number) * this.between(1, 3)) : leading;
    const operands = [
      [...ofQueries, queries, size],
      [...leading, keys, this.mostly(size, size + 1)],
      [...leading, keys, valueSize],
    ].map((shape) => this.literal(dtype, shape));
    const maskShape = [...this.narrower(ofQueries), this.pick([1, queries]), keys];
    const masks = [
      { isCausal: this.flag() },
      { attnMask: this.literal("bool", maskShape) },
      { attnMask: this.of(dtype, maskShape, () => this.pick([0, 0.5, -2, "-Infinity"])) },
    ];
    for (const mask of masks)
      yield layer("scaledDotProductAttention", operands, { ...mask, enableGqa, scale: this.maybe(0.3) });
  }

  *classifications(dtype: DType): Iterable<Program> {
    const classes = this.between(1, 5);
    const items = this.sizes(this.below(4), 1, 3);
    const x = this.literal(dtype, items.toSpliced(1, 0, classes));
    const ignoreIndex = this.maybe(this.below(classes));
    const labels = () =>
      this.indices(this.about(items), classes, () => (this.below(5) ? this.below(classes) : (ignoreIndex ?? -100)));
    const options = () => ({
      weight: this.maybe(this.#positive(dtype, this.about([classes]))),
      reduction: this.#reduction(),
    });
    yield layer("nllLoss", [x, labels()], { ...options(), ignoreIndex });
    yield layer("crossEntropy", [x, labels()], { ...options(), ignoreIndex, labelSmoothing: this.maybe(0.2) });
    yield layer("crossEntropy", [x, this.#shares(dtype, x.shape)], { ...options(), labelSmoothing: this.maybe(0.2) });
  }

  *distances(dtype: DType): Iterable<Program> {
    const shape = this.sizes(this.below(4));
    const [x, y] = [this.literal(dtype, shape), this.literal(dtype, this.below(4) ? shape : this.narrower(shape))];
    const reduction = () => ({ reduction: this.#reduction() });
    yield layer(this.pick(["mseLoss", "l1Loss"]), [x, y], reduction());
    yield layer("smoothL1Loss", [x, y], { ...reduction(), beta: this.maybe(this.pick([0, 0.5, 2])) });
    yield layer("huberLoss", [x, y], { ...reduction(), delta: this.maybe(this.pick([0, 0.5, 2])) });
    const weight = () => this.maybe(this.#positive(dtype, this.narrower(shape)));
    const target = () => this.#shares(dtype, this.about(shape));
    yield layer("binaryCrossEntropy", [this.#shares(dtype, shape), target(), weight()], reduction());
    yield layer("binaryCrossEntropyWithLogits", [x, target(), weight()], { ...reduction(), posWeight: weight() });
    yield layer("klDiv", [x, this.#shares(dtype, shape)], {
      reduction: this.pick(["batchmean", this.#reduction()]),
      logTarget: this.flag(),
    });
  }

  *all(dtype: DType): Iterable<Program> {
    const groups = [
      this.dense,
      this.convolutions,
      this.pools,
      this.resizings,
      this.norms,
      this.attention,
      this.classifications,
      this.distances,
    ];
    for (const group of groups) yield* group.call(this, dtype);
  }
}
