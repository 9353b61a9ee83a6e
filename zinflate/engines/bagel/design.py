"""From a table of visits to the columns of BAGEL's regressions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.engines.bagel import timing
from zinflate.engines.bagel.outcomes import Outcomes
from zinflate.errors import InputError
from zinflate.formula.design import INTERCEPT, Design, columns_of
from zinflate.formula.rows import Reader, Rows
from zinflate.formula.spellings import with_columns
from zinflate.formula.syntax import parse
from zinflate.formula.whitening import whiten
from zinflate.storage import stored

MAX_COLUMNS = 1_500
MAX_CELLS = 500_000_000


def fixed_terms(formula: str, argument: str, inherited: str | None = None) -> str:
    parsed = parse(formula, inherited)
    if parsed.response or parsed.offsets or parsed.random:
        raise InputError(
            f'{argument} takes plain terms, as in "~ age + smoker", with no response, offset or random term.'
        )
    return parsed.fixed


@stored("bagel.terms")
@dataclass(frozen=True, eq=False)
class Terms:
    """A formula's columns in units that suit one prior: as 0 and 1 if two-valued, else standardised."""

    design: Design
    centre: np.ndarray
    unit: np.ndarray

    @classmethod
    def learn(cls, fixed: str, rows: Rows, argument: str) -> Terms:
        design, matrix = Design.learn(fixed, rows, Rows(rows.frame))
        if design.names[:1] != (INTERCEPT,):
            raise InputError(f"{argument} must keep the intercept.")
        if (aliased := whiten(matrix).aliased).any():
            raise InputError(
                f"In {argument}, '{design.names[aliased.argmax()]}' is constant or follows from the other "
                "terms. Remove it."
            )
        low, high = matrix.min(axis=1), matrix.max(axis=1)
        binary = ((matrix == low[:, None]) | (matrix == high[:, None])).all(axis=1)
        centre, unit = (
            np.where(binary, low, matrix.mean(axis=1)),
            np.where(binary, high - low, matrix.std(axis=1)),
        )
        centre[0], unit[0] = 0, 1
        return cls(design, centre, unit)

    @property
    def names(self) -> list[str]:
        return list(self.design.names)

    def matrix(self, rows: Rows) -> np.ndarray:
        return (self.design.matrix(rows).T - self.centre) / self.unit

    def in_own_units(self, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients (..., columns) of `matrix` as those of the user's columns."""
        own = coefficients / self.unit
        own[..., 0] -= own @ self.centre
        return own


@dataclass(frozen=True, eq=False)
class Visits:
    """The complete rows of a table, in order of subject and time."""

    rows: np.ndarray  # places in the table
    subjects: pd.Index
    person: np.ndarray  # places in `subjects`
    time: np.ndarray
    origins: np.ndarray  # the time of each subject's first visit
    covariates: np.ndarray
    modifiers: np.ndarray
    drugs: np.ndarray
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def elapsed(self) -> np.ndarray:
        return self.time - self.origins[self.person]

    def take(self, chosen: Any) -> Visits:
        names = "rows", "person", "time", "covariates", "modifiers", "drugs", "scores"
        return replace(self, **{name: getattr(self, name)[chosen] for name in names})


@stored("bagel.layout")
@dataclass(frozen=True, eq=False)
class Layout:
    """How a table becomes arrays. `span` is the longest follow-up, and `gap` the usual interval."""

    subject: str
    time: str
    drugs: list[str]
    outcomes: Outcomes
    covariates: Terms
    modifiers: Terms
    span: float
    gap: float
    time_basis: np.ndarray

    @classmethod
    def learn(
        cls,
        frame: pd.DataFrame,
        subject: str,
        time: str,
        items: list[str],
        drugs: list[str],
        covariates: str,
        modifiers: str,
        time_effect: str,
        continuous: bool,
        categories: Any,
    ) -> Layout:
        fixed = fixed_terms(with_columns(covariates, frame, [subject, time, *items, *drugs]), "covariates")
        modifying = fixed_terms(modifiers, "modifiers", fixed)
        readers = columns_of(fixed) | columns_of(modifying)
        _check_roles(frame, subject, time, items, drugs, list(readers))
        order, _, person, times, origins = _schedule(frame, subject, time, drugs, readers)
        if len(order) == 0:
            raise InputError("No row has a subject, a time and every drug and covariate.")
        outcomes = Outcomes.learn(frame, items, order, continuous, categories)
        rows, elapsed = Rows(frame, order), times - origins[person]
        terms = Terms.learn(fixed, rows, "covariates"), Terms.learn(modifying, rows, "modifiers")
        if np.ptp(elapsed) == 0 and time_effect != "none":
            raise InputError('Nobody has two visits, so effects cannot change with time. Use time_effect="none".')
        span, gaps = float(elapsed.max()) or 1.0, np.diff(times)[np.diff(person) == 0]
        basis = timing.learn_basis(elapsed / span, time_effect)
        layout = cls(subject, time, drugs, outcomes, *terms, span, float(np.median(gaps)) if len(gaps) else 0.0, basis)
        if (count := len(layout.group)) > MAX_COLUMNS or count * len(order) > MAX_CELLS:
            raise InputError(
                f"The drugs and their modifiers make {count:,} columns of {len(order):,} visits, past the "
                f"limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. Name fewer drugs or modifiers."
            )
        return layout

    @property
    def items(self) -> list[str]:
        return self.outcomes.items

    @property
    def readers(self) -> dict[str, Reader]:
        return self.covariates.design.readers | self.modifiers.design.readers

    @property
    def group(self) -> np.ndarray:
        """Which prior variance each column has. The straight line in time counts as a modifier."""
        block = [1] * len(self.modifiers.names) + [1 + (index > 0) for index in range(self.time_basis.shape[1])]
        return np.array([0] * len(self.covariates.names) + block * len(self.drugs))

    def table(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A copy of the columns used. An item that `frame` lacks is empty."""
        names = dict.fromkeys([self.subject, self.time, *self.readers, *self.drugs])
        table: dict[str, Any] = {name: columns.find(frame, name).array for name in names}
        present = set(map(columns.plain, frame.columns))
        for item in self.items:
            table[item] = columns.find(frame, item).array if columns.plain(item) in present else np.nan
        return pd.DataFrame(table, copy=True)

    def visits(self, table: pd.DataFrame) -> Visits:
        order, subjects, person, times, origins = _schedule(table, self.subject, self.time, self.drugs, self.readers)
        rows = Rows(table, order)
        taken = np.column_stack([rows.get(drug, _drug) for drug in self.drugs]).astype(bool)
        matrices = self.covariates.matrix(rows), self.modifiers.matrix(rows)
        return Visits(order, subjects, person, times, origins, *matrices, taken, self.outcomes.read(table)[order])

    def effect_columns(self, modifiers: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
        """What multiplies an edge's coefficients at each visit, (visits, G)."""
        return np.hstack([modifiers, timing.basis(elapsed / self.span, self.time_basis)])

    def design(self, visits: Visits, size: int | None = None) -> np.ndarray:
        """(visits, P), padded with zeros to `size` rows."""
        effects = self.effect_columns(visits.modifiers, visits.elapsed)
        design, first = np.zeros((size or len(visits), len(self.group))), visits.covariates.shape[1]
        design[: len(visits), :first] = visits.covariates
        for taken, start in zip(visits.drugs.T, range(first, design.shape[1], effects.shape[1]), strict=True):
            design[: len(visits), start : start + effects.shape[1]] = effects * taken[:, None]
        return design

    def blocks(self, coefficients: np.ndarray) -> np.ndarray:
        """The edges' coefficients (..., D, G) out of all of them (..., P)."""
        own = coefficients[..., len(self.covariates.names) :]
        return own.reshape(*own.shape[:-1], len(self.drugs), -1)


def _drug(frame: pd.DataFrame, name: str) -> np.ndarray:
    values = columns.numbers(frame, name)
    if (stray := ~np.isin(values, (0, 1)) & ~np.isnan(values)).any():
        raise InputError(
            f"The drug '{name}' has {values[stray.argmax()]:g} in row {columns.first_row(stray)}. "
            "It must be 1 where the drug is taken and 0 where it is not."
        )
    return values


def _check_roles(
    frame: pd.DataFrame, subject: str, time: str, items: list[str], drugs: list[str], terms: list[str]
) -> None:
    roles: dict[Any, str] = {}
    named = {
        "the subject": [subject],
        "the time": [time],
        "an item": items,
        "a drug": drugs,
        "a covariate": terms,
    }
    for role, names in named.items():
        for name in names:
            column = columns.find(frame, name).name
            if column in roles and (roles[column], role) not in {
                ("the time", "a covariate"),
                ("a covariate",) * 2,
            }:
                raise InputError(f"Column '{name}' is named as {roles[column]} and again as {role}.")
            roles[column] = role


def _schedule(
    frame: pd.DataFrame, subject: str, time: str, drugs: list[str], readers: dict[str, Reader]
) -> tuple[np.ndarray, pd.Index, np.ndarray, np.ndarray, np.ndarray]:
    """The complete rows in order, the subjects, each row's subject and time, and the first times."""
    people, times = columns.labels(frame, subject), columns.numbers(frame, time)
    order = np.lexsort((times, people.codes))
    order = order[(people.codes[order] >= 0) & ~np.isnan(times[order])]
    codes = people.codes[order]
    if (repeated := (np.diff(codes) == 0) & (np.diff(times[order]) == 0)).any():
        first, second = order[repeated.argmax() :][:2]
        raise InputError(
            f"Rows {first + 1} and {second + 1} are both {subject} {people[first]} at {time} "
            f"{times[first]:g}. Keep one row for each visit."
        )
    # A visit that is dropped for a missing value still starts the clock.
    origins = pd.Series(times[order]).groupby(codes).min()
    order = order[~Rows(frame).missing(readers | dict.fromkeys(drugs, _drug))[order]]
    used, person = np.unique(people.codes[order], return_inverse=True)
    return order, people.categories[used].rename(subject), person, times[order], origins[used].to_numpy()
