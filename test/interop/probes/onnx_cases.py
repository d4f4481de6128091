"""Prints ONNX's backend node cases as JSON lines, with how Python's onnxruntime fares on each."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx_values import encode

onnxruntime.set_default_logger_severity(4)


def read(path: Path, declared: onnx.TypeProto) -> Any:
    message, convert = {
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    }[declared.WhichOneof("value")]
    return convert(message.FromString(path.read_bytes()))


def matches(actual: Any, expected: Any) -> bool:
    if expected is None or isinstance(expected, list):
        return len(actual or []) == len(expected or []) and all(
            map(matches, actual or [], expected or [])
        )
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return bool(np.array_equal(actual, expected))
    return bool(
        np.allclose(
            actual.astype(float), expected.astype(float), rtol=1e-3, atol=1e-5, equal_nan=True
        )
    )


def outcome(model: Path, feeds: dict[str, Any], expected: list[Any]) -> str:
    try:
        session = onnxruntime.InferenceSession(model)
    except Exception:
        return "does not load"
    try:
        actual = session.run(None, feeds)
    except Exception:
        return "does not run"
    return "passes" if all(map(matches, actual, expected)) else "differs"


for case in sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()):
    graph = onnx.load(case / "model.onnx").graph
    data = case / "test_data_set_0"
    feeds = {
        info.name: read(data / f"input_{n}.pb", info.type) for n, info in enumerate(graph.input)
    }
    expected = [read(data / f"output_{n}.pb", info.type) for n, info in enumerate(graph.output)]
    record = {
        "name": case.name.removeprefix("test_"),
        "path": str(case / "model.onnx"),
        "inputs": {name: encode(value) for name, value in feeds.items()},
        "outputs": [encode(value) for value in expected],
        "python": outcome(case / "model.onnx", feeds, expected),
    }
    print(json.dumps(record))
