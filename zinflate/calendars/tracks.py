"""Which days were reported and which had use. An unreported day is never a zero."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from zinflate.calendars import names
from zinflate.calendars.amounts import BLANK, NO_USE, UNREPORTED, USE
from zinflate.calendars.entries import Contents, Entries
from zinflate.calendars.grid import LONGEST_CALENDAR, Grid, Track, covering
from zinflate.calendars.timeline import Timeline
from zinflate.data.columns import find
from zinflate.errors import InputError

log = logging.getLogger(__package__)

LAYOUTS = ("days", "events")
CONFLICTS = ("error", "max", "min", "drop")


@dataclass(frozen=True)
class Placement:
    """Where a calendar's entries fall on the grid."""

    timeline: Timeline
    grid: Grid
    row_cells: np.ndarray
    row_placed: np.ndarray
    step: int  # days from one numbered column to the next
    window: np.ndarray | None  # a mask of the grid

    def place(self, entries: Entries) -> tuple[Entries, np.ndarray]:
        """The entries of known subjects, and their cells."""
        placed = self.row_placed[entries.rows]
        if not placed.all():
            self._refuse_unplaceable(entries.rows[~placed & (entries.states <= USE)])
            entries = entries.take(placed)
        cells = self.row_cells[entries.rows]
        return entries, cells if entries.numbers is None else cells + self.step * entries.numbers

    def _refuse_unplaceable(self, rows: np.ndarray) -> None:
        calendar = self.timeline.roster.calendar
        ids = find(calendar.frame, calendar.subject).iloc[rows]
        gaps = {
            calendar.subject: (ids.isna() | (ids.astype(str).str.strip() == "")).to_numpy(),
            self.timeline.name: np.isnan(self.timeline.times.days[rows]),
        }
        for name, empty in gaps.items():
            if empty.any():
                raise InputError(
                    f"Column '{name}' is empty in row {rows[empty].min() + 1}, which holds a report."
                )


def lay_out(
    timeline: Timeline, numbers: list[int], shifts: tuple[int, int], windows: pd.DataFrame | None
) -> Placement:
    days = timeline.days
    placed = ~np.isnan(days)
    which = slice(None) if placed.all() else placed
    person, day = timeline.roster.calendar.person[which].astype(np.intp), days[which].astype(np.int64)
    start, step = shifts
    reach = sorted(start + step * number for number in (numbers[:1] + numbers[-1:] or [0, 0]))
    spans = [(person, day + reach[0], day + reach[1]) if numbers else (person, day, day)]
    if windows is not None:
        spans.append((windows["person"].to_numpy(), windows["first"].to_numpy(), windows["last"].to_numpy()))
    grid = covering(len(timeline.origin), spans)
    if grid.lengths.max(initial=0) > LONGEST_CALENDAR:
        longest = int(grid.lengths.argmax())
        ends = (int(grid.first[longest] + offset) for offset in (0, grid.lengths[longest] - 1))
        first, last = (timeline.describe(longest, end) for end in ends)
        raise InputError(f"A date must be mistyped: there are reports of {first} and of {last}.")
    cells = np.zeros(len(days), dtype=np.intp)
    cells[which] = grid.zero[person] + day + start
    return Placement(timeline, grid, cells, placed, step, None if windows is None else grid.within(*spans[1]))


def infer_layout(contents: Contents, placement: Placement) -> str:
    """Whether a day without a row is unreported ("days") or a day without use ("events")."""
    counts = {
        name: (np.count_nonzero(entries.states == NO_USE), np.count_nonzero(entries.states != UNREPORTED))
        for name, entries in contents.entries.items()
    }
    has_idle_rows = contents.idle_rows is not None and len(contents.idle_rows) > 0
    has_zeros = any(zeros for zeros, _ in counts.values())
    if not has_zeros and (placement.window is not None or has_idle_rows or not contents.columns):
        return "events"
    span = placement.grid.size if placement.window is None else np.count_nonzero(placement.window)
    for name, (zeros, total) in counts.items():
        if 10 * zeros < min(total, span - total):
            raise InputError(
                f"The calendar has {'few' if zeros else 'no'} zeros{name and f' for {name}'} and many days "
                "without an entry. If it lists use only, give `layout` as 'events' and each subject's "
                "first and "
                "last reported day in `subjects`. If those days are unreported, give `layout` as 'days'."
            )
    return "days"


def daily_tracks(placement: Placement, entries: dict[str, Entries], conflicts: str) -> dict[str, Track]:
    """Each entry is a whole day's report, so repeats count once and must agree."""
    tracks = {}
    for name, part in entries.items():
        part, cells = placement.place(part)
        keep = part.states <= USE
        if placement.window is not None:
            _warn_outside(np.count_nonzero(keep & ~placement.window[cells]))
            keep &= placement.window[cells]
        if not keep.all():
            part, cells = part.take(keep), cells[keep]
        reported = placement.grid.mask(cells)
        if np.count_nonzero(reported) < len(cells):
            keep = _one_report_a_day(placement, name, part, cells, conflicts)
            part, cells = part.take(keep), cells[keep]
            reported = placement.grid.mask(cells)
        use = part.states == USE
        tracks[name] = Track(reported, cells[use], cells[use], _known(part.amounts, use))
    return tracks


def event_tracks(placement: Placement, contents: Contents, entries: dict[str, Entries]) -> dict[str, Track]:
    """Each entry is one use, so a day's entries add up, and a reported day without any has no use."""
    grid, tracks, outside = placement.grid, {}, 0
    window = _listed_days(placement, contents) if placement.window is None else placement.window
    for name, part in entries.items():
        part, cells = placement.place(part)
        inside = window[cells]
        listed = (part.states == USE) | (part.states == BLANK)
        outside += np.count_nonzero(listed & ~inside)
        use, unknown = listed & inside, part.states == UNREPORTED
        used, reported = grid.distinct(cells[use]), window
        if unknown.any():
            reported = window & ~grid.mask(cells[unknown])
            reported[used] = True
            use |= unknown & reported[cells]
        tracks[name] = Track(reported, used, cells[use], _known(part.amounts, use))
    _warn_outside(outside)
    return tracks


def union(grid: Grid, members: list[Track]) -> Track:
    """A day has use if any member has. It has none only if every member was reported."""
    used = grid.distinct(np.concatenate([member.used for member in members]))
    reported = members[0].reported
    if any(member.reported is not reported for member in members):
        reported = np.logical_and.reduce([member.reported for member in members])
        reported[used] = True
    return Track(reported, used)


def _listed_days(placement: Placement, contents: Contents) -> np.ndarray:
    """Without windows, the reported days are those with a row, provided that days without use have one."""
    parts = list(contents.entries.values())
    if contents.idle_rows is not None and not contents.numbers:
        parts.append(Entries(contents.idle_rows, np.full(len(contents.idle_rows), NO_USE)))
    if not any((part.states == NO_USE).any() for part in parts):
        raise InputError(
            "The calendar lists use only, so it cannot tell a day without use from an unreported one. "
            "Give each subject's first and last reported day in `subjects`, and name them in `window`."
        )
    cells = [placement.place(part.take(part.states != UNREPORTED))[1] for part in parts]
    return placement.grid.mask(np.concatenate(cells))


def _one_report_a_day(
    placement: Placement, name: str, part: Entries, cells: np.ndarray, conflicts: str
) -> np.ndarray:
    grid = placement.grid
    values = part.states.astype(float)
    if part.amounts is not None:
        # Use of an unknown amount agrees with any amount, and gives way to it.
        values = np.where(part.states == USE, part.amounts, 0.0)
    day = grid.representatives(cells)
    lowest, highest = np.full(len(cells), np.nan), np.full(len(cells), np.nan)
    repeated = np.flatnonzero(np.bincount(day, minlength=len(cells))[day] > 1)
    day, values, states = day[repeated], values[repeated], part.states[repeated]
    np.fmin.at(lowest, day, values)
    np.fmax.at(highest, day, values)
    # Against a report of no use, even an unknown amount is the higher.
    highest[day[np.isnan(values) & (highest[day] == 0)]] = np.nan
    split = (lowest[day] != highest[day]) & ~np.isnan(lowest[day])
    target = (lowest if conflicts == "min" else highest)[day]
    fits = (values == target) | (np.isnan(target) & (states == USE))
    if split.any():
        if conflicts == "error":
            raise _conflict_error(
                placement, name, part, cells, repeated[split & ~fits][0], repeated[split & fits]
            )
        log.warning("Reports disagree about %s day(s)%s.", len(np.unique(day[split])), name and f" of {name}")
    candidates = repeated[fits & ~split if conflicts == "drop" else fits]
    keep = np.ones(len(cells), dtype=bool)
    keep[repeated] = False
    keep[candidates[grid.representatives(cells[candidates])]] = True
    return keep


def _conflict_error(
    placement: Placement, name: str, part: Entries, cells: np.ndarray, lower: int, higher: np.ndarray
) -> InputError:
    def said(index: int) -> str:
        amount = np.nan if part.amounts is None else part.amounts[index]
        answer = ("no use", "use")[part.states[index]] if np.isnan(amount) else f"{amount:g}"
        return f"row {part.rows[index] + 1} says {answer}"

    one, other = sorted([lower, higher[cells[higher] == cells[lower]][0]], key=part.rows.__getitem__)
    when = placement.timeline.describe(*placement.grid.person_and_day(cells[lower]))
    return InputError(
        f"Reports{name and f' of {name}'} disagree about {when}: {said(one)} and {said(other)}. Correct one, "
        f"or give `conflicts` as one of {names.listed(CONFLICTS[1:])}. If a day's rows should be added up, "
        "give `layout` as 'events'."
    )


def _known(amounts: np.ndarray | None, use: np.ndarray) -> np.ndarray | None:
    return None if amounts is None or np.isnan(amounts).all() else amounts[use]


def _warn_outside(count: int) -> None:
    if count:
        log.warning("Left out %s report(s) of days outside the subject's window.", f"{count:,}")
