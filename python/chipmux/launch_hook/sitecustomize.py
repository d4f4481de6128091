"""Keeps JAX, Ray, torch_xla and TorchTPU on the chips that their job has leased.

chipmux puts this folder on a TPU job's PYTHONPATH, and says in CHIPMUX_TPU_LAUNCH what to do about
each framework (see src/vendors/tpu/launch-hook.ts). Every Python program in the job runs this file,
so it does nothing more until one of them is imported.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # Importing typing would slow every interpreter's start.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

SETTINGS_VARIABLE = "CHIPMUX_TPU_LAUNCH"
#: In a Ray worker and its children, the key of its chips in the settings for Ray.
WORKER_VARIABLE = "CHIPMUX_TPU_RAY_WORKER"


def read_settings() -> Any:
    import json

    return json.loads(os.environ.get(SETTINGS_VARIABLE, "{}"))


class Launcher:
    """What chipmux worked out for one of torch's launchers."""

    def __init__(self, framework: str) -> None:
        self.framework = framework
        self._settings = read_settings()

    @property
    def own(self) -> Any:
        """Looked up each time, since Ray may narrow a worker after the import."""
        worker = self._settings["ray"]["workers"].get(os.environ.get(WORKER_VARIABLE), {})
        return worker.get(self.framework, self._settings[self.framework])

    def size(self) -> int:
        if "refusal" in self.own:
            raise RuntimeError(f"chipmux: {self.own['refusal']}")
        return len(self.own["ranks"])

    def enter_rank(self, rank: int, processes: int) -> None:
        # Ray workers may also be the ranks of one job on the whole lease.
        whole = self._settings[self.framework]["ranks"]
        if processes == 1:
            os.environ.update(self.own["alone"])
        elif rank < processes == len(whole):
            os.environ.update(whole[rank])
        elif rank < processes == self.size():
            os.environ.update(self.own["ranks"][rank])
        else:
            raise RuntimeError(
                f"chipmux: this lease takes {self.size()} {self.framework} processes, "
                f"not {max(processes, rank + 1)}. Change --chips or the number of processes."
            )


def adapt_jax(cluster: Any) -> None:
    look_up = cluster.get_tpu_env_value

    def get_tpu_env_value(key: str) -> Any:
        return os.environ.get(key) if key.startswith("MEGASCALE_") else look_up(key)

    cluster.get_tpu_env_value = get_tpu_env_value


def adapt_ray(tpu: Any) -> None:
    settings, manager = read_settings()["ray"], tpu.TPUAcceleratorManager
    list_chips = manager.get_current_process_visible_accelerator_ids
    narrow = manager.set_current_process_visible_accelerator_ids

    def list_in_wiring_order() -> Any:
        # Ray hands out neighbours in this list, and libtpu's numbers say nothing about the wiring.
        chips, order = list_chips(), settings["wiringOrder"]
        return sorted(chips, key=order.index) if chips and set(chips) <= set(order) else chips

    def narrow_fully(visible_tpu_chips: list[str]) -> None:
        narrow(visible_tpu_chips)
        # Ray leaves it unset for a worker that has every chip in sight.
        chips = os.environ.get("TPU_VISIBLE_CHIPS", ",".join(settings["wiringOrder"]))
        if not chips:
            return
        key = ",".join(sorted(chips.split(","), key=int))
        if key not in settings["workers"]:
            raise RuntimeError(
                f"chipmux: Ray gave this worker chips {key}, which are not wired as one block of "
                "the lease. Have every worker ask for the same number of chips."
            )
        os.environ.update({**settings["workers"][key]["variables"], WORKER_VARIABLE: key})

    manager.get_current_process_visible_accelerator_ids = staticmethod(list_in_wiring_order)
    manager.set_current_process_visible_accelerator_ids = staticmethod(narrow_fully)


def adapt_torch_xla(tpu: Any) -> None:
    launcher = Launcher("torch_xla")

    def configure_topology(local_rank: int, local_world_size: int, base_port: int = 0) -> None:
        launcher.enter_rank(local_rank, local_world_size)

    tpu.num_local_processes = launcher.size
    tpu.configure_topology = configure_topology
    tpu.configure_one_chip_topology = lambda: launcher.enter_rank(0, 1)


def adapt_torch_tpu(hardware: Any) -> None:
    launcher = Launcher("torch_tpu")
    scan_pci = hardware._scan_pci_tpus

    def scan_lease() -> tuple[int, dict[int, str]]:
        # TorchTPU's own topologies, by number of devices, lack some leases, such as a pair of v6e.
        leased = {launcher.size(): launcher.own["ranks"][0]["TORCH_TPU_TOPOLOGY"]}
        return launcher.size(), {**leased, **(scan_pci()[1] or {})}

    hardware._scan_pci_tpus = scan_lease

    def enter_rank(rank: str) -> None:
        processes = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("WORLD_SIZE")
        launcher.enter_rank(int(rank), int(processes or launcher.size()))

    os.environ.update(launcher.own["alone"])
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
    "jax._src.clusters.cloud_tpu_cluster": adapt_jax,
    "ray._private.accelerators.tpu": adapt_ray,
    "torch_xla._internal.tpu": adapt_torch_xla,
    "torch_tpu._internal.utils.hardware": adapt_torch_tpu,
}


class AdaptingFinder:
    """Finds the modules in ADAPTERS as usual, and adapts each as soon as it has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name not in ADAPTERS or name.partition(".")[0] not in read_settings():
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
if __name__ == "sitecustomize":
    run_shadowed_sitecustomize()
