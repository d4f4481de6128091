"""The actor behind one call of a decorated function, or one instance of a decorated class.

It is not a thread of the caller's, because hosts give up a driver that falls silent, and the caller
may be stopped, or busy in native code.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from .actor_run import ActorRun, Call
from .errors import SliceError
from .race import race
from .rank import Sealed


class Conductor:
    async def start(self, plan: Any, call: Call) -> list[Any]:
        """Returns the ranks, once every host has passed its checks and any instance is made."""
        self._run = ActorRun(plan, call)
        self._work = asyncio.create_task(self._conduct())
        self._awaited = asyncio.Semaphore(0)
        self._is_cancelled = False
        await race(self._run.started.wait(), self._work_ends())
        if not self._run.started.is_set():
            await self._work
        return self._run.ranks

    async def result(self, rank: int) -> Sealed:
        """It waits until the slices are free. Cancelling it stops every rank."""
        self._awaited.release()
        try:
            await asyncio.shield(self._work)
        except asyncio.CancelledError:
            self._cancel()
            await self._work_ends()
            raise
        return Sealed(self._run.results[rank])

    async def until_all_awaited(self) -> None:
        """Returns once every `result` has begun, since only then would we hear of a cancel."""
        for _ in self._run.ranks:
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
        self._run.takes_calls = False
        self._run.is_finished |= bool(after)
        # A rank that ends at the notice raises in the caller, whose exit must not cut short the
        # saving of the others. An instance is not retried, so the work then ends by itself.
        if not (self._run.has_notice and self._run.call.makes_instance):
            self._cancel()
        await self._work_ends()

    def _cancel(self) -> None:
        # A second time would cut the grace period short.
        if not self._is_cancelled:
            self._is_cancelled = True
            self._work.cancel()

    async def _work_ends(self) -> None:
        await asyncio.wait([self._work])

    async def _conduct(self) -> None:
        try:
            await self._run.run_with_retries()
        except SliceError as error:
            if self._run.started.is_set():
                self._run.note(error.message)
            if error.code == "RANK_FAILED" and self._run.raised:
                raise self._run.raised from None
            # Its subclasses cannot be unpickled.
            raise SliceError(error.code, error.message, error.fix, **error.details) from None
