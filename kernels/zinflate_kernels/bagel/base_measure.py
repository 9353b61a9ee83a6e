"""Conjugate draws of what the clusters share, and of the slots that hold nobody."""

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels.bagel import labels, normal, slots
from zinflate_kernels.bagel.chance import uniforms
from zinflate_kernels.bagel.model import Data, State


def update(key: Array, state: State, data: Data) -> tuple[State, Array]:
    """New prior variances, edge rate and empty slots; and the slots' log weights for `labels.draw`."""
    prior, (gamma_key, uniform_key) = data.prior, jax.random.split(key)
    sizes = slots.sizes(state.labels, data.present, state.edges.shape[1])
    occupied = (sizes > 0)[:, None]
    live = data.live(state.edges) & occupied
    grouped = (data.group[:, None] == jnp.arange(3)).astype(float)
    counts = live.sum(axis=(0, 1)) @ grouped
    squares = jnp.where(live, state.coefficients**2, 0.0).sum(axis=(0, 1)) @ grouped
    edge_counts = jnp.stack([jnp.sum(state.edges & occupied), jnp.sum(~state.edges & occupied)])
    shapes = [
        prior.variance_shape + counts / 2,
        prior.edge_rate + edge_counts,
        labels.weight_shapes(sizes, prior),
    ]
    log_gammas = jax.random.loggamma(gamma_key, jnp.concatenate(shapes))
    variances = (prior.variance_scale + squares / 2) * jnp.exp(-log_gammas[:3])
    edge_rate = jnp.where(prior.sparse, jax.nn.sigmoid(log_gammas[3] - log_gammas[4]), 1.0)

    chances, noise = uniforms(uniform_key, state.edges.shape, state.coefficients.shape)
    edges = jnp.where(occupied, state.edges, chances < edge_rate)
    fresh = data.live(edges) * normal.quantile(noise) * jnp.sqrt(variances[data.group])
    coefficients = jnp.where(occupied, state.coefficients, fresh)
    state = state._replace(edges=edges, coefficients=coefficients, variances=variances, edge_rate=edge_rate)
    return state, log_gammas[5:]
