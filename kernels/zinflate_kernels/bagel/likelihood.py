"""The probability of a visit's scores, with the latent scores integrated out."""

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels import block_matrices
from zinflate_kernels.bagel import ghk
from zinflate_kernels.bagel.model import bounds


def log_likelihood(continuous: bool, visits: tuple[Array, Array], draws: tuple[Array, Array, Array]) -> Array:
    """(draws, N), as the mean over fixed shares of the likelihood in uniform form.

    `visits` are the scores (Q, N) and the shares (points, Q, N). `draws` are the latent means (draws, Q, N),
    the log gaps and the noise's covariance. For a continuous outcome it is the mass of its narrow interval.
    """
    scores, shares = visits

    def under(draw: tuple[Array, Array, Array]) -> Array:
        mean, log_gaps, covariance = draw
        lower, upper = (jnp.tile(bound - mean, len(shares)) for bound in bounds(scores, log_gaps, continuous))
        _, each = ghk.from_shares(
            lower, upper, shares.swapaxes(0, 1).reshape(lower.shape), block_matrices.cholesky(covariance)
        )
        return jax.nn.logsumexp(each.reshape(len(shares), -1), axis=0) - jnp.log(len(shares))

    return jax.lax.map(under, draws)
