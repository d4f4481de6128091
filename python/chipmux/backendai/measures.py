"""chipmux's readings as the agent's measurements. One that is not known is left out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ai.backend.agent.stats import (
    ContainerMeasurement,
    Measurement,
    MetricTypes,
    NodeMeasurement,
    ProcessMeasurement,
)

from .client import Json
from .leases import Devices
from .slot import index_of


@dataclass(frozen=True)
class Metric:
    suffix: str
    reading: str
    unit: str
    scale: int = 1

    def of(self, devices: Sequence[Json]) -> Measurement | None:
        """Their total, or for temperature the highest."""
        known = [device for device in devices if self.reading in device["readings"]]
        if not known:
            return None
        values = [Decimal(str(device["readings"][self.reading])) * self.scale for device in known]
        value = max(values) if self.unit == "celsius" else sum(values)
        capacities = {
            "bytes": sum(device.get("memoryTotalBytes", 0) for device in known),
            "percent": 100 * len(known),
        }
        capacity = capacities.get(self.unit)
        return Measurement(value, Decimal(capacity) if capacity else None)

    def of_each(self, groups: Mapping[Any, Sequence[Json]]) -> dict[Any, Measurement]:
        return {key: found for key, devices in groups.items() if (found := self.of(devices))}

    def heading(self, kind: str) -> dict[str, Any]:
        return {
            "key": f"{kind}_{self.suffix}",
            "type": MetricTypes.GAUGE,
            "unit_hint": self.unit,
            "stats_filter": frozenset({"avg", "max"}),
        }


METRICS = [
    Metric("mem", "memoryUsedBytes", "bytes"),
    Metric("util", "utilization", "percent", scale=100),
    Metric("power", "powerWatts", "watts"),
    Metric("temperature", "temperatureCelsius", "celsius"),
]


def node_measures(kind: str, devices: Sequence[Json]) -> list[NodeMeasurement]:
    groups = {index_of(device["id"]): [device] for device in devices}
    return [
        NodeMeasurement(**metric.heading(kind), per_node=metric.of(devices), per_device=values)
        for metric in METRICS
        if (values := metric.of_each(groups))
    ]


def container_measures(
    kind: str, devices: Sequence[Json], containers: Mapping[str, Devices]
) -> list[ContainerMeasurement]:
    groups = {
        container: [device for device in devices if device["id"] in ids]
        for container, ids in containers.items()
    }
    return [
        ContainerMeasurement(**metric.heading(kind), per_container=values)
        for metric in METRICS
        if (values := metric.of_each(groups))
    ]


def process_measures(
    kind: str, devices: Sequence[Json], pids: Mapping[int, str]
) -> list[ProcessMeasurement]:
    shares: dict[int, list[Json]] = {}
    for device in devices:
        for holder in device["holders"]:
            if holder["pid"] in pids:
                # A device's readings say nothing about one of several users.
                readings = dict(device["readings"]) if len(device["holders"]) == 1 else {}
                if "memoryUsedBytes" in holder:
                    readings["memoryUsedBytes"] = holder["memoryUsedBytes"]
                shares.setdefault(holder["pid"], []).append({**device, "readings": readings})
    return [
        ProcessMeasurement(**metric.heading(kind), per_process=values)
        for metric in METRICS
        if metric.unit in ("bytes", "percent") and (values := metric.of_each(shares))
    ]
