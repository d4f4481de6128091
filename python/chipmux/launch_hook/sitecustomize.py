"""Keeps torch_xla's and TorchTPU's launchers on the chips that their job has leased.

chipmux puts this folder on PYTHONPATH when a job leases part of a TPU host, and gives each
rank's variables in CHIPMUX_TPU_LAUNCH (see src/vendors/tpu/launchers.ts). Every Python program
in the job runs this file, so it does nothing more until one of the two frameworks is imported.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # Importing typing would slow every interpreter's start.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

PLAN_VARIABLE = "CHIPMUX_TPU_LAUNCH"


class Plan:
    """What chipmux worked out for one framework."""

    def __init__(self, framework: str) -> None:
        import json

        plan = json.loads(os.environ[PLAN_VARIABLE])[framework]
        self.framework = framework
        self.alone: dict[str, str] = plan["alone"]
        self.ranks: list[dict[str, str]] = plan["ranks"]
        self._refusal: str | None = plan.get("refusal")

    def size(self) -> int:
        if self._refusal:
            raise RuntimeError(f"chipmux: {self._refusal}")
        return len(self.ranks)

    def enter_rank(self, rank: int, processes: int) -> None:
        if processes == 1:
            os.environ.update(self.alone)
        elif processes == self.size() and rank < processes:
            os.environ.update(self.ranks[rank])
        else:
            raise RuntimeError(
                f"chipmux: this lease takes {self.size()} {self.framework} processes, "
                f"not {max(processes, rank + 1)}. Change --chips or the number of processes."
            )


def adapt_torch_xla(tpu: Any) -> None:
    plan = Plan("torch_xla")

    def configure_topology(local_rank: int, local_world_size: int, base_port: int = 0) -> None:
        plan.enter_rank(local_rank, local_world_size)

    tpu.num_local_processes = plan.size
    tpu.configure_topology = configure_topology
    tpu.configure_one_chip_topology = lambda: plan.enter_rank(0, 1)


def adapt_torch_tpu(hardware: Any) -> None:
    plan = Plan("torch_tpu")
    scan_pci = hardware._scan_pci_tpus

    def scan_lease() -> tuple[int, dict[int, str]]:
        # TorchTPU's own topologies, by number of devices, lack some leases, such as a pair of v6e.
        leased = {plan.size(): plan.ranks[0]["TORCH_TPU_TOPOLOGY"]}
        return plan.size(), {**leased, **(scan_pci()[1] or {})}

    hardware._scan_pci_tpus = scan_lease

    def enter_rank(rank: str) -> None:
        processes = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("WORLD_SIZE")
        plan.enter_rank(int(rank), int(processes or plan.size()))

    os.environ.update(plan.alone)
    if "LOCAL_RANK" in os.environ:
        enter_rank(os.environ["LOCAL_RANK"])

    # Under torch.multiprocessing.spawn a worker learns its rank after this import, and tells
    # TorchTPU by assigning to os.environ, which ends in os.putenv.
    putenv = os.putenv

    def putenv_and_follow_rank(name: Any, value: Any) -> None:
        putenv(name, value)
        if os.fsdecode(name) == "LOCAL_RANK":
            enter_rank(os.fsdecode(value))

    os.putenv = putenv_and_follow_rank


ADAPTERS = {
    "torch_xla._internal.tpu": adapt_torch_xla,
    "torch_tpu._internal.utils.hardware": adapt_torch_tpu,
}


class AdaptingFinder:
    """Finds the modules in ADAPTERS as usual, and adapts each as soon as it has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name not in ADAPTERS or PLAN_VARIABLE not in os.environ:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None:
            loader: Any = spec.loader
            run_module = loader.exec_module

            def run_and_adapt(module: object) -> None:
                run_module(module)
                ADAPTERS[name](module)

            loader.exec_module = run_and_adapt
        return spec


def run_shadowed_sitecustomize() -> None:
    """Python runs only the first sitecustomize on its path, and the user may have one too."""
    here = os.path.dirname(os.path.abspath(__file__))
    elsewhere = [entry for entry in sys.path if os.path.abspath(entry) != here]
    spec = PathFinder.find_spec("sitecustomize", elsewhere)
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


sys.meta_path.insert(0, AdaptingFinder())
run_shadowed_sitecustomize()
