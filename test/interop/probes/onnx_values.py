"""How the probes hand ONNX's values to a test."""

import base64
from typing import Any

from onnx import numpy_helper


def encode(value: Any) -> Any:
    if value is None or isinstance(value, list):
        return value and [encode(item) for item in value]
    if value.dtype == object:
        return {"shape": value.shape, "strings": value.flatten().tolist()}
    tensor = numpy_helper.from_array(value)
    return {
        "shape": value.shape,
        "type": tensor.data_type,
        "bytes": base64.b64encode(tensor.raw_data).decode(),
    }
