import { setTimeout } from "node:timers/promises";
import { report } from "./report.js";

const MEBIBYTE = 1024 * 1024;

const SAMPLES = 10;

/**
 * How much resident memory grows from one run of many calls to the next. Each counts with its lowest sample, since V8's
 * young generation comes and goes by tens of megabytes, whereas a leak raises the floor.
 */
export async function reportGrowth(what: string, work: (repeats: number) => unknown, calls = 1_000_000): Promise<void> {
  const floorOfRun = async () => {
    let lowest = Number.POSITIVE_INFINITY;
    for (let sample = 0; sample < SAMPLES; sample++) {
      await work(calls / SAMPLES);
      globalThis.gc?.();
      // The freed pages go back to the kernel on another thread.
      await setTimeout(20);
      lowest = Math.min(lowest, process.memoryUsage.rss() / MEBIBYTE);
    }
    return lowest;
  };
  await floorOfRun();
  const before = await floorOfRun();
  const growth = (await floorOfRun()) - before;
  const basis = `${before.toFixed(0)} MiB resident before`;
  report({
    measure: `growth over ${calls.toLocaleString("en")} ${what}`,
    value: growth,
    unit: "MiB",
    basis,
    target: { atMost: 4 },
  });
}
