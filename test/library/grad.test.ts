import { expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { Accelerator, cat, grad, jit, type Tensor, valueAndGrad, where } from "../../src/index.js";
import { expectError } from "../support/errors.js";

// What is particular to JavaScript. The gradients of the operators are held against PyTorch in test/interop.

const device = new Accelerator("cpu:0");
const doubles = (data: number | number[] | number[][]) => device.tensor(data, { dtype: "float64" });

test("gradients come in the structure of the first argument, with zeros for what is not used", () => {
  const weights = { layers: [{ w: doubles([1, 2]), bias: null }], unused: doubles([5]), label: "net" };
  const lossOf = ({ layers }: typeof weights, x: Tensor, scale: number) =>
    (layers[0] as { w: Tensor }).w.square().dot(x).mul(scale);
  const [loss, gradients] = valueAndGrad(lossOf)(weights, doubles([3, 4]), 10);
  expect([loss.item(), JSON.parse(JSON.stringify(gradients))]).toEqual([
    190,
    { layers: [{ w: [60, 160], bias: null }], unused: [0], label: null },
  ]);
});

test("with hasAux, a second value comes back as it is", () => {
  const both = (x: Tensor) => [x.square().sum(), { best: x.argmax() }] as const;
  const [[loss, aux], gradient] = valueAndGrad(both, { hasAux: true })(doubles([1, 3]));
  const [same, again] = grad(both, { hasAux: true })(doubles([1, 3]));
  expect([loss, aux.best, gradient, same, again.best].map((each) => each.tolist())).toEqual([10, 1, [2, 6], [2, 6], 1]);
});

test("it composes with itself and with jit, inside and out", () => {
  const fourth = jit((x) => x.pow(4));
  const derivatives = [fourth, grad(fourth), jit(grad(grad(fourth))), grad(jit(grad(grad(fourth))))];
  expect(derivatives.map((fn) => fn(doubles(2)).item())).toEqual([16, 32, 48, 48]);
});

test("an inner derivative is not confused with an outer one for the same tensor", () => {
  const outer = grad((x) => x.mul(grad((y) => x.add(y))(x)));
  expect(outer(doubles(7)).item()).toBe(1);
});

test("a function that takes its weights from outside is refused, rather than given zeros", async () => {
  const weights = { w: doubles([1, 2]) };
  const slope = grad<typeof weights, []>(() => weights.w.square().sum());
  for (const call of [slope, jit(slope)])
    await expectError(() => call(weights), "NOT_DIFFERENTIABLE", /does not use its first argument/);
});

test("without jit, it sees the variables of the function as they are at each call", () => {
  let scale = 1;
  const slope = grad((x) => x.mul(scale++));
  expect(range(3).map(() => slope(doubles(0)).item())).toEqual([1, 2, 3]);
});

test("the function may change other tensors, and its own", () => {
  const calls = device.zeros([]);
  const slope = grad((x) => {
    calls.add_(1);
    const own = x.mul(2);
    own.select(0, 0).mul_(x.select(0, 1));
    return own.sum();
  });
  expect([slope(doubles([3, 5])).tolist(), calls.item()]).toEqual([[10, 8], 1]);
});

test.each<[string, (x: Tensor) => Tensor]>([
  ["activations", (x) => x.sigmoid().add(x.silu()).add(x.mish()).add(x.elu()).add(x.softplus()).add(x.gelu())],
  ["products", (x) => x.matmul(x.t()).softmax(1).matmul(x).logSoftmax(0)],
  ["reductions", (x) => x.prod(1).add(x.std(1)).add(x.norm(3, 1)).add(x.max(1).values).cumsum(0)],
  ["views", (x) => cat([x.t().slice(0, 0, 3, 2), x.asStrided([2, 2], [1, 1], 1)]).expand(3, 4, 2)],
  ["choices", (x) => where(x.gt(0), x.clamp(0.5, 1), x.maskedScatter(x.lt(-1), x.exp())).pow(3)],
])("first and second derivatives of %s agree with differences", (_, fn) => {
  const [x, direction] = [0.37, 1.3].map((rate) => doubles(range(6).map((n) => 2 * Math.sin(n * n + rate))).view(2, 3));
  const along = (f: (x: Tensor) => Tensor) => (at: Tensor) =>
    grad(f)(at)
      .mul(direction as Tensor)
      .sum();
  const loss = (at: Tensor) => fn(at).sin().sum();
  for (const f of [loss, along(loss)]) {
    const [ahead, behind] = [1e-6, -1e-6].map((alpha) => f((x as Tensor).add(direction as Tensor, { alpha })).item());
    expect(along(f)(x as Tensor).item() / (((ahead as number) - (behind as number)) / 2e-6)).toBeCloseTo(1, 5);
  }
});

test("far from 0, where a step of an activation overflows, its gradient is still a number", () => {
  const slopes = (["sigmoid", "silu", "mish", "elu", "softplus"] as const).map((name) =>
    grad((x) => x[name]().sum())(device.tensor([-1000, 1000]))
      .abs()
      .tolist(),
  );
  expect(slopes).toEqual([[0, 0], ...Array(4).fill([0, 1])]);
});

test("the gradient of a 16-bit row that is read many times does not stop growing", () => {
  const indices = device.zeros([1024], { dtype: "int64" });
  const gradient = grad((table) => table.indexSelect(0, indices).sum())(device.ones([2], { dtype: "bfloat16" }));
  expect(gradient.tolist()).toEqual([1024, 0]);
});

test("what has no derivative is an error, and never a zero", async () => {
  const weights = { a: doubles([1, 2]), b: [doubles([3, 4])] };
  const through = (fn: (b: Tensor) => Tensor) => () =>
    grad(({ a, b }: typeof weights) => a.mul(fn(b[0] as Tensor)).sum())(weights);
  for (const fn of [(b: Tensor) => b.argmax(), (b: Tensor) => b.gt(0), (b: Tensor) => b.to("int32")])
    await expectError(through(fn), "NOT_DIFFERENTIABLE", /depends on "b.0" only through/);
  await expectError(() => grad((x) => x.argmax())(weights.a), "NOT_DIFFERENTIABLE", /result of int64/);
  await expectError(() => grad((x) => x.sum())(device.arange(2)), "NOT_DIFFERENTIABLE", /first argument is int64/);
});

test("a function or an argument of the wrong kind gets a clear error", async () => {
  const x = doubles([1, 2]);
  await expectError(() => grad((v) => v)(x), "SHAPE_MISMATCH", /one element.*\[2\]/);
  await expectError(() => grad((() => 1) as never)(x), "BAD_USAGE", /return a Tensor, but got 1/);
  await expectError(() => grad(((v: Tensor) => v.sum()) as never, { hasAux: true })(x), "BAD_USAGE", /\[a Tensor,/);
  await expectError(() => grad((v) => v.sum())(3 as never), "BAD_USAGE", /first argument.*got 3/);
  await expectError(() => grad((v) => v.add_(1).sum())(x), "NOT_TRACEABLE", /its gradient is taken for/);
  await expectError(() => grad((v) => v.mul(v.sum().item()).sum())(x), "NOT_TRACEABLE", /under jit or grad/);
  await expectError(() => grad(x as never), "BAD_USAGE", /a function/);
  await expectError(() => grad((v) => v, { argnums: 1 } as never), "BAD_USAGE", /argnums/);
  expect(x.tolist()).toEqual([1, 2]);
});
