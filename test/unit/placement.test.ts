import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { groupBy, range } from "../../src/common/collections.js";
import { place } from "../../src/lease/placement.js";
import type { Chip } from "../../src/vendors/tpu/discover.js";
import { validBlocks } from "../../src/vendors/tpu/shapes.js";

const SIZES = [1, 2, 4, 8];
const chips = range(8).map((n) => ({ id: `tpu:${n}`, pci: `0000:${n < 4 ? "00" : "80"}:0${n}.0`, numaNode: n >> 2 }));
type TestChip = (typeof chips)[number];

const blocksOf = (present: TestChip[], size: number) =>
  (validBlocks(present as unknown as Chip[], size) as unknown as TestChip[][]).map((block) =>
    block.map(({ id }) => id),
  );
const shapes = new Map(SIZES.map((size) => [size, blocksOf(chips, size)]));
const freeBlocks = (free: string[], size: number) =>
  blocksOf(chips, size).filter((block) => block.every((id) => free.includes(id)));
const largestFree = (free: string[]) => SIZES.findLast((size) => freeBlocks(free, size).length > 0) ?? 0;

describe("TPU blocks", () => {
  test("are aligned runs of 1, 2, 4 or 8", () => {
    expect(range(10).map((size) => blocksOf(chips, size).length)).toEqual([0, 8, 4, 0, 2, 0, 0, 0, 1, 0]);
    expect(blocksOf(chips, 2)[1]).toEqual(["tpu:2", "tpu:3"]);
  });

  test("never span the gap that a lost chip leaves", () => {
    fc.assert(
      fc.property(fc.nat(7), fc.constantFrom(2, 4, 8), (lost, size) => {
        const blocks = blocksOf(chips.toSpliced(lost, 1), size);
        expect(blocksOf(chips, size)).toEqual(expect.arrayContaining(blocks));
        expect(blocks.length).toBe(Math.floor(4 / size));
      }),
    );
  });
});

describe("placement", () => {
  test("grants a free valid block whenever there is one, and leaves the largest possible block free", () => {
    fc.assert(
      fc.property(fc.subarray(chips), fc.constantFrom(...SIZES), (free, count) => {
        const ids = free.map(({ id }) => id);
        const options = freeBlocks(ids, count);
        const chosen = place({ count, free, shapes });
        expect(chosen === undefined).toBe(options.length === 0);
        if (!chosen) return;
        const left = (taken: readonly string[]) => largestFree(ids.filter((id) => !taken.includes(id)));
        expect(options).toContainEqual(chosen);
        expect(left(chosen)).toBe(Math.max(...options.map(left)));
      }),
    );
  });

  test("without shapes, spans as few NUMA nodes as it can", () => {
    const devices = fc
      .array(fc.nat(3), { maxLength: 24 })
      .map((nodes) => nodes.map((numaNode, n) => ({ id: `cpu:${n}`, numaNode })));
    fc.assert(
      fc.property(devices, fc.integer({ min: 1, max: 12 }), (free, count) => {
        const chosen = place({ count, free });
        expect(chosen === undefined).toBe(free.length < count);
        if (!chosen) return;
        const sizes = [...groupBy(free, ({ numaNode }) => numaNode).values()]
          .map(({ length }) => length)
          .sort((a, b) => b - a);
        const fewest = sizes.findIndex((_, n) => sizes.slice(0, n + 1).reduce((a, b) => a + b) >= count) + 1;
        const taken = free.filter(({ id }) => chosen.includes(id));
        expect(taken).toHaveLength(count);
        expect(new Set(taken.map(({ numaNode }) => numaNode)).size).toBe(fewest);
      }),
    );
  });

  test("uses preferred devices first", () => {
    const preferred = new Set(["tpu:6", "tpu:7"]);
    expect(place({ count: 2, free: chips, shapes, preferred })).toEqual(["tpu:6", "tpu:7"]);
    expect(place({ count: 3, free: chips, preferred })).toEqual(["tpu:4", "tpu:6", "tpu:7"]);
  });
});
