"""Makes the leases follow the allocation maps, since the agent never reports a release."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Collection

from . import log
from .alloc_map import LeasedAllocMap
from .leases import Devices, Leases
from .slot import Slot

LOOK_EVERY_SECONDS = 0.2
#: How soon a failure is retried, and a lease that somebody else has ended is replaced.
RECHECK_SECONDS = 10


class Reconciler:
    """Serves every agent in the process. Each has a map of its own over the same devices."""

    def __init__(self, slot: Slot, leases: Leases, masked: Collection[str]) -> None:
        self.maps: list[LeasedAllocMap] = []
        self._slot = slot
        self._leases = leases
        self._masked = masked
        #: Left by the last agent, for kernels that this one may not have found yet.
        self._inherited = frozenset(leases.held.values())
        self._follower = asyncio.create_task(self._follow())

    def in_use(self) -> frozenset[Devices]:
        mapped = frozenset(devices for map in self.maps for devices in map.in_use())
        self._inherited -= mapped
        return mapped | self._inherited

    def capacity(self, free: Devices) -> Devices:
        """The devices that kernels have, have only just given up, or could get."""
        return (free - self._leases.spoken_for).union(*self.in_use(), *self._leases.held.values())

    def agent_has_started(self) -> None:
        """It has restored every kernel that it is going to."""
        self._inherited = frozenset()

    def take(self, count: int) -> Devices:
        self.agent_has_started()
        self._leases.wanted = self.in_use()
        return self._leases.take(count, frozenset(self._masked).union(*self._leases.wanted))

    async def stop(self) -> None:
        """The leases of running kernels stay."""
        self._follower.cancel()
        await self._reconcile()

    async def _follow(self) -> None:
        checked_at = time.monotonic()
        while True:
            await asyncio.sleep(LOOK_EVERY_SECONDS)
            is_due = time.monotonic() - checked_at > RECHECK_SECONDS
            if is_due or self.in_use() != self._leases.wanted:
                await self._reconcile()
                checked_at = time.monotonic()

    async def _reconcile(self) -> None:
        self._leases.wanted = self.in_use()
        try:
            await asyncio.to_thread(self._leases.reconcile)
        except Exception as error:
            log.warning("chipmux %s: cannot update the leases: %s", self._slot.kind, error)
