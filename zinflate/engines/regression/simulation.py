"""New outcomes from a model at given parameters."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from zinflate import device
from zinflate.engines.regression import averaging
from zinflate.engines.regression.prediction import checked_covariates, exposed, usable_rows
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.terms import Covariates, Terms, group_codes
from zinflate.errors import check_whole
from zinflate_kernels.regression import averages

if TYPE_CHECKING:
    from zinflate.engines.regression.result import RegressionFit

MOST_CELLS = 10**9
_CHUNK = 1024


class Order(NamedTuple):
    """Rows to draw outcomes for, and the stream that does it."""

    covariates: Covariates
    groups: Sequence[np.ndarray]
    rng: np.random.Generator


def draw_all(terms: Terms, parameters: np.ndarray, orders: Sequence[Order]) -> list[np.ndarray]:
    """One outcome for each row, with new effects for each group. The data sets go to the device together."""
    static, prepared = (terms.model.distribution,), [_rows(terms, parameters, *order) for order in orders]
    together = tuple(np.concatenate(field, axis=-1) for field in zip(*prepared, strict=True))
    chunk = _CHUNK * (1 if len(together[1]) < 4 * _CHUNK else 4)
    drawn = device.map_rows(averages.invert, static, None, together, chunk)
    found = np.split(drawn, np.cumsum([len(rows[1]) for rows in prepared])[:-1])
    for y, (predictors, most, _), (covariates, _, rng) in zip(found, prepared, orders, strict=True):
        if (large := np.isnan(y)).any():
            rows = predictors[:, large], most[large], np.arange(large.sum(), dtype=np.uint32)
            y[large] = device.map_rows(averages.draw, static, rng.integers(2**63), rows, _CHUNK, fixed=True)
        y *= exposed(covariates)
    return found


def _rows(
    terms: Terms, parameters: np.ndarray, covariates: Covariates, groups: Sequence[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    predictors = averaging.centres(terms, covariates, parameters)
    for loading, codes in zip(averaging.loadings(terms, covariates, parameters), groups, strict=True):
        predictors += (loading * rng.standard_normal((loading.shape[1], codes.max() + 1))[:, codes]).sum(axis=1)
    return predictors, covariates.trials, rng.random((2, len(covariates.trials)))


def draw_outcomes(
    terms: Terms, covariates: Covariates, groups: Sequence[np.ndarray], parameters: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return draw_all(terms, parameters, [Order(covariates, groups, rng)])[0]


def simulated_sample(sample: Sample, parameters: np.ndarray, rng: np.random.Generator) -> Sample:
    return sample.with_outcome(draw_outcomes(sample.terms, sample.covariates, sample.groups, parameters, rng))


def replicate_streams(seed: int, count: int) -> Iterator[np.random.Generator]:
    """A replicate's stream depends on the seed and its number alone."""
    check_whole("seed", seed, 0)
    return (np.random.default_rng([seed, number]) for number in range(count))


def some_parameters(fit: "RegressionFit", rng: np.random.Generator) -> np.ndarray:
    """The estimates, or a posterior draw."""
    draws = fit.estimates.draws
    return fit.estimates.values if draws is None else draws[rng.integers(len(draws))]


def simulate(fit: "RegressionFit", replicates: int, seed: int, data: Any) -> pd.DataFrame:
    rows = usable_rows(fit, data, tuple(name for grouping in fit.terms.groupings for name in grouping.columns))
    check_whole("replicates", replicates, 1, MOST_CELLS // max(len(rows.frame), 1))
    found = np.full((replicates, len(rows.frame)), np.nan)
    if len(rows):
        covariates = checked_covariates(fit.terms, rows)
        groups = [group_codes(rows, grouping.columns)[0] for grouping in fit.terms.groupings]
        found[:, rows.index()] = device.side_by_side(
            lambda rng: draw_outcomes(fit.terms, covariates, groups, some_parameters(fit, rng), rng),
            replicate_streams(seed, replicates),
        )
    return pd.DataFrame(found.T, index=rows.frame.index)
