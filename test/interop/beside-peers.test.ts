import { resolve } from "node:path";
import type { InferenceSession } from "onnxruntime-node";
import { expect, expectTypeOf, test } from "vitest";
import { ELEMENT_TYPES } from "../../src/compute/onnx/schema.js";
import { Accelerator, type DType, Model } from "../../src/index.js";
import { installation, simulate } from "../support/host.js";
import { identity, MODELS } from "../support/models.js";
import { offline, peer } from "./peers.js";

test("infer reads what NumPy saves, in either order and byte order, and NumPy reads what it writes", async () => {
  const host = simulate("cpu");
  host.write("transpose.onnx", MODELS.transpose);
  const script = `
import numpy as np, subprocess
x = np.arange(-6, 6).reshape(3, 4)
for given in [x, x.T, x.astype(">i8"), x[:0]]:
    for version in [(1, 0), (2, 0), (3, 0)]:
        with open("in.npy", "wb") as file:
            np.lib.format.write_array(file, given, version)
        subprocess.run(["chipmux", "infer", "transpose.onnx", "in.npy", "-o", "."], check=True, stdout=subprocess.DEVNULL)
        print(int(np.array_equal(np.load("y.npy"), given.T)), end="")`;
  expect(await host.spawn([peer("compute"), "-c", script]).finish()).toMatchObject({
    stdout: "1".repeat(12),
    stderr: "",
  });
});

test.each(["ours, theirs", "theirs, ours"])(
  "it shares a process with onnxruntime-node, loaded as %s",
  async (order) => {
    const host = simulate("cpu");
    host.write("double.onnx", MODELS.double);
    const script = `
    const x = Float32Array.of(1, 2, 3, 4);
    async function ours() {
      const { Accelerator, Model } = await import("${installation}/dist/index.js");
      const model = await Model.load("double.onnx");
      await model.launch(new Accelerator("cpu:0"));
      return (await model.infer(x))[0].data;
    }
    async function theirs() {
      const { InferenceSession, Tensor } = require("${process.cwd()}/node_modules/onnxruntime-node");
      return (await (await InferenceSession.create("double.onnx")).run({ x: new Tensor(x) })).y.data;
    }
    (async () => {
      for (const run of [${order}]) console.log((await run()).join());
      console.log(new Set(fs.readFileSync("/proc/self/maps", "utf8").match(/\\w+-?\\w*\\.so\\.1$/gm).filter((name) => /ort|onnx/.test(name))).size);
    })()`;
    const outcome = await host
      .spawn(offline(process.execPath, "-e", script), { env: { ORT_DISABLE_TELEMETRY: "1" } })
      .finish();
    expect(outcome).toMatchObject({ stdout: "2,4,6,8\n2,4,6,8\n2\n", code: 0 });
  },
);

test("the feeds that onnxruntime-node takes give the same results, and it refuses the same", async () => {
  const host = simulate("cpu");
  const [dtypes, float] = [Object.keys(ELEMENT_TYPES) as DType[], "float32" as const];
  for (const dtype of dtypes) host.write(`${dtype}.onnx`, identity({ x: dtype }));
  host.write("parts.onnx", identity({ data: float, shape: float, dims: float, type: float }));
  host.write("data.onnx", identity({ data: float }));
  host.write("scalar.onnx", identity({ x: float }, []));
  const script = resolve("test/interop/probes/same-feeds.mjs");
  const { stdout, code } = await host
    .spawn(offline(process.execPath, script, `${installation}/dist/index.js`, "."), {
      env: { ORT_DISABLE_TELEMETRY: "1" },
    })
    .finish();
  expect(code).toBe(0);
  for (const line of stdout.trim().split("\n")) {
    const { name, theirs, ours } = JSON.parse(line);
    expect.soft(theirs === "refused", name).toBe(name.startsWith("refused"));
    expect.soft(ours, name).toEqual([theirs, theirs]);
  }
  expectTypeOf<InferenceSession.FeedsType>().toExtend<Parameters<Model["infer"]>[0]>();
});

test("an input's default is overridden as in Python", async () => {
  const host = simulate("cpu");
  const script = `
import json, numpy as np, onnx, onnxruntime
model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
  test (float[2] x, float[n] bias) => (float[2] y) <float[1] bias = {100}> { y = Add(x, bias) }""")
onnx.save(model, "bias.onnx")
session, x = onnxruntime.InferenceSession("bias.onnx"), np.float32([1, 2])
names = [[value.name for value in values] for values in (session.get_inputs(), session.get_overridable_initializers())]
print(json.dumps([names, [session.run(None, feeds)[0].tolist() for feeds in ({"x": x}, {"x": x, "bias": x})]]))`;
  const python = await host
    .spawn(offline(peer("compute"), "-c", script), { env: { ORT_DISABLE_TELEMETRY: "1" } })
    .finish();
  using device = new Accelerator("cpu:0");
  const model = await Model.load(`${host.root}/home/bias.onnx`);
  await model.launch(device);
  const x = Float32Array.of(1, 2);
  expect([
    [model.inputs, model.overridableInputs].map((infos) => infos.map(({ name }) => name)),
    [model.inferSync({ x }), model.inferSync({ x, bias: x })].map(({ y }) => [...(y?.data ?? [])]),
  ]).toEqual(JSON.parse(python.stdout));
});
