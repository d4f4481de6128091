// Reads and checks the command line, the model's folder and the text.

import { createHash } from "node:crypto";
import { createReadStream, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { Tokenizer } from "@huggingface/tokenizers";

const DEFAULTS = {
  device: "cpu:0",
  steps: "100",
  batch: "4",
  length: "64",
  lr: "0.00005",
  dropout: "0.1",
  seed: "0",
  checkpoint: "checkpoint.safetensors",
  "save-every": "50",
  prompt: "",
  tokens: "40",
};

const OPTIONS = Object.entries(DEFAULTS).map(([name, value]) => `  --${name} ${value || "TEXT"}`);
const USAGE = [
  "Usage: fine-tune.mjs MODEL_FOLDER TEXT_FILE [OPTIONS]",
  "The options, with their defaults:",
  ...OPTIONS,
];

export function readSettings() {
  const options = Object.fromEntries(
    Object.keys(DEFAULTS).map((name) => [name, { type: /** @type {const} */ ("string") }]),
  );
  const { values, positionals } = parseArgs({
    options: { ...options, help: { type: "boolean" } },
    allowPositionals: true,
  });
  const [folder, textFile] = positionals;
  if (!folder || !textFile || positionals.length > 2 || values.help) throw new Error(USAGE.join("\n"));
  const given = { ...DEFAULTS, ...values };
  /** @type {(name: keyof typeof DEFAULTS, expected: string, fits: (value: number) => boolean) => number} */
  const number = (name, expected, fits) => {
    if (given[name].trim() && fits(Number(given[name]))) return Number(given[name]);
    throw new Error(`--${name} must be ${expected}, but is "${given[name]}".`);
  };
  /** @type {(name: keyof typeof DEFAULTS, least: number) => number} */
  const whole = (name, least) =>
    number(name, `a whole number from ${least}`, (n) => Number.isSafeInteger(n) && n >= least);
  return {
    folder,
    textFile,
    device: given.device,
    checkpoint: given.checkpoint || DEFAULTS.checkpoint,
    prompt: given.prompt,
    steps: whole("steps", 0),
    batch: whole("batch", 1),
    length: whole("length", 1),
    seed: whole("seed", 0),
    saveEvery: whole("save-every", 1),
    tokens: whole("tokens", 0),
    lr: number("lr", "a number above 0", (lr) => lr > 0 && Number.isFinite(lr)),
    dropout: number("dropout", "a number from 0 and below 1", (p) => p >= 0 && p < 1),
  };
}

export function readModel(/** @type {string} */ folder) {
  const locate = (/** @type {string} */ name) => {
    if (existsSync(join(folder, name))) return join(folder, name);
    throw new Error(`${join(folder, name)} is missing. The top of fine-tune.mjs shows how to download a model.`);
  };
  const readJson = (/** @type {string} */ name) => {
    const text = readFileSync(locate(name), "utf8");
    try {
      return JSON.parse(text);
    } catch {
      throw new Error(`${locate(name)} is not JSON. Download it again.`);
    }
  };
  const config = readJson("config.json");
  const isVariant =
    config.scale_attn_by_inverse_layer_idx || [config.scale_attn_weights, config.tie_word_embeddings].includes(false);
  if (config.model_type !== "gpt2" || config.activation_function !== "gelu_new" || isVariant)
    throw new Error(`${folder} is not a plain GPT-2 model, such as distilgpt2 or gpt2.`);
  return {
    config: /** @type {import("./gpt2.mjs").Config} */ (config),
    tokenizer: new Tokenizer(readJson("tokenizer.json"), readJson("tokenizer_config.json")),
    weightsFile: locate("model.safetensors"),
  };
}

export function digestOfText(/** @type {string} */ text) {
  return createHash("sha256").update(text).digest("hex");
}

/** Lines end in a line feed, as when Python reads them. The model would otherwise learn to write carriage returns. */
export function readText(/** @type {string} */ path) {
  let text;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path)).replace(/\r\n?/g, "\n");
  } catch (error) {
    throw new Error(`Cannot read ${path}: ${/** @type {Error} */ (error).message}. Give a text file, saved as UTF-8.`);
  }
  if (text.includes("\0")) throw new Error(`${path} has NUL bytes. Give a text file, saved as UTF-8.`);
  if (!text.trim()) throw new Error(`${path} is empty. Give a file with the text to learn from.`);
  return text;
}

export async function digestOfFile(/** @type {string} */ path) {
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(path, { highWaterMark: 2 ** 20 })) hash.update(chunk);
  return hash.digest("hex");
}
