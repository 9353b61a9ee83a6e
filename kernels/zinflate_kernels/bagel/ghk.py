"""The ordinal likelihood in uniform form (Geweke, Hajivassiliou and Keane).

Item by item, a latent score is the `share` quantile of its normal law given the earlier items, confined to
its interval. Given the shares, the likelihood is the product of the intervals' masses; over uniform shares
it averages to the probability of the scores. Latent scores would pin a person to a cluster; shares do not.
"""

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels.bagel.normal import interval


def to_shares(lower: Array, upper: Array, residual: Array, root: Array) -> Array:
    """The shares (Q, N) of residuals within their bounds. `root` is the noise's Cholesky factor."""
    standard = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)), lower=True) @ residual
    scale = jnp.diagonal(root)[:, None]
    return interval(standard + (lower - residual) / scale, standard + (upper - residual) / scale).share(standard)


def from_shares(lower: Array, upper: Array, shares: Array, root: Array) -> tuple[Array, Array]:
    """The residuals (Q, N) that have these shares, and each visit's log-likelihood given them."""

    def add_item(item: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        standard, total = carry
        centre, scale = root[item] @ standard, 1 / root[item, item]
        cell = interval((lower[item] - centre) * scale, (upper[item] - centre) * scale)
        return standard.at[item].set(cell.quantile(shares[item])), total + cell.log_mass

    start = jnp.zeros_like(shares), jnp.zeros(shares.shape[1])
    standard, total = jax.lax.fori_loop(0, len(root), add_item, start)
    return root @ standard, total
