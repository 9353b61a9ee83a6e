"""The table that `tlfb` returns."""

import logging

import numpy as np
import pandas as pd

from zinflate.calendars import names, periods
from zinflate.calendars.entries import UNNAMED
from zinflate.calendars.grid import Grid, Track
from zinflate.calendars.roster import Roster
from zinflate.errors import InputError

log = logging.getLogger(__package__)


def build_table(
    roster: Roster,
    grid: Grid,
    tracks: dict[str, Track],
    days: periods.Range,
    baseline: periods.Range | None,
    period: str,
    length: int | None,
    covariates: list[pd.Series],
) -> pd.DataFrame:
    counts = periods.tally(grid, tracks, days, length)
    rows = np.flatnonzero(counts.observed)
    parts = {"": (counts, rows)}
    if baseline is not None:
        before = periods.tally(grid, tracks, baseline, None)
        rows = rows[before.observed[counts.person[rows]]]
        parts = {"": (counts, rows), "base_": (before, counts.person[rows])}
    person = counts.person[rows]
    absent = roster.ids[np.bincount(person, minlength=len(roster.ids)) == 0]
    where = "the days counted" + (", or none in the baseline" if baseline else "")
    if not len(rows):
        raise InputError(f"No subject is left: each has no report in {where}.")
    if len(absent):
        log.warning("%s subject(s) have no report in %s: %s.", len(absent), where, names.listed(absent, 5))

    columns = [pd.Series(roster.ids[person], name=roster.calendar.subject)]
    if length is not None:
        columns.append(pd.Series(counts.period[rows], name="period" if period.isdecimal() else period))
        if columns[-1].min() < 0 <= columns[-1].max() and "post" not in (c.name for c in covariates):
            columns.append((columns[-1] >= 0).astype(np.int64).rename("post"))
    shared_days = all(_reported_alike(*part) for part in parts.values())
    if not shared_days:
        log.warning("The substances were reported on different days, so each has a '_reported' column.")
    for prefix, part in parts.items():
        columns += _counts(*part, shared_days, prefix)
    columns += [pd.Series(covariate.array[person], name=covariate.name) for covariate in covariates]
    table = pd.concat(columns, axis=1)
    if not table.columns.is_unique:
        raise InputError(
            f"Two columns of the result would be called '{table.columns[table.columns.duplicated()][0]}'. "
            "Rename one, or choose among them with `keep` and `covariates`."
        )
    return table


def _reported_alike(counts: periods.Tally, rows: np.ndarray) -> bool:
    first, *others = counts.reported.values()
    return all(days is first or np.array_equal(days[rows], first[rows]) for days in others)


def _counts(counts: periods.Tally, rows: np.ndarray, shared_days: bool, prefix: str = "") -> list[pd.Series]:
    """Days reported, days of use and amounts. A substance without a reported day has empty cells."""
    series = [pd.Series(next(iter(counts.reported.values()))[rows], name=f"{prefix}days")] if shared_days else []
    for name, reported in counts.reported.items():
        made = [("use_days" if name == UNNAMED else name, counts.used[name][rows])]
        if name in counts.amounts:
            made.append((f"{name}_amount".lstrip("_"), _tidy(counts.amounts[name][rows])))
        if not shared_days:
            series.append(pd.Series(reported[rows], name=f"{prefix}{name}_reported"))
            made = [(label, _tidy(np.where(reported[rows] > 0, values, np.nan))) for label, values in made]
        series += [pd.Series(values, name=prefix + label, copy=False) for label, values in made]
    return series


def _tidy(sums: np.ndarray) -> np.ndarray:
    """Integers if all are whole; otherwise without the error that makes 0.1 + 0.2 differ from 0.3."""
    rounded = sums.round(10)
    return rounded.astype(np.int64) if np.all((rounded == rounded.round()) & (rounded < 2**53)) else rounded
