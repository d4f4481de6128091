import * as v from "valibot";
import { range, sum } from "../../../../common/collections.js";
import { isFloat } from "../../../array/dtype.js";
import { highestOf, lowestOf } from "../../../array/scalar.js";
import { parseShape } from "../../../array/shape.js";
import { along, axisOf, dim, misfit, wide } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import { listOf } from "../../../graph/fold.js";
import type { Node } from "../../../graph/node.js";
import { blendAlong, cubicWeight, pickAlong, type Tap } from "../../../graph/resampling.js";
import { type Attributes, type Definitions, define, MAYBE_NUMBERS, number, oneOf } from "../definition.js";
import { listFrom } from "./shapes.js";

// Resizes one axis after another.

const RESIZE = {
  mode: oneOf("nearest", "linear", "cubic"),
  coordinate_transformation_mode: oneOf(
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
  ),
  nearest_mode: oneOf("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
  keep_aspect_ratio_policy: oneOf("stretch", "not_larger", "not_smaller"),
  antialias: number(0),
  axes: MAYBE_NUMBERS,
  cubic_coeff_a: number(-0.75),
  exclude_outside: number(0),
  extrapolation_value: number(0),
};

type Settings = Attributes<typeof RESIZE>;

interface Stretch {
  axis: number;
  from: number;
  to: number;
  scale: number;
  /** The part to crop, as shares of the length. */
  part: [start: number, end: number];
}

/** Positions are worked out in float32, as ONNX Runtime does, since a rounding can decide which element is nearest. */
const single = Math.fround;

const SOURCE_POSITIONS: Record<Settings["coordinate_transformation_mode"], (at: number, stretch: Stretch) => number> = {
  half_pixel: (at, { scale }) => single((at + 0.5) / scale) - 0.5,
  half_pixel_symmetric: (at, { scale, from, to }) =>
    (from / 2) * (1 - to / single(scale * from)) + single((at + 0.5) / scale) - 0.5,
  pytorch_half_pixel: (at, { scale, to }) => (to > 1 ? single((at + 0.5) / scale) - 0.5 : 0),
  align_corners: (at, { from, to }) => (to > 1 ? (at * (from - 1)) / (to - 1) : 0),
  asymmetric: (at, { scale }) => at / scale,
  tf_half_pixel_for_nn: (at, { scale }) => (at + 0.5) / scale,
  tf_crop_and_resize: (at, { from, to, part: [start, end] }) =>
    (from - 1) * (start + (end - start) * (to > 1 ? at / (to - 1) : 0.5)),
};

/** A position this close to a half is one that rounding has moved. */
const TIE = 1e-6;

const NEAREST = {
  round_prefer_floor: (position: number) => Math.ceil(position - 0.5 - TIE),
  round_prefer_ceil: (position: number) => Math.floor(position + 0.5 + TIE),
  floor: Math.floor,
  ceil: Math.ceil,
};

/** The elements around a position, of which some may lie past the ends, and their weights. */
function tapsAt(position: number, { from, scale }: Stretch, settings: Settings): Tap[] {
  const narrowing = settings.antialias ? Math.min(1, scale) : 1;
  const radius = Math.ceil((settings.mode === "cubic" ? 2 : 1) / narrowing);
  const taps = range(2 * radius).map((offset) => {
    const index = Math.floor(position) + 1 - radius + offset;
    const distance = Math.abs(index - position) * narrowing;
    const weight =
      settings.mode === "cubic" ? cubicWeight(distance, settings.cubic_coeff_a) : Math.max(0, 1 - distance);
    return { index, weight: settings.exclude_outside && (index < 0 || index >= from) ? 0 : weight };
  });
  const total = sum(taps.map(({ weight }) => weight)) || 1;
  return taps.map(({ index, weight }) => ({ index, weight: weight / total }));
}

function sourcePositions(stretch: Stretch, settings: Settings): number[] {
  return range(stretch.to).map((at) => single(SOURCE_POSITIONS[settings.coordinate_transformation_mode](at, stretch)));
}

function resizeAxis(x: Node, stretch: Stretch, settings: Settings): Node {
  const { axis, from, to } = stretch;
  const sources = sourcePositions(stretch, settings);
  if (from === to && sources.every((position, at) => position === at)) return x;
  if (from === 0) throw misfit("elements to resize", x);
  if (settings.mode === "nearest" || to === 0) return pickAlong(x, axis, sources.map(NEAREST[settings.nearest_mode]));
  return blendAlong(
    x,
    axis,
    sources.map((position) => tapsAt(position, stretch, settings)),
  );
}

function fillOutside(x: Node, stretch: Stretch, settings: Settings): Node {
  const isOutside = sourcePositions(stretch, settings).map((position) =>
    Number(position < 0 || position > stretch.from - 1),
  );
  return g.where(along(listOf(isOutside, "bool"), stretch.axis, x.shape.length), settings.extrapolation_value, x);
}

function stretchesOf(
  x: Node,
  [parts = [], scales = [], sizes = []]: (number[] | undefined)[],
  settings: Settings,
): Stretch[] {
  const axes = (settings.axes ?? range(x.shape.length)).map((axis) => axisOf(axis, x.shape.length));
  if ((sizes.length || scales.length) !== axes.length)
    throw misfit(`an axis for each of ${sizes.length || scales.length} scales`, x);
  const ratios = sizes.map((size, at) => single(size / dim(x, axes[at] as number)));
  const common = { stretch: undefined, not_larger: Math.min(...ratios), not_smaller: Math.max(...ratios) }[
    settings.keep_aspect_ratio_policy
  ];
  return axes.map((axis, at) => {
    const from = dim(x, axis);
    const scale = (sizes.length > 0 ? (common ?? ratios[at]) : scales[at]) as number;
    const size =
      sizes.length === 0
        ? Math.floor(single(from * scale))
        : common === undefined
          ? sizes[at]
          : Math.round(from * scale);
    return {
      axis,
      from,
      to: parseShape([size])[0] as number,
      scale,
      part: [parts[at] ?? 0, parts[at + axes.length] ?? 1],
    };
  });
}

function workable(x: Node, { mode }: Settings): Node {
  return mode === "nearest" || isFloat(x.dtype) ? wide(x) : g.cast(x, "float32");
}

/** @param lists The parts to crop, the scales and the sizes. */
function resize(x: Node, lists: (number[] | undefined)[], settings: Settings): Node {
  const stretches = stretchesOf(x, lists, settings);
  const resized = stretches.reduce((rest, stretch) => resizeAxis(rest, stretch, settings), workable(x, settings));
  const isCropped = settings.coordinate_transformation_mode === "tf_crop_and_resize";
  const result = isCropped
    ? stretches.reduce((rest, stretch) => fillOutside(rest, stretch, settings), resized)
    : resized;
  const isRounded = settings.antialias && isFloat(result.dtype) && !isFloat(x.dtype);
  const limits = [lowestOf, highestOf].map((limit) => Number(limit(x.dtype))) as [number, number];
  return g.cast(isRounded ? g.clamp(g.unary("round", result), ...limits) : result, x.dtype);
}

/** As it was before opset 11, when the rounding went by whether an axis shrinks. */
function upsample(x: Node, scales: number[] = [], mode: Settings["mode"]): Node {
  const settings = v.parse(v.object(RESIZE), { mode, coordinate_transformation_mode: "asymmetric" });
  const resized = stretchesOf(x, [[], scales], settings).reduce(
    (rest, stretch) => resizeAxis(rest, stretch, { ...settings, nearest_mode: stretch.scale < 1 ? "ceil" : "floor" }),
    workable(x, settings),
  );
  return g.cast(resized, x.dtype);
}

export const RESIZING: Definitions = {
  Resize: define(RESIZE, ([x, ...rest]: [Node, Node?, Node?, Node?], settings, call) => {
    if (call.version < 11) return upsample(x, call.numbers(rest[0] as Node), settings.mode);
    const lists = settings.coordinate_transformation_mode === "tf_crop_and_resize" ? rest : rest.with(0, undefined);
    return resize(
      x,
      lists.map((list) => list && call.numbers(list)),
      settings,
    );
  }),
  Upsample: define(
    { mode: oneOf("nearest", "linear"), scales: MAYBE_NUMBERS },
    ([x, given]: [Node, Node?], { mode, scales }, call) => upsample(x, listFrom(given, scales, call), mode),
  ),
};
