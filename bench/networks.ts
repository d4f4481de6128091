import { readArray } from "../src/cli/infer/files.js";
import type { Accelerator, DType, Tensor } from "../src/index.js";
import { layersOf, logitsOf } from "./gpt2.js";
import { chipmux, nn } from "./library.js";
import { duel, syncLoop } from "./measure.js";
import { assertSameOutputs, mapValues, type Named, type Outputs, onHost, reportRatio, savedInputs } from "./outputs.js";
import { compareInRounds, type Ratio } from "./paired.js";
import { PRETRAINED } from "./pretrained.js";
import { PythonPeer } from "./python-peer.js";
import { ms, report } from "./report.js";
import { resnet18 } from "./resnet.js";
import { scratchFolder } from "./scratch.js";
import { XLA_CPU } from "./xla-cpu.js";

// Pretrained networks that are written in tensors, and loaded from safetensors.

const BATCHES = [1, 10];
const SECONDS_FOR_EACH = 20;
const [CACHED, SLOTS] = [900, 1024];
const GPT2 = `${PRETRAINED}/distilgpt2`;
/** Folding a norm's terms together rounds differently, layer after layer. */
const TOLERANCE = 1e-4;
/** bfloat16 has 8 bits. */
const HALF_TOLERANCE = 0.05;

const cpu = new chipmux.Accelerator("cpu:0");
const xla = new chipmux.Accelerator("pjrt:0", { env: XLA_CPU });
using torch = new PythonPeer("torch");

/** A call that waits for its result and frees it. */
function finishing(compute: () => Tensor): () => void {
  return () => {
    using result = compute();
    result.dataSync();
  };
}

async function compareResNet(batch: number): Promise<void> {
  using model = await chipmux.Model.load(`${PRETRAINED}/resnet18/model.onnx`);
  await model.launch(cpu);
  const inputs = savedInputs(model, "resnet18", batch);
  const calls = [];
  for (const device of [cpu, xla]) {
    const weights = await chipmux.loadSafetensors(`${PRETRAINED}/resnet18`, device);
    const pixels = device.tensor(inputs.pixels as never);
    const classify = chipmux.jit(resnet18);
    assertSameOutputs(
      "ResNet-18",
      onHost({ logits: classify(weights, pixels) }),
      model.inferSync(inputs) as Outputs,
      TOLERANCE,
    );
    calls.push(finishing(() => classify(weights, pixels)));
  }
  const { peerMilliseconds, ratios } = await compareInRounds(() => model.inferSync(inputs), calls, SECONDS_FOR_EACH);
  const basis = `as ONNX on cpu:0: ${ms(peerMilliseconds)}`;
  reportRatio(`ResNet-18 × ${batch} in tensors`, ratios[0] as Ratio, basis, 1.2);
  reportRatio(`ResNet-18 × ${batch} in tensors, on XLA`, ratios[1] as Ratio, basis);
}

/** The next token of some prose, its position, and the cache of the tokens before it. */
function stepInputs(device: Accelerator, batch: number, layers: number[], dtype: DType): Named<Tensor> {
  const saved = (name: string) => device.tensor(readArray(`${GPT2}/${batch}/${name}.npy`));
  const cache = (name: string) => nn.pad(saved(`past_key_values.${name}`), [0, 0, 0, SLOTS - CACHED]).to(dtype);
  return chipmux.scope(() => ({
    ids: saved("input_ids"),
    position: device.tensor([BigInt(CACHED)]),
    slots: device.arange(SLOTS),
    ...Object.fromEntries(layers.map((layer) => [`keys.${layer}`, cache(`${layer}.key`)])),
    ...Object.fromEntries(layers.map((layer) => [`values.${layer}`, cache(`${layer}.value`)])),
  }));
}

async function tokenStep(device: Accelerator, batch: number, dtype: DType) {
  const weights = await chipmux.loadSafetensors(GPT2, device, { dtype });
  const inputs = stepInputs(device, batch, layersOf(weights), dtype);
  const step = chipmux.jit((given: Named<Tensor>) => {
    const { ids, position, slots } = given as Record<"ids" | "position" | "slots", Tensor>;
    const isVisible = slots.le(position).unsqueeze(0);
    return logitsOf(weights, ids, position, (query, key, value, layer) => {
      const keys = (given[`keys.${layer}`] as Tensor).indexCopy_(2, position, key);
      const values = (given[`values.${layer}`] as Tensor).indexCopy_(2, position, value);
      return nn.scaledDotProductAttention(query, keys, values, isVisible);
    }).to("float32");
  });
  return { inputs, logits: () => step(inputs) };
}

async function compareGeneration(batch: number): Promise<void> {
  const steps = {
    onCpu: await tokenStep(cpu, batch, "float32"),
    onXla: await tokenStep(xla, batch, "float32"),
    halved: await tokenStep(cpu, batch, "bfloat16"),
  };
  const folder = scratchFolder();
  await chipmux.saveSafetensors(`${folder}/step.safetensors`, steps.onCpu.inputs);
  const theirs = torch.calling(`generator("${GPT2}/model.safetensors", "${folder}")`);
  await theirs.time(1);
  const expected = onHost(await chipmux.loadSafetensors(`${folder}/expected.safetensors`, cpu));
  for (const [name, { logits }] of Object.entries(steps))
    assertSameOutputs(name, onHost({ logits: logits() }), expected, name === "halved" ? HALF_TOLERANCE : TOLERANCE);

  const times = await duel({ ...mapValues(steps, ({ logits }) => syncLoop(finishing(logits))), theirs });
  const reportAgainst = (peer: string, peerTime: number, measure: string, time: number, atMost?: number) => {
    const basis = `${peer}: ${ms(peerTime / 1000)}`;
    report({
      measure: `distilgpt2 × ${batch}, ${measure}`,
      value: time / peerTime,
      unit: "×",
      basis,
      target: { atMost },
    });
  };
  reportAgainst("PyTorch", times.theirs, "a token", times.onCpu, 1);
  reportAgainst("PyTorch", times.theirs, "a token on XLA", times.onXla);
  reportAgainst("float32", times.onCpu, "a token in bfloat16", times.halved, 3);
}

for (const compare of [compareResNet, compareGeneration])
  for (const batch of BATCHES) await chipmux.scope(() => compare(batch));
