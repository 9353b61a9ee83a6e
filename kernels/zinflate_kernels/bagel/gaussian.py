"""Normal laws given by the Cholesky factor of their precision: one, or a batch along a first axis."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels.block_matrices import cholesky, each


def factor_live(information: Array, prior_precision: Array, live: Array) -> Array:
    """The factor of information plus prior, in which columns that are not `live` keep their prior alone."""
    masked = jnp.where(live[..., :, None] & live[..., None, :], information, 0.0)
    return cholesky(masked + prior_precision[..., None] * jnp.eye(live.shape[-1]))


def solve(root: Array, values: Array, transpose: bool = False) -> Array:
    return each(partial(jax.scipy.linalg.solve_triangular, lower=True, trans=int(transpose)), root, values)


def log_determinant(root: Array) -> Array:
    return jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
