"""Random numbers in few calls, because each call to the generator is slow to compile."""

import math
from itertools import accumulate

import jax
import jax.numpy as jnp
from jax import Array


def uniforms(key: Array, *shapes: tuple[int, ...]) -> list[Array]:
    """Uniform draws of each shape."""
    *cuts, total = accumulate(map(math.prod, shapes))
    # Without the barrier XLA would generate the numbers again in each of their consumers.
    parts = jnp.split(jax.lax.optimization_barrier(jax.random.uniform(key, (total,))), cuts)
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def choose(weights: Array, share: Array) -> Array:
    """An index into the first axis of `weights`, in proportion to them if `share` is uniform."""
    cumulative = jnp.cumsum(weights, axis=0)
    return jnp.argmax((cumulative > share * cumulative[-1]) & (weights > 0), axis=0)
