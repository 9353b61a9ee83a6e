"""Add up each substance's days by person and period."""

from typing import NamedTuple

import numpy as np

from zinflate.calendars.grid import Grid, Track

Range = tuple[np.ndarray, np.ndarray]  # each person's first and last day; NaN leaves the person out


class Tally(NamedTuple):
    """Every person's every period in a range, whether or not a day of it was reported."""

    person: np.ndarray
    period: np.ndarray
    reported: dict[str, np.ndarray]
    used: dict[str, np.ndarray]
    amounts: dict[str, np.ndarray]

    @property
    def observed(self) -> np.ndarray:
        return np.logical_or.reduce([days > 0 for days in self.reported.values()])


def tally(grid: Grid, tracks: dict[str, Track], days: Range, length: int | None) -> Tally:
    """Period p is days `p * length` to `p * length + length - 1`; without `length`, the whole range."""
    person, period, bins = _bins(grid, days, length)

    def total(cell_bins: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(cell_bins, weights, minlength=len(person) + 1)[:-1]

    masks = {id(track.reported): track.reported for track in tracks.values()}
    reported = {key: total(bins if mask.all() else bins[mask]) for key, mask in masks.items()}
    return Tally(
        person,
        period,
        {name: reported[id(track.reported)] for name, track in tracks.items()},
        {name: total(bins[track.used]) for name, track in tracks.items()},
        {
            name: total(bins[track.amount_cells], track.amounts)
            for name, track in tracks.items()
            if track.amounts is not None
        },
    )


def _bins(grid: Grid, days: Range, length: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's person and period, and each cell's row. Cells outside the range go to one row more."""
    first, last = np.maximum(days[0], grid.first), np.minimum(days[1], grid.first + grid.lengths - 1)
    present = first <= last
    first, last = np.where(present, first, 0).astype(np.int64), np.where(present, last, -1).astype(np.int64)
    if length is None:
        person, period = np.arange(len(first)), np.zeros(len(first), dtype=np.int64)
        bins = grid.spread(person)
    else:
        spans = last // length - first // length + 1
        row_of_period_zero = spans.cumsum() - spans - first // length
        person = np.repeat(np.arange(len(first)), spans)
        period = np.arange(len(person)) - row_of_period_zero[person]
        bins = grid.days // length
        bins += grid.spread(row_of_period_zero)
    if (last - first + 1 < grid.lengths).any():
        bins[(grid.days < grid.spread(first)) | (grid.days > grid.spread(last))] = len(person)
    return person, period, bins
