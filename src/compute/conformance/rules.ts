import { deepStrictEqual, ok, strictEqual, throws } from "node:assert";
import { range } from "../../common/collections.js";
import { type ConformanceResult, checkRules } from "../../common/conformance.js";
import { koffi } from "../../host/native.js";
import { Accelerator } from "../accelerator.js";
import { bytesOf } from "../array/dtype.js";
import { HOST_DEVICE } from "../drivers/host-device.js";
import { type LaunchOptions, Model } from "../model/model.js";
import { jit } from "../tensor/jit.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { edgeRules } from "./edges.js";
import { modelRules, type Subject, sampleSubjects } from "./models.js";
import { assertClose, checkOperators, valuesOf } from "./operators.js";

type Rules = Record<string, () => unknown>;

const SMALLEST_PAGE = 4096n;

export interface CheckOptions {
  /** A model's file, for the rules about models to run on too. A `.mxq` has to be named, as there is no sample. */
  model?: string;
  /** How to launch that model. */
  launch?: LaunchOptions;
  onResult?: (result: ConformanceResult) => void;
}

/** Holds a device to what every driver must do, in each thing that it says it can. The CPU is the reference. */
export async function checkAccelerator(
  device: Accelerator,
  { model, launch, onResult }: CheckOptions = {},
): Promise<ConformanceResult[]> {
  using reference = new Accelerator(HOST_DEVICE);
  const { modelFormats, tensorDTypes } = device.capabilities;
  const samples = sampleSubjects(modelFormats);
  const subjects =
    model === undefined
      ? samples
      : [...samples.filter(({ source }) => source), await namedSubject(device, model, launch)];
  const rules: Rules = Object.assign(
    pinnedRules(device),
    ...subjects.map((subject) => modelRules(device, subject)),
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

/** A model that cannot be launched as asked is the caller's mistake, and no broken rule. */
async function namedSubject(device: Accelerator, source: string, launch?: LaunchOptions): Promise<Subject> {
  using model = await Model.load(source);
  await model.launch(device, launch);
  return { format: model.format, source, launch };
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
    "a seed gives the reference's random numbers, eager and traced": () =>
      scope(() => {
        const earlier = device.getRngState();
        const drawOn = (on: Accelerator) => [on.rand([700]), on.randn([5]), on.randint(-5, 1000, [5])];
        using traced = jit(() => drawOn(device));
        for (const each of [device, reference]) each.manualSeed(7);
        const [actual, expected] = [
          [...drawOn(device), ...traced(), ...traced()],
          range(3).flatMap(() => drawOn(reference)),
        ];
        device.setRngState(earlier);
        for (const [index, drawn] of actual.entries())
          assertClose(valuesOf(drawn), valuesOf(expected[index] as Tensor));
      }),
    ...edgeRules(device),
  };
  for (const dtype of device.capabilities.tensorDTypes) {
    rules[`the operators on ${dtype}, eager and traced, agree with the reference`] = () =>
      checkOperators(device, reference, dtype);
  }
  return rules;
}
