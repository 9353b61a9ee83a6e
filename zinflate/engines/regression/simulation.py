"""New outcomes from a model at given parameters."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zinflate import device
from zinflate.engines.regression import averaging
from zinflate.engines.regression.aliasing import estimable
from zinflate.engines.regression.prediction import checked_covariates, exposed, usable_rows
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.terms import Covariates, Terms, group_codes
from zinflate.errors import check_whole
from zinflate_kernels.regression import averages
lazy from zinflate.engines.regression.result import RegressionFit

MOST_CELLS = 10**9
_CHUNK, _ROWS_AT_ONCE = 1024, 2**15


class Source(NamedTuple):
    """Rows to draw outcomes for: their predictors without random effects, and how each factor's scores move those."""

    covariates: Covariates
    groups: Sequence[np.ndarray]
    centres: np.ndarray
    loadings: list[np.ndarray]

    @classmethod
    def at(cls, terms: Terms, parameters: np.ndarray, covariates: Covariates, groups: Sequence[np.ndarray]) -> Source:
        stated = terms, covariates, parameters
        return cls(covariates, groups, averaging.centres(*stated), averaging.loadings(*stated))

    def rows(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those of `averages.invert`, with new effects for each group."""
        predictors, trials = self.centres, self.covariates.trials
        for loading, codes in zip(self.loadings, self.groups, strict=True):
            scores = rng.standard_normal((loading.shape[1], codes.max() + 1)).take(codes, axis=1)
            predictors = predictors + np.einsum("psr,sr->pr", loading, scores)
        return predictors, trials, rng.random((2, len(trials)))


def draw_all(terms: Terms, orders: Sequence[tuple[Source, np.random.Generator]]) -> list[np.ndarray]:
    """One outcome for each row of each source. The data sets go to the device together."""
    static, prepared = (terms.model.distribution,), [source.rows(rng) for source, rng in orders]
    together = tuple(np.concatenate(field, axis=-1) for field in zip(*prepared, strict=True))
    chunk = _CHUNK * (1 if len(together[1]) < 4 * _CHUNK else 4)
    drawn = device.map_rows(averages.invert, static, None, together, chunk)
    found = np.split(drawn, np.cumsum([len(rows[1]) for rows in prepared])[:-1])
    for y, (predictors, most, _), (source, rng) in zip(found, prepared, orders, strict=True):
        if (large := np.isnan(y)).any():
            rows = predictors[:, large], most[large], np.arange(large.sum(), dtype=np.uint32)
            y[large] = device.map_rows(averages.draw, static, rng.integers(2**63), rows, _CHUNK, fixed=True)
        y *= exposed(source.covariates)
    return found


def measure_replicates[T](
    terms: Terms,
    covariates: Covariates,
    groups: Sequence[np.ndarray],
    parameters: np.ndarray,
    streams: Iterable[np.random.Generator],
    measure: Callable[[np.ndarray], T],
) -> list[T]:
    """`measure` of each stream's outcomes. Given draws of the `parameters`, a replicate picks one of them."""
    fixed = Source.at(terms, parameters, covariates, groups) if parameters.ndim == 1 else None

    def run(some: list[np.random.Generator]) -> list[T]:
        sources = (fixed or Source.at(terms, rng.choice(parameters), covariates, groups) for rng in some)
        return list(map(measure, draw_all(terms, list(zip(sources, some, strict=True)))))

    every, size = list(streams), max(1, _ROWS_AT_ONCE // len(covariates.trials))
    batches = device.side_by_side(run, (every[start : start + size] for start in range(0, len(every), size)))
    return [found for batch in batches for found in batch]


def simulated_sample(sample: Sample, parameters: np.ndarray, rng: np.random.Generator) -> Sample:
    source = Source.at(sample.terms, parameters, sample.covariates, sample.groups)
    return sample.with_outcome(draw_all(sample.terms, [(source, rng)])[0])


def replicate_streams(seed: int, count: int) -> Iterator[np.random.Generator]:
    """A replicate's stream depends on the seed and its number alone."""
    check_whole("seed", seed, 0)
    return (np.random.default_rng([seed, number]) for number in range(count))


def plausible_parameters(fit: RegressionFit) -> np.ndarray:
    """The estimates, or the posterior draws."""
    return fit.estimates.values if fit.estimates.draws is None else fit.estimates.draws


def simulate(fit: RegressionFit, replicates: int, seed: int, data: Any) -> pd.DataFrame:
    rows = usable_rows(fit, data, tuple(name for grouping in fit.terms.groupings for name in grouping.columns))
    check_whole("replicates", replicates, 1, MOST_CELLS // max(len(rows.frame), 1))
    found = np.full((replicates, len(rows.frame)), np.nan)
    if len(rows):
        covariates = checked_covariates(fit.terms, rows)
        groups = [group_codes(rows, grouping.columns)[0] for grouping in fit.terms.groupings]
        stated = fit.terms, covariates, groups, plausible_parameters(fit)
        drawn = measure_replicates(*stated, replicate_streams(seed, replicates), np.asarray)
        found[:, rows.index()] = np.where(estimable(fit.terms, fit.estimates.aliases, covariates), drawn, np.nan)
    return pd.DataFrame(found.T, index=rows.frame.index)
