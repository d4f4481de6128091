import { product, range } from "../../../../common/collections.js";
import { isFloat } from "../../../array/dtype.js";
import { highestOf, lowestOf } from "../../../array/scalar.js";
import { axisOf, dim, expectShape, positions, wide } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import type { Node } from "../../../graph/node.js";
import { padOrCrop } from "../../../graph/padding.js";
import { labelLosses, reduced } from "../../../operators/losses.js";
import type { Operator } from "../../../operators/operator.js";
import * as reductions from "../../../operators/reductions.js";
import { logSumExp } from "../../../operators/reductions.js";
import {
  type Attributes,
  type Definition,
  type Definitions,
  define,
  MAYBE_NUMBER,
  MAYBE_NUMBERS,
  number,
  oneOf,
} from "../definition.js";
import { apply, inRange } from "./common.js";
import { listFrom } from "./shapes.js";

type Reducer = (x: Node, axes: number[], keepDims: boolean) => Node;

function reducing(reduce: Reducer): Definition {
  const attributes = { axes: MAYBE_NUMBERS, keepdims: number(1), noop_with_empty_axes: number(0) };
  return define(attributes, ([x, given]: [Node, Node?], { axes, keepdims, noop_with_empty_axes }, call) => {
    const rank = x.shape.length;
    const listed = (listFrom(given, axes, call) ?? []).map((axis) => axisOf(axis, rank));
    const chosen = listed.length > 0 || noop_with_empty_axes ? [...new Set(listed)] : range(rank);
    return g.cast(reduce(wide(x), chosen, keepdims !== 0), x.dtype);
  });
}

/** Unlike PyTorch, ONNX keeps the dtype of integers. */
function over(operator: Operator<reductions.Over>, parameter?: number): Reducer {
  return (x, axes, keepDims) => apply(operator, [x], [axes, keepDims, x.dtype, parameter]);
}

/** Integers are taken as floats, and the result is cut back. */
function real(reduce: Reducer): Reducer {
  return (x, axes, keepDims) => reduce(isFloat(x.dtype) ? x : g.cast(x, "float64"), axes, keepDims);
}

const total: Reducer = (x, axes, keepDims) => g.reduce("sum", x, axes, keepDims);

export const mean = over(reductions.mean);

/** Over nothing, it is the value that any other would replace. */
function extreme(fn: "min" | "max"): Reducer {
  return (x, axes, keepDims) =>
    g.sizeOf(x) > 0
      ? g.reduce(fn, x, axes, keepDims)
      : g.filled((fn === "max" ? lowestOf : highestOf)(x.dtype), x.dtype, g.reducedShape(x.shape, axes, keepDims));
}

function indexOfExtreme(operator: Operator<reductions.Over>): Definition {
  return define({ axis: number(0), keepdims: number(1), select_last_index: number(0) }, ([x], attributes) => {
    const axis = axisOf(attributes.axis, x.shape.length);
    const first = (from: Node) => apply(operator, [from], [[axis], attributes.keepdims !== 0]);
    return attributes.select_last_index ? g.sub(dim(x, axis) - 1, first(g.reverse(x, [axis]))) : first(x);
  });
}

/** Before opset 13, all the axes from the given one on count as one. */
function distributing(compute: (x: Node, axis: number) => Node): Definition {
  return define({ axis: MAYBE_NUMBER }, ([x], { axis: given }, { version }) => {
    const axis = axisOf(given ?? (version < 13 ? 1 : -1), x.shape.length);
    if (version >= 13) return compute(x, axis);
    return g.reshape(compute(g.reshape(x, [...x.shape.slice(0, axis), product(x.shape.slice(axis))]), axis), x.shape);
  });
}

/** Each element becomes the one `distance` before it. */
function delayed(x: Node, axis: number, distance: number, filler: number): Node {
  return padOrCrop(
    x,
    x.shape.map((_, each) => (each === axis ? [distance, -distance] : [0, 0])),
    filler,
  );
}

/** Each step doubles the run that every element has taken in. */
function runningProduct(x: Node, axis: number): Node {
  let result = x;
  for (let distance = 1; distance < dim(x, axis); distance *= 2)
    result = g.mul(result, delayed(result, axis, distance, 1));
  return result;
}

function cumulative(identity: number, scan: (x: Node, axis: number) => Node): Definition {
  return define({ exclusive: number(0), reverse: number(0) }, ([x, given], { exclusive, reverse }, call) => {
    const axis = axisOf(call.number(given), x.shape.length);
    const turn = (y: Node) => g.reverse(y, reverse ? [axis] : []);
    return g.cast(turn(scan(delayed(turn(wide(x)), axis, exclusive ? 1 : 0, identity), axis)), x.dtype);
  });
}

const LOSS = { ignore_index: MAYBE_NUMBER, reduction: oneOf("mean", "sum", "none") };
type Labelled = [scores: Node, labels: Node, weights?: Node];

function negativeLogLikelihood(
  [scores, given, classWeights]: Labelled,
  { ignore_index, reduction }: Attributes<typeof LOSS>,
): Node {
  expectShape(given, scores.shape.toSpliced(1, 1), "labels");
  const counts = ignore_index === undefined ? g.filled(true, "bool", given.shape) : g.ne(given, ignore_index);
  const labels = inRange(g.where(counts, given, 0), dim(scores, 1));
  const { losses, weights } = labelLosses(scores, labels, counts, classWeights);
  return g.cast(reduced(losses, reduction, weights), scores.dtype);
}

export const REDUCTIONS: Definitions = {
  ReduceSum: reducing(total),
  ReduceProd: reducing((x, axes, keepDims) => g.reduce("prod", x, axes, keepDims)),
  ReduceMax: reducing(extreme("max")),
  ReduceMin: reducing(extreme("min")),
  ReduceMean: reducing(real(mean)),
  ReduceL1: reducing((x, ...rest) => total(g.unary("abs", x), ...rest)),
  ReduceL2: reducing(real(over(reductions.norm, 2))),
  ReduceSumSquare: reducing((x, ...rest) => total(g.mul(x, x), ...rest)),
  ReduceLogSum: reducing(real((...args) => g.unary("log", total(...args)))),
  ReduceLogSumExp: reducing(real(logSumExp)),
  ArgMax: indexOfExtreme(reductions.argmax),
  ArgMin: indexOfExtreme(reductions.argmin),

  Softmax: distributing((x, axis) => apply(reductions.softmax, [x], [axis])),
  LogSoftmax: distributing((x, axis) => apply(reductions.logSoftmax, [x], [axis])),
  Hardmax: distributing((x, axis) =>
    g.cast(g.eq(g.argReduce("max", x, axis, true), positions(x.shape, axis, "int64")), x.dtype),
  ),
  CumSum: cumulative(0, (x, axis) => g.alongAxis("cumsum", x, axis)),
  CumProd: cumulative(1, runningProduct),

  NegativeLogLikelihoodLoss: define(LOSS, negativeLogLikelihood),
  SoftmaxCrossEntropyLoss: define(LOSS, ([scores, ...rest]: Labelled, attributes) => {
    const logarithms = apply(reductions.logSoftmax, [scores], [1]);
    return [negativeLogLikelihood([logarithms, ...rest], attributes), logarithms];
  }),
};
