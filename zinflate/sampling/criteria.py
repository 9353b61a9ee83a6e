"""Predictive criteria from the log-likelihood of each unit under each draw, (draws, units)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from zinflate.sampling.pareto import smooth
from zinflate.sampling.settings import MAX_PARETO_K
from zinflate.storage import stored

UNITS_AT_ONCE = 512


@stored("sampling.criterion")
@dataclass(frozen=True, eq=False)
class Criterion:
    """An estimate of the log predictive density of new units, `pointwise` for each unit."""

    pointwise: np.ndarray
    effective_parameters: float
    pareto_k: np.ndarray | None = None

    @property
    def elpd(self) -> float:
        """The sum over units; larger is better. For leave-one-out it is the LPML."""
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        return math.sqrt(len(self.pointwise) * self.pointwise.var(ddof=1))

    @property
    def deviance(self) -> float:
        """`-2 elpd`, the scale on which WAIC and DIC are quoted; smaller is better."""
        return -2 * self.elpd

    @property
    def unreliable(self) -> int:
        """How many units have a Pareto k too high to trust."""
        return 0 if self.pareto_k is None else int((self.pareto_k > MAX_PARETO_K).sum())


def _log_mean_density(log_likelihood: np.ndarray) -> np.ndarray:
    return logsumexp(log_likelihood, axis=0) - math.log(len(log_likelihood))


def loo(log_likelihood: np.ndarray) -> Criterion:
    """Leave-one-unit-out by Pareto-smoothed importance sampling."""
    pointwise, k = np.empty((2, log_likelihood.shape[1]))
    for first in range(0, len(k), UNITS_AT_ONCE):
        units = slice(first, first + UNITS_AT_ONCE)
        values = np.ascontiguousarray(log_likelihood[:, units].T, dtype=float)
        log_weights, k[units] = smooth(-values)
        pointwise[units] = logsumexp(log_weights + values, axis=1)
    return Criterion(pointwise, float(np.sum(_log_mean_density(log_likelihood) - pointwise)), k)


def waic(log_likelihood: np.ndarray) -> Criterion:
    """WAIC, penalised by the posterior variance of each unit's log-likelihood."""
    penalty = log_likelihood.var(axis=0, ddof=1)
    return Criterion(_log_mean_density(log_likelihood) - penalty, float(penalty.sum()))


def dic(log_likelihood: np.ndarray, at_estimate: np.ndarray | None = None) -> Criterion:
    """DIC, given each unit's log-likelihood at the posterior mean.

    Without that, the effective number of parameters is half the posterior variance of the deviance.
    """
    mean = log_likelihood.mean(axis=0)
    if at_estimate is None:
        centred = log_likelihood - mean
        penalty = 2 * centred.sum(axis=1) @ centred / (len(centred) - 1)
    else:
        penalty = 2 * (at_estimate - mean)
    return Criterion(mean - penalty / 2, float(penalty.sum()))
