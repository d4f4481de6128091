import { formatShape } from "../array/describe.js";
import type { Shape } from "../array/shape.js";
import { misfit, wide } from "../graph/axes.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { FLOATS, within } from "./operand.js";
import { type Operator, operator } from "./operator.js";

/** The settings of a layer, and which of its operands are given. */
export class LayerCall<Settings extends object> {
  readonly settings: Settings;
  readonly isGiven: readonly boolean[];

  constructor(settings: Settings, isGiven: readonly boolean[]) {
    this.settings = settings;
    this.isGiven = isGiven;
  }

  /** Its part of the key under which the operator's plan is kept. */
  toString(): string {
    let key = String(this.isGiven);
    for (const [name, value] of Object.entries(this.settings)) key += ` ${name} ${exactText(value)}`;
    return key;
  }
}

/** `String` alone writes -0 as 0, and can write a large number as it does a different bigint. */
function exactText(value: unknown): string {
  return Object.is(value, -0) ? "-0" : typeof value === "bigint" ? `${value}n` : String(value);
}

export type Layer<Settings extends object> = Operator<LayerCall<Settings>>;

/** An operator on tensors of which some may be absent, as a bias may. Its settings are plain values and lists, by name. */
export function layer<Operands extends (Node | undefined)[], Settings extends object = object>(
  name: string,
  lower: (operands: Operands, settings: Settings) => Node | Node[],
): Layer<Settings> {
  return operator(name, "t", (given: Node[], { settings, isGiven }: LayerCall<Settings>) => {
    const rest = [...given];
    return lower(isGiven.map((isThere) => (isThere ? rest.shift() : undefined)) as Operands, settings);
  });
}

/** Computes in the dtype that arithmetic is done in, and rounds once. */
export function inWideFloats(x: Node, compute: (x: Node) => Node): Node {
  within(FLOATS, x.dtype);
  return g.cast(compute(wide(x)), x.dtype);
}

/** For an input of [batch, channels, ...space], which may also come without its batch. */
export function batched(x: Node, spaceRank: number, compute: (x: Node) => Node): Node {
  const rank = x.shape.length;
  if (rank !== spaceRank + 1 && rank !== spaceRank + 2)
    throw misfit(`an input of ${spaceRank + 2} dimensions, or ${spaceRank + 1} without the batch`, x);
  if (x.shape.slice(-spaceRank).includes(0)) throw misfit("an input with elements along each axis of space", x);
  if (rank === spaceRank + 2) return compute(x);
  const result = compute(g.reshape(x, [1, ...x.shape]));
  return g.reshape(result, result.shape.slice(1));
}

/** Throws unless `x` broadcasts to `shape` without making it larger. */
export function expectWithin(x: Node, shape: Shape, what: string): Node {
  const fits = x.shape.every((size, axis) => size === 1 || size === shape.at(axis - x.shape.length));
  if (fits && x.shape.length <= shape.length) return x;
  throw misfit(`${what} that broadcasts to ${formatShape(shape)}`, x);
}
