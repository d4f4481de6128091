"""The agent's allocation map, which also works out when the agent has done with a device."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from ai.backend.agent.alloc_map import AbstractAllocMap, DeviceSlotInfo
from ai.backend.agent.errors import InsufficientResource, InvalidResourceArgument, ResourceError
from ai.backend.common.types import SlotTypes

from .client import ChipmuxError
from .leases import Devices
from .slot import Allocation, Slot, index_of

#: A replay ends with its task. If that task lives on, it ends after this long without progress.
REPLAY_SILENCE_SECONDS = 15
TAKEN_OR_UNUSABLE = "devices are taken, awaited or unusable; see `chipmux ls` and `chipmux queue`"


@dataclass
class Start:
    """A kernel that has its devices, but that a replay may not know of yet."""

    task: asyncio.Task[Any] | None = field(default_factory=asyncio.current_task)
    has_container: bool = False
    #: The latest replay has left it out.
    omitted: bool = False

    def has_ended(self) -> bool:
        return self.task is None or self.task.done()

    def has_failed(self) -> bool:
        task = self.task
        return not (self.has_container and task and not task.cancelled() and not task.exception())


@dataclass
class Replay:
    """The agent has cleared the map, and is restoring the surviving kernels one by one."""

    earlier: frozenset[Devices]
    task: asyncio.Task[Any] | None = field(default_factory=asyncio.current_task)
    last_progress: float = field(default_factory=time.monotonic)

    def has_ended(self) -> bool:
        silent = time.monotonic() - self.last_progress > REPLAY_SILENCE_SECONDS
        return self.task is None or self.task.done() or silent


class LeasedAllocMap(AbstractAllocMap):
    """Allocates whole devices, and only those that `take` has chosen and leased."""

    def __init__(self, slot: Slot, ids: Iterable[str], take: Callable[[int], Devices]) -> None:
        one = DeviceSlotInfo(SlotTypes.COUNT, slot.name, Decimal(1))
        super().__init__(device_slots={index_of(id): one for id in ids})
        self._slot = slot
        self._take = take
        #: For each device, all those of the last kernel to get it.
        self._kernels: dict[str, Devices] = {}
        self._starts: dict[Devices, Start] = {}
        self._replay: Replay | None = None

    def in_use(self) -> frozenset[Devices]:
        """The devices of each kernel that is running or starting, even during a replay."""
        for devices, start in list(self._starts.items()):
            if devices not in self._allocated():  # The agent has rolled it back, or freed it.
                del self._starts[devices]
            elif start.has_ended():
                del self._starts[devices]
                if start.omitted and start.has_failed():
                    self._mark(devices, 0)
        if self._replay and self._replay.has_ended():
            self._replay = None
        return self._allocated() | (self._replay.earlier if self._replay else frozenset())

    def allocate(self, slots: Mapping[Any, Decimal], **_hints: Any) -> Allocation:
        amount = slots.get(self._slot.name, Decimal(0))
        if amount == 0:
            return {}
        if amount < 0 or amount != amount.to_integral_value():
            raise InvalidResourceArgument(f"{self._slot.name} must be a whole number, not {amount}")
        # The agent allocates under the lock that it replays under.
        self._replay = None
        free = len(self.device_slots) - sum(map(len, self.in_use()))
        if amount > free:
            raise InsufficientResource("too few devices", self._slot.name, amount, free, {})
        try:
            devices = self._take(int(amount))
        except Exception as error:
            # The agent rolls its other maps back only after a ResourceError.
            code = error.code if isinstance(error, ChipmuxError) else None
            if code in ("DEVICES_BUSY", "NOT_ENOUGH_DEVICES"):
                # For the second, chipmux would blame the pool setting that `take` has made up.
                cause = str(error) if code == "DEVICES_BUSY" else TAKEN_OR_UNUSABLE
                raise InsufficientResource(cause, self._slot.name, amount, free, {}) from None
            refusal = InvalidResourceArgument if code == "INVALID_SHAPE" else ResourceError
            raise refusal(f"{self._slot.name}: {error}") from None
        self._mark(devices, 1)
        self._starts[devices] = Start()
        return self._slot.allocation_of(devices)

    def container_started(self, allocation: Allocation) -> None:
        if start := self._starts.get(self._slot.devices_in(allocation)):
            start.has_container, start.omitted = True, False

    def clear(self) -> None:
        """Marked final upstream, but after the last kernel nothing else is called."""
        self._replay = Replay(earlier=self.in_use())
        super().clear()
        for devices, start in list(self._starts.items()):
            if start.has_container and start.task is self._replay.task:
                del self._starts[devices]  # Its creator has given up, and is cleaning up after it.
            else:
                # The agent would forget it, and allocate its devices again.
                start.omitted = True
                self._mark(devices, 1)

    def apply_allocation(self, existing_alloc: Allocation) -> None:
        devices = self._slot.devices_in(existing_alloc)
        self._mark(devices, 1)
        self._starts.pop(devices, None)
        if self._replay:
            self._replay.last_progress = time.monotonic()

    def free(self, existing_alloc: Allocation) -> None:
        self._mark(self._slot.devices_in(existing_alloc), 0)

    def _mark(self, devices: Devices, share: int) -> None:
        for id in devices:
            self.allocations[self._slot.name][index_of(id)] = Decimal(share)
            self._kernels[id] = devices

    def _allocated(self) -> frozenset[Devices]:
        return frozenset(self._kernels[id] for id in self._slot.devices_in(self.allocations))
