import { widened } from "../../../array/scalar.js";
import { parseShape, type Shape } from "../../../array/shape.js";
import { wide } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import type { Node } from "../../../graph/node.js";
import { normalFrom } from "../../../operators/random.js";
import {
  type Attributes,
  type Call,
  type Definitions,
  define,
  IGNORED,
  MAYBE_DTYPE,
  MAYBE_NUMBER,
  NUMBERS,
  number,
} from "../definition.js";
import { scalar } from "./common.js";

/** As many as a float32 has. */
const BITS_USED = 24;

const DRAW = { dtype: MAYBE_DTYPE, seed: MAYBE_NUMBER };
const UNIFORM = { ...DRAW, low: number(0), high: number(1) };
const NORMAL = { ...DRAW, mean: number(0), scale: number(1) };

/** From 0 and below 1, as float32. */
function shares(shape: Shape, seed: number | undefined, call: Call): Node {
  return g.mul(g.cast(g.div(call.randomBits(shape, seed), 2 ** (32 - BITS_USED)), "float32"), 2 ** -BITS_USED);
}

function uniform(shape: Shape, { seed, low, high }: Attributes<typeof UNIFORM>, call: Call): Node {
  return g.add(g.mul(shares(shape, seed, call), high - low), low);
}

function normal(shape: Shape, { seed, mean, scale }: Attributes<typeof NORMAL>, call: Call): Node {
  return g.add(g.mul(normalFrom(shares(shape, seed, call), shares(shape, seed, call)), scale), mean);
}

export const RANDOM: Definitions = {
  RandomUniform: define({ ...UNIFORM, shape: NUMBERS }, (_, given, call) =>
    g.cast(uniform(parseShape(given.shape), given, call), given.dtype ?? "float32"),
  ),
  RandomNormal: define({ ...NORMAL, shape: NUMBERS }, (_, given, call) =>
    g.cast(normal(parseShape(given.shape), given, call), given.dtype ?? "float32"),
  ),
  RandomUniformLike: define(UNIFORM, ([x], given, call) =>
    g.cast(uniform(x.shape, given, call), given.dtype ?? x.dtype),
  ),
  RandomNormalLike: define(NORMAL, ([x], given, call) => g.cast(normal(x.shape, given, call), given.dtype ?? x.dtype)),
  Bernoulli: define(DRAW, ([x], { dtype = x.dtype, seed }, call) =>
    g.cast(g.lt(shares(x.shape, seed, call), g.cast(x, "float32")), dtype),
  ),
  Dropout: define(
    { ratio: IGNORED, seed: MAYBE_NUMBER },
    ([x, given, isTraining]: [Node, Node?, Node?], { seed }, call) => {
      if (!isTraining || !call.number(isTraining))
        return [x, g.filled(1, call.version < 10 ? x.dtype : "bool", x.shape)];
      const ratio = given ? g.cast(scalar(given), "float32") : g.constant(0.5, "float32");
      const isKept = g.le(ratio, shares(x.shape, seed, call));
      return [g.cast(g.where(isKept, g.div(wide(x), g.cast(g.sub(1, ratio), widened(x.dtype))), 0), x.dtype), isKept];
    },
    { since: 7 },
  ),
};
