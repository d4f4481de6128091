import { range } from "../../common/collections.js";
import { plural } from "../../common/text.js";
import { requireFit } from "../array/elements.js";
import type { ScalarValue } from "../array/scalar.js";
import { dim, misfit, tableOf } from "../graph/axes.js";
import * as g from "../graph/build.js";
import type { Node, Padding } from "../graph/node.js";
import { crop, padByRepeating } from "../graph/padding.js";
import { blendAlong, cubicWeight, pickAlong, type Tap } from "../graph/resampling.js";
import { spaceAxes } from "../graph/windows.js";
import { inWideFloats, layer } from "./layer.js";
import { averageAdaptively } from "./pooling.js";

// The layers that make an array larger or smaller.

export const PAD_MODES = ["constant", "reflect", "replicate", "circular"] as const;
export const INTERPOLATION_MODES = [
  "nearest",
  "nearest-exact",
  "linear",
  "bilinear",
  "trilinear",
  "bicubic",
  "area",
] as const;

interface Padded {
  /** Before and after the last dimension, then the one before it, and so on. */
  amounts: readonly number[];
  mode: (typeof PAD_MODES)[number];
  value: ScalarValue;
}

function requireEnough(x: Node, padding: Padding[], mode: string, spare: number): void {
  if (padding.some((ends, axis) => ends.some((amount = 0) => amount > 0 && amount > dim(x, axis) - spare)))
    throw misfit(`sizes ${spare ? "above" : "of at least"} the amounts to pad, for the mode "${mode}"`, x);
}

export const pad = layer("pad", ([x]: [Node], { amounts, mode, value }: Padded) => {
  const rank = x.shape.length;
  if (amounts.length > 2 * rank) throw misfit(`at least ${plural(amounts.length / 2, "dimension")} to pad`, x);
  const padding = range(rank)
    .map((back): Padding => [amounts[2 * back] ?? 0, amounts[2 * back + 1] ?? 0])
    .reverse();
  if (mode === "constant") {
    requireFit(value, x.dtype);
    const added = padding.map(([before, after]): Padding => [Math.max(0, before), Math.max(0, after)]);
    return g.pad(crop(x, padding), added, g.constant(value, x.dtype));
  }
  // PyTorch wraps around what is left after cutting, but mirrors and extends the whole.
  if (mode === "circular") {
    const rest = crop(x, padding);
    requireEnough(rest, padding, mode, 0);
    return padByRepeating(rest, padding, "wrap");
  }
  if (mode === "reflect") requireEnough(x, padding, mode, 1);
  return crop(padByRepeating(x, padding, mode === "reflect" ? mode : "edge"), padding);
});

export interface Interpolating {
  mode: (typeof INTERPOLATION_MODES)[number];
  size: readonly number[];
  /** If they are given, they place the samples. Otherwise the ratio of the sizes does. */
  scaleFactor?: readonly number[];
  alignCorners: boolean;
}

const CUBIC_COEFFICIENT = -0.75;

/**
 * Where each result lies among the elements of an axis, rounded as PyTorch does it, since that can decide which is
 * nearest.
 */
function sourcePositions(x: Node, axis: number, { mode, size, scaleFactor, alignCorners }: Interpolating): number[] {
  const [from, to, factor] = [dim(x, axis), size[axis - 2] as number, scaleFactor?.[axis - 2]];
  const round = x.dtype === "float64" ? Number : Math.fround;
  const step = round(alignCorners ? (to > 1 ? (from - 1) / (to - 1) : 0) : factor ? 1 / factor : from / to);
  if (alignCorners || mode === "nearest") return tableOf(to, (at) => round(step * at));
  return tableOf(to, (at) => round(step * (at + 0.5) - (mode === "nearest-exact" ? 0 : 0.5)));
}

function linearTaps(position: number): Tap[] {
  const index = Math.floor(Math.max(0, position));
  const share = Math.max(0, position) - index;
  return [
    { index, weight: 1 - share },
    { index: index + 1, weight: share },
  ];
}

function cubicTaps(position: number): Tap[] {
  return [-1, 0, 1, 2].map((offset) => {
    const index = Math.floor(position) + offset;
    return { index, weight: cubicWeight(Math.abs(index - position), CUBIC_COEFFICIENT) };
  });
}

function resizeAxis(x: Node, axis: number, settings: Interpolating): Node {
  const sources = sourcePositions(x, axis, settings);
  if (settings.mode.startsWith("nearest"))
    return pickAlong(
      x,
      axis,
      sources.map((position) => Math.floor(Math.fround(position))),
    );
  if (settings.mode === "bicubic") return blendAlong(x, axis, sources.map(cubicTaps));
  return sources.length === dim(x, axis) ? x : blendAlong(x, axis, sources.map(linearTaps));
}

export const interpolate = layer("interpolate", ([input]: [Node], settings: Interpolating) => {
  const { mode, size } = settings;
  if (input.shape.includes(0, 2)) throw misfit("an input with elements along each axis of space", input);
  const resize = (x: Node) => spaceAxes(x).reduceRight((rest, axis) => resizeAxis(rest, axis, settings), x);
  if (mode.startsWith("nearest")) return resize(input);
  return inWideFloats(input, mode === "area" ? (x) => averageAdaptively(x, size) : resize);
});
