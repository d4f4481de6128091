"""Trains a small network with each optimizer given, and prints the losses, norms and weights."""

import json
import sys
from typing import Any

import torch


def train(case: dict[str, Any]) -> list[float]:
    dtype = getattr(torch, case["dtype"])
    table, bias, x = (torch.tensor(case[name], dtype=dtype) for name in ("table", "bias", "x"))
    weights = [table.requires_grad_(), bias.requires_grad_()]
    options = {key.replace("Decay", "_decay"): value for key, value in case["options"].items()}
    optimizer = getattr(torch.optim, case["kind"])(weights, **options)
    seen = []
    for factor in case["schedule"]:
        optimizer.param_groups[0]["lr"] *= factor
        optimizer.zero_grad()
        loss = ((x @ table + bias).tanh() @ table.t() - x).square().mean()
        loss.backward()
        seen += [loss.item(), torch.nn.utils.clip_grad_norm_([bias], case["maxNorm"]).item()]
        optimizer.step()
    return seen + [value for weight in weights for value in weight.flatten().tolist()]


print(json.dumps([train(case) for case in json.load(sys.stdin)]))
