import { product, range } from "../../common/collections.js";
import { usageError } from "../../common/errors.js";
import { formatShape } from "../array/describe.js";
import { isFloat } from "../array/dtype.js";
import { widened } from "../array/scalar.js";
import { broadcastShapes, type Shape, sameShape, shapeMismatch } from "../array/shape.js";
import { along, dim, expectShape, misfit, wide } from "../graph/axes.js";
import * as g from "../graph/build.js";
import { takeAlong } from "../graph/indexing.js";
import type { Node } from "../graph/node.js";
import { checkedIndices } from "./indexing.js";
import { expectWithin, layer } from "./layer.js";
import { FLOATS, INDICES, requireSameDType, resultType, within } from "./operand.js";

export interface Reducing {
  reduction: "mean" | "sum" | "none" | "batchmean";
}

function total(x: Node): Node {
  return g.reduce("sum", x, range(x.shape.length), false);
}

/** @param weights What a mean is taken over, if the losses do not count alike. */
export function reduced(losses: Node, reduction: Reducing["reduction"], weights?: Node): Node {
  if (reduction === "none") return losses;
  if (reduction === "sum") return total(losses);
  const count = reduction === "batchmean" ? (losses.shape[0] ?? 1) : g.sizeOf(losses);
  return g.div(total(losses), weights ? total(weights) : count);
}

/**
 * The loss of each label, and its weight. Both are 0 where `counts` is false.
 * @param logs Logarithms of probabilities, as [batch, classes, ...].
 */
export function labelLosses(
  logs: Node,
  labels: Node,
  counts: Node,
  classWeights?: Node,
): { losses: Node; weights: Node } {
  const picked = wide(g.reshape(takeAlong(logs, g.reshape(labels, logs.shape.with(1, 1)), 1), labels.shape));
  const weights = g.where(counts, classWeights ? g.gather(wide(classWeights), labels) : g.constant(1, picked.dtype), 0);
  return { losses: g.where(counts, g.mul(g.unary("neg", picked), weights), 0), weights };
}

export interface Classifying extends Reducing {
  ignoreIndex: number;
  labelSmoothing: number;
}

/** For each item, the sum over the classes of minus the weighted terms. */
function overClasses(terms: Node, classWeights: Node | undefined): Node {
  const weighted = classWeights ? g.mul(terms, along(wide(classWeights), 1, terms.shape.length)) : terms;
  return g.unary("neg", g.reduce("sum", weighted, [1], false));
}

function lossOfLabels(logs: Node, target: Node, weight: Node | undefined, settings: Classifying): Node {
  const { ignoreIndex, labelSmoothing, reduction } = settings;
  within(INDICES, target.dtype);
  const classWeights = weight && g.detach(weight);
  const counts = g.ne(g.cast(target, "int64"), ignoreIndex);
  const labels = checkedIndices(g.where(counts, target, 0), dim(logs, 1));
  const { losses, weights } = labelLosses(logs, labels, counts, classWeights);
  if (labelSmoothing === 0) return reduced(losses, reduction, weights);
  const spread = g.mul(g.where(counts, overClasses(logs, classWeights), 0), labelSmoothing / dim(logs, 1));
  return reduced(g.add(g.mul(losses, 1 - labelSmoothing), spread), reduction, weights);
}

function lossOfProbabilities(logs: Node, target: Node, weight: Node | undefined, settings: Classifying): Node {
  const { ignoreIndex, labelSmoothing, reduction } = settings;
  within(FLOATS, target.dtype);
  if (ignoreIndex >= 0)
    throw usageError("ignoreIndex is for labels, but the target has probabilities", "Leave it out.");
  const given = g.cast(target, logs.dtype);
  const smoothed =
    labelSmoothing === 0 ? given : g.add(g.mul(given, 1 - labelSmoothing), labelSmoothing / dim(logs, 1));
  return reduced(overClasses(g.mul(logs, smoothed), weight), reduction);
}

/** One for each item of the input, in a batch. */
function labelsFor(input: Node, given: Node): Node {
  const isAlone = input.shape.length === 1;
  if (isAlone && g.sizeOf(given) === 1) return g.flatten(given);
  const shape = isAlone ? [] : input.shape.toSpliced(1, 1);
  if (sameShape(given.shape, shape)) return given;
  throw shapeMismatch(
    `expected labels of the shape ${formatShape(shape)} for an input of ${formatShape(input.shape)}, but got ${formatShape(given.shape)}`,
    "The classes come second, after the batch. If they are last, pass input.flatten(0, -2) and labels.flatten().",
  );
}

/** @param takesLogits It then also takes the probabilities of the classes in place of labels. */
function classification(name: string, takesLogits: boolean) {
  return layer(name, ([input, target, weight]: [Node, Node, Node?], settings: Classifying) => {
    within(FLOATS, input.dtype);
    if (input.shape.length === 0) throw misfit("an input of [classes] or [batch, classes, ...]", input);
    const isAlone = input.shape.length === 1;
    const scores = isAlone ? g.reshape(input, [1, ...input.shape]) : input;
    if (weight) requireSameDType(input, expectShape(weight, [dim(scores, 1)], "a weight"));
    const logs = takesLogits ? g.alongAxis("logSoftmax", wide(scores), 1) : scores;
    const loss =
      takesLogits && isFloat(target.dtype) && sameShape(target.shape, input.shape)
        ? lossOfProbabilities(logs, g.reshape(target, scores.shape), weight, settings)
        : lossOfLabels(logs, labelsFor(input, target), weight, settings);
    return g.cast(isAlone ? g.reshape(loss, []) : loss, input.dtype);
  });
}

export const crossEntropy = classification("crossEntropy", true);
export const nllLoss = classification("nllLoss", false);

/**
 * Broadcasting both, as [n, 1] with [n], would compare each prediction with every target, and a model would learn their
 * mean.
 */
function shapeOfPairs(input: Node, target: Node): Shape {
  const shape = broadcastShapes(input.shape, target.shape);
  if (product(shape) <= Math.max(g.sizeOf(input), g.sizeOf(target))) return shape;
  throw shapeMismatch(
    `expected a target of the shape ${formatShape(input.shape)}, but got ${formatShape(target.shape)}`,
    "Match them with `squeeze` or `view`. To compare all pairs, `expand` both.",
  );
}

/** A loss for each pair of elements. Further operands are weights. */
function pairwise<Settings extends Reducing>(
  name: string,
  lossOf: (operands: [x: Node, target: Node, ...weights: (Node | undefined)[]], settings: Settings) => Node,
) {
  return layer(name, ([input, target, ...weights]: [Node, Node, ...(Node | undefined)[]], settings: Settings) => {
    const dtype = within(FLOATS, resultType(input, target));
    const shape = shapeOfPairs(input, target);
    const working = (x: Node) => g.cast(x, widened(dtype));
    const factors = weights.map((each) => each && working(expectWithin(each, shape, "a weight")));
    return g.cast(reduced(lossOf([working(input), working(target), ...factors], settings), settings.reduction), dtype);
  });
}

/** Half the square up to `limit`, and from there a straight line. */
function huber(difference: Node, limit: number): Node {
  const size = g.unary("abs", difference);
  const isSmall = g.lt(size, limit);
  const small = g.where(isSmall, difference, 0);
  return g.where(isSmall, g.mul(g.mul(small, small), 0.5), g.mul(g.sub(size, limit / 2), limit));
}

export const mseLoss = pairwise("mseLoss", ([x, target]) => {
  const difference = g.sub(x, target);
  return g.mul(difference, difference);
});

export const l1Loss = pairwise("l1Loss", ([x, target]) => g.unary("abs", g.sub(x, target)));

export const huberLoss = pairwise("huberLoss", ([x, target], { delta }: Reducing & { delta: number }) =>
  huber(g.sub(x, target), delta),
);

export const smoothL1Loss = pairwise("smoothL1Loss", ([x, target], { beta }: Reducing & { beta: number }) =>
  beta === 0 ? g.unary("abs", g.sub(x, target)) : g.div(huber(g.sub(x, target), beta), beta),
);

/** PyTorch's bounds on a logarithm, and on the x(1 - x) that its gradient divides by. */
const LEAST_LOGARITHM = -100;
const LEAST_VARIANCE = Math.fround(1e-12);

export const binaryCrossEntropy = pairwise("binaryCrossEntropy", ([x, target, weight]) => {
  expectShape(target, x.shape, "a target");
  const fixed = g.detach(x);
  const isSaturated = g.lt(g.mul(fixed, g.sub(1, fixed)), LEAST_VARIANCE);
  const p = g.where(isSaturated, fixed, x);
  const [ofOne, ofZero] = [g.unary("log", p), g.unary("log1p", g.unary("neg", p))].map((log) =>
    g.max(log, LEAST_LOGARITHM),
  ) as [Node, Node];
  const loss = g.sub(g.mul(g.sub(target, 1), ofZero), g.mul(target, ofOne));
  // It adds 0, and gives the bounded gradient where the logarithms give none.
  const slope = g.where(isSaturated, g.div(g.sub(fixed, target), LEAST_VARIANCE), 0);
  const losses = g.add(loss, g.mul(g.sub(x, fixed), slope));
  return weight ? g.mul(losses, weight) : losses;
});

/** Without `abs` and `min`, whose corners would give the wrong gradient at 0. */
function logSigmoid(x: Node): Node {
  const isNegative = g.lt(x, 0);
  const decay = g.unary("exp", g.where(isNegative, x, g.unary("neg", x)));
  return g.sub(g.where(isNegative, x, 0), g.unary("log1p", decay));
}

export const binaryCrossEntropyWithLogits = pairwise(
  "binaryCrossEntropyWithLogits",
  ([x, target, weight, posWeight]) => {
    expectShape(target, x.shape, "a target");
    const logs = posWeight ? g.mul(logSigmoid(x), g.add(g.mul(g.sub(posWeight, 1), target), 1)) : logSigmoid(x);
    const losses = g.sub(g.mul(g.sub(1, target), x), logs);
    return weight ? g.mul(losses, weight) : losses;
  },
);

export const klDiv = pairwise("klDiv", ([x, target], { logTarget }: Reducing & { logTarget: boolean }) => {
  if (logTarget) return g.mul(g.unary("exp", target), g.sub(target, x));
  return g.mul(target, g.sub(g.unary("log", g.where(g.eq(target, 0), 1, target)), x));
});
