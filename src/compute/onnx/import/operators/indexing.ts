import { product, range } from "../../../../common/collections.js";
import { parseShape, type Shape, sameShape } from "../../../array/shape.js";
import { contiguousLayout } from "../../../array/strides.js";
import { along, axisOf, dim, expectShape, misfit, positions } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import { elementPositions, putAt, requiringAll, takeAt } from "../../../graph/indexing.js";
import type { Node } from "../../../graph/node.js";
import {
  type Call,
  type Definitions,
  define,
  defineOnValues,
  MAYBE_NUMBER,
  MAYBE_NUMBERS,
  NUMBERS,
  number,
  oneOf,
} from "../definition.js";
import { type AnyArray, bitsOrNode, mapNodes } from "../values.js";
import { inRange, scalar, splitEvenly, stack } from "./common.js";

const COMBINED = { none: undefined, add: "sum", mul: "prod", min: "min", max: "max" } as const;
const REDUCTION = { reduction: oneOf("none", "add", "mul", "min", "max") };

/** A checked index for each axis of `x`, from `first` on, that the last axis of `indices` has an entry for. */
function coordinatesOf(indices: Node, x: Node, first = 0): Node[] {
  return range(dim(indices, -1)).map((entry) => {
    const column = g.reshape(g.slice(indices, indices.shape.length - 1, entry, 1), indices.shape.slice(0, -1));
    return inRange(column, dim(x, first + entry));
  });
}

function checkedElementPositions(x: Node, indices: Node, given: number): Node[] {
  const axis = axisOf(given, x.shape.length);
  if (
    indices.shape.length !== x.shape.length ||
    indices.shape.some((size, each) => each !== axis && size > dim(x, each))
  )
    throw misfit("indices that lie within the data on every other axis", indices, x);
  return elementPositions(inRange(indices, dim(x, axis)), axis);
}

export function gather(x: Node, indices: Node, given: number): Node {
  const axis = axisOf(given, x.shape.length);
  const checked = inRange(indices, dim(x, axis));
  if (checked.op !== "constant") return g.gather(x, checked, axis);
  return g.reshape(g.slice(x, axis, Number(checked.value), 1), x.shape.toSpliced(axis, 1));
}

/** Writes each item of a batch into a cache, along the axis from a position of its own. */
export function writeIntoCache(cache: Node, update: Node, axis: number, starts: Node, wraps = false): Node {
  const [length, count] = [dim(cache, axis), dim(update, axis)];
  if (count > length) throw misfit("a cache that is at least as long as its update", cache, update);
  expectShape(update, cache.shape.with(axis, count), "an update");
  const fits = wraps ? g.le(0, starts) : g.and(g.le(0, starts), g.le(starts, length - count));
  const first = requiringAll(fits, g.cast(starts, "int32"));
  if (dim(cache, 0) === 1 && !wraps) return g.updateAt(cache, axis, scalar(first), update);
  const rows = update.shape.slice(0, axis + 1);
  const places = g.add(along(first, 0, rows.length), positions(rows, axis));
  const indices = [
    ...range(axis).map((each) => positions(rows, each)),
    wraps ? g.binary("fmod", places, length) : places,
  ];
  return putAt(cache, indices, update);
}

/** The int32 positions in a 1-D mask that are set. How many there are is a shape, so the host must learn it first. */
export function setPositions(mask: Node, call: Call): Node {
  const count = call.number(g.reduce("sum", g.cast(mask, "int32"), [0], false));
  const all = positions(mask.shape, 0);
  return count === 0 || count === g.sizeOf(mask) ? g.slice(all, 0, 0, count) : g.compress(all, mask, count);
}

/** The reverse of `flatIndex`. */
export function unravel(flat: Node, shape: Shape): Node[] {
  const { strides } = contiguousLayout(shape);
  return shape.map((size, axis) => g.binary("fmod", g.div(flat, strides[axis] as number), size || 1));
}

const scatterElements = define({ axis: number(0), ...REDUCTION }, ([x, indices, updates], { axis, reduction }) =>
  putAt(
    x,
    checkedElementPositions(x, indices, axis),
    expectShape(updates, indices.shape, "updates"),
    COMBINED[reduction],
  ),
);

export const INDEXING: Definitions = {
  Gather: define({ axis: number(0) }, ([x, indices], { axis }) => gather(x, indices, axis)),
  GatherElements: define({ axis: number(0) }, ([x, indices], { axis }) =>
    takeAt(x, checkedElementPositions(x, indices, axis)),
  ),
  GatherND: define({ batch_dims: number(0) }, ([x, indices], { batch_dims }) => {
    const shape = indices.shape.slice(0, -1);
    if (!sameShape(shape.slice(0, batch_dims), x.shape.slice(0, batch_dims))) throw misfit("one batch", x, indices);
    const picked = takeAt(x, [
      ...range(batch_dims).map((axis) => positions(shape, axis)),
      ...coordinatesOf(indices, x, batch_dims),
    ]);
    return g.broadcast(picked, [...shape, ...x.shape.slice(batch_dims + dim(indices, -1))]);
  }),
  Scatter: scatterElements,
  ScatterElements: scatterElements,
  ScatterND: define(REDUCTION, ([x, indices, updates], { reduction }) => {
    expectShape(updates, [...indices.shape.slice(0, -1), ...x.shape.slice(dim(indices, -1))], "updates");
    return putAt(x, coordinatesOf(indices, x), updates, COMBINED[reduction]);
  }),
  TensorScatter: defineOnValues(
    { axis: number(-2), mode: oneOf("linear", "circular") },
    ([cache, update, starts = g.filled(0, "int32", [dim(cache, 0)])]: [AnyArray, AnyArray, Node?], { axis, mode }) => [
      mapNodes(cache, (bits) =>
        writeIntoCache(bits, bitsOrNode(update), axisOf(axis, bits.shape.length), starts, mode === "circular"),
      ),
    ],
  ),
  MaxUnpool: define(
    { kernel_shape: NUMBERS, pads: MAYBE_NUMBERS, strides: MAYBE_NUMBERS },
    ([x, indices, given]: [Node, Node, Node?], attributes, call) => {
      const { kernel_shape: sizes, pads = [], strides = [] } = attributes;
      const space = sizes.map(
        (size, axis) =>
          (dim(x, axis + 2) - 1) * (strides[axis] ?? 1) + size - (pads[axis] ?? 0) - (pads[axis + sizes.length] ?? 0),
      );
      const shape = parseShape(given ? call.numbers(given) : [...x.shape.slice(0, 2), ...space]);
      return g.reshape(putAt(g.filled(0, x.dtype, [product(shape)]), [inRange(indices, product(shape))], x), shape);
    },
  ),

  OneHot: define({ axis: number(-1) }, ([indices, depth, values], attributes, call) => {
    const axis = axisOf(attributes.axis, indices.shape.length + 1);
    const shape = parseShape(indices.shape.toSpliced(axis, 0, Math.trunc(call.number(depth))));
    const given = g.reshape(g.cast(indices, "int64"), shape.with(axis, 1));
    const chosen = g.where(g.lt(given, 0), g.add(given, shape[axis] as number), given);
    const [off, on] = splitEvenly(expectShape(values, [2], "values"), 0, 2);
    return g.where(g.eq(chosen, positions(shape, axis, "int64")), on, off);
  }),
  ReverseSequence: define(
    { batch_axis: oneOf(1, 0), time_axis: oneOf(0, 1) },
    ([x, given], { batch_axis, time_axis }) => {
      const plane = x.shape.slice(0, 2);
      const isValid = g.and(g.le(0, given), g.le(given, dim(x, time_axis)));
      const lengths = along(requiringAll(isValid, g.cast(given, "int32")), batch_axis, 2);
      const times = positions(plane, time_axis);
      return takeAt(
        x,
        elementPositions(g.where(g.lt(times, lengths), g.sub(g.sub(lengths, 1), times), times), time_axis),
      );
    },
  ),

  NonZero: define({}, ([x], _, call) => {
    const flat = setPositions(g.flatten(g.cast(x, "bool")), call);
    return g.cast(stack(x.shape.length === 0 ? [flat] : unravel(flat, x.shape), 0), "int64");
  }),
  Compress: define({ axis: MAYBE_NUMBER }, ([x, condition], { axis }, call) => {
    const source = axis === undefined ? g.flatten(x) : x;
    const mask = g.slice(condition, 0, 0, Math.min(g.sizeOf(condition), dim(source, axis ?? 0)));
    return g.gather(source, setPositions(mask, call), axisOf(axis ?? 0, source.shape.length));
  }),
};
