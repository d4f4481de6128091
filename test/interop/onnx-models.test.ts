import { mkdtempSync, readdirSync } from "node:fs";
import { resolve } from "node:path";
import * as built from "chipmux";
import { beforeAll, beforeEach, expect, test, vi } from "vitest";
import { generate } from "../../examples/generate-text.mjs";
import { withSizes } from "../../src/cli/infer/dimensions.js";
import { readArray } from "../../src/cli/infer/files.js";
import { range, sum } from "../../src/common/collections.js";
import { Context } from "../../src/compute/device/context.js";
import { emitStableHlo } from "../../src/compute/drivers/pjrt/stablehlo/emit.js";
import { readSource } from "../../src/compute/model/source.js";
import { importWhole } from "../../src/compute/onnx/import/whole.js";
import { Accelerator, type HostArray, type LaunchOptions, Model } from "../../src/index.js";
import { installation, simulate } from "../support/host.js";
import { expectAlike } from "../support/imported.js";
import { installModels, MODEL_FOLDER } from "./onnx-models.js";
import { offline, xlaCpu } from "./peers.js";

// Real models on XLA's CPU plugin, each against ONNX Runtime.

const env = { CHIPMUX_PJRT_PLUGIN: xlaCpu(), CHIPMUX_CACHE_DIR: `${installation}/models-cache` };
const [device, cpu] = [new Accelerator("pjrt:0", { env }), new Accelerator("cpu:0")];
/** The StableHLO of each graph that the test has compiled. */
let programs: string[] = [];

beforeEach(() => {
  const { tensors } = Context.of(device).device;
  const compile = tensors.compile.bind(tensors);
  programs = [];
  const spy = vi.spyOn(tensors, "compile").mockImplementation((graph) => {
    programs.push(emitStableHlo(graph));
    return compile(graph);
  });
  return () => spy.mockRestore();
});

/** A TPU rewrites 64-bit arithmetic, and has refused it in these. */
function expectFitForATpu(): void {
  const lines = programs.flatMap((text) => text.split("\n"));
  expect(lines.length).toBeGreaterThan(0);
  expect(
    lines.filter((line) => /f64>|(dot_general|convolution).*i64>\)|^\}\) \{dimension = .*is_stable.*i64>\)/.test(line)),
  ).toEqual([]);
}

beforeAll(installModels, 900_000);

const integers = (values: number[], shape = [1, values.length]): HostArray => ({
  dtype: "int64",
  shape,
  data: BigInt64Array.from(values, BigInt),
});

async function outputsOf(on: Accelerator, path: string, calls: Record<string, HostArray>[], options?: LaunchOptions) {
  using model = await Model.load(`${MODEL_FOLDER}/${path}`);
  await model.launch(on, options);
  const outputs: HostArray[] = [];
  for (const inputs of calls) outputs.push(...Object.values(await model.infer(inputs)));
  return outputs;
}

function sentence(length: number): Record<string, HostArray> {
  const ids = [101, ...range(length - 2).map((index) => 2000 + ((index * 37) % 900)), 102];
  return {
    input_ids: integers(ids),
    attention_mask: integers(ids.map(() => 1)),
    token_type_ids: integers(ids.map(() => 0)),
  };
}

test("MiniLM matches, and with buckets five lengths take two programs", async () => {
  const calls = [5, 16, 17, 100, 128].map(sentence);
  const actual = await outputsOf(device, "minilm.onnx", calls, { buckets: { sequence_length: [16, 128] } });
  expectAlike(actual, await outputsOf(cpu, "minilm.onnx", calls));
  expect(programs).toHaveLength(2);
  expectFitForATpu();
});

test("quantized MiniLM differs from the runtime by less than quantizing has cost, since one rounding changes the next", async () => {
  const embed = async (on: Accelerator, path: string) =>
    Array.from((await outputsOf(on, path, [sentence(32)]))[0]?.data as Float32Array);
  const distance = (a: number[], b: number[]) =>
    Math.sqrt(sum(a.map((value, at) => (value - (b[at] as number)) ** 2)) / sum(b.map((value) => value ** 2)));
  const [ours, theirs] = [await embed(device, "minilm-quantized.onnx"), await embed(cpu, "minilm-quantized.onnx")];
  const exact = await embed(cpu, "minilm.onnx");
  expect(distance(ours, theirs)).toBeLessThan(distance(theirs, exact));
  expect(distance(ours, exact)).toBeLessThan(1.1 * distance(theirs, exact));
  expectFitForATpu();
});

test("a Piper voice, whose shapes depend on its values, says the same", async () => {
  const phonemes = [1, 20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17].flatMap((id) => [id, 0]).concat(2);
  const speech = (noise: number, slowness: number) => ({
    input: integers(phonemes),
    input_lengths: integers([phonemes.length], [1]),
    scales: { dtype: "float32", shape: [3], data: Float32Array.of(noise, slowness, 0) } as HostArray,
  });
  const calls = [speech(0, 1), speech(0, 1.4)];
  const [noisy, ...actual] = (await outputsOf(device, "piper.onnx", [speech(0.667, 1), ...calls])) as [
    HostArray,
    HostArray,
  ];
  expectAlike(actual, await outputsOf(cpu, "piper.onnx", calls), "Piper", 1e-4);
  expect([noisy.shape, noisy.data.every(Number.isFinite)]).toEqual([actual[0].shape, true]);
  expect(noisy.data).not.toEqual(actual[0].data);
  expectFitForATpu();
});

test.each(["unet-11", "unet-21", "tagger-14", "scripted-17", "vit-18", "t5-20", "llama-23"])(
  "PyTorch's export %s matches",
  async (name) => {
    const folder = `pytorch/${name}`;
    const files = readdirSync(`${MODEL_FOLDER}/${folder}`).filter((file) => file.endsWith(".npy"));
    const calls = [
      Object.fromEntries(
        files.map((file) => [file.replace(".npy", ""), readArray(`${MODEL_FOLDER}/${folder}/${file}`)]),
      ),
    ];
    expectAlike(
      await outputsOf(device, `${folder}/model.onnx`, calls),
      await outputsOf(cpu, `${folder}/model.onnx`, calls),
    );
    expectFitForATpu();
  },
);

/** "What is the capital of France?", as a chat. */
const PROMPT = [1, 4093, 198, 1780, 314, 260, 3575, 282, 4649, 47, 2, 198, 1, 520, 9531, 198];
const END_OF_TURN = 2;

/** In the plain way, with a cache that grows. */
async function greedyTokens(folder: string, count: number): Promise<number[]> {
  using model = await Model.load(`${folder}/model.onnx`);
  await model.launch(cpu);
  const tokens = [...PROMPT];
  let cache = model.inputs
    .slice(2)
    .map((): HostArray => ({ dtype: "float32", shape: [1, 3, 0, 64], data: new Float32Array() }));
  for (const round of range(count)) {
    const [logits, ...present] = await model.infer([
      integers(tokens.slice(round > 0 ? -1 : 0)),
      integers(tokens.map(() => 1)),
      ...cache,
    ]);
    const scores = Array.from((logits as HostArray<Float32Array>).data.slice(-(logits?.shape[2] as number)));
    const token = scores.indexOf(Math.max(...scores));
    if (token === END_OF_TURN) break;
    tokens.push(token);
    cache = present;
  }
  return tokens.slice(PROMPT.length);
}

test.each([
  ["fp32", 32],
  ["int4", 7],
])(
  "SmolLM2 in %s gives the runtime's %i greedy tokens, and compiles for none after the second",
  async (precision, count) => {
    const folder = `${MODEL_FOLDER}/smollm2-${precision}`;
    const cache = mkdtempSync(`${installation}/generation-`);
    const [tokens, compiled] = [[] as number[], [] as number[]];
    // The example imports the build, and so needs a device of the build's.
    using own = new built.Accelerator("pjrt:0", { env: { ...env, CHIPMUX_CACHE_DIR: cache } });
    for await (const token of generate(own, folder, PROMPT, 32)) {
      tokens.push(token);
      compiled.push(readdirSync(cache, { recursive: true }).length);
    }
    expect([tokens.length, tokens]).toEqual([count, await greedyTokens(folder, 32)]);
    expect([new Set(compiled).size, new Set(compiled.slice(1)).size]).toEqual([2, 1]);
    const sizes = "past_sequence_length=256,total_sequence_length=256,kv_cache_dim=64";
    const { graph } = await importWhole(await readSource(`${folder}/model.onnx`, "onnx"), (inputs) =>
      withSizes(inputs, sizes, ""),
    );
    programs.push(emitStableHlo(graph));
    expectFitForATpu();
  },
);

test.each(["cpu:0", "pjrt:0"])("the example answers on %s", async (id) => {
  const args = [`${MODEL_FOLDER}/smollm2-fp32`, "What is the capital of France?", "--device", id, "--tokens", "7"];
  const job = simulate("cpu").spawn(offline(process.execPath, resolve("examples/generate-text.mjs"), ...args), { env });
  expect(await job.finish()).toMatchObject({ code: 0, stdout: "The capital of France is Paris.\n", stderr: "" });
});
