"""One try at a run: from reserved slices, through the checks, to tasks on every rank."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import Any

from .agents import Agents
from .errors import SliceError
from .reservation import Reservation
from .slices import Host

#: Compute Engine's notice. Ranks that are still saving after it are stopped.
NOTICE_SECONDS = 30


class HostRefused(SliceError):
    def __init__(self, host: Host, code: str, message: str, fix: str, **details: int | str) -> None:
        super().__init__(code, f"{host}: {message}", fix, **details)
        self.host = host


class Attempt:
    """A context manager, which frees the slices only once their hosts are clean."""

    def __init__(
        self,
        plan: Any,
        number: int,
        reservation: Reservation,
        read_upload: Callable[[str], bytes],
        emit: Callable[[dict[str, Any]], None],
    ) -> None:
        self.plan, self.number, self.reservation, self.emit = plan, number, reservation, emit
        self.hosts = reservation.hosts
        self.agents = Agents(plan, self.hosts, reservation.strategy, read_upload, emit)
        self.hosts_per_slice = len(self.hosts) // plan["slices"]
        self.ready: dict[int, Any] = {}

    async def __aenter__(self) -> Attempt:
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        try:
            await self.agents.close(self._describe_ending(error))
        finally:
            self.reservation.release()
        # Ranks crash when a peer vanishes, often before the loss is known.
        if isinstance(error, SliceError) and self.agents.loss:
            raise self.agents.loss from None

    def _describe_ending(self, error: BaseException | None) -> dict[str, Any]:
        """For each host's history. A run with no task ends well by being stopped."""
        is_stop = isinstance(error, (asyncio.CancelledError, KeyboardInterrupt))
        if error is None or (is_stop and "task" not in self.plan):
            return {"exitCode": 0}
        if is_stop:
            return {"cancelled": True}
        known = error.describe() if isinstance(error, SliceError) else {}
        return {"exitCode": known.get("exitCode") or 1, "error": known.get("message", repr(error))}

    async def receive(self) -> tuple[int, Any]:
        """The next message from any host, unless it is one that ends the attempt."""
        index, message = await self.agents.messages.get()
        if message["type"] == "failed":
            raise HostRefused(self.hosts[index], **message["error"])
        if message["type"] == "lost" and self.agents.loss:
            raise self.agents.loss
        return index, message

    async def prepare(self) -> None:
        """Returns once every host has its lease and its files, and they agree on versions."""
        while len(self.ready) < len(self.hosts):
            index, message = await self.receive()
            if self.agents.loss:
                raise self.agents.loss
            if message["type"] == "started":
                place = self._place(index)
                self.agents.send(index, {"type": "prepare", "plan": self.plan, "place": place})
            elif message["type"] == "ready":
                self.ready[index] = message
        self._compare_versions()
        hosts = [host.describe() for host in self.hosts]
        ranks = sum(ready["ranks"] for ready in self.ready.values())
        self.emit({"type": "ready", "attempt": self.number, "hosts": hosts, "ranks": ranks})

    def _place(self, index: int) -> dict[str, Any]:
        slice_id, worker = divmod(index, self.hosts_per_slice)
        members = self.hosts[index - worker : index - worker + self.hosts_per_slice]
        return {
            "attempt": self.number,
            "sliceId": slice_id,
            "worker": worker,
            "addresses": [host.address for host in members],
            "topology": self.hosts[index].topology,
        }

    def _compare_versions(self) -> None:
        known = [index for index in sorted(self.ready) if "versions" in self.ready[index]]
        hosts = [self.hosts[index] for index in known]
        reports = [self.ready[index]["versions"] for index in known]
        for name in sorted({name for report in reports for name in report}):
            versions = [report.get(name, "none") for report in reports]
            usual = Counter(versions).most_common(1)[0][0]
            for host, version in zip(hosts, versions):
                if version != usual:
                    other = hosts[versions.index(usual)]
                    message = f"{host} has {name} {version}, but {other} has {usual}"
                    fix = "Make them agree, as with --setup 'pip install NAME==VERSION'."
                    raise SliceError("VERSION_MISMATCH", message, fix)

    async def perform(self, task: Any, on_result: Callable[[Any], None]) -> SliceError | None:
        """Returns once every rank has ended, with the failure that has stopped them, if any."""
        self._start(task)
        failure, stop_timer = None, None
        running = sum(ready["ranks"] for ready in self.ready.values())
        try:
            while running:
                index, message = await self.receive()
                if message["type"] == "result":
                    running -= 1
                    on_result(message)
                elif message["type"] == "preempted":
                    stop_timer = stop_timer or self._stop_ranks(NOTICE_SECONDS)
                    self._pass_on_notice(self.hosts[index])
                elif message["type"] == "failing" and not failure:
                    failure = rank_failure(self.hosts[index], message)
                    stop_timer = stop_timer or self._stop_ranks(0)
        finally:
            if stop_timer:
                stop_timer.cancel()
        # After a notice, even ranks that exit with 0 have only saved their work, not finished it.
        if self.agents.loss:
            raise self.agents.loss
        return failure

    def _start(self, task: Any) -> None:
        for index in range(len(self.hosts)):
            leader = index - index % self.hosts_per_slice if self.plan["replicas"] else 0
            coordinator = {"address": self.hosts[leader].address, **self.ready[leader]["ports"]}
            self.agents.send(index, {"type": "start", "task": task, "coordinator": coordinator})

    def _pass_on_notice(self, host: Host) -> None:
        self.agents.broadcast({"type": "notice"})
        note = f"{host} is being preempted; sent {self.plan['preemptSignal']} to every rank"
        self.emit({"type": "note", "message": note})

    def _stop_ranks(self, after_seconds: float) -> asyncio.TimerHandle:
        loop = asyncio.get_running_loop()
        return loop.call_later(after_seconds, self.agents.broadcast, {"type": "stop"})


def rank_failure(host: Host, failing: Any) -> SliceError:
    message = f"rank {failing['rank']} on {host} {failing['what']}"
    details = {name: failing.get(name) for name in ("rank", "exitCode", "signal")}
    return SliceError("RANK_FAILED", message, "The other ranks were stopped.", **details)
