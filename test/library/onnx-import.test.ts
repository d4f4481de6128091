import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { range } from "../../src/common/collections.js";
import { Context } from "../../src/compute/device/context.js";
import { ELEMENT_TYPES } from "../../src/compute/onnx/schema.js";
import { Accelerator, type HostArray } from "../../src/index.js";
import { expectError } from "../support/errors.js";
import { simulate } from "../support/host.js";
import { expectAlike, imported, runNatively } from "../support/imported.js";
import { MODELS } from "../support/models.js";
import { CONTROL_MODELS, expectControl, xAndN } from "../support/onnx-control.js";
import {
  attribute,
  attributes,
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
import { expectRule, RULES } from "../support/onnx-rules.js";

const device = new Accelerator("cpu:0");
const floats = (...values: number[]): HostArray => ({
  dtype: "float32",
  shape: [values.length],
  data: Float32Array.from(values),
});
const [X, Y] = [declare("x", "float32", ["n"]), declare("y", "float32")];
const unary = (nodes: Part[], more = {}) => model({ inputs: [X], nodes, outputs: [Y], ...more });

test.each(Object.keys(RULES))("%s follows ONNX Runtime", (name) => expectRule(device, name, 25));

test.each(Object.keys(CONTROL_MODELS))("%s", (name) => expectControl(device, name));

describe("programs", () => {
  test("arithmetic on shapes is gone from the program, and large weights are its inputs", async () => {
    const nodes = [
      "s = Shape x",
      "rows = Div s two",
      "shape = Concat rows two",
      "m = Reshape x shape",
      "y = MatMul m w",
    ];
    const weights = [weight("two", "int64", [2]), weight("w", "float32", range(600), [2, 300])];
    const bytes = unary(
      nodes.map((text) => node(text, ...attributes({ axis: text.includes("Concat") ? 0 : undefined }))),
      { weights },
    );
    using ours = await imported(device, bytes);
    const x = floats(1, 2, 3, 4, 5, 6);
    expectAlike(await ours.run([x]), await runNatively(bytes, [x]));
    expect(ours.graphs().map(({ nodes }) => nodes.map(({ op }) => op))).toEqual([
      ["input", "reshape", "input", "matmul"],
    ]);
  });

  test("fixed shapes are compiled at once, and any other the first time that it comes", async () => {
    using fixed = await imported(device, MODELS.double);
    expect(fixed.graphs()).toHaveLength(1);
    await fixed.run([floats(1, 2, 3, 4)]);
    expect(fixed.graphs()).toHaveLength(1);
    using ours = await imported(device, unary([node("y = Neg x")]));
    for (const length of [1, 2, 1, 2, 3]) await ours.run([floats(...range(length))]);
    expect(ours.graphs().map(({ outputs }) => outputs[0]?.shape)).toEqual([[1], [2], [3]]);
  });

  test("shapes that keep changing are reported once, and only so many programs are kept", async () => {
    using warn = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
    using ours = await imported(device, unary([node("y = Neg x")]));
    const runOn = async (...lengths: number[]) => {
      for (const length of lengths) await ours.run([floats(...range(length + 1))]);
    };
    // A new shape now and then is no trouble.
    for (const length of range(30)) await runOn(length, length, length);
    expect(warn).not.toHaveBeenCalled();
    await runOn(...range(140));
    expect(warn.mock.calls).toEqual([[expect.stringMatching(/compiled again and again.*buckets/), "ChipmuxWarning"]]);
    await runOn(139, 100, 0);
    expect(ours.graphs()).toHaveLength(141);
  });

  test("no buffer is left behind, whether a run in stages ends, fails or is aborted", async () => {
    const { tensors } = Context.of(device).device;
    using take = vi.spyOn(tensors, "upload");
    using free = vi.spyOn(tensors, "free");
    using download = vi.spyOn(tensors, "download");
    const bytes = model({
      inputs: [X, declare("n", "int64", [])],
      weights: [weight("w", "float32", range(300))],
      nodes: ["m = Neg x", "at = NonZero m", "far = Mul at n", "y = Gather w far"].map((text) => node(text)),
      outputs: [Y],
    });
    const ours = await imported(device, bytes);
    expect((await ours.run(xAndN([1, 0, 1], 2)))[0]?.data).toEqual(Float32Array.of(0, 4));
    await expectError(() => ours.run(xAndN([1, 0, 1], 200)), "COMPUTE_FAILED", /out of/);
    const controller = new AbortController();
    const aborted = ours.run(xAndN([1, 0, 1], 2), { signal: controller.signal });
    controller.abort();
    await expectError(() => aborted, "ABORTED");
    ours.model.free();
    const [weights, counts] = [take.mock.results.slice(0, 1).map(({ value }) => value), download.mock.calls.flat()];
    expect([weights.length, counts.length]).toEqual([1, 3]);
    for (const buffer of [...weights, ...counts]) expect(free.mock.calls.flat()).toContain(buffer);
    expect([...weights, ...counts].map(({ uses }) => uses)).toEqual([0, 0, 0, 0]);
  });

  test("branches that are nested 30 deep are each built once", async () => {
    const side = (nodes: Part[], name: string) => graph({ nodes, outputs: [declare(name, "float32")] });
    const chain = (depth: number): Part => {
      if (depth === 30) return node("y30 = Neg x");
      const sides = {
        then_branch: side([node(`t${depth} = Abs x`)], `t${depth}`),
        else_branch: side([chain(depth + 1)], `y${depth + 1}`),
      };
      return node(`y${depth} = If c`, ...attributes(sides));
    };
    using ours = await imported(
      device,
      unary([node("c = IsNaN x"), chain(0)], { outputs: [declare("y0", "float32")] }),
    );
    expect([(await ours.run([floats(2)]))[0]?.data[0], ours.graphs().length]).toEqual([-2, 1]);
  });

  test("only the outputs that are asked for are computed", async () => {
    using ours = await imported(device, MODELS.sumAndDifference);
    const [difference, ...rest] = await ours.run([{ ...floats(5, 7), shape: [1, 2] }, floats(1, 2)], { outputs: [1] });
    expect([difference?.data, rest, ours.graphs()[0]?.outputs.length]).toEqual([Float32Array.of(4, 5), [], 1]);
  });
});

describe("reading", () => {
  test("all that is unsupported is named at once, within branches and functions too", async () => {
    const side = graph({ nodes: [node("b = local:Mystery x")], outputs: [declare("b", "float32")] });
    const nodes = [
      node("a = DeformConv x x x"),
      node("c = Pad a x", attribute.text("mode", "mirror")),
      node("d = If c", ...attributes({ then_branch: side, else_branch: side })),
      node("e = local:Twice d d"),
      node("f = Add e e", attribute.integer("broadcast", 1)),
      node("y = Concat f f"),
    ];
    const functions = [localFunction("Twice", [node("r = StringConcat p q")])];
    await expectError(
      () => imported(device, unary(nodes, { functions })),
      "UNSUPPORTED",
      /for Add with broadcast = 1, Concat without axis, DeformConv, Pad with mode = "mirror", StringConcat, local.Mystery$/,
    );
    await expectError(() => imported(device, MODELS.lookUp), "UNSUPPORTED", /the type of "word", the type of "words"/);
    await expectError(() => imported(device, unary([node("y = Neg x")], { opset: 99 })), "UNSUPPORTED", /opset 99/);
  });

  test.each([
    ["a value that nothing gives", unary([node("y = Add x z")]), /nothing in it gives the value "z"/],
    ["a cycle", unary([node("a = Add x y"), node("y = Neg a")]), /depends on its own result/],
    [
      "a function that calls itself",
      unary([node("y = local:F x x")], { functions: [localFunction("F", [node("r = local:F p q")])] }),
      /calls itself/,
    ],
    [
      "a weight that is too short",
      unary([node("y = Add x w")], { weights: [weight("w", "float32", [1], [500])] }),
      /weight "w" is not that of float32\[500\]/,
    ],
    [
      "an output of another dtype",
      model({ inputs: [declare("x", "int32", [1])], nodes: [node("y = Neg x")], outputs: [Y] }),
      /as float32, but computes int32/,
    ],
  ])("%s is a damaged model", (_, bytes, cause) => expectError(() => imported(device, bytes), "BAD_MODEL", cause));

  test("inputs that do not fit each other name the node", async () => {
    using ours = await imported(device, unary([node("y = Add x w")], { weights: [weight("w", "float32", [1, 2])] }));
    await expectError(() => ours.run([floats(1, 2, 3)]), "SHAPE_MISMATCH", /the Add node "y": .*\[3\] and \[2\]/);
    expect((await ours.run([floats(1, 2)]))[0]?.data).toEqual(Float32Array.of(2, 4));
  });

  test("nodes may come in any order, and a function takes its call's attributes", async () => {
    const functions = [
      localFunction("Join", [node("r = Concat p q", attribute.integerOfCall("axis", "along"))], {
        attributes: ["along"],
      }),
    ];
    const bytes = unary([node("y = local:Join x a", attribute.integer("along", -1)), node("a = Neg x")], { functions });
    using ours = await imported(device, bytes);
    expect((await ours.run([floats(1, 2)]))[0]?.data).toEqual(Float32Array.of(1, 2, -1, -2));
  });

  test("integers keep all their bits, in a packed list of a weight's or an attribute's", async () => {
    const varints = Uint8Array.of(0x81, ...Array(7).fill(0x80), 0x40, ...Array(9).fill(0xff), 1);
    const bytes = model({
      weights: [message({ 1: Uint8Array.of(2), 2: ELEMENT_TYPES.int64, 7: varints, 8: "w" })],
      nodes: [
        node("c = Constant", message({ 1: "value_ints", 8: varints, 20: 7 })),
        node("y = Concat w c", attribute.integer("axis", 0)),
      ],
      outputs: [declare("y", "int64")],
    });
    using ours = await imported(device, bytes);
    expect((await ours.run([]))[0]?.data).toEqual(BigInt64Array.of(2n ** 62n + 1n, -1n, 2n ** 62n + 1n, -1n));
  });

  test("an input with a default can be overridden for one run", async () => {
    const bytes = unary([node("y = Add x w")], {
      inputs: [X, declare("w", "float32", [1])],
      weights: [weight("w", "float32", [10])],
    });
    using ours = await imported(device, bytes);
    const results = [
      await ours.run([floats(1)]),
      await ours.run([floats(1), floats(20)]),
      await ours.run([floats(1), null]),
    ];
    expect(results.map(([y]) => y?.data[0])).toEqual([11, 21, 11]);
  });

  test("a default that has to be overridden does not keep a model from loading", async () => {
    const inputs = [declare("x", "float32", [2]), declare("s", "int64", [2])];
    using ours = await imported(
      device,
      unary([node("y = Reshape x s")], { inputs, weights: [weight("s", "int64", [3, 3])] }),
    );
    const [y] = await ours.run([floats(1, 2), { dtype: "int64", shape: [2], data: BigInt64Array.of(2n, 1n) }]);
    expect(y?.shape).toEqual([2, 1]);
  });

  test("external weights are read beside the model or behind its link, and nowhere else", async () => {
    const folder = `${simulate("cpu").root}/home`;
    for (const name of ["model", "blobs"]) mkdirSync(`${folder}/${name}`);
    const data = rawBytes("float32", [0, 7]);
    const modelOf = (location: string, offset = 4) =>
      unary([node("y = Add x w")], { weights: [externalWeight("w", "float32", 1, location, offset)] });
    const importFrom = (location: string, offset?: number) => {
      writeFileSync(`${folder}/blobs/1`, modelOf(location, offset));
      return imported(device, `${folder}/model/net.onnx`);
    };
    for (const path of ["model/beside", "blobs/2", "secret"]) writeFileSync(`${folder}/${path}`, data);
    for (const [name, target] of Object.entries({ "net.onnx": "blobs/1", linked: "blobs/2", astray: "secret" }))
      symlinkSync(`${folder}/${target}`, `${folder}/model/${name}`);
    for (const location of ["beside", "linked"]) {
      using ours = await importFrom(location);
      expect([(await ours.run([floats(1)]))[0]?.data[0], ours.model.externalBytes]).toEqual([8, 4]);
    }
    for (const location of ["../secret", "astray"])
      await expectError(() => importFrom(location), "BAD_MODEL", /outside its folder/);
    await expectError(() => importFrom("missing"), "BAD_MODEL", /in missing cannot be read \(ENOENT\)/);
    await expectError(() => importFrom("beside", 5), "BAD_MODEL", /cut short/);
    await expectError(() => imported(device, modelOf("beside")), "BAD_MODEL", /given as bytes/);
  });
});
