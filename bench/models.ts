import { InferenceSession } from "onnxruntime-node";
import { bytesOf } from "../src/compute/array/dtype.js";
import { threadCount } from "../src/compute/drivers/ort/index.js";
import { chipmux } from "./library.js";
import { median, timeStall, untilIdle } from "./measure.js";
import {
  asFeeds,
  assertSameOutputs,
  fromFetches,
  mapValues,
  type Named,
  type Outputs,
  onHost,
  reportRatio,
  savedInputs,
} from "./outputs.js";
import { type Call, compareInRounds, type Ratio } from "./paired.js";
import { PRETRAINED } from "./pretrained.js";
import { report } from "./report.js";

const MODELS: { name: string; folder: string; targets: Named<number> }[] = [
  { name: "MiniLM", folder: "minilm", targets: { infer: 1.03 } },
  { name: "ResNet-18", folder: "resnet18", targets: { infer: 1.03 } },
  { name: "distilgpt2", folder: "distilgpt2", targets: { infer: 1.25, forward: 0.99 } },
];
const BATCHES = [1, 10];
const SECONDS_FOR_EACH = 45;
const STALL_SAMPLES = 3;

async function typicalStall(call: Call): Promise<string> {
  const stalls: number[] = [];
  await untilIdle();
  while (stalls.length < STALL_SAMPLES) stalls.push((await timeStall(call)).stall);
  return `longest stall ${median(stalls).toFixed(1)} ms`;
}

async function compare({ name, folder, targets }: (typeof MODELS)[number], batch: number): Promise<void> {
  const path = `${PRETRAINED}/${folder}/model.onnx`;
  using device = new chipmux.Accelerator("cpu:0");
  using model = await chipmux.Model.load(path);
  await model.launch(device);
  const threads = threadCount(process.env);
  const openSession = () => InferenceSession.create(path, { intraOpNumThreads: threads });
  const [session, twin] = [await openSession(), await openSession()];

  const inputs = savedInputs(model, folder, batch);
  const feeds = asFeeds(inputs);
  const expected = fromFetches(await session.run(feeds));
  const tensors = mapValues(inputs, (array) => device.tensor(array));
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

  assertSameOutputs(`${name}'s forward`, onHost(await model.forward(tensors)), expected);
  const forward = async () => mapValues(await model.forward(tensors), (tensor) => tensor.dispose());

  const peer = () => session.run(feeds);
  // The peer against a second session of its own shows how far from 1 the method alone can put a ratio.
  const rivals: typeof forms = [...forms, ["forward", forward], ["control", () => twin.run(feeds)]];
  // These calls also warm everything up.
  const stalls: string[] = [];
  for (const [, call] of rivals) stalls.push(await typicalStall(call));
  const peerStall = await typicalStall(peer);
  const calls = rivals.map(([, call]) => call);
  const { rounds, peerMilliseconds, ratios } = await compareInRounds(peer, calls, SECONDS_FOR_EACH);

  const title = `${name} × ${batch}`;
  const basis = `${peerStall}; ${threads} threads, ${rounds} rounds`;
  report({ measure: `${title}, onnxruntime-node`, value: peerMilliseconds, unit: "ms", basis });
  for (const [index, [form]] of rivals.entries())
    reportRatio(`${title}, ${form}`, ratios[index] as Ratio, stalls[index] as string, targets[form]);
  await Promise.all([session.release(), twin.release()]);
}

for (const model of MODELS) for (const batch of BATCHES) await compare(model, batch);
