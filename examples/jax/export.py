"""Trains a network to tell three spirals apart, and exports it as StableHLO.

python export.py spirals.mlir
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp

Layers = list[tuple[jax.Array, jax.Array]]

BATCH = 64
WIDTHS = [2, 64, 64, 3]


def scores(layers: Layers, points: jax.Array) -> jax.Array:
    *hidden, (weights, bias) = layers
    for each_weights, each_bias in hidden:
        points = jax.nn.gelu(points @ each_weights + each_bias)
    return points @ weights + bias


def loss(layers: Layers, points: jax.Array, arms: jax.Array) -> jax.Array:
    chances = jax.nn.log_softmax(scores(layers, points))
    return -jnp.take_along_axis(chances, arms[:, None], axis=1).mean()


@jax.jit
def improve(layers: Layers, points: jax.Array, arms: jax.Array) -> Layers:
    slopes = jax.grad(loss)(layers, points, arms)
    improved: Layers = jax.tree.map(lambda value, slope: value - 0.3 * slope, layers, slopes)
    return improved


arms = jnp.arange(600) % 3
radii = jnp.linspace(0.1, 2, 600)
angles = 2 * radii + arms * 2 * jnp.pi / 3
points = radii[:, None] * jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1)

layers = [
    (jax.random.normal(jax.random.key(rows), (rows, columns)) / rows**0.5, jnp.zeros(columns))
    for rows, columns in zip(WIDTHS, WIDTHS[1:], strict=False)
]
for _ in range(2000):
    layers = improve(layers, points, arms)

# The weights become constants of the program, and its shapes are fixed.
predict = jax.jit(lambda batch: jax.nn.softmax(scores(layers, batch)))
exported = jax.export.export(predict)(jax.ShapeDtypeStruct((BATCH, 2), jnp.float32))
Path(sys.argv[1]).write_text(exported.mlir_module())
