"""Each row's expected quantities, averaged over the random effects, with their gradients."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from zinflate import device
from zinflate.engines.regression.terms import Covariates, Terms
from zinflate_kernels.padding import padded_size
from zinflate_kernels.regression import averages
from zinflate_kernels.regression.averages import Cases, Rule

_TILE = 32
_RADIUS = 4.8
_MOST_NODES = 30_000
# Past this many rows, near-equal predictors share one integral, corrected by its slope.
_MANY_ROWS, _GRID = 20_000, 1 / 128


def centres(terms: Terms, covariates: Covariates, parameters: np.ndarray) -> np.ndarray:
    """Each part's predictor without random effects, (parts, rows)."""
    found = np.array([parameters[where] @ covariates.fixed[part] for part, where in terms.coefficients.items()])
    for part, offset in covariates.offsets.items():
        # At no exposure the predictor is minus infinity, and this is as good.
        found[list(terms.designs).index(part)] += np.maximum(offset, -600.0)
    return found


def loadings(terms: Terms, covariates: Covariates, parameters: np.ndarray) -> list[np.ndarray]:
    """For each grouping, how far each standard score moves each part: (parts, scores, rows)."""
    found = []
    for grouping, slopes, where in zip(terms.groupings, covariates.slopes, terms.roots, strict=True):
        owned = np.array([[effect.part == part for effect in grouping.effects] for part in terms.designs])
        found.append((owned[:, None] * parameters[where].T) @ slopes)
    return found


@dataclass(frozen=True, eq=False)
class Averages:
    """`values` are (quantities, rows). `slopes` are by each part's centre, then by each part's spread
    along `directions` (axes, scores, rows)."""

    terms: Terms
    covariates: Covariates
    values: np.ndarray
    slopes: np.ndarray
    directions: np.ndarray

    def ratio(self) -> Averages:
        """The first quantity over the second."""
        (top, bottom), slopes = self.values, self.slopes
        with np.errstate(all="ignore"):
            slopes = (slopes[:1] - top / bottom * slopes[1:]) / bottom
            return dataclasses.replace(self, values=(top / bottom)[None], slopes=slopes)

    def gradient(self, quantity: int) -> np.ndarray:
        """One quantity's derivatives by the parameters, (rows, parameters)."""
        terms, parts = self.terms, list(self.terms.designs)
        slopes, rows = self.slopes[quantity], self.values.shape[1]
        found = np.zeros((terms.size, rows))
        for index, (part, where) in enumerate(terms.coefficients.items()):
            np.multiply(self.covariates.fixed[part], slopes[index], out=found[where])
        if len(self.directions):
            by_score = np.einsum("par,asr->psr", slopes[len(parts) :].reshape(len(parts), -1, rows), self.directions)
            first = 0
            for grouping, columns, root in zip(terms.groupings, self.covariates.slopes, terms.roots, strict=True):
                owners = [parts.index(effect.part) for effect in grouping.effects]
                found[root] = by_score[owners, first : (first := first + len(owners))] * columns[:, None]
        return found.T


def average(
    terms: Terms,
    covariates: Covariates,
    parameters: np.ndarray,
    names: tuple[str, ...],
    slopes: bool = False,
    y: np.ndarray | float = 0.0,
    effects: np.ndarray | None = None,
) -> Averages:
    """The named quantities of `kernels.regression.averages`; `y` is the count whose probability is wanted.

    Given `effects` (parts, rows), the rows have those in place of random ones.
    """
    centre = centres(terms, covariates, parameters)
    if effects is None and terms.groupings:
        spread, directions = _fewest_axes(terms, np.concatenate(loadings(terms, covariates, parameters), axis=1))
    else:
        centre += 0.0 if effects is None else effects
        spread, directions = np.zeros((len(centre), 0, centre.shape[1])), np.zeros((0, 0, 0))
    cases = Cases._make((centre, spread, covariates.trials, np.broadcast_to(y, covariates.trials.shape)))
    found = evaluate(terms, cases, names, slopes)
    return Averages(terms, covariates, found[:, 0], found[:, 1:], directions)


def evaluate(terms: Terms, cases: Cases, names: tuple[str, ...], slopes: bool) -> np.ndarray:
    distribution, (parts, axes, rows) = terms.model.distribution, cases.spread.shape
    if not axes:
        return device.map_rows(averages.average, (distribution, names, slopes), _rule((), ()), cases, 4096)
    stacked = np.vstack([cases.centre, cases.spread.reshape(-1, rows), cases.trials, cases.y])
    codes, unique = _distinct(stacked)
    if rounded := unique.shape[1] > _MANY_ROWS and not slopes:
        codes, unique = _distinct(np.round(stacked / _GRID) * _GRID)
    shared = Cases._make((unique[:parts], unique[parts:-2].reshape(parts, axes, -1), unique[-2], unique[-1]))
    static = distribution, names, slopes or rounded
    found = device.map_rows(averages.average, static, _rule_for(terms, shared, names), shared, 128)[..., codes]
    if rounded:
        found[:, 0] += np.einsum("qdr,dr->qr", found[:, 1:], stacked[:-2] - unique[:-2, codes])
    return found


def _distinct(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`codes` and `unique`, with `unique[:, codes] == columns`."""
    codes, count = np.zeros(columns.shape[1], np.int64), 1
    for row in columns[np.ptp(columns, axis=1) > 0]:
        own, seen = pd.factorize(row)
        codes, seen = pd.factorize(codes * len(seen) + own)
        count = len(seen)
    some = np.zeros(count, int)
    some[codes] = np.arange(len(codes))
    return codes, columns[:, some]


def _fewest_axes(terms: Terms, loading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rotate each row's scores so that it needs one axis for each part that has random effects."""
    owners = {effect.part for grouping in terms.groupings for effect in grouping.effects}
    directions: list[np.ndarray] = []
    for index, part in enumerate(terms.designs):
        if part in owners:
            rest = loading[index] - sum((loading[index] * known).sum(axis=0) * known for known in directions)
            length = np.sqrt((rest * rest).sum(axis=0))
            directions.append(rest / np.where(length > 1e-9, length, np.inf))
    return np.einsum("psr,asr->par", loading, directions), np.array(directions)


def _rule_for(terms: Terms, cases: Cases, names: tuple[str, ...]) -> Rule:
    """Evenly spaced nodes, closer where a large SD or a large count makes the integrand sharp."""
    sizes, bounded = np.abs(cases.spread).max(axis=2), terms.model.distribution.bounded
    sharpness = 1.0
    if "probability" in names:
        sharpness = max(1.0, float(cases.trials.max() / 4 if bounded else cases.y.max())) ** 0.5
    rates = np.maximum(sizes.max(axis=0), sharpness * sizes[0])
    steps = 1.2 / np.maximum(1.0, np.ceil(4 * rates) / 4)
    # A log link weights the upper tail, which moves the integrand's mass up by the mean's SD.
    reach = np.zeros_like(steps) if bounded or not {"mean", "count_mean"} & set(names) else np.ceil(sizes[0])
    steps *= max(1.0, (np.prod((2 * _RADIUS + reach) / steps) / _MOST_NODES) ** (1 / len(steps)))
    return _rule(tuple(steps), tuple(reach))


@functools.lru_cache(64)
def _rule(steps: tuple[float, ...], reach: tuple[float, ...]) -> Rule:
    if not steps:
        return Rule._make((np.ones((1, 1, 1)), np.int64(1)))
    lines = [h * np.arange(-(_RADIUS // h), (_RADIUS + up) // h + 1) for h, up in zip(steps, reach, strict=True)]
    nodes = np.reshape(np.meshgrid(*lines), (len(steps), -1))
    nodes = nodes[:, np.linalg.norm(nodes - np.clip(nodes, 0, np.array(reach)[:, None]), axis=0) <= _RADIUS + 0.3]
    weights = np.exp(-(nodes**2).sum(axis=0) / 2)
    count = -(-len(weights) // _TILE)
    table = np.zeros((1 + len(steps), padded_size(count, 64, 32) * _TILE))
    table[:, : len(weights)] = np.vstack([weights / weights.sum(), nodes])
    return Rule._make((table.reshape(len(table), -1, _TILE).transpose(1, 0, 2).copy(), np.int64(count)))
