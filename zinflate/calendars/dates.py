"""A column of dates or day numbers as whole days."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from zinflate.calendars.amounts import UNREPORTED_WORDS
from zinflate.calendars.names import identifier
from zinflate.data.columns import as_numbers, distinct, first_row
from zinflate.data.value_labels import as_quantity
from zinflate.errors import InputError

# Formats are for text whose parts are joined by hyphens.
_UNAMBIGUOUS = ["%Y-%m-%d", "%Y-%b-%d"] + [
    f"{start}-{year}" for start in ("%d-%b", "%d-%B", "%b-%d", "%B-%d") for year in ("%Y", "%y")
]
ORDERS = {"dmy": ["%d-%m-%Y", "%d-%m-%y"], "mdy": ["%m-%d-%Y", "%m-%d-%y"], "ymd": ["%y-%m-%d"]}
_FIRST = {"dmy": "day", "mdy": "month", "ymd": "year"}
_TIME_OF_DAY = r"[T :]\s*\d\d?:\d\d.*$"
_WEEKDAY = r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+"
_FURTHEST_DAY = 10**6
_PLAUSIBLE = np.array(["1900-01-01", "2200-12-31"], "datetime64[D]").astype(float)


class Times(NamedTuple):
    days: np.ndarray  # float64 whole numbers, NaN if missing; dates count from 1970-01-01
    dated: bool
    order: str | None = None  # of day, month and year, if the column itself shows it


def read_times(column: pd.Series, order: str | None) -> Times:
    """`order` decides between readings only when the column allows several."""
    column = as_quantity(column)
    if column.dtype.kind == "M":
        days = _epoch_days(column.dt.tz_localize(None))
        if (wrong := (days < _PLAUSIBLE[0]) | (days > _PLAUSIBLE[1])).any():
            row = first_row(wrong)
            raise InputError(f"Column '{column.name}' has {as_date(days[row - 1])} in row {row}, which is mistyped.")
        return Times(days, dated=True)
    if column.dtype.kind in "iuf" and not np.fmin.reduce(as_numbers(column)) > 19_000_000:
        return _day_numbers(column, as_numbers(column))
    codes, seen = distinct(column)
    text = pd.Series(seen.astype(str)).str.strip().str.replace(r"\.0$", "", regex=True)
    text = text.mask(text.str.upper().isin([*UNREPORTED_WORDS, ""]))
    if text.dropna().str.fullmatch(r"[-+]?\d{1,7}").all():
        return _day_numbers(column, np.append(text.astype(float), np.nan)[codes])
    days, shown_order = _dates(column, codes, text, order)
    return Times(np.append(days, np.nan)[codes], True, shown_order)


def _day_numbers(column: pd.Series, days: np.ndarray) -> Times:
    wrong = (days > _FURTHEST_DAY) | (days < -_FURTHEST_DAY)
    if column.dtype.kind == "f":
        wrong |= days - np.floor(days) > 0
    if wrong.any():
        raise _not_a_time(column, first_row(wrong))
    if re.fullmatch("su(st|en)?dy|ady", identifier(column.name)):
        if (days == 0).any():
            raise InputError(
                f"Column '{column.name}' has 0 in row {first_row(days == 0)}, but CDISC study days have no 0."
            )
        days = days - (days > 0)
    return Times(days, dated=False)


def _dates(column: pd.Series, codes: np.ndarray, text: pd.Series, order: str | None) -> tuple[np.ndarray, str | None]:
    bare = text.str.replace(_TIME_OF_DAY, "", regex=True).str.replace(_WEEKDAY, "", regex=True)
    joined = (
        bare.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)
        .str.replace(r"^(\d\d?)([A-Za-z]{3})(\d+)$", r"\1-\2-\3", regex=True)
        .str.replace(r"[-/.,\s]+", "-", regex=True)
    )
    certain = _parse(joined, _UNAMBIGUOUS, np.full(len(text), np.nan))
    readings = {name: _parse(joined, shapes, certain) for name, shapes in ORDERS.items()}
    failures = {name: np.isnan(days) & text.notna().to_numpy() for name, days in readings.items()}
    if order != "ymd" and not _may_be_year_first(readings, failures, hyphens=bare.str.contains("-").any()):
        del failures["ymd"]
    possible = [name for name in failures if not failures[name].any()]
    if not possible:
        nearest = min(failures.values(), key=np.count_nonzero)
        raise _not_a_time(column, first_row(codes == nearest.argmax()))
    days = readings[possible[0]]
    if len(possible) == 1:
        return days, possible[0]
    if order in possible:
        return readings[order], None
    for other in possible[1:]:
        differing = np.abs(readings[other] - days) > 0
        if differing.any():
            index = differing.argmax()
            raise InputError(
                f"Column '{column.name}' has dates that could be {_FIRST[possible[0]]}-first or {_FIRST[other]}-first: "
                f"'{text[index]}' in "
                f"row {first_row(codes == index)} is {as_date(days[index])} ({possible[0]}) or "
                f"{as_date(readings[other][index])} ({other}). Give `date_order`."
            )
    return days, None


def _may_be_year_first(readings: dict[str, np.ndarray], failures: dict[str, np.ndarray], hyphens: bool) -> bool:
    """24-02-13 is usual for 13 February. 24/02/13 is rare, but shows in dates that otherwise lie years apart."""
    spans = {name: np.nanmax(days) - np.nanmin(days) for name, days in readings.items() if np.isfinite(days).any()}
    own = spans.pop("ymd", np.inf)
    if fitting := [span for name, span in spans.items() if not failures[name].any()]:
        return hyphens or own < min(fitting)
    # One impossible date, such as 31-02-24, must not turn the whole column round.
    return own <= max(spans.values(), default=np.inf)


def as_date(day: float) -> str:
    return str(np.datetime64(int(day), "D"))


def _parse(text: pd.Series, formats: list[str], known: np.ndarray) -> np.ndarray:
    days = known.copy()
    for shape in formats:
        left = np.isnan(days) & text.notna().to_numpy()
        if left.any():
            dates = pd.to_datetime(text[left], format=shape, errors="coerce")
            days[left] = _epoch_days(dates.where(dates.dt.year.between(1900, 2200)))
    return days


def _epoch_days(dates: pd.Series) -> np.ndarray:
    days = dates.to_numpy().astype("datetime64[D]")
    return np.where(np.isnat(days), np.nan, days.view(np.int64))


def _not_a_time(column: pd.Series, row: int) -> InputError:
    return InputError(
        f"Column '{column.name}' has '{column.iloc[row - 1]}' in row {row}, which is not a whole day number "
        "or a full date written like the column's others."
    )
