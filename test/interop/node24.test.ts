import { expect, test } from "vitest";
import { encodeOnnx } from "../../src/compute/onnx/encode.js";
import type { DType } from "../../src/index.js";
import { installation, simulate } from "../support/host.js";
import { MEMORY_PRELUDE, TERMINATING_WORKERS } from "../support/memory.js";
import { peer } from "./peers.js";

// What Node 24 has and Node 20 lacks, and what rests on the inner workings of either.

const oneNode = (op: string, dtype: DType) =>
  encodeOnnx({
    inputs: [{ name: "x", dtype, shape: ["n"] }],
    outputs: [{ name: "y", dtype, shape: ["n"] }],
    nodes: [{ op, inputs: ["x"], output: "y" }],
  });

async function linesOf(script: string): Promise<string[]> {
  const host = simulate("cpu");
  host.write("negate.onnx", oneNode("Neg", "float16"));
  host.write("bfloat16.onnx", oneNode("Identity", "bfloat16"));
  const prelude = `import { Accelerator, Model, scope } from "${installation}/dist/index.js"; ${MEMORY_PRELUDE}
    const device = new Accelerator("cpu:0");
    const model = await Model.load("negate.onnx");
    await model.launch(device);`;
  const { stdout, ...ending } = await host
    .spawn([peer("node24", "bin/node"), host.write("main.mjs", prelude + script)])
    .finish();
  expect(ending).toEqual({ code: 0, signal: null, stderr: "" });
  return stdout.trim().split("\n");
}

test("a Float16Array gives its numbers to tensors, pinned memory and models", async () => {
  const script = `const halves = Float16Array.of(1.5, -2);
    const show = (data, options) => { const tensor = device.tensor(data, options); console.log(tensor.dtype, tensor.tolist().join()) };
    show(halves);
    show([halves], { dtype: "bfloat16" });
    show({ data: halves, dims: [2], type: "float16" }, { dtype: "int32" });
    for (const dtype of ["float16", "bfloat16"]) {
      const memory = device.allocatePinnedMemory([4], dtype);
      memory.set(halves);
      memory.data.set(halves, 2);
      show(memory);
    }
    show((await model.infer(halves))[0]);
    const other = await Model.load("bfloat16.onnx");
    await other.launch(device);
    await other.infer(halves).catch(({ code }) => console.log(code));`;
  expect(await linesOf(script)).toEqual([
    "float16 1.5,-2",
    "bfloat16 1.5,-2",
    "int32 1,-2",
    "float16 1.5,-2,1.5,-2",
    "bfloat16 1.5,-2,1.5,-2",
    "float16 -1.5,2",
    "DTYPE_MISMATCH",
  ]);
});

test("a scope follows a promise, and a loop that never yields stays bounded", async () => {
  const script = `let late;
    await scope(() => Promise.resolve().then(() => void (late = device.ones([1]))));
    for (let count = 0; count < 500; count++) device.allocatePinnedMemory([1 << 20]).data.fill(1);
    console.log(late.disposed, mib("VmHWM") < 600);`;
  expect(await linesOf(script)).toEqual(["true true"]);
});

test("a terminated worker gives back what it has", async () => {
  const [figures] = await linesOf(`${TERMINATING_WORKERS}
    async function work() {
      const x = device.allocatePinnedMemory([1e7], "float16");
      return () => model.infer([x]);
    }`);
  const [growth, locked] = figures?.split(" ").map(Number) ?? [];
  expect([Number(growth) < 100, locked]).toEqual([true, 0]);
});

test("a worker cannot hand out pages that end with it", async () => {
  const script = `const { isMainThread, parentPort, Worker } = await import("node:worker_threads");
    if (isMainThread) new Worker(new URL(import.meta.url)).on("message", console.log);
    else try { parentPort.postMessage(device.allocatePinnedMemory([4]).data.buffer.transfer().byteLength) }
    catch ({ code }) { parentPort.postMessage(code) }`;
  expect(await linesOf(script)).toEqual(["BAD_USAGE"]);
});
