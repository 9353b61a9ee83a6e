"""Switch one drug's edge to one item, in every cluster at once, with the item's latent scores integrated out.

A birth draws the edge's coefficients from one Newton step off the state without it, and shifts the
covariates' coefficients to take back what the drug's columns share with them. A death undoes exactly that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels import block_matrices
from zinflate_kernels.bagel import gaussian, slots
from zinflate_kernels.bagel.model import Data
from zinflate_kernels.bagel.normal import Interval, interval

# The information in a typical score, which weighs the data against the prior in the shift.
TYPICAL_INFORMATION = 0.25


class Item(NamedTuple):
    """One item given the others' latent scores: an ordinal probit regression in each cluster."""

    lower: Array  # (N,) bounds less the other items' pull
    upper: Array
    sd: Array
    slot: Array  # (N,)
    grams: Array  # (H, P, P)
    precision: Array  # (P,) of the prior

    def cell(self, mean: Array) -> Interval:
        return interval((self.lower - mean) / self.sd, (self.upper - mean) / self.sd)


class Fit(NamedTuple):
    edges: Array  # (H, D)
    coefficients: Array  # (H, P)
    mean: Array  # (N,)


class Edge(NamedTuple):
    """What a drug's flips share across items. `prepare` gives each field a leading axis of drugs."""

    exposed: Array  # (N,)
    lift: Array  # (H, S + G, G): how the covariates' and the edge's coefficients change with the edge's
    gram: Array  # (H, G, G) along the lift, for the average exposed visit
    precision: Array  # (H, G, G) of the prior along the lift


def prepare(data: Data, slot: Array, grams: Array, precision: Array) -> Edge:
    count, covariates, width = len(grams), data.covariates, data.width
    own = grams[:, :covariates, :covariates] + jnp.diag(precision[:covariates] / TYPICAL_INFORMATION)
    shifts = block_matrices.each(jnp.linalg.inv, own) @ grams[:, :covariates]
    identity = jnp.broadcast_to(jnp.eye(width), (count, width, width))

    def for_drug(drug: Array) -> Edge:
        columns = jnp.concatenate([jnp.arange(covariates), covariates + drug * width + jnp.arange(width)])
        lift = jnp.concatenate([-shifts[:, :, columns[covariates:]], identity], axis=1)
        exposed = jnp.any(_block(data, data.design, drug) != 0, axis=1)
        visits = jnp.maximum(slots.sizes(slot, exposed, count), 1)
        gram = lift.mT @ grams[:, columns[:, None], columns] @ lift / visits[:, None, None]
        prior = lift.mT @ (precision[columns, None] * lift)
        return Edge(exposed, lift, gram, prior)

    return jax.lax.map(for_drug, jnp.arange(data.drugs))


def _block(data: Data, values: Array, drug: Array) -> Array:
    return jax.lax.dynamic_slice_in_dim(values, data.covariates + drug * data.width, data.width, -1)


def _involved(data: Data, values: Array, drug: Array) -> Array:
    return jnp.concatenate([values[..., : data.covariates], _block(data, values, drug)], axis=-1)


def flip(
    data: Data, item: Item, prepared: Edge, log_odds: Array, fit: Fit, drug: Array, noise: Array, share: Array
) -> Fit:
    """`noise` (H, G) is standard normal, `share` (H,) uniform, and `log_odds` the prior's for an edge."""
    count, covariates = len(fit.edges), data.covariates
    edge, precision = Edge(*(part[drug] for part in prepared)), _involved(data, item.precision, drug)
    design = _involved(data, data.design, drug)
    on, current = fit.edges[:, drug], _block(data, fit.coefficients, drug)
    removed = jnp.einsum("hcg,hg->hc", edge.lift, current)
    without = _involved(data, fit.coefficients, drug) - removed
    mean_without = fit.mean - slots.fitted(design, removed, item.slot)
    cell = item.cell(mean_without)

    information = jax.ops.segment_sum(edge.exposed * cell.information / item.sd**2, item.slot, count)
    root = block_matrices.cholesky(information[:, None, None] * edge.gram + edge.precision)
    slope = slots.totals(design, cell.mean / item.sd, item.slot, count) - precision * without
    centre = gaussian.solve(root, jnp.einsum("hcg,hc->hg", edge.lift, slope))
    noise = jnp.where(on[:, None], jnp.einsum("hkg,hk->hg", root, current) - centre, noise)
    added = jnp.einsum("hcg,hg->hc", edge.lift, gaussian.solve(root, centre + noise, transpose=True))
    mean_with = mean_without + slots.fitted(design, added, item.slot)

    gain = jax.ops.segment_sum(item.cell(mean_with).log_mass - cell.log_mass, item.slot, count)
    log_prior = (jnp.log(precision[covariates:]).sum() - (added * (added + 2 * without)) @ precision) / 2
    log_proposal = gaussian.log_determinant(root) - jnp.sum(noise**2, axis=1) / 2
    log_birth = gain + log_odds + log_prior - log_proposal
    on ^= jnp.log(share) < jnp.where(on, -log_birth, log_birth)

    chosen = without + jnp.where(on[:, None], added, 0.0)
    coefficients = fit.coefficients.at[:, :covariates].set(chosen[:, :covariates])
    own = jnp.where(on[:, None], chosen[:, covariates:], 0.0)
    coefficients = jax.lax.dynamic_update_slice_in_dim(coefficients, own, covariates + drug * data.width, 1)
    return Fit(fit.edges.at[:, drug].set(on), coefficients, jnp.where(on[item.slot], mean_with, mean_without))
