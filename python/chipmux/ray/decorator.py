"""`remote`, and what it makes of functions and classes. All of this runs in the caller."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import re
import subprocess
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import ray
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..command import executable
from .actor_run import Call
from .conductor import Conductor
from .errors import SliceError

# So that only the caller needs chipmux installed.
ray.cloudpickle.register_pickle_by_value(sys.modules[__package__])

#: Every rank's result is awaited at once, and `stop` must still get through.
MOST_CALLS = 1_000_000
#: The longest duration that chipmux takes, which stands in for `math.inf`.
LONGEST_WAIT_SECONDS = 24 * 86_400


def remote(
    topology: Mapping[str, int] | str,
    multislice: bool = False,
    device_mode: bool = False,
    env: Mapping[str, Any] | None = None,
    *,
    wait: float | None = None,
    retries: int = 0,
    host_retries: int = 10,
    grace: float | None = None,
) -> Callable[[Any], Callable[..., Any]]:
    """Runs a function, or keeps an instance of a class, on every host of whole TPU slices.

    A call of the function, or of a method, returns one object ref for each rank.

    Args:
        topology: A type and how many slices of it, such as `{"v6e-32": 2}`, or just a type.
        multislice: Joins the slices into one job. Otherwise each is a replica.
        device_mode: One rank for each chip, instead of one for each host.
        env: Variables for every rank.
        wait: Seconds to wait for slices. The default is for ever if they are in use, and not at all
            if the cluster lacks them.
        retries: How often a function starts again after a rank has failed.
        host_retries: How often a function starts again after a host is lost.
        grace: Seconds between TERM and KILL, when ranks are stopped. The default is 3.
    """
    slice_type, slices = parse_topology(topology)
    flags = [
        f"--type={slice_type}",
        f"--slices={slices}",
        f"--retries={retries}",
        f"--host-retries={host_retries}",
        *([] if multislice else ["--replicas"]),
        *(["--per-chip"] if device_mode else []),
        *([] if wait is None else [f"--wait={min(wait, LONGEST_WAIT_SECONDS)}s"]),
        *([] if grace is None else [f"--grace={grace}s"]),
    ]
    request = Request(flags, parse_variables(env or {}))

    def decorate(target: Any) -> Callable[..., Any]:
        if not (inspect.isfunction(target) or inspect.isclass(target)):
            fix = "Put it on a plain function or class, in place of @ray.remote."
            raise SliceError("BAD_USAGE", f"chipmux.ray.remote cannot run {target!r}", fix)

        @functools.wraps(target, updated=())
        def launch(*args: Any, **kwargs: Any) -> Any:
            conductor, ranks = request.start(target, args, kwargs)
            if inspect.isclass(target):
                return Instances(target, conductor, ranks)
            results = [conductor.result.remote(rank) for rank in range(len(ranks))]
            ray.get(conductor.until_all_awaited.remote())
            return results

        return launch

    return decorate


def parse_topology(topology: Mapping[str, int] | str) -> tuple[str, int]:
    if isinstance(topology, str):
        return topology, 1
    if isinstance(topology, Mapping) and len(topology) == 1:
        [(slice_type, slices)] = topology.items()
        if re.fullmatch(r"[1-9]\d*", str(slices)):
            return slice_type, slices
    fix = 'Write @remote(topology={"v6e-32": 1}).'
    message = f"topology must name one type and a count from 1, but is {topology!r}"
    raise SliceError("BAD_USAGE", message, fix)


def parse_variables(env: Mapping[str, Any]) -> dict[str, str]:
    for name in env:
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name)):
            fix = "Use letters, digits and underscores."
            raise SliceError("BAD_USAGE", f"{name!r} in env is not a variable's name", fix)
    return {name: str(value) for name, value in env.items()}


@dataclass
class Request:
    #: Those of `slice run`, which has the rules for types and the defaults.
    flags: list[str]
    #: Kept off its command line, which other users can read.
    env: dict[str, str]

    def start(self, target: Any, args: Any, kwargs: Any) -> tuple[Any, list[Any]]:
        """Returns a conductor and its ranks."""
        if ray.util.client.ray.is_connected():
            fix = "Run this on a node of the cluster, as with `ray job submit`."
            raise SliceError("UNSUPPORTED", "chipmux.ray does not work through Ray Client", fix)
        call = Call(
            ray.put(target),
            [as_ref(arg) for arg in args],
            {name: as_ref(arg) for name, arg in kwargs.items()},
            inspect.isclass(target),
        )
        # It reads chipmux's archive from this node's disk.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor = ray.remote(num_cpus=0, max_concurrency=MOST_CALLS, scheduling_strategy=here)
        conductor = actor(Conductor).remote()
        starting = conductor.start.remote(self.plan(call), call)
        try:
            return conductor, fetch(starting)
        except KeyboardInterrupt:
            conductor.stop.remote()
            raise

    def plan(self, call: Call) -> Any:
        dry_run = ["slice", "run", "--dry-run", "--json", "--no-upload", *self.flags, "--", "ray"]
        try:
            done = subprocess.run([executable(), *dry_run], capture_output=True, check=False)
            answer = json.loads(done.stdout)
        except (OSError, ValueError) as error:
            fix = "Install chipmux's wheel, or name the chipmux command in CHIPMUX_COMMAND."
            raise SliceError("COMMAND_NOT_FOUND", f"cannot run {executable()}", fix) from error
        if "error" in answer:
            raise SliceError(**answer["error"])
        # An instance's state cannot be made again.
        retries = {} if call.makes_instance else answer["plan"]["retries"]
        task = {"type": "environment"}
        return {**answer["plan"], "task": task, "env": self.env, "retries": retries}


def as_ref(value: Any) -> Any:
    return value if isinstance(value, ray.ObjectRef) else ray.put(value)


def fetch(ref: Any) -> Any:
    """Raises chipmux's own errors without Ray's traceback around them."""
    try:
        return ray.get(ref)
    except RayTaskError as error:
        raise (error.cause if isinstance(error.cause, SliceError) else error) from None


class Instances:
    """One instance on each rank. It has no public names, which leaves them all to the class."""

    def __init__(self, cls: type, conductor: Any, ranks: list[Any]) -> None:
        self.__class, self.__conductor, self.__ranks = cls, conductor, ranks
        self.__end = conductor.end.remote()
        self.__release = weakref.finalize(self, release_when_dropped, conductor, ranks)
        # Ray frees all that belongs to a job that has ended.
        self.__release.atexit = False

    def __getattr__(self, name: str) -> Callable[..., list[Any]]:
        if name.startswith("_Instances__") or not callable(getattr(self.__class, name, None)):
            raise AttributeError(f"the class on the slice has no method {name!r}")

        def broadcast(*args: Any, **kwargs: Any) -> list[Any]:
            if ray.wait([self.__end], timeout=0)[0] or not self.__release.alive:
                raise ray.get(self.__end) or SliceError(
                    "LEASE_ENDED", "its slices have been freed", "Make a new instance."
                )
            return [rank.call.remote(name, *args, **kwargs) for rank in self.__ranks]

        return broadcast

    def __enter__(self) -> Instances:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        self.__release.detach()
        try:
            if error is None:
                ray.wait([stop_after_calls(self.__conductor, self.__ranks)])
        finally:
            ray.get(self.__conductor.stop.remote())

    def __reduce__(self) -> NoReturn:
        raise TypeError("an instance on a slice cannot leave its process; pass its results instead")


def stop_after_calls(conductor: Any, ranks: list[Any]) -> Any:
    return conductor.stop.remote([rank.ping.remote() for rank in ranks])


def release_when_dropped(conductor: Any, ranks: list[Any]) -> None:
    # After `ray.shutdown()`, any call would start a new Ray, or be refused by the next one.
    if ray.is_initialized():
        with contextlib.suppress(Exception):
            stop_after_calls(conductor, ranks)
