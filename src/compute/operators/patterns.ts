import { range } from "../../common/collections.js";
import type { Shape } from "../array/shape.js";
import { diagonals, dim, misfit, positions, repeatEach, tile } from "../graph/axes.js";
import * as g from "../graph/build.js";
import { requiringAll, searchSorted } from "../graph/indexing.js";
import type { Node } from "../graph/node.js";
import { convert, INDICES, type Operand, within } from "./operand.js";
import { operator } from "./operator.js";

// Operators that mirror, repeat or blank out elements by their positions.

function triangle(name: string, isKept: (diagonal: Node, edge: Node) => Node) {
  return operator(name, "ts", ([x, edge]: [Node, Operand]) => {
    if (x.shape.length < 2) throw misfit("at least 2 dimensions", x);
    return g.where(isKept(diagonals(x), convert(edge, "int64")), x, 0);
  });
}

export const tril = triangle("tril", g.le);
export const triu = triangle("triu", (diagonal, edge) => g.le(edge, diagonal));

export const flip = operator("flip", "t", ([x]: [Node], axes: readonly number[]) => g.reverse(x, axes));

export const repeat = operator("repeat", "t", ([x]: [Node], repeats: Shape) => {
  const added = repeats.length - x.shape.length;
  if (added < 0) throw misfit(`no more dimensions than the ${repeats.length} to repeat`, x);
  return tile(g.reshape(x, [...range(added).map(() => 1), ...x.shape]), repeats);
});

/** Without an axis, the tensor is flattened. */
type Repetition = [axis: number | undefined, count: number];

function alongOrFlat(x: Node, axis: number | undefined): [Node, number] {
  if (axis !== undefined && x.shape.length === 0) throw misfit("at least one dimension", x);
  return axis === undefined ? [g.flatten(x), 0] : [x, axis];
}

/** The count is that of each element's copies. */
export const repeatEvenly = operator("repeatInterleave", "t", ([x]: [Node], [axis, count]: Repetition) =>
  repeatEach(...alongOrFlat(x, axis), count),
);

function endsOfRuns(repeats: Node, length: number): Node {
  within(INDICES, repeats.dtype);
  if (repeats.shape.length > 1 || (g.sizeOf(repeats) !== 1 && g.sizeOf(repeats) !== length))
    throw misfit(`one count of repeats, or ${length}`, repeats);
  return g.alongAxis("cumsum", g.broadcast(g.flatten(g.cast(repeats, "int64")), [length]), 0);
}

function lengthOfRuns(ends: Node, repeats: Node): Node {
  const count = g.sizeOf(ends);
  if (count === 0) return g.constant(0, "int64");
  return requiringAll(g.le(0, repeats), g.reshape(g.slice(ends, 0, count - 1, 1), []), "validRepeats");
}

/** The length of what `repeatUnevenly` gives. */
export const countRepeats = operator("countRepeats", "t", ([x, repeats]: [Node, Node], axis: number | undefined) =>
  lengthOfRuns(endsOfRuns(repeats, dim(...alongOrFlat(x, axis))), repeats),
);

/** The count is that of all the copies. */
export const repeatUnevenly = operator(
  "repeatInterleave(tensor)",
  "t",
  ([x, repeats]: [Node, Node], [given, count]: Repetition) => {
    const [source, axis] = alongOrFlat(x, given);
    const ends = endsOfRuns(repeats, dim(source, axis));
    if (g.sizeOf(ends) === 0 && count > 0) throw misfit("elements to repeat", x);
    const indices = searchSorted(ends, positions([count], 0, "int64"));
    return g.gather(source, requiringAll(g.eq(lengthOfRuns(ends, repeats), count), indices, "validRepeats"), axis);
  },
);
