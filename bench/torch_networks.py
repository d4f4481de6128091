"""The GPT-2 of gpt2.ts in eager PyTorch, with its fused kernels and no modules around them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as nn

HEAD_SIZE = 64

Weights = dict[str, Any]
Attention = Callable[[Any, Any, Any, int], Any]


def layers_of(weights: Weights) -> range:
    return range(sum(name.endswith("ln_1.weight") for name in weights))


def logits_of(weights: Weights, ids: Any, positions: Any, attend: Attention) -> Any:
    def weight(name: str) -> Any:
        return weights[f"transformer.{name}.weight"]

    def bias(name: str) -> Any:
        return weights[f"transformer.{name}.bias"]

    def norm(x: Any, name: str) -> Any:
        return nn.layer_norm(x, x.shape[-1:], weight(name), bias(name))

    def project(x: Any, name: str) -> Any:
        return nn.linear(x, weight(name).t(), bias(name))

    x = nn.embedding(ids, weight("wte")) + nn.embedding(positions, weight("wpe"))
    for layer in layers_of(weights):
        parts = project(norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn").chunk(3, -1)
        query, key, value = (part.view(*ids.shape, -1, HEAD_SIZE).transpose(1, 2) for part in parts)
        attended = attend(query, key, value, layer)
        x = x + project(attended.transpose(1, 2).reshape(x.shape), f"h.{layer}.attn.c_proj")
        hidden = project(norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
        x = x + project(nn.gelu(hidden, approximate="tanh"), f"h.{layer}.mlp.c_proj")
    return nn.linear(norm(x, "ln_f"), weight("wte"))


def trainer(folder: str, rate: float, compared: int) -> Callable[[], Any]:
    """Gives a step of AdamW on the folder's weights and batch. It leaves the first losses there."""
    weights = load_file(f"{folder}/weights.safetensors")
    weights = {name: tensor.clone().requires_grad_() for name, tensor in weights.items()}
    batch = load_file(f"{folder}/batch.safetensors")
    optimizer = torch.optim.AdamW(weights.values(), lr=rate)

    def attend(query: Any, key: Any, value: Any, _: int) -> Any:
        return nn.scaled_dot_product_attention(query, key, value, is_causal=True)

    def step() -> Any:
        logits = logits_of(weights, batch["ids"], batch["positions"], attend)
        loss = nn.cross_entropy(logits.flatten(0, 1), batch["targets"].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    save_file(
        {"losses": torch.stack([step() for _ in range(compared)])}, f"{folder}/expected.safetensors"
    )
    return step


def generator(checkpoint: str, folder: str) -> Callable[[], Any]:
    """Gives the step for the folder's token, on its cache. It leaves the logits there."""
    weights = {name: tensor.clone() for name, tensor in load_file(checkpoint).items()}
    given = {
        name: tensor.clone() for name, tensor in load_file(f"{folder}/step.safetensors").items()
    }

    def step() -> Any:
        is_visible = (given["slots"] <= given["position"]).unsqueeze(0)

        def attend(query: Any, key: Any, value: Any, layer: int) -> Any:
            keys = given[f"keys.{layer}"].index_copy_(2, given["position"], key)
            values = given[f"values.{layer}"].index_copy_(2, given["position"], value)
            return nn.scaled_dot_product_attention(query, keys, values, is_visible)

        with torch.inference_mode():
            return logits_of(weights, given["ids"], given["position"], attend)

    save_file({"logits": step()}, f"{folder}/expected.safetensors")
    return step
