import { describe, expect, test } from "vitest";
import { encodeOnnx } from "../../src/compute/onnx/encode.js";
import { installation, simulate } from "../support/host.js";
import { MEMORY_PRELUDE, TERMINATING_WORKERS } from "../support/memory.js";
import { declare, externalWeight, model, node } from "../support/onnx-parts.js";

// Each runs in a process of its own, without --expose-gc, and prints how many MiB it has kept. The bounds are generous:
// every fault keeps several times as much.

async function figuresOf(script: string, files: Record<string, Uint8Array> = {}): Promise<number[]> {
  const host = simulate("cpu");
  for (const [name, bytes] of Object.entries(files)) host.write(name, bytes);
  const prelude = `import { Accelerator, Model, scope } from "${installation}/dist/index.js"; ${MEMORY_PRELUDE}`;
  const { stdout, ...ending } = await host.spawn([process.execPath, host.write("main.mjs", prelude + script)]).finish();
  expect(ending).toEqual({ code: 0, signal: null, stderr: "" });
  return stdout.trim().split(/\s+/).map(Number);
}

test("an Accelerator frees its tensors at once, while they are still held and the device stays open", async () => {
  const [taken, kept] = await figuresOf(`
    const [staying, device] = [new Accelerator("cpu:0"), new Accelerator("cpu:0")];
    const before = mib("VmRSS");
    const tensors = [device.ones([50e6])];
    await new Promise((resolve) => setImmediate(resolve));
    tensors.push(device.ones([50e6]).add_(1));
    const taken = mib("VmRSS") - before;
    device.dispose();
    console.log(taken, mib("VmRSS") - before, tensors.length, staying.ones([]).item());`);
  expect([Number(taken) > 350, Number(kept) < 60]).toEqual([true, true]);
});

test("the memory that operators work in goes back once the work has stopped, and so does what is freed after that", async () => {
  const [peak, kept, keptAtLast] = await figuresOf(`
    const x = new Accelerator("cpu:0").ones([25e6]);
    const before = mib("VmRSS");
    x.sigmoid().dispose();
    const [peak, deadline] = [mib("VmRSS") - before, Date.now() + 20_000];
    const fallTo = async (level) => {
      while (mib("VmRSS") - before >= level && Date.now() < deadline) await new Promise((resolve) => setTimeout(resolve, 100));
      return mib("VmRSS") - before;
    };
    const kept = await fallTo(50);
    x.dispose();
    console.log(peak, kept, await fallTo(-50));`);
  expect([Number(peak) > 200, Number(kept) < 50, Number(keptAtLast) < -50]).toEqual([true, true, true]);
});

test.each([
  ["pinned memory", "device.allocatePinnedMemory([1 << 20]).data.fill(1)"],
  ["tensors of an Accelerator each", 'new Accelerator("cpu:0").ones([1 << 20])'],
])("a loop that never yields does not pile up %s, and keeps what is in use", async (_, statement) => {
  const [peak, ...inUse] = await figuresOf(`
    const device = new Accelerator("cpu:0");
    const [data, row] = [device.allocatePinnedMemory([4]).data.fill(3), device.full([2, 2], 5).select(0, 1)];
    for (let count = 0; count < 500; count++) ${statement};
    console.log(mib("VmHWM"), data[3], row.sum().item());`);
  expect(peak).toBeLessThan(600);
  expect(inUse).toEqual([3, 10]);
});

test("the tensors that a model has given do not keep its working memory", async () => {
  const summing = encodeOnnx({
    inputs: [
      { name: "x", dtype: "float32", shape: ["n"] },
      { name: "shape", dtype: "int64", shape: [2] },
    ],
    outputs: [{ name: "y", dtype: "float32", shape: ["n"] }],
    nodes: [
      { op: "Expand", inputs: ["x", "shape"], output: "rows" },
      { op: "ReduceSum", inputs: ["rows", "axes"], output: "y", attributes: { keepdims: 0 } },
    ],
    weights: { axes: { dtype: "int64", shape: [1], data: BigInt64Array.of(0n) } },
  });
  const [kept, total] = await figuresOf(
    `const [device, before, sums] = [new Accelerator("cpu:0"), mib("VmRSS"), []];
    while (sums.length < 5) {
      const model = await Model.load("summing.onnx");
      await model.launch(device);
      sums.push(...(await model.forward([new Float32Array(64).fill(1), BigInt64Array.of(400_000n, 64n)])));
      model.dispose();
    }
    console.log(mib("VmRSS") - before, sums[0].dataSync()[0]);`,
    { "summing.onnx": summing },
  );
  expect([Number(kept) < 150, total]).toEqual([true, 400_000]);
});

test("models with external weights that are dropped do not pile up", async () => {
  const size = 8e6;
  const onnx = model({
    inputs: [declare("x", "float32", [1])],
    weights: [externalWeight("weights", "float32", size, "weights.bin")],
    nodes: [node("all = Add x weights"), node("y = ReduceSum all")],
  });
  const [peak] = await figuresOf(
    `const device = new Accelerator("cpu:0");
    for (let count = 0; count < 30; count++) {
      const model = await Model.load("model.onnx");
      await model.launch(device);
      model.inferSync(Float32Array.of(1));
    }
    console.log(mib("VmHWM"));`,
    { "model.onnx": onnx, "weights.bin": new Uint8Array(4 * size).fill(1) },
  );
  expect(peak).toBeLessThan(700);
});

test.each([
  ["after it has ended", "scope(() => void next())"],
  ["while it is open", "scope(async () => void (await (next(), null)))"],
])("a scope that starts the next one %s is not kept by that", async (_, step) => {
  const [isKept] = await figuresOf(`
    process.getBuiltinModule("v8").setFlagsFromString("--expose-gc");
    const gc = process.getBuiltinModule("vm").runInNewContext("gc");
    const heapAfter = (count) => new Promise(function tick(resolve) {
      const next = () => (count-- > 0 ? queueMicrotask(() => tick(resolve)) : (gc(), resolve(process.memoryUsage().heapUsed)));
      ${step};
    });
    const before = await heapAfter(1000);
    console.log(Number(await heapAfter(200_000) - before > 2e6));`);
  expect(isKept).toBe(0);
});

describe("a terminated worker gives back its model and its memory", () => {
  const size = 8e6;
  const onnx = encodeOnnx({
    inputs: [{ name: "x", dtype: "float32", shape: ["n"] }],
    outputs: [{ name: "y", dtype: "float32" }],
    nodes: [{ op: "Pow", inputs: ["x", "weights"], output: "y" }],
    weights: { weights: { dtype: "float32", shape: [size], data: new Float32Array(size).fill(1.5) } },
  });

  test.each([
    ["in pinned memory", "tensor.neg().dispose(); await model.inferPinnedMemory([x], [y])"],
    ["on plain arrays", "await model.infer(Float32Array.of(2))"],
    ["that blocks", "model.inferSync(Float32Array.of(2))"],
    // The free memory is asked for just before a large output is copied out. The worker is kept there.
    [
      "that is reading its outputs",
      `process.availableMemory = () => { for (parentPort.postMessage("busy"); ; ); };
      for (;;) await model.infer(Float32Array.of(2))`,
    ],
    ["to launch another", "(await launch()).dispose()"],
  ])("during a call %s", async (_, step) => {
    const [growth, locked] = await figuresOf(
      `${TERMINATING_WORKERS}
      async function work() {
        const device = new Accelerator("cpu:0");
        const launch = async () => { const model = await Model.load("model.onnx"); await model.launch(device); return model };
        const [model, tensor] = [await launch(), device.ones([${size}])];
        const [x, y] = [0, 1].map(() => device.allocatePinnedMemory([${size}]));
        return async () => { ${step} };
      }`,
      { "model.onnx": onnx },
    );
    expect(growth).toBeLessThan(100);
    expect(locked).toBe(0);
  });
});
