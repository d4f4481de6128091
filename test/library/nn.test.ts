import { execFileSync } from "node:child_process";
import { describe, expect, test } from "vitest";
import { range, sum } from "../../src/common/collections.js";
import type { OrtBuffer } from "../../src/compute/drivers/ort/buffers.js";
import { Accelerator, type ErrorCode, einsum, jit, Tensor } from "../../src/index.js";
import * as nn from "../../src/nn.js";
import { expectError } from "../support/errors.js";
import { installation } from "../support/host.js";

// What is particular to chipmux. The results of layers and of indexing are held against PyTorch in test/interop.

const device = new Accelerator("cpu:0");
const ones = (...shape: number[]) => device.ones(shape);
const ids = (...values: number[]) => device.tensor(values, { dtype: "int64" });
const numbersOf = (tensor: Tensor) => tensor.flatten().tolist<number[]>();

test("chipmux/nn takes the tensors of chipmux, and each process starts from a seed of its own", () => {
  const script = `const { Accelerator } = await import("${installation}/dist/index.js");
    const nn = await import("${installation}/dist/nn.js");
    const device = new Accelerator("cpu:0");
    console.log(JSON.stringify([nn.linear(device.ones([2]), device.ones([1, 2])), device.rand([3])]));`;
  const output = execFileSync(process.execPath, ["--input-type=module", "-e", script], { encoding: "utf8" });
  const [result, drawn] = JSON.parse(output);
  using fresh = new Accelerator("cpu:0");
  expect(result).toEqual([2]);
  expect(drawn).not.toEqual(fresh.rand([3]).tolist());
});

describe("arguments", () => {
  test("go by position, by name, or both", () => {
    const [x, weight] = [device.arange(25).to("float32").view(1, 1, 5, 5), ones(1, 1, 3, 3)];
    const forms = [
      nn.conv2d(x, weight, null, 2, 1),
      nn.conv2d(x, weight, null, { stride: 2, padding: 1 }),
      nn.conv2d(x, weight, { stride: [2, 2], padding: [1] }),
    ];
    for (const result of forms) expect(numbersOf(result)).toEqual([12, 27, 24, 63, 108, 81, 72, 117, 84]);
  });

  test("calls that differ only in which tensor is absent share no program", () => {
    const [x, three] = [device.tensor([-1, 1]), device.full([2], 3)];
    expect(nn.layerNorm(x, 2, three, null, 0).tolist()).toEqual([-3, 3]);
    expect(nn.layerNorm(x, 2, null, three, 0).tolist()).toEqual([2, 4]);
  });

  test("a size that depends on values is read, or stated for a jit function", async () => {
    const [x, repeats] = [device.tensor([5, 6, 7]), ids(2, 0, 1)];
    expect(x.repeatInterleave(repeats).tolist()).toEqual([5, 5, 7]);
    expect(nn.oneHot(repeats).shape).toEqual([3, 3]);
    await expectError(() => jit(() => x.repeatInterleave(repeats))(), "NOT_TRACEABLE");
  });

  test.each<[string, () => unknown, ErrorCode, RegExp]>([
    ["a misspelt option", () => nn.maxPool1d(ones(1, 4), 2, { strides: 1 } as never), "BAD_USAGE", /"strides"/],
    ["a missing weight", () => nn.linear(ones(2), undefined as never), "BAD_USAGE", /expected a Tensor/],
    ["a list for a tensor", () => nn.relu([1] as never), "BAD_USAGE", /expected a Tensor/],
    ["the wrong channels", () => nn.conv1d(ones(1, 2, 4), ones(1, 3, 1)), "SHAPE_MISMATCH", /channels.*\[1, 3, 1\]/],
    ["three strides in 2-D", () => nn.avgPool2d(ones(1, 4, 4), 2, [1, 1, 1]), "BAD_USAGE", /list of 2/],
    ["an unknown reduction", () => nn.l1Loss(ones(2), ones(2), { reduction: "all" as never }), "BAD_USAGE", /"all"/],
    ["float labels", () => nn.crossEntropy(ones(2, 3), ones(2)), "UNSUPPORTED", /int64/],
    [
      "classes that are last",
      () => nn.crossEntropy(ones(1, 2, 3), ids(0, 1).view(1, 2)),
      "SHAPE_MISMATCH",
      /an input of/,
    ],
    ["a column against a row", () => nn.mseLoss(ones(4, 1), ones(4)), "SHAPE_MISMATCH", /\[4, 1\], but got \[4\]/],
    [
      "fewer heads of keys",
      () => nn.scaledDotProductAttention(ones(4, 1, 1), ones(2, 1, 1), ones(2, 1, 1)),
      "SHAPE_MISMATCH",
      /heads of keys/,
    ],
    ["sizes outside a list", () => device.randn(2 as never, 3 as never), "INVALID_SIZE", /shape/],
    ["no running statistics", () => nn.batchNorm(ones(2, 3)), "BAD_USAGE", /runningMean/],
    [
      "two masks",
      () => nn.scaledDotProductAttention(ones(1, 1), ones(1, 1), ones(1, 1), ones(1), 0, true),
      "BAD_USAGE",
      /both/,
    ],
    ["a bad equation", () => einsum("ij->k", ones(2, 2)), "BAD_USAGE", /"ij->k"/],
    ["a vast resizing", () => nn.interpolate(ones(1, 1, 2), 2 ** 30), "INVALID_SIZE", /positions/],
    [
      "a billion parts",
      () =>
        ones(1)
          .expand(2 ** 30)
          .unbind(),
      "INVALID_SIZE",
      /parts/,
    ],
    ["an empty range", () => device.randint(3, 3, [1]), "OUT_OF_RANGE", /high/],
    ["a range past its dtype", () => device.randint(300, [1], { dtype: "uint8" }), "OUT_OF_RANGE", /uint8/],
    ["uniform integers", () => device.rand([1], { dtype: "int32" }), "UNSUPPORTED", /float/],
    ["a fraction as a seed", () => device.manualSeed(0.5), "OUT_OF_RANGE", /seed/],
    ["a state that is none", () => device.setRngState(ones(1)), "BAD_USAGE", /state/],
  ])("%s is refused", (_, action, code, message) => expectError(action, code, message));
});

describe("values that are out of range", () => {
  test.each([-1, 3, 2 ** 32])("the index %d is an error, eager and traced, and nothing is written", async (stray) => {
    const cache = device.zeros([3, 1]);
    const uses = [
      (index: Tensor) => cache.indexCopy_(0, index, ones(1, 1)),
      (index: Tensor) => nn.embedding(index, cache),
      (index: Tensor) => nn.crossEntropy(ones(1, 3), index),
    ];
    for (const use of [...uses, ...uses.slice(1).map((each) => jit(each))])
      await expectError(() => use(ids(stray)), "COMPUTE_FAILED", /index is out of range/);
    expect(numbersOf(cache)).toEqual([0, 0, 0]);
  });

  test.each([[[0, 0]], [[2, -1]], [[-1, -1]], [[1, Number.NaN]], [[1, Number.POSITIVE_INFINITY]]])(
    "the weights %j draw nothing",
    async (weights) => {
      for (const count of [1, 2])
        await expectError(() => device.tensor(weights).multinomial(count), "COMPUTE_FAILED", /finite weights from 0/);
    },
  );

  test("repeats are from 0, and add up to the stated size", async () => {
    await expectError(() => ones(2).repeatInterleave(ids(3, -1)), "COMPUTE_FAILED", /repeats from 0/);
    await expectError(
      () => ones(2).repeatInterleave(ids(1, 1), { outputSize: 3 }),
      "COMPUTE_FAILED",
      /add up to outputSize/,
    );
  });
});

describe("random numbers", () => {
  /** Pearson's statistic, in standard deviations from what it should be. */
  function surprise(classes: ArrayLike<number>, shares: number[]): number {
    const counts = shares.map(() => 0);
    for (let at = 0; at < classes.length; at++) (counts[classes[at] as number] as number)++;
    const terms = shares.map(
      (share, at) => ((counts[at] as number) - share * classes.length) ** 2 / (share * classes.length),
    );
    return Math.abs(sum(terms) - (shares.length - 1)) / Math.sqrt(2 * (shares.length - 1));
  }
  const evenly = (count: number) => range(count).map(() => 1 / count);
  const classesOf = (tensor: Tensor) => tensor.to("int32").dataSync<"int32">();

  test("the generator is SplitMix64", () => {
    device.manualSeed(1234567);
    const published = [6457827717110365317n, 3203168211198807973n, 9817491932198370423n];
    expect(device.randint(2 ** 52, [3]).tolist()).toEqual(published.map((word) => Number(word % 2n ** 52n)));
  });

  test("uniform ones are even, alone and in fours along a row, down a column, at corners and from draw to draw", () => {
    device.manualSeed(1);
    const x = device.rand([1024, 512]);
    const together = (parts: Tensor[]) => parts.map((part) => part.mul(4).floor()).reduce((a, b) => a.mul(4).add(b));
    const groups = [
      x.view(-1, 4).unbind(1),
      x.view(-1, 4, 512).unbind(1),
      x
        .view(512, 2, 256, 2)
        .unbind(3)
        .flatMap((half) => half.unbind(1)),
      range(4).map(() => device.rand([2 ** 16])),
      range(4).map((seed) => {
        device.manualSeed(seed);
        return device.rand([2 ** 16]);
      }),
    ];
    for (const classes of [x.mul(256), x.mul(2 ** 24).remainder(256), ...groups.map(together)])
      expect(surprise(classesOf(classes), evenly(256))).toBeLessThan(4);
  });

  test.each(["float16", "bfloat16", "float64"] as const)("uniform ones of %s stay below 1", (dtype) => {
    device.manualSeed(2);
    const x = device.rand([50_001], { dtype });
    expect([x.min().item() >= 0, x.max().item() < 1, x.dtype]).toEqual([true, true, dtype]);
    expect(surprise(classesOf(x.mul(64)), evenly(64))).toBeLessThan(4);
  });

  test("normal ones and integers have their distributions", () => {
    device.manualSeed(3);
    const shares = device.randn([200_000]).mul(Math.SQRT1_2).erf().add(1).div(2);
    expect(surprise(classesOf(shares.mul(100).clampMax(99)), evenly(100))).toBeLessThan(4);
    expect(surprise(classesOf(device.randint(-3, 7, [50_000]).add(3)), evenly(10))).toBeLessThan(4);
  });

  test("while an asynchronous call draws, only another such call may", async () => {
    const draw = jit((size: number) => device.rand([size]));
    const pending = [draw.async(1), draw.async(2)];
    await expectError(() => device.rand([1]), "STILL_IN_USE", /random numbers/);
    expect((await Promise.all(pending)).map(({ shape }) => shape)).toEqual([[1], [2]]);
  });

  test("multinomial follows the weights, and never draws one of 0", () => {
    device.manualSeed(4);
    const weights = device.tensor([0, 1, 2, 0, 5, 0]);
    const placeOf = (drawn: Tensor) => classesOf(ids(-1, 0, 1, -1, 2, -1).indexSelect(0, drawn.flatten()));
    const rows = weights.expand(20_000, 6);
    const orders = rows.multinomial(3);
    for (const drawn of [weights.multinomial(20_000, true), rows.multinomial(1), orders.select(1, 0)]) {
      expect(placeOf(drawn)).not.toContain(-1);
      expect(surprise(placeOf(drawn), [1 / 8, 2 / 8, 5 / 8])).toBeLessThan(4);
    }
    expect(
      orders
        .sort(1)
        .values.eq(ids(1, 2, 4))
        .all()
        .item(),
    ).toBe(true);
  });

  test("dropout keeps its share and the mean, in attention too", () => {
    device.manualSeed(5);
    const kept = nn.dropout(ones(300, 333), 0.2);
    expect([kept.min().item(), kept.max().item()]).toEqual([0, 1.25]);
    expect(surprise(classesOf(kept), [0.2, 0.8])).toBeLessThan(4);
    const attended = nn.scaledDotProductAttention(ones(9999, 1), ones(2, 1), ones(2, 1), { dropoutP: 0.5 });
    expect(surprise(classesOf(attended), [0.25, 0.5, 0.25])).toBeLessThan(4);
  });

  test("a jit function draws afresh at each call, what eager code draws, even as the first to draw", () => {
    using fresh = new Accelerator("cpu:0");
    const step = (x: Tensor) => nn.dropout(x).add(fresh.randn([8]));
    const [x, compiled] = [fresh.ones([8]), jit(step)];
    expect(compiled(x).tolist()).not.toEqual(compiled(x).tolist());
    const [eager, traced] = [step, compiled].map((form) => {
      fresh.manualSeed(6);
      return [form(x).tolist(), form(x).tolist(), fresh.getRngState().tolist()];
    });
    expect(traced).toEqual(eager);
  });

  test("a saved state resumes the numbers, on another Accelerator too", () => {
    using other = new Accelerator("cpu:0");
    const state = device.getRngState();
    const next = device.rand([5]).tolist();
    other.setRngState(state);
    expect(other.rand([5]).tolist()).toEqual(next);
    expect(device.rand([5]).tolist()).not.toEqual(next);
  });
});

test("pad does not reuse the graph of a value that only prints the same", () => {
  const padded = (x: Tensor, value: number | bigint) => nn.pad(x, [1, 0], { value }).dataSync()[0];
  expect([0, -0].map((value) => padded(device.ones([1]), value))).toEqual([0, -0]);
  const integers = device.tensor([1n]);
  expect([2 ** 62, 4611686018427388000n].map((value) => padded(integers, value))).toEqual([
    2n ** 62n,
    4611686018427388000n,
  ]);
});

test("batchNorm updates running statistics from outside a jit function at each call", () => {
  const [mean, variance] = [device.zeros([1]), ones(1)];
  const step = jit((x) => nn.batchNorm(x, mean, variance, { training: true, momentum: 0.5 }));
  for (const _ of range(2)) step(device.tensor([[2], [6]]));
  expect([mean.item(), variance.item()]).toEqual([3, 6.25]);
});

test("a write by indices leaves the other elements where they are, and changes none if it fails", async () => {
  const [x, row] = [device.zeros([3, 2]), ones(1, 2)];
  const placeOf = () => (Tensor.unwrap(x).buffer() as OrtBuffer).address;
  const writes = [
    (at: number) => x.indexCopy_(0, ids(at), row),
    (at: number) => x.indexAdd_(0, ids(at), row, { alpha: 2 }),
    (at: number) => x.scatter_(0, ids(0, at).view(1, 2), 5),
    (at: number) => x.scatterAdd_(0, ids(0, at).view(1, 2), row),
  ];
  const place = placeOf();
  for (const write of writes) {
    write(1);
    await expectError(() => write(3), "COMPUTE_FAILED");
    expect(placeOf()).toBe(place);
  }
  expect(numbersOf(x)).toEqual([6, 0, 3, 6, 0, 0]);
});
