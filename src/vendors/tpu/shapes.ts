import { groupBy, range } from "../../common/collections.js";
import type { Chip } from "./discover.js";
import type { Generation } from "./generations.js";

const BLOCK_SIZES = [1, 2, 4, 8];

/**
 * libtpu runs only on a rectangle of wired neighbours: aligned runs of 1, 2, 4 or 8 chips in PCI order, which on an
 * 8-chip host makes each four the chips of one bus. Node numbers say nothing about the wiring.
 */
export function validBlocks(chips: Chip[], count: number): Chip[][] {
  if (!BLOCK_SIZES.includes(count)) return [];
  if (count === 1 || BLOCK_SIZES.includes(chips.length)) return alignedRuns(chips, count);
  // A chip has dropped off the bus, which shifts the positions of the rest. Only a complete bus is still certain.
  const buses = groupBy(chips, ({ pci }) => pci.slice(0, pci.lastIndexOf(":")));
  return [...buses.values()].flatMap((bus) => (bus.length === 4 ? alignedRuns(bus, count) : []));
}

function alignedRuns(chips: Chip[], count: number): Chip[][] {
  return range(Math.floor(chips.length / count)).map((run) => chips.slice(run * count, (run + 1) * count));
}

/** Each aligned pair is a column, so that the blocks of `validBlocks` are rectangles. */
export function chipGrid(chips: Chip[]): Chip[][] {
  if (chips.length < 2 || !BLOCK_SIZES.includes(chips.length)) return [];
  const [, rows = 1] = parseSides((chips[0] as Chip).generation.quadBounds) ?? [];
  return range(rows).map((row) => chips.filter(({ index }) => index % rows === row));
}

/** The block's size along each axis, as libtpu's bounds variables write it. */
export function blockBounds(generation: Generation, count: number): string {
  return { 2: generation.pairBounds, 4: generation.quadBounds, 8: "2,4,1" }[count] ?? "1,1,1";
}

/** The numbers in `2,2,1` or `4x4`. */
export function parseSides(text: string | undefined): number[] | undefined {
  const sides = text?.split(/[,x]/i).map((side) => Number(side.trim() || Number.NaN));
  return sides && sides.length > 1 && sides.every((side) => Number.isInteger(side) && side > 0) ? sides : undefined;
}
