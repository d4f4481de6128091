import { expect } from "vitest";
import type { Accelerator, DType, HostArray } from "../../src/index.js";
import { expectAlike, imported, runNatively } from "./imported.js";
import { attribute, attributes, declare, graph, localFunction, model, node, type Part, weight } from "./onnx-parts.js";

// Models with branches, loops and shapes that depend on values. Each takes a list `x` and a number `n`.

const CONSTANTS = [
  weight("zero", "int64", [0], []),
  weight("one", "int64", [1], []),
  weight("axis", "int64", [0]),
  weight("limit", "float32", [100], []),
  weight("yes", "bool", [1], []),
];

function withXAndN(nodes: Part[], outputs: Record<string, DType> = { y: "float32" }, functions?: Part[]): Part {
  return model({
    inputs: [declare("x", "float32", ["length"]), declare("n", "int64", [])],
    weights: CONSTANTS,
    nodes,
    functions,
    outputs: Object.entries(outputs).map(([name, dtype]) => declare(name, dtype)),
  });
}

function branches(then: string, otherwise: string): Part[] {
  const side = (text: string) =>
    graph({ nodes: [node(text)], outputs: [declare(text.split(" ")[0] as string, "float32")] });
  return attributes({ then_branch: side(then), else_branch: side(otherwise) });
}

/** It takes `i`, `go` and `v`, and gives `on`, `next` and perhaps more. */
function body(nodes: Part[], ...emitted: Part[]): Part {
  const inputs = [declare("i", "int64", []), declare("go", "bool", []), declare("v", "float32")];
  return attribute.graph(
    "body",
    graph({ inputs, nodes, outputs: [declare("on", "bool", []), declare("next", "float32"), ...emitted] }),
  );
}

const keepDims = attribute.integer("keepdims", 0);
const doubling = [node("next = Add v v"), node("total = ReduceSum next", keepDims)];
const total = declare("total", "float32", []);
const both = { y: "float32", totals: "float32" } as const;

/** With how many programs the first run takes, and how many more another `n` does. */
export const CONTROL_MODELS: Record<string, [model: Part, programs: [first: number, another: number]]> = {
  "a branch of fixed shapes is the device's": [
    withXAndN([node("c = Less one n"), node("y = If c", ...branches("a = Neg x", "b = Mul x x"))]),
    [1, 0],
  ],
  "the host follows a branch whose sides differ in shape": [
    withXAndN([node("c = Less one n"), node("y = If c", ...branches("a = Unsqueeze x axis", "b = Neg x"))]),
    [2, 1],
  ],
  "a side that cannot run does no harm unless it is taken": [
    withXAndN([node("c = Less n zero"), node("y = If c", ...branches("a = Squeeze x axis", "b = Neg x"))]),
    [2, 0],
  ],
  "a loop of fixed shapes is the device's, whatever its count": [
    withXAndN([node("y = Loop n yes x", body([...doubling, node("on = Less total limit")]))]),
    [1, 0],
  ],
  "a count decides the height of a stack": [
    withXAndN([node("y totals = Loop n yes x", body([...doubling, node("on = Identity go")], total))], both),
    [1, 1],
  ],
  "a loop that ends by itself is counted first": [
    withXAndN([node("y totals = Loop _ yes x", body([...doubling, node("on = Less total limit")], total))], both),
    [2, 0],
  ],
  "a loop whose values grow is unrolled": [
    withXAndN([
      node(
        "y = Loop n yes x",
        body([node("next = Concat v x", attribute.integer("axis", 0)), node("on = Identity go")]),
      ),
    ]),
    [1, 1],
  ],
  "one that also ends by itself takes a stage for each round": [
    withXAndN(
      [
        node(
          "y totals = Loop n yes x",
          body(
            [
              node("next = Concat v v", attribute.integer("axis", 0)),
              node("total = ReduceSum next", keepDims),
              node("on = Less total limit"),
            ],
            total,
          ),
        ),
      ],
      both,
    ),
    [3, 1],
  ],
  "a shape within a function depends on a value": [
    withXAndN([node("m = Add n one"), node("y = local:Repeated x m")], undefined, [
      localFunction("Repeated", [
        node("first = Constant", attribute.integers("value_ints", [0])),
        node("times = Unsqueeze q first"),
        node("r = Tile p times"),
      ]),
    ]),
    [2, 1],
  ],
};

export function xAndN(x: number[], n: number): HostArray[] {
  return [
    { dtype: "float32", shape: [x.length], data: Float32Array.from(x) },
    { dtype: "int64", shape: [], data: BigInt64Array.of(BigInt(n)) },
  ];
}

export async function expectControl(device: Accelerator, name: string): Promise<void> {
  const [bytes, [first, another]] = CONTROL_MODELS[name] as (typeof CONTROL_MODELS)[string];
  using ours = await imported(device, bytes);
  const counts: number[] = [];
  for (const inputs of [xAndN([1, 2, 3], 3), xAndN([3, 1, 2], 3), xAndN([1, 2, 3], 0), xAndN([2, 2, 2], 3)]) {
    const expected = await runNatively(bytes, inputs);
    expectAlike(await ours.run(inputs), expected, name);
    expectAlike(ours.model.runSync(inputs, { toHost: true }) as HostArray[], expected, name);
    counts.push(ours.graphs().length);
  }
  expect(counts).toEqual([first, first, first + another, first + another]);
}
