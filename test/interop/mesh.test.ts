import { mkdtempSync, readdirSync, readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { range } from "../../src/common/collections.js";
import { Plugin } from "../../src/compute/drivers/pjrt/api/plugin.js";
import type { Pointer } from "../../src/compute/drivers/pjrt/api/struct.js";
import type { Cell } from "../../src/compute/drivers/pjrt/cell.js";
import { Compiler } from "../../src/compute/drivers/pjrt/compiler.js";
import { moduleInteger } from "../../src/compute/drivers/pjrt/stablehlo/attributes.js";
import { readMemory } from "../../src/host/native.js";
import {
  Accelerator,
  type HostArray,
  jit,
  type LaunchOptions,
  loadSafetensors,
  Mesh,
  Model,
  saveSafetensors,
  Tensor,
  valueAndGrad,
} from "../../src/index.js";
import * as nn from "../../src/nn.js";
import { expectError } from "../support/errors.js";
import { installation, simulate } from "../support/host.js";
import { expectAlike } from "../support/imported.js";
import { arraysOf, expectSameAsJax, runJax } from "./networks.js";
import { downloadMiniLm } from "./onnx-models.js";
import { offline, peer, probe, xlaCpu } from "./peers.js";

// Four devices of XLA's CPU plugin, against one.

const env = { CHIPMUX_PJRT_PLUGIN: xlaCpu(), CHIPMUX_CACHE_DIR: `${installation}/mesh-cache` };
const devices = range(4).map((n) => new Accelerator(`pjrt:${n}`, { env }));
const one = devices[0] as Accelerator;
const mesh = new Mesh(devices);
const folder = mkdtempSync(`${installation}/mesh-`);
const compilations = vi.spyOn(Compiler.prototype, "compile");
let miniLm: string;

beforeAll(() => {
  runJax(peer("jax"), folder, probe("export_sharded"));
  miniLm = downloadMiniLm();
}, 600_000);
afterAll(() => compilations.mockRestore());

const counting = (rows: number, columns: number) =>
  range(rows).map((row) => range(columns).map((column) => row * columns + column));
const arrayOf = (tensor: Tensor): HostArray => ({ dtype: tensor.dtype, shape: tensor.shape, data: tensor.dataSync() });
const buffersOf = (tensor: Tensor) => (Tensor.unwrap(tensor).buffer() as Cell).buffers as Pointer[];

/** Where its part lies in each device's memory. */
function addressesOf(tensor: Tensor): bigint[] {
  tensor.dataSync();
  const plugin = Plugin.start(xlaCpu());
  return buffersOf(tensor).map((buffer) => plugin.call("Buffer_UnsafePointer", { buffer }).pointer("buffer_pointer"));
}

async function launch(path: string, on: Accelerator | Mesh = mesh, options?: LaunchOptions): Promise<Model> {
  const model = await Model.load(path);
  await model.launch(on, options);
  return model;
}

describe("a mesh", () => {
  test("is made of distinct open devices of one plugin", async () => {
    expect([mesh.id, mesh.size, mesh.devices[3]]).toEqual(["mesh(pjrt:0,pjrt:1,pjrt:2,pjrt:3)", 4, "pjrt:3"]);
    using cpu = new Accelerator("cpu:0");
    using twin = new Accelerator("pjrt:0", { env });
    using foreign = new Accelerator("pjrt:1", { plugin: `${installation}/libtpu.so` });
    const ended = new Accelerator("pjrt:1", { env });
    ended.dispose();
    await expectError(() => new Mesh([]), "BAD_USAGE", /one or more/);
    await expectError(() => new Mesh(one as never), "BAD_USAGE", /a list/);
    await expectError(() => new Mesh([one, 1 as never]), "BAD_USAGE", /Accelerator/);
    await expectError(() => new Mesh([one, cpu]), "UNSUPPORTED", /cpu:0 cannot be part/);
    await expectError(() => new Mesh([mesh]), "UNSUPPORTED", /cannot be part/);
    await expectError(() => new Mesh([one, twin]), "BAD_USAGE", /same device/);
    await expectError(() => new Mesh([one, foreign]), "DEVICE_MISMATCH", /pjrt:0 and pjrt:1 differ/);
    await expectError(() => new Mesh([one, ended]), "DISPOSED");
  });

  test("may have one device, and ends what it has made", async () => {
    const lone = new Mesh([one]);
    const x = lone.tensor([1, 2, 3], { shard: 0 });
    expect([x.sharding, x.sum().item()]).toEqual([{ shard: null, parts: [1] }, 6]);
    lone.dispose();
    await expectError(() => x.sum(), "DISPOSED");
    await expectError(() => lone.zeros([1]), "DISPOSED", /Mesh/);
  });
});

describe("tensors", () => {
  test("each device holds only its own part, in the mesh's order, also of a result", () => {
    using backwards = new Mesh(devices.toReversed());
    const doubled = one.tensor(counting(2, 8)).to(backwards, { shard: 1 }).mul(2);
    expect(addressesOf(doubled).map((address) => [...new Float32Array(readMemory(address, 16))])).toEqual(
      range(4).map((at) => [0, 2, 16, 18].map((value) => value + 4 * at)),
    );
    expect([doubled.sharding, doubled.device]).toEqual([{ shard: 1, parts: [1, 4] }, backwards.id]);
  });

  test.each([8, 9, 2])("%i rows compute as on one device, and stay split where they can", async (rows) => {
    const compute = jit((x: Tensor) => [x.mul(2), x.softmax(0), x.sum(1), x.t().matmul(x), x.argmax(0), x.cumsum(0)]);
    const whole = one.tensor(counting(rows, 3));
    const x = whole.to(mesh, { shard: 0 });
    const results = await compute.async(x);
    expectAlike(results.map(arrayOf), compute(whole).map(arrayOf));
    expect(results.slice(0, 4).map(({ sharding }) => sharding?.shard)).toEqual([0, 0, 0, null]);
    const moved = [x.to(mesh), x.to(mesh, { shard: -1 }), x.to("float64"), x.to(one)];
    expect(moved.map(({ sharding }) => sharding?.shard)).toEqual([null, 1, 0, undefined]);
    for (const tensor of moved) expect([...(await tensor.data())]).toEqual(range(3 * rows));
  });

  test("a tensor that is changed in place keeps its sharding, and within jit its memory", async () => {
    const [split, whole] = [mesh.tensor(counting(4, 4), { shard: 0 }), mesh.ones([4, 4])];
    whole.add_(split);
    split.copy_(whole).select(0, 1).fill_(-1);
    const step = jit(() => void whole.add_(split.mul_(2)));
    const before = [split, whole].map(addressesOf);
    step();
    await step.async();
    expect([split, whole].map(addressesOf)).toEqual(before);
    expect([split.sharding?.shard, whole.sharding?.shard]).toEqual([0, null]);
    expect([...whole.dataSync()]).toEqual(range(16).map((at) => at + 1 + 6 * (at >> 2 === 1 ? -1 : at + 1)));
  });

  test("a seed gives the numbers that it gives on one device", () => {
    for (const each of [one, mesh]) each.manualSeed(5);
    expect(mesh.rand([8]).tolist()).toEqual(one.rand([8]).tolist());
  });

  test("a checkpoint is saved whole, and loaded in parts", async () => {
    const path = `${folder}/weights.safetensors`;
    await saveSafetensors(path, { matrix: mesh.tensor(counting(3, 5), { shard: 0 }), bias: mesh.tensor([7]) });
    const { matrix, bias } = await loadSafetensors(path, mesh, { shard: (_, shape) => (shape.length > 1 ? 1 : null) });
    expect([matrix?.tolist(), matrix?.sharding?.shard, bias?.sharding?.shard]).toEqual([counting(3, 5), 1, null]);
    await expectError(() => loadSafetensors(path, mesh, { shard: () => 1 }), "OUT_OF_RANGE", /shard in .bias/);
  });

  test("what cannot be sharded is refused", async () => {
    const x = mesh.ones([4]);
    await expectError(() => x.to(mesh, { shard: 1 }), "OUT_OF_RANGE", /dimension to shard/);
    await expectError(() => x.to(mesh, { shards: 0 } as never), "BAD_USAGE", /shards/);
    await expectError(() => x.to(one, { shard: 0 }), "BAD_USAGE", /one device/);
    await expectError(() => jit((y) => y.to(mesh, { shard: 0 }))(x), "NOT_TRACEABLE", /shard/);
    await expectError(() => x.add(one.ones([4])), "DEVICE_MISMATCH", /mesh/);
  });
});

describe("a failure", () => {
  test("in one shard is reported as on one device, and loses nothing", async () => {
    const integers = (values: number[]) => mesh.tensor(values, { dtype: "int64", shard: 0 });
    const x = integers([6, 6, 6, 6, 6]);
    const divide = jit((divisor) => void x.copy_(x.floorDivide(divisor)));
    await expectError(() => divide.async(integers([1, 2, 3, 1, 0])), "COMPUTE_FAILED", /division by zero/);
    await expectError(() => x.indexSelect(0, integers([0, 1, 2, 5])).data(), "COMPUTE_FAILED", /out of range/);
    // The zeros that pad the last shards are no divisors.
    divide(integers([1, 2, 3, 6, 1]));
    expect(x.tolist()).toEqual([6, 3, 2, 1, 6]);
  });

  test("of one device's part leaves no other device waiting", async () => {
    const [sound, x] = range(2).map(() => mesh.tensor(counting(4, 1), { shard: 0 })) as [Tensor, Tensor];
    const failed = jit((rows) =>
      rows
        .expand(4, 2 ** 36)
        .cumsum(1)
        .amax(1, true),
    )(sound);
    await expectError(() => failed.data(), "OUT_OF_MEMORY");
    // The plugin cannot be made to fail on one device alone, so the two tensors exchange their third parts.
    const [ours, theirs] = [buffersOf(x), buffersOf(failed)];
    [ours[2], theirs[2]] = [theirs[2] as Pointer, ours[2] as Pointer];
    const total = jit((rows) => rows.sum());
    await expectError(() => total(x).item(), "OUT_OF_MEMORY");
    await expectError(() => total.async(x), "OUT_OF_MEMORY");
    expect(total(sound).item()).toBe(6);
  });
});

test.each([
  ["data-parallel", undefined],
  ["with sharded weights too", 1],
])("training, %s, matches one device and compiles once", (_, weightShard) => {
  one.manualSeed(1);
  const start = { up: one.randn([6, 16]), down: one.randn([16, 4]) };
  const [inputs, labels] = [one.randn([10, 6]), one.randint(4, [10])];
  type Weights = typeof start;
  const lossOf = ({ up, down }: Weights, x: Tensor, y: Tensor) => nn.crossEntropy(x.matmul(up).tanh().matmul(down), y);

  const train = (place: (tensor: Tensor, shard?: number) => Tensor) => {
    const weights = { up: place(start.up, weightShard), down: place(start.down) };
    const [x, y] = [place(inputs, 0), place(labels, 0)];
    using optimizer = new nn.AdamW(weights, { lr: 0.05 });
    using step = jit((batch: Tensor, truth: Tensor) => {
      const [loss, gradients] = valueAndGrad(lossOf)(weights, batch, truth);
      optimizer.step(gradients);
      return loss;
    });
    const first = arrayOf(step(x, y));
    compilations.mockClear();
    const last = range(50).map(() => step(x, y))[49] as Tensor;
    expect([last.item() < Number(first.data[0]) / 10, compilations.mock.calls.length]).toEqual([true, 0]);
    return { weights, arrays: [first, ...[last, weights.up, weights.down].map(arrayOf)] };
  };
  const { weights, arrays } = train((tensor, shard) => tensor.to(mesh, { shard }));
  expectAlike(arrays, train((tensor) => tensor.clone()).arrays, "training", 1e-4);
  expect([weights.up.sharding?.shard, weights.down.sharding?.shard]).toEqual([weightShard ?? null, null]);
});

describe("models", () => {
  test("MiniLM matches one device, with the batch split or the weights", async () => {
    const ids = range(6).map((row) => range(16).map((column) => 2000 + ((37 * (16 * row + column)) % 900)));
    const tokens = one.tensor(ids, { dtype: "int64" });
    const inputs = [tokens, tokens.gt(2050).to("int64"), tokens.mul(0)].map(arrayOf);
    using whole = await launch(miniLm, one);
    const expected = await whole.infer(inputs);
    for (const [shard, parts] of [
      ["batch", [4, 1, 1]],
      ["weights", [1, 1, 4]],
    ] as const) {
      using model = await launch(miniLm, mesh, { shard });
      const outputs = await model.forward(inputs);
      expect(outputs[0]?.sharding?.parts).toEqual(parts);
      expectAlike([...outputs.map(arrayOf), ...(await model.infer(inputs))], [...expected, ...expected], shard);
    }
    await expectError(() => launch(miniLm, one, { shard: "batch" }), "BAD_USAGE", /one device/);
  });

  const PARTS = { layers: ["2,2", "4,1", "1,1"], exchange: ["1,1", "4,1"], local: ["4,1"], free: ["1,4"] };
  const exports = Object.entries(PARTS).flatMap(([name, parts]) =>
    ["shardy", "gspmd"].map((form) => [`${name}-${form}`, parts] as const),
  );

  test.each(exports)("JAX's export %s gives what JAX gives, sharded as it asks", async (name, parts) => {
    // The last comes from the cache.
    for (const extension of ["mlir", "mlirbc", "mlirbc"]) {
      using model = await launch(`${folder}/${name}.${extension}`);
      await expectSameAsJax(model, mesh, folder, name, 1e-5);
      const outputs = await model.forward(arraysOf(folder, name, "input").map((input) => mesh.tensor(input)));
      expectAlike(outputs.map(arrayOf), arraysOf(folder, name, "output"));
      expect(outputs.map(({ sharding }) => sharding?.parts.join())).toEqual(parts);
    }
  });

  test.each(["mlir", "mlirbc"])("an export (%s) for another number of devices is refused", async (extension) => {
    using pair = new Mesh(devices.slice(2));
    const refuse = (name: string, on: Accelerator | Mesh, message: RegExp) =>
      expectError(() => launch(`${folder}/${name}.${extension}`, on), "UNSUPPORTED", message);
    for (const form of ["shardy", "gspmd"]) {
      await refuse(`layers-${form}`, pair, /for 4 devices, but the Mesh has 2/);
      await refuse(`exchange-${form}`, one, /all_reduce/);
      await refuse(`local-${form}`, one, /shard_map/);
    }
    await refuse("single", mesh, /for 1 device, but the Mesh has 4/);
  });

  test("bytecode that is cut short has no number of devices", () => {
    const bytes = readFileSync(`${folder}/layers-shardy.mlirbc`);
    const counts = range(bytes.length + 1).map((end) => moduleInteger(bytes.subarray(0, end), "mhlo.num_partitions"));
    expect([...new Set(counts)]).toEqual([undefined, 4]);
  });

  test("each mesh has programs of its own in the cache, and one device refuses them", async () => {
    const cached = () => readdirSync(`${env.CHIPMUX_CACHE_DIR}/programs`);
    const before = cached();
    for (const order of ["01", "10", "23", "01"]) {
      using pair = new Mesh([...order].map((n) => devices[Number(n)] as Accelerator));
      expect(pair.tensor([3, 4], { shard: 0 }).prod().item()).toBe(12);
    }
    const added = cached().filter((name) => !before.includes(name));
    expect(added).toHaveLength(3);
    await expectError(() => launch(`${env.CHIPMUX_CACHE_DIR}/programs/${added[0]}`, one), "UNSUPPORTED", /2 × cpu/);
  });
});

test("meshes that overlap, in any order and all at once, finish with one thread asked for", async () => {
  const script = `const { Accelerator, jit, Mesh } = await import("${installation}/dist/index.js");
    const { readdirSync, readFileSync } = await import("node:fs");
    const devices = [0, 1, 2, 3].map((n) => new Accelerator("pjrt:" + n));
    const meshes = ["0123", "3210", "12"].map((order) => new Mesh([...order].map((n) => devices[n])));
    const mix = jit((x) => x.t().matmul(x).div(x.sum(0)));
    const ones = devices[0].ones([128, 128]);
    const xs = [ones, ...meshes.map((mesh) => ones.to(mesh, { shard: 0 }))];
    for (const device of devices.slice(1)) device.dispose();
    const calls = xs.flatMap((x) => Array.from({ length: 20 }, () => mix.async(x)));
    // More than XLA lets wait on a device.
    for (let round = 0; round < 100; round++) for (const x of xs) calls.push(mix(x));
    const results = await Promise.all(calls.map(async (call) => (await (await call).data()).at(-1)));
    const names = readdirSync("/proc/self/task").map((task) => readFileSync("/proc/self/task/" + task + "/comm", "utf8"));
    const threads = names.filter((name) => name.includes("XLAEigen")).length;
    console.log(JSON.stringify([results.length, [...new Set(results)], threads, process.env.PJRT_NPROC]));`;
  const job = simulate("cpu").spawn(offline(process.execPath, "--input-type=module", "-e", script), {
    env: { ...env, PJRT_NPROC: "1" },
  });
  const { stdout, ...ending } = await job.finish();
  expect(ending).toEqual({ code: 0, signal: null, stderr: "" });
  const [ofAccelerators, ofMeshes] = [4, 9];
  expect(JSON.parse(stdout)).toEqual([480, [1], ofAccelerators + ofMeshes, "1"]);
});
