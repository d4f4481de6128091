"""Translates between chipmux's device ids and the agent's allocations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from ai.backend.common.types import SlotName

from .leases import Devices

#: Slot name → the agent's device id → share.
Allocation = Mapping[Any, Mapping[str, Decimal]]


def index_of(id: str) -> str:
    """The agent's id for a device. It saves these in a format that cannot hold a colon."""
    return id.partition(":")[2]


def in_order(ids: Iterable[str]) -> list[str]:
    return sorted(ids, key=lambda id: int(index_of(id)))


class Slot:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.name = SlotName(f"{kind}.device")

    def devices_in(self, allocation: Allocation) -> Devices:
        shares = allocation.get(self.name, {})
        return frozenset(f"{self.kind}:{index}" for index, share in shares.items() if share > 0)

    def allocation_of(self, devices: Devices) -> Allocation:
        return {self.name: {index_of(id): Decimal(1) for id in in_order(devices)}}
