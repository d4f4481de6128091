import { deepStrictEqual, ok } from "node:assert/strict";
import { Tensor } from "onnxruntime-node";
import { readArray } from "../src/cli/infer/files.js";
import type { HostArray, Model, Tensor as Ours } from "../src/index.js";
import type { Ratio } from "./paired.js";
import { PRETRAINED } from "./pretrained.js";
import { report } from "./report.js";

// What the benchmarks on real models share.

/** As a share of an output's largest value. Only the order of a sum should differ. */
const TOLERANCE = 1e-5;

export type Named<T> = Record<string, T>;
export type Outputs = Named<Pick<HostArray, "data" | "shape">>;

export function mapValues<Name extends string, T, U>(named: Record<Name, T>, change: (value: T) => U): Record<Name, U> {
  return Object.fromEntries(Object.entries<T>(named).map(([name, value]) => [name, change(value)])) as Record<Name, U>;
}

export function onHost(tensors: Named<Ours>): Outputs {
  return mapValues(tensors, (tensor) => ({ data: tensor.dataSync(), shape: tensor.shape }));
}

export function assertSameOutputs(what: string, actual: Outputs, expected: Outputs, tolerance = TOLERANCE): void {
  deepStrictEqual(Object.keys(actual).sort(), Object.keys(expected).sort(), `${what} gives other outputs`);
  for (const [name, { data, shape }] of Object.entries(expected)) {
    deepStrictEqual(actual[name]?.shape, shape, `${what} gives ${name} another shape`);
    const [ours, theirs] = [actual[name]?.data, data] as [Float32Array, Float32Array];
    let [largest, furthest] = [0, 0];
    for (let index = 0; index < theirs.length; index++) {
      largest = Math.max(largest, Math.abs(theirs[index] as number));
      furthest = Math.max(furthest, Math.abs((ours[index] as number) - (theirs[index] as number)));
    }
    ok(furthest < tolerance * largest, `${what} is off by ${furthest} in ${name}, whose values reach ${largest}`);
  }
}

export function savedInputs({ inputs }: Model, folder: string, batch: number): Named<HostArray> {
  return Object.fromEntries(
    inputs.map(({ name }) => [name, readArray(`${PRETRAINED}/${folder}/${batch}/${name}.npy`)]),
  );
}

export function asFeeds(inputs: Named<HostArray>): Named<Tensor> {
  return mapValues(inputs, ({ dtype, data, shape }) => new Tensor(dtype as "float32", data as Float32Array, shape));
}

export function fromFetches(fetches: Named<Tensor>): Outputs {
  return mapValues(fetches, ({ data, dims }) => ({ data: data as Float32Array, shape: dims }));
}

export function reportRatio(measure: string, { median, interval }: Ratio, basis: string, atMost?: number): void {
  const bounds = interval.map((bound) => bound.toFixed(2)).join(" to ");
  report({ measure, value: median, unit: "×", basis: `${basis}; 95% interval ${bounds}`, target: { atMost } });
}
