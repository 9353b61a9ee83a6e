"""`zinflate.tlfb`."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from zinflate.atomic import WriteError, check_writable, write_all
from zinflate.calendars import names, periods
from zinflate.calendars.amounts import Coding
from zinflate.calendars.dates import ORDERS
from zinflate.calendars.entries import UNNAMED, Contents, as_uses, read_contents
from zinflate.calendars.grid import LONGEST_CALENDAR
from zinflate.calendars.placement import lay_out
from zinflate.calendars.plot import PLOT_FORMATS, calendar_plot, methods_text, write_plot, write_report
from zinflate.calendars.roster import build_roster
from zinflate.calendars.strays import refuse_strays
from zinflate.calendars.table import build_table
from zinflate.calendars.timeline import Bound, Timeline, build_timeline, column_shifts
from zinflate.calendars.tracks import (
    CONFLICTS,
    LAYOUTS,
    daily_tracks,
    event_tracks,
    infer_layout,
    rows_are_uses,
    union,
)
from zinflate.data.files import Source, read
from zinflate.errors import InputError, check_choice, check_whole, suggestion
from zinflate.inputs import check_apart, check_not_input
from zinflate.progress import progress
from zinflate.runtime import within_memory

log = logging.getLogger(__package__)

Names = str | Sequence[str]
Days = str | tuple[Bound, Bound]
_LENGTHS = {"week": 7, "month": 30, "total": None}


class PicturesNotWritten(WriteError):
    """The plot or the report could not be written. The `table` is whole."""

    table: pd.DataFrame


@within_memory()
@progress("Counting days")
def tlfb(
    data: Source,
    *,
    subjects: Source | None = None,
    period: str | int = "week",
    days: Days | None = None,
    baseline: Days | None = None,
    keep: Names | None = None,
    unions: Mapping[str, Names] | None = None,
    covariates: Names | None = None,
    subject: str | None = None,
    time: str | None = None,
    substance: str | None = None,
    amount: Names | None = None,
    used: str | None = None,
    day0: int | str | None = None,
    window: Names | None = None,
    layout: str | None = None,
    counting: str | None = None,
    date_order: str | None = None,
    missing: str | float | Sequence[str | float] = (),
    max_amount: float | None = None,
    max_gap: int | None = None,
    conflicts: str = "error",
    plot: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Turn daily calendars into a row for each subject and period: days reported, days of use and amounts.

    An unreported day is never a zero, and a period without a reported day has no row. Columns with usual
    names are found without being named. A list may be one string with commas, and a range "first:last".

    Parameters
    ----------
    subjects : a table of the people to keep, with their day 0, windows and covariates.
    period : "week", "month" (30 days), "total", or a number of days. Period 0 starts on day 0.
    days, baseline : the first and last day to count, and those of the `base_` columns. Each is a number,
        or a column such as "rand_day+1".
    keep, unions : the substances to count (default: all), and names for days with any of several.
    covariates : columns with one value a subject to carry along (default: those of `subjects`).
    subject, time, substance : the columns of ids, of dates or day numbers, and of substances' names.
    amount : the column of amounts, one column for each substance, or a pattern such as "d*" for d1, d2, ...
    used : a yes-or-no column of use.
    day0 : a column, the number of the day that is day 0, or "first" for each subject's earliest time.
    window : the two columns of the first and last day of each span of reported days.
    layout : "days" if a day without a row is unreported; "events" if rows list use within the windows.
    counting : "back" or "forward", for numbered columns that count from their row's date.
    date_order : "dmy", "mdy" or "ymd", for dates that could be either.
    missing, max_amount : the codes of an unreported day, and the largest amount that is real.
    max_gap : the most days that really lie between a person's reports, where one seems mistyped but is not.
    conflicts : "error", "max", "min" or "drop", for a day whose reports disagree.
    plot, report : files to write the person-by-day calendar to, as an image or within an HTML page.
    """
    length = _period_length(period)
    choices = {"layout": LAYOUTS, "counting": ("back", "forward"), "date_order": tuple(ORDERS)}
    for (argument, allowed), value in zip(choices.items(), (layout, counting, date_order), strict=True):
        if value is not None:
            check_choice(argument, value, allowed)
    check_choice("conflicts", conflicts, CONFLICTS)
    if max_gap is not None:
        check_whole("max_gap", max_gap, 1)
    if plot is not None:
        check_choice("plot's extension", Path(plot).suffix.lower(), PLOT_FORMATS)
    check_apart([data, subjects], [plot, report])
    for path in filter(None, (plot, report)):
        check_not_input(check_writable(path))

    frame = read(data)
    if frame.empty:
        raise InputError("The calendar has no rows.")
    roster = build_roster(frame, None if subjects is None else read(subjects), subject)
    coding = Coding(_split(missing) or (), max_amount)
    contents = read_contents(frame, _split(amount), used, substance, coding, [roster.calendar.subject, time])
    needs_day0 = any(value is not None for value in (length, days, baseline))
    timeline = build_timeline(roster, time, day0, date_order, contents, needs_day0)
    placement = lay_out(
        timeline,
        contents.numbers,
        column_shifts(timeline, contents.numbers, counting),
        _windows(timeline, _split(window)),
    )
    if layout is None:
        _refuse_unread_amounts(contents, timeline, _split(covariates) or [])
        layout = infer_layout(contents, placement)
    if layout == "events" and conflicts != "error":
        raise InputError("`conflicts` is for daily reports. In a list of uses, a day's rows are added up.")
    if rows_are_uses(contents, placement, layout):
        contents = as_uses(frame, contents, coding, placement.row_placed)
    if layout == "days" and not window:
        # Columns that only look like windows, such as a treatment's start and end, must not cut a diary.
        placement = replace(placement, window=None)
    refuse_strays(placement, contents.numbers, from_first=str(day0).strip() == "first", max_gap=max_gap)
    log.info("Read %s.", _reading(contents, timeline, layout))

    kept, members = _substances(contents, _split(keep), unions or {})
    needed = {name: contents.entries[name] for name in dict.fromkeys(sum(members.values(), kept))}
    if layout == "events":
        tracks = event_tracks(placement, contents, needed)
    else:
        needed = {name: entries.joined(contents.idle) for name, entries in needed.items()}
        tracks = daily_tracks(placement, needed, conflicts)
    grid = placement.grid
    tracks = {name: tracks[name] for name in kept} | {
        name: union(grid, [tracks[member] for member in group]) for name, group in members.items()
    }

    counted = _range(timeline, "days", days)
    base = None if baseline is None else _range(timeline, "baseline", baseline)
    carried = roster.covariates(_split(covariates), timeline.columns)
    table = build_table(roster, grid, tracks, counted, base, str(period), length, carried)
    if plot or report:
        if base is not None:
            counted = np.minimum(counted[0], base[0]), np.maximum(counted[1], base[1])
        picture = calendar_plot(grid, tracks, roster.ids, counted)
        methods = methods_text(table, layout, length, members)
        try:
            write_all(
                [
                    lambda: write_plot(picture.figure, plot) if plot else None,
                    lambda: write_report(report, grid, tracks, counted, picture, methods) if report else None,
                ]
            )
        except WriteError as error:
            failure = PicturesNotWritten(str(error))
            failure.table = table
            raise failure from error
    return table


def _split(value: object) -> list[str] | None:
    if value is None:
        return None
    items = value if pd.api.types.is_list_like(value) else str(value).split(",")
    return [str(item).strip() for item in items if str(item).strip()]  # type: ignore[attr-defined]


def _period_length(period: str | int) -> int | None:
    if str(period).isdecimal() and 0 < int(period) <= LONGEST_CALENDAR:
        return int(period)
    check_choice("period, unless a number of days,", period, _LENGTHS)
    return _LENGTHS[str(period)]


def _range(timeline: Timeline, argument: str, days: Days | None) -> periods.Range:
    ends = days.split(":") if isinstance(days, str) else (None, None) if days is None else days
    if not isinstance(ends, Sequence) or len(ends) != 2:
        raise InputError(f"`{argument}` needs a first and a last day, such as '-28:-1', not {days!r}.")
    first, last = timeline.bound(ends[0], -np.inf), timeline.bound(ends[1], np.inf)
    if (first > last).all():
        raise InputError(f"`{argument}` ends before it starts: {days!r}.")
    return first, last


def _windows(timeline: Timeline, window: list[str] | None) -> pd.DataFrame | None:
    if window is None:
        for sheet in timeline.roster.sheets:
            first, last = (names.usual(sheet.frame, end, timeline.columns) for end in ("first", "last"))
            if len(first) == len(last) == 1:
                return timeline.windows(*first, *last)
        return None
    if len(window) != 2:
        raise InputError("`window` needs two columns: the first and the last reported day.")
    return timeline.windows(*window)


def _refuse_unread_amounts(contents: Contents, timeline: Timeline, covariates: list[str]) -> None:
    """Without amounts every row counts as use, which is wrong if an unrecognised column says otherwise."""
    calendar = timeline.roster.calendar
    if len(contents.columns) > (contents.idle is not None):
        return
    known = {calendar.subject, *contents.columns, *timeline.columns, *covariates}
    if others := [name for name in calendar.frame.columns if name not in known]:
        raise InputError(
            f"Give `amount`, if one of {names.listed(others)} says how much was used. "
            "If every row stands for use, give `layout` as 'events'."
        )


def _substances(
    contents: Contents, keep: list[str] | None, unions: Mapping[str, Names]
) -> tuple[list[str], dict[str, list[str]]]:
    def known(wanted: str) -> str:
        name = names.identifier(wanted)
        for spelling in (name, f"substance_{name}"):
            if name and spelling in contents.entries:
                return spelling
        if UNNAMED in contents.entries:
            raise InputError(f"To count '{wanted}', give `substance`, the column that names the substances.")
        hint = suggestion(wanted, contents.entries) or f" It has {names.listed(contents.entries, 40)}."
        raise InputError(f"The calendar has no substance '{wanted}'.{hint}")

    kept = list(contents.entries) if keep is None else list(dict.fromkeys(map(known, keep)))
    members = {name: list(map(known, _split(group) or [])) for name, group in unions.items()}
    for name, group in members.items():
        if not name or not group or name in kept:
            raise InputError(f"The union '{name}' needs a name of its own and at least one substance.")
    if not kept and not members:
        raise InputError("There is no substance to count.")
    counted = sorted(set(kept).union(*members.values()))
    for other in sorted(set(contents.entries).difference(counted)):
        # Left out, a misspelling's days of use would count as days without.
        alike = get_close_matches(other, counted, n=1, cutoff=0.9)
        if alike and not any(map(str.isdigit, other)):
            raise InputError(
                f"'{other}' in row {contents.entries[other].rows[0] + 1} may be a misspelling of "
                f"'{alike[0]}'. Correct it, or add it to `keep` if it is another substance."
            )
    return kept, members


def _reading(contents: Contents, timeline: Timeline, layout: str) -> str:
    columns = [timeline.roster.calendar.subject, *filter(None, [timeline.name]), *contents.columns]
    kind = "daily reports" if layout == "days" else "a list of uses"
    return f"{kind} from the columns {names.listed(columns, 6)}"
