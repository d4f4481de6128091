import { range } from "../../common/collections.js";
import { along, dim, repeatEach } from "./axes.js";
import * as g from "./build.js";
import { listOf } from "./fold.js";
import type { Node } from "./node.js";

// Resizes one axis. Which elements each result is made of follows from the shapes, so the host works it out.

/** An element that has a share in a result. One past an end stands for the element at that end. */
export interface Tap {
  index: number;
  weight: number;
}

/** The weight of an element at this distance, in Keys's cubic convolution. */
export function cubicWeight(distance: number, a: number): number {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance ** 2 + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

function within(length: number, index: number): number {
  return Math.min(length - 1, Math.max(0, index));
}

/** @param sources For each result, the index of the element that it copies. */
export function pickAlong(x: Node, axis: number, sources: readonly number[]): Node {
  const [from, to] = [dim(x, axis), sources.length];
  const indices = sources.map((index) => within(from, index));
  const isRepeating = to % from === 0 && indices.every((index, at) => index === Math.floor((at * from) / to));
  return isRepeating ? repeatEach(x, axis, to / from) : g.gather(x, listOf(indices, "int32"), axis);
}

/** @param sources Equally many taps for each result. */
export function blendAlong(x: Node, axis: number, sources: readonly Tap[][]): Node {
  const terms = range(sources[0]?.length ?? 0).map((which) => {
    const taps = sources.map((each) => each[which] as Tap);
    const indices = listOf(
      taps.map(({ index }) => within(dim(x, axis), index)),
      "int32",
    );
    const weights = listOf(
      taps.map(({ weight }) => weight),
      x.dtype,
    );
    return g.mul(g.gather(x, indices, axis), along(weights, axis, x.shape.length));
  });
  return terms.reduce((a, b) => g.add(a, b));
}
