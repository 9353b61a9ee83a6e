"""Choose and check the rows that a model is fitted to."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from zinflate import device
from zinflate.data import columns
from zinflate.engines.regression import terms
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.terms import Covariates, Terms
from zinflate.errors import InputError
from zinflate.formula.design import columns_of
from zinflate.formula.expressions import expression
from zinflate.formula.rows import Reader, Rows
from zinflate.formula.spellings import with_trials
from zinflate_kernels.regression import averages

MAX_COUNT = 2.0**53
MAX_EXPANDED = 20_000_000


class NotIdentified(InputError):
    """The rows are sound, but cannot determine this model."""


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows used, as arrays. `groups` has each row's group in each grouping; `dropped` counts by reason."""

    terms: Terms
    rows: Rows
    y: np.ndarray
    weights: np.ndarray
    covariates: Covariates
    groups: tuple[np.ndarray, ...]
    dropped: dict[str, int]

    @cached_property
    def n_obs(self) -> int:
        return int(self.weights.sum())

    @cached_property
    def constants(self) -> np.ndarray:
        """The term of each row's log-likelihood that no parameter enters."""
        static, rows = (self.terms.model.distribution,), (self.y, self.covariates.trials)
        return self.weights * device.map_rows(
            averages.constants, static, None, rows, 1024 if len(self.y) <= 1024 else 8192
        )

    def with_outcome(self, y: np.ndarray) -> Sample:
        return dataclasses.replace(self, y=y)

    def take(self, rows: np.ndarray) -> Sample:
        """The rows at these indices, which may repeat."""
        groups = tuple(codes[rows] for codes in self.groups)
        chosen = self.rows.where(rows), self.y[rows], self.weights[rows], self.covariates.take(rows)
        return Sample(self.terms, *chosen, groups, self.dropped)

    def unweighted(self) -> Sample:
        """Each row as many times as its weight, so that each can be simulated apart."""
        if self.n_obs == len(self.y):
            return self
        if self.n_obs > MAX_EXPANDED:
            raise InputError(f"The weights add up to {self.n_obs:,} rows; simulation takes up to {MAX_EXPANDED:,}.")
        expanded = self.take(np.repeat(np.arange(len(self.y)), self.weights.astype(int)))
        return dataclasses.replace(expanded, weights=np.ones(self.n_obs))


@functools.lru_cache(256)
def model_readers(model: Model) -> dict[str, Reader]:
    """Every column that the model uses, and how each is read."""
    formulas = model.formulas.values()
    readers = {name: columns.labels for formula in formulas for term in formula.random for name in term.group}
    found: dict[str, Reader] = dict(readers) | ({model.cluster: columns.labels} if model.cluster else {})
    for formula in formulas:
        for text in (formula.fixed, *(term.terms for term in formula.random)):
            found |= columns_of(text)
    outcome = expression(str(model.formulas["mean"].response))
    found |= {outcome.column: columns.numbers} if outcome.column else outcome.readers
    return found | terms.exposure_readers(model) | ({model.weights: columns.numbers} if model.weights else {})


def select(model: Model, data: pd.DataFrame | Rows, peers: Sequence[Model] = (), learnt: Terms | None = None) -> Sample:
    """Drop the rows that say nothing, from all parts at once, and refuse those that cannot be right.

    Rows that any of `peers` lacks a value for are dropped too, so that the models can be compared.
    Terms that were `learnt` elsewhere keep their levels and knots.
    """
    if (data.frame if isinstance(data, Rows) else data).empty:
        raise InputError("The data have no rows.")
    table = data if isinstance(data, Rows) else Rows(with_trials(data, *terms.exposure_readers(model)))
    rows, dropped = table, {}
    readers = {name: reader for each in (*peers, model) for name, reader in model_readers(each).items()}
    missing = {name: rows.missing({name: reader}) for name, reader in readers.items()}
    if gaps := {name: absent for name, absent in missing.items() if absent.any()}:
        absent = np.any(list(gaps.values()), axis=0)
        counts = ", ".join(f"{name} ({marked.sum():,})" for name, marked in gaps.items())
        rows, dropped[f"a missing value in {counts}"] = rows.where(~absent), int(absent.sum())
    y = expression(str(model.formulas["mean"].response)).numbers(rows)
    check_counts(y, model.outcome, rows)
    weights = rows.get(model.weights, columns.numbers) if model.weights else np.broadcast_to(1.0, len(rows))
    keep = np.ones(len(rows), bool)
    for reason, empty in _empty_rows(model, rows, y, weights).items():
        if count := int((empty & keep).sum()):
            dropped[reason], keep = count, keep & ~empty
    if not keep.all():
        rows, y, weights = rows.where(keep), y[keep], weights[keep]
    if not len(rows):
        raise InputError(f"No rows are left after dropping those with {'; '.join(dropped)}.")
    learnt, covariates, groups = learnt.applied(rows) if learnt else Terms.learn(model, rows, table)
    sample = Sample(learnt, rows, y, weights, covariates, groups, dropped)
    check_identified(sample)
    return sample


def check_counts(values: np.ndarray, name: str, rows: Rows) -> None:
    bad = ~((values >= 0) & (values <= MAX_COUNT) & (values == np.floor(values)))
    if bad.any():
        value = values[bad.argmax()]
        hint = " If that is a code for a missing value, empty the cell." if value < 0 else ""
        hint = " For a share, give the count and its trials." if ((values >= 0) & (values <= 1)).all() else hint
        raise InputError(
            f"'{name}' is {value:.15g} in {rows.first(bad)}; it must be a whole number from 0 to 2^53.{hint}"
        )


def check_offsets(model: Model, rows: Rows, offsets: dict[str, np.ndarray]) -> None:
    """Refuse an offset that is not finite, except the mean's at an exposure of 0."""
    for part, offset in offsets.items():
        bad = ~np.isfinite(offset) & ((offset != -np.inf) | (part != "mean"))
        if bad.any():
            texts = " + ".join(model.formulas[part].offsets)
            raise InputError(f"The offset {texts} is infinite or undefined in {rows.first(bad)}.")


def _empty_rows(model: Model, rows: Rows, y: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    empty = {}
    if model.weights:
        check_counts(weights, model.weights, rows)
        empty[f"a weight of 0 in {model.weights}"] = weights == 0
    if model.trials is not None:
        trials, name = terms.trials(model, rows), _trials_name(model)
        check_counts(trials, str(model.trials), rows)
        if (above := y > trials).any():
            raise InputError(
                f"'{model.outcome}' is {y[above.argmax()]:.0f} in {rows.first(above)}, more than the "
                f"{trials[above.argmax()]:.0f} trials of {name}."
            )
        empty[f"0 trials in {model.trials}"] = trials == 0
    offsets = terms.offsets(model, rows)
    check_offsets(model, rows, offsets)
    if "mean" in offsets:
        unexposed, texts = offsets["mean"] == -np.inf, " + ".join(model.formulas["mean"].offsets)
        if (bad := unexposed & (y > 0)).any():
            raise InputError(
                f"'{model.outcome}' is {y[bad.argmax()]:.0f} in {rows.first(bad)}, where the exposure in the "
                f"offset {texts} is 0."
            )
        empty[f"a count of 0 at no exposure in {texts}"] = unexposed
    return empty


def _trials_name(model: Model) -> str:
    return f"'{model.trials}'" if isinstance(model.trials, str) else f"trials={model.trials:g}"


def check_identified(sample: Sample) -> None:
    model, distribution = sample.terms.model, sample.terms.model.distribution
    if not sample.y.any():
        raise NotIdentified(f"'{model.outcome}' is zero in every row used, so there is nothing to model.")
    if distribution.bounded and sample.covariates.trials.max() < len(distribution.parts):
        raise NotIdentified(
            f"With at most {sample.covariates.trials.max():.0f} trial(s) a row in {_trials_name(model)}, the "
            f"{' and '.join(distribution.parts)} parts cannot be identified. Use family binomial with zero none."
        )
    blocks = [len(block) for grouping in sample.terms.groupings for block in grouping.blocks]
    size = len(sample.terms.labels) + sum(count * (count + 1) // 2 for count in blocks)
    if size > sample.n_obs:
        raise NotIdentified(f"The model has {size} parameters but only {sample.n_obs} rows. Remove some terms.")
    if not size:
        raise NotIdentified("The model has no parameter to estimate. Add an intercept or a term.")
