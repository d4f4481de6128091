"""The agent's plugin contract, answered from chipmux's JSON."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ai.backend.agent.resources import AbstractComputeDevice, AbstractComputePlugin
from ai.backend.common.types import BinarySize, SlotTypes

from . import measures, settings
from .alloc_map import LeasedAllocMap
from .client import ChipmuxError, Client, Json
from .containers import Containers, docker_arguments, warn_of_unmet
from .leases import Devices, Leases
from .monitor import Monitor
from .reconciler import Reconciler
from .slot import Allocation, Slot, in_order, index_of


class DevicePlugin(AbstractComputePlugin):
    """A disabled plugin stays loaded, with no slot and no device, so that it can report why."""

    key: str
    title: str
    unit: str
    config_watch_enabled = False
    exclusive_slot_types: set[str] = set()

    async def init(self, context: Any = None) -> None:
        self.slot_types: list[tuple[Any, Any]] = []
        self._slot = Slot(self.key)
        self._version = version("chipmux")
        self._containers = Containers(self._slot)
        self._monitor = Monitor(self.key)
        self._reconciler: Reconciler | None = None
        self._groups: set[int] = set()
        try:
            await self._enable()
        except (ChipmuxError, settings.Unsupported) as error:
            self._monitor.disable(str(error))

    async def _enable(self) -> None:
        self._client = Client(settings.timeout_seconds(self.plugin_config))
        listing = await self._client.ask("ls", "--kind", self.key)
        masked = settings.masked_devices(self._slot, self.plugin_config, listing["devices"])
        devices = [device for device in listing["devices"] if device["id"] not in masked]
        if not devices:
            reason = "every device is masked" if masked else "this host has no such device"
            self._monitor.disable("; ".join([reason, *listing["warnings"]]), expected=True)
            return
        settings.check_agent(self._slot, self.local_config)
        self._host_address = settings.host_address(self.local_config)

        if usable := [device["id"] for device in devices if device["state"] != "unusable"]:
            needs = await self._container_needs(frozenset(usable[:1]))
            warn_of_unmet(self.key, needs, self._host_address)
        leases = Leases(self._client, self.key, settings.lease_note(self.local_config))
        await asyncio.to_thread(leases.refresh)
        self._reconciler = Reconciler(self._slot, leases, masked)
        self._monitor.enable(self._client, devices)
        self.slot_types = [(self._slot.name, SlotTypes.COUNT)]

    async def cleanup(self) -> None:
        if self._reconciler:
            await self._reconciler.stop()

    async def update_plugin_config(self, plugin_config: Mapping[str, Any]) -> None:
        """The agent fixes its devices at start, so settings wait for a restart."""

    def get_version(self) -> str:
        return self._version

    def get_metadata(self) -> Json:
        return {
            "slot_name": str(self._slot.name),
            "description": self.title,
            "human_readable_name": self.title,
            "display_unit": self.unit,
            "number_format": {"binary": False, "round_length": 0},
            "display_icon": self.key,
        }

    async def extra_info(self) -> Mapping[str, str]:
        return self._monitor.summary()

    async def get_node_hwinfo(self) -> Json:
        return await self._monitor.health()

    async def list_devices(self) -> list[AbstractComputeDevice]:
        return [
            AbstractComputeDevice(
                device_id=index_of(device["id"]),
                hw_location=device.get("pci", device["id"]),
                memory_size=device.get("memoryTotalBytes", 0),
                processing_units=1,
                numa_node=device.get("numaNode"),
                device_name=self.key,
            )
            for device in self._monitor.devices.values()
        ]

    async def available_slots(self) -> Mapping[Any, Decimal]:
        """Leaves out what local jobs have, so that the manager schedules around them."""
        if not self._reconciler:
            return {}
        devices = await self._monitor.look()
        free = frozenset(device["id"] for device in devices if device["state"] == "free")
        available = self._reconciler.capacity(free).intersection(self._monitor.devices)
        return {self._slot.name: Decimal(len(available))}

    async def create_alloc_map(self) -> LeasedAllocMap:
        alloc_map = LeasedAllocMap(self._slot, self._monitor.devices, self._take)
        if self._reconciler:
            self._reconciler.maps.append(alloc_map)
        return alloc_map

    def _take(self, count: int) -> Devices:
        # This blocks the event loop, so it must not wait for a chipmux that is known to hang.
        if self._monitor.problem or not self._reconciler:
            raise ChipmuxError(f"the plugin is disabled: {self._monitor.problem}")
        return self._reconciler.take(count)

    async def restore_from_container(self, container: Any, alloc_map: LeasedAllocMap) -> None:
        if self._reconciler:
            devices = await self._containers.read(container.id, container.backend_obj)
            alloc_map.apply_allocation(self._slot.allocation_of(devices))

    async def generate_docker_args(self, docker: Any, device_alloc: Allocation) -> Json:
        devices = self._slot.devices_in(device_alloc)
        if not devices:
            return {}
        return docker_arguments(await self._container_needs(devices), self._host_address)

    async def _container_needs(self, devices: Devices) -> Json:
        needs = await self._client.ask("container-args", "--devices", ",".join(in_order(devices)))
        self._groups.update(needs["groups"])
        return needs

    def get_additional_gids(self) -> list[int]:
        return sorted(self._groups)

    async def generate_mounts(self, source_path: Path, device_alloc: Allocation) -> list[Any]:
        """These would all be read-only, so mounts go in the Docker arguments."""
        return []

    async def get_hooks(self, distro: str, arch: str) -> list[Path]:
        return []

    async def get_docker_networks(self, device_alloc: Allocation) -> list[str]:
        # No other call comes once a container has started.
        for alloc_map in self._reconciler.maps if self._reconciler else []:
            alloc_map.container_started(device_alloc)
        return []

    async def generate_resource_data(self, device_alloc: Allocation) -> Mapping[str, str]:
        devices = in_order(self._slot.devices_in(device_alloc))
        pairs = ",".join(f"{inside}:{index_of(id)}" for inside, id in enumerate(devices))
        return {f"{self.key.upper()}_GLOBAL_DEVICE_IDS": pairs} if devices else {}

    async def get_attached_devices(self, device_alloc: Allocation) -> list[Json]:
        attached = self._slot.devices_in(device_alloc)
        return [
            {
                "device_id": index_of(id),
                "model_name": device["model"],
                "data": {"mem": BinarySize(device.get("memoryTotalBytes", 0))},
            }
            for id, device in self._monitor.devices.items()
            if id in attached
        ]

    async def gather_node_measures(self, ctx: Any) -> list[Any]:
        # The first of these calls comes straight after the restoring of kernels at start.
        if self._reconciler:
            self._reconciler.agent_has_started()
        return measures.node_measures(self.key, await self._monitor.look())

    async def gather_container_measures(self, ctx: Any, container_ids: Sequence[str]) -> list[Any]:
        if not (self._reconciler and self._reconciler.in_use()):
            return []
        containers = await self._containers.devices_of(container_ids)
        return measures.container_measures(self.key, await self._monitor.look(), containers)

    async def gather_process_measures(self, ctx: Any, pid_map: Mapping[int, str]) -> list[Any]:
        if not pid_map:
            return []
        return measures.process_measures(self.key, await self._monitor.look(), pid_map)
