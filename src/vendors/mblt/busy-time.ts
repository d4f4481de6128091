import { range, sum } from "../../common/collections.js";

/** Two clusters of five slots. The first of each is the cluster's global core, which does not count. */
export const SLOTS = 10;
export const ENTRIES_PER_SLOT = 128;
export const ENTRY_BYTES = 24;

const LOCAL_CORE_SLOTS = range(SLOTS).filter((slot) => slot % 5 !== 0);
const WINDOW_US = 1_000_000;

/**
 * Turns the driver's ring of recent runs on each core into each process's share of the chip over the last second.
 * @param heads The position of the newest entry in each slot.
 * @param nowUs The time on `CLOCK_MONOTONIC`.
 */
export function busyShares(rings: Buffer, heads: readonly number[], nowUs: number): Map<number, number> {
  const busyUs = new Map<number, number>();
  const windowStart = nowUs - WINDOW_US;
  const windows = LOCAL_CORE_SLOTS.map((slot) => {
    const runs = newestFirst(rings, slot, heads[slot] ?? 0);
    for (const { begin, end, pid } of runs) {
      // An end earlier than its beginning is left from the entry's last use: this run is still going.
      const busy = (end < begin ? nowUs : end) - Math.max(begin, windowStart);
      if (begin > 0 && busy > 0) busyUs.set(pid, (busyUs.get(pid) ?? 0) + busy);
      if (begin < windowStart) return WINDOW_US;
    }
    // The ring has wrapped within the second, so it covers less than that.
    return nowUs - (runs.at(-1)?.begin ?? windowStart);
  });
  return new Map([...busyUs].map(([pid, busy]) => [pid, busy / sum(windows)]));
}

function newestFirst(rings: Buffer, slot: number, head: number) {
  const entry = (position: number) => {
    const offset = (slot * ENTRIES_PER_SLOT + (position & (ENTRIES_PER_SLOT - 1))) * ENTRY_BYTES;
    return {
      begin: Number(rings.readBigInt64LE(offset)),
      end: Number(rings.readBigInt64LE(offset + 8)),
      pid: rings.readInt32LE(offset + 16),
    };
  };
  // The driver may have moved the head on before writing there.
  const newest = entry(head).begin < entry(head - 1).begin ? head - 1 : head;
  return range(ENTRIES_PER_SLOT).map((age) => entry(newest - age));
}
