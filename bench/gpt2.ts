import { range } from "../src/common/collections.js";
import type { Tensor } from "../src/index.js";
import { nn } from "./library.js";
import type { Named } from "./outputs.js";

// GPT-2 in tensors, with the names of its published checkpoints. `torch_networks.py` has the same in PyTorch.

const HEAD_SIZE = 64;

export type Weights = Named<Tensor>;

/** Each tensor is [batch, heads, tokens, head size]. */
export type Attention = (query: Tensor, key: Tensor, value: Tensor, layer: number) => Tensor;

export function layersOf(weights: Weights): number[] {
  return range(Object.keys(weights).filter((name) => name.endsWith("ln_1.weight")).length);
}

export function logitsOf(weights: Weights, ids: Tensor, positions: Tensor, attend: Attention): Tensor {
  const weight = (name: string) => weights[`transformer.${name}.weight`] as Tensor;
  const bias = (name: string) => weights[`transformer.${name}.bias`] as Tensor;
  const norm = (x: Tensor, name: string) => nn.layerNorm(x, x.shape.slice(-1), weight(name), bias(name));
  const project = (x: Tensor, name: string) => nn.linear(x, weight(name).t(), bias(name));
  const byHead = (x: Tensor) => x.reshape(...ids.shape, -1, HEAD_SIZE).transpose(1, 2);

  let x = nn.embedding(ids, weight("wte")).add(nn.embedding(positions, weight("wpe")));
  for (const layer of layersOf(weights)) {
    const parts = project(norm(x, `h.${layer}.ln_1`), `h.${layer}.attn.c_attn`).chunk(3, -1);
    const attended = attend(...(parts.map(byHead) as [Tensor, Tensor, Tensor]), layer);
    x = x.add(project(attended.transpose(1, 2).reshape(x.shape), `h.${layer}.attn.c_proj`));
    const hidden = nn.gelu(project(norm(x, `h.${layer}.ln_2`), `h.${layer}.mlp.c_fc`), { approximate: "tanh" });
    x = x.add(project(hidden, `h.${layer}.mlp.c_proj`));
  }
  return nn.linear(norm(x, "ln_f"), weight("wte"));
}
