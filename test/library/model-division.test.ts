import { mkdirSync, symlinkSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { arrayTypeOf, bytesOf, type DType } from "../../src/compute/array/dtype.js";
import { guardModel } from "../../src/compute/drivers/ort/guard/index.js";
import { ELEMENT_TYPES } from "../../src/compute/onnx/schema.js";
import { Accelerator, Model } from "../../src/index.js";
import { expectError } from "../support/errors.js";
import { installation, simulate } from "../support/host.js";
import {
  attribute,
  declare,
  externalWeight,
  graph,
  localFunction,
  message,
  model,
  node,
  type Part,
  rawBytes,
  weight,
} from "../support/onnx-parts.js";

const LEAST = { int32: -(2n ** 31n), int64: -(2n ** 63n) };
const pair = (dtype: DType) => [declare("a", dtype, ["n"]), declare("b", dtype, ["n"])];
const castTo = (text: string, dtype: DType) => node(text, attribute.integer("to", ELEMENT_TYPES[dtype]));
const guard = (bytes: Part) =>
  guardModel({ name: "the model", format: "onnx", size: bytes.length, bytes }).then(({ guarded }) => guarded);

/**
 * In a process of its own, which a trap would end. Each model is loaded by path and from bytes, and gets `a` and `b`. They
 * have five elements, because the runtime divides int32 in groups of four by a method that does not trap.
 */
async function divide(dtype: "int32" | "int64", paths: string[], { fromBytes = true } = {}): Promise<string[]> {
  const script = `
    import { readFileSync } from "node:fs";
    import { Accelerator, Model } from "${installation}/dist/index.js";
    const device = new Accelerator("cpu:0");
    const array = (...values) => ${dtype === "int32" ? "Int32Array.from(values, Number)" : "BigInt64Array.from(values, BigInt)"};
    const feeds = { a: array(${LEAST[dtype]}n, ${LEAST[dtype]}n, 7, -7, ${LEAST[dtype]}n), b: array(-1, 2, -1, 2, -1) };
    for (const path of process.argv.slice(1)) {
      const results = new Set();
      for (const source of [path, ${fromBytes ? "readFileSync(path)" : ""}]) {
        const model = await Model.load(source);
        results.add(await model.launch(device).then(() => model.inferSync(feeds).y.data.join()).catch(({ message }) => message));
      }
      console.log([...results].join(" or "));
    }`;
  const outcome = await simulate("cpu")
    .spawn([process.execPath, "--input-type=module", "-e", script, ...paths])
    .finish();
  expect(outcome).toMatchObject({ code: 0, signal: null });
  return outcome.stdout.trimEnd().split("\n");
}

describe.each(["int32", "int64"] as const)("the most negative %s divided by -1", (dtype) => {
  const least = LEAST[dtype];
  const results = { Div: [least, least / 2n, -7, -3, least].join(), Mod: "0,0,0,1,0" };
  const inputs = pair(dtype);

  function modelsFor(op: string): Record<string, Part> {
    const divide = node(`y = ${op} a b`);
    const byWeight = (divisor: Part) => model({ inputs, weights: [divisor], nodes: [node(`y = ${op} a c`)] });
    const truth = node("yes = Constant", attribute.tensor("value", weight("", "bool", [1], [])));
    const branches = (inner: Part) => ["then_branch", "else_branch"].map((name) => attribute.graph(name, inner));
    const branch = graph({ nodes: [node(`z = ${op} a b`)], outputs: [declare("z")] });
    const loopBody = graph({
      inputs: [declare("i", "int64", []), declare("go", "bool", []), declare("p"), declare("q")],
      nodes: [node("on = Identity go"), node(`r = ${op} p q`), node("s = Identity q")],
      outputs: ["on", "r", "s"].map((name) => declare(name)),
    });
    const scanBody = graph({
      inputs: [declare("p"), declare("q")],
      nodes: [node(`r = ${op} p q`)],
      outputs: [declare("r")],
    });
    const functions = (opset: number) => [
      localFunction("Inner", [node(`r = ${op} p q`)], { opset }),
      localFunction("Outer", [node("r = local:Inner p q")], { opset }),
    ];
    const ofUnknownType = [node("p = com.microsoft:ExpandDims a axis"), node("q = com.microsoft:ExpandDims b axis")];
    const axis = weight("axis", "int32", [0], []);
    const opsets = range(27).slice(op === "Div" ? 7 : 10);
    return {
      ...Object.fromEntries(opsets.map((opset) => [`opset ${opset}`, model({ inputs, nodes: [divide], opset })])),
      "an old file format": model({ inputs, nodes: [divide], opset: opsets[0], irVersion: 3 }),
      "inferred types": model({
        inputs,
        opset: opsets[0],
        nodes: [castTo("p = Cast a", dtype), node("n = Neg b"), node("q = Neg n"), node(`y = ${op} p q`)],
      }),
      "types that only the runtime knows": model({
        inputs,
        weights: [axis],
        opset: op === "Div" ? 9 : 10,
        nodes: [...ofUnknownType, node(`y = ${op} p q`)],
      }),
      "nodes out of order": model({
        inputs,
        nodes: [node(`y = ${op} p q`), node("p = Identity a"), node("q = Identity b")],
      }),
      "a raw constant": byWeight(weight("c", dtype, [-1, 2, -1, 2, -1])),
      "a listed constant": byWeight(
        message({ 1: 5, 2: ELEMENT_TYPES[dtype], [dtype === "int32" ? 5 : 7]: [-1, 2, -1, 2, -1], 8: "c" }),
      ),
      "a cast constant": model({
        inputs,
        weights: [weight("f", "float32", [-1.5, 2, -1, 2, -1])],
        nodes: [castTo("c = Cast f", dtype), node(`y = ${op} a c`)],
      }),
      "a harmless default": model({ inputs, weights: [weight("b", dtype, [2, 2, 2, 2, 2])], nodes: [divide] }),
      "folded at load": model({
        weights: [weight("a", dtype, [least, least, 7, -7, least])],
        nodes: [node("b = Constant", attribute.tensor("value", weight("", dtype, [-1, 2, -1, 2, -1]))), divide],
      }),
      "nested If": model({
        inputs,
        nodes: [
          truth,
          node(
            "y = If yes",
            ...branches(graph({ nodes: [node("w = If yes", ...branches(branch))], outputs: [declare("w")] })),
          ),
        ],
      }),
      Loop: model({
        inputs,
        weights: [weight("once", "int64", [1], [])],
        nodes: [truth, node("y unused = Loop once yes a b", attribute.graph("body", loopBody))],
      }),
      Scan: model({
        inputs,
        nodes: [node("y = Scan a b", attribute.graph("body", scanBody), attribute.integer("num_scan_inputs", 2))],
      }),
      "nested functions": model({ inputs, nodes: [node("y = local:Outer a b")], functions: functions(21) }),
      "a function called with two types": model({
        inputs,
        opset: 13,
        functions: functions(13),
        weights: [weight("u", dtype === "int32" ? "int64" : "int32", [-1])],
        nodes: [node("v = local:Inner u u"), node("y = local:Outer a b")],
      }),
    };
  }

  test.each(["Div", "Mod"] as const)("wraps in %s, wherever that is", async (op) => {
    const host = simulate("cpu");
    const models = Object.entries(modelsFor(op));
    const lines = await divide(
      dtype,
      models.map(([name, bytes]) => host.write(`${name}.onnx`, bytes)),
    );
    expect(models.map(([name], index) => `${name}: ${lines[index]}`)).toEqual(
      models.map(([name]) => `${name}: ${results[op]}`),
    );
  });

  test("wraps where a call chooses the kind of Mod, and where the runtime would fuse 1 / b * a", async () => {
    const mod = node("r = Mod p q", attribute.integerOfCall("fmod", "truncates"));
    const functions = [localFunction("Rest", [mod], { attributes: ["truncates"] })];
    const models = [0, 1].map((fmod) =>
      model({ inputs, functions, nodes: [node("y = local:Rest a b", attribute.integer("truncates", fmod))] }),
    );
    const nodes = [node("r = Div one b"), node("z = Mul r a"), node("y = Identity z")];
    models.push(model({ inputs, weights: [weight("one", dtype, [1])], nodes }));
    const host = simulate("cpu");
    expect(
      await divide(
        dtype,
        models.map((bytes, index) => host.write(`${index}.onnx`, bytes)),
      ),
    ).toEqual([results.Mod, "0,0,0,-1,0", `${least},0,-7,0,${least}`]);
  });

  test("wraps with external weights, linked as in Hugging Face's cache too, which still cannot lie elsewhere", async () => {
    const host = simulate("cpu");
    const bytes = model({ inputs, weights: [externalWeight("c", dtype, 5, "data")], nodes: [node("y = Div a c")] });
    const [file, data] = [host.write("blobs/model.onnx", bytes), rawBytes(dtype, [-1, 2, -1, 2, -1])];
    host.write("blobs/data", data);
    const linked = (folder: string, weights: string) => {
      mkdirSync(`${host.root}/${folder}`);
      symlinkSync(file, `${host.root}/${folder}/model.onnx`);
      symlinkSync(weights, `${host.root}/${folder}/data`);
      return `${host.root}/${folder}/model.onnx`;
    };
    const paths = [
      file,
      linked("cached", host.write("blobs/1f3a", data)),
      linked("astray", host.write("secret", data)),
    ];
    expect(await divide(dtype, paths, { fromBytes: false })).toEqual([
      results.Div,
      results.Div,
      expect.stringMatching(/escapes/),
    ]);
  });
});

test("an STFT whose frames are empty is an error", async () => {
  // With `b` as the signal and the window cut from it, so that the frames are `length` long.
  const transform = (operands: string, length: number) =>
    model({
      inputs: pair("int64"),
      weights: [weight("one", "int64", [1]), weight("start", "int64", [2 - length])],
      nodes: [
        node("shape = Constant", attribute.integers("value_ints", [1, 5, 1])),
        node("step = Constant", attribute.integer("value_int", 1)),
        castTo("floats = Cast b", "float32"),
        node("signal = Reshape floats shape"),
        node("two = Gather b one"),
        node("window = Slice floats start two"),
        node("size = Size window"),
        node(`spectra = STFT signal step ${operands}`),
        node("y = Shape spectra"),
      ],
    });
  const host = simulate("cpu");
  const models = [2, 0].flatMap((length) =>
    ["window", " size", "window size"].map((operands) => transform(operands, length)),
  );
  const lines = await divide(
    "int64",
    models.map((bytes, index) => host.write(`${index}.onnx`, bytes)),
  );
  expect(lines).toEqual([...Array(3).fill("1,4,2,2"), ...Array(3).fill("STFT cannot take empty frames")]);
});

test("an empty input that a kernel would die of is an error, and any other is computed", async () => {
  const ones = (name: string, ...shape: number[]) =>
    weight(name, "float32", Array(shape.reduce((a, b) => a * b)).fill(1), shape);
  const recurrent = (op: string, gates: number) => ({
    weights: [ones("w", 1, 2 * gates, 2)],
    nodes: [node(`y = ${op} x w w`, attribute.integer("hidden_size", 2))],
  });
  const cases: [op: string, Pick<Parameters<typeof model>[0], "nodes" | "weights">, fatal: string, harmless: string][] =
    [
      ["GRU", recurrent("GRU", 3), "0,1,2 1,0,2", "3,1,2"],
      ["LSTM", recurrent("LSTM", 4), "1,0,2 0,0,2", "3,1,2 0,1,2"],
      ["Unique", { nodes: [node("y = Unique x", attribute.integer("axis", -2))] }, "2,0", "2,2 0,2 0,0"],
      [
        "ConvTranspose",
        { weights: [ones("w", 1, 1, 2, 2, 2)], nodes: [node("y = ConvTranspose x w")] },
        "1,1,0,2,2",
        "1,1,2,2,2 0,1,2,2,2 0,1,0,2,2",
      ],
    ];
  const host = simulate("cpu");
  for (const [op, parts, fatal, harmless] of cases) {
    const script = `import { Accelerator, Model } from "${installation}/dist/index.js";
      const model = await Model.load("${host.write(op, model({ inputs: [declare("x", "float32")], ...parts }))}");
      await model.launch(new Accelerator("cpu:0"));
      for (const shape of "${fatal} ${harmless}".split(" ").map((text) => text.split(",").map(Number))) {
        const data = new Float32Array(shape.reduce((a, b) => a * b));
        console.log(await model.infer([{ data, shape }]).then(() => "computed", ({ message }) => message));
      }`;
    const lines = [
      fatal.replace(/\S+ ?/g, `${op} cannot take this empty input\n`),
      harmless.replace(/\S+ ?/g, "computed\n"),
    ];
    const outcome = await host.spawn([process.execPath, "--input-type=module", "-e", script]).finish();
    expect(outcome).toMatchObject({ code: 0, stdout: lines.join("") });
  }
});

test.each(["int64", "uint64"] as const)("Mod with fmod is exact for %s beyond 2^53", async (dtype) => {
  using device = new Accelerator("cpu:0");
  using loaded = await Model.load(
    model({ inputs: pair(dtype), nodes: [node("y = Mod a b", attribute.integer("fmod", 1))] }),
  );
  await loaded.launch(device);
  const Type = dtype === "int64" ? BigInt64Array : BigUint64Array;
  const [a, b] = [Type.of(2n ** 62n + 1n, -(2n ** 62n) - 3n, LEAST.int64, 7n), Type.of(2n, 10n, -1n, -4n)];
  expect(loaded.inferSync([a, b])[0]?.data).toEqual(a.map((value, index) => value % (b[index] as bigint)));
});

describe("a guarded model", () => {
  const device = new Accelerator("cpu:0");
  const HALVES = [0, 0x8000, 1, 0x3c00, 0xbc00, 0x4200, 0x7bff, 0xfbff, 0x7c00, 0xfc00, 0x7e00];
  const FLOATS = [0, -0, 1e-45, 5e-324, 0.5, 1, -1, 3, -(2 ** 31), 3e38, -1.7e308, 1 / 0, -1 / 0, Number.NaN];
  const INTEGERS = [1n, -1n, 2n, -2n, 7n, -7n, 128n, 1n << 15n, (1n << 31n) + 1n, (1n << 62n) + 3n];
  const SAMPLES = { float16: HALVES, float32: FLOATS, float64: FLOATS } as Partial<Record<DType, number[]>>;

  test.each([
    ...["float16", "float32", "float64"],
    ...["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"],
  ] as DType[])("gives the same bits for other %s operands, if it does not know their type", async (dtype) => {
    const samples = SAMPLES[dtype] ?? INTEGERS.map((n) => (dtype.endsWith("64") ? n : BigInt.asIntN(32, n)));
    const arrayOf = (values: (number | bigint)[]) => new (arrayTypeOf(dtype))(rawBytes(dtype, values).buffer);
    const divisors = samples.filter((value) => dtype in SAMPLES || arrayOf([value])[0]);
    const a = arrayOf(samples.flatMap((value) => divisors.map(() => value)));
    const b = arrayOf(samples.flatMap(() => divisors));
    const run = async (bytes: Part) => {
      using loaded = await Model.load(bytes);
      await loaded.launch(device);
      return bytesOf(loaded.inferSync([a, b])[0]?.data as never);
    };
    const nodes = [node("y = Div p q"), node("p = Identity a"), node("q = Identity b")];
    const unknown = model({ inputs: pair(dtype), nodes });
    expect(await guard(unknown)).toBeDefined();
    expect(await run(unknown)).toEqual(await run(model({ inputs: pair(dtype), nodes: [node("y = Div a b")] })));
  });

  test.each(["Div", "Mod"])("still refuses a %s by zero, and broadcasts", async (op) => {
    const inputs = [declare("a", "int32", [2, 1]), declare("b", "int32", [3])];
    using loaded = await Model.load(model({ inputs, nodes: [node(`y = ${op} a b`)] }));
    await loaded.launch(device);
    const a = Int32Array.of(7, -8);
    await expectError(() => loaded.infer([a, Int32Array.of(1, 0, -1)]), "COMPUTE_FAILED", /by zero/);
    expect(loaded.inferSync([a, Int32Array.of(3, -1, -3)])[0]).toMatchObject({
      shape: [2, 3],
      data: op === "Div" ? Int32Array.of(2, -7, -2, -2, 8, 2) : Int32Array.of(1, 0, -2, 1, 0, -2),
    });
  });
});

describe("the scan", () => {
  const inputs = pair("int64");
  const byC = node("y = Div a c");
  const large = (last: number) => weight("c", "int64", [...Array(100_000).fill(-2), 255, last]);

  test.each<[string, Parameters<typeof model>[0]]>([
    ["floats", { inputs: pair("float32"), nodes: [node("p = Neg a"), node("q = Relu b"), node("y = Div p q")] }],
    ["cast integers", { inputs, nodes: [castTo("p = Cast a", "float32"), node("y = Div p p")] }],
    ["narrow integers", { inputs: pair("int16"), nodes: [node("y = Div a b")] }],
    ["unsigned integers", { inputs: pair("uint64"), nodes: [node("y = Mod a b")] }],
    ["with fmod", { inputs: pair("int32"), nodes: [node("y = Mod a b", attribute.integer("fmod", 1))] }],
    ["by a large constant", { inputs, weights: [large(3)], nodes: [byC] }],
    ["by a listed constant", { inputs, nodes: [node("c = Constant", attribute.integers("value_ints", [-2])), byC] }],
    [
      "by a widened constant",
      { inputs, weights: [weight("w", "int32", [2])], nodes: [castTo("c = Cast w", "int64"), byC] },
    ],
    ["a signal into fixed frames", { inputs, weights: [weight("c", "int64", [8])], nodes: [node("y = STFT a b a c")] }],
    ["by a size", { inputs, nodes: [node("s = Shape b"), node("c = Gather s b"), byC] }],
    [
      "by an input that is too old to override",
      { inputs, irVersion: 3, weights: [weight("b", "int64", [2])], nodes: [node("y = Div a b")] },
    ],
    [
      "in a function, by a constant",
      {
        inputs,
        weights: [weight("c", "int64", [2])],
        nodes: [node("y = local:Divide a c")],
        functions: [localFunction("Divide", [node("r = Div p q")])],
      },
    ],
  ])("leaves alone a model that divides %s", async (_, parts) => {
    expect(await guard(model(parts))).toBeUndefined();
  });

  test.each<[string, Parameters<typeof model>[0]]>([
    ["at the end of a large constant", { inputs, weights: [large(-1)], nodes: [byC] }],
    ["in an attribute", { inputs, nodes: [node("c = Constant", attribute.integer("value_int", -1)), byC] }],
    [
      "that narrowing makes",
      { weights: [weight("w", "int64", [2 ** 32 - 1])], nodes: [castTo("c = Cast w", "int32"), byC] },
    ],
  ])("finds a -1 %s", async (_, parts) => {
    expect(await guard(model(parts))).toBeDefined();
  });

  test("refuses a function that calls itself", async () => {
    const functions = [localFunction("Again", [node("r = local:Again p q")])];
    using loaded = await Model.load(model({ inputs, functions, nodes: [node("y = local:Again a b")] }));
    using device = new Accelerator("cpu:0");
    await expectError(() => loaded.launch(device), "BAD_MODEL", /Again calls itself/);
  });
});
