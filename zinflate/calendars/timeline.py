"""When each row of a calendar happened, in days since the subject's day 0."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from zinflate.calendars import names
from zinflate.calendars.dates import Times, as_date, read_times
from zinflate.calendars.entries import Contents
from zinflate.calendars.roster import Roster, Sheet
from zinflate.data.columns import find, first_row, plain
from zinflate.errors import InputError

log = logging.getLogger(__package__)

# A limit of a range of days: a day, or a column such as "rand_day" or "rand_day+1", or None for no limit.
Bound = int | str | None
_WHOLE = r"[-+]?\d{1,7}"
_LATEST_FIRST_DAY = 3650  # day numbers that start later than this are a program's serial dates


@dataclass
class Timeline:
    roster: Roster
    name: str | None  # of the time column; a wide layout may have none
    times: Times
    date_order: str | None
    origin: np.ndarray  # each person's day 0, on the time column's scale
    columns: set[object] = field(default_factory=set)  # that have been read as times
    amounts: Collection[object] = ()  # the columns of reports

    @property
    def days(self) -> np.ndarray:
        """Each row's day; NaN without a time, a known subject or a day 0."""
        origins = np.append(self.origin, np.nan)[self.roster.calendar.person]
        return np.subtract(self.times.days, origins, out=origins)

    def describe(self, person: int, day: int) -> str:
        when = f"{as_date(self.origin[person] + day)} (day {day})" if self.times.dated else f"day {day}"
        return f"subject '{self.roster.ids[person]}' on {when}"

    def bound(self, bound: Bound, default: float) -> np.ndarray:
        """A range's limit for each person; NaN where their column is empty."""
        text = "" if bound is None else str(bound).strip()
        if not text or re.fullmatch(_WHOLE, text):
            self.refuse_column(bound, f"Write '{text}+0' for the column, or '+{text}' for the day.")
            return np.full(len(self.origin), float(text or default))
        shifted = re.fullmatch(r"(.+?)\s*([-+])\s*(\d+)", text)
        if shifted and self.roster.has(text):
            if self.roster.has(shifted[1]):
                self.refuse_column(text, f"Write '{text}+0' for that column, or rename it.")
            shifted = None
        name, shift = (shifted[1], int(shifted[2] + shifted[3])) if shifted else (text, 0)
        return self.per_person(name) - self.origin + shift

    def refuse_column(self, given: Bound, remedy: str) -> None:
        """Refuse a day that is also a column's name, as where visits are headed 1, 2, 3."""
        for sheet in self.roster.sheets:
            names = [name for name in sheet.frame.columns if name not in self.amounts]
            if plain(given) in map(plain, names) if isinstance(given, str) else given in names:
                raise InputError(f"'{given}' could be a day or the column of that name. {remedy}")

    def per_person(self, name: str) -> np.ndarray:
        sheet, column = self.roster.locate(name)
        days = pd.Series(self._on_scale(sheet, column), name=column.name)
        return self.roster.per_person(sheet, days).to_numpy()

    def windows(self, first: str, last: str) -> pd.DataFrame:
        """The spans of reported days, with columns person, first and last."""
        sheet, opening = self.roster.locate(first)
        ends = [self._on_scale(sheet, column) for column in (opening, find(sheet.frame, last))]
        wrong = (ends[0] > ends[1]) | (np.isnan(ends[0]) != np.isnan(ends[1]))
        if wrong.any():
            raise InputError(
                f"The window from '{first}' to '{last}' in row {first_row(wrong)} lacks an end, "
                "or ends before it starts."
            )
        origin = np.append(self.origin, np.nan)[sheet.person]
        spans = pd.DataFrame({"person": sheet.person, "first": ends[0] - origin, "last": ends[1] - origin})
        return spans.dropna().drop_duplicates().astype(np.int64)

    def _on_scale(self, sheet: Sheet, column: pd.Series) -> np.ndarray:
        # Two files may order their dates differently, but two columns of one file will not.
        shown = self.times.order if sheet is self.roster.calendar else None
        times = read_times(column, shown or self.date_order)
        if times.dated != self.times.dated and not np.isnan(times.days).all():
            kinds = ("dates", "day numbers") if times.dated else ("day numbers", "dates")
            raise InputError(f"Column '{column.name}' holds {kinds[0]}, but the calendar has {kinds[1]}.")
        self.columns.add(column.name)
        return times.days


def _usual_day0(roster: Roster, taken: list[str]) -> str | None:
    for sheet in roster.sheets:
        if name := names.choose(sheet.frame, "day0", None, names.usual(sheet.frame, "day0", taken)):
            return name
    return None


def _time_candidates(frame: pd.DataFrame, contents: Contents, origin: str | None) -> list[str]:
    taken = {*contents.columns, *(name for name in frame.columns if plain(name) == plain(origin))}
    dates, counts = names.usual(frame, "date", taken), names.usual(frame, "day", taken)
    if origin is not None and re.fullmatch(_WHOLE, origin):
        return counts if contents.numbers else counts or dates
    if origin is None or origin == "first":
        return counts or dates
    # Beside day numbers, a date with a name such as visit_date may not be the day's own.
    return dates if [names.identifier(name) for name in dates] in (["date"], ["sustdtc"]) else dates + counts


def build_timeline(
    roster: Roster,
    time: str | None,
    day0: int | str | None,
    date_order: str | None,
    contents: Contents,
    needs_day0: bool,
) -> Timeline:
    frame, numbers = roster.calendar.frame, contents.numbers
    origin = _usual_day0(roster, contents.columns) if day0 is None else str(day0).strip()
    name = names.choose(frame, "time", time, _time_candidates(frame, contents, origin))
    if name is None and numbers:
        times = Times(np.zeros(len(frame)), dated=False)
    else:
        times = read_times(find(frame, names.required(frame, "time", name)), date_order)
    if day0 is None and not times.dated and names.identifier(origin) not in ("day0", "day_0"):
        origin = None  # numbered days have a day 0 of their own
    timeline = Timeline(roster, name, times, date_order, np.zeros(len(roster.ids)), {name}, set(contents.columns))
    if day0 is not None and re.fullmatch(f"{_WHOLE}|first", origin or ""):
        timeline.refuse_column(day0, "Rename the column.")
    if origin is None:
        absolute = times.dated or np.fmin.reduce(times.days) > _LATEST_FIRST_DAY
        if needs_day0 and (absolute or (name is None and numbers[0] > 0)):
            raise _day0_error(name, numbers)
        origin = "first" if absolute else "0"
    timeline.origin = _origin(timeline, origin, numbers)
    if day0 is None and origin not in ("0", "first"):
        log.info("Day 0 is each subject's '%s'.", origin)
    return timeline


def _origin(timeline: Timeline, origin: str, numbers: list[int]) -> np.ndarray:
    roster = timeline.roster
    if re.fullmatch(_WHOLE, origin):
        if timeline.times.dated:
            raise _day0_error(timeline.name, numbers)
        return np.full(len(roster.ids), float(origin))
    if origin == "first":
        earliest = np.full(len(roster.ids) + 1, np.inf)
        known = ~np.isnan(timeline.times.days)
        np.minimum.at(earliest, roster.calendar.person[known], timeline.times.days[known])
        days = np.where(np.isinf(earliest), np.nan, earliest)[:-1] + (0 if timeline.name else numbers[0])
    else:
        days = timeline.per_person(origin)
    if np.isnan(days).any():
        lacking = roster.ids[np.isnan(days)]
        log.warning("Left out %s subject(s) without a day 0: %s.", len(lacking), names.listed(lacking, 5))
    return days


def _day0_error(time: str | None, numbers: list[int]) -> InputError:
    if time is None:
        return InputError(
            f"The day columns are numbered {numbers[0]} to {numbers[-1]}. "
            "Give `day0`, the number of the column that is day 0."
        )
    return InputError(
        f"Column '{time}' holds dates, so periods need a day 0. Give `day0`: a column of dates in the "
        f"calendar or in `subjects`, or 'first' for each subject's earliest '{time}'."
    )


def column_shifts(timeline: Timeline, numbers: list[int], counting: str | None) -> tuple[int, int]:
    """(a, b) such that the column numbered k is `a + b * k` days after its row's time."""
    if timeline.name is None or not numbers:
        if counting is not None:
            raise InputError("`counting` is for numbered columns beside a date, and the calendar has none.")
        return 0, 1
    if counting is None:
        word = names.identifier(timeline.name)
        back, forward = re.search("visit|interview|assess", word), re.search("start|first|begin", word)
        if bool(back) == bool(forward):
            raise InputError(
                f"Do the day columns count back from '{timeline.name}' (number 1 is the day before), or "
                "forward (the first is that day)? Give `counting` as 'back' or 'forward'."
            )
        counting = "back" if back else "forward"
    if numbers[0] < 0:
        return 0, 1
    log.info("The day columns count %s from '%s'.", counting, timeline.name)
    return (0, -1) if counting == "back" else (-numbers[0], 1)
