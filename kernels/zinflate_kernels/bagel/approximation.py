"""A law close to the posterior of one cluster's edges and coefficients, to propose new clusters from.

It is Laplace's approximation to each item's ordinal likelihood. One given the latent scores would be
so narrow that no cluster could be shown to have come from it, and so none could be merged away.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels import block_matrices
from zinflate_kernels.bagel import gaussian, normal, slots
from zinflate_kernels.bagel.chance import uniforms
from zinflate_kernels.bagel.labels import Scores
from zinflate_kernels.bagel.model import Data, State

SD = math.sqrt(2)
# Newton steps with every edge on, from which the edges are proposed, and then with those edges.
FULL_STEPS, SPARSE_STEPS = 4, 2
# A score's weight falls by at most this factor a step, which keeps Newton's method from overshooting.
DECAY = 0.4
# No edge is ruled in or out by more than this, beyond its prior log odds.
MAX_EVIDENCE = 5.0


def _evidence(data: Data, root: Array, mode: Array, precision: Array) -> Array:
    """Each edge's log Bayes factor with the others on, as the Savage-Dickey ratio."""
    inverse = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root))[:, data.covariates :], lower=True)
    blocks = inverse.reshape(len(root), data.drugs, data.width)
    spread = block_matrices.cholesky(jnp.einsum("pdg,pdk->dgk", blocks, blocks))
    distance = gaussian.solve(spread, mode[data.covariates :].reshape(data.drugs, data.width))
    log_precision = jnp.log(precision[-data.width :]).sum()
    return gaussian.log_determinant(spread) + (log_precision + jnp.sum(distance**2, axis=1)) / 2


def propose(
    key: Array,
    state: State,
    data: Data,
    scores: Scores,
    origin: Array,
    members: Array,
    guest: Array,
    fresh: Array,
) -> tuple[Array, Array, Array]:
    """Edges (Q, D), coefficients (Q, P) and the log of their prior density over their proposal density.

    They are drawn for the people `members` if `fresh`, and otherwise are those of slot `guest`.
    The fit starts from the coefficients `origin` (Q, P).
    """
    precision, used = 1 / state.variances[data.group], members[data.person]
    prior_odds = jax.scipy.special.logit(jnp.minimum(state.edge_rate, 1 - 1e-12))
    chances, noises = uniforms(key, state.edges[:, 0].shape, state.coefficients[:, 0].shape)

    def propose_item(item: Array) -> tuple[Array, Array, Array]:
        def choose_edges(mode: Array, root: Array) -> tuple[Array, Array]:
            odds = prior_odds + jnp.clip(_evidence(data, root, mode, precision), -MAX_EVIDENCE, MAX_EVIDENCE)
            edges = jnp.where(fresh, chances[item] < jax.nn.sigmoid(odds), state.edges[item, guest])
            edges |= ~data.prior.sparse
            log_prior, log_proposal = jax.nn.log_sigmoid(
                jnp.where(edges, 1, -1) * jnp.stack(jnp.broadcast_arrays(prior_odds, odds))
            )
            return edges, jnp.sum(log_prior - log_proposal) * data.prior.sparse

        def newton(step: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            mode, root, weights, edges, log_ratio = carry
            edges, log_ratio = jax.lax.cond(step == FULL_STEPS, choose_edges, lambda *_: (edges, log_ratio), mode, root)
            mean, live = data.design @ mode, data.live(edges)
            cell = normal.interval((scores.lower[item] - mean) / SD, (scores.upper[item] - mean) / SD)
            weights = used * jnp.maximum(cell.information / SD**2, DECAY * weights)
            root = gaussian.factor_live(slots.gram(data.design, weights), precision, live)
            target = live * ((weights * mean + used * cell.mean / SD) @ data.design)
            mode = gaussian.solve(root, gaussian.solve(root, target), transpose=True)
            return mode, root, weights, edges, log_ratio

        observed = scores.upper[item] - scores.lower[item] < 2 * normal.FAR
        start = (
            origin[item],
            jnp.diag(precision),
            observed / SD**2,
            jnp.ones(data.drugs, bool),
            0.0,
        )
        mode, root, _, edges, log_ratio = jax.lax.fori_loop(0, FULL_STEPS + SPARSE_STEPS, newton, start)
        live, current = data.live(edges), state.coefficients[item, guest]
        noise = live * jnp.where(fresh, normal.quantile(noises[item]), (current - mode) @ root)
        coefficients = mode + gaussian.solve(root, noise, transpose=True)
        log_prior = (jnp.log(precision).sum() - coefficients**2 @ precision) / 2
        return edges, coefficients, log_ratio + log_prior - gaussian.log_determinant(root) + noise @ noise / 2

    edges, coefficients, log_ratios = jax.lax.map(propose_item, jnp.arange(len(state.edges)))
    return edges, coefficients, log_ratios.sum()
