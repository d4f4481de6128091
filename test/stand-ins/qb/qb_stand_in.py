"""Accelerator and Model for qb Runtime's extension, on the nodes of a simulated host.

A model is JSON, as test/support/mxq.ts writes it. It is computed in numpy, quantized to int8 on
the way in and out. The limits and statuses are those that Mobilint documents or logs.
"""

from __future__ import annotations

import ctypes
import itertools
import json
import mmap
import os
import threading
import time
import weakref
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import real_qb_extension as real

__all__ = ["Accelerator", "Model", "set_log_level"]

FAMILIES = {
    "aries": ("aries-rb", "aries"),
    "regulus": ("regulus-rb", "regulus-npu"),
    "regulus-usb": ("regulus-rb-usb", "regulus-usb"),
}
PINNED_BYTES = 64 * 2**20
OPERATIONS = {
    "polynomial": lambda model, x: [x * x + x],
    "sumAndDifference": lambda model, a, b: [a + b, a - b],
    "classifier": lambda model, x: [x.mean((-3, -2), keepdims=True) @ np.float32(model["weights"])],
}

real_model, real_set_log_level = real.Model, real.set_log_level
libc = ctypes.CDLL(None)
libc.getenv.restype = ctypes.c_char_p
# Like the real logger, this one keeps the stream that was C's stdout when it was loaded.
log_stream = ctypes.c_void_p(ctypes.c_void_p.in_dll(libc, "stdout").value)
shows_lifecycle = True


def set_log_level(level: Any) -> None:
    global shows_lifecycle
    shows_lifecycle = int(level) <= int(real.LogLevel.Info)
    real_set_log_level(level)


def log(level: str, text: str) -> None:
    if level == "E" or shows_lifecycle:
        libc.fputs(f"{level}0101 00:00:00.000 1 stand_in.cc:1] {text}\n".encode(), log_stream)
        libc.fflush(log_stream)


def fail(status: str, reason: str) -> NoReturn:
    log("E", reason)
    raise real.QbRuntimeError(f"{status} occurred.\nPlease see the documentation.")


class Accelerator:
    def __init__(self, family: str, number: int) -> None:
        self.name, prefix = FAMILIES.get(family) or fail("Acc_UnknownDevice", family)
        root = libc.getenv(b"CHIPMUX_ROOT").decode()
        paths = (f"{root}/dev/{prefix}{n}" for n in itertools.count())
        nodes = list(itertools.takewhile(os.path.exists, paths))
        if visible := libc.getenv(b"QBRUNTIME_VISIBLE_DEVICES"):
            nodes = [nodes[int(n)] for n in visible.split(b",") if 0 <= int(n) < len(nodes)]
        if number >= len(nodes):
            fail("Acc_DeviceNotFound", f"Device #{number} is not there.")
        weakref.finalize(self, os.close, os.open(nodes[number], os.O_RDWR))
        self.pinned: weakref.WeakSet[PinnedMemory] = weakref.WeakSet()

    def get_device_name(self) -> str:
        return self.name

    def allocate_pinned_memory(self, shape: list[int], dtype: np.dtype) -> PinnedMemory:
        if self.name != "regulus-rb":
            fail("NotImplemented", "This device has no pinned memory.")
        if dtype not in (np.float32, np.uint8):
            raise TypeError("dtype must be float32 or uint8")
        if min(shape, default=0) <= 0:
            fail("Model_ShapeMismatched", "A shape must have positive dimensions.")
        size = int(np.prod(shape)) * dtype.itemsize
        if size + sum(memory.array.nbytes for memory in self.pinned) > PINNED_BYTES:
            fail("BadAlloc", "There is not enough pinned memory.")
        return PinnedMemory(self, shape, dtype, size)


class PinnedMemory:
    """It is not zeroed, is unmapped when dropped, and shows by name in /proc/self/maps."""

    def __init__(self, device: Accelerator, shape: list[int], dtype: np.dtype, size: int) -> None:
        with open(os.memfd_create("qb-pinned"), "r+b", buffering=0) as file:
            file.write(b"\xa5" * size)
            self.array = np.ndarray(shape, dtype, mmap.mmap(file.fileno(), size))
        self.__array_interface__ = self.array.__array_interface__
        self.device = weakref.ref(device)
        device.pinned.add(self)


def scale_of(values: list[float]) -> Any:
    scale = real.Scale()
    scale.is_uniform, scale.is_asymmetric = len(values) == 1, False
    scale.scale, scale.scale_list = (values[0], []) if len(values) == 1 else (0, values)
    return scale


def to_int8(values: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(values), -128, 127).astype(np.int8)


def variant_of(shapes: dict[str, Any]) -> Any:
    return SimpleNamespace(
        get_model_input_shape=lambda: shapes["inputs"],
        get_model_output_shape=lambda: shapes["outputs"],
    )


class Model:
    def __init__(self, path: str, config: Any) -> None:
        try:
            with open(path.encode(), "rb") as file:
                self.model = model = json.load(file)
        except (OSError, ValueError):
            real_model(path, config)
            raise
        modes = [getattr(real.CoreMode, mode) for mode in model["modes"]]
        self.mode = config.get_core_mode()
        if self.mode == real.CoreMode.Auto and len(modes) == 1:
            self.mode = modes[0]
        if self.mode not in modes:
            fail("Model_MXQAndModelConfigNotMatch", f"The model is for {model['modes']}.")
        self.config = config
        self.variants = [variant_of(shapes) for shapes in model["variants"]]
        self.get_model_input_shape = self.variants[0].get_model_input_shape
        self.get_model_output_shape = self.variants[0].get_model_output_shape
        self.device: Accelerator | None = None
        self.meeting = threading.Barrier(model.get("meeting", 1))

    def launch(self, device: Accelerator) -> None:
        if device.name not in self.model["devices"]:
            fail("Model_IsNotSupportedHardware", f"The model is for {self.model['devices']}.")
        self.target_cores = self.config.core_ids or [
            self.core_id(cluster, getattr(real.Core, f"Core{number}"))
            for cluster in self.config.clusters or [real.Cluster.Cluster0, real.Cluster.Cluster1]
            for number in range(4)
        ]
        if device.name != "aries-rb":
            self.target_cores = self.target_cores[:1]
        cores_for_a_call = {"Single": 1, "Global8": 8}.get(self.mode.name, 4)
        self.free_cores = threading.Semaphore(len(self.target_cores) // cores_for_a_call)
        self.device = device
        log("I", "Model launched.")

    @staticmethod
    def core_id(cluster: Any, core: Any) -> Any:
        core_id = real.CoreId()
        core_id.cluster, core_id.core = cluster, core
        return core_id

    def dispose(self) -> None:
        self.device = None
        log("I", "Model disposed.")

    def get_core_mode(self) -> Any:
        return self.mode

    def get_num_model_variants(self) -> int:
        return len(self.variants)

    def get_model_variant_handle(self, index: int) -> Any:
        return self.variants[index]

    def get_model_input_data_type(self) -> Any:
        return getattr(real.DataType, self.model["inputDType"])

    def get_input_scale(self) -> list[Any]:
        return [scale_of(self.model["inputScale"]) for _ in self.get_model_input_shape()]

    def get_output_scale(self) -> list[Any]:
        return [scale_of(self.model["outputScale"]) for _ in self.get_model_output_shape()]

    def infer(self, inputs: list[np.ndarray], cache_size: int, to_float: bool = False) -> Any:
        model, dtype = self.model, inputs[0].dtype
        if not self.device:
            fail("Model_NotLaunched", "The model is not launched.")
        if "fault" in model:
            fail(model["fault"], "The model was made to fail.")
        if "seconds" in model:
            self.occupy_cores(model["seconds"])
        if model["operation"] == "none":
            return inputs
        if dtype != np.int8 and dtype != model["inputDType"].lower():
            fail("Model_DtypeMismatched", f"The model takes {model['inputDType']}.")
        scale_in, scale_out = np.float32(model["inputScale"]), np.float32(model["outputScale"])
        held = [x if dtype != np.float32 else to_int8(x * scale_in) for x in inputs]
        results = OPERATIONS[model["operation"]](model, *(x / scale_in for x in held))
        outputs = [to_int8(y / scale_out) for y in results]
        return outputs if dtype == np.int8 and not to_float else [y * scale_out for y in outputs]

    def occupy_cores(self, seconds: float) -> None:
        """Lasts until as many calls are on the cores at once as the model asks to meet."""
        with self.free_cores:
            time.sleep(seconds)
            try:
                self.meeting.wait(20)
            except threading.BrokenBarrierError:
                fail("Acc_NPUTimeout", "Too few calls were on the cores at once.")

    def infer_chw(self, inputs: list[np.ndarray], cache_size: int, to_float: bool = False) -> Any:
        outputs = self.infer([np.moveaxis(x, -3, -1) for x in inputs], cache_size, to_float)
        return [np.ascontiguousarray(np.moveaxis(y, -1, -3)) for y in outputs]

    def infer_to_float(self, inputs: list[np.ndarray], cache_size: int) -> Any:
        return self.infer(inputs, cache_size, True)

    def infer_chw_to_float(self, inputs: list[np.ndarray], cache_size: int) -> Any:
        return self.infer_chw(inputs, cache_size, True)

    def infer_pinned_memory(
        self, inputs: list[PinnedMemory], outputs: list[PinnedMemory], cache_size: int
    ) -> None:
        if self.model["operation"] == "none":
            return
        if any(memory.device() is not self.device for memory in inputs + outputs):
            fail("PinnedMemory_NotAvailable", "That memory's Accelerator is gone.")
        if self.model.get("offloads"):
            fail("Model_NotSupported", "A model with CPU offload cannot use pinned memory.")
        if any(memory.array.ndim == 4 and len(memory.array) > 1 for memory in inputs):
            fail("Model_ShapeMismatched", "Pinned memory cannot hold a batch.")
        results = self.infer([memory.array for memory in inputs], cache_size)
        for memory, result in zip(outputs, results):
            if memory.array.dtype != np.float32 or memory.array.size != result.size:
                fail("Model_ShapeMismatched", "A pinned output has the wrong shape.")
            memory.array[...] = result.reshape(memory.array.shape)
