"""The devices that the agent may use, and whether they and chipmux are well."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from . import log
from .client import ChipmuxError, Client, Json


class Monitor:
    def __init__(self, kind: str) -> None:
        #: By id, as they were when the agent started.
        self.devices: dict[str, Json] = {}
        #: Why the plugin is disabled, if it is.
        self.problem: str | None = None
        self._kind = kind
        self._client: Client | None = None

    def enable(self, client: Client, devices: Sequence[Json]) -> None:
        self._client = client
        self.devices = {device["id"]: device for device in devices}
        log.info("chipmux %s: offering %s (%s)", self._kind, ",".join(self.devices), self._models())

    def disable(self, problem: str, *, expected: bool = False) -> None:
        if problem != self.problem:
            level = logging.INFO if expected else logging.ERROR
            log.log(level, "chipmux %s: disabled: %s", self._kind, problem)
        self.problem = problem

    async def look(self) -> list[Json]:
        """The devices as they are now. For as long as chipmux fails, there are none."""
        if not self._client:
            return []
        try:
            listing = await self._client.ask("ls", "--kind", self._kind)
        except ChipmuxError as error:
            self.disable(str(error))
            return []
        present = {device["id"]: device for device in listing["devices"]}
        # An id is a position, so one device's leaving the bus would rename those after it.
        if changed := [
            id
            for id, device in self.devices.items()
            if id not in present or present[id].get("pci") != device.get("pci")
        ]:
            cause = "; ".join(listing["warnings"]) or "restart the agent"
            self.disable(f"{','.join(changed)} went missing or changed address: {cause}")
            return []
        if self.problem:
            log.info("chipmux %s: enabled again", self._kind)
            self.problem = None
        return [present[id] for id in self.devices]

    async def health(self) -> Json:
        devices = await self.look()
        faults = [f"{device['id']}: {device['reason']}" for device in devices if "reason" in device]
        if self.problem:
            status = "unavailable"
        elif not faults:
            status = "healthy"
        else:
            status = "degraded" if len(faults) < len(devices) else "offline"
        return {
            "status": status,
            "status_info": self.problem or "; ".join(faults) or None,
            "metadata": {
                device["id"]: f"{device['model']}, {device['state']}" for device in devices
            },
        }

    def summary(self) -> dict[str, str]:
        """For each heartbeat, which must not wait for chipmux."""
        summary = {f"{self._kind}_support": "false" if self.problem else "true"}
        return summary | ({"reason": self.problem} if self.problem else {"models": self._models()})

    def _models(self) -> str:
        return ", ".join(sorted({device["model"] for device in self.devices.values()}))
