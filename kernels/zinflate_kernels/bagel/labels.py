"""Everyone's cluster at once, under the Dirichlet process restricted to at most H clusters.

Each slot gets a gamma weight, whose shape is its size or, if it is empty, a small constant. Labels drawn
independently by weight and likelihood are then corrected, by one Metropolis test, for the slots they fill
or empty. So the slots have no order, and below H clusters the prior is exactly the Dirichlet process's.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from zinflate_kernels.bagel import ghk, slots
from zinflate_kernels.bagel.chance import choose, uniforms
from zinflate_kernels.bagel.model import Data, Prior


class Scores(NamedTuple):
    """What the likelihood in uniform form needs besides a cluster's coefficients."""

    lower: Array
    upper: Array
    shares: Array
    root: Array

    def log_likelihood(self, data: Data, coefficients: Array) -> Array:
        """Of each person (H, n), were they in each slot of `coefficients` (Q, H, P)."""

        def in_slot(mean: Array) -> Array:
            _, visits = ghk.from_shares(self.lower - mean, self.upper - mean, self.shares, self.root)
            return jax.ops.segment_sum(visits, data.person, len(data.present), indices_are_sorted=True)

        return jax.lax.map(in_slot, slots.all_means(data.design, coefficients))


def _empty_shape(count: int, prior: Prior) -> Array:
    # The test accepts most often when the empty slots' shapes add up to the concentration.
    return prior.concentration / (0.6 * count)


def weight_shapes(sizes: Array, prior: Prior) -> Array:
    return jnp.where(sizes > 0, sizes, _empty_shape(len(sizes), prior))


def draw(key: Array, labels: Array, data: Data, log_likelihood: Array, log_weights: Array) -> Array:
    count = len(log_weights)
    shape = _empty_shape(count, data.prior)
    shares, accept = uniforms(key, labels.shape, ())
    proposed = choose(jax.nn.softmax(log_likelihood + log_weights[:, None], axis=0), shares)

    def correction(labels: Array) -> Array:
        empty = slots.sizes(labels, data.present, count) == 0
        each = shape * log_weights - gammaln(shape) - jnp.log(data.prior.concentration)
        return jnp.sum(jnp.where(empty, each, 0.0)) + gammaln(empty.sum() + 1.0)

    before, after = jax.vmap(correction)(jnp.stack([labels, proposed]))
    return jnp.where(jnp.log(accept) < after - before, proposed, labels)
