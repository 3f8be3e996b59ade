"""A JAX training loop. XLA replays its step as a graph."""

import os

import jax
import numpy as np
from jax import numpy as jnp

from workloads.pacing import Truth, await_turn

Layers = list[tuple[jax.Array, jax.Array]]


def _loss(layers: Layers, x: jax.Array) -> jax.Array:
    y = x
    for weights, bias in layers:
        y = y + jax.nn.gelu(jax.nn.standardize(y) @ weights + bias)
    return jnp.mean((y - jnp.sin(x)) ** 2)


def _step(layers: Layers, x: jax.Array) -> tuple[Layers, jax.Array]:
    loss, gradients = jax.value_and_grad(_loss)(layers, x)
    return jax.tree.map(lambda value, gradient: value - 0.05 * gradient, layers, gradients), loss


def train(steps: int) -> Truth:
    """Trains a residual network with SGD."""
    # Autotuning runs different kernels from one process to the next.
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_autotune_level=0"
    chance = np.random.default_rng(0)
    on_host = (
        [(chance.standard_normal((512, 512), np.float32) / 32, np.zeros(512, np.float32)) for _ in range(6)],
        chance.standard_normal((256, 512), np.float32),
    )
    step = jax.jit(_step, donate_argnums=0).lower(*on_host).compile()
    await_turn()
    layers, x = jax.device_put(on_host)
    layers, first = step(layers, x)
    last = first
    for _ in range(steps - 1):
        layers, last = step(layers, x)
    jax.block_until_ready(layers)
    return {"steps": steps, "first_loss": float(first), "last_loss": float(last)}
