"""Dates in formulas. As in R, a date is the number of days since 1970-01-01."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.errors import InputError

# Only the order year, month, day is unambiguous. A time zone is passed over, so that times stay local.
_DATE = re.compile(r"\s*(\d{4}[-/]\d\d?[-/]\d\d?(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)(?:Z|[-+]\d\d:?\d\d)?\s*")
_DAY = np.timedelta64(1, "D")


def holds_dates(column: pd.Series) -> bool:
    """Whether the column holds dates or durations. Text is judged by its first value."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return column.dtype.kind in "mM"
    texts = (str(value) for value in column.array if pd.isna(value) is not True)
    return _DATE.fullmatch(next((text for text in texts if text.strip()), "")) is not None


def day(text: str) -> float:
    """The date that `text` spells, or NaN."""
    return float(_parsed([text])[0])


def days(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "m":
        return column.to_numpy("timedelta64[us]") / _DAY
    if column.dtype.kind == "M":
        local = column.dt.tz_localize(None) if getattr(column.dtype, "tz", None) else column
        return _since_1970(pd.DatetimeIndex(local))
    codes, seen = columns.distinct(column)
    texts = [str(value) for value in seen]
    values = _parsed(texts)
    if unread := [index for index in np.flatnonzero(np.isnan(values)) if texts[index].strip()]:
        raise InputError(
            f"Column '{column.name}' has '{texts[unread[0]]}' in row {columns.first_row(codes == unread[0])}, "
            "which is not a date like 2024-05-26."
        )
    return np.append(values, np.nan)[codes]


def calendar(values: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.floor(values).astype("datetime64[D]"))


def numbers(frame: pd.DataFrame, name: Hashable) -> np.ndarray:
    """`columns.numbers`, with dates as days."""
    column = columns.find(frame, name)
    # A setting of `effects` comes as a categorical, whatever it holds.
    single = isinstance(column.dtype, pd.CategoricalDtype) and holds_dates(column.cat.categories.to_series())
    return days(column) if single or holds_dates(column) else columns.numbers(frame, name)


def covariate(frame: pd.DataFrame, name: Hashable) -> np.ndarray | pd.Categorical:
    """`columns.covariate`, with dates as days."""
    column = columns.find(frame, name)
    return days(column) if holds_dates(column) else columns.covariate(frame, name)


def _parsed(texts: list[str]) -> np.ndarray:
    found = [match[1].replace("/", "-") if (match := _DATE.fullmatch(text)) else None for text in texts]
    return _since_1970(pd.to_datetime(found, format="ISO8601", errors="coerce"))


def _since_1970(times: pd.DatetimeIndex) -> np.ndarray:
    return (times.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / _DAY
