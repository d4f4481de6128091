import { range } from "../../common/collections.js";
import { plural } from "../../common/text.js";
import type { DType } from "../array/dtype.js";
import { lowestOf } from "../array/scalar.js";
import { along, dim, misfit, moveAxis, tableOf } from "./axes.js";
import * as g from "./build.js";
import { listOf } from "./fold.js";
import type { Node, Padding, Sliding } from "./node.js";
import { padOrCrop } from "./padding.js";

// Convolution and pooling, over arrays of [batch, channels, ...space].

/** How a window moves along one axis of space. */
export interface Track {
  length: number;
  size: number;
  stride: number;
  dilation: number;
  /** From the window's first element to its last. */
  reach: number;
  padding: Padding;
}

export function inSpace(padding: readonly Padding[]): Padding[] {
  return [[0, 0], [0, 0], ...padding];
}

export function spaceAxes({ shape }: Node): number[] {
  return range(shape.length).slice(2);
}

function slidingOf(tracks: Track[]): Sliding {
  return { strides: tracks.map(({ stride }) => stride), dilations: tracks.map(({ dilation }) => dilation) };
}

function wrongChannels(x: Node, filters: Node, groups: number): Error {
  return misfit(
    `an input of [batch, channels, ...] whose channels fit the filters in ${plural(groups, "group")}`,
    x,
    filters,
  );
}

export function convolveAlong(x: Node, filters: Node, tracks: Track[], groups: number): Node {
  if (dim(x, 1) !== dim(filters, 1) * groups || dim(filters, 0) % groups !== 0) throw wrongChannels(x, filters, groups);
  if (tracks.some(({ length, padding, reach }) => g.paddedSize(length, padding) < reach))
    throw misfit("an input at least as large as the filters", x, filters);
  return g.convolve(x, filters, { ...slidingOf(tracks), padding: tracks.map(({ padding }) => padding), groups });
}

/**
 * A convolution of the input, spread out by the strides, with the filters mirrored. A track's padding is cut off the
 * result.
 */
export function convolveTransposedAlong(x: Node, filters: Node, tracks: Track[], groups: number): Node {
  const [channels, each, ...sizes] = filters.shape as [number, number, ...number[]];
  if (dim(x, 1) !== channels || channels % groups !== 0) throw wrongChannels(x, filters, groups);
  const byGroup = g.reshape(filters, [groups, channels / groups, each, ...sizes]);
  const mirrored = g.reverse(
    g.reshape(moveAxis(byGroup, 1, 2), [groups * each, channels / groups, ...sizes]),
    spaceAxes(x),
  );
  const whole = g.convolve(x, mirrored, {
    ...slidingOf(tracks),
    strides: sizes.map(() => 1),
    padding: tracks.map(({ reach, stride }) => [reach - 1, reach - 1, stride - 1]),
    groups,
  });
  return padOrCrop(whole, inSpace(tracks.map(({ padding: [before, after] }) => [-before, -after])));
}

/** The windows of a pooling. If it `roundsUp`, the last may run past the padding, as long as it starts before it. */
export class Pool {
  readonly #tracks: Track[];
  readonly #counts: number[];
  readonly #padding: Padding[];

  constructor(x: Node, tracks: Track[], roundsUp: boolean) {
    this.#tracks = tracks;
    this.#counts = this.#tracks.map(({ length, padding, reach, stride }) => {
      const room = (g.paddedSize(length, padding) - reach) / stride;
      const steps = roundsUp && Math.ceil(room) * stride < length + padding[0] ? Math.ceil(room) : Math.floor(room);
      if (steps < 0) throw misfit("an input at least as large as the window", x);
      return steps + 1;
    });
    this.#padding = this.#tracks.map(({ length, padding: [before], reach, stride }, axis) => [
      before,
      ((this.#counts[axis] as number) - 1) * stride + reach - length - before,
    ]);
  }

  reduce(fn: "sum" | "max", x: Node): Node {
    const { strides, dilations } = slidingOf(this.#tracks);
    const padded = padOrCrop(x, inSpace(this.#padding), g.constant(fn === "max" ? lowestOf(x.dtype) : 0, x.dtype));
    const sizes = this.#tracks.map(({ size }) => size);
    return g.window(fn, padded, [1, 1, ...sizes], { strides: [1, 1, ...strides], dilations: [1, 1, ...dilations] });
  }

  /** How many elements each window has. */
  populations(dtype: DType, countsPadding: boolean): Node {
    const byAxis = this.#tracks.map(({ length, size, stride, dilation, padding: [before, after] }, axis) => {
      const [low, high] = countsPadding ? [0, before + length + after] : [before, before + length];
      const isCounted = (position: number) => position >= low && position < high;
      const isWhole = (at: number) => isCounted(at * stride) && isCounted(at * stride + (size - 1) * dilation);
      const populationAt = (at: number) =>
        isWhole(at) ? size : tableOf(size, (tap) => at * stride + tap * dilation).filter(isCounted).length;
      const count = this.#counts[axis] as number;
      const counts = isWhole(0) && isWhole(count - 1) ? [size] : tableOf(count, populationAt);
      return along(listOf(new Set(counts).size === 1 ? counts.slice(0, 1) : counts, dtype), axis, this.#tracks.length);
    });
    return byAxis.reduce((a, b) => g.mul(a, b));
  }

  /** For each element of the window, what it meets at every position. */
  taps(x: Node, filler: number): Node[] {
    return this.#tracks.reduce(
      (parts, { size, stride, dilation }, axis) =>
        parts.flatMap((part) =>
          range(size).map((tap) => g.slice(part, axis + 2, tap * dilation, this.#counts[axis] as number, stride)),
        ),
      [padOrCrop(x, inSpace(this.#padding), filler)],
    );
  }
}
