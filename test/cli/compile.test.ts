import { existsSync, readFileSync } from "node:fs";
import { PbfWriter } from "pbf";
import { expect, test } from "vitest";
import { runNow } from "../../src/compute/async/steps.js";
import { parseProgramFile } from "../../src/compute/drivers/pjrt/program-file.js";
import { expectRefusal, installation, simulate } from "../support/host.js";
import { MODELS } from "../support/models.js";
import { declare, externalWeight, model, node } from "../support/onnx-parts.js";
import { parseVariables } from "../support/process.js";

// What `compile` asks of a compiler and makes of its answers, against a stand-in. test/libtpu has the real compiler.

const COMPILER = `${installation}/libtpu-compiler.so`;
const [KIB, GIB] = [2 ** 10, 2 ** 30];
const LIMIT = 16 * GIB;
const PROGRAM = "module { func.func @main() { return } }";

/** An HloModuleProto from float32 [4, 32] to bfloat16 [10]. The numbers are fields and types of XLA's protos. */
function hloModule(): Uint8Array {
  const out = new PbfWriter();
  const message = (field: number, write: () => void) => out.writeMessage(field, write, undefined);
  const array = (type: number, dimensions: number[]) => () => {
    out.writeVarintField(2, type);
    out.writePackedVarint(3, dimensions);
  };
  message(4, () => {
    message(1, array(11, [4, 32]));
    message(2, array(16, [10]));
  });
  return out.finish();
}

const memoryUse = (peak: number) => ({ COMPILER_MEMORY: [KIB, 2 * KIB, 3 * KIB, 4 * KIB, peak].join(" ") });

function setUp(profile = "cpu") {
  const host = simulate(profile);
  host.write("net.mlir", PROGRAM);
  const usual = { TPU_LIBRARY_PATH: COMPILER, COMPILER_HLO: host.write("hlo", hloModule()), ...memoryUse(9 * KIB) };
  const compile = (args: string, env = {}) => host.chipmux(`compile ${args}`, [], { env: { ...usual, ...env } });
  return { host, compile, home: `${host.root}/home` };
}

test("a program that fits is described, and its executable is written for that kind of TPU", async () => {
  const { compile, home } = setUp();
  const { code, stdout } = await compile("net.mlir --for v5e-8 -o net.pjrt");
  expect([code, ...stdout.trimEnd().split("\n")]).toEqual([
    0,
    "net.mlir fits one device of a v5litepod-8 (TPU stand-in), which has 16 GiB.",
    "It needs 9 KiB at its peak (arguments 2 KiB, outputs 3 KiB, temporaries 4 KiB), and 1 KiB for code.",
    "  input0  float32 [4, 32]",
    "  output0  bfloat16 [10]",
    "Wrote net.pjrt.",
  ]);
  expect(runNow(parseProgramFile(readFileSync(`${home}/net.pjrt`)))).toEqual({
    platform: "tpu",
    device: "TPU stand-in",
    executable: Buffer.from(PROGRAM),
  });
});

test("--json has the same figures", async () => {
  expect(JSON.parse((await setUp().compile("net.mlir --for V6E-8 --json")).stdout)).toEqual({
    schema: 1,
    program: "net.mlir",
    type: "v6e-8",
    device: "TPU stand-in",
    fits: true,
    limitBytes: LIMIT,
    inputs: [{ name: "input0", dtype: "float32", shape: [4, 32] }],
    outputs: [{ name: "output0", dtype: "bfloat16", shape: [10] }],
    memory: {
      codeBytes: KIB,
      argumentBytes: 2 * KIB,
      outputBytes: 3 * KIB,
      temporaryBytes: 4 * KIB,
      peakBytes: 9 * KIB,
    },
  });
});

test.each([
  ["v4-8", "v4:2x2x1 chip_config_name=megacore"],
  ["v5p-128", "v5p:4x4x4 chip_config_name=megacore"],
  ["v5e-1", "v5e:1x1 chips_per_host_bounds=1,1,1"],
  ["v5e-8", "v5e:2x4 chips_per_host_bounds=2,4,1"],
  ["v6e-32", "v6e:4x8"],
  ["7x-8", "tpu7x:2x2x1"],
])("%s is asked for in libtpu's own terms", async (type, topology) => {
  expect(await setUp().compile(`net.mlir --for ${type}`)).toMatchObject({ code: 0, stderr: `topology ${topology}\n` });
});

test("the code counts against the limit, to the byte", async () => {
  const { compile } = setUp();
  expect((await compile("net.mlir --for v6e-8", memoryUse(LIMIT - KIB))).code).toBe(0);
  expect((await compile("net.mlir --for v6e-8", memoryUse(LIMIT - KIB + 1))).code).toBe(1);
});

test.each([
  ["the compiler", { COMPILER_REFUSAL: "8 Used 48G of 16G hbm" }, /does not fit .* 16 GiB.\nUsed 48G of 16G hbm\n$/],
  ["its figures", memoryUse(48 * GIB), /does not fit .* 16 GiB.\nIt needs 48 GiB at its peak/],
])("a program that is too large, according to %s, leaves an earlier executable alone", async (_, env, report) => {
  const { host, compile } = setUp();
  const earlier = host.write("net.pjrt", "earlier");
  const { code, stdout } = await compile("net.mlir --for v6e-8 -o net.pjrt", env);
  expect([code, stdout, readFileSync(earlier, "utf8")]).toEqual([1, expect.stringMatching(report), "earlier"]);
});

test("an ONNX model is compiled for the sizes given, and described by its own names", async () => {
  const { host, compile } = setUp();
  host.write("net.onnx", MODELS.transpose);
  host.write("staged.onnx", MODELS.misdeclared);
  const { code, stdout } = await compile("net.onnx --for v6e-8 --dims columns=5");
  expect([code, ...stdout.trimEnd().split("\n").slice(2)]).toEqual([0, "  x  int64 [1, 5]", "  y  int64 [5, 1]"]);
  expectRefusal(
    await compile("net.onnx --for v6e-8 --dims width=5"),
    2,
    /no dynamic dimension "width".*\n.*rows, columns/,
  );
  const weights = [externalWeight("w", "float32", 1000, "part.data")];
  host.write("part.onnx", model({ weights, nodes: [node("y = Neg w")], outputs: [declare("y", "float32")] }));
  host.write("part.data", "too short");
  expectRefusal(await compile("part.onnx --for v6e-8"), 1, /weight "w" .* cut short/);
  expectRefusal(await compile("staged.onnx --for v6e-8"), 2, /depends on the values of a run/);
});

test("what cannot be compiled is a clear error, and nothing is written", async () => {
  const { host, compile, home } = setUp();
  host.write("net.onnx", MODELS.double);
  host.write("net.mxq", "compiled");
  host.write("sum.mlir", PROGRAM.replace("return", '"stablehlo.all_reduce"() return'));
  const attempt = (args: string, env = {}) => compile(`${args} -o net.pjrt`, env);
  expectRefusal(await attempt("net.onnx --for v6e-8"), 2, /has no weights in it.*\n.*Leave out --output/);
  expectRefusal(await attempt("net.mxq --for v6e-8"), 2, /expected ONNX or StableHLO, but net.mxq is mxq/);
  expectRefusal(await attempt("net.mlir --for v6e-8 --dims n=2"), 2, /--dims is for ONNX/);
  expectRefusal(await attempt("sum.mlir --for v6e-8"), 2, /all_reduce, which needs another device/);
  expectRefusal(await attempt("net.mlir --for v6e-7"), 2, /v6e-8/);
  expectRefusal(await attempt("net.mlir --for v6e-8", { COMPILER_REFUSAL: "3 bad shape" }), 1, /net.mlir: bad shape/);
  expectRefusal(
    await attempt("net.mlir --for 7x-8", { COMPILER_GENERATIONS: "v4 v6e" }),
    2,
    /cannot compile for tpu7x:2x2x1.*pip install -U libtpu/s,
  );
  expect(existsSync(`${home}/net.pjrt`)).toBe(false);

  expectRefusal(await compile("net.mlir --for v6e-8 -o ./net.mlir"), 2, /would overwrite the program/);
  expectRefusal(await compile("net.mlir --for v6e-8 -o nowhere/net.pjrt"), 1, /cannot write nowhere\/net.pjrt/);
});

test("libtpu is found in the active environment, and without it the error says how to install it", async () => {
  const { host, compile } = setUp();
  const env = { TPU_LIBRARY_PATH: undefined, VIRTUAL_ENV: "venv", PATH: "/nowhere" };
  expectRefusal(await compile("net.mlir --for v6e-8", env), 2, /libtpu is needed.*pip install libtpu/s);
  host.write("venv/lib/python3.12/site-packages/libtpu/libtpu.so", readFileSync(COMPILER));
  expect((await compile("net.mlir --for v6e-8", env)).code).toBe(0);
});

test("it needs no free chip, and has libtpu ask no metadata server, take no lock and forget the host", async () => {
  const { host, compile, home } = setUp("v6e-8");
  await host.occupy("--chips all");
  const env = { PLUGIN_ON_LOAD: "env >loaded-with", TPU_VISIBLE_CHIPS: "1", MEGASCALE_NUM_SLICES: "2" };
  expect((await compile("net.mlir --for v6e-8", env)).code).toBe(0);
  const variables = Object.entries(parseVariables(readFileSync(`${home}/loaded-with`, "utf8")));
  expect(Object.fromEntries(variables.filter(([name]) => /TPU|MEGASCALE/.test(name)))).toEqual({
    TPU_SKIP_MDS_QUERY: "1",
    TPU_ACCELERATOR_TYPE: "v4-8",
    TPU_WORKER_ID: "0",
    TPU_WORKER_HOSTNAMES: "localhost",
    TPU_LOG_DIR: "disabled",
    ALLOW_MULTIPLE_LIBTPU_LOAD: "1",
  });
});
