"""Puts a rank, and all that it starts, under its guard: src/slice/host/slice-actor-guard.ts."""

from __future__ import annotations

import contextlib
import os
import re
import resource
import signal
import threading
import time
from pathlib import Path

import ray

#: Python has no name for it. src/host/lineage.ts says why it is the mark.
RLIMIT_LOCKS = 10
POLL_SECONDS = 0.05


class GuardedTree:
    """Ray kills a worker's children as the worker ends, so the rank tries to be the last to go."""

    def __init__(self, guard: int, mark: int) -> None:
        self._guard, self._pid = guard, os.getpid()
        self._limit = re.compile(rf"^Max file locks +{mark} ", re.MULTILINE)
        resource.setrlimit(RLIMIT_LOCKS, (mark, resource.getrlimit(RLIMIT_LOCKS)[1]))
        signal.signal(signal.SIGTERM, self._on_term)
        threading.Thread(target=self._end_with_guard, daemon=True).start()

    def stop_the_others(self) -> None:
        self._outlast_the_others(signal.SIGTERM)

    def _on_term(self, number: int, _frame: object) -> None:
        # A forked child has this handler too.
        if os.getpid() == self._pid:
            self._outlast_the_others(signal.SIGUSR2)
            # Any other exit has Ray report a system error, for every rank.
            ray.actor.exit_actor()
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    def _outlast_the_others(self, request: int) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._guard, request)
        while any(map(self._is_other_member, Path("/proc").glob("[0-9]*"))):
            time.sleep(POLL_SECONDS)

    def _is_other_member(self, process: Path) -> bool:
        with contextlib.suppress(OSError):
            if process.name != str(self._pid) and self._limit.search(
                (process / "limits").read_text()
            ):
                return is_running(process)
        return False

    def _end_with_guard(self) -> None:
        """Its end is the lease's. On a host that is lost or cut off, Ray would be too late."""
        while is_running(Path(f"/proc/{self._guard}")):
            time.sleep(4 * POLL_SECONDS)
        os.kill(self._pid, signal.SIGKILL)


def is_running(process: Path) -> bool:
    try:
        return not (process / "stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    except OSError:
        return False
