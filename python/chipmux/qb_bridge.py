"""Calls Mobilint's qb Runtime for src/compute/drivers/qb, from inside the Node process.

A request is a JSON list of an operation's name and its arguments, then a tab, and then the
addresses of any arrays in the caller's memory. The runtime's own objects go by handle.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import json
import os
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Spec = tuple[list[int], str]

_SHOWS_LOG = bool(os.environ.get("QBRUNTIME_LOG_LEVEL"))
# The runtime's errors carry only a status, and the reason goes to its log. It never has to wait
# for this pipe, which is read after a failure.
_log, _log_sink = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)


@contextlib.contextmanager
def _c_stdout_to(fd: int) -> Iterator[None]:
    libc = ctypes.CDLL(None)
    libc.fdopen.restype = ctypes.c_void_p
    stdout = ctypes.c_void_p.in_dll(libc, "stdout")
    original, stdout.value = stdout.value, libc.fdopen(fd, b"w")
    libc.setbuf(stdout, None)
    try:
        yield
    finally:
        stdout.value = original


# The logger keeps for good whichever stream is C's stdout while the runtime is being loaded.
with _c_stdout_to(2 if _SHOWS_LOG else _log_sink):
    import qbruntime as qb
# Before this, a device could not be opened by the name of its family.
if not hasattr(qb.Accelerator, "get_device_name"):
    raise ImportError(f"it is {qb.__version__}, and 1.4 or later is needed")
if not _SHOWS_LOG:
    qb.set_log_level(qb.LogLevel.Warn)

# The whole address space as one buffer, since a buffer for each array would cost 3 µs a time.
_MEMORY = memoryview((ctypes.c_char * 2**62).from_address(1))
_objects: dict[int, Any] = {}
# By the handle of a device: the handles of what has been made on it, and its threads.
_made_on: dict[int, set[int]] = {}
_threads: dict[int, list[tuple[socket.socket, threading.Thread]]] = {}
_handles = itertools.count()
_this_thread = threading.local()
_operations: dict[str, Callable[..., object]] = {}
# This part of a request repeats from one inference to the next.
_decode = functools.lru_cache(256)(json.loads)


def answer(request: str) -> str:
    """The result in JSON, nothing if there is none, or `!` and a description of the failure."""
    try:
        call, _, addresses = request.partition("\t")
        name, *arguments = _decode(call)
        result = _operations[name](*arguments, *addresses.split())
        return "" if result is None else json.dumps(result)
    except Exception as error:
        log = b""
        with contextlib.suppress(BlockingIOError):
            log = os.read(_log, 1 << 20)
        failure = {"type": type(error).__name__, "text": str(error)}
        return "!" + json.dumps({**failure, "log": log.decode(errors="replace")})


def _answer_in_c(request: bytes) -> int | None:
    """The text stays where it is until this thread's next call."""
    if not (text := answer(request.decode())):
        return None
    _this_thread.text = ctypes.create_string_buffer(text.encode())
    return ctypes.addressof(_this_thread.text)


_c_function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(_answer_in_c)
ANSWER_ADDRESS = ctypes.cast(_c_function, ctypes.c_void_p).value


def _operation(function: Callable[..., object]) -> Callable[..., object]:
    _operations[function.__name__] = function
    return function


def _keep(value: object, device: int | None = None) -> int:
    handle = next(_handles)
    _objects[handle] = value
    if device is not None:
        _made_on[device].add(handle)
    return handle


def _arrays(specs: list[Spec], addresses: tuple[str, ...]) -> list[Any]:
    return [
        np.ndarray(shape, dtype, _MEMORY, int(address) - 1)
        for (shape, dtype), address in zip(specs, addresses)
    ]


@_operation
def start_thread(device: int) -> int:
    """A socket on which a new thread answers one request a line, until it is closed."""
    ours, theirs = socket.socketpair()

    def serve() -> None:
        with contextlib.suppress(ConnectionError), ours, ours.makefile("rb") as requests:
            for request in requests:
                ours.sendall(answer(request.decode()).encode() + b"\n")

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    _threads[device].append((ours, thread))
    return theirs.detach()


@_operation
def open_device(family: str, number: int) -> object:
    accelerator = qb.Accelerator(family, number)
    name = accelerator.get_device_name()
    handle = _keep(accelerator)
    _made_on[handle], _threads[handle] = set(), []
    return {"handle": handle, "name": name, "version": qb.__version__}


@_operation
def close_device(device: int) -> None:
    """Also finishes the calls, and frees the objects, that a terminated worker has left."""
    for ours, thread in _threads.pop(device):
        with contextlib.suppress(OSError):
            ours.shutdown(socket.SHUT_RD)
        thread.join()
    for handle in sorted(_made_on[device], reverse=True):
        with contextlib.suppress(qb.QbRuntimeError):
            free(device, handle)
    del _made_on[device], _objects[device]


@_operation
def free(device: int, handle: int) -> None:
    """Pinned memory goes with the last reference to it."""
    _made_on[device].remove(handle)
    value = _objects.pop(handle)
    if isinstance(value, qb.Model):
        value.dispose()


@_operation
def allocate(device: int, dtype: str, shape: list[int]) -> object:
    memory = _objects[device].allocate_pinned_memory(shape, dtype)
    memory[...] = 0
    return {"handle": _keep(memory, device), "address": memory[...].ctypes.data}


@_operation
def launch(device: int, path: str, mode: str, cores: list[int], clusters: list[int]) -> object:
    all_clusters = [qb.Cluster.Cluster0, qb.Cluster.Cluster1]
    in_cluster = [qb.Core.Core0, qb.Core.Core1, qb.Core.Core2, qb.Core.Core3]
    all_cores = [qb.CoreId(cluster, core) for cluster in all_clusters for core in in_cluster]
    arguments: dict[str, list[object]] = {
        "single": [None, [all_cores[core] for core in cores]],
        "multi": [[all_clusters[cluster] for cluster in clusters]],
        "global4": [[all_clusters[cluster] for cluster in clusters]],
    }
    config = qb.ModelConfig()
    if not getattr(config, f"set_{mode}_core_mode")(*arguments.get(mode, [])):
        raise qb.QbRuntimeError("Model_NoTargetCores")
    model = qb.Model(path, config)
    model.launch(_objects[device])
    variants = [model.get_model_variant_handle(n) for n in range(model.get_num_model_variants())]
    targets = model.get_target_cores()
    return {
        "coreMode": model.get_core_mode().name.lower(),
        "cores": [number for number, core in enumerate(all_cores) if core in targets],
        "inputDType": model.get_model_input_data_type().name.lower(),
        "inputShapes": [variant.get_model_input_shape() for variant in variants],
        "outputShapes": [variant.get_model_output_shape() for variant in variants],
        "inputScales": [_quantization(scale) for scale in model.get_input_scale()],
        "outputScales": [_quantization(scale) for scale in model.get_output_scale()],
        "handle": _keep(model, device),
    }


def _quantization(scale: Any) -> object:
    zero_points = (scale.zero_points or [scale.zero_point]) if scale.is_asymmetric else [0]
    scales = [scale.scale] if scale.is_uniform else scale.scale_list
    return {"scale": scales, "zeroPoint": zero_points}


@_operation
def infer(model: int, method: str, inputs: list[Spec], *addresses: str) -> object:
    """The outputs stay where they are until this thread's next call."""
    outputs = getattr(_objects[model], method)(_arrays(inputs, addresses))
    _this_thread.outputs = outputs = [np.ascontiguousarray(output) for output in outputs]
    return [(output.ctypes.data, output.nbytes, output.shape) for output in outputs]


@_operation
def infer_into(model: int, method: str, specs: list[Spec], inputs: int, *addresses: str) -> None:
    """The arrays after the first `inputs` get the outputs."""
    arrays = _arrays(specs, addresses)
    # The runtime's own `outputs` argument takes neither a batch nor another dtype than the input's.
    for index, result in enumerate(getattr(_objects[model], method)(arrays[:inputs]), inputs):
        arrays[index][...] = result.reshape(specs[index][0])


@_operation
def infer_pinned(model: int, inputs: list[int], outputs: list[int]) -> None:
    _objects[model].infer_pinned_memory(
        [_objects[memory] for memory in inputs], [_objects[memory] for memory in outputs]
    )
