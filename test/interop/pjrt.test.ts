import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, realpathSync, statSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { BUFFER_TYPES, EXTENSIONS, FUNCTIONS, STRUCTS } from "../../src/compute/drivers/pjrt/api/abi.js";
import { Plugin } from "../../src/compute/drivers/pjrt/api/plugin.js";
import type { StructType } from "../../src/compute/drivers/pjrt/api/struct.js";
import type { Cell } from "../../src/compute/drivers/pjrt/cell.js";
import { Accelerator, jit, Model, scope, Tensor } from "../../src/index.js";
import { expectError } from "../support/errors.js";
import { CHIPMUX, installation, simulate } from "../support/host.js";
import { PRIMITIVES } from "../support/primitives.js";
import { expectFailuresInRegions, expectPrimitive } from "../support/run-primitives.js";
import { copyInLayout, LAYOUT_CASES } from "./layouts.js";
import { expectSameAsJax, exportNetworks, NETWORKS, runJax } from "./networks.js";
import { offline, PROGRAM_CACHE, peer, xlaCpu } from "./peers.js";

const env = { CHIPMUX_PJRT_PLUGIN: xlaCpu(), CHIPMUX_CACHE_DIR: PROGRAM_CACHE };
const device = new Accelerator("pjrt:0", { env });
let folder: string;

beforeAll(() => {
  folder = exportNetworks();
}, 120_000);

async function launch(source: string | Uint8Array, on = device): Promise<Model> {
  const model = await Model.load(typeof source === "string" ? resolve(folder, source) : source);
  await model.launch(on);
  return model;
}

/** In a process of its own, whose exit status and silence count too. */
async function outputOf(script: string, more = {}): Promise<string> {
  const prelude = `const { Accelerator, jit, Model } = await import("${installation}/dist/index.js");`;
  const job = simulate("cpu").spawn(
    offline(process.execPath, "--expose-gc", "--input-type=module", "-e", prelude + script),
    { env: { ...env, ...more } },
  );
  const { stdout, ...ending } = await job.finish();
  expect(ending).toEqual({ code: 0, signal: null, stderr: "" });
  return stdout.trim();
}

test("XLA's CPU plugin passes the conformance suite, by the command for it", { timeout: 900_000 }, async () => {
  const { code, stdout } = await simulate("cpu")
    .spawn(offline(...CHIPMUX, "conform", "pjrt:3", "--json"), { env })
    .finish();
  const { results, capabilities } = JSON.parse(stdout);
  expect(results.filter((result: object) => "problem" in result)).toEqual([]);
  expect([code, results.length > 20, capabilities.tensorDTypes.includes("bfloat16")]).toEqual([0, true, true]);
});

test("every function, field and constant that we use is where the plugin's header has it", () => {
  const layoutOf = (struct: string, { size, words }: StructType) => [
    `${struct}_STRUCT_SIZE <= ${size}`,
    ...Object.entries(words).map(([field, word]) => `offsetof(${struct}, ${field}) == ${8 * word}`),
  ];
  const typeName = (dtype: string) =>
    dtype.replace(/^int/, "S").replace(/uint/, "U").replace("float", "F").replace("bool", "PRED").toUpperCase();
  const checks = [
    ...Object.entries(FUNCTIONS).flatMap(([name, entry]) => [
      `offsetof(PJRT_Api, PJRT_${name}) == ${40 + 8 * entry.slot}`,
      ...layoutOf(`PJRT_${name}_Args`, entry),
    ]),
    ...Object.entries(STRUCTS).flatMap(([name, type]) => layoutOf(`PJRT_${name}`, type)),
    ...Object.entries(EXTENSIONS).map(([name, code]) => `PJRT_Extension_Type_${name} == ${code}`),
    ...Object.entries(BUFFER_TYPES).map(([dtype, code]) => `PJRT_Buffer_Type_${typeName(dtype)} == ${code}`),
  ].map((check) => `static_assert(${check}, "${check}");`);
  const input = ['#include "pjrt_c_api.h"', ...checks].join("\n");
  const include = dirname(xlaCpu("include/pjrt_c_api.h"));
  expect(
    execFileSync("c++", ["-fsyntax-only", "-w", "-I", include, "-x", "c++", "-"], { input, encoding: "utf8" }),
  ).toBe("");
});

describe("models", () => {
  test.each([...NETWORKS, "own_layouts"].flatMap((name) => [`${name}.mlir`, `${name}.mlirbc`]))(
    "%s gives what JAX gives",
    async (file) => {
      using model = await launch(readFileSync(`${folder}/${file}`));
      await expectSameAsJax(model, device, folder, file.split(".")[0] as string, 1e-5);
    },
  );

  test.each(LAYOUT_CASES)("%j in layout %j, of %s, is taken and given in row-major order", async (...args) => {
    const { text, input, outputs } = copyInLayout(...args);
    // The second comes from the cache.
    for (const _ of range(2)) {
      using model = await launch(Buffer.from(text));
      expect(model.inferSync(input).map(({ data }) => data.join())).toEqual(outputs);
    }
  });

  test("a program that would reuse its input's memory leaves the caller's alone", async () => {
    using model = await launch("donating.mlir");
    const [x, y] = range(2).map(() => device.allocatePinnedMemory([64, 64]));
    x?.data.fill(3);
    await model.inferPinnedMemory([x as never], [y as never]);
    expect([x?.data[9], y?.data[9]]).toEqual([3, 6]);
  });

  test("forward reuses the memory of a donated tensor, unless another tensor still has its elements", async () => {
    using model = await launch("donating.mlir");
    const addressOf = (tensor: Tensor) => {
      const [buffer] = (Tensor.unwrap(tensor).buffer() as Cell).buffers;
      return Plugin.start(realpathSync(xlaCpu())).call("Buffer_UnsafePointer", { buffer }).pointer("buffer_pointer");
    };
    const once = async (x: Tensor, donate: boolean) => {
      x.dataSync();
      const before = addressOf(x);
      const [y] = (await model.forward([x], { donate })) as [Tensor];
      return [y.dataSync()[9], addressOf(y) === before, x.disposed];
    };
    const threes = () => device.full([64, 64], 3);
    const shared = threes();
    const row = shared.select(0, 5);
    expect([await once(threes(), true), await once(threes(), false), await once(shared, true)]).toEqual([
      [6, true, true],
      [6, false, false],
      [6, false, true],
    ]);
    expect(row.sum().item()).toBe(3 * 64);
  });

  test("forward refuses a tensor whose computation has failed", async () => {
    using model = await launch("donating.mlir");
    const quotients = device.ones([64, 64], { dtype: "int32" }).floorDivide(0).to("float32");
    await expectError(() => model.forward([quotients]), "COMPUTE_FAILED", /division by zero/);
  });

  test("text as an editor saves it, with a large and an empty output, and a sharded program", async () => {
    const text = `func.func @main(%x: tensor<bf16>) -> (tensor<300x400xbf16>, tensor<0xbf16>) {
      %all = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<bf16>) -> tensor<300x400xbf16>
      %none = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<bf16>) -> tensor<0xbf16>
      return %all, %none : tensor<300x400xbf16>, tensor<0xbf16> }`;
    using model = await launch(Buffer.from(`\ufeff\r\n${text.replaceAll("\n", "\r\n")}`));
    expect(model.inferSync(Uint16Array.of(7)).map(({ data }) => [data.length, data.at(-1)])).toEqual([
      [120_000, 7],
      [0, undefined],
    ]);
    using sharded = await launch("sharded.mlirbc");
    expect(sharded.inferSync(new Float32Array(32).fill(1))[0]?.data).toEqual(new Float32Array(4).fill(8));
  });

  test("what cannot run is a typed error", async () => {
    await expectError(() => launch(Buffer.from("module { nonsense }")), "BAD_MODEL", /nonsense/);
    await expectError(() => launch(Buffer.from("module {}")), "BAD_MODEL", /main/);
    await expectError(() => launch(readFileSync(`${folder}/mlp.mlirbc`).subarray(0, 300)), "BAD_MODEL");
    await expectError(() => launch(Buffer.from("func.func private @main() -> tensor<f32>")), "BAD_MODEL", /no body/);
    const calling = (name: string, callee: string) =>
      `func.func @${name}() { func.call @${callee}() : () -> ()\n return }\n`;
    await expectError(() => launch(Buffer.from(calling("main", "f") + calling("f", "main"))), "BAD_MODEL", /recursive/);
    await expectError(() => launch("symbolic.mlir"), "BAD_MODEL", /dynamic_broadcast_in_dim/);
    const tiled = Buffer.from(copyInLayout([2, 4], [0, 1]).text.replaceAll("{0,1}", "{0,1:T(2,2)}"));
    await expectError(() => launch(tiled), "UNSUPPORTED", /input0 has a tiled layout/);
    for (const form of ["mlir", "mlirbc"])
      await expectError(() => launch(`collective.${form}`), "UNSUPPORTED", /all_reduce/);
    await expectError(() => launch("complex.mlir"), "UNSUPPORTED", /output0/);
    await expectError(
      () => launch(resolve("test/fixtures/program-1.pjrt")),
      "UNSUPPORTED",
      /compiled for TPU v6 lite, but this is cpu/,
    );
    await expectError(
      async () => (await Model.load(Buffer.from("junk"), { format: "pjrt" })).launch(device),
      "BAD_MODEL",
    );
    using model = await launch("convnet.mlir");
    await expectError(() => model.infer(new Float32Array(5)), "SHAPE_MISMATCH", /\[2, 16, 16, 3\], but got 5/);
    using cpu = new Accelerator("cpu:0");
    await expectError(
      () => model.inferPinnedMemory([cpu.allocatePinnedMemory([1])], [cpu.allocatePinnedMemory([1])]),
      "DEVICE_MISMATCH",
    );
  });
});

test("a compiled program is cached, is itself a model, and is rebuilt if it is damaged", async () => {
  const cache = `${simulate("cpu").root}/cache`;
  const script = 'await new Accelerator("pjrt:0").tensor([1, 2]).exp().data()';
  const run = async () => {
    await outputOf(script, { CHIPMUX_CACHE_DIR: cache });
    const [name, ...others] = readdirSync(`${cache}/programs`);
    expect(others).toEqual([]);
    return { path: `${cache}/programs/${name}`, inode: statSync(`${cache}/programs/${name}`).ino };
  };
  const first = await run();
  expect(await run()).toEqual(first);

  const whole = readFileSync(first.path);
  writeFileSync(first.path, whole.with(-50, ~(whole.at(-50) as number)));
  await expectError(() => launch(first.path), "BAD_MODEL", /damaged/);
  expect((await run()).inode).not.toBe(first.inode);
  for (const model of [
    await launch(first.path),
    await Model.load(whole.subarray(whole.indexOf(10) + 1), { format: "pjrt" }),
  ]) {
    await model.launch(device);
    expect(model.inferSync(new Float32Array(2))[0]?.data).toEqual(Float32Array.of(1, 1));
  }
});

describe("primitives", () => {
  test.each(Object.keys(PRIMITIVES))("%s gives what its definition says", (name) => expectPrimitive(device, name, 3));

  test("a branch or a loop passes on a failure within it", () => expectFailuresInRegions(device));
});

describe("tensors", () => {
  test("the devices of one plugin share a program, which outlives the first to use it", () => {
    const [first, second] = [2, 3].map(
      (n) => new Accelerator(`pjrt:${n}`, { env: { ...env, CHIPMUX_CACHE_DIR: `${folder}/${n}` } }),
    );
    const sum = (on?: Accelerator) => on?.tensor([1, 2, 3, 4, 5, 6, 7]).cumsum(0).dataSync()[6];
    const sums = [sum(first), sum(second)];
    first?.dispose();
    expect([...sums, sum(second), existsSync(`${folder}/2`), existsSync(`${folder}/3`)]).toEqual([
      28,
      28,
      28,
      true,
      false,
    ]);
    second?.dispose();
  });

  test.each(["bfloat16", "float16"] as const)("a %s row keeps its infinities and NaNs in a product", (dtype) => {
    const matrix = device.tensor([1, -2, 3, 4], { shape: [2, 2], dtype });
    const products = [5, -Infinity, NaN].map((first) => device.tensor([[first, -1]], { dtype }).matmul(matrix));
    expect(products.flatMap((row) => row.flatten().tolist())).toEqual([2, -14, -Infinity, Infinity, NaN, NaN]);
  });

  test("one program reads, and one writes, a strided view at any offset", async () => {
    const cache = `${simulate("cpu").root}/cache`;
    const script = `const x = new Accelerator("pjrt:0").tensor(Float32Array.from({ length: 60 }, (_, n) => n), { shape: [3, 20] });
      for (let column = 1; column < 20; column++) x.select(1, column).neg_();
      console.log(x.dataSync().join())`;
    expect(await outputOf(script, { CHIPMUX_CACHE_DIR: cache })).toBe(
      range(60)
        .map((n) => (n % 20 ? -n : n))
        .join(),
    );
    expect(readdirSync(`${cache}/programs`)).toHaveLength(2);
  });

  test("compiling leaves the event loop free, and operations stay in order meanwhile", async () => {
    const x = device.tensor([1, 2, 3]);
    const long = jit((a) => range(300).reduce((total) => total.sin().add(a), a))(x);
    const [before, after] = [x.data(), x.mul_(2).data()];
    let turns = 0;
    const timer = setInterval(() => turns++, 1);
    await long.data();
    clearInterval(timer);
    expect([await before, await after, turns > 3]).toEqual([Float32Array.of(1, 2, 3), Float32Array.of(2, 4, 6), true]);
  });

  test("a blocking read overtakes a compilation that is under way", async () => {
    const sum = device.tensor([4, 5, 6, 7, 8]).cos().sum();
    const later = sum.data();
    await new Promise((resolve) => setTimeout(resolve, 5));
    expect(sum.item()).toBe((await later)[0]);
  });

  test("thousands of reads can be pending", () =>
    scope(async () => {
      const rows = device.arange(3000).view(3000, 1);
      const read = await Promise.all(range(3000).map((row) => rows.select(0, row).data()));
      expect(read.map(([value]) => Number(value))).toEqual(range(3000));
    }));

  test("they move between devices only when told to", async () => {
    using other = new Accelerator("pjrt:1", { env });
    using same = new Accelerator("pjrt:0", { plugin: xlaCpu() });
    expect(same.ones([]).add(device.ones([])).item()).toBe(2);
    const x = device.tensor([1.5], { dtype: "bfloat16" });
    await expectError(() => x.add(other.ones([1])), "DEVICE_MISMATCH", /on pjrt:0, but got it on pjrt:1/);
    expect(`${x.to(other).mul(2)}`).toBe("tensor([3.], shape=[1], dtype=bfloat16, device=pjrt:1)");
  });

  test("a device can be disposed of, collected or left while work is under way", async () => {
    const script = `
      for (const n of [1, 2, 3]) {
        const device = new Accelerator("pjrt:0");
        const read = device.ones([n, 77]).tan().data();
        device.ones([n, 78]).log();
        await new Promise((resolve) => setTimeout(resolve, 5));
        const idle = device.synchronize();
        device.dispose();
        await idle;
        gc();
        console.log((await read).length);
      }
      new Accelerator("pjrt:0").ones([900, 900]).tan().sum();
      setTimeout(() => process.exit(0), 10);`;
    expect(await outputOf(script)).toBe("77\n154\n231");
  });
});

test("the example trains in JAX and serves from Node", async () => {
  const host = simulate("cpu");
  runJax(peer("jax"), `${host.root}/home`, resolve("examples/jax/export.py"), "spirals.mlir");
  // A point on each of the three spirals.
  const points = range(3).map((arm) => [Math.cos, Math.sin].map((part) => part(2 + (arm * 2 * Math.PI) / 3)));
  const script = `
    process.argv = ["node", "serve.mjs", "spirals.mlir", "pjrt:0", "8000"];
    await import("${resolve("examples/jax/serve.mjs")}");
    const post = (body) => fetch("http://127.0.0.1:8000", { method: "POST", body });
    console.log(JSON.stringify([await (await post("${JSON.stringify(points)}")).json(), (await post("[[1]]")).status]));
    process.exit(0);`;
  const { stdout } = await host.spawn(offline(process.execPath, "--input-type=module", "-e", script), { env }).finish();
  const [chances, refusal] = JSON.parse(stdout);
  expect([range(3).map((arm) => chances[arm][arm] > 0.9), refusal]).toEqual([[true, true, true], 400]);
});
