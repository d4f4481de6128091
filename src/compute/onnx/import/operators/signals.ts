import { product, range, sum } from "../../../../common/collections.js";
import { ChipmuxError } from "../../../../common/errors.js";
import type { DType } from "../../../array/dtype.js";
import { parseShape, type Shape } from "../../../array/shape.js";
import { axisOf, dim, misfit, moveAxis, positions, swapLastAxes, wide } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import { listOf } from "../../../graph/fold.js";
import type { Node } from "../../../graph/node.js";
import { type Definition, type Definitions, define, MAYBE_DTYPE, MAYBE_NUMBER, number } from "../definition.js";
import { splitEvenly, stack, withRowLength } from "./common.js";
import { matmul } from "./matrices.js";

/** Up to this length, a transform is one product with a matrix, which is what a TPU does best. */
const LONGEST_DIRECT = 512;
/** A longer one that does not divide would need a matrix of gigabytes. */
const LONGEST_PRIME = 2 ** 13;

type Complex = [real: Node, imaginary: Node];

/** e^(-2πi × row × column / turn), from a table that the host has worked out in doubles. */
function rootsOfUnity(shape: Shape, turn: number, dtype: DType): Complex {
  const steps = g.binary("fmod", g.mul(positions(shape, 0), positions(shape, 1)), turn);
  const angles = range(turn).map((step) => (-2 * Math.PI * step) / turn);
  return [Math.cos, Math.sin].map((part) => g.gather(listOf(angles.map(part), dtype), steps)) as Complex;
}

function times([a, b]: Complex, [c, d]: Complex, multiply: (x: Node, y: Node) => Node): Complex {
  return [g.sub(multiply(a, c), multiply(b, d)), g.add(multiply(a, d), multiply(b, c))];
}

function both(z: Complex, change: (part: Node) => Node): Complex {
  return z.map(change) as Complex;
}

/** Along the last axis. A long one is folded into a matrix, and transformed down and then across. */
function fourier(z: Complex): Complex {
  const { shape, dtype } = z[0];
  const length = dim(z[0], -1);
  const rows =
    length > LONGEST_DIRECT &&
    range(Math.floor(Math.sqrt(length)) + 1).findLast((size) => size > 1 && length % size === 0);
  if (!rows && length > LONGEST_PRIME)
    throw new ChipmuxError("UNSUPPORTED", `its length has the prime factor ${length}`, "Pad the signal.");
  if (!rows) return times(z, rootsOfUnity([length, length], length, dtype), matmul);
  const columns = both(z, (part) => swapLastAxes(g.reshape(part, [...shape.slice(0, -1), rows, length / rows])));
  const turned = times(fourier(columns), rootsOfUnity([length / rows, rows], length, dtype), g.mul);
  return both(fourier(both(turned, (part) => swapLastAxes(part))), (part) => g.reshape(swapLastAxes(part), shape));
}

/** The last axis has a real part, and perhaps an imaginary one. The axis of the signal takes its place. */
function complexOf(x: Node, axis: number): Complex {
  if (dim(x, -1) > 2) throw misfit("a last axis of size 1 or 2", x);
  const pairs = withRowLength(wide(x), 2);
  return both(splitEvenly(pairs, -1, 2) as Node[] as Complex, (part) =>
    moveAxis(g.reshape(part, x.shape.slice(0, -1)), axis, -1),
  );
}

function withLength(z: Complex, length: number): Complex {
  return both(z, (part) => withRowLength(part, length));
}

function lowerHalf(z: Complex): Complex {
  return withLength(z, Math.floor(dim(z[0], -1) / 2) + 1);
}

function inverseFourier([real, imaginary]: Complex): Complex {
  return both(fourier([imaginary, real]).toReversed() as Complex, (part) => g.div(part, dim(real, -1)));
}

/** From the lower half of the spectrum. Each frequency but 0 and the middle one stands for its mirror image too. */
function realSignal(half: Complex, length: number): Node {
  const frequencies = positions([length], 0);
  const counts = g.where(
    g.or(g.eq(frequencies, 0), g.eq(g.mul(frequencies, 2), length)),
    g.constant(1, half[0].dtype),
    2,
  );
  return inverseFourier(
    both(withLength(lowerHalf(withLength(half, length)), length), (part) => g.mul(part, counts)),
  )[0];
}

/** The real part, and the imaginary one where there is one. */
function transform(z: Complex, { inverse, onesided }: { inverse: number; onesided: number }): Node[] {
  if (inverse) return onesided ? [realSignal(z, dim(z[0], -1))] : inverseFourier(z);
  return onesided ? lowerHalf(fourier(z)) : fourier(z);
}

function cosineWindow(terms: (attributes: { alpha?: number; beta?: number }, version: number) => number[]): Definition {
  const attributes = { output_datatype: MAYBE_DTYPE, periodic: number(1), alpha: MAYBE_NUMBER, beta: MAYBE_NUMBER };
  return define(attributes, ([size], { output_datatype = "float32", periodic, ...shape }, call) => {
    const [length] = parseShape([call.number(size)]) as [number];
    const step = (2 * Math.PI) / (periodic ? length : length - 1);
    const values = range(length).map((at) =>
      sum(terms(shape, call.version).map((factor, order) => factor * Math.cos(order * at * step))),
    );
    return listOf(values, output_datatype);
  });
}

/** Triangles over the bins of a spectrum, evenly spaced in pitch. */
function melWeights(
  [bands, length, rate, lowest, highest]: [number, number, number, number, number],
  dtype: DType,
): Node {
  const [low, high] = [lowest, highest].map((hertz) => Math.log10(1 + hertz / 700)) as [number, number];
  const edges = range(bands + 2).map((at) =>
    Math.floor(((length + 1) * 700 * (10 ** (low + (at * (high - low)) / (bands + 2)) - 1)) / rate),
  );
  const shape = parseShape([Math.floor(length / 2) + 1, bands]);
  const weights = range(product(shape)).map((at) => {
    const bin = Math.floor(at / bands);
    const [left, peak, right] = edges.slice(at % bands) as [number, number, number];
    return bin === peak ? 1 : Math.max(0, bin < peak ? (bin - left) / (peak - left) : (right - bin) / (right - peak));
  });
  return listOf(weights, dtype, shape);
}

export const SIGNALS: Definitions = {
  DFT: define(
    { axis: MAYBE_NUMBER, inverse: number(0), onesided: number(0) },
    ([x, givenLength, givenAxis]: [Node, Node?, Node?], attributes, call) => {
      const { inverse, onesided } = attributes;
      const axis = axisOf(
        givenAxis ? call.number(givenAxis) : (attributes.axis ?? (call.version < 20 ? 1 : -2)),
        x.shape.length,
      );
      const usualLength = inverse && onesided ? 2 * (dim(x, axis) - 1) : dim(x, axis);
      const length = givenLength ? call.number(givenLength) : usualLength;
      const z = withLength(complexOf(x, axis), length);
      const parts = transform(z, attributes).map((part) => moveAxis(part, -1, axis));
      return g.cast(stack(parts, x.shape.length - 1), x.dtype);
    },
  ),
  STFT: define(
    { onesided: number(1) },
    ([given, step, window, givenLength]: [Node, Node, Node?, Node?], { onesided }, call) => {
      const x = given.shape.length === 2 ? g.reshape(given, [...given.shape, 1]) : given;
      const [hop, length] = [
        call.number(step),
        givenLength ? call.number(givenLength) : dim(window ?? x, window ? 0 : 1),
      ];
      if (hop < 1 || length > dim(x, 1)) throw misfit(`a signal with a frame of ${length}`, x);
      const shape = [Math.floor((dim(x, 1) - length) / hop) + 1, length];
      const frames = both(complexOf(x, 1), (part) =>
        g.gather(part, g.add(g.mul(positions(shape, 0), hop), positions(shape, 1)), 1),
      );
      const spectra = fourier(window ? both(frames, (part) => g.mul(part, wide(window))) : frames);
      return g.cast(stack(onesided ? lowerHalf(spectra) : spectra, 3), x.dtype);
    },
  ),
  HannWindow: cosineWindow(() => [0.5, -0.5]),
  HammingWindow: cosineWindow(({ alpha, beta }, version) => [
    alpha ?? (version < 29 ? 25 / 46 : 0.54),
    -(beta ?? (version < 29 ? 21 / 46 : 0.46)),
  ]),
  BlackmanWindow: cosineWindow(() => [0.42, -0.5, 0.08]),
  MelWeightMatrix: define({ output_datatype: MAYBE_DTYPE }, (inputs, { output_datatype = "float32" }, call) =>
    melWeights(inputs.map(call.number) as Parameters<typeof melWeights>[0], output_datatype),
  ),
};
