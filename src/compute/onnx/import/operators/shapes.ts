import * as v from "valibot";
import { product, range, sum } from "../../../../common/collections.js";
import { formatShape } from "../../../array/describe.js";
import { broadcastShapes, parseShape, sameShape } from "../../../array/shape.js";
import { axisOf, diagonals, dim, misfit, positions, tile, wide } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import { leafOf, listOf } from "../../../graph/fold.js";
import type { Node, Padding } from "../../../graph/node.js";
import { crop, padByRepeating, padOrCrop } from "../../../graph/padding.js";
import * as structure from "../../../operators/structure.js";
import {
  ARRAY,
  type Attributes,
  type Call,
  type Definition,
  type Definitions,
  define,
  defineOnValues,
  IGNORED,
  MAYBE_DTYPE,
  MAYBE_NUMBER,
  MAYBE_NUMBERS,
  NUMBER,
  number,
  oneOf,
} from "../definition.js";
import { fromStored, storedSpec } from "../narrow.js";
import { type AnyArray, bitsOrNode, mapNodes, type Value } from "../values.js";
import { apply, scalar } from "./common.js";

// The operators that give elements another shape or order, and those that make arrays from shapes.

type Moved = [x: Node, second?: Node, third?: Node, fourth?: Node];

/** One that only moves the elements of its first input, which may therefore be narrow. */
function moving<Entries extends v.ObjectEntries>(
  attributes: Entries,
  move: (inputs: Moved, attributes: Attributes<Entries>, call: Call) => Node,
): Definition {
  return defineOnValues(attributes, (inputs: [AnyArray, ...(AnyArray | undefined)[]], given, call) => [
    mapNodes(inputs[0], () => move(inputs.map((input) => input && bitsOrNode(input)) as Moved, given, call)),
  ]);
}

/** Many a list that was an attribute has become an input. */
export function listFrom(input: Node | undefined, attribute: number[] | undefined, call: Call): number[] | undefined {
  return input ? call.numbers(input) : attribute;
}

function reshape(x: Node, wanted: number[], keepsZeros: boolean): Node {
  const copied = wanted.map((size, axis) => (size === 0 && !keepsZeros ? dim(x, axis) : size));
  const rest = product(copied.filter((size) => size !== -1));
  // An empty array does not tell the missing size, unless the zeros that are copied cancel.
  const share =
    rest === 0 ? product(x.shape.filter(Boolean)) / product(copied.filter((size) => size > 0)) : g.sizeOf(x) / rest;
  const shape = copied.map((size, axis) => (size === -1 && axis === copied.indexOf(-1) ? share : size));
  if (shape.every((size) => Number.isInteger(size) && size >= 0) && product(shape) === g.sizeOf(x))
    return g.reshape(x, shape);
  throw misfit(`what can be reshaped to ${formatShape(wanted)}`, x);
}

function squeeze(x: Node, given: number[] | undefined): Node {
  const axes = given?.length ? given.map((axis) => axisOf(axis, x.shape.length)) : undefined;
  if (axes?.some((axis) => x.shape[axis] !== 1)) throw misfit(`size 1 on the axes ${formatShape(axes)}`, x);
  return g.reshape(
    x,
    x.shape.filter((size, axis) => !(axes?.includes(axis) ?? size === 1)),
  );
}

function unsqueeze(x: Node, given: number[]): Node {
  const axes = given.map((axis) => axisOf(axis, x.shape.length + given.length)).sort((a, b) => a - b);
  return g.reshape(
    x,
    axes.reduce((shape, axis) => shape.toSpliced(axis, 0, 1), x.shape),
  );
}

function transpose(x: Node, order = range(x.shape.length).reverse()): Node {
  if (
    sameShape(
      order.toSorted((a, b) => a - b),
      range(x.shape.length),
    )
  )
    return g.transpose(x, order);
  throw misfit(`the axes ${formatShape(order)}`, x);
}

/** ONNX Runtime takes the largest int32 and int64 so in either direction. */
const TO_THE_END = [2 ** 31 - 1, 2 ** 63];

function sliceAxis(x: Node, axis: number, from: number, to: number, step: number): Node {
  if (step === 0) throw new Error("a step is 0");
  const length = dim(x, axis);
  const limit = (given: number, low: number, high: number) =>
    Math.min(high, Math.max(low, given < 0 ? given + length : given));
  const start = limit(from, 0, step > 0 ? length : length - 1);
  const end = step > 0 ? limit(to, 0, length) : TO_THE_END.includes(to) ? -1 : limit(to, -1, length - 1);
  const count = Math.max(0, Math.ceil((end - start) / step));
  const stride = count > 1 ? Math.abs(step) : 1;
  const picked = g.slice(x, axis, step > 0 ? start : start - (count - 1) * stride, count, stride);
  return step > 0 ? picked : g.reverse(picked, [axis]);
}

export function split(x: Node, given: number, sizes: number[]): Node[] {
  const axis = axisOf(given, x.shape.length);
  if (sum(sizes) !== dim(x, axis) || sizes.some((size) => size < 0))
    throw misfit(`what can be split into ${formatShape(sizes)} on axis ${axis}`, x);
  return sizes.map((size, index) => g.slice(x, axis, sum(sizes.slice(0, index)), size));
}

/** The last may be shorter. */
export function runsOf(length: number, each: number, count = Math.ceil(length / each)): number[] {
  return range(count).map((index) => Math.max(0, Math.min(each, length - index * each)));
}

/** @param given Those at the start of each of the axes, and then those at the end. */
function paddingOf(rank: number, given: number[], axes = range(rank)): Padding[] {
  if (given.length !== 2 * axes.length) throw new Error(`expected ${2 * axes.length} pads, but got ${given.length}`);
  const padding = range(rank).map((): Padding => [0, 0]);
  for (const [index, axis] of axes.entries())
    padding[axisOf(axis, rank)] = [given[index] as number, given[index + axes.length] as number];
  return padding;
}

function arange(inputs: Node[], call: Call): Node {
  const [start, limit, step] = inputs.map(call.number) as [number, number, number];
  if (step === 0) throw new Error("its step is 0");
  const [count] = parseShape([Math.max(0, Math.ceil((limit - start) / step))]) as [number];
  const [first, , delta] = inputs.map((input) => wide(scalar(input))) as [Node, Node, Node];
  return g.cast(g.add(g.mul(positions([count], 0, first.dtype), delta), first), (inputs[0] as Node).dtype);
}

const BLOCKS = { blocksize: NUMBER, mode: oneOf("DCR", "CRD") };

export const SHAPES: Definitions = {
  Identity: defineOnValues({}, ([x]: [Value]) => [x]),
  Shape: defineOnValues({ start: number(0), end: MAYBE_NUMBER }, ([{ shape }]: [AnyArray], { start, end }) => [
    listOf(shape.slice(start, end), "int64"),
  ]),
  Size: defineOnValues({}, ([{ shape }]: [AnyArray]) => [g.constant(product(shape), "int64")]),

  Reshape: moving({ allowzero: number(0) }, ([x, shape], { allowzero }, call) =>
    reshape(x, call.numbers(shape as Node), allowzero !== 0),
  ),
  Flatten: moving({ axis: number(1) }, ([x], { axis }) =>
    g.reshape(x, [product(x.shape.slice(0, axis)), product(x.shape.slice(axis))]),
  ),
  Squeeze: moving({ axes: MAYBE_NUMBERS }, ([x, given], { axes }, call) => squeeze(x, listFrom(given, axes, call))),
  Unsqueeze: moving({ axes: MAYBE_NUMBERS }, ([x, given], { axes }, call) =>
    unsqueeze(x, listFrom(given, axes, call) ?? []),
  ),
  Transpose: moving({ perm: MAYBE_NUMBERS }, ([x], { perm }) => transpose(x, perm)),
  Expand: define({}, ([x, shape], _, call) =>
    g.broadcast(x, broadcastShapes(x.shape, parseShape(call.numbers(shape)))),
  ),
  Tile: define({}, ([x, repeats], _, call) => tile(x, call.numbers(repeats)), { since: 6 }),
  Concat: define({ axis: NUMBER }, (parts, { axis }) => apply(structure.cat, parts, axis)),

  Slice: define({ starts: MAYBE_NUMBERS, ends: MAYBE_NUMBERS, axes: MAYBE_NUMBERS }, ([x, ...lists], old, call) => {
    const [starts = [], ends = [], axes = range(starts.length), steps = []] = [
      old.starts,
      old.ends,
      old.axes,
      undefined,
    ].map((attribute, index) => listFrom(lists[index], attribute, call));
    if (starts.length !== axes.length || ends.length !== axes.length) throw new Error("its lists differ in length");
    return axes.reduce(
      (rest, axis, at) =>
        sliceAxis(rest, axisOf(axis, x.shape.length), starts[at] as number, ends[at] as number, steps[at] ?? 1),
      x,
    );
  }),
  Split: define(
    { axis: number(0), split: MAYBE_NUMBERS, num_outputs: IGNORED },
    ([x, sizes]: [Node, Node?], attributes, call) => {
      const [length, count] = [dim(x, attributes.axis), call.outputCount];
      return split(
        x,
        attributes.axis,
        listFrom(sizes, attributes.split, call) ?? runsOf(length, Math.ceil(length / count), count),
      );
    },
  ),
  Pad: moving(
    { mode: oneOf("constant", "reflect", "edge", "wrap"), pads: MAYBE_NUMBERS, value: number(0) },
    ([x, given, filler, axes], { mode, pads, value }, call) => {
      const padding = paddingOf(x.shape.length, listFrom(given, pads, call) ?? [], axes && call.numbers(axes));
      return mode === "constant"
        ? padOrCrop(x, padding, filler ? scalar(filler) : value)
        : padByRepeating(crop(x, padding), padding, mode);
    },
  ),
  CenterCropPad: define({ axes: MAYBE_NUMBERS }, ([x, shape], { axes = range(x.shape.length) }, call) => {
    const gains = call.numbers(shape).map((size, index) => size - dim(x, axes[index] as number));
    const before = gains.map((gain) => Math.trunc(gain / 2));
    return padOrCrop(
      x,
      paddingOf(x.shape.length, [...before, ...gains.map((gain) => gain - Math.trunc(gain / 2))], axes),
    );
  }),
  DepthToSpace: define(BLOCKS, ([x], { blocksize: size, mode }) => {
    const [batch, , height, width] = x.shape as [number, number, number, number];
    const apart = reshape(x, [batch, ...(mode === "DCR" ? [size, size, -1] : [-1, size, size]), height, width], true);
    const moved = g.transpose(apart, mode === "DCR" ? [0, 3, 4, 1, 5, 2] : [0, 1, 4, 2, 5, 3]);
    return g.reshape(moved, [batch, dim(moved, 1), height * size, width * size]);
  }),
  SpaceToDepth: define(BLOCKS, ([x], { blocksize: size, mode }) => {
    const [batch, channels, height, width] = x.shape as [number, number, number, number];
    const apart = reshape(x, [batch, channels, height / size, size, width / size, size], true);
    const moved = g.transpose(apart, mode === "DCR" ? [0, 3, 5, 1, 2, 4] : [0, 1, 3, 5, 2, 4]);
    return g.reshape(moved, [batch, channels * size * size, height / size, width / size]);
  }),

  ConstantOfShape: defineOnValues({ value: v.optional(ARRAY) }, ([given]: [Node], { value }, call) => {
    const { dtype, data } = value ?? { dtype: "float32", data: Float32Array.of(0) };
    const element = fromStored(leafOf({ ...storedSpec(dtype, []), data }), dtype, []);
    return [mapNodes(element, (node) => g.broadcast(node, parseShape(call.numbers(given))))];
  }),
  Range: define({ stash_type: IGNORED }, (inputs, _, call) => arange(inputs, call)),
  EyeLike: define({ dtype: MAYBE_DTYPE, k: number(0) }, ([x], { dtype = x.dtype, k }) =>
    g.cast(g.eq(diagonals(x), k), dtype),
  ),
  Trilu: define({ upper: number(1) }, ([x, k]: [Node, Node?], { upper }) => {
    const edge = k ? scalar(k) : 0;
    return g.where(upper ? g.le(edge, diagonals(x)) : g.le(diagonals(x), edge), x, 0);
  }),
};
