"""Linear algebra on many tiny matrices at once. Matrices are (q, q, ...) and vectors (q, ...).

The loops over q are unrolled, so the work vectorises along the trailing axes.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array


def inverse_root(precision: Array, least_pivot: float) -> Array:
    """The lower-triangular C with C C' = inverse(precision).

    Pivots are raised to `least_pivot`, so an indefinite matrix still gives a usable scale.
    """
    size = len(precision)
    # precision = U U' with U upper triangular, and C = inverse(U').
    upper: dict[tuple[int, int], Array] = {}
    scale: dict[int, Array] = {}
    for j in reversed(range(size)):
        later = range(j + 1, size)
        pivot = precision[j, j] - sum(upper[j, k] ** 2 for k in later)
        scale[j] = 1 / jnp.sqrt(jnp.maximum(pivot, least_pivot))
        for i in range(j):
            upper[i, j] = (precision[i, j] - sum(upper[i, k] * upper[j, k] for k in later)) * scale[j]
    root = [[jnp.zeros_like(scale[0])] * size for _ in range(size)]
    for j in range(size):
        root[j][j] = scale[j]
        for i in range(j + 1, size):
            root[i][j] = -scale[i] * sum(upper[k, i] * root[k][j] for k in range(j, i))
    return jnp.stack([jnp.stack(row) for row in root])


def lower_times(lower: Array, vector: Sequence[Array] | Array) -> list[Array]:
    """`lower @ vector`. Entry j reads only entries up to j, so it broadcasts no further than they do."""
    return [sum((lower[j, k] * vector[k] for k in range(1, j + 1)), lower[j, 0] * vector[0]) for j in range(len(lower))]


def transposed_times(lower: Array, vector: Sequence[Array] | Array) -> list[Array]:
    """`lower.T @ vector`."""
    size = len(lower)
    return [sum((lower[k, j] * vector[k] for k in range(j + 1, size)), lower[j, j] * vector[j]) for j in range(size)]


def lower_solve(lower: Array, vector: Sequence[Array] | Array) -> list[Array]:
    """The x with `lower @ x = vector`."""
    found: list[Array] = []
    for j in range(len(lower)):
        found.append((vector[j] - sum(lower[j, k] * found[k] for k in range(j))) / lower[j, j])
    return found
