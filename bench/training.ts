import { range } from "../src/common/collections.js";
import type { Accelerator, Tensor } from "../src/index.js";
import { logitsOf, type Weights } from "./gpt2.js";
import { reportGrowth } from "./growth.js";
import { chipmux, nn } from "./library.js";
import { duel, syncLoop } from "./measure.js";
import { assertSameOutputs, mapValues, onHost } from "./outputs.js";
import { PRETRAINED } from "./pretrained.js";
import { PythonPeer } from "./python-peer.js";
import { ms, report } from "./report.js";
import { scratchFolder } from "./scratch.js";
import { XLA_CPU } from "./xla-cpu.js";

// A step of AdamW on a transformer: one `jit` function, against eager PyTorch.

const RATE = 1e-4;
const STEPS_COMPARED = 5;
const TOLERANCE = 1e-3;

interface Size {
  layers: number;
  width: number;
  vocabulary: number;
  tokens: number;
}

const SMALL: Size = { layers: 4, width: 128, vocabulary: 1024, tokens: 64 };
/** For the many steps over which memory is watched. */
const TINY: Size = { layers: 1, width: 64, vocabulary: 64, tokens: 8 };

type Batch = Record<"ids" | "positions" | "targets", Tensor>;

const cpu = new chipmux.Accelerator("cpu:0");
const xla = new chipmux.Accelerator("pjrt:0", { env: XLA_CPU });
using torch = new PythonPeer("torch");
cpu.manualSeed(0);

function freshWeights({ layers, width, vocabulary, tokens }: Size): Weights {
  const drawn = (...shape: number[]) => cpu.randn(shape).mul_(0.02);
  const norm = (name: string) => ({ [`${name}.weight`]: cpu.ones([width]), [`${name}.bias`]: cpu.zeros([width]) });
  const projection = (name: string, from: number, to: number) => ({
    [`${name}.weight`]: drawn(from, to),
    [`${name}.bias`]: cpu.zeros([to]),
  });
  const blocks = range(layers).flatMap((layer) => [
    norm(`transformer.h.${layer}.ln_1`),
    projection(`transformer.h.${layer}.attn.c_attn`, width, 3 * width),
    projection(`transformer.h.${layer}.attn.c_proj`, width, width),
    norm(`transformer.h.${layer}.ln_2`),
    projection(`transformer.h.${layer}.mlp.c_fc`, width, 4 * width),
    projection(`transformer.h.${layer}.mlp.c_proj`, 4 * width, width),
  ]);
  const tables = { "transformer.wte.weight": drawn(vocabulary, width), "transformer.wpe.weight": drawn(tokens, width) };
  return Object.assign(tables, ...blocks, norm("transformer.ln_f"));
}

function batchOf(rows: number, { vocabulary, tokens }: Pick<Size, "vocabulary" | "tokens">): Batch {
  const drawn = () => cpu.randint(vocabulary, [rows, tokens]);
  return { ids: drawn(), positions: cpu.arange(tokens), targets: drawn() };
}

function lossOf(weights: Weights, { ids, positions, targets }: Batch): Tensor {
  const logits = logitsOf(weights, ids, positions, (query, key, value) =>
    nn.scaledDotProductAttention(query, key, value, { isCausal: true }),
  );
  return nn.crossEntropy(logits.flatten(0, 1), targets.flatten());
}

/** Gives a step on copies of the weights, which returns the loss. */
function trainer(device: Accelerator, first: Weights, batch: Batch): () => number {
  const weights = mapValues(first, (weight) => weight.to(device).clone());
  const given = mapValues(batch, (tensor) => tensor.to(device));
  const optimizer = new nn.AdamW(weights, { lr: RATE });
  const step = chipmux.jit((examples: Batch) => {
    const [loss, gradients] = chipmux.valueAndGrad(lossOf)(weights, examples);
    optimizer.step(gradients);
    return loss;
  });
  return () => {
    using loss = step(given);
    return loss.item() as number;
  };
}

async function compare(name: string, weights: Weights, batch: Batch, atMost?: number): Promise<void> {
  const folder = scratchFolder();
  await chipmux.saveSafetensors(`${folder}/weights.safetensors`, weights);
  await chipmux.saveSafetensors(`${folder}/batch.safetensors`, batch);
  const theirs = torch.calling(`trainer("${folder}", ${RATE}, ${STEPS_COMPARED})`);
  await theirs.time(1);
  const expected = onHost(await chipmux.loadSafetensors(`${folder}/expected.safetensors`, cpu));
  const steps = { "cpu:0": trainer(cpu, weights, batch), XLA: trainer(xla, weights, batch) };
  for (const [where, step] of Object.entries(steps)) {
    const losses = { data: Float32Array.from(range(STEPS_COMPARED), () => step()), shape: [STEPS_COMPARED] };
    assertSameOutputs(`training on ${where}`, { losses }, expected, TOLERANCE);
  }

  const times = await duel({ ...mapValues(steps, syncLoop), theirs });
  const [onCpu, onXla] = [times["cpu:0"] / times.theirs, times.XLA / times.theirs];
  report({
    measure: `${name}, ${batch.ids.shape.join(" × ")} tokens`,
    value: Math.min(onCpu, onXla),
    unit: "×",
    basis: `PyTorch: ${ms(times.theirs / 1000)}; cpu:0 ${onCpu.toFixed(2)}, XLA ${onXla.toFixed(2)}`,
    target: { atMost },
  });
}

for (const device of [cpu, xla]) {
  const step = trainer(device, freshWeights(TINY), batchOf(2, TINY));
  await reportGrowth(`steps on ${device.id}`, syncLoop(step).time, 10_000);
}
for (const rows of [8, 80])
  await chipmux.scope(() => compare("small transformer", freshWeights(SMALL), batchOf(rows, SMALL), 1));
const pretrained = await chipmux.loadSafetensors(`${PRETRAINED}/distilgpt2`, cpu);
const trained = Object.fromEntries(Object.entries(pretrained).filter(([name]) => !name.endsWith(".attn.bias")));
await compare("distilgpt2", trained, batchOf(2, { vocabulary: 50_257, tokens: 128 }));
