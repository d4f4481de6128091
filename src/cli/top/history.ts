import type { Device } from "../../inventory/types.js";

/** More than any terminal has room for. */
const MOST_SAMPLES = 256;
const BARS = "▁▂▃▄▅▆▇█";
const UNKNOWN = "·";

const SHARES = {
  utilization: ({ readings }: Device) => readings.utilization,
  memory: ({ readings: { memoryUsedBytes }, memoryTotalBytes }: Device) =>
    memoryUsedBytes === undefined || !memoryTotalBytes ? undefined : memoryUsedBytes / memoryTotalBytes,
};

export type Series = keyof typeof SHARES;

/** Each device's recent readings, as bars. */
export class History {
  #bars = new Map<string, Record<Series, string[]>>();

  add(devices: readonly Device[]): void {
    const extended = (device: Device, series: Series) => {
      const earlier = this.#bars.get(device.id)?.[series] ?? [];
      return [...earlier.slice(1 - MOST_SAMPLES), barOf(SHARES[series](device))];
    };
    this.#bars = new Map(
      devices.map((device) => [
        device.id,
        { utilization: extended(device, "utilization"), memory: extended(device, "memory") },
      ]),
    );
  }

  /** The latest `width` samples, with the newest on the right. Undefined if none of them is known. */
  graph(id: string, series: Series, width: number): string | undefined {
    const bars = this.#bars.get(id)?.[series].slice(-width) ?? [];
    return bars.every((bar) => bar === UNKNOWN) ? undefined : bars.join("").padStart(width);
  }
}

/** Only 0 gets the lowest bar, so that a trickle of work can be told from none. */
function barOf(share: number | undefined): string {
  return share === undefined ? UNKNOWN : BARS.charAt(Math.ceil(Math.min(1, share) * (BARS.length - 1)));
}
