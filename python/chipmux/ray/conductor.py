"""The actor behind one call of a decorated function, or one instance of a decorated class.

It is not a thread of the caller's, because hosts give up a driver that falls silent, and the caller
may be stopped, or busy in native code.
"""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from .attempt import NOTICE_SECONDS, Attempt
from .driver import Driver, first_of
from .errors import SliceError
from .rank import Rank, Sealed

#: A process reads these as it starts, which is before a rank can be told anything.
READ_AT_START = ("LD_", "PYTHON")
PING_SECONDS = 1
#: Beyond the grace period, for a guard's KILL to be heard of.
KILL_SECONDS = 2


@dataclass
class Call:
    """All are object refs, which are opened only on the ranks."""

    target: Any
    args: list[Any]
    kwargs: dict[str, Any]
    makes_instance: bool


class CallDriver(Driver):
    """Waits and retries as `slice run` does, but its ranks are actors."""

    def __init__(self, plan: Any, call: Call) -> None:
        super().__init__(plan)
        self.emit = print_note
        self.call = call
        self.ranks: list[Any] = []
        #: An object ref for each rank, which resolves once it is under its guard.
        self.entered: list[Any] = []
        self.results: list[Any] = []
        self.started = asyncio.Event()
        #: What the user's own code raised in the latest attempt.
        self.raised: RayTaskError | None = None
        #: From when an instance is made until its owner lets it go.
        self.takes_calls = False
        self.has_notice = False
        #: Whether the ranks have done all that was asked of them, so that nothing is cut short.
        self.is_finished = False

    def read_upload(self, name: str) -> bytes:
        return Path(self.plan["runtime"]["path"]).read_bytes()

    async def attempt(self, number: int, wait: float | None, avoid: dict[str, float]) -> None:
        self.raised, self.results, self.entered = None, [], []
        reservation = await self.reserve(wait, avoid)
        async with Attempt(self.plan, number, reservation, self.read_upload, self.emit) as attempt:
            try:
                self._start_ranks(attempt)
                await attempt.prepare()
                await self._enter_leases(attempt)
                await race(self._perform(attempt), until_notice(attempt))
                if (loss := attempt.agents.loss) and not self.results:
                    self.note(f"{loss.host} is being preempted; sent SIGTERM to every rank")
                    self.has_notice = True
                    await race(self._let_ranks_save(attempt), until_trouble(attempt))
                    raise loss
            finally:
                await self._end_ranks(attempt)

    def _start_ranks(self, attempt: Attempt) -> None:
        env = self.plan["env"]
        early = {name: env[name] for name in env if name.startswith(READ_AT_START)}
        actor = ray.remote(num_cpus=0, runtime_env={"env_vars": early} if early else None)(Rank)
        chips = self.plan["shape"]["chips"] // attempt.hosts_per_slice
        self.ranks = [
            actor.options(scheduling_strategy=attempt.reservation.strategy(index)).remote()
            for index in range(len(attempt.hosts))
            for _ in range(chips if self.plan["perChip"] else 1)
        ]

    def _host_index(self, attempt: Attempt, rank: int) -> int:
        return rank * len(attempt.hosts) // len(self.ranks)

    async def _enter_leases(self, attempt: Attempt) -> None:
        places: list[Any] = []
        await attempt.perform({"type": "environment"}, places.append)
        self.entered = [
            self.ranks[place["rank"]].enter.remote(place["value"], self.plan["env"])
            for place in places
        ]

    async def _end_ranks(self, attempt: Attempt) -> None:
        """Ray's kill gives no grace, to a rank or to its children, so it comes last."""

        async def end(rank: Any) -> None:
            with contextlib.suppress(RayError):
                # An instance that is cut short may save in its handler, even between calls.
                while self.call.makes_instance and not self.is_finished:
                    await rank.ping.remote()
                    await asyncio.sleep(PING_SECONDS / 10)
                await rank.leave.remote()
            ray.kill(rank)

        try:
            if self.entered:
                if not self.is_finished:
                    attempt.agents.broadcast({"type": "stop"})
                seconds = self.plan["graceMs"] / 1000 + KILL_SECONDS
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(asyncio.gather(*map(end, self.ranks)), seconds)
        finally:
            for rank in self.ranks:
                ray.kill(rank)

    async def _let_ranks_save(self, attempt: Attempt) -> None:
        """One rank's end does not stop the others now."""

        async def until_done(rank: Any) -> None:
            with contextlib.suppress(RayError):
                await rank.ping.remote()
                # An instance may save in a later call.
                while self.takes_calls:
                    await asyncio.sleep(PING_SECONDS)
                    await rank.ping.remote()

        async def save() -> None:
            # A guard finds only a rank that has entered.
            await asyncio.gather(*self.entered, return_exceptions=True)
            attempt.agents.broadcast({"type": "notice"})
            await asyncio.gather(*map(until_done, self.ranks))

        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(save(), NOTICE_SECONDS)

    async def _perform(self, attempt: Attempt) -> None:
        # A rank that has died is named below. One that could not enter must run nothing.
        for outcome in await asyncio.gather(*self.entered, return_exceptions=True):
            if isinstance(outcome, RayTaskError):
                message = f"a rank could not be put under its guard: {outcome.cause}"
                raise SliceError("CLUSTER_FAILED", message, "Start Ray with `ulimit -x unlimited`.")
        call = self.call
        if not call.makes_instance:
            self.started.set()
            self.results = await self._on_every_rank(
                attempt, "run", call.target, *call.args, **call.kwargs
            )
            self.is_finished = True
            return
        await self._on_every_rank(attempt, "construct", call.target, *call.args, **call.kwargs)
        self.takes_calls = True
        self.started.set()
        while True:
            await self._on_every_rank(attempt, "ping")
            await asyncio.sleep(PING_SECONDS)

    async def _on_every_rank(
        self, attempt: Attempt, method: str, /, *args: Any, **kwargs: Any
    ) -> list[Any]:
        async def on(rank: int) -> Any:
            try:
                return await getattr(self.ranks[rank], method).remote(*args, **kwargs)
            except RayTaskError as error:
                self.raised = self.raised or error
                what = f"raised {type(error.cause).__name__}"
            except RayError as error:
                what = f"died ({str(error).strip().splitlines()[-1]})"
            host = attempt.hosts[self._host_index(attempt, rank)]
            message = f"rank {rank} on {host} {what}"
            raise SliceError("RANK_FAILED", message, "The other ranks were stopped.", rank=rank)

        calls = [asyncio.create_task(on(rank)) for rank in range(len(self.ranks))]
        try:
            return await asyncio.gather(*calls)
        finally:
            for pending in calls:
                pending.cancel()


class Conductor:
    async def start(self, plan: Any, call: Call) -> list[Any]:
        """Returns the ranks, once every host has passed its checks and any instance is made."""
        self._driver = CallDriver(plan, call)
        self._work = asyncio.create_task(self._run())
        self._awaited = asyncio.Semaphore(0)
        self._is_cancelled = False
        await race(self._driver.started.wait(), self._work_ends())
        if not self._driver.started.is_set():
            await self._work
        return self._driver.ranks

    async def result(self, rank: int) -> Sealed:
        """It waits until the slices are free. Cancelling it stops every rank."""
        self._awaited.release()
        try:
            await asyncio.shield(self._work)
        except asyncio.CancelledError:
            self._cancel()
            await self._work_ends()
            raise
        return Sealed(self._driver.results[rank])

    async def until_all_awaited(self) -> None:
        """Ray would cancel a `result` that has not begun without a word to us."""
        for _ in self._driver.ranks:
            await self._awaited.acquire()

    async def end(self) -> BaseException | None:
        """Returns once the slices are free, with the reason if that was not asked for.

        Were it raised, Ray would print its traceback whenever no later call asks for it.
        """
        await self._work_ends()
        return None if self._work.cancelled() else self._work.exception()

    async def stop(self, after: Sequence[Any] = ()) -> None:
        """`after` has object refs to wait for first, whose failure is no reason to stay."""
        await asyncio.gather(*after, return_exceptions=True)
        self._driver.takes_calls = False
        self._driver.is_finished |= bool(after)
        # A rank that ends at the notice raises in the caller, whose exit must not cut short the
        # saving of the others. An instance is not retried, so the work then ends by itself.
        if not (self._driver.has_notice and self._driver.call.makes_instance):
            self._cancel()
        await self._work_ends()

    def _cancel(self) -> None:
        # A second time would cut the grace period short.
        if not self._is_cancelled:
            self._is_cancelled = True
            self._work.cancel()

    async def _work_ends(self) -> None:
        await asyncio.wait([self._work])

    async def _run(self) -> None:
        try:
            await self._driver.run_with_retries()
        except SliceError as error:
            if self._driver.started.is_set():
                self._driver.note(error.message)
            if error.code == "RANK_FAILED" and self._driver.raised:
                raise self._driver.raised from None
            # Its subclasses cannot be unpickled.
            raise SliceError(error.code, error.message, error.fix, **error.details) from None


def print_note(record: dict[str, Any]) -> None:
    if record["type"] == "note":
        print(f"chipmux: {record['message']}", file=sys.stderr, flush=True)


async def race(*jobs: Awaitable[Any]) -> None:
    await first_of(*map(asyncio.ensure_future, jobs))


async def until_notice(attempt: Attempt) -> None:
    while (await attempt.receive())[1]["type"] != "preempted":
        pass


async def until_trouble(attempt: Attempt) -> None:
    while True:
        await attempt.receive()
