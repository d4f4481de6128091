// GPT-2 as functions of tensors, with the names that its weights have in Hugging Face's checkpoints.

import { jit, scope } from "chipmux";
import * as nn from "chipmux/nn";

/** @typedef {import("chipmux").Tensor} Tensor */
/** @typedef {Record<string, Tensor>} Weights */
/** @typedef {{ n_layer: number, n_head: number, n_positions: number, layer_norm_epsilon: number }} Config */

const WEIGHT_NAME = /^(?:transformer\.)?((?:wte|wpe|ln_f|h\.\d+\.(?:ln_\d|(?:attn|mlp)\.c_\w+))\.(?:weight|bias))$/;
const LIKELIEST = 40;

/** A file may also hold causal masks, a copy of the embeddings and an optimizer's state. */
export function weightsAmong(/** @type {Record<string, Tensor>} */ tensors) {
  const named = Object.entries(tensors).map(([name, tensor]) => [name.match(WEIGHT_NAME)?.[1], tensor]);
  return /** @type {Weights} */ (Object.fromEntries(named.filter(([name]) => name)));
}

function find(/** @type {Weights} */ weights, /** @type {string} */ name) {
  const weight = weights[name];
  if (!weight) throw new Error(`The model lacks the weight "${name}".`);
  return weight;
}

/**
 * From tokens as [batch, length] to their features as [batch, length, width].
 * @param {Config} config
 * @param {Weights} weights
 * @param {Tensor} tokens
 */
function featuresOf(config, weights, tokens, dropout = 0) {
  const [batch, length] = [tokens.size(0), tokens.size(1)];
  /** @type {(x: Tensor, name: string) => Tensor} */
  const dense = (x, name) => x.matmul(find(weights, `${name}.weight`)).add(find(weights, `${name}.bias`));
  /** @type {(x: Tensor, name: string) => Tensor} */
  const normalized = (x, name) =>
    nn.layerNorm(
      x,
      x.size(-1),
      find(weights, `${name}.weight`),
      find(weights, `${name}.bias`),
      config.layer_norm_epsilon,
    );
  /** @type {(x: Tensor, name: string) => Tensor} */
  const attention = (x, name) => {
    const parts = dense(x, `${name}.c_attn`).view(batch, length, 3, config.n_head, -1);
    const part = (/** @type {number} */ index) => parts.select(2, index).transpose(1, 2);
    const heads = nn.scaledDotProductAttention(part(0), part(1), part(2), { isCausal: true, dropoutP: dropout });
    return dense(heads.transpose(1, 2).flatten(2), `${name}.c_proj`);
  };
  /** @type {(x: Tensor, name: string) => Tensor} */
  const perceptron = (x, name) => dense(dense(x, `${name}.c_fc`).gelu({ approximate: "tanh" }), `${name}.c_proj`);

  const positions = find(weights, "wpe.weight").narrow(0, 0, length);
  let x = nn.dropout(nn.embedding(tokens, find(weights, "wte.weight")).add(positions), dropout);
  for (let layer = 0; layer < config.n_layer; layer++) {
    x = x.add(nn.dropout(attention(normalized(x, `h.${layer}.ln_1`), `h.${layer}.attn`), dropout));
    x = x.add(nn.dropout(perceptron(normalized(x, `h.${layer}.ln_2`), `h.${layer}.mlp`), dropout));
  }
  return normalized(x, "ln_f");
}

/** The embeddings also serve as the last layer. */
function logitsOf(/** @type {Weights} */ weights, /** @type {Tensor} */ features) {
  return nn.linear(features.flatten(0, 1), find(weights, "wte.weight"));
}

/**
 * How badly the model predicts each token of the rows from those before it.
 * @param {Config} config
 * @param {Weights} weights
 * @param {Tensor} rows
 * @param {number} dropout
 */
export function lossOf(config, weights, rows, dropout) {
  const features = featuresOf(config, weights, rows.slice(1, 0, -1), dropout);
  return nn.crossEntropy(logitsOf(weights, features), rows.slice(1, 1).flatten());
}

/**
 * The prompt and `count` more tokens, each drawn from the likeliest. The row has its full length from the start, so it
 * compiles once. No position sees those after it.
 * @param {import("chipmux").Accelerator} device
 * @param {Config} config
 * @param {Weights} weights
 * @param {number[]} prompt
 * @param {number} count
 */
export function continued(device, config, weights, prompt, count) {
  const fillIn = jit((row, position) => {
    const features = featuresOf(config, weights, row).indexSelect(1, position.sub(1));
    const { values, indices } = logitsOf(weights, features).topk(LIKELIEST);
    row.indexCopy_(1, position, indices.gather(1, values.softmax(1).multinomial(1)));
  });
  const tokens = scope(() => {
    const row = device.tensor([[...prompt, ...Array(count).fill(0)]], { dtype: "int64" });
    for (let next = prompt.length; next < row.size(1); next++) fillIn(row, device.tensor([BigInt(next)]));
    return /** @type {number[]} */ (row.flatten().tolist());
  });
  fillIn.dispose();
  return tokens;
}
