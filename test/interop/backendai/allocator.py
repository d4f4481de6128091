"""The agent's own loader, allocator, resource files and replay, with no service behind them."""

import abc
import asyncio
import os
import time
from collections.abc import AsyncIterator
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import attrs
from ai.backend.agent import resources, stats
from ai.backend.agent.affinity_map import AffinityMap
from ai.backend.agent.agent import AbstractAgent
from ai.backend.agent.config.unified import AgentUnifiedConfig
from ai.backend.agent.errors import ResourceError
from ai.backend.common.types import ResourceSlot, current_resource_slots

INTRINSIC = ("cpu", "mem")


class Etcd:
    def __init__(self, plugins: dict[str, Any]) -> None:
        self.plugins = plugins

    async def get_prefix(self, key: str) -> Any:
        return self.plugins.get(key.removeprefix("config/plugins/accelerator/").rstrip("/"), {})

    async def watch_prefix(self, *_: Any, **__: Any) -> AsyncIterator[None]:
        await asyncio.Event().wait()
        yield


def container_of(name: str) -> SimpleNamespace:
    mount = {"Target": "/home/config", "Source": str(Path(name).resolve())}
    return SimpleNamespace(id=name, backend_obj={"HostConfig": {"Mounts": [mount]}})


class Driver:
    def __init__(self) -> None:
        self.allocator: Any = None
        self.lock = asyncio.Lock()
        self.paused: dict[str, tuple[asyncio.Future[bool], asyncio.Task[Any]]] = {}

    async def pid(self) -> int:
        return os.getpid()

    async def setenv(self, **variables: str) -> None:
        os.environ.update(variables)

    async def discover_after(self, change: str) -> list[str]:
        exec(change, {"abc": abc, "stats": stats, "plugin": resources.AbstractComputePlugin})
        context = resources.ComputePluginContext
        return [name for name, _ in context.discover_plugins(context.plugin_group)]

    async def start(self, plugins: Any = None, agent: Any = None, resource: Any = None) -> Any:
        """Returns the slots that the agent would advertise."""
        await self.stop()
        resources.known_slot_types.clear()
        order = ["tpu", "ve", "mblt", *INTRINSIC]
        self.config = AgentUnifiedConfig.model_validate({
            "agent": {"backend": "docker", "id": "i-test", **(agent or {})},
            "container": {},
            "resource": {"reserved-cpu": 0, "allocation-order": order, **(resource or {})},
            "etcd": {"namespace": "test", "addr": {"host": "127.0.0.1", "port": 2379}},
        })  # fmt: skip
        self.allocator = await resources.ResourceAllocator.new(self.config, Etcd(plugins or {}))
        self.computers = self.allocator.get_computers("i-test")
        self.ours = {key: ctx for key, ctx in self.computers.items() if key not in INTRINSIC}
        return await self.slots()

    async def stop(self) -> None:
        if self.allocator:
            await self.allocator.__aexit__()

    async def slots(self) -> Any:
        slots = await self.allocator.get_updated_slots("i-test")
        return {str(name): int(amount) for name, amount in slots.items() if name not in INTRINSIC}

    async def describe(self) -> Any:
        return {
            key: {
                "devices": [vars(device) for device in ctx.devices],
                "slotTypes": ctx.instance.slot_types,
                "metadata": ctx.instance.get_metadata(),
                "version": ctx.instance.get_version(),
                "info": await ctx.instance.extra_info(),
                "health": await ctx.instance.get_node_hwinfo(),
                "groups": ctx.instance.get_additional_gids(),
            }
            for key, ctx in self.ours.items()
        }

    async def allocated(self) -> list[str]:
        return [
            f"{key}:{id}"
            for key, ctx in self.ours.items()
            for shares in ctx.alloc_map.allocations.values()
            for id, share in shares.items()
            if share
        ]

    async def create(self, name: str, slots: Any, pause: bool = False) -> Any:
        """The plugin's part in making a kernel. A pause comes before the container starts."""
        current_resource_slots.set(resources.known_slot_types)
        asked = ResourceSlot.from_json({"cpu": "0", "mem": str(2**20), **slots})
        spec = resources.KernelResourceSpec(asked.normalize_slots(ignore_unknown=True), {}, 0)
        prepared = asyncio.get_running_loop().create_future()
        proceed = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(self._create(name, spec, prepared, proceed))
        await asyncio.wait([task, prepared], return_when=asyncio.FIRST_COMPLETED)
        if task.done() and isinstance(task.exception(), ResourceError):
            return {"refusal": f"{type(task.exception()).__name__}: {task.exception()}"}
        self.paused[name] = (proceed, task)
        if not pause or task.done():
            await self.resume(name)
        return prepared.result()

    async def _create(self, name: str, spec: Any, prepared: Any, proceed: Any) -> None:
        devices = [device for ctx in self.computers.values() for device in ctx.devices]
        settings = self.config.resource
        async with self.lock:
            order, policy = settings.allocation_order, settings.affinity_policy
            resources.allocate(self.computers, spec, order, AffinityMap.build(devices), policy)
        result = {"devices": [], "attached": [], "docker": {}}
        text = spec.write_to_string()
        for view in spec.device_list:
            if view.device in self.ours:
                plugin, alloc = self.ours[view.device].instance, {view.slot: view.device_alloc}
                result["devices"] += [f"{view.device}:{id}" for id in view.device_alloc]
                result["docker"][view.device] = await plugin.generate_docker_args(None, alloc)
                result["attached"] += await plugin.get_attached_devices(alloc)
                pairs = await plugin.generate_resource_data(alloc)
                text += "".join(f"{key}={value}\n" for key, value in pairs.items())
        Path(name).mkdir(exist_ok=True)
        Path(name, "resource.txt").write_text(text)
        prepared.set_result({**result, "resourceFile": text})

        outcome = await proceed
        for key, alloc in spec.allocations.items():
            if outcome == "started":
                await self.computers[key].instance.get_docker_networks(alloc)
            elif outcome == "refused by the engine":
                self.computers[key].alloc_map.free(alloc)
        if outcome == "failed":
            await self.replay([])
        if outcome != "started":
            raise InterruptedError(outcome)

    async def resume(self, name: str, outcome: str = "started") -> None:
        proceed, task = self.paused.pop(name)
        proceed.set_result(outcome)
        try:
            await task
        except InterruptedError:
            pass

    async def replay(self, survivors: list[str], pause: bool = False) -> None:
        """What the agent does when a kernel has ended. A pause comes once the maps are empty."""
        cleared = asyncio.Event()
        proceed = asyncio.get_running_loop().create_future()

        async def enumerate_containers() -> list[Any]:
            return [(name, container_of(name)) for name in survivors]

        async def wait(*_: Any) -> None:
            cleared.set()
            await proceed

        slow = SimpleNamespace(instance=SimpleNamespace(restore_from_container=wait), alloc_map={})
        agent = SimpleNamespace(
            enumerate_containers=enumerate_containers,
            resource_lock=self.lock,
            computers={"slow": slow, **self.ours} if pause else self.ours,
        )
        task = asyncio.create_task(AbstractAgent.reconstruct_resource_usage(agent))
        self.paused["replay"] = (proceed, task)
        await (cleared.wait() if pause else self.resume("replay"))

    async def restore(self, name: str) -> None:
        """What the agent does at start for each container that it finds."""
        for ctx in self.ours.values():
            await ctx.instance.restore_from_container(container_of(name), ctx.alloc_map)

    async def measure(self, containers: Any = (), pids: Any = ()) -> Any:
        measures: dict[str, Any] = {"node": {}, "container": {}, "process": {}}
        for plugin in (ctx.instance for ctx in self.ours.values()):
            for level, found in {
                "node": await plugin.gather_node_measures(None),
                "container": await plugin.gather_container_measures(None, containers),
                "process": await plugin.gather_process_measures(None, dict.fromkeys(pids, "")),
            }.items():
                measures[level] |= {measure.key: attrs.asdict(measure) for measure in found}
        return measures

    async def time_allocation(self, kind: str, count: int, rounds: int) -> list[float]:
        alloc_map, times = self.ours[kind].alloc_map, []
        for _ in range(rounds):
            begin = time.perf_counter()
            allocation = alloc_map.allocate({f"{kind}.device": Decimal(count)})
            times.append((time.perf_counter() - begin) * 1000)
            alloc_map.free(allocation)
            await asyncio.sleep(0.6)  # For its lease to end.
        return times

    async def time_periodic(self, kind: str, container: str, rounds: int) -> Any:
        """For each periodic call and round, its duration and the event loop's longest stall."""
        plugin = self.ours[kind].instance
        calls = {
            "available_slots": plugin.available_slots,
            "extra_info": plugin.extra_info,
            "get_node_hwinfo": plugin.get_node_hwinfo,
            "gather_node_measures": lambda: plugin.gather_node_measures(None),
            "gather_container_measures": lambda: plugin.gather_container_measures(
                None, [container]
            ),
            "gather_process_measures": lambda: plugin.gather_process_measures(None, {1: container}),
        }
        return {name: [await timed(call) for _ in range(rounds)] for name, call in calls.items()}


async def timed(call: Any) -> dict[str, float]:
    begin = last = time.perf_counter()
    stall = 0.0
    task = asyncio.create_task(call())
    while not task.done():
        await asyncio.sleep(0.001)
        stall, last = max(stall, time.perf_counter() - last), time.perf_counter()
    task.result()
    return {"ms": (last - begin) * 1000, "stallMs": stall * 1000}
