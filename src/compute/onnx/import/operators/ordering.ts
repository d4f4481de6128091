import { range } from "../../../../common/collections.js";
import { ChipmuxError } from "../../../../common/errors.js";
import { axisOf, dim, expectShape, misfit, moveAxis, positions } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import { loop } from "../../../graph/control.js";
import { takeAlong, takeAt } from "../../../graph/indexing.js";
import type { Node } from "../../../graph/node.js";
import { type Call, type Definitions, define, IGNORED, MAYBE_NUMBER, number, oneOf } from "../definition.js";
import { scalar, splitEvenly, stack } from "./common.js";
import { setPositions, unravel } from "./indexing.js";

// The operators that sort, or that choose the best of many.

/** In the slices that `Unique` compares. Each takes a sort. */
const MOST_KEYS = 256;

/** The order of a matrix's rows, by their first column, then their second and so on. Equal ones keep theirs. */
function rowOrder(rows: Node): Node {
  if (dim(rows, 1) > MOST_KEYS)
    throw new ChipmuxError("UNSUPPORTED", `it compares more than ${MOST_KEYS} elements`, "Use the CPU.");
  return range(dim(rows, 1)).reduceRight(
    (order, column) => {
      const keys = g.gather(g.flatten(g.slice(rows, 1, column, 1)), order);
      return g.gather(order, g.cast(g.argSort(keys, 0, false), "int32"));
    },
    positions([dim(rows, 0)], 0),
  );
}

/** Where each position lies in an order. */
function inverseOf(order: Node): Node {
  return g.scatter(order, order, positions(order.shape, 0));
}

function unique(x: Node, axis: number, isSorted: boolean, call: Call): Node[] {
  const length = dim(x, axis);
  if (length === 0) return [x, ...range(3).map(() => g.filled(0, "int64", [0]))];
  const rows = g.reshape(moveAxis(x, axis, 0), [length, g.sizeOf(x) / length]);
  const order = rowOrder(rows);
  const sorted = g.gather(rows, order);
  const differs = g.reduce(
    "max",
    g.ne(g.slice(sorted, 0, 1, length - 1), g.slice(sorted, 0, 0, length - 1)),
    [1],
    false,
  );
  const beginsGroup = g.pad(differs, [[1, 0]], 1);
  const starts = setPositions(beginsGroup, call);
  const firsts = g.gather(order, starts);
  const counts = g.sub(g.pad(g.slice(starts, 0, 1, g.sizeOf(starts) - 1), [[0, 1]], length), starts);
  const groups = g.gather(g.sub(g.alongAxis("cumsum", g.cast(beginsGroup, "int32"), 0), 1), inverseOf(order));
  const listed = isSorted ? positions(starts.shape, 0) : g.cast(g.argSort(firsts, 0, false), "int32");
  const facts = [g.gather(firsts, listed), g.gather(inverseOf(listed), groups), g.gather(counts, listed)];
  return [g.gather(x, facts[0] as Node, axis), ...facts.map((each) => g.cast(each, "int64"))];
}

/** The lower and the upper corner of each box. */
function cornersOf(boxes: Node, hasCenters: boolean): Node[] {
  const [a, b] = splitEvenly(boxes, -1, 2);
  return hasCenters ? [g.sub(a, g.mul(b, 0.5)), g.add(a, g.mul(b, 0.5))] : [g.min(a, b), g.max(a, b)];
}

/** The share of their union that two boxes have in common. */
function overlapOf([lowA, highA]: Node[], [lowB, highB]: Node[]): Node {
  const area = (low: Node, high: Node) => g.reduce("prod", g.max(g.sub(high, low), 0), [low.shape.length - 1], false);
  const [a, b] = [
    [lowA, highA],
    [lowB, highB],
  ] as [[Node, Node], [Node, Node]];
  const common = area(g.max(a[0], b[0]), g.min(a[1], b[1]));
  return g.div(common, g.sub(g.add(area(...a), area(...b)), common));
}

/**
 * Each round takes the best box that is left of every class, until none is. Gives [batch, class, round], with -1 for
 * none.
 */
function pickBoxes(corners: Node[], scores: Node, candidates: Node, mostOverlap: Node | number, rounds: number): Node {
  const { shape } = scores;
  const any = (flags: Node, axes: number[]) => g.reduce("max", flags, axes, true);
  const allBoxes = corners.map((corner) => g.reshape(corner, corner.shape.toSpliced(1, 0, 1)));
  const [, , picks] = loop(
    [g.constant(0, "int32"), candidates, g.filled(-1, "int32", shape.with(2, rounds))],
    ([round, left]) => g.and(g.lt(round as Node, rounds), scalar(any(left as Node, [0, 1, 2]))),
    (values) => {
      const [round, left, taken] = values as [Node, Node, Node];
      const best = g.cast(g.argReduce("max", g.where(left, scores, Number.NEGATIVE_INFINITY), 2, true), "int32");
      const bestBoxes = corners.map((corner) => takeAt(corner, [positions(shape, 0), best]));
      const isDone = g.or(g.lt(mostOverlap, overlapOf(bestBoxes, allBoxes)), g.eq(best, positions(shape, 2)));
      return [
        g.add(round, 1),
        g.and(left, g.not(isDone)),
        g.updateAt(taken, 2, round, g.where(any(left, [2]), best, -1)),
      ];
    },
  );
  return picks as Node;
}

type Suppression = [boxes: Node, scores: Node, most?: Node, mostOverlap?: Node, leastScore?: Node];

export const ORDERING: Definitions = {
  TopK: define(
    { axis: number(-1), largest: number(1), sorted: IGNORED, k: MAYBE_NUMBER },
    ([x, given]: [Node, Node?], attributes, call) => {
      const [axis, count = 0] = [axisOf(attributes.axis, x.shape.length), given ? call.number(given) : attributes.k];
      if (count < 0 || count > dim(x, axis)) throw misfit(`${count} elements on axis ${axis} to choose`, x);
      const indices = g.argSort(x, axis, attributes.largest !== 0, count);
      return [takeAlong(x, indices, axis), indices];
    },
  ),
  Unique: define({ axis: MAYBE_NUMBER, sorted: number(1) }, ([x], { axis, sorted }, call) =>
    axis === undefined
      ? unique(g.flatten(x), 0, sorted !== 0, call)
      : unique(x, axisOf(axis, x.shape.length), sorted !== 0, call),
  ),
  NonMaxSuppression: define(
    { center_point_box: oneOf(0, 1) },
    ([boxes, scores, most, mostOverlap, leastScore]: Suppression, { center_point_box }, call) => {
      expectShape(boxes, [dim(scores, 0), dim(scores, 2), 4], "boxes");
      const rounds = Math.min(most ? call.number(most) : 0, dim(scores, 2));
      if (rounds <= 0 || g.sizeOf(scores) === 0) return g.filled(0, "int64", [0, 3]);
      const candidates = g.lt(leastScore ? scalar(leastScore) : Number.NEGATIVE_INFINITY, scores);
      const picks = pickBoxes(
        cornersOf(boxes, center_point_box === 1),
        scores,
        candidates,
        mostOverlap ? scalar(mostOverlap) : 0,
        rounds,
      );
      const made = setPositions(g.le(0, g.flatten(picks)), call);
      return g.cast(stack([...unravel(made, picks.shape).slice(0, 2), g.gather(g.flatten(picks), made)], 1), "int64");
    },
  ),
};
