"""The Ray job behind `slice run`, `slice doctor` and the library. It stays on the head."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import signal
from typing import Any, BinaryIO

from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .agents import Agents
from .attempt import Attempt
from .errors import SliceError
from .link import cache_path, store_upload
from .mailbox import Mailbox
from .race import race
from .run import Run
from .slices import live_hosts

#: How long a client that is needed may stay silent, as when its connection has dropped.
CLIENT_SECONDS = 300


class Driver(Run):
    def __init__(self, plan: Any) -> None:
        self.mailbox = Mailbox(plan["id"])
        super().__init__(plan, self.mailbox.emit)
        #: Kept open, since other runs may push them out of the cache before a retry needs them.
        self.uploads: dict[str, BinaryIO] = {}

    def read_upload(self, name: str) -> bytes:
        self.uploads[name].seek(0)
        return self.uploads[name].read()

    async def from_client(self, name: str, slowest_seconds: float) -> bytes:
        try:
            return await asyncio.wait_for(
                self.mailbox.receive(name, slowest_seconds), CLIENT_SECONDS
            )
        except asyncio.TimeoutError:
            message = f"the client has been silent for {CLIENT_SECONDS}s"
            raise SliceError("ABORTED", message, "Nothing is reserved any more.") from None

    async def collect_uploads(self) -> None:
        for upload in filter(None, [self.plan["runtime"], self.plan.get("folder")]):
            name = upload["hash"]
            if not cache_path("uploads", name).exists():
                self.emit({"type": "need", "hash": name})
                count = int(await self.from_client(name, 0.05))
                parts = [await self.from_client(f"{name}_{part}", 0.05) for part in range(count)]
                store_upload(name, b"".join(parts))
            self.uploads[name] = cache_path("uploads", name).open("rb")
        self.emit({"type": "accepted"})

    async def work_in(self, attempt: Attempt) -> None:
        await attempt.prepare()
        if "task" not in self.plan:
            await self.serve_calls(attempt)
        elif failure := await attempt.perform(self.plan["task"], self.emit):
            raise failure

    async def serve_calls(self, attempt: Attempt) -> None:
        for number in itertools.count(1):
            call = asyncio.create_task(self.mailbox.receive(f"call_{number}", 0.02))
            # Between calls, a host speaks only if it has failed, or is lost or preempted.
            await race(call, attempt.receive())
            if attempt.agents.loss:
                raise attempt.agents.loss
            failure = await attempt.perform(json.loads(call.result()), self.emit)
            self.emit({"type": "done", **({"failure": failure.describe()} if failure else {})})

    async def examine_hosts(self) -> None:
        """Reserves nothing, so that it also reaches slices that are broken or in use."""
        hosts = live_hosts(self.plan.get("shape"))

        def on_node(index: int) -> Any:
            return NodeAffinitySchedulingStrategy(hosts[index].node_id, soft=False)

        agents = Agents(self.plan, hosts, on_node, self.read_upload, self.emit)
        silent = set(range(len(hosts)))
        try:
            while silent:
                index, message = await agents.messages.get()
                host = hosts[index]
                if message["type"] == "started":
                    addresses = [peer.address for peer in hosts if peer.slice == host.slice]
                    place = {"worker": host.worker, "addresses": addresses}
                    agents.send(index, {"type": "examine", "plan": self.plan, "place": place})
                elif index in silent and message["type"] != "preempted":
                    silent.remove(index)
                    self.emit({**message, "type": "examined", "host": host.describe()})
        finally:
            await agents.close()

    async def work(self) -> None:
        await self.collect_uploads()
        await (self.examine_hosts() if "doctor" in self.plan else self.run_with_retries())

    async def until_stopped(self) -> None:
        await self.mailbox.receive("stop", 0.1, soon=False)
        raise SliceError("ABORTED", "the run was stopped", "Nothing is left running.")

    async def while_client_lives(self) -> None:
        while True:
            await self.from_client("alive", 1)

    async def run(self) -> int:
        work = asyncio.create_task(self.work())
        # This is how `ray job stop` asks.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, work.cancel)
        endings = [self.until_stopped()]
        # A run with no task has no end of its own.
        if "task" not in self.plan:
            endings.append(self.while_client_lives())
        try:
            await race(work, *endings)
        except SliceError as error:
            self.emit({"type": "ended", "error": error.describe()})
            return int(error.code != "ABORTED")
        self.emit({"type": "ended"})
        return 0


def main(plan: Any) -> int:
    with contextlib.suppress(asyncio.CancelledError):
        return asyncio.run(Driver(plan).run())
    return 0
