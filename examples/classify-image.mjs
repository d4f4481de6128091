#!/usr/bin/env node
// Names what is in each image, with an ImageNet-style classifier on a Mobilint NPU.
//
//   npm install sharp
//   node classify-image.mjs resnet50.mxq cat.jpg --labels imagenet_classes.txt

import { isUtf8 } from "node:buffer";
import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { Accelerator, Model } from "chipmux";
import sharp from "sharp";

const USAGE = "Usage: classify-image.mjs MODEL.mxq IMAGE... [--labels FILE] [--top N] [--device ID] [--core-mode MODE]";
/** How such classifiers are evaluated: on the middle of the image, with each colour scaled as in training. */
const CROP = 224 / 256;
const MEAN = [0.485, 0.456, 0.406];
const DEVIATION = [0.229, 0.224, 0.225];

/** RGB bytes, row by row, which is the NPU's own order. */
async function readPixels(/** @type {string} */ file, /** @type {number} */ height, /** @type {number} */ width) {
  const [wide, high] = [Math.round(width / CROP), Math.round(height / CROP)];
  return await sharp(file, { autoOrient: true })
    .resize(wide, high)
    .extract({ left: (wide - width) >> 1, top: (high - height) >> 1, width, height })
    .removeAlpha()
    .toColourspace("srgb")
    .raw()
    .toBuffer()
    .catch((cause) => Promise.reject(new Error(`cannot read the image ${file}: ${cause.message}`)));
}

/** One label a line. Without a file, the classes go by number. */
function readLabels(/** @type {string | undefined} */ file, /** @type {number} */ classes) {
  if (file === undefined) return Array.from({ length: classes }, (_, index) => `class ${index}`);
  const bytes = readFileSync(file);
  if (!isUtf8(bytes) || bytes.includes(0)) throw new Error(`${file} is not UTF-8 text. Save it as that.`);
  const lines = new TextDecoder().decode(bytes).split(/[\r\n]+/);
  const labels = lines.map((line) => line.replace(/\p{Cc}/gu, " ").trim()).filter(Boolean);
  if (labels.length === classes) return labels;
  throw new Error(`${file} has ${labels.length} labels, but the model has ${classes} classes`);
}

/** A model that ends in a softmax of its own gives them already, to within its quantization. */
function probabilities(/** @type {number[]} */ scores) {
  const total = (/** @type {number[]} */ values) => values.reduce((sum, value) => sum + value, 0);
  if (scores.every((score) => score >= 0) && Math.abs(total(scores) - 1) < 0.1) return scores;
  const highest = scores.reduce((a, b) => Math.max(a, b));
  const weights = scores.map((score) => Math.exp(score - highest));
  const sum = total(weights);
  return weights.map((weight) => weight / sum);
}

async function main() {
  const text = /** @type {const} */ ({ type: "string" });
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      labels: text,
      top: { ...text, default: "5" },
      device: text,
      "core-mode": text,
      help: { type: "boolean" },
    },
  });
  if (values.help) return console.log(USAGE);
  const [path, ...images] = positionals;
  if (path === undefined || images.length === 0 || !/^[1-9]\d*$/.test(values.top)) throw new Error(USAGE);

  const model = await Model.load(path, { format: "mxq" });
  const device = new Accelerator(values.device ?? 0);
  await model.launch(device, { coreMode: /** @type {import("chipmux").CoreMode} */ (values["core-mode"]) });
  const [[input, ...otherInputs], [output, ...otherOutputs]] = [model.inputs, model.outputs];
  const [height = 0, width = 0, channels] = input?.shape ?? [];
  if (
    !input ||
    !output ||
    otherInputs.length + otherOutputs.length > 0 ||
    channels !== 3 ||
    Math.min(height, width) < 1
  )
    throw new Error(`${path} is not a classifier with one RGB input of a fixed size and one output`);

  // On REGULUS the NPU works on these very pages. On ARIES the same calls copy them.
  const x = device.allocatePinnedMemory([1, ...input.shape], /** @type {"uint8" | "float32"} */ (input.dtype));
  const y = device.allocatePinnedMemory(output.shape, "float32");
  const labels = readLabels(values.labels, y.data.length);
  // A model that takes bytes was compiled to scale them itself.
  const scale = (/** @type {number} */ byte, /** @type {number} */ index) =>
    (byte / 255 - Number(MEAN[index % 3])) / Number(DEVIATION[index % 3]);

  for (const image of images) {
    const pixels = await readPixels(image, height, width);
    x.data.set(x.dtype === "uint8" ? pixels : Float32Array.from(pixels, scale));
    await model.inferPinnedMemory([x], [y]);
    const ranked = [...probabilities([...y.data]).entries()].sort(([, a], [, b]) => b - a);
    console.log(image);
    for (const [index, probability] of ranked.slice(0, Number(values.top)))
      console.log(`${(100 * probability).toFixed(1).padStart(6)}%  ${labels[index]}`);
  }
  device.dispose();
}

await main().catch((error) => {
  console.error([error.message, error.fix].filter(Boolean).join("\n"));
  process.exitCode = 1;
});
