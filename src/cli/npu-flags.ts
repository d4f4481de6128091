import { splitList } from "../common/text.js";
import type { LaunchOptions } from "../compute/model/model.js";
import { CORE_MODES } from "../compute/npu-options.js";
import type { Values } from "./command.js";
import { parseCount } from "./flag-values.js";

/** The launch options of a `.mxq`. */
export const NPU_FLAGS = {
  "core-mode": {
    value: "MODE",
    offers: CORE_MODES,
    help: "for .mxq: single, multi, global4 or global8 (default: the model's own)",
  },
  cores: { value: "N,...", isList: true, help: "for .mxq: the cores, from 0 to 7, in the mode single" },
  clusters: { value: "N,...", isList: true, help: "for .mxq: the clusters, 0 and 1, in the modes multi and global4" },
  layout: { value: "hwc|chw", help: "for .mxq: the order of the dimensions (default hwc)" },
} as const;

/** `launch` checks them. */
export function npuOptions(values: Values<typeof NPU_FLAGS>): LaunchOptions {
  const numbers = (flag: "cores" | "clusters") =>
    values[flag] === undefined ? undefined : splitList(values[flag]).map((text) => parseCount(text, `--${flag}`, 0));
  const { "core-mode": coreMode, layout } = values;
  return { coreMode, layout, cores: numbers("cores"), clusters: numbers("clusters") } as LaunchOptions;
}
