"""Runs tensor programs on PyTorch: one JSON program a line in, its registers or its error out."""

import json
import re
import sys
import warnings
from typing import Any

import torch
import torch.nn.functional as functional

# oneDNN's results at the extremes depend on the processor.
torch.backends.mkldnn.enabled = False

warnings.simplefilter("ignore")

REFUSALS = (RuntimeError, IndexError, TypeError, ValueError, OverflowError, AssertionError)


def snake_case(name: str) -> str:
    return re.sub(r"[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def argument(value: Any, registers: list[torch.Tensor]) -> Any:
    if isinstance(value, list):
        return [argument(item, registers) for item in value]
    if isinstance(value, str):
        return (
            getattr(torch, value) if isinstance(getattr(torch, value, None), torch.dtype) else value
        )
    if not isinstance(value, dict):
        return value
    if "register" in value:
        return registers[value["register"]]
    return int(value["bigint"]) if "bigint" in value else float(value["float"])


def call(name: str, args: list[Any], named: dict[str, Any]) -> Any:
    if name == "slice":
        return torch.ops.aten.slice(*args)
    if name == "arange":
        return torch.arange(*args, **named)
    if name.startswith("nn."):
        return getattr(functional, name.removeprefix("nn."))(*args, **named)
    if name in ("cat", "stack", "einsum"):
        return getattr(torch, name)(*args)
    return getattr(torch.Tensor if hasattr(torch.Tensor, name) else functional, name)(
        *args, **named
    )


def load(dtype: str, shape: list[int], values: list[str]) -> torch.Tensor:
    parse = float if "float" in dtype else int
    return torch.tensor([parse(value) for value in values], dtype=getattr(torch, dtype)).reshape(
        shape
    )


def dump(tensor: torch.Tensor) -> dict[str, Any]:
    show = json.dumps if tensor.is_floating_point() else lambda value: str(int(value))
    values = [show(value) for value in tensor.flatten().tolist()]
    return {
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        "values": values,
    }


def row_major_if_new(tensor: torch.Tensor, registers: list[torch.Tensor]) -> torch.Tensor:
    """A result may inherit its operand's strides, which decide if a later reshape is a view."""
    is_view = any(
        tensor.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()
        for other in registers
    )
    return tensor if is_view else tensor.contiguous()


def registers_after(steps: list[dict[str, Any]], inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    registers = [tensor.clone() for tensor in inputs]
    for step in steps:
        named = {
            snake_case(key): argument(value, registers)
            for key, value in step.get("named", {}).items()
        }
        result = call(snake_case(step["method"]), argument(step["args"], registers), named)
        if not step["method"].endswith("_"):
            results = result if isinstance(result, tuple) else [result]
            registers.extend(row_major_if_new(each, registers) for each in results)
    return registers


def gradients(
    steps: list[dict[str, Any]], inputs: list[torch.Tensor], derivative: dict[str, Any]
) -> list[torch.Tensor]:
    cotangent = torch.tensor(derivative["cotangent"], dtype=torch.float64)
    variables = [inputs[index].requires_grad_() for index in derivative["variables"]]

    def weighted(index: int, tensor: torch.Tensor) -> torch.Tensor:
        weights = cotangent[(index + torch.arange(tensor.numel())) % len(cotangent)]
        return (tensor.double() * weights.reshape(tensor.shape)).sum()

    def of_total(tensors: list[torch.Tensor], again: bool = False) -> list[torch.Tensor]:
        total = torch.stack([weighted(*each) for each in enumerate(tensors)]).sum()
        return list(
            torch.autograd.grad(total, variables, create_graph=again, materialize_grads=True)
        )

    # Autograd keeps copies, so that a later step may change what an earlier one has read.
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        results = registers_after(steps, inputs)[derivative["from"] :]
    if derivative["order"] == 1:
        return of_total(results)
    return of_total(of_total([result.square() for result in results], again=True))


def run(program: dict[str, Any]) -> dict[str, Any]:
    inputs = [load(**given) for given in program["inputs"]]
    steps, derivative = program["steps"], program.get("derivative")
    try:
        results = (
            gradients(steps, inputs, derivative) if derivative else registers_after(steps, inputs)
        )
    except REFUSALS as error:
        return {"error": str(error).splitlines()[0]}
    return {"registers": [dump(tensor) for tensor in results]}


for line in sys.stdin:
    print(json.dumps(run(json.loads(line))))
