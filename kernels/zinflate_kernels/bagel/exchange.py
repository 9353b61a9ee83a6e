"""Two clusters exchange their people who have some trait, and both are fitted anew.

A covariate that is 0 or 1 for a person's whole follow-up can absorb the difference between two clusters. So a
chain may pair one cluster's smokers with the other's non-smokers, and neither a person's move nor a split or
merge leads out of that.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from zinflate_kernels.bagel import approximation, slots
from zinflate_kernels.bagel.chance import choose, uniforms
from zinflate_kernels.bagel.labels import Scores
from zinflate_kernels.bagel.model import Data, State


def _traits(data: Data) -> tuple[Array, Array]:
    """Who has each covariate at 1 (n, S), and which covariates are traits (S,)."""
    covariates = data.design[:, : data.covariates]
    has = jax.ops.segment_sum(covariates, data.person, len(data.present), indices_are_sorted=True) > 0
    is_trait = jnp.all(covariates == has[data.person] * covariates[:, :1], axis=0)
    return has, is_trait.at[0].set(False)


def update(key: Array, state: State, data: Data, scores: Scores, log_likelihood: Array) -> State:
    """`log_likelihood` (H, n) is each person's in each slot, by `scores`."""
    keys, count = jax.random.split(key, 5), len(log_likelihood)
    priority, trait_share, accept = uniforms(keys[4], (count,), (), ())
    occupied, (has, is_trait) = slots.sizes(state.labels, data.present, count) > 0, _traits(data)

    def attempt() -> State:
        _, pair = jax.lax.top_k(occupied + priority, 2)
        before = data.present & (state.labels == pair[:, None])
        after = jnp.where(has[:, choose(is_trait, trait_share)], before[::-1], before)
        start = jnp.zeros_like(state.coefficients[:, 0])

        def fit(job: tuple[Array, ...]) -> tuple[Array, Array, Array]:
            return approximation.propose(job[0], state, data, scores, start, *job[1:])

        groups, fresh = jnp.concatenate([before, after]), jnp.arange(4) >= 2
        edges, coefficients, log_ratios = jax.lax.map(fit, (keys[:4], groups, jnp.tile(pair, 2), fresh))
        edges, coefficients = edges[2:].swapaxes(0, 1), coefficients[2:].swapaxes(0, 1)
        fits = jnp.concatenate([log_likelihood[pair], scores.log_likelihood(data, coefficients)])
        terms = log_ratios + jnp.where(groups, fits, 0.0).sum(axis=1) + gammaln(groups.sum(axis=1, dtype=float))
        accepted = after.any(axis=1).all() & (jnp.log(accept) < jnp.where(fresh, terms, -terms).sum())
        labels = jnp.where(after[0], pair[0], jnp.where(after[1], pair[1], state.labels))
        return state._replace(
            labels=jnp.where(accepted, labels, state.labels),
            edges=jnp.where(accepted, state.edges.at[:, pair].set(edges), state.edges),
            coefficients=jnp.where(accepted, state.coefficients.at[:, pair].set(coefficients), state.coefficients),
        )

    return jax.lax.cond((occupied.sum() > 1) & is_trait.any(), attempt, lambda: state)
