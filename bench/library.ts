import { importModule, packagePath } from "../src/common/package.js";
import type * as Library from "../src/index.js";
import { median, report } from "./measure.js";

/** The build, as users get it. */
export const chipmux: typeof Library = await importModule(packagePath("dist/index.js"));

const MEBIBYTE = 1024 * 1024;

/**
 * How much resident memory grows over many calls.
 * Of three such runs it takes the middle one, since a leak shows in each and a resizing of the heap does not.
 */
export async function reportGrowth(what: string, work: (repeats: number) => unknown, calls = 1_000_000): Promise<void> {
  const resident = async (repeats: number) => {
    await work(repeats);
    globalThis.gc?.();
    return process.memoryUsage.rss() / MEBIBYTE;
  };
  const sizes = [await resident(calls / 10), await resident(calls), await resident(calls), await resident(calls)];
  const growth = median(sizes.slice(1).map((size, run) => size - (sizes[run] as number)));
  const basis = `${sizes[0]?.toFixed(0)} MiB resident before`;
  report({
    measure: `growth over ${calls.toLocaleString("en")} ${what}`,
    value: growth,
    unit: "MiB",
    basis,
    target: { atMost: 4 },
  });
}
