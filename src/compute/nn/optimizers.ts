import { usageError } from "../../common/errors.js";
import { checkOptionNames } from "../../common/options.js";
import { byName, parseBetween, parseFlag, parseNumber } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import { widened } from "../array/scalar.js";
import { outOfRange } from "../array/shape.js";
import { stack, where } from "../tensor/functions.js";
import { callTraced } from "../tensor/jit.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { Optimizer, parseHyperparameter, type Rule, tensorOf } from "./optimizer.js";
import { parametersWithin } from "./parameters.js";

export type { Optimizer };

export interface SGDOptions {
  /** The default is 0.001. The others are 0 or false. */
  lr?: number;
  momentum?: number;
  dampening?: number;
  nesterov?: boolean;
  weightDecay?: number;
}

export interface AdamWOptions {
  /** The default is 0.001. */
  lr?: number;
  /** The default is [0.9, 0.999]. */
  betas?: readonly [number, number];
  /** The default is 1e-8. */
  eps?: number;
  /** The default is 0.01. */
  weightDecay?: number;
}

export class SGD extends Optimizer {
  /** @param weights A float tensor, or lists and objects of them. */
  constructor(weights: object, options: SGDOptions = {}) {
    super(weights, descent(options));
  }
}

export class AdamW extends Optimizer {
  /** @param weights A float tensor, or lists and objects of them. */
  constructor(weights: object, options: AdamWOptions = {}) {
    super(weights, adam(options));
  }
}

function descent(options: SGDOptions): Rule<"momentum", never> {
  checkOptionNames(options, ["lr", "momentum", "dampening", "nesterov", "weightDecay"]);
  const momentum = parseHyperparameter(options.momentum ?? 0, "momentum");
  const dampening = parseBetween(options.dampening ?? 0, "dampening", 0, 1);
  const weightDecay = parseHyperparameter(options.weightDecay ?? 0, "weightDecay");
  const nesterov = parseFlag(options.nesterov, "nesterov");
  if (nesterov && (momentum === 0 || dampening !== 0))
    throw usageError("nesterov needs a momentum and no dampening", "Write { nesterov: true, momentum: 0.9 }.");
  return {
    lr: options.lr ?? 1e-3,
    slots: momentum === 0 ? [] : ["momentum"],
    scalars: [],
    begin({ lr, step }) {
      // The first gradient is taken whole.
      const share = where(step.eq(0), 1, lr.clone().fill_(1 - dampening));
      return (weight, given, slots) => {
        const gradient = weightDecay === 0 ? given : given.add(weight, { alpha: weightDecay });
        if (momentum === 0) return weight.sub(gradient.mul(lr));
        const velocity = slots.momentum.mul_(momentum).add_(dampening === 0 ? gradient : gradient.mul(share));
        return weight.sub((nesterov ? gradient.add(velocity, { alpha: momentum }) : velocity).mul(lr));
      };
    },
  };
}

/**
 * Adam's corrected moments are weighted means of the past gradients and of their squares. This keeps the decaying sums,
 * and the counts to divide them by, so that every other factor is a scalar and costs no pass over the weights.
 */
function adam(options: AdamWOptions): Rule<"sum" | "sumOfSquares", "count" | "countOfSquares"> {
  checkOptionNames(options, ["lr", "betas", "eps", "weightDecay"]);
  const [beta1, beta2] = parseBetas(options.betas ?? [0.9, 0.999]);
  const eps = parseHyperparameter(options.eps ?? 1e-8, "eps");
  const weightDecay = parseHyperparameter(options.weightDecay ?? 0.01, "weightDecay");
  return {
    lr: options.lr ?? 1e-3,
    slots: ["sum", "sumOfSquares"],
    scalars: ["count", "countOfSquares"],
    begin({ lr, count, countOfSquares }) {
      count.mul_(beta1).add_(1);
      const root = countOfSquares.mul_(beta2).add_(1).sqrt();
      const [stepSize, least, retained] = [lr.mul(root).div(count), root.mul(eps), lr.mul(-weightDecay).add(1)];
      return (weight, gradient, { sum, sumOfSquares }) => {
        sum.mul_(beta1).add_(gradient);
        sumOfSquares.mul_(beta2).add_(gradient.square());
        const change = sum.div(sumOfSquares.sqrt().add(least)).mul(stepSize);
        return (weightDecay === 0 ? weight : weight.mul(retained)).sub(change);
      };
    },
  };
}

function parseBetas(given: unknown): [number, number] {
  const isBeta = (beta: unknown) => typeof beta === "number" && beta >= 0 && beta < 1;
  if (Array.isArray(given) && given.length === 2 && given.every(isBeta)) return given as [number, number];
  const message = `expected betas to be two numbers from 0 and below 1, but got ${describe(given)}`;
  throw outOfRange(message, "Write { betas: [0.9, 0.999] }.");
}

/** Scales the gradients in place, so that their norm, taken all together, is at most `maxNorm`. Gives the norm before. */
export function clipGradNorm(gradients: object, maxNorm: number, normType?: number | { normType?: number }): Tensor {
  const limit = parseBetween(maxNorm, "maxNorm", 0);
  const p = parseNumber(byName([normType], ["normType"])[0] ?? 2, "normType");
  const clip = (...tensors: Tensor[]) => {
    const norms = tensors.map((tensor) => tensor.to(widened(tensor.dtype)).norm(p));
    const total = stack(norms).norm(p);
    const scale = total.add(1e-6).reciprocal().mul(limit).clampMax(1);
    for (const tensor of tensors) tensor.mul_(scale);
    return total;
  };
  const distinct = parametersWithin(gradients, "gradients");
  return scope(() =>
    callTraced(
      clip,
      distinct.map(({ view }) => tensorOf(view)),
    ),
  );
}
