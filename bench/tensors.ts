import { product, range } from "../src/common/collections.js";
import { encodeOnnx, type OnnxGraph } from "../src/compute/onnx/encode.js";
import type { Tensor } from "../src/index.js";
import { reportGrowth } from "./growth.js";
import { chipmux } from "./library.js";
import { asyncLoop, type Contender, duel, syncLoop } from "./measure.js";
import { PythonPeer } from "./python-peer.js";
import { report } from "./report.js";
import { XLA_CPU } from "./xla-cpu.js";

type Work = (a: Tensor, b: Tensor) => Tensor;

const device = new chipmux.Accelerator("cpu:0");
using torch = new PythonPeer("torch");

const OPERATIONS: Record<string, Work> = {
  "a.add(b)": (a, b) => a.add(b),
  "a.mul(2.5)": (a) => a.mul(2.5),
  "a.gt(b)": (a, b) => a.gt(b),
  "a.relu()": (a) => a.relu(),
  "a.exp()": (a) => a.exp(),
  "a.sigmoid()": (a) => a.sigmoid(),
  "a.clamp(0.2, 0.8)": (a) => a.clamp(0.2, 0.8),
  "a.t().add(b)": (a, b) => chipmux.scope(() => a.t().add(b)),
  "a.sum()": (a) => a.sum(),
  "a.amax(-1)": (a) => a.amax(-1),
  "a.softmax(-1)": (a) => a.softmax(-1),
};

function random(shape: number[]): Tensor {
  return device.tensor(Float32Array.from({ length: product(shape) }, Math.random), { shape });
}

async function reportBesideTorch(python: string, ours: Contender, shape: number[], name: string, atMost?: number) {
  const setup = `import torch; a = torch.rand(${shape}); b = torch.rand(${shape})`;
  const times = await duel({ ours, theirs: torch.contender(setup, python) });
  report({
    measure: `${name}, ${shape.join(" × ")}`,
    value: times.ours / times.theirs,
    unit: "×",
    basis: `PyTorch: ${times.theirs.toFixed(1)} µs`,
    target: { atMost },
  });
}

async function compare(python: string, work: Work, shape: number[], atMost: number, name = python): Promise<void> {
  using a = random(shape);
  using b = random(shape);
  const ours = syncLoop(() => work(a, b).dispose());
  await reportBesideTorch(python, ours, shape, name, atMost);
}

/** The floor for an operator: the runtime's own kernel, with none of the passes that make its result PyTorch's. */
async function compareKernel(python: string, op: string, inputs: string[], shape: number[], resultShape: number[]) {
  const graph: OnnxGraph = {
    inputs: [{ name: "x", dtype: "float32", shape }],
    weights: { lastAxis: { dtype: "int64", shape: [1], data: BigInt64Array.of(-1n) } },
    nodes: [{ op, inputs, output: "y" }],
    outputs: [{ name: "y", dtype: "float32", shape: resultShape }],
  };
  using model = await chipmux.Model.load(encodeOnnx(graph));
  await model.launch(device);
  using x = device.allocatePinnedMemory(shape, "float32");
  using y = device.allocatePinnedMemory(resultShape, "float32");
  x.set(Float32Array.from({ length: product(shape) }, Math.random));
  const bare = syncLoop(() => model.inferPinnedMemorySync([x], [y]));
  await reportBesideTorch(python, bare, shape, `${op} alone`);
}

for (const [shape, atMost] of [
  [[4], 3],
  [[256, 256], 1.5],
  [[1024, 1024], 1.5],
] as [number[], number][]) {
  for (const [python, work] of Object.entries(OPERATIONS)) await compare(python, work, shape, atMost);
}
for (const size of [256, 1024]) {
  await compareKernel("a.sigmoid()", "Sigmoid", ["x"], [size, size], [size, size]);
  await compareKernel("a.amax(-1)", "ReduceMax", ["x", "lastAxis"], [size, size], [size, 1]);
}
await compare("a.matmul(b)", (a, b) => a.matmul(b), [512, 512], 1.15);

const chain = chipmux.jit((a, b) => range(5).reduce((x) => x.mul(b).add(a).tanh().sub(b), a));
await compare(`a${".mul(b).add(a).tanh().sub(b)".repeat(5)}`, chain, [16], 1, "jit of 20 operators");

// One token's keys and values, 37 KB, go into a cache of 38 MB.
const CACHE = [12, 12, 1024, 64];
const theirWrite = torch.contender(
  `import torch; a = torch.ones(${CACHE}); b = torch.ones(${CACHE.with(2, 1)})`,
  "a.narrow(2, 900, 1).copy_(b)",
);
for (const each of [device, new chipmux.Accelerator("pjrt:0", { env: XLA_CPU })]) {
  using cache = each.ones(CACHE);
  const [slot, token] = [cache.narrow(2, 900, 1), each.ones(CACHE.with(2, 1))];
  const ours = asyncLoop(() => {
    slot.copy_(token);
    return each.synchronize();
  });
  const times = await duel({ ours, theirs: theirWrite });
  const basis = `PyTorch: ${times.theirs.toFixed(1)} µs`;
  report({ measure: `a strided write on ${each.id}`, value: times.ours / times.theirs, unit: "×", basis });
}

const small = random([4]);
await reportGrowth("operators", syncLoop(() => chipmux.scope(() => void small.unsqueeze(0).mul(2))).time);
