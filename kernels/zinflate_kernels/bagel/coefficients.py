"""One item's latent scores and coefficients, by over-relaxed Gibbs sampling.

Where categories are wide, latent scores say far more than the scores do, and plain alternation is a slow
random walk. Reflecting each side through its conditional law keeps the walk going in one direction.
"""

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels.bagel import gaussian, slots
from zinflate_kernels.bagel.edges import Fit, Item
from zinflate_kernels.bagel.model import Data

SWEEPS = 3
MAX_COLUMNS = 128


def drugs_at_once(data: Data) -> int:
    return min(data.drugs, max(1, (MAX_COLUMNS - data.covariates) // data.width))


def update(data: Data, item: Item, fit: Fit, shares: Array, noise: Array, priority: Array) -> tuple[Fit, Array]:
    """The fit and the latent scores (N,), less the other items' pull.

    `shares` (N,) and `priority` (H, D) are uniform; `noise` is standard normal, (H, columns updated).
    With many drugs, the live edges of highest priority are updated.
    """
    count, covariates = len(fit.edges), data.covariates
    live, grams = data.live(fit.edges), item.grams
    columns = jnp.broadcast_to(jnp.arange(live.shape[1]), live.shape)
    rows = jnp.arange(count)[:, None]
    if drugs_at_once(data) < data.drugs:
        _, drugs = jax.lax.top_k(fit.edges + priority, drugs_at_once(data))
        blocks = covariates + drugs[:, :, None] * data.width + jnp.arange(data.width)
        columns = jnp.concatenate([columns[:, :covariates], blocks.reshape(count, -1)], axis=1)
        live, grams = live[rows, columns], grams[rows[:, :, None], columns[:, :, None], columns[:, None]]
    root = gaussian.factor_live(grams / item.sd**2, item.precision[columns], live)

    def sweep(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        coefficients, mean, latent = carry
        cell = item.cell(mean)
        residual = cell.quantile(jnp.where(index == 0, shares, 1 - cell.share((latent - mean) / item.sd)))
        slope = slots.totals(data.design, residual / item.sd, item.slot, count) - item.precision * coefficients
        centre = gaussian.solve(root, jnp.where(live, slope[rows, columns], 0.0))
        # The last sweep draws afresh: reflections alone would never change the distance from the centre.
        change = gaussian.solve(root, centre + jnp.where(index == SWEEPS - 1, noise, centre), transpose=True)
        coefficients = coefficients.at[rows, columns].add(jnp.where(live, change, 0.0))
        return coefficients, slots.fitted(data.design, coefficients, item.slot), mean + item.sd * residual

    coefficients, mean, latent = jax.lax.fori_loop(0, SWEEPS, sweep, (fit.coefficients, fit.mean, fit.mean))
    return Fit(fit.edges, coefficients, mean), latent
