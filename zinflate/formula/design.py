"""The columns that a formula's fixed terms make, learnt from one table and repeatable on others."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zinflate import device
from zinflate.data import columns
from zinflate.errors import InputError, suggestion
from zinflate.formula.expressions import Factor, expression, spelling
from zinflate.formula.rows import Reader, Rows
from zinflate.formula.terms import Product, abstract, products
from zinflate.storage import stored

MAX_COLUMNS = 2000
# A fit holds the matrix, its whitened copy and its layout on the device.
_BYTES_PER_CELL = 32
INTERCEPT = "Intercept"


def columns_of(fixed: str) -> dict[str, Reader]:
    """The data columns that fixed terms use, and how each is read."""
    return {name: reader for text in abstract(fixed)[1] for name, reader in expression(text).readers.items()}


@stored("formula.variable")
@dataclass(frozen=True, eq=False)
class Variable:
    """One variable of a formula. A factor has `levels`, the reference first; a basis has a `width`."""

    text: str
    state: dict[str, Any]
    levels: list[Any] | None = None
    sum_to_zero: bool = False
    width: int | None = None

    @property
    def readers(self) -> dict[str, Reader]:
        found = expression(self.text)
        return {found.column: columns.labels if self.levels else columns.numbers} if found.column else found.readers

    def names(self, reduced: bool) -> list[str]:
        label = expression(self.text).column or self.text
        if self.levels is None:
            return [label] if self.width is None else [f"{label}[{index + 1}]" for index in range(self.width)]
        if not reduced:
            return [f"{label}[{level}]" for level in self.levels]
        if self.sum_to_zero:
            return [f"{label}[S.{level}]" for level in self.levels[:-1]]
        return [f"{label}[T.{level}]" for level in self.levels[1:]]

    def values(self, rows: Rows, value: np.ndarray | Factor | None = None) -> np.ndarray:
        """Numbers as (columns, rows), or each row's index into `levels`."""
        value = self._evaluate(rows) if value is None else value
        if isinstance(value, Factor):
            codes = self._codes(value)
            if (unseen := codes < 0).any():
                raise self._unseen(value.groups[unseen.argmax()], rows.first(unseen))
            return codes
        if not expression(self.text).column and not np.isfinite(value).all():
            bad = ~np.isfinite(np.atleast_2d(value)).all(axis=0)
            raise InputError(f"The term '{self.text}' is infinite or undefined in {rows.first(bad)}.")
        return np.atleast_2d(value)

    def knows(self, rows: Rows) -> np.ndarray:
        """Which rows have no level that is new to this variable."""
        value = self._evaluate(rows)
        return self._codes(value) >= 0 if isinstance(value, Factor) else np.ones(len(rows), bool)

    def coded(self, values: np.ndarray, reduced: bool) -> np.ndarray:
        if self.levels is None:
            return values
        indicators = values == np.arange(len(self.levels))[:, None]
        if reduced and self.sum_to_zero:
            return indicators[:-1].astype(np.int8) - indicators[-1]
        return indicators[int(reduced) :]

    def _evaluate(self, rows: Rows) -> np.ndarray | Factor:
        found = expression(self.text)
        if not found.column:
            return found.evaluate(rows, self.state)
        value = rows.get(found.column, self.readers[found.column])
        return Factor(value) if self.levels else value

    def _codes(self, value: Factor) -> np.ndarray:
        known = {spelling(level): index for index, level in enumerate(self.levels or [])}
        lookup = [known.get(spelling(level), -1) for level in value.groups.categories]
        return np.array([*lookup, -1])[value.groups.codes]

    def _unseen(self, level: Any, row: str) -> InputError:
        if pd.isna(level):
            return InputError(f"The term '{self.text}' has no level for {row}.")
        known = list(map(spelling, self.levels or []))
        hint = suggestion(level, known) or f" Its levels are: {', '.join(known[:20])}."
        return InputError(f"'{self.text}' has the level '{level}' in {row}, which the fit never saw.{hint}")


def _learn_variable(text: str, rows: Rows) -> tuple[Variable, np.ndarray]:
    state: dict[str, Any] = {}
    value = expression(text).evaluate(rows, state)
    state["learned"] = True
    if isinstance(value, Factor):
        seen = np.bincount(value.groups.codes.astype(np.intp) + 1, minlength=len(value.groups.categories) + 1)
        levels = value.groups.categories[seen[1:] > 0].tolist()
        if len(levels) < 2:
            raise InputError(f"'{text}' has fewer than two levels in the rows used. Remove it from the formula.")
        levels.sort(key=lambda level: level != value.reference)
        levels = [level if isinstance(level, int | float) else str(level) for level in levels]
        variable = Variable(text, state, levels, value.sum_to_zero)
    else:
        variable = Variable(text, state, width=len(value) if value.ndim == 2 else None)
    return variable, variable.values(rows, value)


@stored("formula.design")
@dataclass(frozen=True, eq=False)
class Design:
    variables: tuple[Variable, ...]
    products: tuple[Product, ...]
    names: tuple[str, ...]

    @classmethod
    def learn(cls, fixed: str, rows: Rows) -> tuple["Design", np.ndarray]:
        """The design of `fixed` and its matrix (columns, rows). `rows` must have no missing value."""
        learned = [_learn_variable(text, rows) for text in abstract(fixed)[1]]
        variables = tuple(variable for variable, _ in learned)
        spans = products(fixed, tuple(variable.levels is not None for variable in variables))
        labels = [[variables[index].names(reduced) for index, reduced in product] for product in spans]
        widths = [math.prod(map(len, factors)) for factors in labels]
        if sum(widths) > MAX_COLUMNS:
            widest = ":".join(variables[index].text for index, _ in spans[np.argmax(widths)])
            raise InputError(
                f"The terms make {sum(widths):,} columns, past the limit of {MAX_COLUMNS:,}. '{widest}' alone "
                f"makes {max(widths):,}; a factor with many levels can be a random effect."
            )
        with device.using("cpu"):
            device.require_memory(_BYTES_PER_CELL * sum(widths) * len(rows), f"A design of {sum(widths):,} columns")
        names = tuple(":".join(choice) or INTERCEPT for factors in labels for choice in _combinations(factors))
        design = cls(variables, spans, names)
        return design, design._assemble([values for _, values in learned], len(rows))

    @property
    def readers(self) -> dict[str, Reader]:
        """The data columns used, and how each is read."""
        return {name: reader for variable in self.variables for name, reader in variable.readers.items()}

    def matrix(self, rows: Rows) -> np.ndarray:
        """The matrix (columns, rows) for other rows. A level that was not learnt is an error."""
        return self._assemble([variable.values(rows) for variable in self.variables], len(rows))

    def _assemble(self, values: list[np.ndarray], row_count: int) -> np.ndarray:
        matrix = np.empty((len(self.names), row_count))
        targets = iter(matrix)
        for product in self.products:
            factors = [self.variables[index].coded(values[index], reduced) for index, reduced in product]
            for choice in _combinations(factors):
                target = next(targets)
                target[:] = choice[0] if choice else 1.0
                for column in choice[1:]:
                    target *= column
        return matrix


def _combinations(factors: list[Any]) -> list[tuple[Any, ...]]:
    """One item of each factor in every way, the first factor varying fastest as in R."""
    return [choice[::-1] for choice in itertools.product(*factors[::-1])]
