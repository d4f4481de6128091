"""What the agent's configuration and the plugin's own allow."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from . import log
from .client import Json
from .slot import Slot, index_of

TESTED_AGENT = "26.9"
DEFAULT_TIMEOUT_SECONDS = 10
LONGEST_TIMEOUT_SECONDS = 600


class Unsupported(Exception):
    """Says why the plugin cannot run, and what to change."""


def check_agent(slot: Slot, config: Mapping[str, Any]) -> None:
    """Raises for a setting under which a declared slot would stop the agent or break kernels."""
    try:
        backend, resource = config["agent"]["backend"], config["resource"]
        mode, order = resource["allocation-mode"], resource["allocation-order"]
    except KeyError as error:
        message = f"this version of the agent is unsupported: it has no setting {error}"
        raise Unsupported(message) from None
    if backend != "docker":
        raise Unsupported(f'the "{backend}" backend passes no device to kernels; use "docker"')
    if mode not in ("shared", "manual"):
        raise Unsupported(f'allocation-mode "{mode}" is unsupported; use "shared" or "manual"')
    if slot.kind not in order:
        raise Unsupported(f'add "{slot.kind}" to allocation-order under [resource], before "cpu"')
    if mode == "manual" and not all(slot.name in each for each in _manual_shares(config)):
        raise Unsupported(f'give every agent a "{slot.name}" under [resource.allocations.devices]')

    agent = version("backend.ai-agent")
    if not agent.startswith(f"{TESTED_AGENT}."):
        message = "chipmux %s: agent %s is unsupported and may misbehave; %s is the tested release"
        log.warning(message, slot.kind, agent, TESTED_AGENT)


def _manual_shares(config: Mapping[str, Any]) -> list[Mapping[Any, Any]]:
    def devices_of(allocations: Mapping[str, Any] | None) -> Any:
        return (allocations or {}).get("devices", {})

    common = devices_of(config["resource"].get("allocations"))
    return [devices_of(agent.get("resource")) or common for agent in config.get("agents") or [{}]]


def lease_note(config: Mapping[str, Any]) -> str:
    """Tells this agent's leases from those of another on the host, across restarts."""
    return f"Backend.AI agent {config['agent'].get('id') or config['etcd']['namespace']}"


def host_address(config: Mapping[str, Any]) -> str:
    """Where the manager reaches the agent. Unlike an engine's `host-gateway`, it cannot fail."""
    agent = config["agent"]
    host: str = (agent.get("advertised-rpc-addr") or agent["rpc-listen-addr"])["host"]
    return f"[{host}]" if ":" in host else host


def timeout_seconds(plugin_config: Mapping[str, Any]) -> float:
    text = str(plugin_config.get("timeout", DEFAULT_TIMEOUT_SECONDS))
    seconds = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*s?\s*", text)
    if seconds and 0 < float(seconds[1]) <= LONGEST_TIMEOUT_SECONDS:
        return float(seconds[1])
    raise Unsupported(f"timeout is {text!r}; give seconds, up to {LONGEST_TIMEOUT_SECONDS}")


def masked_devices(
    slot: Slot, plugin_config: Mapping[str, Any], devices: Sequence[Json]
) -> set[str]:
    """The ids of those that `device_mask` or chipmux's pool keeps from kernels."""
    names = {
        name: device["id"]
        for device in devices
        for name in (device["id"], index_of(device["id"]), device.get("pci"))
    }
    mask = str(plugin_config.get("device_mask", "")).lower().replace(",", " ").split()
    # Not an error, because the mask is the same for every host of the cluster.
    if unknown := [name for name in mask if name not in names]:
        log.warning("chipmux %s: device_mask names no device here with %s", slot.kind, unknown)
    outside_pool = {device["id"] for device in devices if device.get("outsidePool")}
    return outside_pool | {names[name] for name in mask if name in names}
