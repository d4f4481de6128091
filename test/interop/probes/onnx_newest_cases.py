"""Prints a newer ONNX's node cases as JSON lines, and writes their models into a folder."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx_values import encode


def as_array(value: Any) -> Any:
    if value is None or isinstance(value, list):
        return value and [as_array(item) for item in value]
    array = (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )
    return array.astype(object) if array.dtype.kind == "U" else array


for case in load_model_tests(kind="node"):
    path = Path(sys.argv[1], f"{case.name}.onnx")
    onnx.save(case.model, path)
    inputs, outputs = ([encode(as_array(value)) for value in side] for side in case.data_sets[0])
    record = {
        "name": case.name.removeprefix("test_"),
        "path": str(path),
        "inputs": dict(zip((info.name for info in case.model.graph.input), inputs)),
        "outputs": outputs,
    }
    print(json.dumps(record))
