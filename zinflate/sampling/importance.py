"""Adaptive Pareto-smoothed importance sampling, for a posterior of a few dozen parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from zinflate.device import side_by_side
from zinflate.progress import progress
from zinflate.runtime import float64
from zinflate.sampling.checkpoint import checkpointing
from zinflate.sampling.pareto import smooth
from zinflate.sampling.posterior import Posterior
from zinflate.sampling.settings import MAX_PARETO_K, MIN_ESS, Settings

SAMPLER = "Pareto-smoothed importance sampling"
ROUND = 200  # proposals between looks at the weights
PILOTS = 2
FIRST_STAGE = 1600
LEAST_PROPOSALS = 800  # fewer would leave Pareto k too uncertain
RESAMPLED = 2000


@dataclass(frozen=True)
class _Proposal:
    """A multivariate t law."""

    centre: np.ndarray
    scale: np.ndarray
    degrees: float

    def draw(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points and their log densities, up to a constant."""
        dimension = len(self.centre)
        standard = random.standard_normal((count, dimension))
        standard *= np.sqrt(self.degrees / random.chisquare(self.degrees, (count, 1)))
        log_density = -(self.degrees + dimension) / 2 * np.log1p((standard**2).sum(axis=1) / self.degrees)
        return self.centre + standard @ np.linalg.cholesky(self.scale).T, log_density

    def refitted(self, points: np.ndarray, weights: np.ndarray) -> "_Proposal":
        """Moved towards the weighted moments, each as far as the weights' effective size can support."""
        size, dimension = 1 / np.sum(weights**2), len(self.centre)
        root = np.linalg.cholesky(self.scale)
        standard = np.linalg.solve(root, (points - self.centre).T).T
        mean = weights @ standard
        covariance = (standard - mean).T * weights @ (standard - mean)
        trust = size / (size + 10)
        variances = trust * np.diag(covariance) + 1 - trust
        joint_trust = trust * size / (size + dimension**2)
        covariance = joint_trust * (covariance - np.diag(np.diag(covariance))) + np.diag(variances)
        return _Proposal(self.centre + trust * root @ mean, root @ covariance @ root.T, self.degrees)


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
    A stage that then fails becomes the pilot of one twice its size, up to `chains * max_draws` proposals.
    `degrees` of freedom default to half the number of parameters, and at least 5.
    """
    mode, covariance = np.asarray(mode, float), np.asarray(covariance, float)
    proposal = _Proposal(mode, covariance, degrees or max(5.0, len(mode) / 2))
    random = np.random.default_rng(settings.seed)
    batches = math.ceil(ROUND / settings.block)
    count = batches * settings.block
    wanted = settings.chains * settings.draws if settings.draws else 0
    cap = settings.chains * settings.max_draws
    identity = (SAMPLER, [settings.seed, settings.block, wanted, proposal.degrees], mode, covariance, data)
    data = jax.device_put(data)
    with (
        checkpointing(settings.checkpoint, identity) as (earlier, keep),
        progress("Sampling") as update,
    ):
        # The proposals follow from the seed, so the densities found so far are all that a run must keep.
        densities: list[np.ndarray] = earlier or []
        rounds, stage = 0, 0
        while True:
            size = ROUND if stage < PILOTS else wanted or FIRST_STAGE * 2 ** (stage - PILOTS)
            pilots, points, log_ratios = rounds * count, np.empty((0, len(mode))), np.empty(0)
            # A stage that the cap would cut short could end with fewer draws than the one before.
            last = stage >= PILOTS and (bool(wanted) or pilots + 3 * size > cap)
            size = max(cap - pilots, ROUND) if last and not wanted else size
            while len(points) < size:
                update(completed=rounds * count, total=pilots + size)
                new, log_proposal = proposal.draw(random, count)
                if rounds == len(densities):
                    parts = side_by_side(lambda part: np.asarray(log_density(part, data)), np.split(new, batches))
                    densities.append(np.concatenate(parts))
                    keep(list(densities))
                ratios = np.where(np.isfinite(densities[rounds]), densities[rounds] - log_proposal, -np.inf)
                points, log_ratios = np.concatenate([points, new]), np.concatenate([log_ratios, ratios])
                rounds += 1
                weights, k, ess = _weigh(log_ratios)
                passed = k < MAX_PARETO_K and ess > MIN_ESS
                if passed and stage >= PILOTS and len(points) >= (wanted or LEAST_PROPOSALS):
                    last = True
                    break
            if last:
                break
            proposal, stage = proposal.refitted(points, weights), stage + 1
    reason = (
        f"After {rounds * count:,} proposals, Pareto k is {k:.2f} (it must be below {MAX_PARETO_K}) and the "
        f"weights' effective sample size is {ess:.0f} (it must be above {MIN_ESS})."
    )
    draws = {"position": points[None, _resample(random, weights, max(RESAMPLED, wanted))]}
    return Posterior(draws, SAMPLER, "" if passed else reason, pilots, len(points), 0, k, ess)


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
