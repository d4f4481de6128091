import { expect, test } from "vitest";
import { installation, simulate } from "../support/host.js";
import { MEMORY_PRELUDE, TERMINATING_WORKERS } from "../support/memory.js";
import { offline, PROGRAM_CACHE, xlaCpu } from "./peers.js";

// XLA's CPU plugin keeps its buffers in the process, so the resident size shows what a device would keep.

async function figuresOf(script: string): Promise<number[]> {
  const host = simulate("cpu");
  const prelude = `import { Accelerator, Model, scope } from "${installation}/dist/index.js"; ${MEMORY_PRELUDE}`;
  // A fixed threshold has malloc give every large buffer back as it is freed.
  const env = { CHIPMUX_PJRT_PLUGIN: xlaCpu(), CHIPMUX_CACHE_DIR: PROGRAM_CACHE, MALLOC_MMAP_THRESHOLD_: "131072" };
  const job = host.spawn(offline(process.execPath, host.write("main.mjs", prelude + script)), { env });
  const { stdout, ...ending } = await job.finish();
  expect(ending).toEqual({ code: 0, signal: null, stderr: "" });
  return stdout.trim().split(/\s+/).map(Number);
}

test("an Accelerator frees its tensors while the device stays open", async () => {
  const [taken, kept] = await figuresOf(`
    const [staying, device] = [new Accelerator("pjrt:0"), new Accelerator("pjrt:0")];
    staying.ones([]).item();
    const before = mib("VmRSS");
    const tensor = device.ones([2, 25e6]), row = tensor.select(0, 1);
    row.sum().item();
    const taken = mib("VmRSS") - before;
    device.dispose();
    await staying.synchronize();
    console.log(taken, mib("VmRSS") - before, Number(row.disposed));`);
  expect([Number(taken) > 280, Number(kept) < 80]).toEqual([true, true]);
});

test("a loop that never yields does not pile up the tensors that it drops", async () => {
  const [total, growth] = await figuresOf(`
    const x = new Accelerator("pjrt:0").ones([1 << 20]);
    const step = (count) => x.add(count).select(0, 0).item();
    let total = step(0);
    const before = mib("VmHWM");
    for (let count = 1; count < 500; count++) total += step(count);
    console.log(total, mib("VmHWM") - before);`);
  expect([total, Number(growth) < 500]).toEqual([125_250, true]);
});

test("one division by zero early in a long chain of others is still reported at its end", async () => {
  const outcomes = await figuresOf(`
    const device = new Accelerator("pjrt:0");
    for (const first of [1, 0]) {
      let x = device.tensor([5n]).floorDivide(first);
      for (let count = 0; count < 3000; count++) x = scope(() => x.remainder(7));
      console.log(await x.data().then(([value]) => Number(value), ({ code }) => (code === "COMPUTE_FAILED" ? -1 : -2)));
    }`);
  expect(outcomes).toEqual([5, -1]);
});

test("a terminated worker gives back its model, its tensors and its runtime's threads", async () => {
  const [growth, locked] = await figuresOf(`${TERMINATING_WORKERS}
    async function work() {
      const type = "tensor<12000000xf32>";
      const text = \`func.func @main(%x: \${type}) -> (\${type}, \${type}) {
        %y = stablehlo.sine %x : \${type}
        %z = stablehlo.cosine %x : \${type}
        return %y, %z : \${type}, \${type} }\`;
      const [device, model] = [new Accelerator("pjrt:0"), await Model.load(Buffer.from(text))];
      await model.launch(device);
      const [x, y, z] = [0, 1, 2].map(() => device.allocatePinnedMemory([12e6]));
      const tensor = device.ones([12e6]);
      return async () => (tensor.neg().dispose(), model.inferPinnedMemory([x], [y, z]));
    }`);
  expect([Number(growth) < 60, locked]).toEqual([true, 0]);
});

test("a worker that is terminated during a run on tensors gives back the outputs too", async () => {
  const [growth] = await figuresOf(`${TERMINATING_WORKERS}
    async function work() {
      const device = new Accelerator("pjrt:0");
      const x = device.ones([12e6]);
      return async () => (x.sin().dispose(), device.synchronize());
    }`);
  expect(growth).toBeLessThan(60);
});
