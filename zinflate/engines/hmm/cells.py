"""The data's columns on the timeline, where an absent time is a cell like any other."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.engines.hmm.specification import LAGS, PREVIOUS, Specification, is_number
from zinflate.engines.hmm.timeline import Timeline
from zinflate.errors import InputError
from zinflate.formula.design import columns_of
from zinflate.formula.expressions import expression, quantity
from zinflate.formula.rows import Reader, Rows, Values
from zinflate.formula.spellings import with_trials

MAX_COUNT = 1e7


def made_columns(specification: Specification) -> set[str]:
    """The names that the model supplies, whatever the data hold."""
    change = () if specification.change_point is None else ("post", "post_weeks")
    return {PREVIOUS, *change, *(LAGS if specification.model == "lagged" else ())}


def _named_columns(specification: Specification) -> set[str]:
    """The columns that the user's own formulas name."""
    return {name for formula in specification.formulas.values() for name in columns_of(formula.fixed)}


def _rival_columns(frame: pd.DataFrame, specification: Specification) -> list[str]:
    """The data's columns whose names the model gives to terms of its own."""
    terms = {name for text in specification.terms.values() for name in columns_of(text)} - {PREVIOUS}
    used = made_columns(specification) & (terms | _named_columns(specification))
    return sorted(used.intersection(map(columns.plain, frame.columns)))


def replaced_columns(
    cells: Cells, candidates: Sequence[float], allowed: Collection[str] | None = None
) -> tuple[str, ...]:
    """The data's columns that differ from the model's own of the same name.

    One that a formula names could mean either, and is refused. So is any that is not `allowed`, if that is given.
    """
    found, specification = [], cells.specification
    for name in _rival_columns(cells.frame, specification):
        theirs = pd.to_numeric(columns.find(cells.frame, name), errors="coerce").to_numpy(float, na_value=np.nan)
        if name != PREVIOUS and (name in LAGS or len(candidates) == 1) and not np.isnan(theirs).all():
            ours = cells.under(candidates[0] if candidates else None).get(name)[cells.timeline.row_cell]
            if not (differs := np.abs(theirs - ours) > 1e-6).any():
                continue
            where = f" in row {columns.first_row(differs)}"
        else:
            where = ""
        if name in _named_columns(specification) or (allowed is not None and name not in allowed):
            source = "the previous state" if name == PREVIOUS else "earlier counts" if name in LAGS else "change_point"
            raise InputError(
                f"The model makes its own '{name}' from {source}, and the data's column '{name}' differs from "
                f"it{where}. Rename your column to use it as a covariate, or drop it."
            )
        found.append(name)
    return tuple(found)


def readers_of(specification: Specification, part: str) -> dict[str, Reader]:
    """The data columns that a part needs; the mean's include the offset's and the trials."""
    readers = columns_of(specification.terms[part])
    if PREVIOUS in readers and part != "transition" and specification.model == "hmm":
        raise InputError(f"'{PREVIOUS}' is the previous state, which only the transition formula may use.")
    if part == "mean":
        for offset in specification.formulas["mean"].offsets:
            readers |= expression(offset).readers
        if isinstance(specification.trials, str):
            readers[specification.trials] = quantity
    return {name: reader for name, reader in readers.items() if name not in made_columns(specification)}


def used_columns(frame: pd.DataFrame, specification: Specification, outcome: bool = True) -> pd.DataFrame:
    """A copy of the columns that the model reads. Without `outcome`, the count and the amount are empty."""
    frame = with_trials(frame, specification.trials)
    names = [specification.subject, specification.time]
    names += [name for part in specification.terms for name in readers_of(specification, part)]
    names += _rival_columns(frame, specification)
    # Only estimating needs the clusters.
    if specification.cluster is not None and (outcome or specification.cluster in frame):
        names.append(specification.cluster)
    found = {name: columns.find(frame, name).array for name in names}
    for name in outcome_columns(specification):
        found.setdefault(name, columns.find(frame, name).array if outcome else np.nan)
    # pandas refuses to group by a name that is both a column's and the index's.
    index = frame.index.set_names([None if name in found else name for name in frame.index.names])
    return pd.DataFrame(found, index, copy=True)


def subjects_counted(frame: pd.DataFrame, specification: Specification) -> int:
    """How many subjects have a count."""
    counted = ~Rows(frame).missing(expression(specification.formulas["mean"].response or "").readers)
    return len(np.unique(columns.labels(frame, specification.subject).codes[counted]))


def outcome_columns(specification: Specification) -> list[str]:
    amount = [] if specification.amount is None else [specification.amount]
    return [*expression(specification.formulas["mean"].response or "").readers, *amount]


@dataclass(frozen=True, eq=False)
class Cells:
    frame: pd.DataFrame
    specification: Specification
    timeline: Timeline

    @cached_property
    def _table(self) -> Rows:
        return Rows(self.frame)

    def _spread(self, by_row: np.ndarray) -> np.ndarray:
        return np.append(by_row, np.nan)[self.timeline.row]

    @cached_property
    def count(self) -> np.ndarray:
        """NaN where it is missing."""
        response = expression(self.specification.formulas["mean"].response or "")
        given = ~self._table.missing(response.readers)
        count = np.full(len(self.frame), np.nan)
        count[given] = response.numbers(self._table.where(given))
        if (bad := given & ~((count >= 0) & (count == np.round(count)) & (count <= MAX_COUNT))).any():
            raise InputError(
                f"'{response.column or response.text}' has {count[bad][0]:g} in {self._table.first(bad)}; "
                f"a count must be a whole number, not negative and at most {MAX_COUNT:,.0f}."
            )
        return self._spread(count)

    @cached_property
    def amount(self) -> np.ndarray:
        """NaN where it is missing or nothing was used."""
        name = self.specification.amount
        amount = self._spread(columns.numbers(self.frame, name))
        if (bad := (self.count > 0) & (amount <= 0)).any():
            raise InputError(
                f"Column '{name}' has {amount[bad][0]:g} in {self.rows.first(bad)}, with a positive count. "
                "An amount must be positive, or empty if it is unknown."
            )
        return np.where(self.count > 0, amount, np.nan)

    @cached_property
    def clusters(self) -> np.ndarray:
        """The number of each subject's cluster, which any of its rows may give; -1 if none does."""
        name, timeline = self.specification.cluster, self.timeline
        labels = columns.labels(self.frame, name)
        codes = self._spread(np.where(labels.codes < 0, np.nan, labels.codes))
        least, most = (extreme.reduceat(codes, timeline.starts) for extreme in (np.fmin, np.fmax))
        if (split := least < most).any():
            one, other = labels.categories[[int(least[split][0]), int(most[split][0])]]
            raise InputError(
                f"Subject '{timeline.labels[split.argmax()]}' has both '{one}' and '{other}' in column '{name}'. "
                "A cluster must hold whole subjects."
            )
        return np.nan_to_num(least, nan=-1).astype(int)

    @cached_property
    def rows(self) -> Rows:
        """The cells as rows for a formula. One without a row of its own points at its subject's first."""
        specification, timeline = self.specification, self.timeline
        readers = {name: r for part in specification.terms for name, r in readers_of(specification, part).items()}
        filled = {name: self._filled(name, reader) for name, reader in readers.items()}
        filled[specification.time] = timeline.time
        if specification.model != "hmm":
            # A regression has no states, so the transition's terms in them drop out as aliased.
            filled[PREVIOUS] = np.zeros(len(timeline.time))
        if specification.model == "lagged":
            for lag, name in enumerate(LAGS, 1):
                earlier = np.where(timeline.position >= lag, np.roll(self.count, lag), np.nan)
                filled[name] = np.log1p(earlier) if specification.log_lags else earlier
        positions = np.where(timeline.row < 0, timeline.row[timeline.starts][timeline.subject], timeline.row)
        return Rows(self.frame, positions, filled)

    def _filled(self, name: str, reader: Reader) -> Values:
        """A column by cell. A cell without a count inherits it where it is constant within the subject."""
        timeline, column = self.timeline, reader(self.frame, name)
        labelled = isinstance(column, pd.Categorical)
        values = self._spread(np.where(column.codes < 0, np.nan, column.codes) if labelled else column)
        least, most = (extreme.reduceat(values, timeline.starts) for extreme in (np.fmin, np.fmax))
        inherits = np.isnan(values) & np.isnan(self.count) & (least == most)[timeline.subject]
        values = np.where(inherits, least[timeline.subject], values)
        return (
            pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), column.categories)
            if labelled
            else values
        )

    def under(self, change_point: float | None) -> Rows:
        """`rows` with the terms of a change point."""
        if change_point is None:
            return self.rows
        since = self.timeline.since(change_point)
        return self.rows.replace("post", (since >= 0) * 1.0).replace("post_weeks", np.maximum(since, 0))

    def require(self, readers: Mapping[str, Reader], needed: np.ndarray, purpose: str) -> None:
        """Refuse a missing value in any `needed` cell."""
        for name, reader in readers.items():
            if (absent := self.rows.missing({name: reader}) & needed).any():
                cell = int(absent.argmax())
                place = self.timeline.describe(cell)
                if self.timeline.row[cell] >= 0:
                    raise InputError(f"Column '{name}' is missing in {self.rows.first(absent)} ({place}), {purpose}.")
                raise InputError(
                    f"Column '{name}' changes over time and has no value for {place}, {purpose}. "
                    "Add a row for that time with the value and an empty count."
                )

    def exposure(self, complete: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The trials and the offset, and which of the `complete` cells could have had a positive count."""
        rows, given = self.rows.where(complete), self.specification.trials
        trials, offset = np.ones(len(complete)), np.zeros(len(complete))
        for text in self.specification.formulas["mean"].offsets:
            offset[complete] += expression(text).numbers(rows)
        if given is not None:
            if not isinstance(given, str) and not is_number(given):
                raise InputError(f"trials must be a column or a number, not {given!r}.")
            trials[complete] = rows.get(given, columns.numbers) if isinstance(given, str) else given
            if (bad := (trials < 0) | (trials != np.round(trials))).any():
                raise InputError(
                    f"The trials '{given}' are {trials[bad][0]:g} in {self.rows.first(bad)}; "
                    "they must be whole and not negative."
                )
            if (bad := complete & (self.count > trials)).any():
                raise InputError(
                    f"The count is {self.count[bad][0]:g} in {self.rows.first(bad)}, "
                    f"above its {trials[bad][0]:g} trials ('{given}')."
                )
        exposed = complete & (trials > 0) & (offset != -np.inf)
        if (bad := ~np.isfinite(offset) & (exposed | (self.count > 0))).any():
            raise InputError(
                f"The offset is infinite or undefined in {self.rows.first(bad)}. Exposure must be positive."
            )
        return np.where(exposed, trials, 1.0), np.where(exposed, offset, 0.0), exposed
