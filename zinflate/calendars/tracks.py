"""Which days were reported and which had use. An unreported day is never a zero."""

import logging

import numpy as np

from zinflate.calendars import names
from zinflate.calendars.amounts import BLANK, NO_USE, UNREPORTED, USE
from zinflate.calendars.entries import Contents, Entries
from zinflate.calendars.grid import Grid, Track
from zinflate.calendars.placement import Placement
from zinflate.errors import InputError

log = logging.getLogger(__package__)

LAYOUTS = ("days", "events")
CONFLICTS = ("error", "max", "min", "drop")
_MOST_LISTED = 0.8  # share of the reported days that have a row


def infer_layout(contents: Contents, placement: Placement) -> str:
    """Whether a day without a row is unreported ("days") or a day without use ("events")."""
    counts = {
        name: (np.count_nonzero(entries.states == NO_USE), np.count_nonzero(entries.states != UNREPORTED))
        for name, entries in contents.entries.items()
    }
    has_idle_rows = contents.idle is not None and len(contents.idle.rows) > 0
    has_zeros = any(zeros for zeros, _ in counts.values())
    if not has_zeros and (placement.window is not None or has_idle_rows):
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


def rows_are_uses(contents: Contents, placement: Placement, layout: str) -> bool:
    """Whether a row is there because something was used, whatever it says of the amount."""
    if contents.idle is not None:
        return layout == "events" or len(contents.idle.rows) > 0
    if layout == "days" or placement.window is None:
        return False
    # A sheet with a row for nearly every day is a diary whose days without use were left empty.
    listed = placement.grid.mask(placement.row_cells[placement.row_placed]) & placement.window
    return bool(np.count_nonzero(listed) < _MOST_LISTED * np.count_nonzero(placement.window))


def daily_tracks(placement: Placement, entries: dict[str, Entries], conflicts: str) -> dict[str, Track]:
    """Each entry is a whole day's report, so repeats count once and must agree."""
    tracks = {}
    for name, part in entries.items():
        part, cells = placement.place(part)
        keep = part.states <= USE
        if placement.window is not None:
            _warn_outside(int(np.count_nonzero(keep & ~placement.window[cells])))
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
        outside += int(np.count_nonzero(listed & ~inside))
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
    parts = [part for part in (*contents.entries.values(), contents.idle) if part is not None]
    if not any((part.states == NO_USE).any() for part in parts):
        raise InputError(
            "The calendar lists use only, so it cannot tell a day without use from an unreported one. "
            "Give each subject's first and last reported day in `subjects`, and name them in `window`."
        )
    log.warning("Without windows, only the days that have a row count as reported.")
    cells = [placement.place(part.take(part.states != UNREPORTED))[1] for part in parts]
    return placement.grid.mask(np.concatenate(cells))


def _one_report_a_day(placement: Placement, name: str, part: Entries, cells: np.ndarray, conflicts: str) -> np.ndarray:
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
            raise _conflict_error(placement, name, part, cells, repeated[split & ~fits][0], repeated[split & fits])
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
