"""The actor in which a decorated function or class runs: one for each host, or for each chip."""

from __future__ import annotations

import asyncio
import importlib.util
import inspect
import os
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ray

from .tree import GuardedTree


@dataclass
class Sealed:
    """A pickled value that only its last receiver opens, since opening an array can seize a TPU."""

    pickled: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.pickled,)


def load_hook(path: str) -> None:
    spec: Any = importlib.util.spec_from_file_location("chipmux_launch_hook", path)
    spec.loader.exec_module(importlib.util.module_from_spec(spec))


def join_folders(*lists: str | None) -> str:
    folders = ":".join(filter(None, lists)).split(":")
    return ":".join(dict.fromkeys(filter(None, folders)))


class Rank:
    """The user's code arrives after `enter`, because frameworks read variables on import."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()

    def enter(self, brief: Mapping[str, Any], own: Mapping[str, str]) -> None:
        """`brief` is from this host's agent, and `own` has the variables that the user gave."""
        self._tree = GuardedTree(brief["guard"], brief["mark"])
        changes = brief["changes"]
        # Ray may have put a runtime environment's folders on these, which stay ahead of the host's.
        path = join_folders(os.environ.get("PATH"), changes.get("PATH"))
        hook, _, others = changes["PYTHONPATH"].partition(":")
        python_path = join_folders(hook, os.environ.get("PYTHONPATH"), others)
        for name, value in {**changes, "PATH": path, **own, "PYTHONPATH": python_path}.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        # This interpreter started before the hook was on its path.
        load_hook(f"{hook}/sitecustomize.py")

    def leave(self) -> None:
        """Returns once all that the user's code has left running has ended."""
        self._tree.stop_the_others()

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
