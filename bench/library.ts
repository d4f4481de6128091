import { importModule, packagePath } from "../src/common/package.js";
import type * as Library from "../src/index.js";
import { report } from "./measure.js";

/** The build, as users get it. */
export const chipmux: typeof Library = await importModule(packagePath("dist/index.js"));

const MEBIBYTE = 1024 * 1024;

/** How much resident memory grows over many calls, once as many have let the heap reach its size. */
export async function reportGrowth(what: string, work: (repeats: number) => unknown, calls = 1_000_000): Promise<void> {
  const resident = async (repeats: number) => {
    await work(repeats);
    globalThis.gc?.();
    return process.memoryUsage.rss() / MEBIBYTE;
  };
  const before = await resident(calls);
  const after = await resident(calls);
  const basis = `${before.toFixed(0)} MiB resident before`;
  report({
    measure: `growth over ${calls.toLocaleString("en")} ${what}`,
    value: after - before,
    unit: "MiB",
    basis,
    target: { atMost: 4 },
  });
}
