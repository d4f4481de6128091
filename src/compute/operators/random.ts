import { product } from "../../common/collections.js";
import { plural } from "../../common/text.js";
import type { DType } from "../array/dtype.js";
import { highestOf, lowestOf, widened } from "../array/scalar.js";
import { type Shape, specOf } from "../array/shape.js";
import { dim, misfit, wide } from "../graph/axes.js";
import * as g from "../graph/build.js";
import { requiringAll, searchSorted } from "../graph/indexing.js";
import type { Node } from "../graph/node.js";
import { inWideFloats } from "./layer.js";
import { convert, FLOATS, type Operand, within } from "./operand.js";
import { operator } from "./operator.js";
import type { DTypeAndShape } from "./structure.js";

// Random numbers from a state of one int64, in integer arithmetic that every device does alike.

export const GENERATOR_STATE = specOf("int64", [1]);

/** The constants of SplitMix64 (Steele, Lea and Flood, 2014). */
const GAMMA = 0x9e3779b97f4a7c15n;
const MULTIPLIERS = [0xbf58476d1ce4e5b9n, 0x94d049bb133111ebn] as const;

/** Long enough for vector instructions, and a divisor of most sizes. */
const ROW_LENGTH = 512;

/** Of a float's significand. */
const PRECISIONS: Partial<Record<DType, number>> = { bfloat16: 8, float16: 11, float32: 24, float64: 53 };

/** Between these, a dtype holds every whole number. */
export function wholeRangeOf(dtype: DType): [least: number, most: number] {
  const precision = PRECISIONS[dtype];
  return precision ? [-(2 ** precision), 2 ** precision] : [Number(lowestOf(dtype)), Number(highestOf(dtype))];
}

function word(value: bigint): Node {
  return g.constant(BigInt.asIntN(64, value), "int64");
}

function lowBits(x: Node, count: number): Node {
  return g.and(x, word((1n << BigInt(count)) - 1n));
}

/** x ^ (x >>> shift). The division is exact, so that it does not matter which way it rounds. */
function folded(x: Node, shift: number): Node {
  return g.binary("xor", x, lowBits(g.div(g.and(x, -(2 ** shift)), 2 ** shift), 64 - shift));
}

/** Draws from a state, which moves on with each draw. */
export class RandomStream {
  state: Node;

  constructor(state: Node) {
    this.state = state;
  }

  /** The next int64 values of SplitMix64. */
  words(shape: Shape): Node {
    const count = product(shape);
    const states = g.add(g.mul(g.iota(count), word(GAMMA)), g.add(this.state, word(GAMMA)));
    this.state = g.add(this.state, word(GAMMA * BigInt(count)));
    const mixed = g.mul(folded(g.mul(folded(states, 30), word(MULTIPLIERS[0])), 27), word(MULTIPLIERS[1]));
    return g.reshape(folded(mixed, 31), shape);
  }

  /**
   * int32 values in three passes, where `words` takes about twenty. Each row and each column of a table gets two words,
   * and a cell is (row ^ column) × (row' ^ column'), with an odd second factor. Any three cells are independent. Among
   * more, the product hides the pattern in all but its lowest bits, so only the upper 24 may be used.
   */
  upperBits(shape: Shape): Node {
    const count = product(shape);
    const columns = Math.min(count, ROW_LENGTH);
    const rows = Math.ceil(count / ROW_LENGTH);
    // Running sums are as random as the words. They keep a compiler from working the words out anew for every cell.
    const keys = g.alongAxis("cumsum", g.cast(this.words([2, rows + columns]), "int32"), 0);
    const ofRows = (which: number) => g.reshape(g.slice(g.slice(keys, 0, which, 1), 1, 0, rows), [rows, 1]);
    const ofColumns = (which: number) => g.slice(g.slice(keys, 0, which, 1), 1, rows, columns);
    const odd = g.binary("xor", g.or(ofRows(1), 1), g.and(ofColumns(1), -2));
    const cells = g.mul(g.binary("xor", ofRows(0), ofColumns(0)), odd);
    return g.reshape(g.slice(g.flatten(cells), 0, 0, count), shape);
  }

  /** From 0 and below 1, in steps that the dtype holds exactly, so that none is rounded up to 1. */
  uniform(shape: Shape, dtype: DType): Node {
    const precision = PRECISIONS[within(FLOATS, dtype)] as number;
    if (dtype === "float64") return g.mul(g.cast(lowBits(this.words(shape), precision), dtype), 2 ** -precision);
    const signed = g.cast(g.and(this.upperBits(shape), -(2 ** (32 - precision))), "float32");
    return g.cast(g.add(g.mul(signed, 2 ** -32), 0.5), dtype);
  }

  /** int64 values from 0 and below `limit`, which is positive. */
  below(shape: Shape, limit: Node): Node {
    return g.binary("fmod", lowBits(this.words(shape), 63), limit);
  }
}

/** Standard normal values from two arrays of uniform ones, by the method of Box and Muller. */
export function normalFrom(first: Node, second: Node): Node {
  const radius = g.unary("sqrt", g.mul(g.unary("log", g.sub(1, first)), -2));
  return g.mul(radius, g.unary("cos", g.mul(second, 2 * Math.PI)));
}

export function dropOut(x: Node, p: number, stream: RandomStream): Node {
  const threshold = Math.min(Math.round((1 - p) * 2 ** 32), 2 ** 32 - 1) - 2 ** 31;
  const isKept = g.lt(stream.upperBits(x.shape), threshold);
  return g.mul(x, g.mul(g.cast(isKept, x.dtype), p < 1 ? 1 / (1 - p) : 0));
}

/** Its first operand is the generator's state, and its second result the next state. */
function drawing<Operands extends Operand[], Settings>(
  name: string,
  kinds: string,
  draw: (stream: RandomStream, operands: Operands, settings: Settings) => Node,
) {
  return operator(name, `t${kinds}`, ([state, ...operands]: [Node, ...Operands], settings: Settings) => {
    const stream = new RandomStream(state);
    return [draw(stream, operands, settings), stream.state];
  });
}

export const rand = drawing("rand", "", (stream, _, [dtype, shape]: DTypeAndShape) => stream.uniform(shape, dtype));

export const randn = drawing("randn", "", (stream, _, [dtype, shape]: DTypeAndShape) => {
  const uniform = () => stream.uniform(shape, widened(dtype));
  return g.cast(normalFrom(uniform(), uniform()), dtype);
});

export const randint = drawing(
  "randint",
  "s",
  (stream, [low, high]: [Operand, Operand], [dtype, shape]: DTypeAndShape) => {
    const first = convert(low, "int64");
    return g.cast(g.add(stream.below(shape, g.sub(convert(high, "int64"), first)), first), dtype);
  },
);

export const dropout = drawing("dropout", "t", (stream, [input]: [Node], p: number) =>
  inWideFloats(input, (x) => dropOut(x, p, stream)),
);

/** The weights of a row, as whole numbers, add up to less than 2 to this power. */
const TOTAL_WEIGHT_BITS = 50;

/** The weights become whole numbers, whose sums are exact, so that no rounding can choose one that is 0. */
function drawWithReplacement(stream: RandomStream, shares: Node, shape: Shape): Node {
  const [axis, count] = [shape.length - 1, dim(shares, -1)];
  const unit = 2 ** (TOTAL_WEIGHT_BITS - Math.ceil(Math.log2(count)));
  const ends = g.alongAxis("cumsum", g.cast(g.mul(shares, unit), "int64"), axis);
  return searchSorted(ends, stream.below(shape, g.max(g.slice(ends, axis, count - 1, 1), 1)));
}

/** A race, in which each category arrives after an exponential wait at the rate of its weight. */
function drawWithoutReplacement(stream: RandomStream, shares: Node, shape: Shape): Node {
  const waits = g.unary("neg", g.unary("log", g.max(stream.uniform(shares.shape, "float32"), 2 ** -25)));
  return g.argSort(g.div(shares, g.cast(waits, shares.dtype)), shape.length - 1, true, shape.at(-1));
}

export const multinomial = drawing(
  "multinomial",
  "t",
  (stream, [input]: [Node], [count, replacement]: [number, boolean]) => {
    within(FLOATS, input.dtype);
    const rank = input.shape.length;
    if (rank < 1 || rank > 2 || dim(input, -1) < (replacement ? 1 : count))
      throw misfit(`a vector or a matrix with at least ${plural(replacement ? 1 : count, "weight")} in a row`, input);
    const weights = wide(input);
    // A share is NaN if its row has a NaN, an infinity or only zeros.
    const shares = g.div(weights, g.reduce("max", weights, [rank - 1], true));
    const isValid = g.and(g.le(0, weights), g.le(0, shares));
    const draw = replacement || count === 1 ? drawWithReplacement : drawWithoutReplacement;
    return requiringAll(
      isValid,
      draw(stream, g.where(isValid, shares, 0), input.shape.with(-1, count)),
      "validWeights",
    );
  },
);
