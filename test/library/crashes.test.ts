import { expect, test } from "vitest";
import { installation, simulate } from "../support/host.js";
import { MODELS } from "../support/models.js";

// Each of these would be a segmentation fault without its guard, so each runs in a process of its own.

const PRELUDE = `
import { Accelerator, jit, Model } from "${installation}/dist/index.js";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { isMainThread, parentPort, Worker } from "node:worker_threads";
const open = () => new Accelerator("cpu:0");
const launch = async (device, name) => { const model = await Model.load(name); await model.launch(device); return model };
const collect = async () => { for (let round = 0; round < 3; round++) { gc(); await sleep(5) } };
const kib = (field) => Number(readFileSync("/proc/self/status", "utf8").match(field + ":\\\\s*(\\\\d+)")[1]);
const slowPair = (device, n = 256) => [0, 1].map(() => device.allocatePinnedMemory([n, n]));
`;

async function expectOutput(script: string, stdout: string, code = 0): Promise<void> {
  const host = simulate("cpu");
  for (const [name, bytes] of Object.entries(MODELS)) host.write(name, bytes);
  const outcome = await host
    .spawn([process.execPath, "--expose-gc", host.write("main.mjs", PRELUDE + script)])
    .finish();
  expect(outcome).toEqual({ code, signal: null, stdout: `${stdout}\n`, stderr: "" });
}

test("a stale typed array is inert, in a hot loop too", () =>
  expectOutput(
    `const memory = open().allocatePinnedMemory([1 << 20]);
    const [stale, bytes] = [memory.data, new Uint8Array(memory.data.buffer, 4096)];
    const touch = () => { let sum = 0; for (let i = 0; i < 1 << 20; i++) { stale[i] = 1; sum += stale[i] ?? 0 } return sum };
    for (let i = 0; i < 20; i++) touch();
    memory.dispose();
    console.log(touch(), stale.length, bytes[0]);`,
    "0 0 undefined",
  ));

test("a buffer that the caller has transferred stays safe to touch", () =>
  expectOutput(
    `const memory = open().allocatePinnedMemory([1 << 20], "uint8");
    const { buffer } = memory.data.fill(9);
    let alias;
    if (buffer.transfer) alias = new Uint8Array(buffer.transfer());
    else {
      const stream = new ReadableStream({ type: "bytes", start: (controller) => controller.enqueue(new Uint8Array(buffer)) });
      alias = (await stream.getReader().read()).value;
    }
    const before = alias[5000];
    memory.dispose();
    await collect();
    console.log(before, alias[5000], alias.fill(1).length);`,
    "9 0 1048576",
  ));

test("everything can be disposed of during a call", () =>
  expectOutput(
    `const device = open();
    const model = await launch(device, "slow");
    const calls = [0, 1, 2, 3, 4].map(() => slowPair(device, 128)).map(([x, y]) => model.inferPinnedMemory([x], [y]));
    const plain = model.infer([{ data: Float32Array.of(-1), shape: [1, 1] }]);
    device.dispose();
    model.dispose();
    await Promise.all(calls);
    console.log((await plain)[0].data[0], kib("VmLck"));`,
    "-1 0",
  ));

test("everything can be collected during a call, and is freed after it", () =>
  expectOutput(
    `const start = async () => {
      const device = open();
      const [x, y] = slowPair(device);
      return { call: (await launch(device, "slow")).inferPinnedMemory([x], [y]) };
    };
    const { call } = await start();
    await collect();
    await call;
    await collect();
    console.log(kib("VmLck"));`,
    "0",
  ));

test("a typed array keeps its pages after its PinnedMemory is collected", () =>
  expectOutput(
    `const data = open().allocatePinnedMemory([4096]).data.fill(3);
    await collect();
    console.log(data[4095]);`,
    "3",
  ));

test("the elements of tensors that are never disposed of are collected, even in a loop that does not yield", () =>
  expectOutput(
    `const x = open().ones([1 << 20]);
    let total = 0;
    for (let i = 0; i < 1000; i++) total += x.add(i).select(0, 0).item();
    await collect();
    console.log(total, jit((a) => a.sum())(x).item(), kib("VmHWM") < 1_000_000);`,
    "500500 1048576 true",
  ));

test.each([
  ["its input", "model.inferPinnedMemorySync([x], trap(y, () => x.dispose()))", "DISPOSED"],
  ["the model", "model.inferSync(trap(new Float32Array(4), () => model.dispose()))", "DISPOSED"],
  ["the model, before it is bound", "model.inferPinnedMemorySync(trap(x, () => model.dispose()), [y])", "DISPOSED"],
  [
    "its binding",
    "call(x, y); model.inferPinnedMemorySync(trap(x, () => { for (let n = 0; n < 40; n++) call(pin(), y) }), [y])",
    "ran",
  ],
  [
    "an earlier input",
    "two.inferSync([x.data, { get data() { x.dispose(); return new Float32Array(2) } }])",
    "SHAPE_MISMATCH",
  ],
  [
    "its length",
    "device.tensor(new (class extends Float32Array { get length() { return 1 << 28 } })(4))",
    "SHAPE_MISMATCH",
  ],
  ["its buffer", "device.tensor(new (class extends Float32Array { get buffer() { return 1 } })(1e7))", "ran"],
])("a getter on an argument cannot pull away %s", (_, statement, outcome) =>
  expectOutput(
    `const device = open();
    const [model, two] = [await launch(device, "double"), await launch(device, "sumAndDifference")];
    const pin = () => device.allocatePinnedMemory([4]);
    const call = (input, output) => model.inferPinnedMemorySync([input], [output]);
    const trap = (value, action) => Object.defineProperty([], 0, { get: () => (action(), value) });
    const [x, y] = [pin(), pin()];
    try { ${statement}; console.log("ran") } catch (error) { console.log(error.code) }`,
    outcome,
  ),
);

test("pinned memory can be disposed of while one of Node's threads reads or writes it", () =>
  expectOutput(
    `const [{ gzip }, { randomFill }] = ["zlib", "crypto"].map((name) => process.getBuiltinModule(name));
    for (const start of [gzip, randomFill]) {
      const memory = open().allocatePinnedMemory([1e7], "uint8");
      const done = new Promise((resolve) => start(memory.data, resolve));
      memory.dispose();
      await Promise.all([done, collect()]);
    }
    console.log("alive");`,
    "alive",
  ));

test("a jit function that its own body can reach is still collected, and does not keep its arguments", () =>
  expectOutput(
    `const device = open();
    const make = () => {
      const layer = { weights: device.ones([2]), step: jit((x) => x.mul(layer.weights)) };
      const argument = device.ones([2]);
      layer.step(argument);
      return [new WeakRef(layer), new WeakRef(argument)];
    };
    const references = make();
    await collect();
    console.log(references.map((reference) => reference.deref()));`,
    "[ undefined, undefined ]",
  ));

test("the process can exit during a call", () =>
  expectOutput(
    `const device = open();
    const [x, y] = slowPair(device, 2048);
    (await launch(device, "slow")).inferPinnedMemory([x], [y]);
    await sleep(20);
    console.log("leaving");
    process.exit(3);`,
    "leaving",
    3,
  ));

test("workers compute side by side, free what they made when they end, and can be terminated during a call", () =>
  expectOutput(
    `if (isMainThread) {
      const start = (workerData) => new Worker(new URL(import.meta.url), { argv: [workerData] });
      for (let round = 0; round < 2; round++) {
        const workers = [1, 2, 3].map(start);
        const exits = workers.map((worker) => once(worker, "exit"));
        console.log((await Promise.all(workers.map((worker) => once(worker, "message")))).join(), await Promise.all(exits) && kib("VmLck"));
        await collect();
      }
      const busy = start("busy");
      await once(busy, "message");
      await busy.terminate();
      console.log(open().ones([3]).sum().item());
    } else if (process.argv[2] === "busy") {
      const device = open();
      const [x, y] = slowPair(device);
      const model = await launch(device, "slow");
      for (;;) { const call = model.inferPinnedMemory([x], [y]); parentPort.postMessage("running"); await call }
    } else {
      const device = open();
      globalThis.kept = device.allocatePinnedMemory([4]);
      const [y] = await (await launch(device, "double")).infer(kept.data.fill(Number(process.argv[2])));
      parentPort.postMessage(device.tensor(y).sum().item());
    }`,
    "8,16,24 0\n8,16,24 0\n3",
  ));

test("a worker can be terminated with finalizers pending", () =>
  expectOutput(
    `if (isMainThread) {
      for (let round = 0; round < 5; round++) {
        const worker = new Worker(new URL(import.meta.url));
        await once(worker, "message");
        await worker.terminate();
      }
      console.log("alive");
    } else {
      const device = open();
      const model = await launch(device, "double");
      (() => void device.ones([1 << 26]))();
      await sleep(5);
      // V8's tasks come straight after the callback of an asynchronous call, even one that the termination has cut short.
      await model.infer(new Float32Array(4));
      gc();
      parentPort.postMessage("busy");
      for (;;);
    }`,
    "alive",
  ));

test("damaged models are refused or run, and never crash", () =>
  expectOutput(
    `const device = open();
    const codes = new Set();
    for (const name of ["sumAndDifference", "transpose", "passThrough", "lookUp"]) {
      const whole = readFileSync(name);
      for (let at = 0; at < whole.length; at++) {
        for (const bit of [1, 8, 128]) {
          const bytes = Buffer.from(whole);
          bytes[at] ^= bit;
          await launch(device, bytes).then((model) => (model.inputs, model.dispose()), (error) => codes.add(error.name));
        }
      }
    }
    console.log([...codes].join());`,
    "ChipmuxError",
  ));

test("integer division never traps", () =>
  expectOutput(
    `const device = open();
    for (const [dtype, least] of [["int32", -(2n ** 31n)], ["int64", -(2n ** 63n)]]) {
      const x = device.tensor([least], { dtype });
      console.log(x.floorDivide(-1).eq(x).item(), x.fmod(-1).item(), await (async () => x.remainder(0))().catch(({ code }) => code));
    }`,
    "true 0 COMPUTE_FAILED\ntrue 0 COMPUTE_FAILED",
  ));

test("telemetry is off before the runtime starts", () =>
  expectOutput("open(); console.log(process.env.ORT_DISABLE_TELEMETRY);", "1"));
