import { expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { Accelerator, type LaunchOptions, Model, type Tensor } from "../../src/index.js";
import { expectError } from "../support/errors.js";
import { launch } from "../support/models.js";
import { declare, model, node, type Part, weight } from "../support/onnx-parts.js";

const device = new Accelerator("cpu:0");

/** It tells the shape that it has seen, and the sum of all that was there. */
const WITNESS = model({
  inputs: [declare("x", "float32", ["rows", 2, "columns"])],
  nodes: [node("y = Neg x"), node("seen = Shape x"), node("total = ReduceSum x")],
  outputs: [
    declare("y", "float32", ["rows", 2, "columns"]),
    declare("seen", "int64", [3]),
    declare("total", "float32"),
  ],
});

async function witness(buckets: LaunchOptions["buckets"]): Promise<Model> {
  const loaded = await Model.load(WITNESS);
  await loaded.launch(device, { buckets });
  return loaded;
}

test.each([
  [
    [1, 2, 3],
    [2, 2, 4],
  ],
  [
    [2, 2, 4],
    [2, 2, 4],
  ],
  [
    [2, 2, 5],
    [2, 2, 8],
  ],
  [
    [3, 2, 17],
    [4, 2, 24],
  ],
  [
    [0, 2, 1],
    [2, 2, 4],
  ],
])("%j is padded with zeros to %j, and the output is cut back", async (shape, padded) => {
  using loaded = await witness({ rows: [2], columns: [8, 4] });
  const data = Float32Array.from(range(shape.reduce((a, b) => a * b)), (index) => index + 1);
  const expected = [
    [shape, Array.from(data, (value) => -value)],
    [[3], padded],
    [[1, 1, 1], [(data.length * (data.length + 1)) / 2]],
  ];
  const tensor = device.tensor(data, { shape });
  const fromTensors = (tensors: Tensor[]) => tensors.map((each) => ({ shape: each.shape, data: each.dataSync() }));
  const results = [
    await loaded.infer([{ data, shape }]),
    loaded.inferSync([tensor]),
    fromTensors(await loaded.forward([{ data, shape }])),
    fromTensors(await loaded.forward([tensor], { donate: true })),
  ];
  for (const outputs of results)
    expect(outputs.map(({ shape, data }) => [shape, Array.from(data as Float32Array, Number)])).toEqual(expected);
});

test("chosen outputs are cut back too", async () => {
  using loaded = await witness({ columns: [4] });
  const outputs = await loaded.infer([{ data: Float32Array.of(1, 2), shape: [1, 2, 1] }], { outputs: ["seen", "y"] });
  expect(outputs.map(({ shape }) => shape)).toEqual([[3], [1, 2, 1]]);
});

test("buckets that make no sense are refused", async () => {
  for (const buckets of [[4], {}, { rows: 4 }, { rows: [] }, { rows: [0] }, { rows: [1.5] }])
    await expectError(() => witness(buckets as never), "BAD_USAGE", /a list of sizes/);
  await expectError(() => witness({ length: [4] }), "BAD_USAGE", /no dynamic dimension "length"/);
  await expectError(() => launch(device, "lookUp", { buckets: { n: [4] } }), "BAD_USAGE", /"words" is no plain array/);
});

test("an input with a default is padded when it is given", async () => {
  const [x, b, y] = ["x", "b", "y"].map((name) => declare(name, "float32", ["n"])) as [Part, Part, Part];
  using loaded = await Model.load(
    model({
      inputs: [x, b],
      weights: [weight("b", "float32", [1, 1, 1, 1])],
      nodes: [node("y = Add x b")],
      outputs: [y],
    }),
  );
  await loaded.launch(device, { buckets: { n: [4] } });
  const given = Float32Array.of(1, 2, 3);
  const results = [await loaded.infer({ x: given, b: given }), await loaded.infer({ x: given })];
  expect(results.map(({ y }) => Array.from(y?.data as Float32Array))).toEqual([
    [2, 4, 6],
    [2, 3, 4],
  ]);
});

test("an output that may or may not be padded fails the call", async () => {
  const nodes = [node("size = Shape x"), node("count = Squeeze size"), node("y = Range zero count one")];
  const weights = [weight("zero", "int64", [0], []), weight("one", "int64", [1], [])];
  using loaded = await Model.load(
    model({ inputs: [declare("x", "float32", ["n"])], weights, nodes, outputs: [declare("y", "int64", ["m"])] }),
  );
  await loaded.launch(device, { buckets: { n: [4] } });
  await expectError(
    () => loaded.forward([new Float32Array(3)]),
    "SHAPE_MISMATCH",
    /axis 0 of output "y" has the size of a bucket/,
  );
  expect((await loaded.infer([new Float32Array(4)]))[0]?.shape).toEqual([4]);
});
