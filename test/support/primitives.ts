import fc from "fast-check";
import { product, range, sum } from "../../src/common/collections.js";
import { type DType, isFloat } from "../../src/compute/array/dtype.js";
import { encodeAll } from "../../src/compute/array/elements.js";
import type { Shape } from "../../src/compute/array/shape.js";
import type { HostArray } from "../../src/compute/array/values.js";
import * as g from "../../src/compute/graph/build.js";
import { branch, loop } from "../../src/compute/graph/control.js";
import type { Node, Padding, Reduction } from "../../src/compute/graph/node.js";

// The primitives that networks need, on seeded shapes, each with the result that its definition gives element by element.

interface Given {
  node: Node;
  shape: Shape;
  at(index: readonly number[]): number;
}

type Expectation = [result: Node, at: (index: number[]) => number];

const COMBINE: Record<Reduction, (a: number, b: number) => number> = {
  sum: (a, b) => a + b,
  prod: (a, b) => a * b,
  min: Math.min,
  max: Math.max,
};

export function indicesOf(shape: Shape): number[][] {
  return shape.reduce<number[][]>((all, size) => all.flatMap((index) => range(size).map((n) => [...index, n])), [[]]);
}

/** Makes the inputs of one graph. */
export class Dice {
  readonly inputs = new Map<Node, HostArray>();
  readonly #rolls: number[];
  #count = 0;

  constructor(seed: number) {
    this.#rolls = fc.sample(fc.noBias(fc.nat()), { seed, numRuns: 20_000 });
  }

  between(low: number, high: number): number {
    const roll = this.#rolls.at(-1 - (this.#count++ % this.#rolls.length)) as number;
    return low + (roll % (high - low + 1));
  }

  oneOf<const T>(choices: readonly T[]): T {
    return choices[this.between(0, choices.length - 1)] as T;
  }

  shape(rank = this.between(1, 3), least = 1): number[] {
    return range(rank).map(() => this.between(least, 4));
  }

  input(dtype: DType, shape: Shape, values: number[]): Given {
    const node = g.input(dtype, shape);
    this.inputs.set(node, { dtype, shape, data: encodeAll(values, dtype) });
    return {
      node,
      shape,
      at: (index) => values[index.reduce((flat, n, axis) => flat * (shape[axis] as number) + n, 0)] as number,
    };
  }

  /** Small whole numbers, on which every dtype computes exactly. */
  array(dtype: DType, shape: Shape, ...more: number[]): Given {
    const choices = dtype === "bool" ? [0, 1] : dtype === "uint8" ? [0, 1, 2] : [-1, 0, 1, 2, ...more];
    return this.input(
      dtype,
      shape,
      range(product(shape)).map(() => this.oneOf(choices)),
    );
  }

  indices(shape: Shape, length: number): Given {
    return this.input(
      this.oneOf(["int32", "int64"]),
      shape,
      range(product(shape)).map(() => this.between(0, length - 1)),
    );
  }

  /** An array, one of its axes, and that axis's length. */
  along(dtype: DType, ...more: number[]): [Given, number, number] {
    const x = this.array(dtype, this.shape(), ...more);
    const axis = this.between(0, x.shape.length - 1);
    return [x, axis, x.shape[axis] as number];
  }

  padding(): Padding {
    return [this.between(0, 2), this.between(0, 2), this.oneOf([0, 0, 1, 2])];
  }
}

const nanIf = (dtype: DType) => (isFloat(dtype) ? [Number.NaN] : []);

/** Undefined where the padding is. */
function paddedAt(x: Given, padding: readonly Padding[], index: readonly number[]): number | undefined {
  const own = padding.map(([before, , between = 0], axis) => ((index[axis] as number) - before) / (between + 1));
  return own.every((n, axis) => Number.isInteger(n) && n >= 0 && n < (x.shape[axis] as number)) ? x.at(own) : undefined;
}

/** Each gives nothing for a dtype that it is not defined for. */
export const PRIMITIVES: Record<string, (dice: Dice, dtype: DType) => Expectation | undefined> = {
  literal(dice, dtype) {
    const x = dice.array(dtype, dice.shape(dice.between(0, 2)));
    return [g.literal((dice.inputs.get(x.node) as HostArray).data, dtype, x.shape), x.at];
  },
  reverse(dice, dtype) {
    const x = dice.array(dtype, dice.shape());
    const axes = range(x.shape.length).filter(() => dice.oneOf([true, true, false]));
    const mirrored = (n: number, axis: number) => (axes.includes(axis) ? (x.shape[axis] as number) - 1 - n : n);
    return [g.reverse(x.node, axes), (index) => x.at(index.map(mirrored))];
  },
  pad(dice, dtype) {
    const [x, filler] = [dice.array(dtype, dice.shape(undefined, 0)), dice.array(dtype, [])];
    const padding = x.shape.map(() => dice.padding());
    return [g.pad(x.node, padding, filler.node), (index) => paddedAt(x, padding, index) ?? filler.at([])];
  },
  sliceAt(dice, dtype) {
    const [x, axis, length] = dice.along(dtype);
    const count = dice.between(1, length);
    const start = dice.indices([], length - count + 1);
    return [
      g.sliceAt(x.node, axis, start.node, count),
      (index) => x.at(index.with(axis, (index[axis] as number) + start.at([]))),
    ];
  },
  updateAt(dice, dtype) {
    const [x, axis, length] = dice.along(dtype);
    const count = dice.between(0, length);
    const [values, start] = [dice.array(dtype, x.shape.with(axis, count)), dice.indices([], length - count + 1)];
    const at = (index: number[]) => {
      const within = (index[axis] as number) - start.at([]);
      return within >= 0 && within < count ? values.at(index.with(axis, within)) : x.at(index);
    };
    return [g.updateAt(x.node, axis, start.node, values.node), at];
  },
  gather(dice, dtype) {
    const [x, axis, length] = dice.along(dtype);
    const indices = dice.indices(dice.shape(dice.between(0, 2)), length);
    const rank = indices.shape.length;
    const at = (index: number[]) => x.at(index.toSpliced(axis, rank, indices.at(index.slice(axis, axis + rank))));
    return [g.gather(x.node, indices.node, axis), at];
  },
  scatter(dice, dtype) {
    const [x, axis, length] = dice.along(dtype, ...nanIf(dtype));
    const combine = dice.oneOf(dtype === "bool" ? [undefined, "min", "max"] : [undefined, "sum", "prod", "min", "max"]);
    const count = dice.between(1, length);
    const indices = combine
      ? dice.indices([count], length)
      : dice.input("int64", [count], range(length).reverse().slice(0, count));
    const values = dice.array(dtype, x.shape.with(axis, count), ...nanIf(dtype));
    const at = (index: number[]) =>
      range(count)
        .filter((n) => indices.at([n]) === index[axis])
        .map((n) => values.at(index.with(axis, n)))
        .reduce((old, value) => (combine ? COMBINE[combine](old, value) : value), x.at(index));
    return [g.scatter(x.node, indices.node, values.node, { axis, combine }), at];
  },
  window(dice, dtype) {
    const x = dice.array(
      dtype,
      dice.shape().map((size) => size + 2),
      ...nanIf(dtype),
    );
    const fn = dice.oneOf(dtype === "bool" ? ["min", "max"] : ["sum", "min", "max"]);
    const [sizes, strides, dilations] = range(3).map(() => x.shape.map(() => dice.between(1, 2))) as [
      number[],
      number[],
      number[],
    ];
    const at = (index: number[]) =>
      indicesOf(sizes)
        .map((tap) =>
          x.at(
            tap.map((n, axis) => (index[axis] as number) * (strides[axis] as number) + n * (dilations[axis] as number)),
          ),
        )
        .reduce((a, b) => COMBINE[fn](a, b));
    return [g.window(fn, x.node, sizes, { strides, dilations }), at];
  },
  convolve(dice, dtype) {
    if (dtype === "bool") return undefined;
    const [batch, groups, channels, filtersEach] = range(4).map(() => dice.between(1, 2)) as [
      number,
      number,
      number,
      number,
    ];
    const space = dice.shape(undefined, 3);
    const [sizes, strides, dilations] = range(3).map(() => space.map(() => dice.between(1, 2))) as [
      number[],
      number[],
      number[],
    ];
    const padding = space.map(() => dice.padding());
    const x = dice.array(dtype, [batch, groups * channels, ...space]);
    const filters = dice.array(dtype, [groups * filtersEach, channels, ...sizes]);
    const at = ([item = 0, filter = 0, ...place]: number[]) =>
      sum(
        indicesOf([channels, ...sizes]).map(([channel = 0, ...tap]) => {
          const met = tap.map(
            (n, axis) => (place[axis] as number) * (strides[axis] as number) + n * (dilations[axis] as number),
          );
          const own = Math.floor(filter / filtersEach) * channels + channel;
          return (
            (paddedAt(x, [[0, 0], [0, 0], ...padding], [item, own, ...met]) ?? 0) *
            filters.at([filter, channel, ...tap])
          );
        }),
      );
    return [g.convolve(x.node, filters.node, { strides, dilations, padding, groups }), at];
  },
  argSort(dice, dtype) {
    const wide = dtype === "int64" ? [2 ** 31, 2 ** 32, 2 ** 40 + 1, -(2 ** 32), -(2 ** 40)] : [];
    const edges = isFloat(dtype) ? [Number.NaN, -0, Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY] : wide;
    const [x, axis, length] = dice.along(dtype, ...edges);
    const descending = dice.oneOf([false, true]);
    const at = (index: number[]) => {
      const keyOf = (n: number) => Math.min(x.at(index.with(axis, n)), 2 ** 50);
      const rankOf = (n: number) => (Number.isNaN(keyOf(n)) ? 2 ** 51 : Math.max(keyOf(n), -(2 ** 50)));
      return range(length).sort((a, b) => (descending ? -1 : 1) * (rankOf(a) - rankOf(b)))[
        index[axis] as number
      ] as number;
    };
    return [g.argSort(x.node, axis, descending, dice.between(1, length)), at];
  },
  branch(dice, dtype) {
    const shape = dice.shape();
    const [a, b, outer, inner] = [
      dice.array(dtype, shape),
      dice.array(dtype, shape),
      dice.array("bool", []),
      dice.array("bool", []),
    ];
    const nothing = g.filled(0, dtype, [0]);
    const [, chosen] = branch(
      outer.node,
      () => [
        nothing,
        ...branch(
          inner.node,
          () => [a.node],
          () => [g.binary("max", a.node, b.node)],
        ),
      ],
      () => [nothing, g.filled(1, dtype, shape)],
    );
    return [
      chosen as Node,
      (index) => (!outer.at([]) ? 1 : inner.at([]) ? a.at(index) : Math.max(a.at(index), b.at(index))),
    ];
  },
  loop(dice, dtype) {
    if (dtype === "bool") return undefined;
    const x = dice.array(dtype, dice.shape());
    const rounds = dice.indices([], 4);
    const repeat = (times: Node, first: Node, renew: (value: Node, round: Node) => Node) =>
      loop(
        [g.constant(0, times.dtype), first],
        ([round]) => g.lt(round as Node, times),
        ([round, value]) => [g.add(round as Node, 1), renew(value as Node, round as Node)],
      )[1] as Node;
    // The inner loop adds x as often as the outer one has gone round.
    const total = repeat(rounds.node, x.node, (value, round) =>
      repeat(round, g.add(value, 1), (inner) => g.add(inner, x.node)),
    );
    const n = rounds.at([]);
    return [total, (index) => x.at(index) * (1 + sum(range(n))) + n];
  },
};

export function casesOf(name: string, dice: Dice, dtypes: readonly DType[]): Expectation[] {
  const cases = dtypes.map((dtype) => PRIMITIVES[name]?.(dice, dtype));
  return cases.filter((each): each is Expectation => each !== undefined && g.sizeOf(each[0]) > 0);
}
