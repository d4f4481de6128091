import { deepStrictEqual, notDeepStrictEqual, ok, rejects } from "node:assert";
import { readFile } from "node:fs/promises";
import { range } from "../../common/collections.js";
import { Skipped } from "../../common/conformance.js";
import type { Accelerator } from "../accelerator.js";
import { bytesOf, isFloat } from "../array/dtype.js";
import { newArray } from "../array/memory.js";
import { specOf } from "../array/shape.js";
import type { HostArray } from "../array/values.js";
import type { ModelFormat } from "../driver.js";
import { type LaunchOptions, Model } from "../model/model.js";
import { encodeOnnx } from "../onnx/encode.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";

const MORE_CALLS_THAN_KOFFI_QUEUES = 300;
/** Fewer, since a real model's inputs and outputs may take many megabytes. */
const CALLS_TO_A_NAMED_MODEL = 40;

/** A model to hold a device to. */
export interface Subject {
  format: ModelFormat;
  /** A file that the user has named, or else the bytes of our sample. */
  source?: string | Uint8Array;
  launch?: LaunchOptions;
}

/** Each computes x * x + x on a float32[2,3]. Only Mobilint's compiler can write an mxq. */
const SAMPLES: Partial<Record<ModelFormat, () => Uint8Array>> = {
  onnx: () =>
    encodeOnnx({
      inputs: [{ name: "x", dtype: "float32", shape: [2, 3] }],
      outputs: [{ name: "y", dtype: "float32", shape: [2, 3] }],
      nodes: [
        { op: "Mul", inputs: ["x", "x"], output: "square" },
        { op: "Add", inputs: ["square", "x"], output: "y" },
      ],
    }),
  stablehlo: () =>
    Buffer.from(`func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
      %square = stablehlo.multiply %x, %x : tensor<2x3xf32>
      %y = stablehlo.add %square, %x : tensor<2x3xf32>
      return %y : tensor<2x3xf32>
    }`),
};

/** Transposes, with its input and its output each in a layout of its own, as `jax.export` can ask for. */
const WITH_OWN_LAYOUTS = `func.func @main(%x: tensor<2x3x4xf32> {mhlo.layout_mode = "{0,2,1}"})
    -> (tensor<4x3x2xf32> {mhlo.layout_mode = "{2,0,1}"}) {
  %y = stablehlo.transpose %x, dims = [2, 1, 0] : (tensor<2x3x4xf32>) -> tensor<4x3x2xf32>
  return %y : tensor<4x3x2xf32>
}`;

async function checkOwnLayouts(device: Accelerator): Promise<void> {
  using model = await Model.load(Buffer.from(WITH_OWN_LAYOUTS), { format: "stablehlo" });
  await model.launch(device);
  const input = Float32Array.from(range(24));
  const expected = Float32Array.from(range(4).flatMap((k) => range(3).flatMap((j) => [4 * j + k, 12 + 4 * j + k])));
  deepStrictEqual(dataOf(await model.infer<HostArray>(input)), [expected]);
  using x = device.allocatePinnedMemory([2, 3, 4]);
  using y = device.allocatePinnedMemory([4, 3, 2]);
  x.data.set(input);
  await model.inferPinnedMemory([x], [y]);
  deepStrictEqual(y.data, expected);
  using tensor = device.tensor(input, { shape: [2, 3, 4] });
  await scope(async () => deepStrictEqual((await model.forward([tensor]))[0]?.dataSync(), expected));
}

/** On the sample. */
function checkForward(device: Accelerator, model: Model): Promise<void> {
  const once = (values: number[]) => values.map((x) => x * x + x);
  return scope(async () => {
    const rows = device.tensor(range(12), { shape: [4, 3] });
    const calls = [rows.slice(0, 2), rows.slice(0, 0, 4, 2)].map((view) => model.forward([view]));
    rows.select(0, 2).zero_();
    rows.zero_().dispose();
    const [lastTwo, everyOther] = (await Promise.all(calls)).flat() as [Tensor, Tensor];
    deepStrictEqual(everyOther.flatten().tolist(), once([0, 1, 2, 6, 7, 8]));
    const [twice] = await model.forward([lastTwo], { donate: true });
    deepStrictEqual([twice?.flatten().tolist(), lastTwo.disposed], [once(once([6, 7, 8, 9, 10, 11])), true]);
    deepStrictEqual(dataOf(model.inferSync<HostArray>([device.ones([2, 3]).neg()])), [new Float32Array(6)]);
  });
}

/** One for each format that has a sample. A device with none still gets its rules, so that they show as skipped. */
export function sampleSubjects(formats: readonly ModelFormat[]): Subject[] {
  const subjects = formats.map((format) => ({ format, source: SAMPLES[format]?.() }));
  return subjects.some(({ source }) => source) ? subjects.filter(({ source }) => source) : subjects;
}

/** The same for the same seed. Floats are quarters from -2 to 2, and integers wider than a byte, often indices, 0 or 1. */
function inputsOf(model: Model, seed: number): HostArray[] {
  return model.inputs.map(({ dtype, shape: declared }, input) => {
    const spec = specOf(dtype, declared.map(Math.abs));
    const data = newArray(spec);
    for (let index = 0; index < data.length; index++) {
      const step = ((index % 5) * (input + 1) + 7 * seed) % 17;
      if (data instanceof BigInt64Array || data instanceof BigUint64Array) data[index] = BigInt(step % 2);
      else data[index] = isFloat(dtype) ? step / 4 - 2 : dtype.endsWith("int8") ? step * 7 : step % 2;
    }
    return { data, dtype, shape: spec.shape };
  });
}

const dataOf = (arrays: readonly Pick<HostArray, "data">[]) => arrays.map(({ data }) => data);

/** What a named model should give is not known, so every way of calling it is held to `inferSync`. */
export function modelRules(device: Accelerator, { format, source, launch }: Subject): Record<string, () => unknown> {
  const isNamed = typeof source === "string";
  const subject = isNamed ? source : `a model in ${format}`;
  const present = () => {
    if (source) return source;
    throw new Skipped(`there is no sample in ${format}, so name a model of your own`);
  };
  const withModel = (check: (model: Model) => unknown) => async () => {
    using model = await Model.load(present(), { format });
    await model.launch(device, launch);
    await check(model);
  };
  const expected = (model: Model, seed: number) => {
    const inputs = inputsOf(model, seed);
    if (isNamed) return dataOf(model.inferSync<HostArray>(inputs));
    return inputs.map(({ data }) => (data as Float32Array).map((x) => x * x + x));
  };
  const pin = (model: Model, seed: number) => {
    const inputs = inputsOf(model, seed);
    const allocate = ({ shape, dtype }: HostArray) => device.allocatePinnedMemory(shape, dtype);
    const [x, y] = [inputs.map(allocate), model.inferSync(inputs).map(allocate)];
    const fill = (arrays: HostArray[]) => {
      for (const [index, memory] of x.entries()) bytesOf(memory.data).set(bytesOf((arrays[index] as HostArray).data));
    };
    fill(inputs);
    return { x, y, fill, [Symbol.dispose]: () => [...x, ...y].map((memory) => memory.dispose()) };
  };

  return {
    [`${subject} reports its signature`]: withModel((model) => {
      const { inputs, outputs } = model;
      const results = model.inferSync(inputsOf(model, 0));
      ok(inputs.length > 0 && outputs.length > 0, "it has no inputs or no outputs");
      deepStrictEqual(
        results.map(({ dtype, shape }, index) => [
          dtype,
          shape.map((n, axis) => (outputs[index]?.shape[axis] === -1 ? -1 : n)),
        ]),
        outputs.map(({ dtype, shape }) => [dtype, shape]),
      );
      if (!isNamed)
        deepStrictEqual(
          [...inputs, ...outputs].map(({ dtype, shape }) => `${dtype}[${shape}]`),
          ["float32[2,3]", "float32[2,3]"],
        );
    }),
    [`${subject} reads its pinned input afresh at every call`]: withModel(async (model) => {
      const [first, second] = [expected(model, 1), expected(model, 2)];
      notDeepStrictEqual(first, second, "it gives the same for different inputs");
      using pinned = pin(model, 1);
      const { x, y, fill } = pinned;
      model.inferPinnedMemorySync(x, y);
      deepStrictEqual(dataOf(y), first);
      fill(inputsOf(model, 2));
      await model.inferPinnedMemory(x, y);
      deepStrictEqual(dataOf(y), second);
    }),
    [`concurrent calls to ${subject} each get their own result`]: withModel(async (model) => {
      const seeds = range(isNamed ? CALLS_TO_A_NAMED_MODEL : MORE_CALLS_THAN_KOFFI_QUEUES);
      const results = await Promise.all(seeds.map((seed) => model.infer(inputsOf(model, seed))));
      for (const seed of seeds) deepStrictEqual(dataOf(results[seed] ?? []), expected(model, seed));
      deepStrictEqual(dataOf(model.inferSync<HostArray>(inputsOf(model, 2))), expected(model, 2));
    }),
    [`a call to ${subject} survives an abort before it and disposal during it`]: withModel(async (model) => {
      const wanted = expected(model, 3);
      using pinned = pin(model, 3);
      const { x, y } = pinned;
      await rejects(model.inferPinnedMemory(x, y, { signal: AbortSignal.abort() }), { code: "ABORTED" });
      const call = model.inferPinnedMemory(x, y);
      x[0]?.dispose();
      model.dispose();
      await call;
      deepStrictEqual(dataOf(y), wanted);
    }),
    ...(device.capabilities.tensorDTypes.length > 0 &&
      !isNamed && {
        [`${subject} takes and gives tensors, and reads them as of the call`]: withModel((model) =>
          checkForward(device, model),
        ),
      }),
    ...(format === "stablehlo" &&
      !isNamed && {
        [`${subject} with layouts of its own takes and gives row-major arrays`]: () => checkOwnLayouts(device),
      }),
    async [`${isNamed ? `a damaged copy of ${source}` : `a damaged model in ${format}`} is refused`]() {
      const bytes = isNamed ? await readFile(source) : new Uint8Array(present() as Uint8Array);
      // The middle of a real model is its weights, which no runtime checks.
      bytes.fill(0xff, isNamed ? 0 : bytes.length >> 2, bytes.length >> 1);
      await rejects(async () => (await Model.load(bytes, { format })).launch(device, launch), { code: "BAD_MODEL" });
    },
  };
}
