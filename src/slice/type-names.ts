import { range } from "../common/collections.js";
import { isValidSize } from "../vendors/tpu/accelerator-type.js";
import { GENERATIONS } from "../vendors/tpu/generations.js";

/** The TPU types whose number of chips is a power of two, under their official names and their generations' names. */
export function usualTypes(): { name: string; chips: number }[] {
  return GENERATIONS.flatMap(({ name: generation, types: rules }) => {
    if (!rules) return [];
    const sizes = range(Math.floor(Math.log2(rules.mostChips)) + 1)
      .map((power) => 2 ** power)
      .filter((chips) => isValidSize(rules, chips));
    const prefixes = rules.prefixes.filter((prefix, index) => index === 0 || prefix === generation);
    return prefixes.flatMap((prefix) =>
      sizes.map((chips) => ({ name: `${prefix}-${chips * rules.countPerChip}`, chips })),
    );
  });
}
