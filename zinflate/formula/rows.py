"""The rows of a table that a model uses, which remember where they stood in it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.data.value_labels import codes_of
from zinflate.errors import InputError

type Values = np.ndarray | pd.Categorical
# How a column is read: columns.numbers, columns.covariate or columns.labels.
Reader = Callable[[pd.DataFrame, str], Any]


@dataclass(frozen=True, eq=False)
class Rows:
    """Columns are read from the whole `frame`, so that an error names the user's row."""

    frame: pd.DataFrame
    positions: np.ndarray | None = None
    replaced: Mapping[str, Values] = field(default_factory=dict)
    cache: dict[tuple[str, Reader], Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of_each(cls, frames: Sequence[pd.DataFrame]) -> list[Rows]:
        """The rows of tables that have the same columns, each of which is then read once for all."""
        whole, ends = cls(pd.concat(frames, ignore_index=True)), np.cumsum([len(frame) for frame in frames])
        spans = zip(ends, frames, strict=True)
        return [cls(whole.frame, np.arange(end - len(frame), end), cache=whole.cache) for end, frame in spans]

    def __len__(self) -> int:
        return len(self.frame if self.positions is None else self.positions)

    def get(self, name: str, reader: Reader = columns.covariate) -> Any:
        if name in self.replaced:
            return reader(pd.DataFrame({name: self.replaced[name]}), name)
        if (name, reader) not in self.cache:
            self.cache[name, reader] = reader(self.frame, name)
        values = self.cache[name, reader]
        return values if self.positions is None else values[self.positions]

    def column(self, name: str) -> pd.Series | None:
        """The table's whole column as the user gave it, if there is one."""
        if (name, columns.find) not in self.cache:
            try:
                self.cache[name, columns.find] = columns.find(self.frame, name)
            except InputError:
                self.cache[name, columns.find] = None
        return self.cache[name, columns.find]

    def missing(self, readers: Mapping[str, Reader]) -> np.ndarray:
        """Which rows lack a value in any of the columns."""
        absent = np.zeros(len(self), bool)
        for name, reader in readers.items():
            values = self.get(name, reader)
            absent |= np.isnan(values) if isinstance(values, np.ndarray) else values.codes < 0
        return absent

    def where(self, keep: np.ndarray) -> Rows:
        """The rows that a mask, a slice or an array of indices selects."""
        if isinstance(keep, np.ndarray) and keep.dtype == bool and keep.all():
            return self
        replaced = {name: values[keep] for name, values in self.replaced.items()}
        return Rows(self.frame, self.index()[keep], replaced, self.cache)

    def replace(self, name: str, values: Values) -> Rows:
        """The same rows, had the column held `values`. Value labels keep their codes."""
        column = self.column(name) if isinstance(values, pd.Categorical) else None
        if column is not None and isinstance(column.array, pd.Categorical) and codes_of(column.array):
            groups = pd.Categorical(values)
            values = groups.rename_categories(groups.categories.set_names([column.array.categories.name]))
        return Rows(self.frame, self.positions, {**self.replaced, name: values}, self.cache)

    def index(self) -> np.ndarray:
        return np.arange(len(self.frame)) if self.positions is None else self.positions

    def first(self, marked: np.ndarray) -> str:
        """'row 37' for the first marked row, counted from 1 in the user's table."""
        return f"row {self.index()[marked.argmax()] + 1}"
