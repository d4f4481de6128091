"""Reads a cluster's slices from the labels that Ray gives to TPU hosts."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import ray

from .errors import SliceError

SLICE_LABEL = "ray.io/tpu-slice-name"
WORKER_LABEL = "ray.io/tpu-worker-id"


@dataclass(frozen=True, order=True)
class Host:
    slice: str
    worker: int
    address: str
    node_id: str
    type: str
    topology: str
    chips: int

    def __str__(self) -> str:
        return f"{self.slice} worker {self.worker} ({self.address})"

    def describe(self) -> dict[str, int | str]:
        return {"slice": self.slice, "worker": self.worker, "address": self.address}


def live_hosts(shape: Any = None) -> list[Host]:
    """Slice by slice, in worker order."""
    hosts = [
        Host(
            labels[SLICE_LABEL],
            int(labels[WORKER_LABEL]),
            node["NodeManagerAddress"],
            node["NodeID"],
            labels.get("ray.io/tpu-pod-type", ""),
            labels.get("ray.io/tpu-topology", ""),
            int(node["Resources"]["TPU"]),
        )
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("TPU")
        if SLICE_LABEL in (labels := node["Labels"]) and WORKER_LABEL in labels
    ]
    return sorted(host for host in hosts if not shape or host.type in shape["spellings"])


def draining_nodes() -> set[str]:
    """The ids of the nodes that Ray has been told will go."""
    return set(ray._private.state.state.get_draining_nodes())


class Offer:
    """What the cluster has of one type of slice, at this moment."""

    def __init__(self, shape: Any, avoid: dict[str, float]) -> None:
        hosts = live_hosts(shape)
        self.type: str = shape["type"]
        self.head_resource = f"TPU-{hosts[0].type if hosts else self.type}-head"
        self.complete: list[list[Host]] = []
        #: Why each other slice will not do, by its name.
        self.problems: dict[str, str] = {}

        slices = defaultdict(list)
        for host in hosts:
            slices[host.slice].append(host)
        now = time.monotonic()
        avoided = draining_nodes() | {node for node, until in avoid.items() if until > now}
        for name, members in slices.items():
            if problem := find_problem(shape, members, avoided):
                self.problems[name] = problem
            else:
                self.complete.append(members)

    def shortage(self, count: int) -> SliceError | None:
        if len(self.complete) >= count:
            return None
        if (found := len(self.complete) + len(self.problems)) < count:
            message = f"expected {count} {self.type} slice{'s' * (count > 1)}, found {found}"
            return SliceError("NO_SUCH_SLICE", message, "See `chipmux slice ls`.")
        fix = "See `chipmux slice ls`. With --wait, a run waits for a repair."
        return SliceError("SLICE_BROKEN", "; ".join(list(self.problems.values())[:3]), fix)


def find_problem(shape: Any, hosts: list[Host], avoided: set[str]) -> str | None:
    name, topology = hosts[0].slice, hosts[0].topology
    # GKE can split an 8-chip type over two hosts, and some Rays count a 7x chip twice.
    expected = shape["chips"] // min(shape["chipsPerHost"], max(host.chips for host in hosts))
    workers = [host.worker for host in hosts]
    if workers != list(range(expected)):
        missing = sorted(set(range(expected)) - set(workers))
        detail = f" (worker {', '.join(map(str, missing[:8]))} missing)" if missing else ""
        return f"{name}: expected {expected} hosts, found {len(hosts)}{detail}"
    if shape.get("topology", topology) != topology:
        return f"{name} is {topology}, not {shape['topology']}"
    return next((f"{host} is unavailable" for host in hosts if host.node_id in avoided), None)
