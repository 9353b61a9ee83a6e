"""Does the fitted distribution look like the data?"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from zinflate import device
from zinflate.dependence import two_sided_p
from zinflate.engines.regression.averaging import average
from zinflate.engines.regression.prediction import require_converged
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.simulation import measure_replicates, plausible_parameters, replicate_streams
from zinflate.engines.regression.within_subjects import WithinSubjects
from zinflate.errors import InputError, check_whole
lazy from zinflate.engines.regression.result import RegressionFit

REPLICATES = 199
# Past this count, probabilities are simulated and not summed one count at a time.
MOST_SUMMED = 150
_BINS = 60


def _converged_sample(fit: RegressionFit) -> Sample:
    require_converged(fit)
    return fit.sample


def _replicated(
    sample: Sample, parameters: np.ndarray, seed: int, measure: Callable[[np.ndarray], Any], count: int = REPLICATES
) -> np.ndarray:
    stated = sample.terms, sample.covariates, sample.groups, parameters
    return np.array(measure_replicates(*stated, replicate_streams(seed, count), measure))


def _probability(fit: RegressionFit, rows: np.ndarray, count: int) -> np.ndarray:
    covariates = fit.sample.covariates.take(rows)
    return average(fit.terms, covariates, fit.estimates.values, ("probability",), y=float(count)).values[0]


def residuals(fit: RegressionFit, seed: int) -> pd.Series:
    sample = _converged_sample(fit)
    check_whole("seed", seed, 0)
    y = sample.y
    # No replicate's stream, which may be the one that simulated these very data.
    jitter = np.random.default_rng([seed, 0, 1])
    below, at = np.zeros((2, len(y)))
    if y.max() <= MOST_SUMMED:
        for count in range(int(y.max()) + 1):
            rows = np.flatnonzero(y >= count)
            below[rows] += at[rows]
            at[rows] = _probability(fit, rows, count)
    else:
        signs = _replicated(sample, plausible_parameters(fit), seed, lambda new: np.sign(new - y).astype(np.int8))
        below, at = (signs < 0).sum(axis=0) / (REPLICATES + 1), (1 + (signs == 0).sum(axis=0)) / (REPLICATES + 1)
    # Sums of probabilities cannot resolve a tail beyond this.
    quantile = np.clip(below + jitter.random(len(y)) * at, 1e-12, 1 - 1e-12)
    return pd.Series(ndtri(quantile), index=sample.rows.frame.index[sample.rows.index()], name="residual")


def frequencies(fit: RegressionFit) -> pd.DataFrame:
    """A row for each count from 0. Large counts share bins, from `count` to `last`."""
    sample = _converged_sample(fit)
    bounded = fit.model.distribution.bounded
    top = int(sample.covariates.trials.max() if bounded else sample.y.max())
    if top <= MOST_SUMMED:
        edges, every = np.arange(top + 2), np.arange(len(sample.y))
        expected = device.side_by_side(lambda count: _probability(fit, every, count) @ sample.weights, edges[:-1])
    else:
        edges = np.unique(np.append(np.arange(12), np.linspace(11, top + 1, _BINS).round()))
        counted, replicates = partial(_histogram, edges=edges, sample=sample), 1 + 10**6 // len(sample.y)
        expected = _replicated(sample, plausible_parameters(fit), 0, counted, min(REPLICATES, replicates)).mean(axis=0)
    counts = {"count": edges[:-1].astype(int), "last": edges[1:].astype(int) - 1}
    return pd.DataFrame(counts | {"observed": _histogram(sample.y, edges, sample), "expected": expected})


def _histogram(y: np.ndarray, edges: np.ndarray, sample: Sample) -> np.ndarray:
    return np.histogram(y, edges - 0.5, weights=sample.weights)[0]


def predictive(fit: RegressionFit, seed: int, prior: bool, time: Any = None) -> pd.DataFrame:
    if prior and fit.bayes is None:
        raise InputError("A prior predictive check needs a fit with method bayes.")
    within = WithinSubjects.of(_converged_sample(fit), fit.estimates.values, time)
    sample, estimated = fit.sample.unweighted(), within.coefficients if within else 0
    mean = average(fit.terms, sample.covariates, fit.estimates.values, ("mean",)).values[0]

    def statistics(y: np.ndarray, spent: int) -> dict[str, float]:
        found = {"share of zeros": (y == 0).mean(), "residual variance": ((y - mean) ** 2).mean()}
        found |= {"share at the ceiling": (y == sample.covariates.trials).mean()} if fit.model.trials else {}
        return found | (within.statistics(y, spent) if within else {})

    observed, parameters = pd.Series(statistics(sample.y, estimated)), plausible_parameters(fit)
    parameters = fit.bayes.prior_draws if fit.bayes and prior else parameters
    # Replicates are not refitted, and drawn coefficients add as much to their residuals as fitting would take.
    spent = -estimated if fit.bayes else 0
    simulated = _replicated(sample, parameters, seed, lambda y: list(statistics(y, spent).values()))
    lower, middle, upper = np.quantile(simulated, [0.025, 0.5, 0.975], axis=0)
    columns = {"statistic": observed.index, "observed": observed.to_numpy(), "simulated": middle}
    return pd.DataFrame(columns | {"lower": lower, "upper": upper, "p": two_sided_p(observed.to_numpy(), simulated)})
