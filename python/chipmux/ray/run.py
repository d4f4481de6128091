"""What `slice run` and `remote` have in common: waiting for slices, and trying again."""

from __future__ import annotations

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import Any

from .agents import HostLost
from .attempt import Attempt, HostRefused
from .errors import SliceError
from .reservation import reserve

#: Ray goes on listing a dead node for a quarter of a minute, and a preempted one for longer.
AVOID_LOST_SECONDS = 60
AVOID_BUSY_SECONDS = 10
REPLACEMENT_SECONDS = 600
SLOWEST_BACKOFF_SECONDS = 300
#: The codes which say that there were no slices to be had.
SHORTAGES = ("DEVICES_BUSY", "SLICE_BROKEN", "NO_SUCH_SLICE")


class Run(ABC):
    def __init__(self, plan: Any, emit: Callable[[dict[str, Any]], None]) -> None:
        self.plan, self.emit = plan, emit
        #: How many there have been, by the code of the failure.
        self._retries: Counter[str] = Counter()
        #: The ids of the nodes whose slices will not do, each until a monotonic time.
        self._avoid: dict[str, float] = {}
        self._waiting_for = ""

    @abstractmethod
    def read_upload(self, name: str) -> bytes:
        """The archive with this hash, for a host that lacks it."""

    @abstractmethod
    async def work_in(self, attempt: Attempt) -> None:
        """Prepares the attempt's hosts, and does the run's work on them."""

    def note(self, message: str) -> None:
        self.emit({"type": "note", "message": message})

    async def run_with_retries(self) -> None:
        patience = self.plan["waitMs"] / 1000 if "waitMs" in self.plan else None
        loss: HostLost | None = None
        while True:
            wait = REPLACEMENT_SECONDS if loss and patience is None else patience
            try:
                return await self._attempt_where_free(wait)
            except SliceError as error:
                if loss and error.code in SHORTAGES:
                    message = f"{loss.message}, and no other slice came in time"
                    fix = "See `chipmux slice ls`, or raise --wait."
                    raise SliceError(loss.code, message, fix) from None
                if not self._may_retry(error):
                    raise
                await self._back_off(error)
                loss = error if isinstance(error, HostLost) else None
            if loss:
                self._avoid[loss.host.node_id] = time.monotonic() + AVOID_LOST_SECONDS

    async def _attempt_where_free(self, wait: float | None) -> None:
        """If a local job has a host's chips, another slice may do, or the same one later."""
        deadline = time.monotonic() + (math.inf if wait is None else wait)
        busy: HostRefused | None = None
        self._waiting_for = ""
        while True:
            try:
                left = None if wait is None else max(0, deadline - time.monotonic())
                return await self._attempt(left)
            except SliceError as error:
                if isinstance(error, HostRefused) and error.code == "DEVICES_BUSY":
                    busy = error
                    seconds = math.inf if wait is None else AVOID_BUSY_SECONDS
                    self._avoid[error.host.node_id] = time.monotonic() + seconds
                    if time.monotonic() < deadline:
                        continue
                # Avoiding the busy host is what has left too few slices, so that is the cause.
                if busy and error.code in SHORTAGES:
                    raise busy from None
                raise

    async def _attempt(self, wait: float | None) -> None:
        reservation = await reserve(self.plan, wait, self._avoid, self._on_wait)
        number = sum(self._retries.values())
        async with Attempt(self.plan, number, reservation, self.read_upload, self.emit) as attempt:
            await self.work_in(attempt)

    def _on_wait(self, reason: str) -> None:
        # Since it has to wait anyway, a host that a local job has is worth another try.
        soon = time.monotonic() + AVOID_BUSY_SECONDS
        self._avoid.update({node: soon for node, until in self._avoid.items() if until == math.inf})
        if reason != self._waiting_for:
            self._waiting_for = reason
            self.note(f"waiting: {reason}")

    def _may_retry(self, error: SliceError) -> bool:
        policy = self.plan["retries"].get(error.code)
        return bool(policy and self._retries[error.code] < policy["count"])

    async def _back_off(self, error: SliceError) -> None:
        """The pause doubles up to a limit, unless the first one is already longer."""
        policy, earlier = self.plan["retries"][error.code], self._retries[error.code]
        first = policy["backoffMs"] / 1000
        pause = max(first, min(first * 2 ** min(earlier, 20), SLOWEST_BACKOFF_SECONDS))
        self._retries[error.code] += 1
        self.note(f"{error.message}; retry {earlier + 1} of {policy['count']} in {pause:g}s")
        await asyncio.sleep(pause)
