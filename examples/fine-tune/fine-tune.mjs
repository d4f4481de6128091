#!/usr/bin/env node
// Fine-tunes GPT-2 on your text, by the same code on the CPU, a TPU, a GPU or any PJRT device. Stop it with Ctrl-C, and
// run the same command again to resume.
//
//   npm install @huggingface/tokenizers
//   curl -fL --create-dirs -o "distilgpt2/#1" \
//     "https://huggingface.co/distilbert/distilgpt2/resolve/main/{config.json,tokenizer.json,tokenizer_config.json,model.safetensors}"
//   node fine-tune.mjs distilgpt2 my-text.txt --steps 100 --device cpu:0

import { constants } from "node:os";
import { Accelerator, jit, loadSafetensors, scope, valueAndGrad } from "chipmux";
import * as nn from "chipmux/nn";
import { Checkpoint } from "./checkpoint.mjs";
import { continued, lossOf, weightsAmong } from "./gpt2.mjs";
import { digestOfFile, digestOfText, readModel, readSettings, readText } from "./inputs.mjs";
import { Progress } from "./progress.mjs";

/** @typedef {ReturnType<typeof readSettings>} Settings */
/** @typedef {import("./checkpoint.mjs").Training} Training */
/** @typedef {import("./gpt2.mjs").Config} Config */

const WARMUP_STEPS = 10;
const MAX_GRADIENT_NORM = 1;
const PROMPT_TOKENS = 8;
const GOLDEN_RATIO = (1 + Math.sqrt(5)) / 2;

/**
 * Multiples of the golden ratio spread the rows evenly over the text. They depend only on the step, so a run that has
 * resumed gets the same ones. Each row has one token more than the model reads, which it only predicts.
 * @param {number[]} tokens
 * @param {number} step
 * @param {Settings} settings
 */
function rowsFor(tokens, step, { batch, length }) {
  return Array.from({ length: batch }, (_, row) => {
    const start = Math.floor((((step * batch + row) * GOLDEN_RATIO) % 1) * (tokens.length - length));
    return tokens.slice(start, start + length + 1);
  });
}

/** The whole step is one program: the loss, its gradients, and the update of the weights in place. */
function compileStep(
  /** @type {Training} */ { weights, optimizer },
  /** @type {Config} */ config,
  /** @type {number} */ dropout,
) {
  return jit((rows) => {
    const lossOnRows = (/** @type {typeof weights} */ given) => lossOf(config, given, rows, dropout);
    const [loss, gradients] = valueAndGrad(lossOnRows)(weights);
    const norm = nn.clipGradNorm(gradients, MAX_GRADIENT_NORM);
    optimizer.step(gradients);
    return { loss, norm };
  });
}

/**
 * Gives the signal that has stopped it early, if any.
 * @param {Training} training
 * @param {{ config: Config, tokens: number[], checkpoint: Checkpoint, done: number, settings: Settings }} run
 */
async function train(training, { config, tokens, checkpoint, done, settings }) {
  const { device, optimizer } = training;
  const takeStep = compileStep(training, config, settings.dropout);
  const progress = new Progress(settings.steps);
  /** @type {NodeJS.Signals | undefined} */
  let stoppedBy;
  const stop = (/** @type {NodeJS.Signals} */ signal) => {
    stoppedBy = signal;
    progress.endLine();
    console.error("Stopping after this step.");
  };
  process.on("SIGINT", stop).on("SIGTERM", stop);
  try {
    for (let step = done + 1; step <= settings.steps; step++) {
      optimizer.lr = settings.lr * Math.min(1, step / WARMUP_STEPS);
      await scope(async () => {
        // Off the event loop, so that a signal is noticed meanwhile.
        const { loss, norm } = await takeStep.async(
          device.tensor(rowsFor(tokens, step - 1, settings), { dtype: "int64" }),
        );
        if (!Number.isFinite(norm.item() + loss.item()))
          throw new Error(`Training diverged at step ${step}, which is not saved. Start over with a smaller --lr.`);
        progress.show(step, loss.item());
      });
      if (stoppedBy || step % settings.saveEvery === 0 || step === settings.steps) {
        progress.endLine();
        await checkpoint.save(training, step);
        console.error(`Saved step ${step} in ${checkpoint.path}.`);
        if (stoppedBy) break;
      }
    }
    return stoppedBy;
  } finally {
    process.off("SIGINT", stop).off("SIGTERM", stop);
    progress.endLine();
    takeStep.dispose();
  }
}

/** @type {(tokens: number[], prompt: number[], config: Config, settings: Settings) => void} */
function checkLengths(tokens, prompt, { n_positions: most }, { textFile, length, tokens: generated }) {
  if (length > most) throw new Error(`The model reads at most ${most} tokens. Use a smaller --length.`);
  if (prompt.length + generated > most)
    throw new Error(`The model reads at most ${most} tokens. Use a shorter --prompt, or fewer --tokens.`);
  if (tokens.length <= length)
    throw new Error(
      `${textFile} has ${tokens.length} of the ${length + 1} tokens for a row. Add text, or use a smaller --length.`,
    );
}

async function main() {
  const settings = readSettings();
  const text = readText(settings.textFile);
  const { config, tokenizer, weightsFile } = readModel(settings.folder);
  const tokens = tokenizer.encode(text).ids;
  const prompt = settings.prompt ? tokenizer.encode(settings.prompt).ids : tokens.slice(0, PROMPT_TOKENS);
  checkLengths(tokens, prompt, config, settings);

  const { batch, length, lr, dropout, seed } = settings;
  const fixed = Object.entries({ batch, length, lr, dropout, seed }).map(([name, value]) => [`--${name}`, `${value}`]);
  const sources = { model: await digestOfFile(weightsFile), text: digestOfText(text) };
  const checkpoint = new Checkpoint(settings.checkpoint, { ...sources, ...Object.fromEntries(fixed) });
  const done = await checkpoint.inspect();

  const device = new Accelerator(settings.device);
  device.manualSeed(seed);
  const weights = await scope(async () =>
    weightsAmong(await loadSafetensors(weightsFile, device, { dtype: "float32" })),
  );
  const training = { device, weights, optimizer: new nn.AdamW(weights) };
  if (done > 0) await checkpoint.restore(training);
  console.error(
    `${done > 0 ? `Resuming after step ${done}` : "Starting"}, with ${tokens.length} tokens on ${device.id}.`,
  );

  const stoppedBy = await train(training, { config, tokens, checkpoint, done, settings });
  if (stoppedBy) {
    console.error("Run the same command again to resume.");
    process.exitCode = 128 + constants.signals[stoppedBy];
  } else if (settings.tokens > 0) {
    const sample = tokenizer.decode(continued(device, config, weights, prompt, settings.tokens));
    console.log(sample.replace(/[^\P{Cc}\n\t]/gu, "\ufffd"));
  }
  device.dispose();
}

// Ctrl-C also ends a reader such as `tee`, and the checkpoint must be saved all the same.
process.stderr.on("error", () => {});

await main().catch((error) => {
  console.error([error.message, error.fix].filter(Boolean).join("\n"));
  process.exitCode = 1;
});
