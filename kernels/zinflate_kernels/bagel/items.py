"""A pass over the items that updates each one's edges, coefficients and latent scores given the others."""

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels.bagel import coefficients, edges, normal, slots
from zinflate_kernels.bagel.chance import uniforms
from zinflate_kernels.bagel.model import Data, State, noise_covariance

MAX_FLIPS = 8


def update(key: Array, state: State, data: Data) -> State:
    items, count, _ = state.edges.shape
    flips = min((data.drugs + 1) // 2, MAX_FLIPS)
    columns = data.covariates + data.width * coefficients.drugs_at_once(data)
    shapes = [
        (),
        (flips, count),
        (flips, count, data.width),
        (len(data.person),),
        (count, columns),
        (count, data.drugs),
    ]
    slot, precision = state.labels[data.person], 1 / state.variances[data.group]
    grams = jax.lax.map(lambda own: slots.gram(data.design, (slot == own).astype(float)), jnp.arange(count))
    prepared = edges.prepare(data, slot, grams, precision)
    lower, upper = data.bounds(state.log_gaps)
    coupling = jnp.linalg.inv(noise_covariance(state.loadings))
    log_odds = jax.scipy.special.logit(state.edge_rate)
    mean = slots.means(data.design, state.coefficients, slot)

    def update_item(residual: Array, index: Array) -> tuple[Array, tuple[Array, ...]]:
        start, accept, births, shares, noise, priority = uniforms(jax.random.fold_in(key, index), *shapes)
        pull = residual[index] - coupling[index] @ residual / coupling[index, index]
        sd = jax.lax.rsqrt(coupling[index, index])
        item = edges.Item(lower[index] - pull, upper[index] - pull, sd, slot, grams, precision)
        births = normal.quantile(births)

        def flip(turn: Array, fit: edges.Fit) -> edges.Fit:
            drug = ((start * data.drugs).astype(int) + turn) % data.drugs
            return edges.flip(data, item, prepared, log_odds, fit, drug, births[turn], accept[turn])

        fit = edges.Fit(state.edges[index], state.coefficients[index], mean[index])
        fit = jax.lax.fori_loop(0, flips * data.prior.sparse, flip, fit)
        fit, latent = coefficients.update(data, item, fit, shares, normal.quantile(noise), priority)
        return residual.at[index].set(latent + pull - fit.mean), (fit.edges, fit.coefficients, latent + pull)

    graph, values, latent = jax.lax.scan(update_item, state.latent - mean, jnp.arange(items))[1]
    return state._replace(edges=graph, coefficients=values, latent=latent)
