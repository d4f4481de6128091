"""The Ray job behind `slice run`, `slice doctor` and the library. It stays on the head."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import math
import signal
import time
from collections import Counter
from typing import Any, BinaryIO

from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .agents import Agents, HostLost
from .attempt import Attempt, HostRefused
from .errors import SliceError
from .link import cache_path, store_upload
from .mailbox import Mailbox
from .reservation import Reservation, reserve
from .slices import live_hosts

#: Ray goes on listing a dead node for a quarter of a minute, and a preempted one for longer.
SHUN_LOST_SECONDS = 60
SHUN_BUSY_SECONDS = 10
REPLACEMENT_SECONDS = 600
SLOWEST_BACKOFF_SECONDS = 300
#: How long a client that is needed may stay silent, as when its connection has dropped.
CLIENT_SECONDS = 300


class Driver:
    def __init__(self, plan: Any) -> None:
        self.plan = plan
        self.mailbox = Mailbox(plan["id"])
        self.emit = self.mailbox.emit
        #: Kept open, since other runs may push them out of the cache before a retry needs them.
        self.uploads: dict[str, BinaryIO] = {}
        self.waiting_for = ""

    def note(self, message: str) -> None:
        self.emit({"type": "note", "message": message})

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

    async def reserve(self, wait: float | None, avoid: dict[str, float]) -> Reservation:
        def on_wait(reason: str) -> None:
            # Since it has to wait anyway, a host that a local job has is worth another try.
            soon = time.monotonic() + SHUN_BUSY_SECONDS
            avoid.update({node: soon for node, until in avoid.items() if until == math.inf})
            if reason != self.waiting_for:
                self.waiting_for = reason
                self.note(f"waiting: {reason}")

        return await reserve(self.plan, wait, avoid, on_wait)

    async def attempt(self, number: int, wait: float | None, avoid: dict[str, float]) -> None:
        reservation = await self.reserve(wait, avoid)
        async with Attempt(self.plan, number, reservation, self.read_upload, self.emit) as attempt:
            await attempt.prepare()
            if "task" not in self.plan:
                await self.serve_calls(attempt)
            elif failure := await attempt.perform(self.plan["task"], self.emit):
                raise failure

    async def serve_calls(self, attempt: Attempt) -> None:
        for number in itertools.count(1):
            call = asyncio.create_task(self.mailbox.receive(f"call_{number}", 0.02))
            trouble = asyncio.create_task(attempt.receive())
            await first_of(call, trouble)
            if attempt.agents.loss:
                raise attempt.agents.loss
            failure = await attempt.perform(json.loads(call.result()), self.emit)
            self.emit({"type": "done", **({"failure": failure.describe()} if failure else {})})

    async def run_with_retries(self) -> None:
        patience = self.plan["waitMs"] / 1000 if "waitMs" in self.plan else None
        wait, began = patience, time.monotonic()
        avoid: dict[str, float] = {}
        spent: Counter[str] = Counter()
        cause: SliceError | None = None
        while True:
            try:
                left = None if wait is None else max(0, began + wait - time.monotonic())
                return await self.attempt(sum(spent.values()), left, avoid)
            except SliceError as thrown:
                error = thrown

            if isinstance(error, HostRefused) and error.code == "DEVICES_BUSY":
                # A local job has chips there. Another slice may do, or this one later.
                pause = math.inf if wait is None else SHUN_BUSY_SECONDS
                avoid[error.host.node_id] = time.monotonic() + pause
                cause = cause if isinstance(cause, HostLost) else error
                if wait is None or time.monotonic() < began + wait:
                    continue
            if error.code in ("DEVICES_BUSY", "SLICE_BROKEN", "NO_SUCH_SLICE"):
                if isinstance(cause, HostLost):
                    message = f"{cause.message}, and no other slice came in time"
                    raise SliceError(
                        cause.code, message, "See `chipmux slice ls`, or raise --wait."
                    )
                raise cause or error

            policy = self.plan["retries"].get(error.code)
            if not policy or spent[error.code] >= policy["count"]:
                raise error
            backoff = policy["backoffMs"] / 1000
            pause = max(
                backoff, min(backoff * 2 ** min(spent[error.code], 20), SLOWEST_BACKOFF_SECONDS)
            )
            spent[error.code] += 1
            self.note(
                f"{error.message}; retry {spent[error.code]} of {policy['count']} in {pause:g}s"
            )
            await asyncio.sleep(pause)
            wait, began, cause, self.waiting_for = patience, time.monotonic(), None, ""
            if isinstance(error, HostLost):
                avoid[error.host.node_id] = began + SHUN_LOST_SECONDS
                wait, cause = REPLACEMENT_SECONDS if patience is None else patience, error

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
        jobs = [self.work(), self.until_stopped()]
        # A reservation has no end of its own.
        if "task" not in self.plan:
            jobs.append(self.while_client_lives())
        tasks = list(map(asyncio.create_task, jobs))
        # This is how `ray job stop` asks.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, tasks[0].cancel)
        try:
            await first_of(*tasks)
        except SliceError as error:
            self.emit({"type": "ended", "error": error.describe()})
            return int(error.code != "ABORTED")
        self.emit({"type": "ended"})
        return 0


async def first_of(*tasks: asyncio.Task[Any]) -> None:
    """Waits for one to end and for the others to be cancelled. Raises what the first raised."""
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()


def main(plan: Any) -> int:
    with contextlib.suppress(asyncio.CancelledError):
        return asyncio.run(Driver(plan).run())
    return 0
