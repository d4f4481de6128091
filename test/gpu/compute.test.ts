import { describe, expect, test } from "vitest";
import { Accelerator, Model } from "../../src/index.js";
import { expectSameAsJax, exportNetworks, NETWORKS } from "../interop/networks.js";
import { askPyTorch, problemsOnXla } from "../interop/tensors/oracle.js";
import { SUITES } from "../interop/tensors/suites.js";
import { expectError } from "../support/errors.js";
import { ENV, json, PYTHON } from "./real-host.js";

/** Unless an export asks for more, a GPU multiplies float32 matrices with 10 bits of fraction. */
const TF32_TOLERANCE = 5e-3;

const openGpu = () => new Accelerator("cuda:0", { env: ENV });

test("it passes the conformance suite, by the command for it", async () => {
  const { results, capabilities } = await json("conform cuda:0");
  expect(results.filter((result: object) => "problem" in result)).toEqual([]);
  expect([results.length > 20, capabilities.pinnedAccess]).toEqual([true, "dma"]);
});

test("networks from JAX give what JAX gives, from arrays and from pinned memory", async () => {
  const folder = exportNetworks(PYTHON);
  using gpu = openGpu();
  for (const name of NETWORKS) {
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

describe("tensors give what PyTorch gives", () => {
  for (const { name, generate, modes } of SUITES) {
    test(name, () => {
      using gpu = openGpu();
      const programs = generate();
      expect(problemsOnXla(gpu, programs, askPyTorch(PYTHON, programs), modes).slice(0, 20)).toEqual([]);
    });
  }
});
