import { readdirSync } from "node:fs";
import { InferenceSession } from "onnxruntime-node";
import { readArray } from "../src/cli/infer/files.js";
import { range } from "../src/common/collections.js";
import { threadCount } from "../src/compute/drivers/ort/index.js";
import type { Accelerator, HostArray, Tensor } from "../src/index.js";
import { chipmux } from "./library.js";
import { asFeeds, assertSameOutputs, fromFetches, type Named, reportRatio } from "./outputs.js";
import { compareInRounds, type Ratio } from "./paired.js";
import { PRETRAINED } from "./pretrained.js";
import { ms, report } from "./report.js";
import { XLA_CPU } from "./xla-cpu.js";

// One token of SmolLM2 after 900 others. onnxruntime-node takes and gives the cache as arrays, and ours is one buffer.

const PATH = `${PRETRAINED}/smollm2/model.onnx`;
const [CACHED, CAPACITY] = [900, 1024];
const [HEADS, HEAD_SIZE] = [3, 64];
const SECONDS_FOR_EACH = 30;
const TOKENS_WATCHED = 20;

const text = readArray(`${PRETRAINED}/smollm2/tokens.npy`);
const session = await InferenceSession.create(PATH, { intraOpNumThreads: threadCount(process.env) });
const pasts = session.inputNames.slice(2);
const presents = pasts.map((name) => name.replace("past_key_values", "present"));

function integers(batch: number, length: number, at: (row: number, column: number) => unknown): HostArray {
  const elements = range(batch).flatMap((row) => range(length).map((column) => BigInt(at(row, column) as number)));
  return { dtype: "int64", shape: [batch, length], data: BigInt64Array.from(elements) };
}

/** The tokens from `start` to `end`, and a mask of this length that shows all up to there. */
function reading(batch: number, start: number, end: number, length: number): Named<HostArray> {
  return {
    input_ids: integers(
      batch,
      end - start,
      (row, column) => text.data[row * (CACHED + 1) + Math.min(CACHED, start + column)],
    ),
    attention_mask: integers(batch, length, (_, column) => column < end),
  };
}

function byPast<T>(valueAt: (index: number) => T): Named<T> {
  return Object.fromEntries(pasts.map((name, index) => [name, valueAt(index)]));
}

/** With the cache in a buffer of full length on the device. Gives a step at a position. */
async function stepper(device: Accelerator, batch: number, cached: HostArray[]) {
  const model = await chipmux.Model.load(PATH);
  await model.launch(device);
  const room = [batch, HEADS, CAPACITY - CACHED, HEAD_SIZE];
  let cache = cached.map((array) => chipmux.scope(() => chipmux.cat([device.tensor(array), device.zeros(room)], 2)));
  return async (inputs: Named<HostArray>) => {
    const outputs = await model.forward({ ...inputs, ...byPast((index) => cache[index] as Tensor) }, { donate: true });
    cache = presents.map((name) => outputs[name] as Tensor);
    using logits = outputs.logits as Tensor;
    return { logits: { data: await logits.data(), shape: logits.shape } };
  };
}

async function compare(batch: number): Promise<void> {
  const empty: HostArray = { dtype: "float32", shape: [batch, HEADS, 0, HEAD_SIZE], data: new Float32Array() };
  const prompt = asFeeds({ ...reading(batch, 0, CACHED, CACHED), ...byPast(() => empty) });
  const filled = fromFetches(await session.run(prompt, presents));
  const cached = presents.map((name) => ({ ...filled[name], dtype: "float32" }) as HostArray);
  const feeds = asFeeds({
    ...reading(batch, CACHED, CACHED + 1, CACHED + 1),
    ...byPast((index) => cached[index] as HostArray),
  });
  const expected = fromFetches(await session.run(feeds, ["logits"]));

  using cpu = new chipmux.Accelerator("cpu:0");
  using xla = new chipmux.Accelerator("pjrt:0", { env: XLA_CPU });
  const [onCpu, onXla] = [await stepper(cpu, batch, cached), await stepper(xla, batch, cached)];
  const next = reading(batch, CACHED, CACHED + 1, CAPACITY);
  for (const step of [onCpu, onXla]) assertSameOutputs("SmolLM2", await step(next), expected);
  const calls = [() => onCpu(next), () => onXla(next)];
  const { peerMilliseconds, ratios } = await compareInRounds(() => session.run(feeds), calls, SECONDS_FOR_EACH);
  const basis = `onnxruntime-node: ${ms(peerMilliseconds)}`;
  reportRatio(`SmolLM2 × ${batch}, forward`, ratios[0] as Ratio, basis, 0.75);
  reportRatio(`SmolLM2 × ${batch}, forward on XLA`, ratios[1] as Ratio, basis);

  const programCount = () => readdirSync(XLA_CPU.CHIPMUX_CACHE_DIR, { recursive: true }).length;
  const before = programCount();
  for (const count of range(TOKENS_WATCHED)) await onXla(reading(batch, CACHED + count, CACHED + count + 1, CAPACITY));
  const measure = `SmolLM2 × ${batch}, compiled while generating`;
  report({
    measure,
    value: programCount() - before,
    unit: "programs",
    basis: `${TOKENS_WATCHED} tokens`,
    target: { atMost: 0 },
  });
}

for (const batch of [1, 10]) await compare(batch);
await session.release();
