"""How well a fit describes its data, and the effect of the change."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from zinflate.engines.hmm.subjects import Subjects
from zinflate.engines.hmm.timeline import Timeline
from zinflate.errors import InputError
from zinflate.sampling.posterior import summarised


@dataclass(frozen=True)
class PredictiveCheck:
    """The share of replicates whose chi-square exceeds the data's, and their mean RMS error."""

    p_value: float
    ermspe: float

    @property
    def passed(self) -> bool:
        return 0.05 <= self.p_value <= 0.95


@dataclass(frozen=True)
class StudyEffect:
    """Subjects above the lowest state for a whole window before the change, and in it for one after.

    `subjects` are those by their most probable states, out of `eligible` whose series span both windows.
    `estimate`, `lower` and `upper` describe the posterior of their number.
    """

    subjects: list[object]
    eligible: int
    estimate: float
    lower: float
    upper: float


def predictive_check(subjects: Subjects, seed: int) -> PredictiveCheck:
    observed = subjects.series.panel.observed
    count, exceeds, errors = subjects.series.panel.counts[observed], [], []
    for _, new in subjects.replicates(seed):
        replicated, mean, variance = new.counts[observed], new.mean[observed], new.variance[observed]
        exceeds.append(np.sum(((replicated - mean) ** 2 - (count - mean) ** 2) / np.maximum(variance, 1e-300)) > 0)
        errors.append(np.sqrt(np.mean((replicated - count) ** 2)))
    return PredictiveCheck(float(np.mean(exceeds)), float(np.mean(errors)))


def study_effect(subjects: Subjects, window: int, seed: int) -> StudyEffect:
    timeline, candidates = subjects.series.timeline, subjects.series.layout.candidates
    if not candidates:
        raise InputError("The study effect needs a change_point.")

    def throughout(candidate: int, state: np.ndarray | None = None) -> np.ndarray:
        since = timeline.since(candidates[candidate])
        hits = (since >= -window) & (since < window)
        if state is not None:
            hits &= (timeline.cells(state) > 0) == (since < 0)
        return np.add.reduceat(hits, timeline.starts, dtype=int) == 2 * window

    likeliest = int(subjects.estimate.change.argmax())
    numbers = [throughout(int(scenario.candidate), new.path).sum() for scenario, new in subjects.replicates(seed)]
    assigned = timeline.labels[throughout(likeliest, subjects.smoothed.argmax(1))].tolist()
    return StudyEffect(
        assigned, int(throughout(likeliest).sum()), *map(np.ndarray.item, summarised(np.array(numbers)).values())
    )


def residuals(subjects: Subjects) -> np.ndarray:
    """Each cell's Pearson residual from its forecast one step ahead; NaN where it has no count."""
    mean, variance, _ = subjects.expected
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(subjects.series.observed, (subjects.series.cells.count - mean) / np.sqrt(variance), np.nan)


def correlations(timeline: Timeline, values: np.ndarray, lags: int, centre: bool, pooled: bool) -> pd.DataFrame:
    """The ACF and PACF of `values` by cell, for each subject or over all. A pair with a NaN is skipped."""
    grid = timeline.grid(values, np.nan)[:, : len(timeline.labels)]
    known, grid = ~np.isnan(grid), np.nan_to_num(grid)
    if centre:
        grid = known * (grid - grid.sum(0) / np.maximum(known.sum(0), 1))
    products, pairs = (
        np.stack([(x[lag:] * x[: max(len(x) - lag, 0)]).sum(0) for lag in range(lags + 1)]) for x in (grid, known)
    )
    # As in R's acf, a lag's sum is divided by its pairs plus the lag, which is the length of a full series.
    divisor = np.where(pairs > 0, pairs + np.arange(lags + 1)[:, None], 0)
    if pooled:
        products, pairs, divisor = (x.sum(1, keepdims=True) for x in (products, pairs, divisor))
    with np.errstate(divide="ignore", invalid="ignore"):
        acf = (products / divisor / (products[0] / divisor[0])).clip(-1, 1)
        pacf = _partial(acf)
    subject, lag = np.indices(pacf.T.shape).reshape(2, -1)
    table = {"lag": lag + 1, "acf": acf[1:].T.ravel(), "pacf": pacf.T.ravel(), "pairs": pairs[1:].T.ravel()}
    return pd.DataFrame(table, index=None if pooled else timeline.labels[subject])


def _partial(acf: np.ndarray) -> np.ndarray:
    """The Durbin-Levinson recursion, from (lags + 1, series) to (lags, series)."""
    coefficients, partial = np.zeros((0, acf.shape[1])), []
    for lag in range(1, len(acf)):
        last = (acf[lag] - (coefficients * acf[lag - 1 : 0 : -1]).sum(0)) / (1 - (coefficients * acf[1:lag]).sum(0))
        coefficients = np.vstack([coefficients - last * coefficients[::-1], last])
        partial.append(last)
    return np.array(partial)
