"""Writes the models that the ONNX importer is tested on into a folder.

`download` needs the network, and `export` none.
A PyTorch model is NAME/model.onnx, with NAME/INPUT.npy for each input.
"""

import runpy
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from torch import nn
from torch.nn import functional

PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
            nn.BatchNorm2d(8),
            nn.Hardswish(),
            nn.MaxPool2d(3, 2, ceil_mode=True),
            nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4),
            nn.GroupNorm(2, 8),
            nn.SiLU(),
            nn.AvgPool2d(2),
        )
        self.up = nn.Sequential(
            nn.ConvTranspose2d(8, 8, 3, 2, 1, 1), nn.PReLU(), nn.PixelShuffle(2)
        )

    def forward(self, x: Any) -> Any:
        y = functional.interpolate(
            self.up(self.down(x)), scale_factor=1.3, mode="bilinear", align_corners=True
        )
        return y, y.flatten(1).topk(5).values, y[:, :, ::2].amax((2, 3)).softmax(1)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(100, 16)
        self.lstm = nn.LSTM(16, 12, 2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(24, 8, batch_first=True)

    def forward(self, ids: Any) -> Any:
        scores = self.gru(self.lstm(self.words(ids))[0])[0]
        return scores.log_softmax(-1), scores[scores > 0.1]


class Scripted(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        while bool(x.abs().sum() < 500):
            x = x * 2 if bool(x.sum() > 0) else x * -3
        rows = [x[0]]
        for index in range(1, x.size(0)):
            rows.append(rows[-1] + x[index])
        return torch.stack(rows)


class FirstOutput(nn.Module):
    def __init__(self, model: Any, *names: str) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *given: Any) -> Any:
        return self.model(**dict(zip(self.names, given)))[0]


def transformer(kind: str, *names: str, **settings: Any) -> Any:
    config = transformers.AutoConfig.for_model(kind, vocab_size=100, use_cache=False, **settings)
    # PyTorch cannot export T5 with its fused attention.
    attention = "eager" if kind == "t5" else "sdpa"
    return FirstOutput(
        transformers.AutoModel.from_config(config, attn_implementation=attention), *names
    )


def pytorch_models() -> dict[str, tuple[Any, tuple[Any, ...], int, bool]]:
    """Each with its inputs, its opset, and whether the newer of the two exporters writes it."""
    image, ids = torch.randn(2, 3, 32, 32), torch.randint(100, (2, 9))
    mask = (torch.arange(9) < torch.tensor([[9], [6]])).long()
    small = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    t5 = transformer(
        "t5", "input_ids", "decoder_input_ids", d_model=32, d_ff=64, num_layers=2, num_heads=4
    )
    llama = transformer("llama", "input_ids", "attention_mask", num_key_value_heads=2, **small)
    return {
        "unet-11": (UNet(), (image,), 11, False),
        "unet-21": (UNet(), (image,), 21, True),
        "tagger-14": (Tagger(), (ids,), 14, False),
        "scripted-17": (torch.jit.script(Scripted()), (torch.randn(4, 3),), 17, False),
        "vit-18": (
            transformer("vit", "pixel_values", image_size=32, patch_size=8, **small),
            (image,),
            18,
            True,
        ),
        "t5-20": (t5, (ids, ids[:, :4].contiguous()), 20, True),
        "llama-23": (llama, (ids, mask), 23, True),
    }


def download(folder: Path) -> None:
    for name, (repository, path) in PUBLISHED.items():
        shutil.copyfile(hf_hub_download(repository, path), folder / f"{name}.onnx")
    snapshot_download(
        SMOLLM2, allow_patterns=["*.json", "model.safetensors"], local_dir=folder / "source"
    )


def export(folder: Path) -> None:
    torch.manual_seed(0)
    for name, (module, inputs, opset, dynamo) in pytorch_models().items():
        target = folder / "pytorch" / name
        target.mkdir(parents=True)
        names = [f"input{index}" for index in range(len(inputs))]
        torch.onnx.export(
            module.eval(),
            inputs,
            target / "model.onnx",
            input_names=names,
            opset_version=opset,
            dynamo=dynamo,
        )
        for input_name, tensor in zip(names, inputs):
            np.save(target / f"{input_name}.npy", tensor.numpy())
    for precision in ("fp32", "int4"):
        places = [
            "-i",
            f"{folder}/source",
            "-o",
            f"{folder}/smollm2-{precision}",
            "-c",
            f"{folder}/source",
        ]
        sys.argv = ["builder", *places, "-p", precision, "-e", "cpu"]
        runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")


{"download": download, "export": export}[sys.argv[1]](Path(sys.argv[2]))
