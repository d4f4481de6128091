"""Has one framework compute a value and read it back, and prints where it says that it ran."""

from __future__ import annotations

import gzip
import json
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

Report = dict[str, Any]

NUMBERS = [1.0, 2.0, 3.0, 4.0]


def chipmux_probe(numbers: Any) -> Any:
    return (numbers * numbers).sum()


def jax() -> Report:
    jax = import_module("jax")
    numbers = jax.numpy.asarray(NUMBERS)
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            result = jax.jit(chipmux_probe)(numbers).block_until_ready()
        planes = [
            plane
            for trace in Path(folder).rglob("*.trace.json.gz")
            for plane in planes_that_ran(trace)
        ]
    (device,) = result.devices()
    return {"value": float(result), "platform": device.platform, "planes": planes}


def planes_that_ran(trace: Path) -> list[str]:
    """A device lists the program by name, and the CPU lists each of its operations."""
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    names = {
        event["pid"]: event["args"]["name"]
        for event in events
        if event.get("name") == "process_name"
    }
    return [
        names.get(event["pid"], "")
        for event in events
        if "jit_chipmux_probe" in event.get("args", {}).get("hlo_module", event.get("name", ""))
    ]


def torch_on(device: Any) -> Report:
    result = chipmux_probe(import_module("torch").tensor(NUMBERS).to(device))
    return {"value": result.item(), "platform": result.device.type}


def torch_xla() -> Report:
    model = import_module("torch_xla.core.xla_model")
    device = model.xla_device()
    report = torch_on(device)
    # Every device is called xla:0, and the runtime's device_type() only repeats PJRT_DEVICE.
    return {**report, "platform": model.xla_device_hw(device)}


def torch_tpu() -> Report:
    import_module("torch")
    import_module("torch_tpu")
    return torch_on("tpu")


def torch_ve() -> Report:
    import_module("veda.pytorch")
    return torch_on("ve")


def torch_cuda() -> Report:
    return torch_on("cuda")


def torch_cpu() -> Report:
    return torch_on("cpu")


def qbruntime() -> Report:
    """It computes only with a compiled model, so opening the device has to do."""
    import_module("qbruntime").Accelerator(0)
    return {"platform": "npu"}


if __name__ == "__main__":
    print("\nchipmux:" + json.dumps(globals()[sys.argv[1]]()), flush=True)
