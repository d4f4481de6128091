import { withoutUndefined } from "../../common/collections.js";
import { usageError } from "../../common/errors.js";
import { checkOptionNames } from "../../common/options.js";
import { listChoices } from "../../common/text.js";
import { describe } from "../array/describe.js";
import type { ModelFormat, ModelSplit } from "../driver.js";
import { CORE_MODES, type NpuOptions } from "../npu-options.js";
import { parseBuckets } from "./buckets.js";

const MOST_THREADS = 1024;
const NPU_OPTIONS = ["coreMode", "cores", "clusters", "layout", "inputDType", "outputDType"] as const;
const CORES = 8;
const CLUSTERS = 2;

export interface LaunchOptions extends NpuOptions {
  /** Gives the model this many CPU threads of its own. By default it shares the process's, one for each core. */
  threads?: number;
  /** Beyond this many unfinished calls, a further one is refused with `QUEUE_FULL`. The default is no limit. */
  maxPending?: number;
  /**
   * For an ONNX model: the sizes that a dynamic dimension is padded to with zeros, such as `{ sequence_length: [32, 128] }`,
   * so that a device compiles few shapes. Outputs with that dimension are cut back.
   */
  buckets?: Readonly<Record<string, readonly number[]>>;
  /** For an ONNX model on a Mesh: what is split over the devices. The default is `batch`. */
  shard?: ModelSplit;
}

/** A checked copy. */
export function parseLaunchOptions(options: LaunchOptions, format: ModelFormat): LaunchOptions {
  checkOptionNames(options, ["threads", "maxPending", "buckets", "shard", ...NPU_OPTIONS]);
  const foreign: (keyof LaunchOptions)[] = format === "mxq" ? ["threads"] : [...NPU_OPTIONS];
  if (format !== "onnx") foreign.push("shard");
  const misplaced = foreign.find((name) => options[name] !== undefined);
  if (misplaced) throw usageError(`a model in ${format} has no option "${misplaced}"`, "Leave it out.");
  return withoutUndefined({
    threads: parseLimit(options.threads, "threads", MOST_THREADS),
    maxPending: parseLimit(options.maxPending, "maxPending", Number.MAX_SAFE_INTEGER),
    buckets: parseBuckets(options.buckets),
    shard: parseKeyword(options.shard, "shard", ["batch", "weights"]),
    ...parseNpuOptions(options),
  });
}

function parseNpuOptions(options: NpuOptions): NpuOptions {
  const cores = parseIndexSet(options.cores, "cores", CORES);
  const clusters = parseIndexSet(options.clusters, "clusters", CLUSTERS);
  const coreMode = parseKeyword(options.coreMode, "coreMode", CORE_MODES) ?? (cores && "single");
  if (cores && coreMode !== "single") {
    throw usageError(`cores cannot be chosen in the core mode ${coreMode}`, "Use single, or leave out cores.");
  }
  if (clusters && coreMode !== "multi" && coreMode !== "global4") {
    throw usageError("clusters can be chosen only in the core modes multi and global4", "Name one of those.");
  }
  const inputDType = parseKeyword(options.inputDType, "inputDType", ["float32", "uint8", "int8"]);
  const outputDType = parseKeyword(options.outputDType, "outputDType", ["float32", "int8"]);
  if (outputDType === "int8" && inputDType !== "int8") {
    throw usageError("int8 outputs need int8 inputs", 'Set inputDType to "int8" too.');
  }
  const layout = parseKeyword(options.layout, "layout", ["hwc", "chw"]);
  return { coreMode, cores, clusters, layout, inputDType, outputDType };
}

function parseKeyword<const T extends string>(value: unknown, name: string, choices: readonly T[]): T | undefined {
  const choice = choices.find((known) => typeof value === "string" && value.trim().toLowerCase() === known);
  if (choice || value === undefined) return choice;
  throw usageError(`there is no ${name} ${describe(value)}`, `Use ${listChoices(choices)}.`);
}

/** In order, and each once. */
function parseIndexSet(value: unknown, name: string, count: number): number[] | undefined {
  if (value === undefined) return undefined;
  const numbers = Array.isArray(value) ? [...new Set(value)] : [];
  if (numbers.length > 0 && numbers.every((number) => Number.isInteger(number) && number >= 0 && number < count))
    return numbers.sort((a, b) => a - b);
  const message = `expected ${name} to be a list of numbers from 0 to ${count - 1}, but got ${describe(value)}`;
  throw usageError(message, "Correct it.");
}

function parseLimit(value: unknown, name: string, most: number): number | undefined {
  const count = value as number | undefined;
  if (count === undefined || (Number.isInteger(count) && count >= 1 && count <= most)) return count;
  throw usageError(
    `expected ${name} to be a whole number from 1 to ${most}, but got ${describe(value)}`,
    "Correct it.",
  );
}
