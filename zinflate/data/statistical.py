"""SAS, Stata and SPSS files. Declared missing values are missing, and value labels are applied."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from zinflate.data.value_labels import labelled
from zinflate.errors import InputError

_FAILURES = pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError
_DAY = 86_400
# For each reader: the day that it counts from, and the seconds in one unit of each format of dates.
_SAS = "1960-01-01", {"DATETIME|DATEAMPM|MDYAMPM|.*8601DT": 1, "(WEEK)?DATE|MMDDYY|DDMMYY|YYMMDD|.*8601DA": _DAY}
_CLOCKS: dict[str, tuple[str, Any]] = {
    "read_sav": ("1582-10-14", {"[AEJS]?DATE|YMDHMS": 1}),
    "read_dta": ("1960-01-01", {"%-?t[cC]": 0.001, "%-?t?d": _DAY}),
    "read_sas7bdat": _SAS,
    "read_xport": _SAS,
}
_YEARS_1_TO_9999 = np.array(["0001-01-01", "9999-12-31"], "datetime64[s]")


def parse(function: str, path: Path) -> pd.DataFrame:
    read = partial(getattr(pyreadstat, function), str(path))
    try:
        table, about = read()
        labels = about.variable_value_labels
    except _FAILURES:
        # pyreadstat gives up on the whole file for one date or one text that it cannot convert.
        try:
            table, labels, formats = _unconverted(read)
        except _FAILURES as error:
            raise InputError(f"it is damaged, or not a {path.suffix} file ({error})") from None
        origin, units = _CLOCKS[function]
        for name, shape in zip(table.columns, formats, strict=True):
            unit = next((unit for pattern, unit in units.items() if re.match(pattern, shape or "")), None)
            if unit and table[name].dtype.kind in "iuf":
                table[name] = _dates(table[name], np.datetime64(origin, "s"), unit)
    for name, own in labels.items():
        # Stata's integers come as objects if one is missing.
        if name in table and (codes := table[name].infer_objects()).dtype.kind in "iuf":
            table[name] = labelled(codes, own)
    return table


def _unconverted(read: Callable[..., Any]) -> tuple[pd.DataFrame, dict[str, Any], list[str]]:
    """The table with its dates as numbers, its value labels, and each column's format."""
    try:
        table, about = read(disable_datetime_conversion=True)
        labels = about.variable_value_labels
    except _FAILURES:
        # Latin-1 has a character for every byte, so nothing is lost on the way to `_mended`.
        table, about = read(disable_datetime_conversion=True, encoding="latin1")
        table = table.apply(lambda column: column.map(_mended) if column.dtype.kind == "O" else column)
        table = table.rename(columns=_mended)
        labels = {
            _mended(name): {code: _mended(label) for code, label in own.items()}
            for name, own in about.variable_value_labels.items()
        }
    return table, labels, [about.original_variable_types[name] for name in about.column_names]


def _mended(cell: Any) -> Any:
    if isinstance(cell, str):
        with suppress(UnicodeError):
            return cell.encode("latin1").decode()
    return cell


def _dates(column: pd.Series, origin: np.datetime64, unit: float) -> pd.Series:
    """A number that is no date stays as its text, which is an error only where the column is used."""
    seconds = column.astype(float) * unit
    real = seconds.between(*(_YEARS_1_TO_9999 - origin).astype(float))
    dates = pd.Series(origin + seconds.where(real, 0).to_numpy().astype("timedelta64[s]"), column.index).where(real)
    stray = ~real & column.notna()
    return dates.astype(str).where(real).mask(stray, column.astype(str)) if stray.any() else dates
