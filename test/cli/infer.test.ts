import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { formatNpy } from "../../src/cli/infer/npy.js";
import { encodeOnnx, type OnnxValue } from "../../src/compute/onnx/encode.js";
import { expectRefusal, simulate } from "../support/host.js";
import { MODELS } from "../support/models.js";
import { parseNpy } from "../support/npy.js";

function hostWithFiles(profile = "cpu") {
  const host = simulate(profile);
  const save = (name: string, shape: number[], ...values: number[]) =>
    host.write(name, Buffer.concat(formatNpy({ dtype: "float32", shape, data: Float32Array.from(values) })));
  host.write("two.onnx", MODELS.sumAndDifference);
  host.write("text.onnx", MODELS.lookUp);
  host.write("junk.onnx", "junk");
  host.write("doubles.npy", Buffer.concat(formatNpy({ dtype: "float64", shape: [2], data: new Float64Array(2) })));
  save("rows.npy", [2, 2], 1, 2, 3, 4);
  save("sum.npy", [1, 2], 0, 0);
  save("b.npy", [2], 10, 20);
  return host;
}

test("it describes a model, and shows its names as text", async () => {
  const { stdout } = await hostWithFiles().chipmux("infer two.onnx");
  expect(stdout).toMatch(/^two.onnx \(onnx\) on cpu:0, with ONNX Runtime/);
  expect(stdout).toMatch(/input +a +float32 +\[batch, 2\]/);
  expect(stdout).toContain("the difference\\x1b[2J");
});

test.each(["rows.npy b.npy", "b.npy rows.npy", "b=b.npy a=rows.npy"])(
  "it runs on %s, and writes only into the folder",
  async (files) => {
    const host = hostWithFiles();
    const { stdout } = await host.chipmux(`infer two.onnx ${files} --output out/new`);
    const folder = `${host.root}/home/out/new`;
    expect(stdout).toMatch(/sum +float32 +\[2, 2\] +out\/new\/sum.npy +11 22 13 24/);
    expect(readdirSync(folder).sort()).toEqual(["__the_difference_2J.npy", "sum.npy"]);
    expect(parseNpy(readFileSync(`${folder}/sum.npy`))).toEqual({
      dtype: "float32",
      shape: [2, 2],
      data: Float32Array.of(11, 22, 13, 24),
    });
  },
);

test("an input may be a pipe, whose length is checked too", async () => {
  const host = hostWithFiles();
  // More than a pipe holds at once.
  const data = new Float32Array(200_000).fill(1).fill(5, -1);
  host.write("long.npy", Buffer.concat(formatNpy({ dtype: "float32", shape: [100_000, 2], data })));
  const pipe = (producer: string) =>
    host.spawn(["bash", "-c", `${producer} | chipmux infer two.onnx /dev/stdin <(cat b.npy) -o out`]).finish();

  expect(await pipe("cat long.npy")).toMatchObject({ code: 0 });
  expect(parseNpy(readFileSync(`${host.root}/home/out/sum.npy`)).data.slice(-2)).toEqual(Float32Array.of(11, 25));
  expectRefusal(await pipe("head -c -4 long.npy"), 1, /stdin has 799996 bytes of data, where .* has 800000/);
  expectRefusal(await pipe("cat rows.npy b.npy"), 1, /stdin has more than 16 bytes of data/);
});

test.each([1, 2])("it times %i calls at once, on made-up inputs", async (concurrency) => {
  const { timing, results } = await hostWithFiles().json(
    `infer two.onnx --runs 50 --dims batch=7 --concurrency ${concurrency}`,
  );
  expect(results.outputs[0]).toEqual({ name: "sum", shape: [7, 2] });
  expect(timing).toMatchObject({ runs: 50, concurrency, pinned: true });
  const { min, p50, p90, p99, max } = timing.latencyMs;
  expect([0, min, p50, p90, p99, max]).toEqual([0, min, p50, p90, p99, max].sort((a, b) => a - b));
  expect(timing.perSecond).toBeLessThan((1.01 * concurrency * 1000) / min);
});

test("a terminal gets a progress bar, which is then erased, and a pipe does not", async () => {
  const host = hostWithFiles();
  expect(await host.chipmux("infer two.onnx --for 150ms")).toMatchObject({ code: 0, stderr: "" });
  const shell = await host.terminal();
  shell.type("chipmux infer two.onnx --for 500ms\n");
  await shell.shows(/Throughput: [\d.]+ a second/);
  expect(shell.stdout).toMatch(/█+░+ \d+%/);
  expect(shell.stdout).toContain("%\r\x1b[K");
});

test("under an accelerator's lease it does not turn to the CPU unasked", async () => {
  const infer = ["chipmux", "infer", "two.onnx"];
  expectRefusal(await hostWithFiles("v5e-1").chipmux("run", infer), 2, /libtpu is needed/);
  const host = hostWithFiles("aries");
  expectRefusal(await host.chipmux("run", infer), 2, /leased mblt:0, which runs no ONNX .*\n.*--device cpu:0/);
  expect(await host.chipmux("run", ["chipmux", "infer", "two.onnx", "--device", "cpu:0"])).toMatchObject({ code: 0 });
});

test.each([
  ["", 2, /needs a model/],
  ["missing.onnx", 1, /no such file/],
  ["junk.onnx", 1, /expected an ONNX model/],
  ["two.onnx --device 0", 2, /no accelerator/],
  ["two.onnx rows.npy", 2, /takes 2 inputs, but got 1/],
  ["two.onnx c=rows.npy b.npy", 2, /no input "c"/],
  ["two.onnx b.npy b=rows.npy", 2, /given twice/],
  ["two.onnx nowhere.npy b.npy", 1, /nowhere.npy does not exist/],
  ["two.onnx two.onnx b.npy", 1, /two.onnx is not an .npy file/],
  ["two.onnx rows.npy doubles.npy", 2, /"b" to be float32, but got float64/],
  ["two.onnx rows.npy rows.npy", 2, /shape \[2\], but got \[2, 2\]/],
  ["two.onnx sum.npy b.npy -o .", 2, /overwrite the input sum.npy/],
  ["two.onnx rows.npy b.npy -o rows.npy", 1, /cannot write rows.npy/],
  ["two.onnx --time --dims size=3", 2, /no dynamic dimension "size"\n.*batch/],
  ["two.onnx --time --dims batch=0.5", 2, /not a whole number/],
  ["two.onnx --dims batch=2", 2, /Give --time/],
  ["two.onnx --runs 0", 2, /not a whole number/],
  ["two.onnx --concurrency 99", 2, /at most 3 calls/],
  ["text.onnx --time", 2, /"words" cannot be made up/],
])("infer %s", async (args, code, message) => {
  expectRefusal(await hostWithFiles().chipmux(`infer ${args}`), code, message);
});

test("with --json a failure keeps its code", async () => {
  expect((await hostWithFiles().json("infer junk.onnx")).error.code).toBe("BAD_MODEL");
});

test("an input with a default is listed, and NAME=FILE overrides it, in timing too", async () => {
  const host = simulate("cpu");
  const floats = (name: string, ...values: number[]) =>
    host.write(name, Buffer.concat(formatNpy({ data: Float32Array.from(values), dtype: "float32", shape: [2] })));
  const [x, bias] = ["x", "bias"].map((name) => ({ name, dtype: "float32" as const, shape: [2] }));
  host.write(
    "net.onnx",
    encodeOnnx({
      inputs: [x, bias] as OnnxValue[],
      outputs: [{ name: "y", dtype: "float32", shape: [2] }],
      nodes: [{ op: "Add", inputs: ["x", "bias"], output: "y" }],
      weights: { bias: { dtype: "float32", shape: [2], data: Float32Array.of(10, 10) } },
    }),
  );
  floats("x.npy", 1, 2);
  floats("other.npy", 30, 40);
  expect((await host.chipmux("infer net.onnx x.npy")).stdout).toMatch(/^default +bias .*\n.* 11,? 12/m);
  expect((await host.chipmux("infer net.onnx x.npy bias=other.npy")).stdout).toMatch(/ 31,? 42/);
  const { timing, overridableInputs } = JSON.parse(
    (await host.chipmux("infer net.onnx x.npy bias=other.npy --runs 2 --json")).stdout,
  );
  expect([timing.pinned, overridableInputs]).toEqual([true, [bias]]);
});
