"""The whole agent, on real services, doing what a manager would ask of it."""

import asyncio
import os
import platform
import uuid
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import tomllib
from ai.backend.agent import server
from ai.backend.agent.config.unified import AgentUnifiedConfig
from ai.backend.agent.types import KernelOwnershipData
from ai.backend.common.docker import ImageRef
from ai.backend.common.types import ClusterMode, SessionTypes

LOOPBACK = "127.0.0.1"
SESSION = uuid.UUID(int=1)
KERNEL = uuid.UUID(int=2)
CONFIG = tomllib.loads(Path(__file__).with_name("agent.toml").read_text())


class Driver:
    async def pid(self) -> int:
        return os.getpid()

    async def start(self) -> Any:
        config = AgentUnifiedConfig.model_validate(CONFIG)
        await server.prepare_krunner_volumes(config)
        self.services = AsyncExitStack()
        etcd = await self.services.enter_async_context(server.etcd_ctx(config))
        self.server = await server.AgentRPCServer.new(etcd, config, skip_detect_manager=True)
        await self.services.enter_async_context(self.server)
        self.agent = self.server.runtime.get_agent(None)
        return {str(name): int(amount) for name, amount in self.agent.slots.items()}

    async def stop(self) -> None:
        await self.services.aclose()

    async def allocated(self) -> list[str]:
        return [
            f"{key}:{id}"
            for key, ctx in self.agent.computers.items()
            if key not in ("cpu", "mem")
            for shares in ctx.alloc_map.allocations.values()
            for id, share in shares.items()
            if share
        ]

    async def create(self, image: str, slots: Any) -> Any:
        labels = {"ai.backend.base-distro": "ubuntu22.04", "ai.backend.features": "uid-match"}
        config = {
            "image": {"canonical": image, "digest": "", "labels": labels},
            "session_type": SessionTypes.INTERACTIVE,
            "cluster_role": "main",
            "cluster_hostname": "main1",
            "network_id": "host",
            "resource_slots": {"cpu": "1", "mem": str(2**30), **slots},
            "resource_opts": {},
            "environ": {},
            "mounts": [],
            "supplementary_gids": [],
            "allocated_host_ports": [],
            "scaling_group": "default",
            "agent_addr": f"tcp://{LOOPBACK}:6001",
            **dict.fromkeys(["uid", "main_gid", "internal_data", "bootstrap_script"]),
        }
        cluster = {
            "mode": ClusterMode.SINGLE_NODE,
            "size": 1,
            "replicas": {"main": 1},
            "network_config": {"mode": "host"},
            "ssh_keypair": None,
        }
        reference = ImageRef(image, None, "latest", "localhost", platform.machine(), is_local=True)
        owner = KernelOwnershipData(KERNEL, SESSION, self.agent.id)
        created = await self.agent.create_kernel(owner, reference, config, cluster)
        return created["attached_devices"]

    async def execute(self, script: str) -> str:
        """Runs it as a user's batch code runs, and returns what it has printed.

        That goes through a file, since under load the agent drops some of a kernel's console.
        """
        options = {"exec": f"({script}) >partial; mv partial printed"}
        await self.agent.execute(
            SESSION, KERNEL, "run", "batch", "", opts=options, api_version=3, flush_timeout=1
        )
        printed = self.agent.local_config.container.scratch_root / str(KERNEL) / "work/printed"
        async with asyncio.timeout(60):
            while not printed.exists():
                await asyncio.sleep(0.1)
        return printed.read_text()

    async def measure(self) -> Any:
        """The names of the metrics that the agent holds for the host and for the kernel."""
        await self.server.runtime.collect_node_stats()
        await self.agent.collect_container_stat()
        stats = self.agent.stat_ctx
        return {"node": [*stats.node_metrics], "kernel": [*stats.kernel_metrics.get(KERNEL, {})]}

    async def destroy(self) -> None:
        done = asyncio.get_running_loop().create_future()
        event, reason = (
            server.LifecycleEvent.DESTROY,
            server.KernelLifecycleEventReason.USER_REQUESTED,
        )
        await self.agent.inject_container_lifecycle_event(
            KERNEL, SESSION, event, reason, done_future=done
        )
        await done
