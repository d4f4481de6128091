"""Exports networks from JAX into the working directory, with inputs and JAX's own outputs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.layout import Format, Layout

rng = np.random.default_rng(7)


def random(*shape: int) -> np.ndarray:
    return (rng.standard_normal(shape) / np.sqrt(shape[-2])).astype(np.float32)


def mlp(x: jax.Array, w1: jax.Array, w2: jax.Array) -> Any:
    scores = jax.nn.relu(x @ w1) @ w2
    return jax.nn.softmax(scores), scores.argmax(-1)


KERNELS = [random(3, 3, 3, 8), random(3, 3, 8, 16)]


def convnet(x: jax.Array) -> jax.Array:
    for kernel in KERNELS:
        order = ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=order)
        x = jax.lax.reduce_window(
            jax.nn.relu(x), -jnp.inf, jax.lax.max, *[(1, 2, 2, 1)] * 2, "VALID"
        )
    return x.transpose(0, 3, 1, 2)


QKV, OUT, UP, DOWN = random(64, 192), random(64, 64), random(64, 256), random(256, 64)


def transformer(x: jax.Array) -> jax.Array:
    heads = (jax.nn.standardize(x) @ QKV).reshape(2, 16, 12, 16)
    attended = jax.nn.dot_product_attention(*jnp.split(heads, 3, axis=2), is_causal=True)
    x = x + attended.reshape(x.shape) @ OUT
    return x + jax.nn.gelu(jax.nn.standardize(x) @ UP) @ DOWN


def save(name: str, function: Callable[..., Any], *inputs: Any, **options: Any) -> None:
    jitted = jax.jit(function, **options)
    exported = jax.export.export(jitted)(*inputs)
    Path(f"{name}.mlir").write_text(exported.mlir_module())
    Path(f"{name}.mlirbc").write_bytes(exported.mlir_module_serialized)
    if all(isinstance(value, np.ndarray) for value in inputs):
        for index, value in enumerate(inputs):
            np.save(f"{name}.input{index}.npy", value)
        for index, value in enumerate(jax.tree.leaves(jitted(*inputs))):
            np.save(f"{name}.output{index}.npy", value)


def floats(shape: Any, sharding: Any = None) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32, sharding=sharding)


def laid_out(*major_to_minor: int) -> Format:
    return Format(Layout(major_to_minor), jax.sharding.SingleDeviceSharding(jax.devices()[0]))


jax.config.update("jax_num_cpu_devices", 4)
save("mlp", mlp, random(4, 32), random(32, 64), random(64, 10))
save("convnet", convnet, random(2, 16, 16, 3))
save("transformer", transformer, random(2, 16, 64))
save("donating", lambda x: x * 2, random(64, 64), donate_argnums=0)
save("large", lambda x: jnp.tanh(x @ x.T) @ x, floats((80_000, 40_000)))
save("symbolic", lambda x: x * 2, floats(jax.export.symbolic_shape("n, 4")))
save("complex", jnp.fft.fft, floats((8,)))
# The layouts are such that the transposition moves nothing, and so needs no kernel.
save(
    "own_layouts",
    lambda x: x.transpose(1, 2, 0),
    random(2, 3, 4),
    in_shardings=laid_out(2, 0, 1),
    out_shardings=laid_out(1, 2, 0),
)
by_rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ["rows"]), jax.P("rows"))
save("sharded", lambda x: x.sum(0), floats((8, 4), by_rows))
total = jax.shard_map(
    lambda x: jax.lax.psum(x, "rows"), mesh=by_rows.mesh, in_specs=by_rows.spec, out_specs=jax.P()
)
save("collective", total, floats((8, 4), by_rows))
