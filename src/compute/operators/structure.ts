import { formatShape } from "../array/describe.js";
import { type DType, isFloat } from "../array/dtype.js";
import { broadcastShapes, parseAxis, type Shape, sameShape, shapeMismatch } from "../array/shape.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { writeStrided } from "../graph/strided.js";
import { BOOL, convert, isNode, NUMBERS, type Operand, promoteAll, requireSameDType, within } from "./operand.js";
import { operator } from "./operator.js";

// Operators that make, move or pick elements, and do no arithmetic on them.

export type DTypeAndShape = [dtype: DType, shape: Shape];

function spread(source: Node, shape: Shape): Node {
  if (sameShape(broadcastShapes(source.shape, shape), shape)) return g.broadcast(source, shape);
  const message = `expected a shape that broadcasts to ${formatShape(shape)}, but got ${formatShape(source.shape)}`;
  throw shapeMismatch(message, "Swap the operands, or use the form without an underscore.");
}

function fillValue(value: Operand, dtype: DType): Node {
  if (!isNode(value) || value.shape.length === 0) return convert(value, dtype, { exact: true });
  throw shapeMismatch(
    `expected a scalar or a 0-d tensor, but got ${formatShape(value.shape)}`,
    "Use `copy_` or `where`.",
  );
}

export const copy = operator("copy", "t", ([source]: [Node], [dtype, shape]: DTypeAndShape) =>
  spread(g.cast(source, dtype), shape),
);

export const detach = operator("detach", "t", ([x]: [Node]) => g.detach(x));

export const fill = operator("fill", "s", ([value]: [Operand], [dtype, shape]: DTypeAndShape) =>
  g.broadcast(fillValue(value, dtype), shape),
);

export const arange = operator("arange", "s", ([start, step]: [Operand, Operand], [dtype, [length]]: DTypeAndShape) => {
  const working = isFloat(within(NUMBERS, dtype)) ? "float64" : "int64";
  const steps = g.mul(g.cast(g.iota(length as number), working), convert(step, working));
  return g.cast(g.add(steps, convert(start, working)), dtype);
});

/** (storage, values, an offset in place of the layout's): the whole storage after a write through a view. */
export const overwrite = operator(
  "overwrite",
  "tts",
  ([storage, values, start]: [Node, Node, Operand?], [shape, strides, offset]: [Shape, Shape, number]) =>
    writeStrided(storage, { shape, strides, offset }, values, start && convert(start, "int64")),
);

/** The storage with zeros added, up to this many elements. */
export const grow = operator("grow", "t", ([storage]: [Node], size: number) =>
  g.concat([g.flatten(storage), g.filled(0, storage.dtype, [size - g.sizeOf(storage)])], 0),
);

/** With zeros at the end of each axis. */
export const padTo = operator("padTo", "t", ([x]: [Node], shape: Shape) =>
  g.pad(
    x,
    shape.map((size, axis) => [0, size - (x.shape[axis] as number)]),
  ),
);

export const cat = operator("cat", "t", (parts: Node[], dim: number) => {
  const dtype = promoteAll(parts);
  // PyTorch lets an empty vector stand for nothing at all, whatever the shape of the others.
  const real = parts.filter(({ shape }) => !sameShape(shape, [0]));
  const [first] = real;
  if (!first) return g.filled(0, dtype, [0]);
  const axis = parseAxis(dim, first.shape.length);
  const others = ({ shape }: Node) => shape.toSpliced(axis, 1, 0);
  const misfit = real.find((part) => part.shape.length <= axis || !sameShape(others(part), others(first)));
  if (!misfit)
    return g.concat(
      real.map((part) => g.cast(part, dtype)),
      axis,
    );
  const given = `${formatShape(first.shape)} and ${formatShape(misfit.shape)}`;
  throw shapeMismatch(
    `expected shapes that differ only in dimension ${axis}, but got ${given}`,
    "`stack` adds a dimension.",
  );
});

export const maskedFill = operator("maskedFill", "tts", ([x, mask, value]: [Node, Node, Operand]) => {
  within(BOOL, mask.dtype);
  return g.where(mask, fillValue(value, x.dtype), x);
});

function flatTogether(x: Node, mask: Node): { values: Node; flags: Node; shape: Shape } {
  within(BOOL, mask.dtype);
  const shape = broadcastShapes(x.shape, mask.shape);
  return { values: g.flatten(g.broadcast(x, shape)), flags: g.flatten(g.broadcast(mask, shape)), shape };
}

function countOf(flags: Node): Node {
  return g.reduce("sum", g.cast(flags, "int64"), [0], false);
}

/** How many elements of `x` the mask picks. */
export const countMasked = operator("countMasked", "t", ([x, mask]: [Node, Node]) =>
  countOf(flatTogether(x, mask).flags),
);

export const maskedSelect = operator("maskedSelect", "t", ([x, mask]: [Node, Node], count: number) => {
  const { values, flags } = flatTogether(x, mask);
  return g.compress(values, flags, count);
});

export const maskedScatter = operator(
  "maskedScatter",
  "t",
  ([x, mask, source]: [Node, Node, Node], isCounted: boolean) => {
    requireSameDType(x, source);
    const { values, flags, shape } = flatTogether(x, mask);
    const length = g.sizeOf(source);
    const result = g.reshape(length === 0 ? values : g.maskedScatter(values, flags, g.flatten(source)), shape);
    if (isCounted || length >= g.sizeOf(flags)) return result;
    return g.requiring("longEnoughSource", g.le(countOf(flags), length), result);
  },
);
