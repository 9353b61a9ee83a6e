"""How well a fit describes its data, and the effect of the change."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from zinflate import dependence
from zinflate.engines.hmm.subjects import Subjects
from zinflate.engines.hmm.timeline import Timeline
from zinflate.errors import InputError
from zinflate.sampling.posterior import summarised


@dataclass(frozen=True)
class PredictiveCheck:
    """The data beside replicates, both by their Pearson residuals along paths sampled given the data.

    Attributes:
        p_value: The share of replicates whose chi-square exceeds the data's. It is small under overdispersion.
        ermspe: The replicates' mean RMS error.
        dispersion: The data's chi-square for each count; about 1 if the model is right.
        serial_correlation: That of a subject's successive residuals; about 0 if the model is right.
        serial_p_value: The two-sided p-value of `serial_correlation`.
    """

    p_value: float
    ermspe: float
    dispersion: float
    serial_correlation: float
    serial_p_value: float

    @property
    def passed(self) -> bool:
        return 0.05 <= self.p_value <= 0.95 and self.serial_p_value >= 0.05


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
    timeline, observed = subjects.series.timeline, subjects.series.observed
    subject = timeline.subject[observed]
    count, cells = subjects.series.cells.count[observed], (timeline.position[observed], subject)
    statistics, errors = [], []
    for _, new in subjects.replicates(seed):
        replicated, mean, variance = new.counts[cells], new.mean[cells], new.variance[cells]
        both = [dependence.pearson_residuals(y, mean, variance) for y in (count, replicated)]
        statistics.append([(dependence.dispersion(own), dependence.serial_correlation(own, subject)) for own in both])
        errors.append(np.sqrt(np.mean((replicated - count) ** 2)))
    (dispersion, serial), (new_dispersion, new_serial) = np.transpose(statistics, (1, 2, 0))
    return PredictiveCheck(
        p_value=float(np.mean(new_dispersion > dispersion)),
        ermspe=float(np.mean(errors)),
        dispersion=float(np.median(dispersion)),
        serial_correlation=float(serial.mean()),
        # The mean over paths varies less than one path's statistic, so the test errs towards passing.
        serial_p_value=float(dependence.two_sided_p(serial.mean(), new_serial)),
    )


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
