import { expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import type { OrtBuffer } from "../../src/compute/drivers/ort/buffers.js";
import type { View } from "../../src/compute/tensor/view.js";
import { Accelerator, jit, scope, Tensor } from "../../src/index.js";
import { expectCacheInPlace } from "../support/cached-attention.js";
import { expectError } from "../support/errors.js";
import { launch } from "../support/models.js";

const device = new Accelerator("cpu:0");
const DIFFERENCE = "../the difference\x1b[2J";
const lists = (tensors: Tensor[]) => tensors.map((tensor) => tensor.tolist());

test("tensors and plain arrays go in, in a list or by name, and tensors come out", async () => {
  using model = await launch(device, "sumAndDifference");
  const [a, b] = [device.tensor([[5, 7]]), Float32Array.of(1, 2)];
  expect(lists(await model.forward([a, b]))).toEqual([[[6, 9]], [[4, 5]]]);
  const { sum } = await model.forward({ a, b });
  expect([sum?.mul(2).tolist(), sum?.device]).toEqual([[[12, 18]], "cpu:0"]);
  expect((await model.forward([device.empty([0, 2]), b])).map(({ shape }) => shape.join())).toEqual(["0,2", "0,2"]);
  using double = await launch(device, "double");
  expect(lists(await double.forward(device.ones([4])))).toEqual([[2, 2, 2, 2]]);
});

test("an output is a tensor like any other: it can be written to, and outlives its model and its input", async () => {
  const model = await launch(device, "passThrough");
  const x = device.tensor([1, 2, 3, 4]);
  const [same, negated] = (await model.forward([x])) as [Tensor, Tensor];
  model.dispose();
  same.select(0, 0).fill_(9);
  negated.select(0, 3).fill_(9);
  expect(lists([x, same, negated])).toEqual([
    [1, 2, 3, 4],
    [9, 2, 3, 4],
    [-1, -2, -3, 9],
  ]);
});

test("an output, and a view of it, keep their elements when their model is disposed of", async () => {
  const model = await launch(device, "sumAndDifference");
  const [sum] = (await model.forward([device.arange(6).view(3, 2).to("float32"), Float32Array.of(1, 2)])) as [Tensor];
  const row = sum.select(0, 2);
  const before = row.neg().tolist();
  model.dispose();
  const others = range(5).map(() => device.zeros([3, 2]));
  expect([before, row.neg().tolist(), sum.mul_(2).sum().item(), others.length]).toEqual([[-5, -7], [-5, -7], 48, 5]);
});

test("a call that has to wait reads its tensors as they were", async () => {
  using model = await launch(device, "double");
  const x = device.zeros([2, 4]);
  const calls = range(20).map((n) => model.forward([x.select(0, 1).fill_(n)]));
  x.dispose();
  expect((await Promise.all(calls)).map(([y]) => y?.sum().item())).toEqual(range(20).map((n) => 8 * n));
});

test("every call can choose its outputs", async () => {
  using model = await launch(device, "sumAndDifference");
  const inputs = [Float32Array.of(5, 7), Float32Array.of(1, 2)];
  expect(lists(await model.forward(inputs, { outputs: [DIFFERENCE, "sum"] }))).toEqual([[[4, 5]], [[6, 9]]]);
  expect(Object.keys(await model.infer({ a: inputs[0], b: inputs[1] }, { outputs: ["sum"] }))).toEqual(["sum"]);
  expect(model.inferSync(inputs, { outputs: [DIFFERENCE] }).map(({ data }) => data.join())).toEqual(["4,5"]);
  await expectError(() => model.infer(inputs, { outputs: ["Sum"] }), "BAD_USAGE", /no output "Sum"/);
  for (const outputs of [[], ["sum", "sum"], "sum"])
    await expectError(
      () => model.infer(inputs, { outputs: outputs as string[] }),
      "BAD_USAGE",
      /list of different names/,
    );
});

test("a model that declares a wrong shape still gives its tensor", async () => {
  using model = await launch(device, "misdeclared");
  expect(lists(await model.forward([device.tensor([1, 2, 3, 4]), Uint8Array.of(0, 1, 0, 1)]))).toEqual([[2, 4]]);
});

test("donated tensors are used up, but not by a call that is refused", async () => {
  using model = await launch(device, "sumAndDifference", { maxPending: 1 });
  const [a, b] = [device.ones([1, 2]), device.ones([2])];
  await expectError(() => model.forward([b, a], { donate: true }), "SHAPE_MISMATCH");
  await expectError(() => model.forward([a, b], { donate: true, signal: AbortSignal.abort() }), "ABORTED");
  await expectError(() => model.forward([a, b], { donate: [a, device.ones([2])] }), "BAD_USAGE", /own tensors/);
  const call = model.forward([a, b], { donate: [a] });
  const refused = model.forward([device.ones([1, 2]), b], { donate: true });
  await expectError(() => refused, "QUEUE_FULL");
  expect([a.disposed, b.disposed, lists(await call)]).toEqual([true, false, [[[2, 2]], [[0, 0]]]]);
});

test("its results belong to the scope, and to the Accelerator", async () => {
  using model = await launch(device, "double");
  const made: Tensor[] = [];
  await scope(async () => void made.push(...(await model.forward(new Float32Array(4)))));
  expect(made.map(({ disposed }) => disposed)).toEqual([true]);

  const other = new Accelerator("cpu:0");
  const call = (await launch(other, "double")).forward(other.ones([4]));
  other.dispose();
  await expectError(() => call, "DISPOSED", /Accelerator/);
});

test("what a tensor cannot be is refused before the run", async () => {
  using model = await launch(device, "lookUp");
  await expectError(() => model.forward([["a"], Int32Array.of(0)]), "UNSUPPORTED", /"word" is string/);
  using double = await launch(device, "double");
  await expectError(() => double.forward(device.ones([4], { dtype: "int32" })), "DTYPE_MISMATCH");
  await expectError(() => jit((x) => [x, double.inferSync([x])])(device.ones([4])), "NOT_TRACEABLE", /run a model/);
});

test("attention adds to a donated cache in place", () =>
  expectCacheInPlace(device, (tensor) => ((Tensor.unwrap(tensor) as View).buffer() as OrtBuffer).address));
