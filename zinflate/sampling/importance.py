"""Adaptive Pareto-smoothed importance sampling, for a posterior of a few dozen parameters."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy.special import logsumexp

from zinflate.device import side_by_side
from zinflate.progress import progress
from zinflate.runtime import float64
from zinflate.sampling.checkpoint import checkpointing
from zinflate.sampling.pareto import smooth
from zinflate.sampling.posterior import Posterior
from zinflate.sampling.proposals import Mixture, StudentT
from zinflate.sampling.settings import MAX_PARETO_K, MIN_ESS, Settings

SAMPLER = "Pareto-smoothed importance sampling"
ROUND = 200  # proposals between looks at the weights
PILOTS = 2
LEAST_PROPOSALS = 800  # fewer would leave Pareto k too uncertain
RESAMPLED = 2000


@float64
def sample_importance(
    log_density: Callable[[np.ndarray, Any], Any],
    mode: np.ndarray,
    covariance: np.ndarray,
    data: Any,
    settings: Settings,
    *,
    degrees: float | None = None,
) -> Posterior:
    """Draws named `position`, from t proposals that start at the mode and its covariance.

    `log_density(points, data)` maps (`settings.block`, parameters) to one value a point; compile it yourself.
    It may be minus infinity or NaN outside the support. Two pilots reset the proposal's centre and scale.
    If `LEAST_PROPOSALS` more do not pass, the proposal goes on adapting as a mixture, and for every two further
    proposals the earliest one is dropped, up to `chains * max_draws` in all. Each is weighted by the law that it
    came from. `degrees` of freedom default to half the number of parameters, and at least 5.
    """
    mode, covariance = np.asarray(mode, float), np.asarray(covariance, float)
    first = StudentT(mode, covariance, degrees or max(5.0, len(mode) / 2))
    proposal, random = Mixture((first,), np.ones(1)), np.random.default_rng(settings.seed)
    count = math.ceil(ROUND / settings.block) * settings.block
    wanted = settings.chains * settings.draws if settings.draws else 0
    least = PILOTS + math.ceil((wanted or LEAST_PROPOSALS) / count)
    most = least if wanted else max(settings.chains * settings.max_draws // count, PILOTS + 1)
    identity = (SAMPLER, [settings.seed, settings.block, wanted, first.degrees], mode, covariance, data)
    data, points, log_ratios = jax.device_put(data), list[np.ndarray](), list[np.ndarray]()

    def evaluate(new: np.ndarray) -> np.ndarray:
        parts = np.split(new, len(new) // settings.block)
        found = np.concatenate(side_by_side(lambda part: np.asarray(log_density(part, data)), parts))
        return np.where(np.isfinite(found), found, -np.inf)

    with checkpointing(settings.checkpoint, identity) as (earlier, keep), progress("Sampling") as update:
        # The proposals follow from the seed, so the densities found so far are all that a run must keep.
        # A list is from version 0.1, whose later proposals were others.
        densities: list[np.ndarray] = earlier[:least] if isinstance(earlier, list) else list(earlier or ())
        adapt_at = least
        for done in range(1, most + 1):
            update(completed=(done - 1) * count, total=min(max(least, done + 1), most) * count)
            points.append(proposal.draw(random, count))
            if done > len(densities):
                densities.append(evaluate(points[-1]))
                keep(tuple(densities))
            log_ratios.append(densities[done - 1] - proposal.log_density(points[-1]))
            dropped = done - 1 if done <= PILOTS else PILOTS + max(done - least, 0) // 2
            weights, k, ess = _weigh(np.concatenate(log_ratios[dropped:]))
            if (passed := k < MAX_PARETO_K and ess > MIN_ESS) and done >= least:
                break
            if done <= PILOTS or done == adapt_at:
                proposal = proposal.refitted(np.concatenate(points[dropped:]), weights)
            if done == adapt_at and ess:
                log_mean_weight = logsumexp(log_ratios[dropped:]) - math.log(len(weights))
                proposal = proposal.extended(np.concatenate(points), np.concatenate(densities[:done]), log_mean_weight)
                adapt_at += (done - PILOTS) // 2
    reason = (
        f"After {done * count:,} proposals, Pareto k is {k:.2f} (it must be below {MAX_PARETO_K}) and the "
        f"weights' effective sample size is {ess:.0f} (it must be above {MIN_ESS})."
    )
    draws = {"position": np.concatenate(points[dropped:])[None, _resample(random, weights, max(RESAMPLED, wanted))]}
    return Posterior(draws, SAMPLER, "" if passed else reason, dropped * count, len(weights), 0, k, ess)


def _weigh(log_ratios: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Smoothed weights, Pareto k and the weights' effective sample size."""
    if not np.isfinite(log_ratios).any():
        return np.full(len(log_ratios), 1 / len(log_ratios)), math.inf, 0.0
    (log_weights,), (k,) = smooth(log_ratios[None])
    weights = np.exp(log_weights)
    return weights, float(k), float(1 / np.sum(weights**2))


def _resample(random: np.random.Generator, weights: np.ndarray, count: int) -> np.ndarray:
    """Systematic resampling, which adds the least noise, in random order."""
    cumulative = np.cumsum(weights)
    marks = (np.arange(count) + random.uniform()) / count * cumulative[-1]
    return random.permutation(np.searchsorted(cumulative, marks))
