"""`write FOLDER` makes checkpoints with Python's own tools. `read FILE...` describes some."""

import json
import sys
from pathlib import Path

import torch
from huggingface_hub import save_torch_state_dict
from safetensors import safe_open
from safetensors.torch import save_file

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()


def write(folder: Path) -> None:
    torch.manual_seed(0)
    weights = {
        name: (torch.randn(5, 7) * 50).abs().floor().div(4).to(getattr(torch, name))
        for name in DTYPES
    }
    weights |= {
        "10": torch.tensor(-(2**62) - 1),
        "9": torch.empty(0, 3),
        "__proto__": torch.tensor([1e-3, -2.5], dtype=torch.bfloat16),
        "\uff5e": torch.tensor([0.1]),
        "\U0001f600": torch.tensor([0.2]),
    }
    save_file(weights, folder / "whole.safetensors", {"step": "12"})
    (folder / "shards").mkdir()
    save_torch_state_dict(weights, folder / "shards", max_shard_size=300)
    # Every pattern of 16 bits, so NaNs and subnormals too.
    bits = torch.arange(2**16).to(torch.int16)
    halves = {name: bits.clone().view(getattr(torch, name)) for name in ("float16", "bfloat16")}
    save_file(halves, folder / "halves.safetensors")
    save_file({"w": torch.ones(2).to(torch.float8_e4m3fn)}, folder / "float8.safetensors")
    torch.save(weights, folder / "zipped.bin")
    torch.save(weights, folder / "pickled.bin", _use_new_zipfile_serialization=False)
    print(json.dumps({name: described(tensor) for name, tensor in weights.items()}))


def read(path: str) -> dict[str, object]:
    with safe_open(path, "pt") as file:
        return {name: described(file.get_tensor(name)) for name in file.keys()}


def described(tensor: torch.Tensor) -> list[object]:
    """Its dtype, shape and elements. Integers are text, so none is rounded."""
    values = tensor.flatten()
    elements = (
        values.tolist() if values.is_floating_point() else [*map(str, values.long().tolist())]
    )
    return [str(tensor.dtype).removeprefix("torch."), tensor.shape, elements]


if sys.argv[1] == "write":
    write(Path(sys.argv[2]))
else:
    print(json.dumps([read(path) for path in sys.argv[2:]]))
