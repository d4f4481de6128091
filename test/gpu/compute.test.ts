import { describe, expect, test } from "vitest";
import { Accelerator, Model } from "../../src/index.js";
import { expectSameAsJax, exportNetworks, NETWORKS } from "../interop/networks.js";
import { askPyTorch, problemsOnXla } from "../interop/tensors/oracle.js";
import { SUITES } from "../interop/tensors/suites.js";
import { expectError } from "../support/errors.js";
import { ENV, firstGpu, json, nvidiaSmi, PYTHON } from "./real-host.js";

/** Unless an export asks for more, a GPU multiplies float32 matrices with 10 bits of fraction. */
const TF32_TOLERANCE = 5e-3;

const openGpu = () => new Accelerator("cuda:0", { env: ENV });

// First, since this process keeps the GPU once it has opened it.
test("it passes the conformance suite, by the command for it", async () => {
  const { results, capabilities } = await json("conform cuda:0");
  expect(results.filter((result: object) => "problem" in result)).toEqual([]);
  expect([results.length > 20, capabilities.pinnedAccess]).toEqual([true, "dma"]);
});

test("networks from JAX give what JAX gives, from arrays and from pinned memory", async () => {
  const folder = exportNetworks(PYTHON);
  using gpu = openGpu();
  for (const name of [...NETWORKS, "own_layouts"]) {
    for (const form of ["mlir", "mlirbc"]) {
      using model = await Model.load(`${folder}/${name}.${form}`);
      await model.launch(gpu);
      await expectSameAsJax(model, gpu, folder, name, TF32_TOLERANCE);
    }
  }
});

test("running out of memory is a typed error, and work goes on", async () => {
  using gpu = openGpu();
  await expectError(
    () =>
      gpu
        .ones([2 ** 20, 2 ** 17])
        .sum()
        .data(),
    "OUT_OF_MEMORY",
  );
  expect(gpu.ones([3]).sum().item()).toBe(3);
});

test("more than three quarters of its memory can be used, and all goes back on disposal", async () => {
  const mib = (what: string) => Number(nvidiaSmi(`gpu=memory.${what}`));
  const piece = new Uint8Array(128 * 2 ** 20);
  {
    using gpu = openGpu();
    const pieces = Array.from({ length: Math.ceil((0.8 * mib("total")) / 128) }, () => gpu.tensor(piece));
    await gpu.synchronize();
    expect(mib("used")).toBeGreaterThan(128 * pieces.length);
  }
  await expect.poll(() => mib("used")).toBeLessThan(0.2 * mib("total"));
  expect((await firstGpu()).state).toBe("leased");
  using again = openGpu();
  expect(again.ones([3]).sum().item()).toBe(3);
});

describe("tensors give what PyTorch gives", () => {
  for (const { name, generate, modes } of SUITES) {
    test(name, () => {
      using gpu = openGpu();
      const programs = generate();
      expect(problemsOnXla(gpu, programs, askPyTorch(PYTHON, programs), modes).slice(0, 20)).toEqual([]);
    });
  }
});
