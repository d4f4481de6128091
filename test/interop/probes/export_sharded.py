"""Exports programs for four devices, for Shardy and for GSPMD, with inputs and JAX's outputs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_num_cpu_devices", 4)
ROW = jax.sharding.Mesh(jax.devices(), ["x"])
GRID = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ["x", "y"])
P = jax.P


def on(mesh: jax.sharding.Mesh, *specs: Any) -> tuple[Any, ...]:
    return tuple(jax.NamedSharding(mesh, spec) for spec in specs)


def save(name: str, function: Callable[..., Any], *shapes: tuple[int, ...], **options: Any) -> None:
    rng = np.random.default_rng(7)
    inputs = [rng.standard_normal(shape).astype(np.float32) / 2 for shape in shapes]
    jitted = jax.jit(function, **options)
    exported = jax.export.export(jitted)(*inputs)
    Path(f"{name}.mlir").write_text(exported.mlir_module())
    Path(f"{name}.mlirbc").write_bytes(exported.mlir_module_serialized)
    for side, values in [("input", inputs), ("output", jax.tree.leaves(jitted(*inputs)))]:
        for index, value in enumerate(values):
            np.save(f"{name}.{side}{index}.npy", value)


def layers(x: jax.Array, up: jax.Array, down: jax.Array) -> Any:
    hidden = jnp.tanh(x @ up)
    return hidden, hidden @ down, x * 2


def exchange(x: jax.Array) -> Any:
    ring = [(index, (index + 1) % 4) for index in range(4)]
    return jax.lax.psum(x, "x"), jax.lax.ppermute(x, "x", ring) + jax.lax.axis_index("x")


for form in ["shardy", "gspmd"]:
    jax.config.update("jax_use_shardy_partitioner", form == "shardy")
    save(
        f"layers-{form}",
        layers,
        *[(8, 6), (6, 12), (12, 6)],
        in_shardings=on(GRID, P("x"), P(None, "y"), P("y")),
        out_shardings=on(GRID, P("x", "y"), P(("y", "x")), P()),
    )
    save(
        f"exchange-{form}",
        jax.shard_map(exchange, mesh=ROW, in_specs=P("x"), out_specs=(P(), P("x"))),
        (8, 3),
        in_shardings=on(ROW, P("x")),
        out_shardings=on(ROW, P(), P("x")),
    )
    save(
        f"local-{form}",
        jax.shard_map(lambda x: x - x.mean(), mesh=ROW, in_specs=P("x"), out_specs=P("x")),
        (8, 3),
    )
    save(f"free-{form}", jnp.sin, (3, 8), in_shardings=on(ROW, P(None, "x")))
save("single", jnp.sin, (8,))
