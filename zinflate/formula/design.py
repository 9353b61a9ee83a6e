"""The columns that a formula's fixed terms make, learnt from one table and repeatable on others."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.errors import InputError, suggestion
from zinflate.formula import dates, factors
from zinflate.formula.expressions import check_dates, expression
from zinflate.formula.factors import Factor, spelling
from zinflate.formula.rows import Reader, Rows
from zinflate.formula.terms import Product, combinations, expand, products, redundant
from zinflate.resources import memory_bytes
from zinflate.storage import stored

MAX_COLUMNS = 2000
# A fit holds the matrix, its whitened copy and its layout on the device.
_BYTES_PER_CELL = 32
INTERCEPT = "Intercept"


def columns_of(fixed: str) -> dict[str, Reader]:
    """The data columns that fixed terms use, and how each is read."""
    return {name: reader for text in expand(fixed).variables for name, reader in expression(text).readers.items()}


@stored("formula.variable")
@dataclass(frozen=True, eq=False)
class Variable:
    """One variable of a formula. A factor has `levels`, the reference first; a basis has a `width`.

    A `logical` is a factor of FALSE and TRUE that is held as 0 and 1. Its column for TRUE has its own plain name.
    """

    text: str
    state: dict[str, Any]
    levels: list[Any] | None = None
    contrasts: str = "treatment"
    width: int | None = None
    logical: bool = False

    @property
    def label(self) -> str:
        return expression(self.text).column or self.text

    @property
    def readers(self) -> dict[str, Reader]:
        found = expression(self.text)
        return {found.column: columns.labels if self.levels else dates.numbers} if found.column else found.readers

    def names(self, reduced: bool) -> list[str]:
        if self.levels:
            endings = factors.contrast_names(self.contrasts, self.levels) if reduced else self.levels
        elif self.logical and not reduced:
            endings = ["FALSE", "TRUE"]
        else:
            endings = list(range(1, (self.width or 0) + 1))
        return [f"{self.label}[{ending}]" for ending in endings] or [self.label]

    def values(self, rows: Rows, value: np.ndarray | Factor | None = None) -> np.ndarray:
        """Numbers as (columns, rows), or each row's index into `levels`."""
        value = self._evaluate(rows) if value is None else value
        if isinstance(value, Factor):
            codes = value.places(self.levels or [])
            if (unseen := codes < 0).any():
                raise self._unseen(value.groups[unseen.argmax()], rows.first(unseen))
            return codes
        if not expression(self.text).column and not np.isfinite(value).all():
            bad = ~np.isfinite(np.atleast_2d(value)).all(axis=0)
            raise InputError(f"The term '{self.text}' is infinite or undefined in {rows.first(bad)}.")
        return np.atleast_2d(np.asarray(value, float))

    def knows(self, rows: Rows) -> np.ndarray:
        """Which rows have no level that is new to this variable."""
        return self.places(rows) >= 0 if self.levels else np.ones(len(rows), bool)

    def places(self, rows: Rows) -> np.ndarray:
        """Each row's index into `levels`, or -1."""
        return factors.as_factor(self._evaluate(rows)).places(self.levels or [])

    def coded(self, values: np.ndarray, reduced: bool) -> np.ndarray:
        if self.levels is None:
            return np.vstack([1 - values, values]) if self.logical and not reduced else values
        if reduced and self.contrasts != "treatment":
            return factors.contrast_matrix(self.contrasts, len(self.levels))[:, values]
        return (values == np.arange(len(self.levels))[:, None])[int(reduced) :]

    def _evaluate(self, rows: Rows) -> np.ndarray | Factor:
        found = expression(self.text)
        if not found.column:
            value = found.evaluate(rows, self.state)
            # Such as I(dose), where a setting of the column comes as a number.
            return factors.as_factor(value) if self.levels else value
        if not self.levels:
            check_dates(rows, found.column, self.state)
        value = rows.get(found.column, self.readers[found.column])
        return Factor(value) if self.levels else value

    def _unseen(self, level: Any, row: str) -> InputError:
        if pd.isna(level):
            return InputError(f"The term '{self.text}' has no level for {row}, which is outside its levels or breaks.")
        known = list(map(spelling, self.levels or []))
        hint = suggestion(level, known) or f" Its levels are: {', '.join(known[:20])}."
        return InputError(f"'{self.text}' has the level '{level}' in {row}, which the fit never saw.{hint}")


def _learn_variable(text: str, rows: Rows, table: Rows) -> tuple[Variable, np.ndarray]:
    found, source = expression(text), rows
    state: dict[str, Any] = {}
    if found.learns and all(table.column(name) is not None for name in found.readers):
        source = table.where(~table.missing(found.readers))
    learnt = found.evaluate(source, state)
    value = learnt if source is rows else found.evaluate(rows, state)
    if not isinstance(learnt, Factor):
        width = len(learnt) if learnt.ndim == 2 else None
        variable = Variable(text, state, width=width, logical=learnt.dtype == bool)
        return variable, variable.values(rows, value)
    groups, order = factors.as_factor(value).groups, factors.lookup(learnt.levels)
    seen = np.bincount(groups.codes.astype(np.intp) + 1, minlength=len(groups.categories) + 1)
    levels = sorted(groups.categories[seen[1:] > 0].tolist(), key=lambda level: order.get(spelling(level), len(order)))
    if learnt.contrasts == "poly" and len(levels) > factors.MAX_POLYNOMIAL_LEVELS:
        raise InputError(f"'{text}' has more than the {factors.MAX_POLYNOMIAL_LEVELS} levels of polynomial contrasts.")
    if len(levels) < 2 and not seen[0]:
        raise InputError(f"'{text}' has fewer than two levels in the rows used. Remove it from the formula.")
    levels = [level if isinstance(level, int | float) else str(level) for level in levels]
    variable = Variable(text, state, levels, learnt.contrasts)
    return variable, variable.values(rows, value)


def _check_memory(width: int, row_count: int) -> None:
    """The matrix is built in the computer's own memory, whichever device fits the model."""
    if (size := _BYTES_PER_CELL * width * row_count) > memory_bytes():
        raise InputError(
            f"A design of {width:,} columns needs about {size / 1e9:,.1f} GB, and this process may use "
            f"{memory_bytes() / 1e9:,.1f} GB on the CPU. Use fewer terms or rows, or give it more memory."
        )


@stored("formula.design")
@dataclass(frozen=True, eq=False)
class Design:
    """`omitted` holds the places, among the columns of all `products`, of those that follow from earlier ones."""

    variables: tuple[Variable, ...]
    products: tuple[Product, ...]
    names: tuple[str, ...]
    omitted: tuple[int, ...] = ()

    @classmethod
    def learn(cls, fixed: str, rows: Rows, table: Rows | None = None) -> tuple[Design, np.ndarray]:
        """The design of `fixed` and its matrix (columns, rows). `rows` must have no missing value.

        As in R, knots, means and breaks come from the whole `table`, before its incomplete rows were dropped.
        """
        expansion = expand(fixed)
        learned = [_learn_variable(text, rows, rows if table is None else table) for text in expansion.variables]
        variables = tuple(variable for variable, _ in learned)
        grouped = [variable.levels is not None or variable.logical for variable in variables]
        spans = products(expansion, grouped)
        labels = [[variables[index].names(reduced) for index, reduced in product] for product in spans]
        widths = [math.prod(map(len, each)) for each in labels]
        if sum(widths) > MAX_COLUMNS:
            widest = ":".join(variables[index].text for index, _ in spans[np.argmax(widths)])
            raise InputError(
                f"The terms make {sum(widths):,} columns, past the limit of {MAX_COLUMNS:,}. '{widest}' alone "
                f"makes {max(widths):,}; a factor with many levels can be a random effect."
            )
        _check_memory(sum(widths), len(rows))
        names = [":".join(choice) or INTERCEPT for each in labels for choice in combinations(each)]
        spare = np.fromiter(redundant(spans, [list(map(len, each)) for each in labels], grouped), bool)
        design = cls(variables, spans, tuple(itertools.compress(names, ~spare)), tuple(np.flatnonzero(spare).tolist()))
        return design, design._assemble([values for _, values in learned], len(rows))

    @property
    def column_variables(self) -> list[set[int]]:
        """For each column, the places of the variables that it multiplies."""
        found = []
        for product in self.products:
            width = math.prod(len(self.variables[index].names(reduced)) for index, reduced in product)
            found += [{index for index, _ in product}] * width
        return [variables for column, variables in enumerate(found) if column not in self.omitted]

    @property
    def readers(self) -> dict[str, Reader]:
        """The data columns used, and how each is read."""
        return {name: reader for variable in self.variables for name, reader in variable.readers.items()}

    @property
    def terms(self) -> dict[str, list[int]]:
        """The columns of each term but the intercept, such as `arm:week`."""
        found: dict[str, list[int]] = {}
        for column, (product, _) in enumerate(self._columns(lambda index, cut: self.variables[index].names(cut))):
            found.setdefault(":".join(self.variables[index].label for index, _ in product), []).append(column)
        return {label: own for label, own in found.items() if label}

    def matrix(self, rows: Rows) -> np.ndarray:
        """The matrix (columns, rows) for other rows. A level that was not learnt is an error."""
        return self._assemble([variable.values(rows) for variable in self.variables], len(rows))

    def _columns(self, coded: Callable[[int, bool], Any]) -> Iterator[tuple[Product, tuple[Any, ...]]]:
        """For each column, its product and the item that it takes from each of the `coded` variables in that."""
        every = ((own, choice) for own in self.products for choice in combinations([coded(*pair) for pair in own]))
        return (column for place, column in enumerate(every) if place not in self.omitted)

    def _assemble(self, values: list[np.ndarray], row_count: int) -> np.ndarray:
        matrix = np.empty((len(self.names), row_count))
        choices = self._columns(lambda index, reduced: self.variables[index].coded(values[index], reduced))
        for target, (_, choice) in zip(matrix, choices, strict=True):
            target[:] = choice[0] if choice else 1.0
            for column in choice[1:]:
                target *= column
        return matrix
