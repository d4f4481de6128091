import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { TENSOR_DTYPES } from "../../src/compute/array/dtype.js";
import { Model } from "../../src/index.js";
import { sliceInfo } from "../../src/slice/info.js";
import { arraysOf, exportNetworks, NETWORKS } from "../interop/networks.js";
import { installModels, MODEL_FOLDER } from "../interop/onnx-models.js";
import { jsonLines, LS, offline, peer, words, xlaCpu } from "../interop/peers.js";
import { CHIPMUX, expectRefusal, installation, simulate } from "../support/host.js";

import { libtpuOf } from "./library.js";

const TYPES = ["v4-8", "v5e-8", "v5p-8", "v6e-8", "7x-8"];
const env = { TPU_LIBRARY_PATH: libtpuOf("tpu") };
let folder: string;

beforeAll(() => {
  folder = exportNetworks();
}, 120_000);

function askLibtpu(...question: string[]) {
  const [file, ...args] = offline(
    process.execPath,
    "--import",
    "tsx",
    "test/libtpu/probes/tpu-compiler.ts",
    ...question,
  );
  return JSON.parse(execFileSync(file, args, { env: { ...process.env, ...env }, encoding: "utf8", stdio: "pipe" }));
}

function compile(args: string, more = {}) {
  return simulate("cpu")
    .spawn(offline(...CHIPMUX, "compile", ...args.split(" ")), { env: { ...env, ...more } })
    .finish();
}

test.each(TYPES)("libtpu compiles every operator for %s", (type) => {
  const dtypes = type === "v6e-8" ? TENSOR_DTYPES : ["float32", "bfloat16", "int64"];
  const results = askLibtpu("operators", type, ...dtypes);
  expect(Object.keys(results)).toEqual(dtypes);
  expect(Math.min(...Object.values<number>(results))).toBeGreaterThan(100);
});

test.each(TYPES)("the three networks compile for %s, and fit", async (type) => {
  for (const [index, network] of NETWORKS.entries()) {
    const output = `${folder}/${network}-${type}.pjrt`;
    const { code, stdout } = await compile(
      `${folder}/${network}.${index % 2 ? "mlir" : "mlirbc"} --for ${type} --json -o ${output}`,
    );
    const { fits, outputs, memory, limitBytes } = JSON.parse(stdout);
    expect([code, fits, (await Model.load(output)).format]).toEqual([0, true, "pjrt"]);
    expect(outputs).toMatchObject(arraysOf(folder, network, "output").map(({ dtype, shape }) => ({ dtype, shape })));
    expect([memory.peakBytes > 0, limitBytes > 15 * 2 ** 30]).toEqual([true, true]);
  }
});

test.each([
  ["minilm.onnx", "--dims sequence_length=128"],
  ["minilm-quantized.onnx", "--dims sequence_length=128"],
  ["pytorch/unet-21/model.onnx", "--json"],
  ["pytorch/llama-23/model.onnx", "--json"],
  ["smollm2-int4/model.onnx", "--dims past_sequence_length=256,total_sequence_length=256,kv_cache_dim=64"],
])("%s compiles for a v6e, and fits", { timeout: 900_000 }, async (path, flags) => {
  installModels();
  expect(await compile(`${MODEL_FOLDER}/${path} --for v6e-8 ${flags}`)).toMatchObject({ code: 0 });
});

test("a program that needs 48 GB does not fit a v5e or a v4, and fits a v5p", async () => {
  for (const type of ["v5e-1", "v4-8"]) {
    const { code, stdout } = await compile(`${folder}/large.mlir --for ${type} -o ${folder}/large.pjrt`);
    expect([code, stdout, existsSync(`${folder}/large.pjrt`)]).toEqual([
      1,
      expect.stringMatching(/does not fit .* has (15|30)\.\d GiB/),
      false,
    ]);
  }
  expect(await compile(`${folder}/large.mlir --for v5p-8`)).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/needs \d\d\.?\d? GiB at its peak/),
  });
});

test("what cannot be compiled is a clear error", async () => {
  expectRefusal(await compile(`${folder}/symbolic.mlir --for v6e-8`), 1, /cannot load .*symbolic.mlir/);
  expectRefusal(await compile(`${folder}/collective.mlirbc --for v6e-8`), 2, /all_reduce/);
  expectRefusal(await compile(`${folder}/mlp.mlir --for v6e-8 --plugin ${xlaCpu()}`), 2, /cannot compile for v6e:2x4/);
  expectRefusal(
    await compile(`${folder}/mlp.mlir --for 7x-8 --plugin ${libtpuOf("tpu-old")}`),
    2,
    /pip install -U libtpu/,
  );
});

test("libtpu's topologies agree with slice info", () => {
  const types =
    "v2-8 v3-32 v4-8 v4-32 v4-512 v5e-1 v5e-4 v5e-8 v5e-16 v5e-256 v5p-8 v5p-128 v5p-768 v6e-1 v6e-8 v6e-32 7x-2 7x-8 7x-64".split(
      " ",
    );
  const expected = types.map(sliceInfo).map(({ chips, hosts, topology }) => ({
    chips,
    hosts,
    sides: [...topology.split("x").map(Number), 1].slice(0, 3),
  }));
  expect(askLibtpu("topologies", ...types)).toEqual(expected);
});

test("compiling takes no lease and no lock, and finds libtpu in the active environment", async () => {
  const script = `chipmux run --chips all --detach -- sleep 60 >/dev/null
    ${words("chipmux", "compile", `${folder}/mlp.mlir`, "--for", "v6e-8", "--json")} | tr -d '\\n'; echo; ${LS}`;
  const { documents } = await jsonLines("v6e-8", script, {
    env: { VIRTUAL_ENV: peer("tpu", ""), KEEP_VISIBLE: folder },
  });
  expect(documents).toMatchObject([{ fits: true }, { runtimeLocks: [] }]);
});

test("an Accelerator has libtpu open the leased chip alone, reports its failure, and the program exits with its own code", async () => {
  const program = `
    const { Accelerator, listDevices } = await import("${installation}/dist/index.js");
    const { devices } = await listDevices();
    console.log(JSON.stringify(devices[5].nodes));
    try { new Accelerator("tpu:5") } catch ({ code, message }) { console.log(JSON.stringify({ code, message })) }
    await new Promise((resolve) => setTimeout(resolve, 200));
    process.exitCode = 7;`;
  const { documents, stderr } = await jsonLines(
    "v6e-8",
    `${words(process.execPath, "--input-type=module", "-e", program)}; echo "[$?]"`,
    { env },
  );
  const [[node], failure, [exitCode]] = documents;
  expect(stderr).toContain(`included_devicepaths=${node} `);
  expect([failure, exitCode]).toEqual([
    { code: "DEVICE_UNUSABLE", message: expect.stringMatching(/^tpu:5: .*Couldn't set container/) },
    7,
  ]);
});
