import { deepStrictEqual, ok, rejects, strictEqual, throws } from "node:assert";
import { range } from "../../common/collections.js";
import { type ConformanceResult, checkRules } from "../../common/conformance.js";
import { koffi } from "../../host/native.js";
import { Accelerator } from "../accelerator.js";
import type { ModelFormat } from "../driver.js";
import { HOST_DEVICE } from "../drivers/host-device.js";
import { encodeOnnx } from "../drivers/ort/onnx.js";
import { bytesOf } from "../dtype.js";
import { Model } from "../model/model.js";
import { jit } from "../tensor/jit.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { assertClose, checkOperators, valuesOf } from "./operators.js";

type Rules = Record<string, () => unknown>;

const SMALLEST_PAGE = 4096n;
const MORE_CALLS_THAN_KOFFI_QUEUES = 300;

/** Each computes x * x + x on a float32[2,3]. */
const SAMPLE_MODELS: Partial<Record<ModelFormat, () => Uint8Array>> = {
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

/** Holds a device to what every driver must do, in each thing that it says it can. The CPU is the reference. */
export async function checkAccelerator(
  device: Accelerator,
  { onResult }: { onResult?: (result: ConformanceResult) => void } = {},
): Promise<ConformanceResult[]> {
  using reference = new Accelerator(HOST_DEVICE);
  const { modelFormats, tensorDTypes } = device.capabilities;
  const rules: Rules = Object.assign(
    pinnedRules(device),
    ...modelFormats.map((format) => modelRules(device, format)),
    tensorDTypes.length > 0 ? tensorRules(device, reference) : {},
  );
  return await checkRules(rules, (check) => check(), onResult);
}

function pinnedRules(device: Accelerator): Rules {
  return {
    "pinned memory is page-aligned and zeroed, in float32, uint8 and every other dtype that it lists"() {
      for (const dtype of new Set(["float32", "uint8", ...device.capabilities.pinnedDTypes] as const)) {
        using memory = device.allocatePinnedMemory([4, 6], dtype);
        strictEqual(koffi().address(memory.data) % SMALLEST_PAGE, 0n);
        ok(bytesOf(memory.data).every((byte) => byte === 0));
      }
    },
    "a typed array is empty once its pinned memory is disposed of"() {
      const memory = device.allocatePinnedMemory([1024], "float32");
      const stale = memory.data.subarray(8);
      memory.dispose();
      strictEqual(stale.length, 0);
    },
  };
}

function modelRules(device: Accelerator, format: ModelFormat): Rules {
  const bytes = SAMPLE_MODELS[format]?.();
  if (!bytes) return {};
  const inputOf = (first: number) => Float32Array.from(range(6), (index) => first + index);
  const outputOf = (first: number) => inputOf(first).map((x) => x * x + x);
  const withModel = (check: (model: Model) => unknown) => async () => {
    using model = await Model.load(bytes, { format });
    await model.launch(device);
    await check(model);
  };
  const pinnedPair = (first: number) => {
    const [x, y] = range(2).map(() => device.allocatePinnedMemory([2, 3], "float32"));
    x?.data.set(inputOf(first));
    return [x, y] as [NonNullable<typeof x>, NonNullable<typeof y>];
  };

  return {
    [`a model in ${format} reports its signature`]: withModel(({ inputs, outputs }) => {
      for (const { dtype, shape } of [...inputs, ...outputs]) deepStrictEqual([dtype, shape], ["float32", [2, 3]]);
      deepStrictEqual([inputs.length, outputs.length], [1, 1]);
    }),
    [`a model in ${format} reads its pinned input afresh at every call`]: withModel(async (model) => {
      const [x, y] = pinnedPair(1);
      model.inferPinnedMemorySync([x], [y]);
      deepStrictEqual(y.data, outputOf(1));
      x.data.set(inputOf(-4));
      await model.inferPinnedMemory([x], [y]);
      deepStrictEqual(y.data, outputOf(-4));
    }),
    [`concurrent calls to a model in ${format} each get their own result`]: withModel(async (model) => {
      const firsts = range(MORE_CALLS_THAN_KOFFI_QUEUES);
      const results = await Promise.all(firsts.map((first) => model.infer([inputOf(first)])));
      deepStrictEqual(
        results.map(([y]) => y?.data),
        firsts.map(outputOf),
      );
      deepStrictEqual(model.inferSync([inputOf(2)])[0]?.data, outputOf(2));
    }),
    [`a call to a model in ${format} survives an abort before it and disposal during it`]: withModel(async (model) => {
      const [x, y] = pinnedPair(3);
      await rejects(model.inferPinnedMemory([x], [y], { signal: AbortSignal.abort() }), { code: "ABORTED" });
      const call = model.inferPinnedMemory([x], [y]);
      x.dispose();
      model.dispose();
      await call;
      deepStrictEqual(y.data, outputOf(3));
    }),
    async [`a damaged model in ${format} is refused`]() {
      const damaged = bytes.map((byte, index) => (index > bytes.length / 4 && index < bytes.length / 2 ? 0xff : byte));
      await rejects(async () => (await Model.load(damaged, { format })).launch(device), { code: "BAD_MODEL" });
    },
  };
}

function tensorRules(device: Accelerator, reference: Accelerator): Rules {
  const matrix = () => device.tensor([1, -2, 3, 4, 0.5, -6], { shape: [2, 3] });
  const expectFloats = (tensor: Tensor, shape: number[], elements: number[]) =>
    assertClose(valuesOf(tensor), { dtype: "float32", shape, elements });
  const rules: Rules = {
    "known sums come out right": () =>
      scope(() => {
        expectFloats(matrix().mul(2).add(1).sum(-1), [2], [7, 0]);
        expectFloats(matrix().abs().log().exp().amax(0), [3], [4, 2, 6]);
        expectFloats(jit((x) => x.cumsum(1).sub(x))(matrix()), [2, 3], [0, 1, -1, 0, 4, 4.5]);
        expectFloats(device.arange(1, 7, 2).div(2), [3], [0.5, 1.5, 2.5]);
      }),
    "every dtype comes back as it went, and crosses to the reference and back": () =>
      scope(() => {
        for (const dtype of device.capabilities.tensorDTypes) {
          const original = reference.tensor([0, 1, 100, 1], { shape: [2, 2], dtype });
          deepStrictEqual(original.to(device).to(reference).dataSync(), original.dataSync());
        }
      }),
    "a view sees later writes, and outlives the tensor that it was taken from": () =>
      scope(() => {
        const x = matrix();
        const row = x.select(0, 1);
        expectFloats(row.neg(), [3], [-4, -0.5, 6]);
        x.mul_(2).dispose();
        expectFloats(row.neg(), [3], [-8, -1, 12]);
      }),
    "a read gives the values as of its call": () =>
      scope(async () => {
        const x = matrix();
        const read = x.data();
        x.zero_().dispose();
        deepStrictEqual(await read, Float32Array.of(1, -2, 3, 4, 0.5, -6));
        await device.synchronize();
      }),
    "empty and 0-d tensors work": () =>
      scope(() => {
        expectFloats(device.empty([0, 2]).exp().sum(0), [2], [0, 0]);
        expectFloats(device.empty([0]).resize_(2).add(device.tensor(3)), [2], [3, 3]);
      }),
    "a tensor too large for any device is refused": () =>
      throws(() => device.ones([2 ** 20, 2 ** 20]).dataSync(), { code: "OUT_OF_MEMORY" }),
  };
  for (const dtype of device.capabilities.tensorDTypes) {
    rules[`every operator on ${dtype}, eager and traced, agrees with the reference or is refused`] = () =>
      checkOperators(device, reference, dtype);
  }
  return rules;
}
