import { join } from "node:path";
import { expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { Accelerator, grad, jit, loadSafetensors, saveSafetensors, scope, type Tensor } from "../../src/index.js";
import * as nn from "../../src/nn.js";
import { expectError } from "../support/errors.js";
import { scratchFolder } from "../support/scratch.js";

// What is particular to chipmux. The steps themselves are held against PyTorch in test/interop.

const device = new Accelerator("cpu:0");
const start = () => ({ layers: [{ w: device.tensor([1, -2, 3]) }], bias: device.tensor(0.5) });
type Weights = ReturnType<typeof start>;
const lossOf = ({ layers, bias }: Weights) => (layers[0] as { w: Tensor }).w.add(bias).pow(4).sum();
const valuesOf = (weights: object) => JSON.parse(JSON.stringify(weights));

test("a step is the same eagerly, in a jit function that captures the weights, and in one that takes them", async () => {
  const results = [];
  for (const mode of ["eager", "captured", "argument", "async"]) {
    const weights = start();
    using optimizer = scope(() => new nn.AdamW(weights));
    const train = (given = weights) => optimizer.step(grad(lossOf)(given));
    using compiled = jit(train);
    for (const lr of [0.5, 0, 0.125]) {
      optimizer.lr = lr;
      if (mode === "async") await compiled.async();
      else scope(() => (mode === "eager" ? train() : compiled(mode === "argument" ? weights : undefined)));
    }
    results.push(valuesOf(weights));
  }
  expect(results[0].bias).toBeLessThan(0);
  expect(results).toEqual(Array(4).fill(results[0]));
});

test("a new learning rate takes effect without tracing again", () => {
  const weight = device.tensor(0);
  using optimizer = new nn.SGD(weight, { lr: 1 });
  let traces = 0;
  using train = jit(() => optimizer.step(device.tensor(++traces)));
  train();
  optimizer.lr *= 10;
  train();
  expect([weight.item(), traces]).toEqual([-11, 1]);
});

test("a tied weight is updated once, with the sum of its gradients", () => {
  const [tied, single] = [device.tensor([1, 2]), device.tensor([1, 2])];
  const loss = ([a, b]: Tensor[]) =>
    (a as Tensor)
      .square()
      .sub((b as Tensor).mul(3))
      .sum();
  const optimizers = [new nn.AdamW([tied, tied.view(2)], { lr: 0.1 }), new nn.AdamW(single, { lr: 0.1 })];
  for (const _ of range(2)) {
    optimizers[0]?.step(grad(loss)([tied, tied]));
    optimizers[1]?.step(grad((w) => loss([w, w]))(single));
  }
  expect(tied.tolist()).toEqual(single.tolist());
});

test("optimizers can each take a part of the weights, even of one tensor", () => {
  const whole = device.zeros([2, 2]);
  const [left, right] = whole.unbind(1) as [Tensor, Tensor];
  const gradients = { left: device.ones([2]), right: device.ones([2]) };
  new nn.SGD({ left, right }, { lr: 1 }).step(gradients);
  new nn.SGD({ right }, { lr: 2 }).step(gradients);
  expect(whole.flatten().tolist()).toEqual([-1, -3, -1, -3]);
});

test.each(["float16", "bfloat16"] as const)("steps too small for %s add up, and other writes are seen", (dtype) => {
  const weight = device.ones([3], { dtype });
  using optimizer = new nn.AdamW(weight, { lr: 1e-4, weightDecay: 0 });
  const gradient = device.tensor([0, 1e-6, 6e4], { dtype });
  for (const _ of range(200)) optimizer.step(gradient);
  expect(weight.tolist()).toEqual([1, expect.closeTo(0.98, 2), expect.closeTo(0.98, 2)]);
  weight.fill_(5);
  optimizer.step(gradient);
  expect(weight.tolist()).toEqual([5, 5, 5]);
});

test("training goes on from a checkpoint exactly", async () => {
  const make = () => {
    const weights = { a: device.tensor([1, 2]), b: device.tensor([3], { dtype: "bfloat16" }) };
    const optimizer = new nn.AdamW(weights);
    return { weights, optimizer, train: jit(() => optimizer.step(grad(({ a, b }) => a.mul(b).sin().sum())(weights))) };
  };
  const folder = scratchFolder();
  const [first, second, path] = [make(), make(), join(folder, "checkpoint.safetensors")];
  first.optimizer.lr = 0.25;
  for (const { train } of [first, first, second]) train();
  await scope(() => saveSafetensors(path, { ...first.weights, ...first.optimizer.stateDict() }));
  const saved = await loadSafetensors(path, device);
  for (const [name, weight] of Object.entries(second.weights)) weight.copy_(saved[name] as Tensor);
  second.optimizer.loadStateDict(saved);
  const [ours, theirs] = [first, second].map(({ train, weights, optimizer }) => {
    train();
    return valuesOf([weights, optimizer.lr, optimizer.stateDict()]);
  });
  expect(ours).toEqual(theirs);
  expect(ours[2]["optimizer.step"]).toBe(3);
});

test("clipping scales each gradient once, and gives the norm that it found", () => {
  const [a, b] = [device.tensor([3e4, 0], { dtype: "float16" }), device.tensor([4e4])];
  expect(nn.clipGradNorm({ a, again: a, b }, 5).item()).toBeCloseTo(5e4, 1);
  expect(nn.clipGradNorm([a, b], 5, { normType: Number.POSITIVE_INFINITY }).item()).toBeCloseTo(4);
  expect(valuesOf([a, b])).toEqual([[3, 0], [expect.closeTo(4)]]);
});

test("bad input gets a clear error, and changes nothing", async () => {
  const weights = start();
  const optimizer = new nn.AdamW(weights);
  const [w, gradients, state] = [device.ones([2, 3]), grad(lossOf)(weights), optimizer.stateDict()];
  const before = valuesOf([weights, state]);
  await expectError(() => new nn.AdamW({}), "BAD_USAGE", /expected the weights/);
  await expectError(() => new nn.AdamW({ ids: device.arange(2) }), "NOT_DIFFERENTIABLE", /"ids" is int64/);
  await expectError(() => new nn.AdamW({ w, head: w.t() }), "BAD_USAGE", /in common: "w", "head"/);
  await expectError(() => new nn.AdamW({ "a.b": w, a: { b: w } }), "BAD_USAGE", /the name "a.b"/);
  await expectError(() => new nn.AdamW(w, { weight_decay: 0 } as never), "BAD_USAGE", /weight_decay/);
  await expectError(() => new nn.AdamW(w, { betas: [0.9, 1] }), "OUT_OF_RANGE", /betas/);
  await expectError(() => new nn.SGD(w, { nesterov: true }), "BAD_USAGE", /momentum/);
  await expectError(() => Object.assign(optimizer, { lr: -1 }), "OUT_OF_RANGE", /lr/);
  await expectError(() => optimizer.step({ layers: gradients.layers }), "BAD_USAGE", /gradient for "bias"/);
  await expectError(() => optimizer.step({ ...gradients, bias: w }), "SHAPE_MISMATCH", /\[\] for "bias"/);
  for (const traced of [() => optimizer.lr, () => Object.assign(optimizer, { lr: 1 }), () => new nn.SGD(w)])
    await expectError(jit(traced), "NOT_TRACEABLE", /optimizer/);
  const wrong = { ...state, "optimizer.step": device.tensor(9n), "optimizer.sum.bias": w };
  await expectError(() => optimizer.loadStateDict(wrong), "SHAPE_MISMATCH", /optimizer.sum.bias/);
  await expectError(() => optimizer.loadStateDict({}), "BAD_USAGE", /lacks "optimizer.step"/);
  await expectError(() => new nn.SGD(weights).loadStateDict(state), "BAD_USAGE", /this optimizer lacks/);
  expect(valuesOf([weights, state])).toEqual(before);
  optimizer.dispose();
  await expectError(() => optimizer.step(gradients), "DISPOSED", /optimizer/);
});
