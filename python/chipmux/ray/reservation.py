"""Reserves whole slices, all or none, for `slice run`, the library and `remote` alike."""

from __future__ import annotations

import asyncio
import math
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from .errors import SliceError
from .slices import SLICE_LABEL, WORKER_LABEL, Host, Offer

LOOK_AGAIN_SECONDS = 1
#: Hosts whose head is ours are free at once, unless other Ray work has their chips.
PIN_SECONDS = 3
AVOID_IN_USE_SECONDS = 5


@dataclass
class Reservation:
    """Its groups are not detached, so Ray frees them if this process dies."""

    #: Slice by slice, in worker order.
    hosts: list[Host]
    heads: Any
    chips: Any

    def strategy(self, index: int) -> Any:
        return PlacementGroupSchedulingStrategy(self.chips, placement_group_bundle_index=index)

    def release(self) -> None:
        # The chips first, so that whoever gets the heads finds them free.
        for group in self.chips, self.heads:
            remove_placement_group(group)


async def reserve(
    plan: Any, wait: float | None, avoid: dict[str, float], on_wait: Callable[[str], None]
) -> Reservation:
    """With no `wait`, it waits for ever for slices that are in use, and not at all for broken ones.

    `avoid` gives the ids of nodes whose slices will not do, each until a monotonic time.
    """
    count, deadline = plan["slices"], time.monotonic() + (math.inf if wait is None else wait)
    # Slices whose chips other Ray work has, by name, each until a monotonic time.
    in_use: dict[str, float] = {}
    heads = HeadRequest(plan["id"], count)
    try:
        while True:
            offer = Offer(plan["shape"], avoid)
            shortage = offer.shortage(count)
            if shortage and wait is None:
                raise shortage
            now = time.monotonic()
            excluded = {*offer.problems, *(name for name in in_use if in_use[name] > now)}
            group = heads.ask_for(offer.head_resource, excluded)
            if await is_created(group, LOOK_AGAIN_SECONDS):
                if reservation := await pin_hosts(plan, group, avoid, in_use):
                    return reservation
                heads.withdraw()

            obstacles = [f"the {offer.type} slices are in use", *offer.problems.values()]
            reason = shortage.message if shortage else "; ".join(obstacles[:3])
            if time.monotonic() >= deadline:
                fix = "See `chipmux slice ls`, or wait longer."
                raise shortage or SliceError("DEVICES_BUSY", f"gave up waiting: {reason}", fix)
            on_wait(reason)
    except BaseException:
        heads.withdraw()
        raise


class HeadRequest:
    """Asks for slices by their head resource, which Ray puts on worker 0 of each.

    The autoscaler, ray-tpu and Levanter go by the same resource. One placement group takes all the
    heads, so that two runs can never each hold a part of what they need.
    """

    def __init__(self, run_id: str, count: int) -> None:
        self._run_id, self._count = run_id, count
        self._group: Any = None
        self._asked_for: tuple[str, set[str]] | None = None

    def ask_for(self, resource: str, excluded: set[str]) -> Any:
        """Returns the group, which stays in Ray's queue for as long as the request is the same."""
        if self._asked_for != (resource, excluded):
            self.withdraw()
            selector = {SLICE_LABEL: f"!in({','.join(excluded)})"} if excluded else {}
            bundles = [({resource: 1}, selector)] * self._count
            self._group = create_group(self._run_id, bundles, "STRICT_SPREAD")
            self._asked_for = resource, excluded
        return self._group

    def withdraw(self) -> None:
        if self._group:
            remove_placement_group(self._group)
        self._group, self._asked_for = None, None


async def pin_hosts(
    plan: Any, heads: Any, avoid: dict[str, float], in_use: dict[str, float]
) -> Reservation | None:
    """Takes the chips of every host of the heads' slices. Notes in `in_use` any that are taken."""
    offer = Offer(plan["shape"], avoid)
    head_nodes = set(placement_group_table(heads)["bundles_to_node_id"].values())
    slices = [hosts for hosts in offer.complete if hosts[0].node_id in head_nodes]
    if len(slices) < plan["slices"]:
        return None
    hosts = [host for hosts in slices for host in hosts]
    bundles = [
        ({"TPU": host.chips}, {SLICE_LABEL: host.slice, WORKER_LABEL: str(host.worker)})
        for host in hosts
    ]
    chips, pinned = create_group(plan["id"], bundles, "PACK"), False
    try:
        pinned = await is_created(chips, PIN_SECONDS + len(hosts) / 50)
    finally:
        if not pinned:
            remove_placement_group(chips)
    if pinned:
        return Reservation(hosts, heads, chips)
    # Ray does not say which bundle it could not place, so ask which hosts have their chips taken.
    free = ray._private.state.available_resources_per_node()
    taken = (host for host in hosts if free.get(host.node_id, {}).get("TPU", 0) < host.chips)
    in_use.update({host.slice: time.monotonic() + AVOID_IN_USE_SECONDS for host in taken})
    return None


def create_group(
    run_id: str, bundles: list[tuple[dict[str, int], dict[str, str]]], strategy: str
) -> Any:
    resources, selectors = map(list, zip(*bundles))
    # `slice ls` reads the run's id from the name.
    name = f"chipmux:{run_id}:{uuid.uuid4().hex}"
    return placement_group(resources, strategy, name, bundle_label_selector=selectors)


async def is_created(group: Any, seconds: float) -> bool:
    """Polls, because `group.ready()` starts a worker process to find out."""
    deadline, pause = time.monotonic() + seconds, 0.004
    while placement_group_table(group)["state"] != "CREATED":
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(pause := min(pause * 1.5, 0.1))
    return True
