#!/usr/bin/env node
// Finds the passages of your text files that are closest in meaning to a question.
//
//   npm install @huggingface/tokenizers
//   node semantic-search.mjs "how do I stop a job?" docs README.md

import { isUtf8 } from "node:buffer";
import { existsSync, readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { mkdir, rename, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { parseArgs } from "node:util";
import { Tokenizer } from "@huggingface/tokenizers";
import { Accelerator, Model, scope } from "chipmux";

const USAGE = "Usage: semantic-search.mjs QUESTION FILE_OR_FOLDER... [--model NAME_OR_FOLDER] [--top N] [--json]";
const CACHE = join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "chipmux", "models");
const TEXT_FILE = /\.(txt|md|markdown|rst|org|tex)$/i;
/** Sentence models are trained on texts of at most about this length. */
const MOST_TOKENS = 256;
const WORDS_IN_PASSAGE = 120;
const BATCH = 16;

/** @typedef {{ file: string, line: number, text: string }} Passage */

/** @returns {string[]} */
function listFiles(/** @type {string} */ path) {
  if (!statSync(path).isDirectory()) return [path];
  return readdirSync(path, { withFileTypes: true })
    .filter((entry) => !/^(\.|node_modules$)/.test(entry.name) && (entry.isDirectory() || TEXT_FILE.test(entry.name)))
    .flatMap(({ name }) => listFiles(join(path, name)));
}

function readLines(/** @type {string} */ file) {
  const bytes = readFileSync(file);
  if (!isUtf8(bytes) || bytes.includes(0))
    throw new Error(`${file} is not UTF-8 text. Save it as that, or leave it out.`);
  return new TextDecoder().decode(bytes).split(/\r\n?|\n/);
}

/** Paragraphs, with the long ones cut into parts that the model can read whole. */
function readPassages(/** @type {string} */ file) {
  /** @type {(Passage & { words: number })[]} */
  const passages = [];
  let inParagraph = false;
  for (const [index, line] of readLines(file).entries()) {
    const words = line.match(/\S+/g) ?? [];
    for (const word of words) {
      const last = passages.at(-1);
      if (inParagraph && last && last.words++ < WORDS_IN_PASSAGE) last.text += ` ${word}`;
      else passages.push({ file, line: index + 1, text: word, words: 1 });
      inParagraph = true;
    }
    inParagraph = words.length > 0;
  }
  return passages.map(({ line, text }) => ({ file, line, text }));
}

/** @param {string} source A folder, or the name of a model on the Hugging Face Hub, which is downloaded once. */
async function locate(source, /** @type {string} */ path) {
  const isFolder = existsSync(source);
  const file = isFolder ? join(source, path) : join(CACHE, source, path);
  if (isFolder) return existsSync(file) ? file : join(source, basename(path));
  if (existsSync(file)) return file;

  const url = `${process.env.HF_ENDPOINT ?? "https://huggingface.co"}/${source}/resolve/main/${path}`;
  console.error(`Downloading ${url}`);
  const response = await fetch(url).catch(() => undefined);
  if (!response?.ok || !response.body) {
    throw new Error(`"${source}" is no folder, and the download failed (${response?.status ?? "no connection"}).`);
  }
  const partial = `${file}.${process.pid}`;
  await mkdir(dirname(file), { recursive: true });
  await writeFile(partial, response.body);
  await rename(partial, file);
  return file;
}

/** Gives a function from texts to their embeddings: one row each, of length 1. */
export async function loadEmbedder(/** @type {Accelerator} */ device, source = "Xenova/all-MiniLM-L6-v2") {
  const readJson = async (/** @type {string} */ path) => JSON.parse(readFileSync(await locate(source, path), "utf8"));
  const tokenizer = new Tokenizer(await readJson("tokenizer.json"), await readJson("tokenizer_config.json"));
  const model = await Model.load(await locate(source, "onnx/model.onnx"));
  await model.launch(device);

  return async (/** @type {string[]} */ texts) => {
    // A text that is too long keeps its closing token.
    const rows = texts
      .map((text) => tokenizer.encode(text).ids)
      .map((ids) => ids.toSpliced(MOST_TOKENS - 1, ids.length - MOST_TOKENS));
    const shape = [rows.length, Math.max(...rows.map(({ length }) => length))];
    const padded = (/** @type {(id: number) => number} */ convert) => {
      const values = rows.flatMap((ids) => [...ids.map(convert), ...Array(Number(shape[1]) - ids.length).fill(0)]);
      return { data: BigInt64Array.from(values, BigInt), shape };
    };
    /** @type {Record<string, ReturnType<typeof padded>>} */
    const inputs = { input_ids: padded((id) => id), attention_mask: padded(() => 1), token_type_ids: padded(() => 0) };
    const [tokens] = await model.infer(model.inputs.map(({ name }) => inputs[name] ?? null));

    // The mean over the real tokens, scaled to length 1. Dividing by their count first would change nothing.
    return scope(() => {
      const mask = device.tensor(padded(() => 1).data, { shape }).unsqueeze(-1);
      const sums = device
        .tensor(/** @type {import("chipmux").HostArray} */ (tokens))
        .mul(mask)
        .sum(1);
      return sums.div(sums.norm(2, -1, true).clampMin(1e-12));
    });
  };
}

async function main() {
  const { values, positionals } = parseArgs({
    options: { model: { type: "string" }, top: { type: "string", default: "5" }, json: { type: "boolean" } },
    allowPositionals: true,
  });
  const [question, ...paths] = positionals;
  if (!question?.trim() || paths.length === 0 || !/^[1-9]\d*$/.test(values.top)) throw new Error(USAGE);
  // Passages of like length go together, so that little of a batch is padding.
  const passages = paths
    .flatMap(listFiles)
    .flatMap(readPassages)
    .sort((a, b) => a.text.length - b.text.length);
  if (passages.length === 0) throw new Error(`there is no text in ${paths.join(", ")}`);

  const device = new Accelerator("cpu:0");
  const embed = await loadEmbedder(device, values.model);
  const query = (await embed([question])).squeeze(0);
  /** @type {number[]} */
  const scores = [];
  for (let first = 0; first < passages.length; first += BATCH) {
    const texts = passages.slice(first, first + BATCH).map(({ text }) => text);
    scores.push(.../** @type {number[]} */ (await scope(async () => (await embed(texts)).matmul(query).tolist())));
  }
  device.dispose();

  const ranked = passages
    .map((passage, index) => ({ score: scores[index] ?? 0, ...passage }))
    .sort((a, b) => b.score - a.score);
  const best = ranked.slice(0, Number(values.top));
  const printable = (/** @type {string} */ text) => text.replace(/\p{Cc}/gu, "\ufffd");
  if (values.json) console.log(JSON.stringify(best, null, 2));
  else
    for (const { score, file, line, text } of best)
      console.log(`${score.toFixed(3)}  ${printable(file)}:${line}\n       ${printable(text).slice(0, 300)}`);
}

if (realpathSync(process.argv[1] ?? ".") === import.meta.filename) {
  await main().catch((error) => {
    console.error([error.message, error.fix].filter(Boolean).join("\n"));
    process.exitCode = 1;
  });
}
