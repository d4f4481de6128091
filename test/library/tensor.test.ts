import { inspect } from "node:util";
import * as ort from "onnxruntime-common";
import { describe, expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { Accelerator, cat, jit, scope, stack, Tensor, where } from "../../src/index.js";
import { expectError } from "../support/errors.js";

// What is particular to JavaScript. The operators' results are held against PyTorch in test/interop.

const device = new Accelerator("cpu:0");
const matrix = () => device.tensor([1, 2, 3, 4, 5, 6], { shape: [2, 3] });

describe("making and reading", () => {
  test.each([
    [2.5, "float32", [], 2.5],
    [[[1n], [2n ** 60n]], "int64", [2, 1], [[1], [2n ** 60n]]],
    [[true, false], "bool", [2], [true, false]],
    [[true, 2n, 2.5], "float32", [3], [1, 2, 2.5]],
    [[[], []], "float32", [2, 0], [[], []]],
    [Buffer.from([9, 7, 8]).subarray(1), "uint8", [2], [7, 8]],
    [[Float64Array.of(0.1), Float64Array.of(0.2)], "float64", [2, 1], [[0.1], [0.2]]],
    [{ data: Uint8Array.of(0, 5), dtype: "bool", shape: [1, 2] }, "bool", [1, 2], [[false, true]]],
    [{ data: Uint16Array.of(0x3c00), dtype: "float16", shape: [] }, "float16", [], 1],
    [{ data: Int32Array.of(1, 2), shape: [2, 1] }, "int32", [2, 1], [[1], [2]]],
    [new ort.Tensor(Float32Array.of(1, 2), [2, 1]), "float32", [2, 1], [[1], [2]]],
    [new ort.Tensor("bool", [true], []), "bool", [], true],
    [new ort.Tensor("float16", Uint16Array.of(0x3c00), [1, 1]), "float16", [1, 1], [[1]]],
  ])("the data %# keeps its kind", (data, dtype, shape, list) => {
    const tensor = device.tensor(data as never);
    expect([tensor.dtype, tensor.shape, tensor.device, tensor.tolist()]).toEqual([dtype, shape, "cpu:0", list]);
  });

  test("it holds a copy, and gives copies", async () => {
    const source = Int32Array.of(1, 2, 3, 4);
    const tensor = device.tensor(source, { shape: [-1, 2], dtype: "float64" });
    source.fill(0);
    (await tensor.data()).fill(0 as never);
    expect(await tensor.t().data()).toEqual(Float64Array.of(1, 3, 2, 4));
    expect(device.tensor(Uint32Array.of(2 ** 32 - 1), { dtype: "int64" }).item()).toBe(2 ** 32 - 1);
  });

  test.each(["float16", "bfloat16"] as const)("a Uint16Array holds the bits of %s, in every form", (dtype) => {
    const bits = device.tensor([1, -2.5], { dtype }).dataSync();
    const forms = [bits, [bits], { data: bits, shape: [2] }];
    expect(forms.map((form) => device.tensor(form, { dtype }).flatten().tolist())).toEqual(Array(3).fill([1, -2.5]));
    expect(device.tensor(Int16Array.of(7), { dtype }).item()).toBe(7);
    expect(device.tensor(new ort.Tensor("uint16", Uint16Array.of(7)), { dtype }).item()).toBe(7);
  });

  test("a bigint serves as an index, a bound and a size", () => {
    const [id] = device.tensor([1n]).dataSync<"int64">();
    const x = matrix();
    const results = [
      x.select(0, id as bigint),
      x.narrow(1, 1n, 2n).slice(0, -1n),
      device.arange(1n, 3n),
      x.narrow(0, 2n, 0n),
    ];
    expect(results.map((result) => result.tolist())).toEqual([[4, 5, 6], [[5, 6]], [1, 2], []]);
    expect(device.zeros([2n, 3n]).view(-1n, 2n).shape).toEqual([3, 2]);
  });

  test("arguments go by position or by name", () => {
    const x = matrix().view(1, 2, 1, 3);
    const results = [
      x.squeeze(0, 2),
      x.flatten({ startDim: 1 }),
      cat([x, x], { dim: -1 }),
      x.to({ dtype: "int8" }).to("cpu"),
    ];
    expect(results.map(({ shape, dtype }) => `${dtype}[${shape}]`)).toEqual([
      "float32[2,3]",
      "float32[1,6]",
      "float32[1,2,1,6]",
      "int8[1,2,1,3]",
    ]);
    expect([Number(x.neg().leakyRelu({ negativeSlope: 2 }).sum()), JSON.stringify(matrix())]).toEqual([
      -42,
      "[[1,2,3],[4,5,6]]",
    ]);
  });

  test("a long float32 sum keeps its precision along any dimension", () => {
    for (const rows of [1_000_000, 1_000_003]) {
      const means = scope(() => device.full([rows, 2], 0.1).mean(0).tolist<number[]>());
      expect(means[1]).toBeCloseTo(0.1, 5);
    }
  });

  test("it prints as PyTorch does, and only the edges of a large one", () => {
    expect(inspect(matrix().div(4))).toBe(
      "tensor([[0.2500, 0.5000, 0.7500],\n        [1.0000, 1.2500, 1.5000]], shape=[2, 3], dtype=float32, device=cpu:0)",
    );
    expect(
      `${device
        .arange(2)
        .expand(2 ** 38, 2)
        .t()}`,
    ).toMatch(/^tensor\(\[\[0, 0, 0, \.\.\., 0, 0, 0\],\n +\[1, 1, 1, \.\.\./);
    expect(`${device.tensor([Number.NaN, -1e10])}`).toMatch(/\[ +nan, -1\.0000e\+10\]/);
    expect(`${device.empty([0])}`).toContain("tensor([], shape=[0]");
    const gone = matrix();
    gone.dispose();
    expect(`${gone}`).toContain("tensor(disposed, shape=[2, 3]");
  });
});

describe("storage", () => {
  test("resize keeps the contents, also for views, and gives storage to a tensor that has none", () => {
    const x = matrix();
    const row = x.select(0, 1);
    expect(x.resize_(2, 2).tolist()).toEqual([
      [1, 2],
      [3, 4],
    ]);
    expect(x.resize([8]).tolist()).toEqual([1, 2, 3, 4, 5, 6, 0, 0]);
    x.add_(1);
    expect(row.tolist()).toEqual([5, 6, 7]);
    expect(device.empty([0], { dtype: "int8" }).resize_(2).fill_(3).tolist()).toEqual([3, 3]);
  });

  test("the in-place forms of squeeze, unsqueeze and set_ change only that tensor", () => {
    const x = matrix();
    const same = device.empty([0]).set_(x).unsqueeze_(0).unsqueeze_(-1);
    expect([x.shape, same.shape, same.squeeze_(0).shape]).toEqual([
      [2, 3],
      [1, 2, 3, 1],
      [2, 3, 1],
    ]);
    same.zero_();
    expect(x.sum().item()).toBe(0);
    expect(device.emptyStrided([2, 3], [1, 2]).stride()).toEqual([1, 2]);
  });

  test("overlapping operands are read before they are written", () => {
    const x = device.arange(5);
    x.slice(0, 1).copy_(x.slice(0, 0, -1));
    expect(x.tolist()).toEqual([0, 0, 1, 2, 3]);
  });

  test("more shapes than it keeps kernels for", () => {
    const sums = range(700).map((n) => scope(() => device.ones([n]).sum().item()));
    expect(sums).toEqual(range(700));
  });
});

test.each<[() => unknown, Parameters<typeof expectError>[1], RegExp]>([
  [() => device.tensor([[1, 2], [3]]), "SHAPE_MISMATCH", /list of 2, for the shape \[2, 2\], but got \[3\]/],
  [() => device.tensor([1, "2"] as never), "BAD_USAGE", /got "2"/],
  [() => device.tensor([1, 2, 3], { shape: [2, 2] }), "SHAPE_MISMATCH", /3 elements of \[3\], but got \[2, 2\]/],
  [() => device.tensor([300], { dtype: "uint8" }), "OUT_OF_RANGE", /uint8 can hold, but got 300/],
  [() => device.tensor([1], { dtype: "complex64" as never }), "UNSUPPORTED", /"complex64"/],
  [() => device.tensor([1], { type: "int8" } as never), "BAD_USAGE", /no option "type"/],
  [() => device.zeros([2.5]), "INVALID_SIZE", /got \[2.5\]/],
  [() => device.zeros([2 ** 39]), "OUT_OF_MEMORY", /needs 2199023255552 bytes/],
  [() => device.arange(0, 5, 0), "OUT_OF_RANGE", /step/],
  [() => matrix().add(device.ones([2])), "SHAPE_MISMATCH", /^add: .* \[2, 3\] and \[2\]/],
  [() => matrix().add([1] as never), "BAD_USAGE", /^add: expected a Tensor or a number, but got \[1\]/],
  [() => matrix().matmul(matrix()), "SHAPE_MISMATCH", /\[n, k\] and \[k, m\]/],
  [() => matrix().matmul(device.arange(3)), "DTYPE_MISMATCH", /float32 and int64/],
  [() => device.arange(3).softmax(0), "UNSUPPORTED", /^softmax: expected a float dtype, but got int64/],
  [() => matrix().sum(2), "OUT_OF_RANGE", /from -2 to 1, but got 2/],
  [() => matrix().sum(0, 1 as never), "BAD_USAGE", /keepdim/],
  [() => matrix().t().view(6), "SHAPE_MISMATCH", /cannot be viewed/],
  [() => matrix().asStrided([9], [1]), "OUT_OF_RANGE", /within 6 elements/],
  [() => matrix().resize_(-1), "INVALID_SIZE", /\[-1\]/],
  [() => matrix().select(0, 2n ** 64n), "OUT_OF_RANGE", /got 18446744073709551616n/],
  [() => device.tensor({ data: Uint16Array.of(1), type: "float32" }), "DTYPE_MISMATCH", /"float32" data/],
  [
    () => device.tensor({ data: Uint8Array.of(56), dtype: "float8_e4m3fn" }, { dtype: "float32" }),
    "UNSUPPORTED",
    /float8/,
  ],
  [() => matrix().item(), "SHAPE_MISMATCH", /one element/],
  [() => matrix().to("tpu:0"), "BAD_USAGE", /open Accelerator/],
  [() => matrix().viewAsComplex(), "UNSUPPORTED", /complex/],
  [() => device.ones([1]).expand(3).add_(1), "BAD_USAGE", /expanded/],
  [
    () =>
      device
        .ones([1])
        .expand(2 ** 30)
        .tolist(),
    "INVALID_SIZE",
    /tolist/,
  ],
  [
    () =>
      device
        .ones([1])
        .expand(2 ** 39)
        .sum(),
    "OUT_OF_MEMORY",
    /needs/,
  ],
  [() => cat([]), "BAD_USAGE", /at least one/],
  [() => stack([matrix(), matrix().t()]), "SHAPE_MISMATCH", /one shape/],
  [() => where(matrix(), 1, 0), "UNSUPPORTED", /expected bool/],
  [() => Reflect.construct(Tensor, [[1]]), "BAD_USAGE", /new/],
])("the mistake %# gets a typed error", expectError);

describe("scope", () => {
  test("frees all but what it returns or keeps, and hands results to the scope outside", () => {
    const made: Tensor[] = [];
    const note = (tensor: Tensor) => made[made.push(tensor) - 1] as Tensor;
    const result = scope(() => {
      const inner = scope(() => ({ rows: [note(note(matrix()).select(0, 1))] }));
      note(matrix()).keep();
      return note(inner.rows[0]?.sum() as Tensor);
    });
    expect([result.item(), made.map(({ disposed }) => disposed)]).toEqual([15, [true, true, false, false]]);
  });

  test("frees when its body throws", () => {
    const made: Tensor[] = [];
    expect(() => scope(() => matrix().sum(5 * made.push(matrix())))).toThrow();
    expect(made[0]?.disposed).toBe(true);
  });

  type Body = () => Promise<Tensor>;
  test.each<[string, (body: Body) => Body]>([
    ["an async function", (body) => body],
    ["a function that returns a promise", (body) => () => body()],
    [
      "a function that returns a thenable",
      (body) => () => {
        const done = body();
        // biome-ignore lint/suspicious/noThenProperty: it stands for another library's promise
        return { then: done.then.bind(done) } as never;
      },
    ],
  ])("follows the awaits of %s, and keeps concurrent bodies apart", async (_, wrap) => {
    const made: Tensor[] = [];
    const work = (turns: number) =>
      scope(
        wrap(async () => {
          const x = matrix();
          for (const _ of range(turns)) made.push(device.tensor(await x.data()));
          return x.sum();
        }),
      );
    const results = Promise.all([work(1), work(5)]);
    const bystander = matrix();
    expect((await results).map((sum) => sum.item())).toEqual([21, 21]);
    expect([made.length, made.every(({ disposed }) => disposed), bystander.disposed]).toEqual([6, true, false]);
  });

  test("leaves what its body has left running to the scope outside", async () => {
    const late: Promise<Tensor>[] = [];
    const start = () => scope(() => void late.push(Promise.resolve().then(matrix)));
    start();
    await scope(async () => {
      start();
      await Promise.all(late);
    });
    expect((await Promise.all(late)).map(({ disposed }) => disposed)).toEqual([false, true]);
  });
});

describe("jit", () => {
  test("traces once for each shape, dtype and plain argument, and keeps only so many", () => {
    let traces = 0;
    using scaled = jit((x: Tensor, by: number) => x.mul(by + 0 * traces++), { cacheSize: 2 });
    const rows = range(2).map((row) => scaled(matrix().select(0, row), 2).tolist());
    expect([rows, traces]).toEqual([
      [
        [2, 4, 6],
        [8, 10, 12],
      ],
      1,
    ]);
    expect(scaled(matrix().select(0, 0), 3).tolist()).toEqual([3, 6, 9]);
    expect([scaled(device.arange(3), 3).dtype, traces, scaled.cached]).toEqual(["int64", 3, 2]);
  });

  test("takes and gives nested values, and can call another", () => {
    const largest = jit((x) => x.max(1));
    const outer = jit(({ x, more }: { x: Tensor; more: Tensor[] }) => ({
      same: x,
      best: largest(x.add(more[0] as Tensor)),
      none: x.slice(0, 0, 0),
      label: "ok",
    }));
    const { same, best, none, label } = outer({ x: matrix(), more: [device.tensor([9, 0, 0])] });
    const [values, indices] = best;
    expect([same.sum().item(), values?.tolist(), indices?.tolist(), none.shape, label]).toEqual([
      21,
      [10, 13],
      [0, 0],
      [0, 3],
      "ok",
    ]);
  });

  test("one that is called within another keeps to the same rules, and can read the tensors of that one", async () => {
    const same = jit((x) => x);
    const outer = jit((x) => {
      const own = x.clone();
      const leaked: Tensor[] = [];
      const sum = jit((y) => y.add(leaked[leaked.push(own.neg()) - 1] as Tensor).add(device.tensor(10)))(x);
      same(own).zero_();
      expect(() => jit((y) => y.unsqueeze_(0))(own)).toThrow(/change the shape or storage of its arguments/);
      expect(() => jit((y) => own.set_(y))(x)).toThrow(/from outside it/);
      expect(leaked[0]?.disposed).toBe(true);
      return own.add_(sum);
    });
    expect([outer(device.tensor([1, 2])).tolist(), same.cached]).toEqual([[11, 12], 0]);
  });

  test("one graph serves a strided view at every offset but 0", () => {
    const x = device.arange(60).view(3, 4, 5);
    const copy = jit((view) => view.clone());
    const cuts = [(n: number) => x.select(2, n), (n: number) => x.asStrided([2, 3], [7, 2], n)];
    const views = cuts.flatMap((cut) => range(5).map(cut));
    expect(views.map((view) => copy(view).flatten().tolist())).toEqual([
      ...range(5).map((n) => range(12).map((row) => 5 * row + n)),
      ...range(5).map((n) => [0, 2, 4, 7, 9, 11].map((at) => at + n)),
    ]);
    expect(copy.cached).toBe(4);
  });

  test("sees changes to the tensors that it has captured, and keeps those that it made", async () => {
    const weights = device.ones([3]);
    const step = jit((x) => x.matmul(weights).add(device.tensor([10, 20])));
    expect(scope(() => step(matrix()).tolist())).toEqual([16, 35]);
    scope(() => void weights.select(0, 0).fill_(0));
    expect(step(matrix()).tolist()).toEqual([15, 31]);
    weights.dispose();
    await expectError(() => step(matrix()), "DISPOSED", /inside the jit function/);
  });

  test("traces again when a tensor that it has captured changes its shape or storage", () => {
    const bias = device.empty([0]);
    const step = jit((x) => x.add(bias.sum()));
    const changes = [() => {}, () => bias.resize_(3).fill_(1), () => bias.resize_(1), () => bias.set_(matrix())];
    const results = changes.map((change) => {
      change();
      return step(device.tensor(0)).item();
    });
    expect(results).toEqual([0, 3, 1, 21]);
    expect(() => jit((x) => bias.set_(x))(matrix())).toThrow(/tensors from outside it/);
  });

  test("a traced loop may be deeper than the stack", () => {
    expect(jit((x) => range(12_000).reduce((total) => total.add(x), x))(device.tensor(1)).item()).toBe(12_001);
  });

  test("refuses what a graph cannot do, and stays usable", async () => {
    const leaked: Tensor[] = [];
    await expectError(() => jit((x) => x.mul(x.sum().item()))(matrix()), "NOT_TRACEABLE", /read/);
    await expectError(() => jit((x) => x.resize_(9))(matrix()), "NOT_TRACEABLE", /shape or storage of its/);
    await expectError(() => jit(async (x) => x)(matrix()), "BAD_USAGE", /got a Promise/);
    await expectError(() => jit((x) => leaked.push(x.neg()))(matrix()), "BAD_USAGE", /returned none/);
    await expectError(() => leaked[0]?.neg(), "DISPOSED");
    const negate = jit((x) => x.neg());
    await expectError(() => negate(new Float32Array(1) as never), "BAD_USAGE", /got a Float32Array/);
    expect(negate(device.tensor(1)).item()).toBe(-1);
    negate.dispose();
    await expectError(() => negate(matrix()), "DISPOSED");
  });

  test("its graphs end with their Accelerator", () => {
    const negate = jit((x) => x.neg());
    {
      using other = new Accelerator("cpu:0");
      negate(other.tensor(1));
    }
    expect([negate.cached, negate(device.tensor(2)).item()]).toEqual([0, -2]);
  });
});
