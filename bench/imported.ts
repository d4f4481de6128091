import { execFileSync } from "node:child_process";
import { statSync } from "node:fs";
import { InferenceSession } from "onnxruntime-node";
import { range, sum } from "../src/common/collections.js";
import { formatBytes } from "../src/common/text.js";
import { threadCount } from "../src/compute/drivers/ort/index.js";
import type { Tensor } from "../src/index.js";
import { chipmux } from "./library.js";
import { asFeeds, assertSameOutputs, fromFetches, reportRatio, savedInputs } from "./outputs.js";
import { compareInRounds, type Ratio } from "./paired.js";
import { PRETRAINED } from "./pretrained.js";
import { ms, report } from "./report.js";
import { XLA_CPU } from "./xla-cpu.js";

// ONNX models on XLA's CPU plugin, against ONNX Runtime on the same cores.

const SECONDS_FOR_EACH = 20;
const MINILM = { layers: 6, width: 384, innerWidth: 1536, tokens: 128 };

using device = new chipmux.Accelerator("pjrt:0", { env: XLA_CPU });

/** MiniLM's products with its weights and nothing else, which no translation could leave out. */
function denseLayersOnly(batch: number): () => Promise<unknown> {
  const { layers, width, innerWidth, tokens } = MINILM;
  const shapes = [...range(4).map(() => [width, width]), [width, innerWidth], [innerWidth, width]];
  const weights = range(layers).flatMap(() => shapes.map((shape) => device.full(shape, 1 / (shape[0] as number))));
  const chain = chipmux.jit((...all: Tensor[]) => all.reduce((x, weight) => x.matmul(weight)));
  const x = device.ones([batch * tokens, width]);
  return async () => {
    using result = chain(x, ...weights);
    return await result.data();
  };
}

async function compare(name: string, folder: string, batch: number): Promise<void> {
  const path = `${PRETRAINED}/${folder}/model.onnx`;
  using model = await chipmux.Model.load(path);
  await model.launch(device);
  const session = await InferenceSession.create(path, { intraOpNumThreads: threadCount(process.env) });
  const inputs = savedInputs(model, folder, batch);
  const feeds = asFeeds(inputs);
  const start = performance.now();
  const first = await model.infer(inputs);
  const compiling = `the first call takes ${ms(performance.now() - start)}`;
  assertSameOutputs(name, first, fromFetches(await session.run(feeds)));

  const floors = folder === "minilm" ? [denseLayersOnly(batch)] : [];
  const calls = [() => model.infer(inputs), ...floors];
  const { peerMilliseconds, ratios } = await compareInRounds(() => session.run(feeds), calls, SECONDS_FOR_EACH);
  const [whole, floor] = ratios as [Ratio, Ratio?];
  reportRatio(
    `${name} × ${batch} on XLA`,
    whole,
    `onnxruntime-node: ${ms(peerMilliseconds)}; ${compiling}`,
    floor && 1.25,
  );
  if (floor) reportRatio(`${name} × ${batch}, its dense layers alone`, floor, "the floor");
  await session.release();
}

/** How far `launch` raises a new process's peak. On this plugin, that includes the device's own copy. */
function reportPeakMemory(name: string, folder: string, files: string[]): void {
  const script = `
    const { Accelerator, Model } = await import("./dist/index.js");
    const device = new Accelerator("pjrt:0");
    const before = process.memoryUsage.rss();
    await (await Model.load("${PRETRAINED}/${folder}/model.onnx")).launch(device);
    console.log(1024 * process.resourceUsage().maxRSS - before);`;
  const options = { env: { ...process.env, ...XLA_CPU }, encoding: "utf8" } as const;
  const rise = Number(execFileSync(process.execPath, ["--input-type=module", "-e", script], options));
  const size = sum(files.map((file) => statSync(`${PRETRAINED}/${folder}/${file}`).size));
  const basis = `its files, of ${formatBytes(size)}`;
  report({ measure: `${name}, peak memory in loading`, value: rise / size, unit: "×", basis, target: { atMost: 2 } });
}

// First, since a child inherits the peak of its parent.
reportPeakMemory("MiniLM", "minilm", ["model.onnx"]);
reportPeakMemory("SmolLM2", "smollm2", ["model.onnx", "model.onnx.data"]);
for (const batch of [1, 10]) {
  await compare("MiniLM", "minilm", batch);
  await compare("ResNet-18", "resnet18", batch);
}
