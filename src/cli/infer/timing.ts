import { createHistogram } from "node:perf_hooks";
import { range } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";
import type { Accelerator } from "../../compute/accelerator.js";
import { newArray } from "../../compute/array/memory.js";
import { specOf } from "../../compute/array/shape.js";
import type { HostArray, ValueInfo } from "../../compute/array/values.js";
import type { Model } from "../../compute/model/model.js";
import type { PinnedMemory } from "../../compute/pinned/memory.js";
import { ProgressBar } from "../progress.js";
import { withSizes } from "./dimensions.js";

const WARM_UP_MS = 200;

export interface TimingPlan {
  /** It ends at whichever of these two comes first. */
  runs: number;
  durationMs: number;
  concurrency: number;
}

export interface Timing {
  runs: number;
  concurrency: number;
  /** False for a model that cannot run in pinned memory. */
  pinned: boolean;
  perSecond: number;
  latencyMs: Record<"min" | "p50" | "p90" | "p99" | "max" | "mean", number>;
}

/** Random floats, and zeros for integers, which are often indices. */
export function madeUpInputs(inputs: readonly ValueInfo[], dims: string | undefined): Record<string, HostArray> {
  const entries = withSizes(inputs, dims, "Give .npy inputs.").map(({ name, dtype, shape }) => {
    const data = newArray(specOf(dtype, shape));
    if (dtype === "float32" || dtype === "float64")
      for (let index = 0; index < data.length; index++) data[index] = Math.random();
    return [name, { data, dtype, shape }];
  });
  return Object.fromEntries(entries);
}

/** @param outputs What one run on `inputs` has given. */
export async function timeModel(
  device: Accelerator,
  model: Model,
  inputs: Record<string, HostArray>,
  outputs: readonly HostArray[],
  { runs, durationMs, concurrency }: TimingPlan,
): Promise<Timing> {
  const inPlace = pinnedCallers(device, model, inputs, outputs, concurrency);
  const pinned = inPlace !== undefined;
  const callers = inPlace ?? range(concurrency).map(() => () => model.infer(inputs));

  await measure(callers, { runs, durationMs: Math.min(WARM_UP_MS, durationMs) });
  using bar = new ProgressBar();
  const { histogram, elapsedMs } = await measure(callers, { runs, durationMs }, bar);
  const inMs = (nanoseconds: number) => Math.round(Math.min(nanoseconds, histogram.max)) / 1e6;
  const [p50, p90, p99] = [50, 90, 99].map((rank) => inMs(histogram.percentile(rank))) as [number, number, number];
  const latencyMs = { min: inMs(histogram.min), p50, p90, p99, max: inMs(histogram.max), mean: inMs(histogram.mean) };
  return { runs: histogram.count, concurrency, pinned, perSecond: (1000 * histogram.count) / elapsedMs, latencyMs };
}

/** Undefined if pinned memory cannot hold the model's values, or the device cannot run it there. */
function pinnedCallers(
  device: Accelerator,
  model: Model,
  inputs: Record<string, HostArray>,
  outputs: readonly HostArray[],
  concurrency: number,
): (() => unknown)[] | undefined {
  if ([...model.inputs, ...model.outputs].some(({ container, optional }) => container || optional)) return undefined;
  const pin = ({ data, dtype, shape }: HostArray) => {
    const memory = device.allocatePinnedMemory(shape, dtype);
    memory.set(data);
    return memory;
  };
  try {
    const pinned = Object.entries(inputs).map(([name, array]) => [name, pin(array)] as const);
    const byName = Object.fromEntries(pinned);
    // A list is the faster form, but cannot override a default.
    const pinnedInputs =
      pinned.length > model.inputs.length ? byName : model.inputs.map(({ name }) => byName[name] as PinnedMemory);
    return range(concurrency).map((caller) => {
      const own = outputs.map(pin);
      if (caller === 0) model.inferPinnedMemorySync(pinnedInputs, own);
      return concurrency > 1
        ? () => model.inferPinnedMemory(pinnedInputs, own)
        : () => model.inferPinnedMemorySync(pinnedInputs, own);
    });
  } catch (error) {
    if (error instanceof ChipmuxError && ["UNSUPPORTED", "INVALID_SIZE"].includes(error.code)) return undefined;
    throw error;
  }
}

async function measure(
  callers: (() => unknown)[],
  { runs, durationMs }: Omit<TimingPlan, "concurrency">,
  bar?: ProgressBar,
) {
  const histogram = createHistogram();
  const begin = performance.now();
  let started = 0;
  const keepCalling = async (call: () => unknown) => {
    for (let now = begin; started < runs && (started === 0 || now - begin < durationMs); ) {
      started++;
      const before = performance.now();
      const pending = call();
      if (pending) await pending;
      now = performance.now();
      histogram.record(Math.max(1, Math.round((now - before) * 1e6)));
      bar?.update(now, Math.max(started / runs, (now - begin) / durationMs));
    }
  };
  await Promise.all(callers.map(keepCalling));
  return { histogram, elapsedMs: performance.now() - begin };
}
