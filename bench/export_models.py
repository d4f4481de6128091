"""Writes pretrained models into a folder: NAME/model.onnx, and NAME/BATCH/INPUT.npy for each batch.

Each but the last must give PyTorch's outputs on each batch before its inputs are saved. Those that
are also written in tensors get their published NAME/model.safetensors.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
from huggingface_hub import hf_hub_download, snapshot_download
from PIL import Image
from sklearn.datasets import load_sample_image
from torchvision.transforms.functional import resize, ten_crop
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, DynamicCache

BATCHES = (1, 10)
SENTENCE_TOKENS = 128
CACHED_TOKENS = 900

Inputs = dict[str, Any]


def passages(repository: str, length: int) -> Any:
    """Token ids of English prose, from Python's own manual: a full row for each item of a batch."""
    texts = [" ".join(text.split()) for _, text in sorted(topics.items())]
    rows = AutoTokenizer.from_pretrained(repository)(texts, truncation=True, max_length=length)
    return torch.tensor([row for row in rows.input_ids if len(row) == length][: max(BATCHES)])


def export(module: Any, inputs: Inputs, axes: Any, outputs: list[str], folder: Path) -> None:
    torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        folder / "model.onnx",
        input_names=list(inputs),
        output_names=outputs,
        dynamic_shapes=axes,
        external_data=False,
        verbose=False,
    )


def check_and_save(reference: Callable[..., Sequence[Any]], inputs: Inputs, folder: Path) -> None:
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    for batch in BATCHES:
        feeds = {name: tensor[:batch].contiguous().numpy() for name, tensor in inputs.items()}
        expected = reference(*map(torch.from_numpy, feeds.values()))
        actual = list(map(torch.from_numpy, session.run(None, feeds)))
        torch.testing.assert_close(actual, list(expected), rtol=1e-4, atol=1e-3)
        (folder / str(batch)).mkdir()
        for name, array in feeds.items():
            np.save(folder / str(batch) / f"{name}.npy", array)


def copy_checkpoint(repository: str, folder: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, "model.safetensors"), folder / "model.safetensors")


def minilm(folder: Path) -> None:
    original = "sentence-transformers/all-MiniLM-L6-v2"
    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shutil.copyfile(published, folder / "model.onnx")
    model = AutoModel.from_pretrained(original)
    ids = passages(original, SENTENCE_TOKENS)
    inputs = {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "token_type_ids": torch.zeros_like(ids),
    }
    check_and_save(lambda *given: [model(*given).last_hidden_state], inputs, folder)


def resnet18(folder: Path) -> None:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photograph = resize(Image.fromarray(load_sample_image("china.jpg")), 320)
    inputs = {"pixels": torch.stack([prepare(crop) for crop in ten_crop(photograph, 256)])}
    export(model, inputs, [{0: "batch"}], ["logits"], folder)
    check_and_save(lambda pixels: [model(pixels)], inputs, folder)
    copy_checkpoint("timm/resnet18.a1_in1k", folder)


def flatten(cache: Any) -> list[Any]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


class DecoderStep(torch.nn.Module):
    """One step of generation, with the cache as plain tensors on both sides."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> list[Any]:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
            cache.update(keys, values, layer)
        result = self.model(ids, attention_mask=mask, position_ids=positions, cache=cache)
        return [result.logits, *flatten(cache)]


def distilgpt2(folder: Path) -> None:
    repository = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(repository, attn_implementation="eager")
    ids = passages(repository, CACHED_TOKENS + 1)
    past = flatten(model.transformer(ids[:, :-1], use_cache=True).past_key_values)
    parts = [f"{layer}.{part}" for layer in range(len(past) // 2) for part in ("key", "value")]
    inputs = {
        "input_ids": ids[:, -1:].contiguous(),
        "attention_mask": torch.ones_like(ids),
        "position_ids": torch.full((len(ids), 1), CACHED_TOKENS),
        **{f"past_key_values.{part}": tensor for part, tensor in zip(parts, past)},
    }
    past_axes = tuple({0: "batch", 2: "past"} for _ in past)
    axes = [{0: "batch"}, {0: "batch", 1: "total"}, {0: "batch"}, past_axes]
    step = DecoderStep(model)
    export(step, inputs, axes, ["logits", *(f"present.{part}" for part in parts)], folder)
    check_and_save(step, inputs, folder)
    copy_checkpoint(repository, folder)


def smollm2(folder: Path) -> None:
    """As ONNX Runtime's own builder writes it, with prose in tokens.npy."""
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    source = snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"])
    places = ["-i", source, "-o", str(folder), "-c", str(folder / "cache")]
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    subprocess.run([*builder, *places, "-p", "fp32", "-e", "cpu"], check=True, capture_output=True)
    np.save(folder / "tokens.npy", passages(repository, CACHED_TOKENS + 1).numpy())


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for write in (minilm, resnet18, distilgpt2, smollm2):
        target = Path(sys.argv[1], write.__name__)
        target.mkdir(parents=True)
        write(target)
