import { expect, test } from "vitest";
import { installation, simulate } from "../support/host.js";
import { MODELS } from "../support/models.js";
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
