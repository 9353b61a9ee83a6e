"""Each count's expectation given only the counts before it, with the subject's effects integrated out.

The effects have another posterior before every count, so no one lattice serves. One sequence of points is
weighted for each of those posteriors instead, a batch at a time, and a count's sum stops as soon as it has
enough effective points. Later counts therefore change nothing, not even through the error of integration.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zinflate_kernels.hmm.markov import HiddenMarkov
from zinflate_kernels.hmm.panel import AnyArray, Panel
from zinflate_kernels.hmm.paths import Scenario, one_step

# Under a log link a lognormal gap has no finite mean count. So the mean leaves out gaps that lie this many
# standard deviations above the typical one, unless the earlier counts give those more than this share.
_WIDEST_GAP, _RARE = 3.0, 0.01


class Points(NamedTuple):
    """B batches of Q points: the effects' `scores` (B, 2, Q) and the `log_weight` (B, Q) of their prior.

    `noise` (B, D, Q) is standard Gumbel, and picks D draws. A sum stops at `enough` effective points.
    """

    scores: AnyArray
    log_weight: AnyArray
    noise: AnyArray
    enough: AnyArray


class _Sums(NamedTuple):
    """By time. `totals` (4, T) are the weights and the weighted values, of all points and of those with usual gaps."""

    peak: Array
    totals: Array
    squares: Array
    best: Array
    draws: Array


def predict(
    model: HiddenMarkov, kind: str, values: Array, candidate: Array, panel: Panel, wanted: Array, points: Points
) -> tuple[Array, Array]:
    """The `mean` or `p_zero` (T, N) of the `wanted` cells, and draws (T, D, N) of it over the effects."""
    times, draws = len(panel.counts), points.noise.shape[1]

    def unfinished(sums: _Sums, wanted: Array) -> Array:
        return wanted & (sums.totals[0] ** 2 <= points.enough * sums.squares)

    def of_subject(subject: Array) -> tuple[Array, Array]:
        own, own_wanted = panel.take(subject[None]), wanted[:, subject]

        def add(state: tuple[Array, _Sums]) -> tuple[Array, _Sums]:
            batch, sums = state
            scores = points.scores[batch]
            found, logliks = one_step(model, Scenario(values, candidate, scores[..., None]), own)
            value, logliks = getattr(found, kind)[..., 0], jnp.nan_to_num(logliks[..., 0], nan=-1e30, neginf=-1e30)
            logs = lax.scan(lambda total, new: (total + new, total), points.log_weight[batch], logliks)[1]
            peak = jnp.maximum(sums.peak, logs.max(1))
            weight, fade, usual = jnp.exp(logs - peak[:, None]), jnp.exp(sums.peak - peak), scores[1] < _WIDEST_GAP
            weighted = jnp.where(weight > 0, weight * value, 0.0)
            race = logs[:, None] + points.noise[batch]
            new = _Sums(
                peak,
                fade * sums.totals + jnp.stack([weight, weighted, weight * usual, weighted * usual]).sum(2),
                fade**2 * sums.squares + (weight**2).sum(1),
                jnp.maximum(sums.best, race.max(2).T),
                jnp.where(sums.best < race.max(2).T, jnp.take_along_axis(value, race.argmax(2), 1).T, sums.draws),
            )
            going = unfinished(sums, own_wanted)
            return batch + 1, jax.tree.map(lambda new, old: jnp.where(going, new, old), new, sums)

        lowest = jnp.full((draws, times), -jnp.inf)
        nothing = _Sums(lowest[0], jnp.zeros((4, times)), jnp.zeros(times), lowest, jnp.zeros((draws, times)))
        sums = lax.while_loop(
            lambda state: (state[0] < len(points.scores)) & unfinished(state[1], own_wanted).any(),
            add,
            (jnp.array(0), nothing),
        )[1]
        weight, weighted, usual_weight, usual_weighted = sums.totals
        trimmed = (kind == "mean" and not model.distribution.bounded) & (usual_weight > (1 - _RARE) * weight)
        return jnp.where(trimmed, usual_weighted / usual_weight, weighted / weight), sums.draws

    mean, drawn = lax.map(of_subject, jnp.arange(panel.subjects))
    return mean.T, drawn.T
