import { expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { busyShares, ENTRIES_PER_SLOT, ENTRY_BYTES, SLOTS } from "../../src/vendors/mblt/busy-time.js";

const NOW_MS = 10_000;
type Run = [slot: number, position: number, beginMs: number, endMs: number, pid: number];

function shares(runs: Run[], heads: Record<number, number> = {}): Record<number, number> {
  const rings = Buffer.alloc(SLOTS * ENTRIES_PER_SLOT * ENTRY_BYTES);
  for (const [slot, position, beginMs, endMs, pid] of runs) {
    const offset = (slot * ENTRIES_PER_SLOT + position) * ENTRY_BYTES;
    rings.writeBigInt64LE(BigInt(beginMs * 1000), offset);
    rings.writeBigInt64LE(BigInt(endMs * 1000), offset + 8);
    rings.writeInt32LE(pid, offset + 16);
  }
  return Object.fromEntries(
    busyShares(
      rings,
      range(SLOTS).map((slot) => heads[slot] ?? 0),
      NOW_MS * 1000,
    ),
  );
}

test("an idle chip has no users, and the global cores do not count", () => {
  expect(
    shares([
      [0, 0, 9000, 10_000, 7],
      [5, 0, 9000, 10_000, 7],
    ]),
  ).toEqual({});
});

test("a run is clipped to the last second, and one with no end is still going", () => {
  expect(
    shares(
      [
        [1, 0, 8000, 9400, 7],
        [1, 1, 9800, 0, 8],
      ],
      { 1: 1 },
    ),
  ).toEqual({ 7: 0.4 / 8, 8: 0.2 / 8 });
});

test("the ring wraps, and the head may be one ahead of the newest entry", () => {
  expect(
    shares(
      [
        [2, 127, 9500, 9600, 7],
        [2, 0, 9700, 9800, 7],
        [2, 1, 100, 200, 9],
      ],
      { 2: 1 },
    ),
  ).toEqual({ 7: 0.2 / 8 });
});

test("a ring that has filled within the second is measured over the time that it covers", () => {
  const runs = range(128).map((n): Run => [1, n, NOW_MS - 256 + n * 2, NOW_MS - 255 + n * 2, 7]);
  expect(shares(runs, { 1: 127 })).toEqual({ 7: 128 / 7256 });
});
