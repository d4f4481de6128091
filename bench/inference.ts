import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { InferenceSession, Tensor } from "onnxruntime-node";
import { packagePath } from "../src/common/package.js";
import { specOf } from "../src/compute/array/shape.js";
import { Ort } from "../src/compute/drivers/ort/api.js";
import { threadCount } from "../src/compute/drivers/ort/index.js";
import { ortLibraryPath } from "../src/compute/drivers/ort/library.js";
import { wrapMemory } from "../src/compute/drivers/ort/values.js";
import { encodeOnnx, type OnnxGraph } from "../src/compute/onnx/encode.js";
import { koffi, loadLibrary } from "../src/host/native.js";
import type { PinnedMemory, ValueInfo } from "../src/index.js";
import * as graphs from "./graphs.js";
import { reportGrowth } from "./growth.js";
import { chipmux } from "./library.js";
import { asyncLoop, type Contender, duel, median, syncLoop, timeStall } from "./measure.js";
import { report } from "./report.js";

const device = new chipmux.Accelerator("cpu:0");
// The library is already loaded, so this shares its thread pool.
const ort = new Ort(packagePath(ortLibraryPath(process.arch)), 1);

mkdirSync(".interop", { recursive: true });
execFileSync("c++", ["-O2", "-shared", "-fPIC", "bench/c-loop.cpp", "-o", ".interop/c-loop.so"]);
const runMany = loadLibrary(".interop/c-loop.so").bind(
  "void *run_many(void *run, void *session, void *binding, int repeats)",
);

function cLoop(bytes: Uint8Array, x: PinnedMemory, y: PinnedMemory): Contender {
  const { api } = ort;
  const options = ort.get(api.CreateSessionOptions);
  ort.check(api.DisablePerSessionThreads(options));
  const session = ort.get(api.CreateSessionFromArray, ort.env, bytes, bytes.length, options);
  const binding = ort.get(api.CreateIoBinding, session);
  const wrap = ({ data, dtype, shape }: PinnedMemory) => wrapMemory(ort, koffi().address(data), specOf(dtype, shape));
  ort.check(api.BindInput(binding, "x", wrap(x)));
  ort.check(api.BindOutput(binding, "y", wrap(y)));
  return {
    time(repeats) {
      const begin = performance.now();
      ort.check(runMany(ort.addressOf("RunWithBinding"), session, binding, repeats));
      return ((performance.now() - begin) * 1000) / repeats;
    },
  };
}

async function launch(graph: OnnxGraph) {
  const bytes = encodeOnnx(graph);
  const model = await chipmux.Model.load(bytes);
  await model.launch(device);
  const allocate = ({ shape, dtype }: ValueInfo) => device.allocatePinnedMemory(shape, dtype);
  return { bytes, model, inputs: model.inputs.map(allocate), outputs: model.outputs.map(allocate) };
}

async function compare(name: string, graph: OnnxGraph, targets: { toC: number; toNode?: number }): Promise<void> {
  const { bytes, model, inputs, outputs } = await launch(graph);
  const [x, y] = [...inputs, ...outputs] as [PinnedMemory<"float32">, PinnedMemory];
  x.data.fill(1);
  const session = await InferenceSession.create(bytes, {
    intraOpNumThreads: threadCount(process.env),
  });
  const feeds = { x: new Tensor(x.dtype, x.data.slice(), x.shape) };
  const times = await duel({
    c: cLoop(bytes, x, y),
    pinned: syncLoop(() => model.inferPinnedMemorySync(inputs, outputs)),
    offLoop: asyncLoop(() => model.inferPinnedMemory(inputs, outputs)),
    plain: asyncLoop(() => model.infer([x.data])),
    node: asyncLoop(() => session.run(feeds)),
  });
  const against = (peer: string, micros: number) => `${peer}: ${micros.toFixed(1)} µs`;
  const basis = against("onnxruntime-node", times.node);
  const faster = (call: string, micros: number, atLeast?: number) =>
    report({
      measure: `${name}, ${call}`,
      value: times.node / micros,
      unit: "× faster",
      basis,
      ...(atLeast && { target: { atLeast } }),
    });
  report({
    measure: `${name}, pinned and sync`,
    value: times.pinned / times.c,
    unit: "×",
    basis: against("C", times.c),
    target: { atMost: targets.toC },
  });
  faster("pinned and sync", times.pinned, targets.toNode);
  faster("pinned and async", times.offLoop);
  faster("plain arrays", times.plain);
  await session.release();
  model.dispose();
}

async function measureStall(): Promise<void> {
  const { model, inputs, outputs } = await launch(graphs.CONVOLUTIONS);
  const shares: number[] = [];
  for (let round = 0; round < 21; round++) {
    const { stall, length } = await timeStall(() => model.inferPinnedMemory(inputs, outputs));
    shares.push((100 * stall) / length);
  }
  const basis = "the longest gap in a 1 ms timer, against the length of the run";
  report({
    measure: "event-loop stall, convolutions",
    value: median(shares),
    unit: "%",
    basis,
    target: { atMost: 10 },
  });
}

async function measureGrowth(): Promise<void> {
  const { model, inputs, outputs } = await launch(graphs.TINY);
  const plain = [new Float32Array(4)];
  await reportGrowth("pinned calls", syncLoop(() => model.inferPinnedMemorySync(inputs, outputs)).time);
  await reportGrowth("async pinned calls", asyncLoop(() => model.inferPinnedMemory(inputs, outputs)).time, 200_000);
  await reportGrowth("plain calls", asyncLoop(() => model.infer(plain)).time, 200_000);
}

await compare("tiny", graphs.TINY, { toC: 1.5, toNode: 6 });
await compare("Relu, 1 MB", graphs.RELU_1MB, { toC: 1.1 });
await compare("Relu, 5 MB", graphs.RELU_5MB, { toC: 1.1, toNode: 2.5 });
await compare("frame to planes, 5 MB", graphs.FRAME_5MB, { toC: 1.1, toNode: 2.5 });
// Level, within the noise of one run.
await compare("convolutions", graphs.CONVOLUTIONS, { toC: 1.1, toNode: 0.95 });
await measureStall();
await measureGrowth();
