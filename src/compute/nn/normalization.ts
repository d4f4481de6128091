import { usageError } from "../../common/errors.js";
import { byName, parseAxes, parseBetween, parseFlag, parseNumber, parseSizes, parseWhole } from "../array/arguments.js";
import { parseShape } from "../array/shape.js";
import type { Layer } from "../operators/layer.js";
import * as layers from "../operators/normalization.js";
import { storeResult } from "../tensor/mutate.js";
import { Tensor } from "../tensor/tensor.js";
import type { Arguments, Dims, Index } from "../tensor/types.js";
import type { View } from "../tensor/view.js";
import { optional, required, run, runAll } from "./call.js";

export interface NormOptions {
  weight?: Tensor | null;
  bias?: Tensor | null;
  eps?: number;
}

interface TrackingOptions extends NormOptions {
  runningMean?: Tensor | null;
  runningVar?: Tensor | null;
  momentum?: number;
}

export interface BatchNormOptions extends TrackingOptions {
  training?: boolean;
}

export interface InstanceNormOptions extends TrackingOptions {
  useInputStats?: boolean;
}

const USUAL_EPS = 1e-5;

const NORM = ["weight", "bias", "eps"] as const;
const BATCH_NORM = ["runningMean", "runningVar", "weight", "bias", "training", "momentum", "eps"] as const;
const INSTANCE_NORM = ["runningMean", "runningVar", "weight", "bias", "useInputStats", "momentum", "eps"] as const;

function parseEps(given: unknown): number {
  return parseBetween(given, "eps", 0);
}

/** Over the last dimensions, whose sizes are `normalizedShape`. */
export function layerNorm(
  input: Tensor,
  normalizedShape: Index | readonly Index[],
  ...args: Arguments<NormOptions, typeof NORM>
): Tensor {
  const [weight, bias, eps = USUAL_EPS] = byName(args, NORM);
  const settings = { shape: parseShape(parseSizes([normalizedShape])), eps: parseEps(eps) };
  return run(layers.layerNorm, [required(input), optional(weight), optional(bias)], settings);
}

export function rmsNorm(
  input: Tensor,
  normalizedShape: Index | readonly Index[],
  ...args: Arguments<Omit<NormOptions, "bias">, ["weight", "eps"]>
): Tensor {
  const x = required(input);
  const [weight, eps = x.spec.dtype === "float64" ? 2 ** -52 : 2 ** -23] = byName(args, ["weight", "eps"]);
  return run(layers.rmsNorm, [x, optional(weight)], {
    shape: parseShape(parseSizes([normalizedShape])),
    eps: parseEps(eps),
  });
}

export function groupNorm(input: Tensor, numGroups: number, ...args: Arguments<NormOptions, typeof NORM>): Tensor {
  const [weight, bias, eps = USUAL_EPS] = byName(args, NORM);
  const settings = { groups: parseWhole(numGroups, "numGroups", 1), eps: parseEps(eps) };
  return run(layers.groupNorm, [required(input), optional(weight), optional(bias)], settings);
}

/** @param args In the order that `batchNorm` and `instanceNorm` share. */
function perChannel(layer: Layer<layers.Tracking>, input: Tensor, args: unknown[], usesInputStats: boolean): Tensor {
  const [runningMean, runningVar, weight, bias, , momentum = 0.1, eps = USUAL_EPS] = args;
  const running = [optional(runningMean), optional(runningVar)];
  if (!running.every(Boolean) && (running.some(Boolean) || !usesInputStats))
    throw usageError(
      `${layer.name}: expected both runningMean and runningVar`,
      "Give both. While it takes the input's statistics, it also does with neither.",
    );
  const settings = { usesInputStats, momentum: parseNumber(momentum, "momentum"), eps: parseEps(eps) };
  const [normalized, ...updated] = runAll(
    layer,
    [required(input), optional(weight), optional(bias), ...running],
    settings,
  );
  using result = normalized as View;
  for (const [index, values] of updated.entries()) storeResult(running[index] as View, values);
  return new Tensor(result.with());
}

/** While `training`, it uses the statistics of the batch, and moves the running ones towards those in place. */
export function batchNorm(input: Tensor, ...args: Arguments<BatchNormOptions, typeof BATCH_NORM>): Tensor {
  const given = byName(args, BATCH_NORM);
  return perChannel(layers.batchNorm, input, given, parseFlag(given[BATCH_NORM.indexOf("training")], "training"));
}

export function instanceNorm(input: Tensor, ...args: Arguments<InstanceNormOptions, typeof INSTANCE_NORM>): Tensor {
  const given = byName(args, INSTANCE_NORM);
  return perChannel(
    layers.instanceNorm,
    input,
    given,
    parseFlag(given[INSTANCE_NORM.indexOf("useInputStats")] ?? true, "useInputStats"),
  );
}

/** Divides by the `p`-norm over `dim`, which is 1 by default. */
export function normalize(
  input: Tensor,
  ...args: Arguments<{ p?: number; dim?: Dims; eps?: number }, ["p", "dim", "eps"]>
): Tensor {
  const x = required(input);
  const [p = 2, dim = 1, eps = 1e-12] = byName(args, ["p", "dim", "eps"]);
  return run(layers.normalize, [x], {
    p: parseNumber(p, "p"),
    axes: parseAxes(dim, x.spec.shape.length),
    eps: parseEps(eps),
  });
}

export function cosineSimilarity(
  x1: Tensor,
  x2: Tensor,
  ...args: Arguments<{ dim?: number; eps?: number }, ["dim", "eps"]>
): Tensor {
  const [dim = 1, eps = 1e-8] = byName(args, ["dim", "eps"]);
  return run(layers.cosineSimilarity, [required(x1), required(x2)], {
    dim: parseWhole(dim, "dim"),
    eps: parseEps(eps),
  });
}
