"""Split a cluster or merge two, given the latent scores' shares.

The host cluster keeps its edges and coefficients either way. A split sends some of its people to a new guest
cluster, fitted to them; a merge brings a guest's people into the host.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from zinflate_kernels.bagel import allocation, approximation, slots
from zinflate_kernels.bagel.chance import choose, uniforms
from zinflate_kernels.bagel.labels import Scores
from zinflate_kernels.bagel.model import Data, State


def _host_chances(log_likelihood: Array, guests: Array, candidates: Array) -> Array:
    """Mostly the cluster that suits the guests best."""
    fit = jnp.where(candidates, log_likelihood @ guests.astype(float) / guests.sum(), -jnp.inf)
    return 0.9 * jax.nn.softmax(fit) + 0.1 * candidates / candidates.sum()


def update(key: Array, state: State, data: Data, scores: Scores, log_likelihood: Array, turn: Array) -> State:
    """`log_likelihood` (H, n) is each person's in each slot, by `scores`.

    The move is exact if `turn` is negative. In the warm-up, `turn` counts the moves: each cluster is then
    tried in order, and split only as the data suggest, so that no chance is missed by bad luck.
    """
    keys, count = jax.random.split(key, 3), len(log_likelihood)
    kind, cluster_share, host_share, anchor_share, division, accept = uniforms(keys[0], *[()] * 6)
    occupied = slots.sizes(state.labels, data.present, count) > 0
    in_order = turn % 2, (turn // 2 % occupied.sum() + 0.5) / occupied.sum(), 0.0
    kind, cluster_share, division = jnp.where(turn < 0, jnp.array([kind, cluster_share, division]), jnp.array(in_order))
    split, chosen = kind < 0.5, choose(occupied, cluster_share)
    in_chosen = data.present & (state.labels == chosen)
    guest = jnp.where(split, jnp.argmin(occupied), chosen)
    others = occupied & (jnp.arange(count) != guest)
    host = jnp.where(split, chosen, choose(_host_chances(log_likelihood, in_chosen, others), host_share))
    members = in_chosen | (data.present & (state.labels == host))

    def attempt() -> State:
        anchor, kept = choose(in_chosen, anchor_share), state.coefficients[:, host]
        guests, log_allocation = allocation.propose(
            keys[1], division, data, scores, kept, members, anchor, in_chosen, split
        )
        edges, coefficients, log_ratio = approximation.propose(keys[2], state, data, scores, kept, guests, guest, split)
        gain = jnp.where(
            guests, scores.log_likelihood(data, coefficients[:, None])[0] - log_likelihood[host], 0.0
        ).sum()
        together, leaving, clusters = members.sum(), guests.sum(), others.sum()
        log_gammas = gammaln(jnp.stack([together - leaving, leaving, together]).astype(float))
        log_partition = jnp.log(data.prior.concentration) + log_gammas[0] + log_gammas[1] - log_gammas[2]
        # The chance that a merge picks this guest, host and anchor, over the chance that a split does.
        picks = _host_chances(log_likelihood, guests, others)[host] * clusters * together / ((clusters + 1) * leaving)
        log_split = gain + log_ratio + log_partition + jnp.log(picks) - log_allocation
        accepted = (leaving < together) & (jnp.log(accept) < jnp.where(split, log_split, -log_split))
        filled = accepted & split & (jnp.arange(count) == guest)[:, None]
        return state._replace(
            labels=jnp.where(accepted & guests, jnp.where(split, guest, host), state.labels),
            edges=jnp.where(filled, edges[:, None], state.edges),
            coefficients=jnp.where(filled, coefficients[:, None], state.coefficients),
        )

    return jax.lax.cond(jnp.where(split, ~occupied.all(), others.any()), attempt, lambda: state)
