"""Normal laws given by the Cholesky factor of their precision: one, or a batch along a first axis."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array


def each(function: Callable[..., Array], matrices: Array, *others: Array) -> Array:
    """`function` of one matrix, or of each in a batch.

    On a CPU a batched LAPACK call waits for XLA's thread pool from inside it, so two chains side by side can
    wait for each other for ever. A loop cannot.
    """
    if matrices.ndim == 2:
        return function(matrices, *others)

    def in_turn(*batches: Array) -> Array:
        return jax.lax.map(lambda arguments: function(*arguments), batches)

    return jax.lax.platform_dependent(matrices, *others, cpu=in_turn, default=jax.vmap(function))


def factor(precision: Array) -> Array:
    return each(partial(jax.lax.linalg.cholesky, symmetrize_input=False), precision)


def factor_live(information: Array, prior_precision: Array, live: Array) -> Array:
    """The factor of information plus prior, in which columns that are not `live` keep their prior alone."""
    masked = jnp.where(live[..., :, None] & live[..., None, :], information, 0.0)
    return factor(masked + prior_precision[..., None] * jnp.eye(live.shape[-1]))


def solve(root: Array, values: Array, transpose: bool = False) -> Array:
    return each(partial(jax.scipy.linalg.solve_triangular, lower=True, trans=int(transpose)), root, values)


def log_determinant(root: Array) -> Array:
    return jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
