"""The agents of some hosts, driven together. src/slice/protocol.ts defines their messages."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from . import link
from .errors import SliceError
from .slices import Host, draining_nodes

ray.cloudpickle.register_pickle_by_value(link)

#: For a worker process to start, or the runtime to arrive and be unpacked.
START_SECONDS = 120
#: Beyond the grace period, for an agent to kill what is left and let go.
CLOSE_SECONDS = 10


class HostLost(SliceError):
    def __init__(self, host: Host, what: str) -> None:
        super().__init__("HOST_LOST", f"{host} {what}", "See `chipmux slice ls`.")
        self.host = host


class Agents:
    def __init__(
        self,
        plan: Any,
        hosts: list[Host],
        strategy: Callable[[int], Any],
        read_upload: Callable[[str], bytes],
        emit: Callable[[dict[str, Any]], None],
    ) -> None:
        self.plan, self.hosts, self.emit = plan, hosts, emit
        #: The first host to be lost or preempted. It explains whatever else has gone wrong.
        self.loss: HostLost | None = None
        #: Each message with its host's index, less output, which goes straight to `emit`.
        self.messages: asyncio.Queue[tuple[int, Any]] = asyncio.Queue()
        self._read_upload = read_upload
        self._uploads: dict[str, Any] = {}
        self._started: set[int] = set()
        self._closing = False
        actor = ray.remote(num_cpus=0)(link.Link)
        self._actors = [
            actor.options(scheduling_strategy=strategy(index)).remote()
            for index in range(len(hosts))
        ]
        self._listeners = [asyncio.create_task(self._listen(index)) for index in range(len(hosts))]
        self._drain_watcher = asyncio.create_task(self._watch_for_drains())

    def send(self, index: int, message: dict[str, Any]) -> None:
        self._actors[index].send.remote(json.dumps(message).encode() + b"\n")

    def broadcast(self, message: dict[str, Any]) -> None:
        for index in self._started:
            self.send(index, message)

    async def close(self, ending: dict[str, Any] | None = None) -> None:
        """Returns once every host that still answers has ended its ranks and its lease."""
        self._closing = True
        self._drain_watcher.cancel()
        self.broadcast({"type": "close", **({"ending": ending} if ending else {})})
        leaving = [self._listeners[index] for index in self._started]
        patience = self.plan["graceMs"] / 1000 + CLOSE_SECONDS + self.plan["hostTimeoutMs"] / 1000
        try:
            if leaving:
                await asyncio.wait(leaving, timeout=patience)
        finally:
            for listener, actor in zip(self._listeners, self._actors):
                listener.cancel()
                ray.kill(actor)

    async def _listen(self, index: int) -> None:
        seconds = START_SECONDS
        try:
            await self._start_agent(index)
            self._started.add(index)
            self.messages.put_nowait((index, {"type": "started"}))
            if self._closing:
                return
            seconds = self.plan["hostTimeoutMs"] / 1000
            reason = await self._relay(index, seconds)
            if not self._closing:
                self._lose(index, f"was lost: {reason}")
        except asyncio.TimeoutError:
            self._lose(index, f"was lost: it has not answered for {seconds:g}s")
        except RayTaskError as error:
            message = f"chipmux cannot start there: {error.cause}"
            fix = "Hosts need tar, room in ~/.cache, and the architecture of this machine."
            failure = {"code": "CLUSTER_FAILED", "message": message, "fix": fix}
            self.messages.put_nowait((index, {"type": "failed", "error": failure}))
        except RayError as error:
            preempted = isinstance(error, RayActorError) and error.preempted
            self._lose(index, "was preempted" if preempted else "was lost: Ray has stopped there")
        finally:
            self._started.discard(index)

    async def _start_agent(self, index: int) -> None:
        actor, folder = self._actors[index], self.plan.get("folder")
        names = self.plan["runtime"]["hash"], [folder["hash"]] if folder else []
        while missing := await asyncio.wait_for(actor.start.remote(*names), START_SECONDS):
            for name in missing:
                if name not in self._uploads:
                    self._uploads[name] = ray.put(self._read_upload(name))
                await asyncio.wait_for(actor.store.remote(name, self._uploads[name]), START_SECONDS)

    async def _relay(self, index: int, seconds: float) -> str:
        pending = bytearray()
        while True:
            data = await asyncio.wait_for(self._actors[index].read.remote(), seconds)
            if isinstance(data, str):
                return data
            pending += data
            if b"\n" not in data:
                continue
            *lines, pending = pending.split(b"\n")
            for message in map(json.loads, lines):
                if message["type"] in ("output", "note"):
                    self.emit(message)
                elif message["type"] == "preempted":
                    self._give_notice(index)
                else:
                    self.messages.put_nowait((index, message))

    async def _watch_for_drains(self) -> None:
        while True:
            await asyncio.sleep(1)
            draining = await asyncio.to_thread(draining_nodes)
            for index, host in enumerate(self.hosts):
                if host.node_id in draining:
                    return self._give_notice(index)

    def _give_notice(self, index: int) -> None:
        if not self.loss:
            self.loss = HostLost(self.hosts[index], "was preempted")
            self.messages.put_nowait((index, {"type": "preempted"}))

    def _lose(self, index: int, what: str) -> None:
        loss = HostLost(self.hosts[index], what)
        self.loss = self.loss or loss
        self.messages.put_nowait((index, {"type": "lost", "error": loss.describe()}))
