"""The arrays of the model and of a chain's state.

Axes: Q items, H cluster slots, D drugs, N visits, n people. Each item of each cluster is a regression on
P = S + D G columns: S covariates, then for each drug a block of G effect columns that its edge switches.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels.bagel.normal import FAR

# A continuous outcome, in standard deviations, is an interval this far to each side of its value. The
# interval's mass is then proportional to the density, and every step serves both kinds of outcome.
HALF_WIDTH = 1e-5
# The spline's place among the three groups of coefficients.
SPLINE = 2


class Prior(NamedTuple):
    concentration: Array
    variance_shape: Array  # (3,) inverse gamma, for covariates, effect modifiers and the spline
    variance_scale: Array
    edge_rate: Array  # (2,) beta
    gap_sd: Array  # of the log gaps between thresholds
    noise: Array  # (2,) inverse gamma, for the variance of a continuous outcome
    sparse: Array  # if false, every edge is on


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Data:
    """Padding visits have a design of zeros and no scores; padding people are not `present`."""

    design: Array  # (N, P)
    scores: Array  # (Q, N) categories from 0, or standardised values; NaN where missing
    person: Array  # (N,) ascending
    present: Array  # (n,)
    group: Array  # (P,) which of the three prior variances each column has
    prior: Prior
    covariates: int = field(metadata={"static": True})
    drugs: int = field(metadata={"static": True})
    continuous: bool = field(metadata={"static": True})

    @property
    def width(self) -> int:
        return (self.design.shape[1] - self.covariates) // self.drugs

    def live(self, edges: Array) -> Array:
        """Which columns (..., P) are in use under `edges` (..., D)."""
        always = jnp.ones((*edges.shape[:-1], self.covariates), bool)
        return jnp.concatenate([always, jnp.repeat(edges, self.width, axis=-1)], axis=-1)

    def bounds(self, log_gaps: Array) -> tuple[Array, Array]:
        return bounds(self.scores, log_gaps, self.continuous)


class Tuning(NamedTuple):
    """Learnt in the warm-up and then frozen."""

    log_step: Array
    information: Array  # of each item's loadings, each log gap and the two scales


class State(NamedTuple):
    labels: Array  # (n,) each person's slot
    edges: Array  # (Q, H, D)
    coefficients: Array  # (Q, H, P), zero where an edge is off
    log_gaps: Array  # (categories - 2,), or (Q,) for continuous items
    loadings: Array  # (Q, Q + 1), whose rows' directions give the correlation matrix
    variances: Array  # (3,)
    edge_rate: Array
    latent: Array  # (Q, N)
    tuning: Tuning
    most_clusters: Array  # so far


def thresholds(log_gaps: Array) -> Array:
    return jnp.concatenate([jnp.zeros(1), jnp.cumsum(jnp.exp(log_gaps))])


def bounds(scores: Array, log_gaps: Array, continuous: bool) -> tuple[Array, Array]:
    """The interval (Q, N) of each latent score. A continuous item's "gap" is 1 / sigma."""
    if continuous:
        missing, scale = jnp.isnan(scores), jnp.exp(log_gaps)[:, None]
        values = jnp.nan_to_num(scores)
        lower, upper = scale * (values - HALF_WIDTH), scale * (values + HALF_WIDTH)
        return jnp.where(missing, -FAR, lower), jnp.where(missing, FAR, upper)
    lower, upper = jnp.full_like(scores, -FAR), jnp.full_like(scores, FAR)
    for category, threshold in enumerate(thresholds(log_gaps)):
        upper = jnp.where(scores == category, threshold, upper)
        lower = jnp.where(scores == category + 1, threshold, lower)
    return lower, upper


def unit_rows(loadings: Array) -> Array:
    return loadings * jax.lax.rsqrt(jnp.sum(loadings**2, axis=1, keepdims=True))


def noise_covariance(loadings: Array) -> Array:
    """C + I. Rows that point uniformly in Q + 1 dimensions make C uniform over correlation matrices."""
    rows = unit_rows(loadings)
    return rows @ rows.T + jnp.eye(len(rows))
