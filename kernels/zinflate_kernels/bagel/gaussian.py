"""Normal laws given by the Cholesky factor of their precision, batched over leading axes."""

import jax
import jax.numpy as jnp
from jax import Array


def factor(precision: Array) -> Array:
    return jax.lax.linalg.cholesky(precision, symmetrize_input=False)


def factor_live(information: Array, prior_precision: Array, live: Array) -> Array:
    """The factor of information plus prior, in which columns that are not `live` keep their prior alone."""
    masked = jnp.where(live[..., :, None] & live[..., None, :], information, 0.0)
    return factor(masked + prior_precision[..., None] * jnp.eye(live.shape[-1]))


def solve(root: Array, values: Array, transpose: bool = False) -> Array:
    return jax.lax.linalg.triangular_solve(
        root, values[..., None], left_side=True, lower=True, transpose_a=transpose
    )[..., 0]


def log_determinant(root: Array) -> Array:
    return jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
