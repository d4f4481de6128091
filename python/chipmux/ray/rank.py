"""The actor in which a decorated function or class runs: one for each host, or for each chip."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray


@dataclass
class Sealed:
    """A pickled value that only its last receiver opens, since opening an array can seize a TPU."""

    pickled: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.pickled,)


def end_with(agent: int) -> None:
    """The agent's end is the lease's. On a host that is lost or cut off, Ray would be too late."""
    stat = Path(f"/proc/{agent}/stat")
    with contextlib.suppress(OSError):
        while stat.read_text().rpartition(") ")[2][0] != "Z":
            time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGKILL)


class Rank:
    """The user's code arrives after `enter`, because frameworks read variables on import."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()

    def enter(self, agent: int, changes: Mapping[str, str | None], own: Mapping[str, str]) -> int:
        """Returns its process id, for a signal: no call gets through while it is busy."""
        threading.Thread(target=end_with, args=[agent], daemon=True).start()
        # Ray may have put a runtime environment's folders on this one, which stay ahead.
        folders = f"{os.environ.get('PATH')}:{changes.get('PATH') or ''}".split(":")
        path = ":".join(dict.fromkeys(filter(None, folders)))
        for name, value in {**changes, "PATH": path, **own}.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        return os.getpid()

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bytes:
        pickled: bytes = ray.cloudpickle.dumps(self._finish(function(*args, **kwargs)))
        return pickled

    def construct(self, cls: type, /, *args: Any, **kwargs: Any) -> None:
        self._instance = cls(*args, **kwargs)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._finish(getattr(self._instance, method)(*args, **kwargs))

    def ping(self) -> None:
        """Answers once the caller's earlier calls have ended."""

    def _finish(self, result: Any) -> Any:
        return self._loop.run_until_complete(result) if inspect.iscoroutine(result) else result
