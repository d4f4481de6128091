"""`download` prints the folder of distilgpt2, and needs the network the first time.

`train FOLDER TEXT_FILE STEPS BATCH LENGTH LR` prints the losses of examples/fine-tune, by PyTorch.
"""

import json
import math
import sys
from pathlib import Path


def download() -> str:
    from huggingface_hub import snapshot_download

    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    return str(snapshot_download("distilbert/distilgpt2", allow_patterns=files))


def train(
    folder: str, text_file: str, steps: int, batch: int, length: int, lr: float
) -> list[float]:
    import torch
    from transformers import AutoTokenizer, GPT2LMHeadModel

    tokens = AutoTokenizer.from_pretrained(folder).encode(Path(text_file).read_text())
    # Without dropout, whose numbers would differ.
    model = GPT2LMHeadModel.from_pretrained(folder).eval()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    golden_ratio = (1 + math.sqrt(5)) / 2
    losses = []
    for step in range(steps):
        shares = [(step * batch + row) * golden_ratio % 1 for row in range(batch)]
        starts = [math.floor(share * (len(tokens) - length)) for share in shares]
        rows = torch.tensor([tokens[start : start + length + 1] for start in starts])
        optimizer.param_groups[0]["lr"] = lr * min(1, (step + 1) / 10)
        optimizer.zero_grad()
        loss = model(rows, labels=rows).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    return losses


if sys.argv[1] == "download":
    print(json.dumps(download()))
else:
    print(json.dumps(train(sys.argv[2], sys.argv[3], *map(json.loads, sys.argv[4:]))))
