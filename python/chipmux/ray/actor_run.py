"""A run whose ranks are Ray actors, as `remote` makes them."""

from __future__ import annotations

import asyncio
import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from .attempt import NOTICE_SECONDS, Attempt, rank_failure
from .errors import SliceError
from .race import race
from .rank import Rank
from .run import Run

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


class ActorRun(Run):
    def __init__(self, plan: Any, call: Call) -> None:
        super().__init__(plan, print_note)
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

    async def work_in(self, attempt: Attempt) -> None:
        self.raised, self.results, self.entered = None, [], []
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

    async def _enter_leases(self, attempt: Attempt) -> None:
        results: list[Any] = []
        await attempt.perform({"type": "environment"}, results.append)
        self.entered = [
            self.ranks[result["rank"]].enter.remote(result["value"], self.plan["env"])
            for result in results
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
        await self._require_guards()
        await (self._keep_instances if self.call.makes_instance else self._call_function)(attempt)

    async def _require_guards(self) -> None:
        """A rank that could not enter must run nothing. One that has died fails its next call."""
        for outcome in await asyncio.gather(*self.entered, return_exceptions=True):
            if isinstance(outcome, RayTaskError):
                message = f"a rank could not be put under its guard: {outcome.cause}"
                raise SliceError("CLUSTER_FAILED", message, "Start Ray with `ulimit -x unlimited`.")

    async def _call_function(self, attempt: Attempt) -> None:
        call = self.call
        self.started.set()
        self.results = await self._on_every_rank(
            attempt, "run", call.target, *call.args, **call.kwargs
        )
        self.is_finished = True

    async def _keep_instances(self, attempt: Attempt) -> None:
        """Their owner calls them directly, so this only watches for a rank's death."""
        call = self.call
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
            host = attempt.hosts[rank * len(attempt.hosts) // len(self.ranks)]
            raise rank_failure(host, {"rank": rank, "what": what})

        calls = [asyncio.create_task(on(rank)) for rank in range(len(self.ranks))]
        try:
            return await asyncio.gather(*calls)
        finally:
            for pending in calls:
                pending.cancel()


def print_note(record: dict[str, Any]) -> None:
    if record["type"] == "note":
        print(f"chipmux: {record['message']}", file=sys.stderr, flush=True)


async def until_notice(attempt: Attempt) -> None:
    while (await attempt.receive())[1]["type"] != "preempted":
        pass


async def until_trouble(attempt: Attempt) -> None:
    while True:
        await attempt.receive()
