import { range } from "../../../../common/collections.js";
import { along, axisOf, dim, repeatEach, wide } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import type { Node, Padding } from "../../../graph/node.js";
import { affine, inverseRoot, momentsOf, standardizeGroups } from "../../../operators/normalization.js";
import * as reductions from "../../../operators/reductions.js";
import { type Definitions, define, IGNORED, MAYBE_NUMBERS, NUMBER, number, oneOf } from "../definition.js";
import { apply } from "./common.js";
import { mapping } from "./elementwise.js";
import { mean } from "./reductions.js";

const EPSILON = { epsilon: number(1e-5) };
/** The statistics are always in at least 32 bits. */
const LAYER = { ...EPSILON, axis: number(-1), stash_type: IGNORED };

function axesFrom({ shape }: Node, axis: number): number[] {
  return range(shape.length).slice(axisOf(axis, shape.length));
}

/** Gives the result, the mean and the inverse of the standard deviation. */
export function layerNorm(
  x: Node,
  scale: Node,
  bias: Node | undefined,
  axis: number,
  epsilon: number,
): [Node, Node, Node] {
  const { average, deviation, variance } = momentsOf(wide(x), axesFrom(x, axis));
  const inverse = inverseRoot(variance, epsilon);
  return [
    affine(g.mul(deviation, inverse), scale, bias, x.dtype),
    g.cast(average, "float32"),
    g.cast(inverse, "float32"),
  ];
}

/** Gives the result and the inverse of the root mean square. */
export function rmsNorm(x: Node, scale: Node, axis: number, epsilon: number): [Node, Node] {
  const inverse = inverseRoot(mean(g.mul(wide(x), wide(x)), axesFrom(x, axis), true), epsilon);
  return [affine(g.mul(wide(x), inverse), scale, undefined, scale.dtype), g.cast(inverse, "float32")];
}

/** Before opset 21, the scale and the bias have an entry for each group rather than each channel. */
function groupNorm([x, scale, bias]: [Node, Node, Node, ...Node[]], groups: number, epsilon: number): Node {
  const channels = dim(x, 1);
  const normal = standardizeGroups(wide(x), groups, epsilon);
  const byChannel = (vector: Node) => along(repeatEach(vector, 0, channels / g.sizeOf(vector)), 1, x.shape.length);
  return affine(normal, byChannel(scale), byChannel(bias), x.dtype);
}

const rms = define(LAYER, ([x, scale], { axis, epsilon }) => rmsNorm(x, scale, axis, epsilon));

export const NORMALIZATION: Definitions = {
  LayerNormalization: define(LAYER, ([x, scale, bias]: [Node, Node, Node?], { axis, epsilon }) =>
    layerNorm(x, scale, bias, axis, epsilon),
  ),
  RMSNormalization: rms,
  // ONNX Runtime's own, though it has the standard's domain.
  SimplifiedLayerNormalization: rms,
  InstanceNormalization: define(EPSILON, (inputs, { epsilon }) => groupNorm(inputs, dim(inputs[0], 1), epsilon)),
  GroupNormalization: define(
    { ...EPSILON, num_groups: NUMBER, stash_type: IGNORED },
    (inputs, { num_groups, epsilon }) => groupNorm(inputs, num_groups, epsilon),
  ),
  BatchNormalization: define(
    { ...EPSILON, momentum: number(0.9), training_mode: number(0), spatial: oneOf(1) },
    ([x, scale, bias, ...running], { epsilon, momentum, training_mode }) => {
      const [y, rank] = [wide(x), x.shape.length];
      const byChannel = (vector: Node) => along(g.cast(vector, y.dtype), Math.min(1, rank - 1), rank);
      const ofBatch = training_mode ? momentsOf(y, range(rank).toSpliced(1, 1)) : undefined;
      const moments = (ofBatch ? [ofBatch.average, ofBatch.variance] : running.map(byChannel)) as [Node, Node];
      const factor = g.mul(inverseRoot(moments[1], epsilon), byChannel(scale));
      const updated = running.map((old, index) =>
        g.cast(
          g.flatten(g.add(g.mul(byChannel(old), momentum), g.mul(moments[index] as Node, 1 - momentum))),
          old.dtype,
        ),
      );
      return [affine(g.sub(y, moments[0]), factor, byChannel(bias), x.dtype), ...(ofBatch ? updated : [])];
    },
    { since: 7, outputs: 3 },
  ),
  MeanVarianceNormalization: mapping(
    { axes: MAYBE_NUMBERS, epsilon: number(1e-9) },
    (x, { axes = [0, 2, 3], epsilon }) => {
      const { deviation, variance } = momentsOf(
        x,
        axes.map((axis) => axisOf(axis, x.shape.length)),
      );
      return g.div(deviation, g.add(g.unary("sqrt", variance), epsilon));
    },
  ),
  LpNormalization: mapping({ axis: number(-1), p: oneOf(2, 1) }, (x, { axis, p }) => {
    const norm = apply(reductions.norm, [x], [[axisOf(axis, x.shape.length)], true, undefined, p]);
    return g.where(g.eq(norm, 0), 0, g.div(x, norm));
  }),
  LRN: mapping(
    { alpha: number(1e-4), beta: number(0.75), bias: number(1), size: NUMBER },
    (x, { alpha, beta, bias, size }) => {
      const ones = x.shape.map(() => 1);
      const padding = ones.map(
        (_, axis): Padding => (axis === 1 ? [Math.floor((size - 1) / 2), Math.ceil((size - 1) / 2)] : [0, 0]),
      );
      const energy = g.window("sum", g.pad(g.mul(x, x), padding), ones.with(1, size), {
        strides: ones,
        dilations: ones,
      });
      return g.mul(x, g.binary("pow", g.add(g.mul(energy, alpha / size), bias), -beta));
    },
  ),
};
