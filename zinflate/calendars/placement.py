"""Put a calendar's rows and windows on the grid of person-days."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from zinflate.calendars.amounts import UNREPORTED
from zinflate.calendars.entries import Entries
from zinflate.calendars.grid import LONGEST_CALENDAR, Grid, covering
from zinflate.calendars.timeline import Timeline
from zinflate.data.columns import find
from zinflate.errors import InputError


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
            self._refuse_unplaceable(entries.rows[~placed & (entries.states != UNREPORTED)])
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
                raise InputError(f"Column '{name}' is empty in row {rows[empty].min() + 1}, which holds a report.")


def lay_out(timeline: Timeline, numbers: list[int], shifts: tuple[int, int], windows: pd.DataFrame | None) -> Placement:
    days = timeline.days
    placed = ~np.isnan(days)
    which = slice(None) if placed.all() else placed
    person, day = timeline.roster.calendar.person[which], days[which].astype(np.int64)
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
    cells = grid.zero[person]
    cells += day
    cells += start
    if len(cells) < len(days):
        known, cells = cells, np.zeros(len(days), dtype=np.intp)
        cells[placed] = known
    return Placement(timeline, grid, cells, placed, step, None if windows is None else grid.within(*spans[1]))
