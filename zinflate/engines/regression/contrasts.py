"""The two settings of a covariate between which an effect is measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from zinflate.engines.regression.terms import Terms
from zinflate.errors import InputError, suggestion
from zinflate.formula.rows import Rows, Values

# For a slope, no column of the model moves by much more than this share of its SD.
_STEP = 1e-4


@dataclass(frozen=True)
class Contrast:
    """The column set to `after` against the column set to `before`, for each `distance` between them."""

    label: str
    before: Values
    after: Values
    distance: np.ndarray

    def take(self, rows: np.ndarray) -> Contrast:
        return Contrast(self.label, self.before[rows], self.after[rows], self.distance[rows])


def contrasts(terms: Terms, rows: Rows, name: str, values: Sequence[Any] | None) -> Iterator[Contrast]:
    if name not in terms.readers:
        hint = suggestion(name, terms.readers) or f" It has: {', '.join(terms.readers)}."
        raise InputError(f"The model has no covariate '{name}'.{hint}")
    current, ones = rows.get(name, terms.readers[name]), np.ones(len(rows))
    settings = terms.settings(name, rows) if values is None else [(str(value), value) for value in values]
    if not settings:
        slope = None if terms.is_stepwise(name) else _slope(terms, rows, name, current)
        yield slope or Contrast("+1", current, current + 1, ones)
        return
    (reference, before), *others = ((label, _constant(value, len(rows))) for label, value in settings)
    for label, after in others:
        yield Contrast(f"{label} vs {reference}", before, after, ones)


def _constant(value: Any, count: int) -> Values:
    if isinstance(value, Real):
        return np.full(count, float(value))
    return pd.Categorical.from_codes(np.zeros(count, np.int8), [str(value)])


def _slope(terms: Terms, rows: Rows, name: str, current: np.ndarray) -> Contrast | None:
    """Each row has a step of its own, which is short wherever a term such as log(x) is steep.

    None where some row has no slope, as sqrt(x) has none at 0.
    """

    def across(step: np.ndarray) -> Contrast:
        # Past either end of the data a term may be undefined.
        before = np.maximum(current - step / 2, current.min())
        before = np.minimum(before, current.max() - step) if np.ptp(current) else before
        return Contrast("slope", before, before + step, (before + step) - before)

    def columns(values: Values) -> np.ndarray:
        found = terms.covariates(rows.replace(name, values))
        return np.vstack([*found.fixed.values(), *found.slopes, *found.offsets.values()])

    def change(contrast: Contrast) -> np.ndarray:
        before, after = columns(contrast.before), columns(contrast.after)
        sds = before.std(axis=1, keepdims=True)
        return (np.abs(after - before) / np.where(sds > 1e-12, sds, 1.0)).max(axis=0)

    step = np.full(len(current), _STEP * (current.std() or abs(current[0]) or 1.0))
    for turn in range(12):
        moved = change(contrast := across(step))
        if not (steep := moved > 10 * _STEP).any():
            if not turn:
                return contrast
            # Half the step must make half the change.
            halved = change(across(step / 2))
            return None if ((halved > 0.55 * moved) & (moved > _STEP / 100)).any() else contrast
        step = np.where(steep, step * _STEP / moved, step)
    return None
