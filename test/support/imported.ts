import { expect, onTestFinished, vi } from "vitest";
import type { HostArray } from "../../src/compute/array/values.js";
import { Context } from "../../src/compute/device/context.js";
import type { RunOptions, Value } from "../../src/compute/driver.js";
import { readSource } from "../../src/compute/model/source.js";
import { importModel } from "../../src/compute/onnx/import/model.js";
import { Accelerator, Model } from "../../src/index.js";

// The importer works on any device's tensors. On the CPU's it needs no plugin, and can be held against the runtime itself.

const cpu = new Accelerator("cpu:0");

export async function imported(device: Accelerator, source: Uint8Array | string) {
  const { tensors } = Context.of(device).device;
  const compile = vi.spyOn(tensors, "compile");
  compile.mockClear();
  onTestFinished(() => compile.mockRestore());
  const model = await importModel(tensors, await readSource(source, "onnx"));
  return {
    model,
    /** The graphs that have been compiled, since the last model was imported. */
    graphs: () => compile.mock.calls.map(([graph]) => graph),
    run: async (inputs: Value[], options?: RunOptions) =>
      (await model.run(inputs, { toHost: true, ...options })) as HostArray[],
    [Symbol.dispose]: () => model.free(),
  };
}

export async function runNatively(bytes: Uint8Array, inputs: HostArray[]): Promise<HostArray[]> {
  using model = await Model.load(bytes);
  await model.launch(cpu);
  return await model.infer(inputs);
}

/** @param tolerance As a share of the largest value, or of 1. */
export function expectAlike(actual: HostArray[], expected: HostArray[], what = "", tolerance = 1e-5): void {
  const typesOf = (arrays: HostArray[]) => arrays.map(({ dtype, shape }) => `${dtype}[${shape}]`);
  expect(typesOf(actual), what).toEqual(typesOf(expected));
  for (const [index, { data }] of expected.entries()) {
    const [ours, theirs] = [actual[index]?.data, data].map((each) =>
      Float64Array.from(each as Float32Array, Number),
    ) as [Float64Array, Float64Array];
    const largest = theirs.reduce(
      (most, value) => (Number.isFinite(value) ? Math.max(most, Math.abs(value)) : most),
      1,
    );
    const furthest = theirs.reduce(
      (most, value, at) => Math.max(most, Object.is(value, ours[at]) ? 0 : Math.abs(value - (ours[at] as number))),
      0,
    );
    expect(furthest, `${what}, output ${index}`).toBeLessThanOrEqual(tolerance * largest);
  }
}
