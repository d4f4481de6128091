import { byName, option, parseBetween, parseChoice, parseFlag, parseNumber, parseWhole } from "../array/arguments.js";
import { outOfRange } from "../array/shape.js";
import type { Layer } from "../operators/layer.js";
import * as layers from "../operators/losses.js";
import type { Tensor } from "../tensor/tensor.js";
import type { Arguments, Index } from "../tensor/types.js";
import { optional, required, run } from "./call.js";

export interface LossOptions {
  reduction?: "mean" | "sum" | "none";
}

export interface WeightedLossOptions extends LossOptions {
  weight?: Tensor | null;
}

export interface NllLossOptions extends WeightedLossOptions {
  /** A label that counts for nothing. The default is -100. */
  ignoreIndex?: Index;
}

export interface CrossEntropyOptions extends NllLossOptions {
  labelSmoothing?: number;
}

export interface KlDivOptions {
  reduction?: LossOptions["reduction"] | "batchmean";
  logTarget?: boolean;
}

const REDUCTIONS = ["mean", "sum", "none"] as const;

function reducing(given: unknown): layers.Reducing {
  return { reduction: parseChoice(given ?? "mean", "reduction", REDUCTIONS) };
}

function classify(layer: Layer<layers.Classifying>, input: Tensor, target: Tensor, args: unknown[]): Tensor {
  const [weight, ignoreIndex = -100, reduction, labelSmoothing = 0] = args;
  return run(layer, [required(input), required(target), optional(weight)], {
    ...reducing(reduction),
    ignoreIndex: parseWhole(ignoreIndex, "ignoreIndex"),
    labelSmoothing: parseBetween(labelSmoothing, "labelSmoothing", 0, 1),
  });
}

/** Of logits as [batch, classes, ...]. The target holds labels, or the probabilities of the classes. */
export function crossEntropy(
  input: Tensor,
  target: Tensor,
  ...args: Arguments<CrossEntropyOptions, ["weight"]>
): Tensor {
  return classify(
    layers.crossEntropy,
    input,
    target,
    byName(args, ["weight", "ignoreIndex", "reduction", "labelSmoothing"], 1),
  );
}

/** Of the logarithms of probabilities, as [batch, classes, ...]. */
export function nllLoss(input: Tensor, target: Tensor, ...args: Arguments<NllLossOptions, ["weight"]>): Tensor {
  return classify(layers.nllLoss, input, target, byName(args, ["weight", "ignoreIndex", "reduction"], 1));
}

export function mseLoss(input: Tensor, target: Tensor, named?: LossOptions): Tensor {
  return run(layers.mseLoss, [required(input), required(target)], reducing(option(named, "reduction")));
}

export function l1Loss(input: Tensor, target: Tensor, named?: LossOptions): Tensor {
  return run(layers.l1Loss, [required(input), required(target)], reducing(option(named, "reduction")));
}

export function smoothL1Loss(input: Tensor, target: Tensor, named?: LossOptions & { beta?: number }): Tensor {
  const [reduction, beta = 1] = byName([named], ["reduction", "beta"], 0);
  return run(layers.smoothL1Loss, [required(input), required(target)], {
    ...reducing(reduction),
    beta: parseBetween(beta, "beta", 0),
  });
}

export function huberLoss(
  input: Tensor,
  target: Tensor,
  ...args: Arguments<LossOptions & { delta?: number }, ["reduction", "delta"]>
): Tensor {
  const [reduction, given = 1] = byName(args, ["reduction", "delta"]);
  const delta = parseNumber(given, "delta");
  if (delta <= 0) throw outOfRange(`expected delta to be above 0, but got ${delta}`, "Correct that argument.");
  return run(layers.huberLoss, [required(input), required(target)], { ...reducing(reduction), delta });
}

/** Of probabilities. One that is not from 0 to 1 gives NaN. */
export function binaryCrossEntropy(
  input: Tensor,
  target: Tensor,
  ...args: Arguments<WeightedLossOptions, ["weight"]>
): Tensor {
  const [weight, reduction] = byName(args, ["weight", "reduction"], 1);
  return run(layers.binaryCrossEntropy, [required(input), required(target), optional(weight)], reducing(reduction));
}

export function binaryCrossEntropyWithLogits(
  input: Tensor,
  target: Tensor,
  ...args: Arguments<WeightedLossOptions & { posWeight?: Tensor | null }, ["weight"]>
): Tensor {
  const [weight, reduction, posWeight] = byName(args, ["weight", "reduction", "posWeight"], 1);
  const operands = [required(input), required(target), optional(weight), optional(posWeight)];
  return run(layers.binaryCrossEntropyWithLogits, operands, reducing(reduction));
}

/** `input` holds logarithms of probabilities. The divergence as mathematics defines it is the reduction "batchmean". */
export function klDiv(input: Tensor, target: Tensor, named?: KlDivOptions): Tensor {
  const [reduction = "mean", logTarget] = byName([named], ["reduction", "logTarget"], 0);
  return run(layers.klDiv, [required(input), required(target)], {
    reduction: parseChoice(reduction, "reduction", [...REDUCTIONS, "batchmean"]),
    logTarget: parseFlag(logTarget, "logTarget"),
  });
}
