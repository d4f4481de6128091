import * as v from "valibot";
import { isFloat } from "../../../array/dtype.js";
import { widened } from "../../../array/scalar.js";
import { parseShape, type Shape } from "../../../array/shape.js";
import { along, dim, misfit, moveAxis, positions, wide } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import { takeAt } from "../../../graph/indexing.js";
import type { Node } from "../../../graph/node.js";
import { type Attributes, type Call, type Definitions, define, number, oneOf } from "../definition.js";
import { inRange, splitEvenly, stack } from "./common.js";
import { matmul } from "./matrices.js";

// Reads images at positions that are themselves computed.

/** One of the elements around a position on one axis. Its index is a whole float, and may lie past the ends. */
interface Tap {
  index: Node;
  weight: Node;
}

const CUBIC_A = -0.75;

function linearTaps(position: Node): Tap[] {
  const index = g.unary("floor", position);
  const fraction = g.sub(position, index);
  return [
    { index, weight: g.sub(1, fraction) },
    { index: g.add(index, 1), weight: fraction },
  ];
}

function cubicTaps(position: Node): Tap[] {
  const polynomial = (x: Node, factors: number[]) =>
    factors.reduce((rest, factor) => g.add(g.mul(rest, x), factor), g.constant(0, x.dtype));
  return [-1, 0, 1, 2].map((offset) => {
    const index = g.add(g.unary("floor", position), offset);
    const factors =
      offset === 0 || offset === 1 ? [CUBIC_A + 2, -CUBIC_A - 3, 0, 1] : [1, -5, 8, -4].map((each) => each * CUBIC_A);
    return { index, weight: polynomial(g.unary("abs", g.sub(index, position)), factors) };
  });
}

function nearestTaps(position: Node): Tap[] {
  return [{ index: g.unary("round", position), weight: g.constant(1, position.dtype) }];
}

const TAPS = { linear: linearTaps, bilinear: linearTaps, cubic: cubicTaps, bicubic: cubicTaps, nearest: nearestTaps };

/**
 * The weighted elements of every combination of taps, with the channels last. An index past the ends reads the end.
 * @param images Which of the batch to read.
 */
function weightedCorners(x: Node, images: Node, tapsByAxis: Tap[][]): Node[] {
  const source = moveAxis(x, 1, -1);
  const corners = tapsByAxis.reduce<Tap[][]>(
    (all, taps) => all.flatMap((corner) => taps.map((tap) => [...corner, tap])),
    [[]],
  );
  return corners.map((corner) => {
    const indices = corner.map(({ index }, axis) => g.cast(g.clamp(index, 0, dim(x, axis + 2) - 1), "int32"));
    const weight = corner.map((tap) => tap.weight).reduce((a, b) => g.mul(a, b));
    const factor = g.reshape(weight, [...weight.shape, 1]);
    // The end that stands in for a point outside may be infinite.
    return g.where(g.eq(factor, 0), 0, g.mul(takeAt(source, [images, ...indices]), factor));
  });
}

/** Folds a position back and forth between two mirrors. */
function reflected(position: Node, low: number, high: number): Node {
  if (high === low) return g.filled(low, position.dtype, position.shape);
  const phase = g.binary("fmod", g.unary("abs", g.sub(position, low)), 2 * (high - low));
  return g.sub(high, g.unary("abs", g.sub(phase, high - low)));
}

const GRID = {
  align_corners: number(0),
  mode: oneOf("linear", "bilinear", "nearest", "cubic", "bicubic"),
  padding_mode: oneOf("zeros", "border", "reflection"),
};

function gridTaps(
  coordinate: Node,
  length: number,
  { align_corners, mode, padding_mode }: Attributes<typeof GRID>,
): Tap[] {
  const [low, high] = align_corners ? [0, length - 1] : [-0.5, length - 0.5];
  const position = g.add(g.mul(g.mul(g.add(coordinate, 1), high - low), 0.5), low);
  if (padding_mode === "border") return TAPS[mode](position);
  if (padding_mode === "reflection") {
    const taps = TAPS[mode](mode === "nearest" ? reflected(position, low, high) : position);
    return taps.map(({ index, weight }) => ({ index: reflected(index, low, high), weight }));
  }
  return TAPS[mode](position).map(({ index, weight }) => ({
    index,
    weight: g.where(g.and(g.le(0, index), g.lt(index, length)), weight, 0),
  }));
}

function gridSample([x, grid]: [Node, Node], attributes: Attributes<typeof GRID>): Node {
  const rank = x.shape.length - 2;
  if (dim(grid, -1) !== rank || dim(grid, 0) !== dim(x, 0)) throw misfit("a grid that fits the images", x, grid);
  const [source, shape] = [isFloat(x.dtype) ? wide(x) : g.cast(x, "float32"), grid.shape.slice(0, -1)];
  // The grid lists the last axis first.
  const coordinates = splitEvenly(g.cast(grid, source.dtype), -1, rank).toReversed();
  const taps = coordinates.map((each, axis) => gridTaps(g.reshape(each, shape), dim(x, axis + 2), attributes));
  const sampled = weightedCorners(source, positions(shape, 0), taps).reduce((a, b) => g.add(a, b));
  return g.cast(moveAxis(sampled, -1, 1), x.dtype);
}

function affineGrid(theta: Node, space: Shape, alignsCorners: boolean): Node {
  const dtype = widened(theta.dtype);
  const coordinates = space.map((length, axis) => {
    const [step, start] = alignsCorners ? [2 / Math.max(1, length - 1), -1] : [2 / length, 1 / length - 1];
    return g.broadcast(g.add(g.mul(positions(space, axis, dtype), step), start), space);
  });
  const points = stack([...coordinates.toReversed(), g.filled(1, dtype, space)].map(g.flatten), 1);
  const moved = matmul(points, moveAxis(wide(theta), 1, 2));
  return g.cast(g.reshape(moved, [dim(theta, 0), ...space, space.length]), theta.dtype);
}

const REGIONS = {
  coordinate_transformation_mode: v.optional(v.picklist(["half_pixel", "output_half_pixel"])),
  mode: oneOf("avg", "max"),
  output_height: number(1),
  output_width: number(1),
  sampling_ratio: number(0),
  spatial_scale: number(1),
};

/** One axis of every region, which is cut into `count` bins. `length` is that of the image. */
interface Bins {
  axis: number;
  start: Node;
  extent: Node;
  count: number;
  length: number;
}

/** The taps of each sample along one axis, whether a region takes that sample, and how many it takes in each bin. */
function sampleBins({ axis, start, extent, count, length }: Bins, samplingRatio: number, call: Call) {
  const binSize = g.div(extent, count);
  const samples = samplingRatio > 0 ? g.constant(samplingRatio, start.dtype) : g.max(g.unary("ceil", binSize), 0);
  const most = Math.max(1, call.number(g.reduce("max", g.flatten(samples), [0], false)));
  const bin = along(positions([count], 0, start.dtype), axis + 1, 5);
  const sample = along(positions([most], 0, start.dtype), axis + 3, 5);
  const position = g.add(start, g.mul(binSize, g.add(bin, g.div(g.add(sample, 0.5), g.max(samples, 1)))));
  const [isTaken, isInside] = [g.lt(sample, samples), g.and(g.le(-1, position), g.le(position, length))];
  const taps = linearTaps(g.clamp(position, 0, length - 1)).map(({ index, weight }) => ({
    index,
    weight: g.where(isInside, weight, 0),
  }));
  return { taps, isTaken, samples };
}

/** Its samples lie in [region, row, column, sample down, sample across]. A region that needs fewer leaves the rest out. */
function alignRegions(
  [x, regions, images]: [Node, Node, Node],
  attributes: Attributes<typeof REGIONS>,
  call: Call,
): Node {
  const { mode, sampling_ratio, spatial_scale, coordinate_transformation_mode } = attributes;
  const bins = [attributes.output_height, attributes.output_width];
  if (dim(regions, 0) === 0) return g.filled(0, x.dtype, [0, dim(x, 1), ...bins]);
  const isCentered =
    (coordinate_transformation_mode ?? (call.version < 16 ? "output_half_pixel" : "half_pixel")) === "half_pixel";
  const edges = splitEvenly(g.sub(g.mul(wide(regions), spatial_scale), isCentered ? 0.5 : 0), 1, 4).map((edge) =>
    along(edge, 0, 5),
  );
  const samplingAlong = (axis: 0 | 1) => {
    const [start, end] = [edges[1 - axis], edges[3 - axis]] as [Node, Node];
    const extent = isCentered ? g.sub(end, start) : g.max(g.sub(end, start), 1);
    return sampleBins(
      { axis, start, extent, count: bins[axis] as number, length: dim(x, axis + 2) },
      sampling_ratio,
      call,
    );
  };
  const [down, across] = [samplingAlong(0), samplingAlong(1)];
  const corners = weightedCorners(wide(x), along(inRange(images, dim(x, 0)), 0, 5), [down.taps, across.taps]);
  const withChannels = (each: Node) => g.reshape(each, [...each.shape, 1]);
  const [isTaken, count] = [
    withChannels(g.and(down.isTaken, across.isTaken)),
    withChannels(g.mul(down.samples, across.samples)),
  ];
  const overSamples = (fn: "sum" | "max", combine: typeof g.add, leftOut: number) => {
    const samples = corners.reduce((a, b) => combine(a, b));
    return g.reduce(fn, g.where(isTaken, samples, leftOut), [3, 4], true);
  };
  const pooled =
    mode === "avg"
      ? g.div(overSamples("sum", g.add, 0), g.max(count, 1))
      : g.where(g.eq(count, 0), 0, overSamples("max", g.max, Number.NEGATIVE_INFINITY));
  return g.cast(moveAxis(g.reshape(pooled, [dim(regions, 0), ...bins, dim(x, 1)]), -1, 1), x.dtype);
}

export const SAMPLING: Definitions = {
  GridSample: define(GRID, gridSample),
  AffineGrid: define({ align_corners: number(0) }, ([theta, size], { align_corners }, call) =>
    affineGrid(theta, parseShape(call.numbers(size)).slice(2), align_corners !== 0),
  ),
  RoiAlign: define(REGIONS, alignRegions),
};
