import { product, range } from "../../common/collections.js";
import { plural } from "../../common/text.js";
import { formatShape } from "../array/describe.js";
import type { DType } from "../array/dtype.js";
import { widened } from "../array/scalar.js";
import { broadcastShapes, parseAxis, type Shape, sameShape } from "../array/shape.js";
import { along, dim, expectShape, misfit, wide } from "../graph/axes.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { spaceAxes } from "../graph/windows.js";
import { inWideFloats, layer } from "./layer.js";
import { FLOATS, requireSameDType, resultType, within } from "./operand.js";
import { average, countOver, pNorm } from "./reductions.js";

// The layers that bring values to a common scale. Their statistics are in at least 32 bits.

interface Moments {
  average: Node;
  deviation: Node;
  variance: Node;
}

export function momentsOf(x: Node, axes: number[]): Moments {
  const mean = average(x, axes, true);
  const deviation = g.sub(x, mean);
  return { average: mean, deviation, variance: average(g.mul(deviation, deviation), axes, true) };
}

export function inverseRoot(x: Node, epsilon: number): Node {
  return g.unary("reciprocal", g.unary("sqrt", g.add(x, epsilon)));
}

export function affine(x: Node, scale: Node | undefined, bias: Node | undefined, dtype: DType): Node {
  const scaled = scale ? g.mul(x, g.cast(scale, x.dtype)) : x;
  return g.cast(bias ? g.add(scaled, g.cast(bias, x.dtype)) : scaled, dtype);
}

function standardize(x: Node, axes: number[], epsilon: number): Node {
  const { deviation, variance } = momentsOf(x, axes);
  return g.mul(deviation, inverseRoot(variance, epsilon));
}

export function standardizeGroups(x: Node, groups: number, epsilon: number): Node {
  if (x.shape.length < 2 || dim(x, 1) % groups !== 0) throw misfit(`channels in ${plural(groups, "group")}`, x);
  const grouped = g.reshape(x, [dim(x, 0), groups, product(x.shape.slice(1)) / groups]);
  return g.reshape(standardize(grouped, [2], epsilon), x.shape);
}

/** In the dtype of the statistics. Those of a 16-bit input may be float32 already. */
function parameter(given: Node | undefined, x: Node, shape: Shape, what: string): Node | undefined {
  if (given && given.dtype !== widened(x.dtype)) requireSameDType(x, given);
  return given && wide(expectShape(given, shape, what));
}

function byChannel(given: Node | undefined, x: Node, what: string): Node | undefined {
  const vector = parameter(given, x, [dim(x, 1)], what);
  return vector && along(vector, 1, x.shape.length);
}

type Scaled = [x: Node, weight?: Node, bias?: Node];

function overLastAxes(name: string, normalize: (x: Node, axes: number[], eps: number) => Node) {
  return layer(name, ([x, weight, bias]: Scaled, { shape, eps }: { shape: Shape; eps: number }) => {
    if (shape.length === 0 || !sameShape(x.shape.slice(-shape.length), shape))
      throw misfit(`an input whose shape ends in ${formatShape(shape)}, with at least one size`, x);
    const [scale, shift] = [parameter(weight, x, shape, "a weight"), parameter(bias, x, shape, "a bias")];
    return inWideFloats(x, (y) =>
      affine(normalize(y, range(y.shape.length).slice(-shape.length), eps), scale, shift, y.dtype),
    );
  });
}

export const layerNorm = overLastAxes("layerNorm", standardize);

export const rmsNorm = overLastAxes("rmsNorm", (x, axes, eps) =>
  g.mul(x, inverseRoot(average(g.mul(x, x), axes, true), eps)),
);

export const groupNorm = layer(
  "groupNorm",
  ([x, weight, bias]: Scaled, { groups, eps }: { groups: number; eps: number }) =>
    inWideFloats(x, (y) =>
      affine(
        standardizeGroups(y, groups, eps),
        byChannel(weight, x, "a weight"),
        byChannel(bias, x, "a bias"),
        y.dtype,
      ),
    ),
);

type Tracked = [x: Node, weight?: Node, bias?: Node, runningMean?: Node, runningVar?: Node];

export interface Tracking {
  /** Otherwise the running statistics serve. */
  usesInputStats: boolean;
  momentum: number;
  eps: number;
}

/** A step of a running statistic towards the mean of those of the batch. */
function movedTowards(running: Node, seen: Node, momentum: number): Node {
  const target = g.flatten(average(seen, [0], false));
  return g.detach(g.cast(g.add(g.mul(wide(running), 1 - momentum), g.mul(target, momentum)), running.dtype));
}

/** After the result, it gives the new running statistics, if it has any to update. */
function perChannel(name: string, axesOf: (x: Node) => number[]) {
  return layer(
    name,
    ([input, weight, bias, runningMean, runningVar]: Tracked, { usesInputStats, momentum, eps }: Tracking) => {
      within(FLOATS, input.dtype);
      if (input.shape.length < 2) throw misfit("an input of [batch, channels, ...]", input);
      const x = wide(input);
      const [scale, shift] = [byChannel(weight, input, "a weight"), byChannel(bias, input, "a bias")];
      const [mean, spread] = [
        byChannel(runningMean, input, "a runningMean"),
        byChannel(runningVar, input, "a runningVar"),
      ];
      const factorOf = (variance: Node) => affine(inverseRoot(variance, eps), scale, undefined, x.dtype);
      if (!usesInputStats) {
        // The mean goes into the bias, which saves a pass over the input.
        const factor = factorOf(g.detach(spread as Node));
        return affine(x, factor, affine(g.unary("neg", g.detach(mean as Node)), factor, shift, x.dtype), input.dtype);
      }

      const count = countOver(x, axesOf(x));
      if (count === 1) throw misfit("more than one value for each channel to take statistics of", x);
      const moments = momentsOf(x, axesOf(x));
      const result = affine(moments.deviation, factorOf(moments.variance), shift, input.dtype);
      if (!runningMean || !runningVar || g.sizeOf(x) === 0) return result;
      const unbiased = g.mul(moments.variance, count / (count - 1));
      return [
        result,
        movedTowards(runningMean, moments.average, momentum),
        movedTowards(runningVar, unbiased, momentum),
      ];
    },
  );
}

export const batchNorm = perChannel("batchNorm", (x) => [0, ...spaceAxes(x)]);
export const instanceNorm = perChannel("instanceNorm", spaceAxes);

export const normalize = layer(
  "normalize",
  ([input]: [Node], { p, axes, eps }: { p: number; axes: number[]; eps: number }) =>
    inWideFloats(input, (x) => {
      const norm = pNorm(x, axes, true, p);
      return g.div(x, g.where(g.lt(norm, eps), eps, norm));
    }),
);

export const cosineSimilarity = layer(
  "cosineSimilarity",
  (pair: [Node, Node], { dim, eps }: { dim: number; eps: number }) => {
    const dtype = within(FLOATS, resultType(...pair));
    const shape = broadcastShapes(...pair.map((each) => each.shape));
    const axes = [parseAxis(dim, shape.length)];
    const [a, b] = pair.map((each) => {
      const x = g.broadcast(g.cast(each, widened(dtype)), shape);
      const norm = pNorm(x, axes, true, 2);
      // PyTorch differentiates a norm below `eps` as if it had not been raised.
      return g.div(x, g.where(g.lt(norm, eps), g.add(g.sub(norm, g.detach(norm)), eps), norm));
    }) as [Node, Node];
    return g.cast(g.reduce("sum", g.mul(a, b), axes, false), dtype);
  },
);
