"""A summary or report as a list of blocks, and how numbers are written in it."""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

# A dataclass evaluates its fields' annotations, so a lazy import would not stay lazy.
if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Note:
    """Something the reader must not miss, such as a failed fit."""

    text: str


@dataclass(frozen=True)
class Plot:
    figure: Figure
    caption: str


# A plain string is a paragraph. A table's index is not shown, and its floats go through `number`.
Block = str | Heading | Note | Plot | pd.DataFrame

ABSENT = "-"


def number(value: float) -> str:
    """Three decimals, or two significant digits where those would hide the value."""
    if math.isnan(value):
        return ABSENT
    return f"{value:.3f}" if 0.01 <= abs(value) < 1e6 or value == 0 else f"{value:.2g}"


def interval(lower: float, upper: float) -> str:
    return ABSENT if math.isnan(lower) or math.isnan(upper) else f"({number(lower)}, {number(upper)})"


def p_value(value: float) -> str:
    if math.isnan(value):
        return ABSENT
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def cells(table: pd.DataFrame) -> list[list[str]]:
    """The header and the rows of `table` as text."""

    def written(value: object) -> str:
        if isinstance(value, float):
            return number(value)
        return ABSENT if value is None or value is pd.NA else str(value)

    rows = table.astype(object).to_numpy().tolist()
    return [[str(name) for name in table.columns], *([written(value) for value in row] for row in rows)]


def left_aligned(rows: list[list[str]]) -> list[bool]:
    """Which columns of `cells` hold words. The first always counts as such."""
    columns = list(zip(*rows, strict=True))
    return [
        index == 0 or not any(re.match(r"[-(<]*\d", cell) for cell in column[1:])
        for index, column in enumerate(columns)
    ]
