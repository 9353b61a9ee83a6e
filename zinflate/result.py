"""The verbs that every result has."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from zinflate import storage
from zinflate.atomic import replacing
from zinflate.device import using
from zinflate.inputs import SAVED_RESULT, check_not_input
from zinflate.output import page, text
from zinflate.output.document import Block
from zinflate.output.export import write_table
from zinflate.progress import progress
from zinflate.runtime import float64


def verb[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    """A result's method that computes: in double precision, on the CPU, and showing progress if it takes long."""
    return float64(using("auto")(progress(f"Working on {method.__name__}")(method)))


class Result(ABC):
    """Base of the frozen dataclasses (`frozen=True, eq=False, repr=False`) that the engines return."""

    converged: bool

    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _summary_blocks(self) -> list[Block]:
        """The summary, which opens with a `Note` if the result did not converge."""

    @abstractmethod
    def _report_blocks(self) -> list[Block]:
        """What a report adds to the summary: a methods paragraph, further tables and plots."""

    @abstractmethod
    def _as_dict(self) -> dict[str, Any]: ...

    def _report_shows_participants(self) -> bool:
        """If so, the report is for the user alone."""
        return False

    def _main_table(self) -> pd.DataFrame:
        """What `export` writes: by default the summary's first table."""
        return next(block for block in self._summary_blocks() if isinstance(block, pd.DataFrame))

    def summary(self) -> str:
        """The results as plain text."""
        return text.render(self._title(), self._summary_blocks())

    def to_dict(self) -> dict[str, Any]:
        """The results as plain data that is valid JSON: a number that is not finite is None."""
        return _plain(self._as_dict())

    def save(self, path: str | os.PathLike[str], include_data: bool = False) -> None:
        """Write a file for `zinflate.load`. Participants' rows go in only with `include_data`."""
        check_not_input(path, [SAVED_RESULT, type(self).__name__])
        storage.save(self, path, include_data)

    @verb
    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML file with the tables, the methods and the plots."""
        check_not_input(path)
        with replacing(path, self._report_shows_participants()) as scratch:
            blocks = [*self._summary_blocks(), *self._report_blocks()]
            scratch.write_text(page.page(self._title(), blocks), encoding="utf-8")

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the main table as CSV, Markdown or LaTeX, by the file's extension."""
        write_table(self._main_table(), path)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return page.fragment(self._title(), self._summary_blocks())


class Fit(Result):
    """The verbs of a model that any of the three engines has fitted. Each takes further arguments of its own."""

    @property
    @abstractmethod
    def parameters(self) -> pd.DataFrame:
        """A row for each parameter, with its 95% interval."""

    @abstractmethod
    def predict(self, *args: Any, **options: Any) -> pd.DataFrame:
        """`estimate`, `lower` and `upper` of some `kind`, for the rows of `data` or the fit's own."""

    @abstractmethod
    def simulate(self, *args: Any, **options: Any) -> pd.DataFrame:
        """New outcomes from a `seed`, for the rows of `data` or the fit's own."""

    @abstractmethod
    def check(self, *args: Any, **options: Any) -> Any:
        """The data beside replicates of them."""

    @abstractmethod
    def plot(self, *args: Any, **options: Any) -> Figure:
        """A figure of some `kind`."""

    @abstractmethod
    def refit(self, data: Any = None, **changes: Any) -> Fit:
        """The same model on other `data`, or with other arguments."""


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
