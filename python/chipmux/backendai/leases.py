"""The chipmux leases behind an agent's kernels."""

from __future__ import annotations

import os
import pwd
import signal
import tempfile
import threading
from collections.abc import Iterable

from .client import ChipmuxError, Client, Json

#: The chipmux ids of one kernel's devices.
Devices = frozenset[str]


class Leases:
    """Keeps one lease for each member of `wanted`.

    A lease is a detached job that does nothing, so it outlives the agent, and the next agent finds
    it in the queue by its note. A hold would not do: its owner's own jobs may draw on one.
    Every method blocks, and may be called from any thread.
    """

    def __init__(self, client: Client, kind: str, note: str) -> None:
        self.wanted: frozenset[Devices] = frozenset()
        #: By lease id. It is replaced and never changed, so that it can be read without the lock.
        self.held: dict[str, Devices] = {}
        #: Under the holds of local users, or promised to those in the queue.
        self.spoken_for: Devices = frozenset()
        self._client = client
        self._kind = kind
        self._note = note
        self._lock = threading.Lock()

    def refresh(self) -> None:
        queue = self._client.call("queue")
        ours = (self._kind, self._note, _user_name())
        held: dict[str, Devices] = {}
        spoken_for: set[str] = set()
        for claim in queue["leases"] + queue["waiting"]:
            devices = frozenset(claim.get("devices") or claim["candidates"])
            if (claim["kind"], claim.get("note"), claim["user"]) == ours:
                held[claim["id"]] = devices
            elif claim["type"] == "hold" or "candidates" in claim:
                spoken_for |= devices
        self.held, self.spoken_for = held, frozenset(spoken_for)

    def take(self, count: int, excluded: Iterable[str]) -> Devices:
        """Leases a valid set of devices now, or raises."""
        with self._lock:
            self.refresh()
            self._end_unwanted()
            # Left in the pool, the devices of a hold by the agent's own user would be chosen first.
            exclusions = [f"!{id}" for id in self.spoken_for.union(excluded)]
            pool = "\n".join([os.environ.get("CHIPMUX_POOL", ""), *exclusions])
            job = self._start("--chips", str(count), "--no-wait", CHIPMUX_POOL=pool)
            devices = frozenset(job["devices"])
            self.held = {**self.held, job["id"]: devices}
            self.wanted |= {devices}
            return devices

    def reconcile(self) -> None:
        with self._lock:
            self.refresh()
            self._end_unwanted()
            # A running kernel has lost its lease. It may have the devices open, as any user, so
            # the request may have to wait; it keeps others from the devices all the same.
            for devices in self.wanted - set(self.held.values()):
                job = self._start("--devices", ",".join(devices), "--adopt")
                self.held = {**self.held, job["id"]: devices}

    def _start(self, *flags: str, **env: str) -> Json:
        # The job's log stays empty, and would pile up with each kernel.
        with tempfile.TemporaryDirectory(prefix="chipmux-") as logs:
            job = self._client.call(
                "run",
                *("--detach", "--kind", self._kind, "--note", self._note, *flags),
                *("--", "sleep", "infinity"),
                env={**env, "XDG_STATE_HOME": logs},
            )
        if job.get("unrecorded"):
            os.kill(job["pid"], signal.SIGTERM)
            raise ChipmuxError(
                "the lease could not be recorded, so it could never be ended. "
                "Repair chipmux's state folder, or set CHIPMUX_STATE_DIR."
            )
        return job

    def _end_unwanted(self) -> None:
        kept = {id: devices for id, devices in self.held.items() if devices in self.wanted}
        if unwanted := self.held.keys() - kept.keys():
            self._client.call("cancel", *unwanted)
        self.held = kept


def _user_name() -> str:
    """As chipmux shows it."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())
