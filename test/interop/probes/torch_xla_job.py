"""The usual torch_xla program, under its own launcher or torchrun."""

import os
import time
from pathlib import Path

import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_backend
from opened_nodes import keep_stderr_apart

keep_stderr_apart()
start_runtime = xm.get_xla_supported_devices


def start_runtime_together() -> list[str]:
    """On a TPU the workers wait for each other. Here one fails at once, and would be reused."""
    Path(f"/tmp/worker-{os.getpid()}").touch()
    while len(list(Path("/tmp").glob("worker-*"))) < int(os.environ["PJRT_LOCAL_PROCESS_COUNT"]):
        time.sleep(0.1)
    return start_runtime()


xm.get_xla_supported_devices = start_runtime_together


def work(_index: int) -> None:
    if dist.is_torchelastic_launched():
        dist.init_process_group("xla", init_method="xla://")


if __name__ == "__main__":
    torch_xla.launch(work, debug_single_process="ALONE" in os.environ)
