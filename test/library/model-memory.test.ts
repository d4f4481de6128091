import { expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { installation, simulate } from "../support/host.js";
import { declare, message, model, node } from "../support/onnx-parts.js";

const MIB = 2 ** 20;
/** glibc never trims the end of a thread's arena on request, so a weight or two may stay in each. */
const MOST_KEPT = 100 * MIB;

/** 48 MiB of weights in layers of this width, which the runtime copies again to pack them. */
function layers(width: number, last: string): Uint8Array {
  const count = Math.round((48 * MIB) / (4 * width * width));
  const values = (n: number) => new Uint8Array(new Float32Array(width * width).fill(n + 1).buffer);
  return model({
    inputs: [declare("x0", "float32", [64, width]), declare("n", "int32", [1])],
    weights: range(count).map((n) => message({ 1: [width, width], 2: 1, 8: `w${n}`, 9: values(n) })),
    nodes: [...range(count).map((n) => node(`x${n + 1} = MatMul x${n} w${n}`)), node(last)],
    outputs: [declare(`x${count}`), declare("y")],
  });
}

test.each([
  ["by path", 1024, "y = Neg n", "path"],
  ["with a few large weights", 2048, "y = Neg n", "path"],
  ["from bytes", 2048, "y = Neg n", "bytes"],
  ["with a guarded division", 1024, "y = Div n n", "bytes"],
  ["that fails", 1024, "y = Frob n", "bytes"],
])("after twelve loads of a model %s, little stays resident", async (_, width, last, source) => {
  const host = simulate("cpu");
  const script = `
    import { readFileSync } from "node:fs";
    import { setTimeout as sleep } from "node:timers/promises";
    import { Accelerator, Model } from "${installation}/dist/index.js";
    const device = new Accelerator("cpu:0");
    const path = "${host.write("layers.onnx", layers(width, last))}";
    const bytes = readFileSync(path);
    const feeds = [new Float32Array(64 * ${width}), Int32Array.of(1)];
    const anonymous = () => 1024 * readFileSync("/proc/self/status", "utf8").match(/RssAnon:\\s*(\\d+)/)[1];
    const before = anonymous();
    for (let round = 0; round < 12; round++) {
      const model = await Model.load(${source});
      const runs = () => Promise.all([1, 2, 3].map(() => model.infer(feeds)));
      await model.launch(device).then(runs, () => console.error("failed"));
      model.dispose();
    }
    for (let tries = 0; tries < 200 && anonymous() - before >= ${MOST_KEPT}; tries++) await sleep(10);
    console.log(anonymous() - before);`;
  const { stdout, stderr, code } = await host.spawn([process.execPath, host.write("main.mjs", script)]).finish();
  expect([code, stderr]).toEqual([0, last.includes("Frob") ? "failed\n".repeat(12) : ""]);
  expect(Number(stdout)).toBeLessThan(MOST_KEPT);
});
