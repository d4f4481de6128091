"""What a kernel's container is given, and what an existing one was given."""

from __future__ import annotations

import os
import resource
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ai.backend.agent.docker.resources import get_resource_spec_from_container
from aiodocker import Docker, DockerError

from . import log
from .client import Json
from .leases import Devices
from .slot import Slot


def memlock_limit() -> int:
    """The most that the agent may pass on. An engine that it does not outrank would refuse more."""
    return resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]


def warn_of_unmet(kind: str, needs: Json, host_address: str) -> None:
    """For what only the operator can give a kernel."""
    if needs["locksMemory"] and memlock_limit() != resource.RLIM_INFINITY:
        message = "chipmux %s: kernels may lock only %d KiB; give the agent LimitMEMLOCK=infinity"
        log.warning(message, kind, memlock_limit() // 1024)
    if host_address.startswith(("127.", "0.0.0.0", "localhost", "[::")):
        for name in needs["hostPorts"].keys() - os.environ.keys():
            message = "chipmux %s: kernels cannot reach this host at %s; give the agent %s"
            log.warning(message, kind, host_address, f"{name}=ADDRESS:{needs['hostPorts'][name]}")


def docker_arguments(needs: Json, host_address: str) -> Json:
    """Turns the answer of `chipmux container-args` into part of the engine's create request."""
    memlock = {"Name": "memlock", "Soft": memlock_limit(), "Hard": memlock_limit()}
    # A kernel has a network of its own, where `localhost` is not the host.
    services = {
        name: os.environ.get(name) or f"{host_address}:{port}"
        for name, port in needs["hostPorts"].items()
    }
    return {
        "Env": [f"{name}={value}" for name, value in (needs["env"] | services).items()],
        "HostConfig": {
            "Devices": [
                {
                    "PathOnHost": node["hostPath"],
                    "PathInContainer": node["containerPath"],
                    "CgroupPermissions": "rw",
                }
                for node in needs["nodes"]
            ],
            "Mounts": [
                {
                    "Type": "bind",
                    "Source": mount["hostPath"],
                    "Target": mount["containerPath"],
                    "ReadOnly": mount["readOnly"],
                }
                for mount in needs["mounts"]
            ],
            "Ulimits": [memlock] if needs["locksMemory"] else [],
            "GroupAdd": [str(group) for group in needs["groups"]],
        },
    }


class Containers:
    """Reads each container's devices from the resource file that the agent has mounted in it."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._known: dict[str, Devices] = {}

    async def read(self, id: str, details: Any) -> Devices:
        spec = await get_resource_spec_from_container(details)
        allocation = spec.allocations.get(self._slot.kind, {}) if spec else {}
        self._known[id] = self._slot.devices_in(allocation)
        return self._known[id]

    async def devices_of(self, ids: Sequence[str]) -> dict[str, Devices]:
        if unknown := [id for id in ids if id not in self._known]:
            async with Docker() as docker:
                for id in unknown:
                    with suppress(DockerError, FileNotFoundError):  # It has just been removed.
                        await self.read(id, await docker.containers.get(id))
        self._known = {id: self._known[id] for id in ids if id in self._known}
        return dict(self._known)
