"""Adaptive Pareto-smoothed importance sampling, for a posterior of a few dozen parameters."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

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
from zinflate.sampling.settings import MAX_PARETO_K, MAX_SD_ERROR, MIN_ESS, Settings
from zinflate.sampling.tails import find_tails

SAMPLER = "Pareto-smoothed importance sampling"
ROUND = 200  # proposals between looks at the weights
PILOTS = 2
RESAMPLED, MOST_RESAMPLED = 2000, 10_000
_LEAST_TELLING_ESS = 50


class _Effort(NamedTuple):
    """What a run spends at least, and what it must reach before it stops."""

    pilot_rounds: int
    proposals: int
    ess: int
    sd_error: float


# Fewer proposals would leave Pareto k too uncertain.
_PLAIN = _Effort(1, 800, MIN_ESS, MAX_SD_ERROR)
# Among tails the error of an SD is itself uncertain, so a run aims well below what would pass.
_WITH_TAILS = _Effort(2, 1200, 2 * MIN_ESS, 0.03)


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

    `log_density(points, data)` maps up to `settings.block` points to one value each; compile it yourself.
    It may be minus infinity or NaN outside the support. The first proposal has further components along any flat
    tail or distant lobe that `find_tails` finds. Two pilots reset its centres and scales.
    If the next proposals do not pass, the proposal goes on adapting as a mixture, and for every two further
    proposals the earliest one is dropped, up to `chains * max_draws` in all. Each is weighted by the law that it
    came from. `degrees` of freedom default to half the number of parameters, and at least 5.
    """
    mode, covariance = np.asarray(mode, float), np.asarray(covariance, float)
    first = StudentT(mode, covariance, degrees or max(5.0, len(mode) / 2))
    evaluate = partial(_evaluate, log_density, jax.device_put(data), settings.block)
    with progress("Looking for flat tails"):
        tails = find_tails(evaluate, first)
    proposal = Mixture((first,), np.ones(1))
    if tails:
        proposal = Mixture.with_tails(first, [tail.law for tail in tails], [tail.log_share for tail in tails])
    pilot, least_proposals, least_ess, wanted_error = _WITH_TAILS if tails else _PLAIN
    count, pilots = math.ceil(ROUND / settings.block) * settings.block, PILOTS * pilot
    wanted = settings.chains * settings.draws if settings.draws else 0
    least = pilots + math.ceil((wanted or least_proposals) / count)
    most = least if wanted else max(settings.chains * settings.max_draws // count, pilots + 1)
    # The last digits of the tails' places depend on the number of cores. Adding 0 turns -0 into 0.
    places = [tail.law.centre.round(2) + 0.0 for tail in tails]
    identity = (SAMPLER, [settings.seed, settings.block, wanted, first.degrees], mode, covariance, data, places)
    random, points, log_ratios = np.random.default_rng(settings.seed), list[np.ndarray](), list[np.ndarray]()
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
            dropped = (done - 1) // pilot * pilot if done <= pilots else pilots + max(done - least, 0) // 2
            weighted, (weights, k, ess) = np.concatenate(points[dropped:]), _weigh(np.concatenate(log_ratios[dropped:]))
            squares = _squared_scores(weighted, weights)
            sd_error = _sd_errors(squares, weights).max()
            passed = k < MAX_PARETO_K and ess > least_ess and sd_error < MAX_SD_ERROR
            if passed and sd_error < wanted_error and done >= least:
                break
            if (done <= pilots and done % pilot == 0) or done == adapt_at:
                followed = _for_variances(weights, squares) if tails else weights
                proposal = proposal.refitted(weighted, followed)
                proposal = proposal.with_envelope(weighted, followed) if tails and done <= pilots else proposal
            if done == adapt_at and ess:
                log_mean_weight = logsumexp(log_ratios[dropped:]) - math.log(len(weights))
                proposal = proposal.extended(np.concatenate(points), np.concatenate(densities[:done]), log_mean_weight)
                adapt_at += (done - pilots) // 2
    reason = (
        f"After {done * count:,} proposals, Pareto k is {k:.2f} (it must be below {MAX_PARETO_K}), the "
        f"weights' effective sample size is {ess:.0f} (it must be above {least_ess}), and the least certain SD "
        f"has an error of {sd_error:.0%} (it must be below {MAX_SD_ERROR:.0%})."
    )
    size = max(RESAMPLED, wanted)
    if tails:
        # A few far draws can carry much of a variance, so there are more draws, taken evenly by distance.
        order = np.argsort(squares.max(axis=1))
        size = max(size, RESAMPLED * math.ceil(min(200 * (weights @ squares**2).max(), MOST_RESAMPLED) / RESAMPLED))
        weighted, weights = weighted[order], weights[order]
    draws = {"position": weighted[None, _resample(random, weights, size)]}
    return Posterior(draws, SAMPLER, "" if passed else reason, dropped * count, len(weights), 0, k, ess)


def checked_against(later: Posterior, earlier: Posterior, name: str) -> Posterior:
    """`later`, but not converged if it is clearly narrower than an `earlier` run of importance sampling.

    Weights too uneven to pass can still show a tail or a lobe that every chain has missed.
    """
    if earlier.weights_ess is None or earlier.weights_ess < _LEAST_TELLING_ESS or not later.converged:
        return later
    points, copies = np.unique(earlier.flat(name), axis=0, return_counts=True)
    weights = copies / copies.sum()
    allowed = np.maximum(3 * _sd_errors(_squared_scores(points, weights), weights), 2.5 * MAX_SD_ERROR)
    if (later.flat(name).std(axis=0) >= (1 - allowed) * earlier.flat(name).std(axis=0)).all():
        return later
    reason = "The chains missed a tail or a lobe that importance sampling found."
    return replace(later, reason=f"{reason} Simplify the model or strengthen its priors.")


def _evaluate(log_density: Callable[[np.ndarray, Any], Any], data: Any, block: int, points: np.ndarray) -> np.ndarray:
    """At any number of points (..., parameters), in even parts of at most a block."""
    flat = points.reshape(-1, points.shape[-1])
    parts = np.array_split(flat, math.ceil(len(flat) / block)) if len(flat) else []
    found = np.concatenate([[], *side_by_side(lambda part: np.asarray(log_density(part, data)), parts)])
    return np.where(np.isfinite(found), found, -np.inf).reshape(points.shape[:-1])


def _squared_scores(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    squares = (points - weights @ points) ** 2
    return squares / np.maximum(weights @ squares, 1e-100)


def _sd_errors(squares: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The Monte Carlo error of each SD, as a share of it."""
    return np.sqrt(weights**2 @ (squares - 1) ** 2) / 2


def _for_variances(weights: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Weights for a proposal to follow: variances are found best from one that favours far points."""
    tilted = weights * np.sqrt(1 + (np.maximum(squares - 4, 0) ** 2).sum(axis=1) / 4)
    return tilted / tilted.sum()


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
