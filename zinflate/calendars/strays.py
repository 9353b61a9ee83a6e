"""Find a mistyped date before it moves a person's day 0, or takes a report out of the days counted."""

from typing import NamedTuple

import numpy as np

from zinflate.calendars.grid import Grid
from zinflate.calendars.placement import Placement
from zinflate.errors import InputError

_BREAK = 21  # days between two reports that end one run of them and start another
_FEW = 3  # days in a run that is no record of its own
_FAR = 180  # days; a wrong year puts a date at least this far from a record of up to half a year
_NEARLY_A_YEAR = 300


class _Runs(NamedTuple):
    """Stretches of reported days without a break, in the order of the grid."""

    person: np.ndarray
    first: np.ndarray  # cells
    last: np.ndarray
    days: np.ndarray  # how many were reported


def refuse_strays(placement: Placement, numbers: list[int], from_first: bool, max_gap: int | None) -> None:
    """With `max_gap`, only a longer gap is refused. `from_first` says that the earliest date is day 0."""
    grid, cells = placement.grid, placement.row_cells[placement.row_placed]
    if not len(cells):
        return
    if numbers:
        reach = sorted(placement.step * number for number in (numbers[0], numbers[-1]))
        reported = grid.within_cells(cells + reach[0], cells + reach[1])
    else:
        reported = grid.mask(cells)
    if placement.window is not None:
        reported |= placement.window
    runs = _runs(grid, reported, _BREAK if max_gap is None else max_gap + 1)
    if max_gap is not None:
        for run in np.flatnonzero(np.diff(runs.person) == 0)[:1]:
            ends = (_when(placement, cell) for cell in (runs.last[run], runs.first[run + 1]))
            raise InputError("There is no report between {} and {}, a gap longer than `max_gap`.".format(*ends))
        return
    distance = _distance_to_a_record(runs)
    few = (runs.days <= _FEW) & np.isfinite(distance)
    stray = few & (np.diff(runs.person, prepend=-1) > 0) & from_first
    if placement.window is None:
        stray |= few & (distance >= _FAR)
        if placement.timeline.times.dated:
            stray |= _fill_a_hole_a_year_away(grid, reported, runs)
            stray |= _start_far_too_early(runs) & from_first
    for run in np.flatnonzero(stray)[:1]:
        row = np.abs(np.where(placement.row_placed, placement.row_cells - runs.first[run], np.inf)).argmin()
        raise _mistyped(f"the report of {_when(placement, runs.first[run])}, in row {row + 1}, lies far from the rest")
    if placement.timeline.times.dated:
        _refuse_lone_start(placement, runs)


def _runs(grid: Grid, reported: np.ndarray, shortest_break: int) -> _Runs:
    # Only the ends of unbroken stretches are listed, which in a diary are far fewer than its days.
    changes = np.flatnonzero(np.diff(reported, prepend=False, append=False))
    borders = grid.lengths.cumsum()
    inside = borders[borders < grid.size]
    inside = np.unique(inside[(inside > 0) & reported[inside] & reported[inside - 1]])
    first, after = (np.sort(np.concatenate([changes[side::2], inside])) for side in (0, 1))
    person = np.searchsorted(borders, first, side="right")
    new = np.append(True, (np.diff(person) > 0) | (first[1:] - after[:-1] + 1 >= shortest_break))
    starts = np.flatnonzero(new)
    return _Runs(person[new], first[new], after[np.append(new[1:], True)] - 1, np.add.reduceat(after - first, starts))


def _distance_to_a_record(runs: _Runs) -> np.ndarray:
    """The days from each run to its person's nearest that is long and mostly reported."""
    records = np.flatnonzero((runs.days > _FEW) & (2 * runs.days > runs.last - runs.first))
    distance = np.full(len(runs.days), np.inf)
    following = np.searchsorted(records, np.arange(len(distance)))
    for side in (following - 1, following) if len(records) else ():
        other = records[side.clip(0, len(records) - 1)]
        between = np.maximum(runs.first[other] - runs.last, runs.first - runs.last[other])
        distance = np.where(runs.person[other] == runs.person, np.minimum(distance, between), distance)
    return distance


def _fill_a_hole_a_year_away(grid: Grid, reported: np.ndarray, runs: _Runs) -> np.ndarray:
    """The runs that, a year earlier or later, are just the days that their person's record lacks."""
    starts = (grid.zero + grid.first)[runs.person]
    ends = starts + grid.lengths[runs.person]
    fills = np.zeros(len(starts), bool)
    for shift in (-366, -365, 365, 366):
        first, last = runs.first + shift, runs.last + shift
        for run in np.flatnonzero((first > starts) & (last + 1 < ends) & (runs.days > runs.last - runs.first)):
            days = reported[first[run] - 1 : last[run] + 2]
            fills[run] |= days[0] and days[-1] and not days[1:-1].any()
    return fills


def _start_far_too_early(runs: _Runs) -> np.ndarray:
    """The first runs that lie far before most of their person's reports, where others have no such gap."""
    gap = np.append(runs.first[1:] - runs.last[:-1], 0)
    before_gap = (gap >= _FAR) & (np.diff(runs.person, append=-1) == 0)
    others, gapped_others = len(np.unique(runs.person)) - 1, len(np.unique(runs.person[before_gap])) - 1
    minor = 2 * runs.days < np.bincount(runs.person, runs.days)[runs.person]
    unusual = 10 * gapped_others <= others if others else runs.days <= _FEW
    return before_gap & (np.diff(runs.person, prepend=-1) > 0) & minor & unusual


def _refuse_lone_start(placement: Placement, runs: _Runs) -> None:
    """A wrong year in a day 0 or a window puts one person's calendar where nobody else has any."""
    grid, people = placement.grid, np.unique(runs.person)
    first = runs.first[np.searchsorted(runs.person, people)] - grid.zero[people]
    last = runs.last[np.searchsorted(runs.person, people, side="right") - 1] - grid.zero[people]
    usual = np.abs(first - np.median(first)) < _NEARLY_A_YEAR
    if 2 * usual.sum() <= len(people):
        return
    lone = (first <= first[usual].min() - _NEARLY_A_YEAR) | (~usual & (first > last[usual].max()))
    for index in np.flatnonzero(lone)[:1]:
        start = placement.timeline.describe(people[index], first[index])
        raise _mistyped(f"the calendar starts for {start}, and for most others near day {np.median(first):.0f}")


def _when(placement: Placement, cell: int) -> str:
    return placement.timeline.describe(*placement.grid.person_and_day(cell))


def _mistyped(evidence: str) -> InputError:
    return InputError(
        f"A date seems mistyped: {evidence}. Correct it or, if it is right, give the most days between two of a "
        "person's reports as `max_gap`."
    )
