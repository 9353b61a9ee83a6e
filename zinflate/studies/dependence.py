"""Make a truth hold in a pilot's own outcomes, so that simulated people depend over time as the real ones do.

Each outcome keeps its randomised quantile in its row's distribution, with the random effects integrated out,
while that distribution moves from the pilot's fit to the truth (the PIT-trap of Warton, Thibaut and Wang 2017).
Where the model is wrong, such a move shows in the fitted coefficients by more or less than was meant. So the
moved outcomes form a fixed population, and the move is corrected until a fit to that population gives the truth.
Trials are samples from it, whose estimates therefore centre on the truth.
"""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from zinflate.data import columns
from zinflate.data.resampling import places_within
from zinflate.engines.truth import AdjustableTruth, Label, Truth
from zinflate.errors import InputError
from zinflate.progress import progress
from zinflate.studies.people import People

DEPENDENCES = ("auto", "pilot", "model")
# Samples of fewer people than this do not vary as new people would.
FEWEST_PEOPLE = 10
_SUSPECT_RATIO = 1.5
# A small pilot is repeated with other tie-breaks, so that its estimates can move in small steps.
_LEAST_POPULATION, _MOST_POPULATION = 1000, 20_000
_TABLE_CELLS, _LEAST_DRAWS, _MOST_DRAWS = 1_000_000, 64, 1000
# In standard errors of the population: the gap at which the search ends, and the widest that counts as none.
_CLOSE, _CLOSE_ENOUGH = 0.05, 0.25
_MOST_STEPS = 10
_SWEEPS, _TINY = 200, 1e-12


class OtherDependence(InputError):
    """A stated SD or persistence asks for a dependence that the pilot's own outcomes cannot have."""


def keeps_dependence(truth: Truth, people: People, asked: str) -> bool:
    """Under `auto`, wherever that can be done and the model's own outcomes would depend less than the pilot's."""
    obstacle = people.doubt
    if not isinstance(truth, AdjustableTruth):
        obstacle = f"A study of {truth.name} measures what is recovered of true clusters, which real outcomes lack."
    elif len(people) < FEWEST_PEOPLE:
        obstacle = obstacle or f"It needs {FEWEST_PEOPLE} people to draw from, and the pilot has {len(people)}."
    if asked == "pilot" and obstacle:
        raise InputError(f'dependence="pilot" cannot be used. {obstacle}')
    if asked != "auto" or obstacle:
        return asked == "pilot"
    assert isinstance(truth, AdjustableTruth)
    # A pilot of twenty people often fails to prove a dependence that is plain in its errors.
    suspected = truth.error_ratio > _SUSPECT_RATIO and len(people.rows) > len(people)
    return truth.extra_dependence or suspected or not people.modelled


class _Quantiles:
    """Where each of the pilot's outcomes lies in a simulated table of its row's fitted distribution."""

    def __init__(self, truth: AdjustableTruth, people: People, treatment: str | None):
        self.truth, self.people, self.treatment = truth, people, treatment
        self.y = columns.numbers(people.rows, truth.outcome)
        self.person = np.repeat(np.arange(len(people)), people.sizes)
        self.versions = -(-_LEAST_POPULATION // (len(people) * (2 if treatment else 1)))
        # People with the same covariates share their tables.
        places = places_within(people.sizes)
        assert truth.pilot is not None
        covariates = people.rows[sorted(truth.pilot.covariates)].assign(**{" place": places})
        hashes = pd.util.hash_pandas_object(covariates, index=False).to_numpy()
        _, first, kind = np.unique(np.add.reduceat(hashes, people.starts), return_index=True, return_inverse=True)
        self.distinct, sizes = people.copies(first), people.sizes[first]
        self.column = (sizes.cumsum() - sizes)[kind][self.person] + places
        self.draws = int(np.clip(_TABLE_CELLS // len(self.distinct), _LEAST_DRAWS, _MOST_DRAWS))

    def _table(self, values: Mapping[Label, float], rows: pd.DataFrame) -> np.ndarray:
        return np.sort(self.truth.at(values).draws(rows, self.draws), axis=0)

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """Each version's (versions, rows) place in the fitted table, and the table's value there."""
        table, y = self._table(self.truth.fitted, self.distinct), np.nan_to_num(self.y)
        below, tied = (sum(test(draw[self.column], y) for draw in table) for test in (np.less, np.equal))
        seen = ~np.isnan(self.y)
        low, high = np.where(seen, [below, below + tied + 1], [[0], [self.draws + 1]]) / (self.draws + 1)
        quantiles = _within(low, high, self.people, self.versions)
        places = np.clip(quantiles * self.draws, below, below + np.maximum(tied - 1, 0)).astype(int)
        places = np.minimum(places, self.draws - 1)
        return places, table[places, self.column]

    def population(self, values: Mapping[Label, float]) -> People:
        """The pilot's people in every arm and version, had the parameters been `values`."""
        people, frames = self.people, []
        for arm in (0, 1) if self.treatment else (None,):
            rows, distinct = (
                own if arm is None else people.assigned(own, str(self.treatment), np.full(len(own), arm))
                for own in (people.rows, self.distinct)
            )
            (places, before), table = self._places, self._table(values, distinct)
            # Adding the change, rather than reading the new value, keeps an outcome that lies outside the table.
            moved = np.clip(self.y + table[places, self.column] - before, 0, np.fmax(self.y, table[-1, self.column]))
            frames += [rows.assign(**{self.truth.outcome: y}) for y in moved]
        return dataclasses.replace(people, rows=pd.concat(frames, ignore_index=True), versions=self.versions)


def _within(low: np.ndarray, high: np.ndarray, people: People, versions: int) -> np.ndarray:
    """Quantiles (versions, rows) between the limits that a count leaves open.

    Drawn independently, they would add noise to every week and so weaken the dependence. So they come from a
    Gibbs sampler for a Gaussian copula, whose correlation within people is estimated along the way.
    """
    rng, sizes = np.random.default_rng(0), people.sizes
    quantiles, pairs = rng.uniform(low, high, (versions, len(low))), versions * (sizes * (sizes - 1)).sum()
    for _ in range(_SWEEPS if pairs else 0):
        scores = ndtri(quantiles.clip(_TINY, 1 - _TINY))
        sums, squares = np.add.reduceat(scores, people.starts, axis=1), (scores**2).sum()
        shared = np.clip(((sums**2).sum() - squares) / pairs / (squares / scores.size), 0, 0.95)
        own = 1 - shared
        variance = shared * own / (own + sizes * shared)
        level = rng.normal(sums * variance / own, np.sqrt(variance)).repeat(sizes, axis=1)
        ends = (ndtr((ndtri(limit) - level) / np.sqrt(own)) for limit in (low, high))
        noise = ndtri(rng.uniform(*ends).clip(_TINY, 1 - _TINY))
        quantiles = ndtr(level + np.sqrt(own) * noise).clip(low, high)
    return quantiles


class _Attempt(NamedTuple):
    """A population, the parameters that made it, and the estimates and errors of a fit to it."""

    values: dict[Label, float]
    population: People
    found: dict[Label, tuple[float, float]]


@progress("Adjusting the pilot to the truth")
def adjusted(truth: AdjustableTruth, people: People, treatment: str | None) -> tuple[AdjustableTruth, People]:
    """The population in which the truth holds, and the truth with that population's own values for whatever
    was not stated and could not be held, such as the random effects' SDs."""
    if len(people) > _MOST_POPULATION:
        people = people.only(np.random.default_rng(0).choice(len(people), _MOST_POPULATION, replace=False))
    stated = [label for label, value in truth.values.items() if value != truth.fitted[label]]
    if not (stated or treatment):
        unmoved = dataclasses.replace(people, versions=1)
        found = truth.estimates(people.rows)
        if not any(abs(value - truth.values[key]) > _CLOSE * se for key, (value, se) in found.items()):
            return truth, unmoved
    quantiles = _Quantiles(truth, people, treatment)
    best = _attempt(quantiles, truth.values)
    if not best.found:
        raise InputError(
            "The true model does not converge on the pilot's own outcomes once they are adjusted to it, so their "
            'dependence cannot be kept. Use a simpler model, or give dependence="model".'
        )
    # Not every coefficient can always be held at once, and those that were stated matter most.
    for labels in (list(dict.fromkeys(stated + truth.coefficients)), stated):
        best = _search(quantiles, best, [label for label in labels if best.found.get(label, (0, 0))[1] > 0])
    values = dict(truth.values)
    for label, (value, se) in best.found.items():
        if not abs(value - values[label]) > _CLOSE_ENOUGH * se:
            continue
        if label in stated:
            of_dependence = label[0] in ("sd", "corr") or label[1].startswith(("persistence", "sd_"))
            raise (OtherDependence if of_dependence else InputError)(
                f"The pilot's own outcomes cannot be adjusted to a {label[0]}: {label[1]} of {values[label]:.3g}; they "
                f'came as near as {value:.3g}. State a value nearer to the pilot\'s, or give dependence="model".'
            )
        values[label] = value
    if lost := [label for label in stated if np.isnan(best.found.get(label, (np.nan,))[0])]:
        raise InputError(
            f"The pilot's own outcomes cannot determine {lost[0][0]}: {lost[0][1]}, so they cannot be adjusted to it. "
            'Give dependence="model".'
        )
    return truth.at(values), best.population


def _attempt(quantiles: _Quantiles, values: dict[Label, float]) -> _Attempt:
    population = quantiles.population(values)
    copies = len(population.rows) // len(quantiles.y)
    version, chosen = np.divmod(np.arange(copies * len(population)), len(population))
    return _Attempt(values, population, quantiles.truth.estimates(population.copies(chosen, version)))


def _search(quantiles: _Quantiles, best: _Attempt, labels: list[Label]) -> _Attempt:
    """Broyden's method, in standard errors, for the parameters whose population gives the true ones when fitted."""
    target = np.array([quantiles.truth.values[label] for label in labels])
    scale = np.array([best.found[label][1] for label in labels])

    def gap_of(attempt: _Attempt) -> np.ndarray:
        return (np.array([attempt.found.get(label, (np.nan,))[0] for label in labels]) - target) / scale

    gap, slopes, reach = gap_of(best), np.eye(len(labels)), 1.0
    for _ in range(_MOST_STEPS):
        if np.abs(gap).max(initial=0) < _CLOSE:
            break
        step = -reach * np.linalg.lstsq(slopes, gap)[0]
        # Outcomes move in whole numbers, and the slopes learnt from a small step can be far too flat.
        step *= min(1.0, 4 * np.linalg.norm(gap) / np.linalg.norm(step))
        moved = {label: best.values[label] + change for label, change in zip(labels, scale * step, strict=True)}
        try:
            tried = _attempt(quantiles, best.values | moved)
        except InputError:
            # The step left the parameters' range.
            tried = best._replace(found={})
        new = gap_of(tried)
        if np.isfinite(new).all():
            slopes += np.outer(new - gap - slopes @ step, step) / (step @ step)
        if np.linalg.norm(new) < np.linalg.norm(gap):
            best, gap, reach = tried, new, 1.0
        else:
            reach *= 0.7
    return best
