import { product, range, sum } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";
import { listChoices } from "../../common/text.js";
import { GENERATIONS, type Generation, type TypeRules } from "./generations.js";

export interface AcceleratorType {
  /** The official name, whichever alias was given. */
  type: string;
  generation: Generation;
  chips: number;
  hosts: number;
  chipsPerHost: number;
  /** The type's usual shape, unless the name spelled out another. */
  topology: number[];
}

/** Three-dimensional slices are built from 4x4x4 cubes; these are the sizes below one cube. */
const PART_CUBES: Record<number, number[]> = { 1: [1, 1, 1], 4: [2, 2, 1], 8: [2, 2, 2], 16: [2, 2, 4], 32: [2, 4, 4] };
const CUBE_SIDE = 4;
const CUBE_CHIPS = CUBE_SIDE ** 3;

/** Reads a name such as `v4-32`, `V5e-16` or `v5p-4x4x8`. */
export function parseAcceleratorType(text: string): AcceleratorType {
  const name = text.trim().toLowerCase();
  const [, prefix = "", size = ""] = name.match(/^([a-z0-9]+)-(\d+(?:x\d+)*)(?:_twisted)?$/) ?? [];
  const generation = GENERATIONS.find(({ types }) => types?.prefixes.includes(prefix));
  const rules = generation?.types;
  if (!generation || !rules) {
    const prefixes = listChoices(GENERATIONS.flatMap(({ types }) => types?.prefixes[0] ?? []));
    throw new ChipmuxError("INVALID_TYPE", `"${text}" is not a TPU type`, `Write ${prefixes}, then a size: v6e-8.`);
  }

  const sides = size.split("x").map(Number);
  const chips = sides.length > 1 ? product(sides) : Number(size) / rules.countPerChip;
  const usual = usualTopology(rules, chips);
  if (!usual || (sides.length > 1 && !isValidTopology(rules, sides, usual))) {
    const nearest = nearestSizes(rules, chips).map((near) => typeName(rules, near));
    throw new ChipmuxError("INVALID_TYPE", `there is no ${name}`, `Try ${listChoices(nearest)}.`);
  }
  const chipsPerHost = chips <= rules.largestSingleHost ? chips : 4;
  const topology = sides.length > 1 ? sides : usual;
  return { type: typeName(rules, chips), generation, chips, hosts: chips / chipsPerHost, chipsPerHost, topology };
}

export function typeName(rules: TypeRules, chips: number): string {
  return `${rules.prefixes[0]}-${chips * rules.countPerChip}`;
}

export function isValidSize(rules: TypeRules, chips: number): boolean {
  if (!Number.isInteger(chips) || chips < rules.smallestChips || chips > rules.mostChips) return false;
  if (rules.axes === 3) return chips in PART_CUBES || chips % CUBE_CHIPS === 0;
  return Number.isInteger(Math.log2(chips)) && chips !== 2 && (chips !== 8 || rules.largestSingleHost === 8);
}

function usualTopology(rules: TypeRules, chips: number): number[] | undefined {
  if (!isValidSize(rules, chips)) return undefined;
  if (rules.axes === 3) return PART_CUBES[chips] ?? mostCompactBox(chips / CUBE_CHIPS).map((side) => side * CUBE_SIDE);
  const shortSide = 2 ** Math.floor(Math.log2(chips) / 2);
  return [shortSide, chips / shortSide];
}

/** The sides a ≤ b ≤ c of this volume with the smallest sum. */
function mostCompactBox(volume: number): number[] {
  let best = [1, 1, volume];
  for (let a = 1; a ** 3 <= volume; a++) {
    for (let b = a; a * b * b <= volume; b++) {
      const box = [a, b, volume / (a * b)];
      if (volume % (a * b) === 0 && sum(box) < sum(best)) best = box;
    }
  }
  return best;
}

function isValidTopology(rules: TypeRules, sides: number[], usual: number[]): boolean {
  if (sides.join() === usual.join()) return true;
  const wholeCubes = sides.every((side, axis) => side % CUBE_SIDE === 0 && side >= (sides[axis - 1] ?? 0));
  return rules.axes === 3 && sides.length === 3 && wholeCubes;
}

/** The valid sizes on either side of `chips`, or that size alone if it is valid. */
function nearestSizes(rules: TypeRules, chips: number): number[] {
  const sizes = range(rules.mostChips + 1).filter((size) => isValidSize(rules, size));
  const neighbours = [sizes.findLast((size) => size <= chips), sizes.find((size) => size >= chips)];
  return [...new Set(neighbours)].filter((size) => size !== undefined);
}
