import { product } from "../../../common/collections.js";
import { type Shape, specOf } from "../../array/shape.js";
import * as g from "../../graph/build.js";
import type { Node } from "../../graph/node.js";

// Random numbers as a hash of their position, so that a graph needs no state and any part of it can be run again.

/** What each run is given: a fresh random number, and the count of the runs before it. */
export const RANDOM_STATE = specOf("uint32", [2]);

const GOLDEN_RATIO = 0x9e3779b9;

/** @param draw Tells apart the draws of one run. With a `seed`, the nth run of a model always draws the same. */
export function randomBits(state: Node, draw: number, shape: Shape, seed: number | undefined): Node {
  const [fresh, runs] = [0, 1].map((index) => g.slice(state, 0, index, 1)) as [Node, Node];
  const seedBits = new Uint32Array(Float32Array.of(seed ?? 0).buffer)[0] as number;
  const key = mix(g.add(seed === undefined ? fresh : g.add(mix(runs), seedBits), Math.imul(draw + 1, GOLDEN_RATIO)));
  const positions = g.cast(g.iota(product(shape)), "uint32");
  return g.reshape(mix(g.binary("xor", mix(g.add(positions, key)), key)), shape);
}

/** The last step of MurmurHash3, after which every bit depends on every other. */
function mix(x: Node): Node {
  const folded = (bits: Node, shift: number) => g.binary("xor", bits, g.div(bits, 2 ** shift));
  return folded(g.mul(folded(g.mul(folded(x, 16), 0x85ebca6b), 13), 0xc2b2ae35), 16);
}
