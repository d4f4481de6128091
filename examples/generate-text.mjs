#!/usr/bin/env node
// Answers a prompt with a language model, by the same code on the CPU, a TPU, a GPU or any PJRT device.
//
//   npm install @huggingface/tokenizers
//   pip install onnxruntime-genai onnx onnxscript torch transformers
//   python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2 -p fp32 -e cpu
//   node generate-text.mjs smollm2 "What is the capital of France?" --device tpu:0

import { readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { Tokenizer } from "@huggingface/tokenizers";
import { Accelerator, Model, scope } from "chipmux";

/** @typedef {import("chipmux").Tensor} Tensor */

const USAGE = "Usage: generate-text.mjs MODEL_FOLDER PROMPT [--device ID] [--tokens N]";
/** The cache's length is a multiple of this, so that prompts of like length share a compiled program. */
const CACHE_STEP = 256;

function readJson(/** @type {string} */ folder, /** @type {string} */ name) {
  return JSON.parse(readFileSync(join(folder, name), "utf8"));
}

/**
 * Yields the likeliest next token, again and again. The cache is one buffer that stays on the device, and the mask says
 * how much of it is in use. So no shape changes from one token to the next, and nothing is compiled for it.
 * @param {Accelerator} device
 * @param {string} folder
 * @param {number[]} prompt
 * @param {number} mostTokens
 */
export async function* generate(device, folder, prompt, mostTokens) {
  const { decoder, eos_token_id, context_length } = readJson(folder, "genai_config.json").model;
  if (prompt.length + mostTokens > context_length) throw new Error(`the model reads at most ${context_length} tokens`);
  const length = Math.min(context_length, Math.ceil((prompt.length + mostTokens) / CACHE_STEP) * CACHE_STEP);
  const model = await Model.load(join(folder, decoder.filename));
  /** @type {Tensor[]} */
  let cache = [];
  try {
    await model.launch(device);
    const pasts = model.inputs.filter(({ name }) => name.startsWith("past_key_values"));
    const outputs = ["logits", ...pasts.map(({ name }) => name.replace("past_key_values", "present"))];
    cache = pasts.map(({ dtype }) =>
      device.zeros([1, decoder.num_key_value_heads, length, decoder.head_size], { dtype }),
    );
    const mask = new BigInt64Array(length);
    for (let [count, unread] = [0, prompt]; count < mostTokens; count++) {
      const inputs = {
        input_ids: { data: BigInt64Array.from(unread, BigInt), shape: [1, unread.length] },
        attention_mask: { data: mask.fill(1n, 0, prompt.length + count), shape: [1, length] },
        ...Object.fromEntries(pasts.map(({ name }, index) => [name, cache[index]])),
      };
      const [logits, ...present] = Object.values(await model.forward(inputs, { outputs, donate: true }));
      cache = present;
      const token = Number(scope(() => logits?.select(1, -1).argmax().item()));
      logits?.dispose();
      if ([eos_token_id].flat().includes(token)) return;
      yield token;
      unread = [token];
    }
  } finally {
    for (const each of [model, ...cache]) each.dispose();
  }
}

async function main() {
  const { values, positionals } = parseArgs({
    options: { device: { type: "string", default: "cpu:0" }, tokens: { type: "string", default: "128" } },
    allowPositionals: true,
  });
  const [folder, question] = positionals;
  if (!folder || !question?.trim() || positionals.length > 2 || !/^[1-9]\d*$/.test(values.tokens))
    throw new Error(USAGE);
  const tokenizer = new Tokenizer(readJson(folder, "tokenizer.json"), readJson(folder, "tokenizer_config.json"));
  // SmolLM2 and Qwen take a chat in this form. Any other model just continues the text.
  const isChat = tokenizer.token_to_id("<|im_start|>") !== undefined;
  const text = isChat ? `<|im_start|>user\n${question}<|im_end|>\n<|im_start|>assistant\n` : question;

  // Whoever reads the answer may stop early, as `head` does.
  process.stdout.on("error", () => process.exit());
  const device = new Accelerator(values.device);
  /** @type {number[]} */
  const unwritten = [];
  for await (const token of generate(device, folder, tokenizer.encode(text).ids, Number(values.tokens))) {
    unwritten.push(token);
    const part = tokenizer.decode(unwritten);
    // A character may take several tokens.
    if (part.endsWith("\ufffd")) continue;
    process.stdout.write(part.replace(/[^\P{Cc}\n\t]/gu, "\ufffd"));
    unwritten.length = 0;
  }
  console.log();
  device.dispose();
}

if (realpathSync(process.argv[1] ?? ".") === import.meta.filename) {
  await main().catch((error) => {
    console.error([error.message, error.fix].filter(Boolean).join("\n"));
    process.exitCode = 1;
  });
}
