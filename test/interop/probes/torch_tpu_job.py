"""The usual TorchTPU program: by itself, under torchrun, or spawning its own workers."""

import os
import sys

import torch
from opened_nodes import keep_stderr_apart

keep_stderr_apart()


def compute() -> None:
    torch.ones(2, device="tpu").cpu()


def worker(rank: int, size: int) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
    os.environ.update(MASTER_ADDR="localhost")
    compute()


if __name__ == "__main__":
    if sys.argv[1:] == ["spawn"]:
        count = torch.accelerator.device_count()
        torch.tpu.distributed.set_tpu_launch_env()
        # Not torch's own spawn, which ends the other workers as soon as the first has failed.
        context = torch.multiprocessing.get_context("spawn")
        workers = [context.Process(target=worker, args=(rank, count)) for rank in range(count)]
        for process in workers:
            process.start()
        for process in workers:
            process.join()
    else:
        compute()
