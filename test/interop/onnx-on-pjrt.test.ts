import { mkdtempSync } from "node:fs";
import { open } from "node:fs/promises";
import { describe, expect, test } from "vitest";
import { writeArray } from "../../src/cli/infer/files.js";
import { sum } from "../../src/common/collections.js";
import { Plugin } from "../../src/compute/drivers/pjrt/api/plugin.js";
import type { Cell } from "../../src/compute/drivers/pjrt/cell.js";
import type { View } from "../../src/compute/tensor/view.js";
import {
  Accelerator,
  ChipmuxError,
  type DType,
  type HostArray,
  Model,
  type ModelInput,
  Tensor,
} from "../../src/index.js";
import { expectCacheInPlace } from "../support/cached-attention.js";
import { expectError } from "../support/errors.js";
import { CHIPMUX, installation, simulate } from "../support/host.js";
import { launch } from "../support/models.js";
import { CONTROL_MODELS, expectControl } from "../support/onnx-control.js";
import {
  attribute,
  attributes,
  declare,
  externalWeight,
  model,
  node,
  type Part,
  rawBytes,
  weight,
} from "../support/onnx-parts.js";
import { expectRule, RULES } from "../support/onnx-rules.js";
import { type Case, decode, type Encoded, matches, readCases, type Value } from "./onnx-cases.js";
import { AS_THE_RUNTIME, type Cause, OPEN, RANDOM, REFUSED } from "./onnx-on-pjrt-failures.js";
import { offline, PROGRAM_CACHE, xlaCpu } from "./peers.js";

const env = { CHIPMUX_PJRT_PLUGIN: xlaCpu(), CHIPMUX_CACHE_DIR: PROGRAM_CACHE };
const [device, cpu] = [new Accelerator("pjrt:0", { env }), new Accelerator("cpu:0")];

async function launched(source: string | Part, on = device): Promise<Model> {
  const loaded = await Model.load(source);
  await loaded.launch(on);
  return loaded;
}

async function run({ path, inputs }: Case, on: Accelerator): Promise<Value[]> {
  using loaded = await launched(path, on);
  return (await loaded.infer(
    loaded.inputs.map(({ name }) => decode(inputs[name] as Encoded)) as ModelInput[],
  )) as Value[];
}

/** `passes`, `listed` if it fails as its cause says, or else what is wrong. */
async function outcomeOf(each: Case, edition: string): Promise<string> {
  const isAmong = (causes: Cause[] = []) => causes.some(({ cases }) => cases.test(each.name));
  const typesOf = (values: Value[]) => (values as HostArray[]).map(({ dtype, shape }) => `${dtype}[${shape}]`).join();
  try {
    const [actual, expected] = [await run(each, device), each.outputs.map(decode)];
    if (RANDOM.test(each.name)) return typesOf(actual) === typesOf(expected) ? "listed" : "another type";
    if (matches(actual, expected)) return "passes";
    if (isAmong(OPEN[edition]) && typesOf(actual) === typesOf(expected)) return "listed";
    return isAmong(AS_THE_RUNTIME[edition]) && matches(actual, await run(each, cpu)) ? "listed" : "a wrong value";
  } catch (error) {
    if (!(error instanceof ChipmuxError)) throw error;
    return error.code === "UNSUPPORTED" && error.message.startsWith("cannot load") && isAmong(REFUSED)
      ? "listed"
      : error.message;
  }
}

test.each([
  ["1.21", 1678, 1594, () => readCases("compute", "onnx_cases")],
  ["1.24", 2228, 2042, () => readCases("onnx-newest", "onnx_newest_cases", mkdtempSync(`${installation}/cases-`))],
])(
  "of ONNX %s's %i node cases, %i pass and the rest are listed",
  { timeout: 900_000 },
  async (edition, count, passing, read) => {
    const outcomes = new Map<string, string>();
    for (const each of read()) outcomes.set(each.name, await outcomeOf(each, edition));
    expect([...outcomes].filter(([, outcome]) => outcome !== "passes" && outcome !== "listed")).toEqual([]);
    expect([outcomes.size, [...outcomes.values()].filter((outcome) => outcome === "passes").length]).toEqual([
      count,
      passing,
    ]);
  },
);

test.each(Object.keys(RULES))("%s follows ONNX Runtime", (name) => expectRule(device, name, 12));

test.each(Object.keys(CONTROL_MODELS))("%s", (name) => expectControl(device, name));

test("attention adds to a donated cache in place", () =>
  expectCacheInPlace(device, (tensor) => {
    tensor.dataSync();
    const [buffer] = ((Tensor.unwrap(tensor) as View).buffer() as Cell).buffers;
    return Plugin.start(xlaCpu()).call("Buffer_UnsafePointer", { buffer }).pointer("buffer_pointer");
  }));

test("an index out of range fails the call, where XLA would read the nearest element", async () => {
  const inputs = [declare("x", "float32", [3]), declare("at", "int64", ["n"])];
  using lookUp = await launched(
    model({ inputs, nodes: [node("y = Gather x at")], outputs: [declare("y", "float32")] }),
  );
  const read = (...indices: bigint[]) => lookUp.forward([Float32Array.of(1, 2, 3), BigInt64Array.from(indices)]);
  for (const index of [3n, -4n, 2n ** 32n])
    await expectError(() => read(0n, index), "COMPUTE_FAILED", /index is out of range/);
  expect([(await read(-1n, 0n))[0]?.tolist(), (await read())[0]?.shape]).toEqual([[3, 1], [0]]);
});

test("a division by a 0 that the compiler can see fails the call, and not the process", async () => {
  const nodes = [node("count = Size x"), node("y = Div six count")];
  const parts = { inputs: [declare("x", "float32", ["n"])], weights: [weight("six", "int64", [6], [])], nodes };
  using share = await launched(model({ ...parts, outputs: [declare("y", "int64")] }));
  await expectError(() => share.infer([new Float32Array()]), "COMPUTE_FAILED", /division by zero/);
  expect((await share.infer([new Float32Array(2)]))[0]?.data).toEqual(BigInt64Array.of(3n));
});

test("pinned memory and buckets work as on the CPU", async () => {
  using sums = await launch(device, "sumAndDifference", { buckets: { batch: [4] } });
  const [sum] = await sums.forward([device.tensor([[5, 7]]), Float32Array.of(1, 2)]);
  expect(sum?.tolist()).toEqual([[6, 9]]);
  const [a, b, total, difference, small] = [[2, 2], [2], [2, 2], [2, 2], [1, 2]].map((shape) =>
    device.allocatePinnedMemory(shape),
  );
  a?.set([1, 2, 3, 4]);
  b?.set([10, 20]);
  await sums.inferPinnedMemory([a, b] as never, [total, difference] as never);
  expect([total?.data, difference?.data]).toEqual([Float32Array.of(11, 22, 13, 24), Float32Array.of(-9, -18, -7, -16)]);
  await expectError(() => sums.inferPinnedMemorySync([a, b] as never, [small, difference] as never), "SHAPE_MISMATCH");
});

describe("random numbers", () => {
  const COUNT = 40_000;
  const drawing = (text: string, settings = {}, dtype: DType = "float32") =>
    launched(
      model({
        inputs: [declare("x", "float32", [COUNT])],
        weights: [weight("ratio", "float32", [0.25], []), weight("yes", "bool", [1], [])],
        nodes: [node(text, ...attributes(settings))],
        outputs: [declare("y", dtype)],
      }),
    );
  const draw = async (from: Model) =>
    Array.from((await from.infer([new Float32Array(COUNT).fill(0.3)]))[0]?.data as Float32Array);

  test.each([
    ["y = RandomUniformLike x", { low: -0.5, high: 2.5 }, 1, 0.75],
    ["y = RandomNormalLike x", { mean: 0.5, scale: 1.5 }, 0.5, 2.25],
    ["y = Bernoulli x", {}, 0.3, 0.21],
    ["y = Dropout x ratio yes", {}, 0.3, 0.03],
  ])("%s has its mean and variance, and neighbours are independent", async (text, settings, mean, variance) => {
    using source = await drawing(text, { ...settings, seed: 1.5 });
    const scores = (await draw(source)).map((value) => (value - mean) / Math.sqrt(variance));
    const average = (term: (score: number, at: number) => number) => sum(scores.map(term)) / COUNT;
    const errors = [
      average((score) => score),
      average((score) => score ** 2 - 1),
      average((score, at) => score * (scores.at(at - 1) as number)),
    ];
    expect(Math.max(...errors.map(Math.abs))).toBeLessThan(0.03);
  });

  test("each call draws anew, and a seed gives every launch the same calls", async () => {
    const twoCalls = async (settings: object) => {
      using source = await drawing("y = RandomUniformLike x", settings);
      return [await draw(source), await draw(source)].map((values) => values.slice(0, 4).join());
    };
    const calls = [
      await twoCalls({}),
      await twoCalls({}),
      await twoCalls({ seed: 1.5 }),
      await twoCalls({ seed: 2.5 }),
    ];
    expect(new Set(calls.flat()).size).toBe(8);
    expect(new Set(calls.flat().join().split(",")).size).toBe(32);
    expect(await twoCalls({ seed: 1.5 })).toEqual(calls[2]);
  });
});

test("`infer` runs ONNX on a plugin, with weights of over 2 GiB in another file", async () => {
  const host = simulate("cpu");
  const length = 2 ** 29 + 2 ** 20;
  const weights = host.write("large.data", "");
  await using file = await open(weights, "r+");
  // The file has a hole up to here.
  await file.write(rawBytes("float32", [41]), 0, 4, 4 * length - 4);
  const nodes = [node("at = Cast x", attribute.integer("to", 7)), node("last = Sub at one"), node("y = Gather w last")];
  const parts = { inputs: [declare("x", "int32", [1])], outputs: [declare("y", "float32", [1])], nodes };
  host.write(
    "large.onnx",
    model({ ...parts, weights: [externalWeight("w", "float32", length, "large.data"), weight("one", "int64", [1])] }),
  );
  await writeArray(host.write("x.npy", ""), { dtype: "int32", shape: [1], data: Int32Array.of(0) });
  const { code, stdout, stderr } = await host
    .spawn(offline(...CHIPMUX, "infer", "large.onnx", "x.npy", "--device", "pjrt:0"), { env })
    .finish();
  expect([code, stderr, stdout]).toEqual([0, "", expect.stringMatching(/\(onnx\) on pjrt:0.*\[1\] +41\n/s)]);
});
