import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Accelerator, jit, scope, type Tensor, valueAndGrad, where } from "../../src/index.js";
import * as nn from "../../src/nn.js";

// The CPU's fast paths need float32 and sizes beyond those that are held against PyTorch. Here each is held against the
// plain path that float64 takes.

const device = new Accelerator("cpu:0");
device.manualSeed(0);

const ODDITIES = [Number.NaN, Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY];

function expectAsInFloat64(compute: (...operands: Tensor[]) => Tensor, operands: Tensor[], tolerance = 1e-5): void {
  scope(() => {
    const [ours, exact] = [compute(...operands), compute(...operands.map((each) => each.to("float64")))];
    expect(ours.shape).toEqual(exact.shape);
    const [actual, expected] = [ours, exact].map((each) => each.to("float64").dataSync<"float64">()) as [
      Float64Array,
      Float64Array,
    ];
    const largest = expected.reduce(
      (most, value) => (Number.isFinite(value) ? Math.max(most, Math.abs(value)) : most),
      0,
    );
    const isClose = (a: number, b: number) => Object.is(a, b) || Math.abs(a - b) <= tolerance * largest;
    expect(actual.findIndex((value, index) => !isClose(value, expected[index] as number))).toBe(-1);
  });
}

function withElement(x: Tensor, index: number, value: number): Tensor {
  x.flatten()
    .select(0, index % x.numel())
    .fill_(value);
  return x;
}

describe("convolutions in the blocked layout", () => {
  type Follower = (x: Tensor, byChannel: Tensor, earlier: Tensor) => Tensor;
  const FOLLOWERS: Record<string, Follower> = {
    relu: (x) => x.relu(),
    scale: (x, byChannel) => x.mul(byChannel),
    shift: (x, byChannel) => byChannel.add(x),
    residual: (x, _, earlier) => x.add(earlier),
    gate: (x, _, earlier) => x.mul(earlier.tanh()),
    pool: (x) => nn.maxPool2d(x, 3, 1, 1),
    mirror: (x) => x.transpose(2, 3),
  };

  test("with any steps after them", () => {
    const network = fc.record({
      channels: fc.constantFrom(1, 3, 16, 20, 32),
      isDepthwise: fc.boolean(),
      size: fc.constantFrom(1, 3),
      options: fc.record({
        stride: fc.nat(1).map((n) => n + 1),
        padding: fc.nat(2),
        dilation: fc.nat(1).map((n) => n + 1),
      }),
      steps: fc.array(fc.constantFrom(...Object.keys(FOLLOWERS)), { minLength: 1, maxLength: 6 }),
      oddity: fc.constantFrom(0, 0, ...ODDITIES),
    });
    const property = fc.property(network, ({ channels, isDepthwise, size, options, steps, oddity }) => {
      const [count, groups] = isDepthwise ? [channels, channels] : [32, 1];
      using compute = jit((x: Tensor, filters: Tensor, byChannel: Tensor) => {
        const first = nn.conv2d(x, filters, null, { ...options, groups });
        return steps.reduce((y, step) => (FOLLOWERS[step] as Follower)(y, byChannel, first), first);
      });
      const x = withElement(device.randn([2, channels, 7, 7]), 24, oddity);
      expectAsInFloat64(compute, [
        x,
        device.randn([count, channels / groups, size, size]),
        device.randn([count, 1, 1]),
      ]);
    });
    fc.assert(property, { seed: 1, numRuns: 80 });
  });

  const doubleRow = jit((filters: Tensor, row: Tensor) => filters.indexAdd_(0, row, filters.indexSelect(0, row)));
  test.each<[string, (filters: Tensor) => unknown]>([
    ["as a whole", (filters) => filters.mul_(2)],
    ["through a view", (filters) => filters.select(0, 3).zero_()],
    ["through a strided view", (filters) => filters.select(1, 3).zero_()],
    ["in place by a jit function", (filters) => doubleRow(filters, device.tensor([3n]))],
  ])("see filters that have changed %s", (_, change) => {
    const x = device.randn([1, 16, 4, 4]);
    for (const filters of [device.randn([16, 16, 3, 3]), device.randn([32, 16, 3, 3]).slice(0, 16)]) {
      nn.conv2d(x, filters);
      change(filters);
      expectAsInFloat64(nn.conv2d, [x, filters]);
    }
  });

  test("see what a jit function has written to a view's storage before it failed", () => {
    const [x, storage] = [device.randn([1, 16, 4, 4]), device.randn([32, 16, 3, 3])];
    const filters = storage.slice(0, 16);
    nn.conv2d(x, filters);
    const step = jit((index: Tensor) => {
      storage.select(0, 20).fill_(5);
      return x.indexSelect(0, index);
    });
    expect(() => step(device.tensor([9n]))).toThrow(/out of range/);
    expectAsInFloat64(nn.conv2d, [x, filters]);
  });

  test("see new filters in the memory of old ones", () => {
    const x = device.randn([1, 16, 4, 4]);
    for (let round = 0; round < 3; round++)
      scope(() => expectAsInFloat64(nn.conv2d, [x, device.randn([16, 16, 3, 3])]));
  });

  test("have their gradients, off the event loop too", async () => {
    const lossOf = (filters: Tensor, x: Tensor) => nn.maxPool2d(nn.conv2d(x, filters).relu(), 2).square().sum();
    const gradientOf = jit((filters: Tensor, x: Tensor) => valueAndGrad(lossOf)(filters, x)[1]);
    const operands = [device.randn([16, 16, 3, 3]), device.randn([2, 16, 7, 7])] as const;
    const early = await Promise.all([gradientOf.async(...operands), gradientOf.async(...operands)]);
    expectAsInFloat64(gradientOf, [...operands]);
    for (const gradient of early) expect(gradient.dataSync()).toEqual(gradientOf(...operands).dataSync());
  });
});

describe.each([0, ...ODDITIES])("with an element of %d", (oddity) => {
  test("pooling", () => {
    const pool = (x: Tensor) => nn.maxPool2d(x, 3, 2, 1, 1, true);
    expectAsInFloat64(pool, [withElement(device.randn([2, 3, 8, 8]), 9, oddity)]);
    expectAsInFloat64(pool, [device.full([1, 1, 4, 4], oddity)]);
  });

  test.each(["sum", "amax", "amin"] as const)("a large %s", (reduction) => {
    const x = withElement(device.randn([64, 66, 65]), 1000, oddity);
    for (const axes of [[0], [1], [2], [0, 1], [1, 2], [0, 2]]) expectAsInFloat64((each) => each[reduction](axes), [x]);
  });
});

test.each(["bfloat16", "float16"] as const)(
  "a large matrix of %s is multiplied in tiles, either way round",
  (dtype) => {
    const [x, weight] = [device.randn([2, 3, 512]).to(dtype), device.randn([8300, 512]).to(dtype)];
    expectAsInFloat64(nn.linear, [x, weight], 2 ** -8);
    expectAsInFloat64((a, b) => a.matmul(b), [x, weight.t().contiguous()], 2 ** -8);
  },
);

test("steps that a jit function repeats give separate tensors, and 0 is not taken for -0", () => {
  const compute = jit((x: Tensor) => [x.exp(), x.exp(), where(x.gt(0), -0, 0.5), where(x.gt(0), 0, 0.5)]);
  const [first, ...others] = compute(device.ones([])) as [Tensor];
  first.zero_();
  expect(others.map((each: Tensor) => each.item())).toEqual([Math.fround(Math.E), -0, 0]);
});
