import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { describe, expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { encodeOnnx } from "../../src/compute/onnx/encode.js";
import { Accelerator, type HostArray, Model } from "../../src/index.js";
import { expectError } from "../support/errors.js";
import { simulate } from "../support/host.js";
import { identity, launch, MODELS } from "../support/models.js";
import * as onnx from "../support/onnx-parts.js";

const device = new Accelerator("cpu:0");
const floats = (...values: number[]) => Float32Array.from(values);

function pinned(shape: number[], ...values: number[]) {
  const memory = device.allocatePinnedMemory(shape, "float32");
  memory.data.set(values);
  return memory;
}

async function launchBytes(bytes: Uint8Array): Promise<Model> {
  const model = await Model.load(bytes);
  await model.launch(device);
  return model;
}

describe("loading", () => {
  test("takes a path, a file URL or bytes, which the caller may then reuse", async () => {
    const path = simulate("cpu").write("ein Modell é.ONNX", MODELS.double);
    const bytes = Buffer.from(MODELS.double);
    const sources = [path, pathToFileURL(path), bytes, new Uint8Array(MODELS.double).buffer];
    const models = await Promise.all(sources.map((source) => Model.load(source)));
    bytes.fill(0);
    for (const model of models) {
      await Promise.all([model.launch(device), model.launch(device)]);
      expect(model.inputs).toEqual([{ name: "x", dtype: "float32", shape: [4] }]);
    }
  });

  test("says what is wrong with a file that is no model", async () => {
    const host = simulate("cpu");
    const load = (content: string | Uint8Array) => () => Model.load(host.write("model.onnx", content));
    await expectError(load(""), "BAD_MODEL", /is empty/);
    await expectError(load("version https://git-lfs.github.com/spec/v1\n"), "BAD_MODEL", /Git LFS/);
    await expectError(load("<!DOCTYPE html><title>Not found</title>"), "BAD_MODEL");
    await expectError(load(MODELS.slow.subarray(0, 500)), "BAD_MODEL", /cut short/);
    await expectError(() => Model.load(`${host.root}/missing.onnx`), "BAD_FILE", /no such file/);
    await expectError(() => Model.load(host.root), "BAD_FILE", /not a file/);
    execFileSync("mkfifo", [`${host.root}/pipe`]);
    await expectError(() => Model.load(`${host.root}/pipe`), "BAD_FILE", /not a file/);
    await expectError(() => Model.load(7 as never), "BAD_USAGE", /got 7/);
  });

  test("a graph that makes no sense, and another device's format, are refused at launch", async () => {
    const nonsense = await Model.load(
      encodeOnnx({ inputs: [], outputs: [{ name: "y" }], nodes: [{ op: "Frob", inputs: [], output: "y" }] }),
    );
    await expectError(() => nonsense.launch(device), "BAD_MODEL", /Frob/);
    const foreign = await Model.load(simulate("cpu").write("net.mxq", "compiled"));
    await expectError(() => foreign.launch(device), "UNSUPPORTED", /cpu:0 runs onnx models, but .*net.mxq is mxq/);
  });

  test("it must be launched first, on one Accelerator, and not be disposed of", async () => {
    const model = await Model.load(MODELS.double);
    await expectError(() => model.inputs, "NOT_LAUNCHED");
    await expectError(() => model.infer([floats(1, 2, 3, 4)]), "NOT_LAUNCHED");
    await expectError(() => model.launch({} as Accelerator), "BAD_USAGE");
    await expectError(() => model.launch(device, { threads: 0 }), "BAD_USAGE", /threads/);
    const launching = model.launch(device, { threads: 2 });
    using other = new Accelerator("cpu:0");
    await expectError(() => model.launch(other), "BAD_USAGE", /another Accelerator/);
    model.dispose();
    await expectError(() => launching, "DISPOSED");
    await expectError(() => model.inferSync([floats(1, 2, 3, 4)]), "DISPOSED");
  });
});

describe("infer", () => {
  test("answers by position or by name, and works out one dynamic dimension", async () => {
    using model = await launch(device, "sumAndDifference");
    expect(model.inputs[0]).toEqual({ name: "a", dtype: "float32", shape: [-1, 2], dimNames: ["batch", ""] });
    const sum = { dtype: "float32", shape: [3, 2], data: floats(11, 22, 13, 24, 15, 26) };
    const [a, b] = [floats(0, 1, 2, 3, 4, 5, 6).subarray(1), floats(10, 20)];
    expect((await model.infer([a, b]))[0]).toEqual(sum);
    expect((await model.infer({ b, a })).sum).toEqual(sum);
    expect(model.inferSync([{ data: a, dims: [3, 2] } as never, device.tensor(b)])[0]).toEqual(sum);
    expect(model.inferSync({ a: floats(), b: pinned([2]) }).sum).toMatchObject({ shape: [0, 2] });
  });

  test("needs a shape where two dimensions are dynamic", async () => {
    using model = await launch(device, "transpose");
    const data = BigInt64Array.from(range(60_000), BigInt);
    await expectError(() => model.infer(data), "SHAPE_MISMATCH", /takes \[rows, columns\]/);
    const [y] = await model.infer([{ data, shape: [2, 30_000] }]);
    expect([y?.shape, y?.data.slice(-2)]).toEqual([[30_000, 2], BigInt64Array.of(29_999n, 59_999n)]);
  });

  test("takes and gives text", async () => {
    using model = await launch(device, "lookUp");
    const words = ["", "naïve\0 🦀"];
    expect((await model.infer<HostArray<string[]>>([words, Int32Array.of(1)]))[0]?.data).toEqual([words[1]]);
    await expectError(
      () => model.infer([words, Int32Array.of(2)]),
      "COMPUTE_FAILED",
      /^Gather node: indices element out of/,
    );
  });

  test("follows a model whose declared output shape is wrong", async () => {
    using model = await launch(device, "misdeclared");
    expect((await model.infer([floats(1, 2, 3, 4), Uint8Array.of(0, 1, 0, 1)]))[0]?.data).toEqual(floats(2, 4));
  });

  test("works on the inputs as they were at the call", async () => {
    using model = await launch(device, "double");
    const x = new Float32Array(4);
    const calls = range(20).map((n) => model.infer(x.fill(n)));
    structuredClone(x.buffer, { transfer: [x.buffer] });
    expect((await Promise.all(calls)).map(([y]) => y?.data[3])).toEqual(range(20).map((n) => 2 * n));
    await expectError(() => model.infer(x), "SHAPE_MISMATCH", /expected 4 elements .* but got 0/);
  });

  test.each([
    [
      [new Float64Array(2), floats(1, 2)],
      "DTYPE_MISMATCH",
      /"a" to be float32, in a Float32Array, but got a Float64Array/,
    ],
    [[[1, 2], floats(1, 2)], "DTYPE_MISMATCH", /but got \[1, 2\]/],
    [[floats(1, 2, 3), floats(1, 2)], "SHAPE_MISMATCH", /multiple of 2 elements .* \[batch, 2\], but got 3/],
    [[{ data: floats(1, 2), shape: [2, 1] }, floats(1, 2)], "SHAPE_MISMATCH", /shape \[batch, 2\], but got \[2, 1\]/],
    [[{ data: floats(1, 2), shape: [1e9, 2] }, floats(1, 2)], "SHAPE_MISMATCH", /expected 2000000000 elements/],
    [[floats(1, 2)], "BAD_USAGE", /expected 2 inputs \(a, b\), but got 1/],
    [{ a: floats(1, 2), B: floats(1, 2) }, "BAD_USAGE", /inputs a, b, but got "B"/],
    [{ a: floats(1, 2) }, "BAD_USAGE", /got no "b"/],
    [null, "BAD_USAGE", /got null/],
  ] as const)("refuses the inputs %#", async (inputs, code, message) => {
    using model = await launch(device, "sumAndDifference");
    await expectError(() => model.infer(inputs as never), code, message);
  });
});

describe("feeds", () => {
  const feed = (type: string, data: unknown, dims: number[]) => ({ type, data, dims, location: "cpu" }) as never;

  test("a declared type that contradicts the model's is refused, though the array would fit", async () => {
    using model = await launchBytes(identity({ x: "bfloat16" }));
    const data = Uint16Array.of(1);
    await expectError(
      () => model.infer({ x: feed("float16", data, [1]) }),
      "DTYPE_MISMATCH",
      /bfloat16, but got float16/,
    );
    expect(model.inferSync({ x: feed("bfloat16", data, [1]) }).x_out?.data).toEqual(data);
  });

  test("inputs may be called data, shape or dims, and a lone array is not taken for such names", async () => {
    const [data, dims] = [floats(1, 2), Int32Array.of(3)];
    using two = await launchBytes(identity({ data: "float32", dims: "int32" }, ["n"]));
    expect(two.inferSync({ data, dims }).dims_out?.data).toEqual(dims);
    for (const name of ["data", "shape", "dims", "type"]) {
      using one = await launchBytes(identity({ [name]: "float32" }));
      const x = feed("float32", data, [2]);
      expect(one.inferSync(x)).toMatchObject([{ data }]);
      expect(one.inferSync({ data: x, shape: x, dims: x, type: x })).toMatchObject({ [`${name}_out`]: { data } });
      await expectError(() => one.infer(feed("int32", data, [2])), "DTYPE_MISMATCH");
    }
  });

  test("a name that the model lacks is ignored, except in a pinned call", async () => {
    using model = await launch(device, "double");
    const x = pinned([4], 1);
    expect(model.inferSync({ x, token_type_ids: x }).y?.data[0]).toBe(2);
    await expectError(() => model.inferPinnedMemorySync({ x, z: x }, [pinned([4])]), "BAD_USAGE", /got "z"/);
  });
});

describe("an input with a default", () => {
  const withDefaults = onnx.model({
    inputs: ["scale", "x", "bias"].map((name) => onnx.declare(name, "float32", [name === "x" ? 2 : `${name}s`])),
    weights: [onnx.weight("scale", "float32", [2]), onnx.weight("bias", "float32", [100])],
    nodes: [onnx.node("scaled = Mul x scale"), onnx.node("y = Add scaled bias")],
    outputs: [onnx.declare("y", "float32", [2]), onnx.declare("bias", "float32", ["biass"])],
  });
  const x = floats(1, 2);

  test("is listed apart, and is overridden by name for one call", async () => {
    using model = await launchBytes(withDefaults);
    expect(model.inputs.map(({ name }) => name)).toEqual(["x"]);
    expect(model.overridableInputs).toEqual([
      { name: "scale", dtype: "float32", shape: [-1], dimNames: ["scales"] },
      { name: "bias", dtype: "float32", shape: [-1], dimNames: ["biass"] },
    ]);
    expect((await model.infer({ x, bias: floats(10, 20) })).y?.data).toEqual(floats(12, 24));
    expect(model.inferSync({ x, scale: floats(3), bias: null }).y?.data).toEqual(floats(103, 106));
    expect(model.inferSync({ bias: floats(0), scale: floats(5), x }).y?.data).toEqual(floats(5, 10));
    expect(model.inferSync([x])[0]?.data).toEqual(floats(102, 104));
    await expectError(() => model.infer([x, x]), "BAD_USAGE", /expected 1 input/);
    await expectError(() => model.infer({ x, bias: Int32Array.of(1) }), "DTYPE_MISMATCH", /"bias"/);
  });

  test("is overridden in pinned memory, which is then in use", async () => {
    using model = await launchBytes(withDefaults);
    const [input, seven, y, bias] = [pinned([2], 1, 2), pinned([1], 7), pinned([2]), pinned([1])];
    const run = (inputs: Parameters<Model["inferPinnedMemorySync"]>[0]) => {
      model.inferPinnedMemorySync(inputs, [y, bias]);
      return [...y.data, ...bias.data];
    };
    for (const _ of range(2)) {
      expect(run({ x: input, bias: seven })).toEqual([9, 11, 7]);
      expect(run({ x: input, scale: seven })).toEqual([107, 114, 100]);
      expect(run([input])).toEqual([102, 104, 100]);
    }
    const call = model.inferPinnedMemory({ x: input, scale: seven }, [y, bias]);
    await expectError(() => model.inferPinnedMemorySync([input], [pinned([2]), seven]), "STILL_IN_USE");
    await call;
  });

  test("is not left at its default by a slip in its name", async () => {
    using model = await launchBytes(withDefaults);
    for (const name of ["Bias", "bais", "bia", "biass", "bios", "_bias_"])
      await expectError(() => model.infer({ x, [name]: x }), "BAD_USAGE", new RegExp(`no input "${name}"`));
    expect(model.inferSync({ x, mask: x }).y?.data).toEqual(floats(102, 104));
  });
});

describe("pinned inference", () => {
  test("serves several batch sizes and more buffers than it remembers", async () => {
    using model = await launch(device, "sumAndDifference");
    const b = pinned([2], 1, 2);
    const sets = range(40).map((n) => range(3).map(() => pinned([n + 1, 2], n)));
    for (const [a, ...outputs] of [...sets, ...sets]) model.inferPinnedMemorySync({ a: a as never, b }, outputs);
    expect(sets.map(([, sum, difference]) => [sum?.data[0], difference?.data.at(-1)])).toEqual(
      range(40).map((n) => [n + 1, -2]),
    );
  });

  test("fills an output that is simply the input", async () => {
    using model = await launch(device, "passThrough");
    const outputs = [pinned([4]), pinned([4])];
    await model.inferPinnedMemory([pinned([4], 1, 2, 3, 4)], outputs);
    expect(outputs.map(({ data }) => data)).toEqual([floats(1, 2, 3, 4), floats(-1, -2, -3, -4)]);
    expect(model.inferSync(floats(5, 6, 7, 8))[0]?.data).toEqual(floats(5, 6, 7, 8));
  });

  test("runs a model that only passes its input on", async () => {
    const x = onnx.declare("x", "float32", [2]);
    using model = await launchBytes(onnx.model({ inputs: [x], nodes: [], outputs: [x] }));
    const y = pinned([2]);
    await model.inferPinnedMemory([pinned([2], 1, 2)], [y]);
    expect(y.data).toEqual(floats(1, 2));
  });

  test("refuses memory that does not fit", async () => {
    using model = await launch(device, "sumAndDifference");
    const [a, b, out] = [pinned([3, 2]), pinned([2]), pinned([3, 2])];
    const run = (inputs: unknown[], outputs: unknown[]) => () =>
      model.inferPinnedMemorySync(inputs as never, outputs as never);
    await expectError(run([a, b], [out, pinned([2, 2])]), "SHAPE_MISMATCH", /^Sub node: The output .*\{2,2\}.*\{3,2\}/);
    await expectError(run([a, b], [out, pinned([6])]), "SHAPE_MISMATCH", /\[batch, 2\], but got \[6\]/);
    await expectError(
      run([a, device.allocatePinnedMemory([2], "uint8")], [out, out]),
      "DTYPE_MISMATCH",
      /float32, but got uint8/,
    );
    await expectError(run([a, b], [out, out]), "BAD_USAGE", /shares its pinned memory/);
    await expectError(run([a, b], [out, a]), "BAD_USAGE", /shares its pinned memory/);
    await expectError(run([a, b.data], [out, out]), "BAD_USAGE", /expected PinnedMemory, but got a Float32Array/);
    const fitting = run([a, b], [out, pinned([3, 2])]);
    fitting();
    b.dispose();
    await expectError(fitting, "DISPOSED", /PinnedMemory/);
  });

  test("calls that share memory run in order, and a sync call will not cut in", async () => {
    using model = await launch(device, "double");
    const [x, y] = [pinned([4], 1), pinned([4])];
    const calls = range(100).map((n) =>
      n % 2 ? model.inferPinnedMemory([y], [x]) : model.inferPinnedMemory([x], [y]),
    );
    await expectError(() => model.inferPinnedMemorySync([x], [y]), "STILL_IN_USE");
    await Promise.all(calls);
    expect(x.data[0]).toBe(2 ** 100);
  });
});

describe("many calls", () => {
  test("a producer that awaits ready stays a few calls ahead", async () => {
    using model = await launch(device, "double");
    let most = 0;
    const calls = [];
    for (const n of range(200)) {
      await model.ready();
      calls.push(model.infer(floats(n, 0, 0, 0)));
      most = Math.max(most, model.pending);
    }
    await Promise.all(calls);
    expect([most, model.pending]).toEqual([device.capabilities.concurrency, 0]);
  });

  test("many producers that await ready never pass the limit, nor does one that gives up block them", async () => {
    using model = await launch(device, "double", { maxPending: 2 });
    await Promise.all(range(5).map(() => model.ready()));
    const produce = async (n: number) => {
      await model.ready();
      return (await model.infer(floats(n, 0, 0, 0)))[0]?.data[0];
    };
    expect(await Promise.all(range(200).map(produce))).toEqual(range(200).map((n) => 2 * n));
  });

  test("beyond maxPending, a call is refused", async () => {
    using model = await launch(device, "double", { maxPending: 5 });
    const outcomes = await Promise.allSettled(range(7).map(() => model.infer(new Float32Array(4))));
    expect(outcomes.map((outcome) => ("reason" in outcome ? outcome.reason.code : "ok"))).toEqual([
      ...Array(5).fill("ok"),
      "QUEUE_FULL",
      "QUEUE_FULL",
    ]);
  });

  test("an abort stops a run part-way and empties the line, while the event loop goes on", async () => {
    using model = await launch(device, "slow");
    const [x, y] = [pinned([1024, 1024]), pinned([1024, 1024], 7)];
    const controller = new AbortController();
    const calls = range(2000).map(() => model.inferPinnedMemory([x], [y], { signal: controller.signal }));
    setTimeout(() => controller.abort("enough"), 20);
    const outcomes = await Promise.allSettled(calls);
    expect(
      new Set(outcomes.map((outcome) => "reason" in outcome && `${outcome.reason.code} ${outcome.reason.cause}`)),
    ).toEqual(new Set(["ABORTED enough"]));
    expect(y.data[0]).toBe(7);
    expect((await model.infer([{ data: floats(-1), shape: [1, 1] }]))[0]?.data).toEqual(floats(-1));
    await expectError(() => model.infer([x], controller.signal as never), "BAD_USAGE", /bare AbortSignal/);
  });
});

test("a model tells what its file says about it", async () => {
  const entry = (key: string, value: string) => onnx.message({ 1: key, 2: value });
  const facts = onnx.message({
    2: "pytorch",
    3: "2.11",
    5: 7,
    6: "Doubles.",
    14: [entry("rate", "22050"), entry("__proto__", "odd")],
  });
  using model = await Model.load(Buffer.concat([MODELS.double, facts]));
  await model.launch(device);
  const properties = JSON.parse('{ "rate": "22050", "__proto__": "odd" }');
  expect(model.metadata).toEqual({ producer: "pytorch 2.11", description: "Doubles.", version: 7, properties });
});
