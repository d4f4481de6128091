import { deepStrictEqual, ok } from "node:assert/strict";
import { InferenceSession, Tensor } from "onnxruntime-node";
import { readArray } from "../src/cli/infer/files.js";
import { bytesOf } from "../src/compute/array/dtype.js";
import { threadCount } from "../src/compute/drivers/ort/index.js";
import type { HostArray } from "../src/index.js";
import { chipmux } from "./library.js";
import { median, report, timeStall, untilIdle } from "./measure.js";
import { type Call, compareInRounds, type Ratio } from "./paired.js";
import { PRETRAINED } from "./pretrained.js";

const MODELS = [
  { name: "MiniLM", folder: "minilm", inferAtMost: 1.03 },
  { name: "ResNet-18", folder: "resnet18", inferAtMost: 1.03 },
  { name: "distilgpt2", folder: "distilgpt2", inferAtMost: 1.25 },
];
const BATCHES = [1, 10];
const SECONDS_FOR_EACH = 45;
const STALL_SAMPLES = 3;
/** As a share of an output's largest value. The kernels are the same, so only the order of a sum could differ. */
const TOLERANCE = 1e-5;

type Named<T> = Record<string, T>;
type Outputs = Named<Pick<HostArray, "data" | "shape">>;

function mapValues<T, U>(named: Named<T>, change: (value: T) => U): Named<U> {
  return Object.fromEntries(Object.entries(named).map(([name, value]) => [name, change(value)]));
}

function assertSameOutputs(what: string, actual: Outputs, expected: Outputs): void {
  deepStrictEqual(Object.keys(actual).sort(), Object.keys(expected).sort(), `${what} gives other outputs`);
  for (const [name, { data, shape }] of Object.entries(expected)) {
    deepStrictEqual(actual[name]?.shape, shape, `${what} gives ${name} another shape`);
    const [ours, theirs] = [actual[name]?.data, data] as [Float32Array, Float32Array];
    let [largest, furthest] = [0, 0];
    for (let index = 0; index < theirs.length; index++) {
      largest = Math.max(largest, Math.abs(theirs[index] as number));
      furthest = Math.max(furthest, Math.abs((ours[index] as number) - (theirs[index] as number)));
    }
    ok(furthest < TOLERANCE * largest, `${what} is off by ${furthest} in ${name}, whose values reach ${largest}`);
  }
}

async function typicalStall(call: Call): Promise<string> {
  const stalls: number[] = [];
  await untilIdle();
  while (stalls.length < STALL_SAMPLES) stalls.push((await timeStall(call)).stall);
  return `longest stall ${median(stalls).toFixed(1)} ms`;
}

async function compare({ name, folder, inferAtMost }: (typeof MODELS)[number], batch: number): Promise<void> {
  const path = `${PRETRAINED}/${folder}/model.onnx`;
  using device = new chipmux.Accelerator("cpu:0");
  using model = await chipmux.Model.load(path);
  await model.launch(device);
  const threads = threadCount(process.env);
  const openSession = () => InferenceSession.create(path, { intraOpNumThreads: threads });
  const [session, twin] = [await openSession(), await openSession()];

  const inputs = Object.fromEntries(
    model.inputs.map((input) => [input.name, readArray(`${PRETRAINED}/${folder}/${batch}/${input.name}.npy`)]),
  );
  const feeds = mapValues(
    inputs,
    ({ dtype, data, shape }) => new Tensor(dtype as "float32", data as Float32Array, shape),
  );
  const expected = mapValues(await session.run(feeds), ({ data, dims }) => ({
    data: data as Float32Array,
    shape: dims,
  }));
  const pinnedInputs = mapValues(inputs, ({ dtype, data, shape }) => {
    const memory = device.allocatePinnedMemory(shape, dtype);
    bytesOf(memory.data).set(bytesOf(data));
    return memory;
  });
  const pinnedOutputs = mapValues(expected, ({ shape }) => device.allocatePinnedMemory(shape, "float32"));
  const forms = Object.entries<Call>({
    inferPinnedMemorySync: () => model.inferPinnedMemorySync(pinnedInputs, pinnedOutputs),
    inferPinnedMemory: () => model.inferPinnedMemory(pinnedInputs, pinnedOutputs),
    infer: () => model.infer(inputs),
    inferSync: () => model.inferSync(inputs),
  });

  for (const [form, call] of forms) {
    // Otherwise one pinned call could pass on what the other has written.
    for (const { data } of Object.values(pinnedOutputs)) data.fill(Number.NaN);
    assertSameOutputs(`${name}'s ${form}`, ((await call()) ?? pinnedOutputs) as Outputs, expected);
  }

  const peer = () => session.run(feeds);
  // The peer against a second session of its own shows how far from 1 the method alone can put a ratio.
  const rivals: typeof forms = [...forms, ["control", () => twin.run(feeds)]];
  // These calls also warm everything up.
  const stalls: string[] = [];
  for (const [, call] of rivals) stalls.push(await typicalStall(call));
  const peerStall = await typicalStall(peer);
  const calls = rivals.map(([, call]) => call);
  const { rounds, peerMilliseconds, ratios } = await compareInRounds(peer, calls, SECONDS_FOR_EACH);

  const title = `${name} × ${batch}`;
  const basis = `${peerStall}; ${threads} threads, ${rounds} rounds`;
  report({ measure: `${title}, onnxruntime-node`, value: peerMilliseconds, unit: "ms", basis });
  for (const [index, [form]] of rivals.entries()) {
    const { median: value, interval } = ratios[index] as Ratio;
    report({
      measure: `${title}, ${form}`,
      value,
      unit: "×",
      basis: `${stalls[index]}; 95% interval ${interval.map((bound) => bound.toFixed(2)).join(" to ")}`,
      ...(form === "infer" && { target: { atMost: inferAtMost } }),
    });
  }
  await Promise.all([session.release(), twin.release()]);
}

for (const model of MODELS) for (const batch of BATCHES) await compare(model, batch);
