"""One cell for each day of each person, and each substance's track through those cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zinflate.errors import InputError
from zinflate.runtime import check_memory

MAX_PERSON_DAYS = 200_000_000
LONGEST_CALENDAR = 36_525  # days; a longer one has a mistyped year
_BYTES_PER_DAY = 12  # at the least: its number, its period and whose it is


@dataclass(frozen=True)
class Grid:
    """People's days laid end to end, so that a day is one index and nothing needs sorting."""

    first: np.ndarray  # each person's first day
    lengths: np.ndarray  # and number of days, which may be 0

    @cached_property
    def zero(self) -> np.ndarray:
        """The cell of each person's day 0, were their calendar to reach it."""
        return self.lengths.cumsum() - self.lengths - self.first

    @cached_property
    def size(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def days(self) -> np.ndarray:
        days = np.arange(self.size, dtype=np.int32)
        days -= self.spread(self.zero)
        return days

    def spread(self, per_person: np.ndarray) -> np.ndarray:
        return np.repeat(per_person.astype(np.int32), self.lengths)

    def person_and_day(self, cell: int) -> tuple[int, int]:
        person = int(np.searchsorted(self.lengths.cumsum(), cell, side="right"))
        return person, int(cell - self.zero[person])

    def mask(self, cells: np.ndarray) -> np.ndarray:
        marked = np.zeros(self.size, dtype=bool)
        marked[cells] = True
        return marked

    def within(self, person: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """The mask of the cells inside any of these spans."""
        return self.within_cells(self.zero[person] + first, self.zero[person] + last)

    def within_cells(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        order = np.argsort(first)
        starts, ends = first[order], np.maximum.accumulate(last[order] + 1)
        # A span that overlaps the ones before it starts where they end.
        starts[1:] = np.maximum(starts[1:], ends[:-1])
        runs = np.diff(np.column_stack([starts, ends]).ravel(), prepend=0, append=self.size)
        return np.repeat(np.arange(len(runs)) % 2 == 1, runs)

    def representatives(self, cells: np.ndarray) -> np.ndarray:
        """For each of `cells`, the position in `cells` of the one that stands for all its repeats."""
        self._scratch[cells] = np.arange(len(cells), dtype=np.int32)
        return self._scratch[cells]

    def distinct(self, cells: np.ndarray) -> np.ndarray:
        return cells[self.representatives(cells) == np.arange(len(cells))]

    @cached_property
    def _scratch(self) -> np.ndarray:
        return np.empty(self.size, dtype=np.int32)


class Track(NamedTuple):
    reported: np.ndarray  # a mask of the grid; substances that share one share the very array
    used: np.ndarray  # cells, each once
    amount_cells: np.ndarray | None = None  # may repeat
    amounts: np.ndarray | None = None  # NaN for use of an unknown amount


def covering(people: int, spans: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Grid:
    """The smallest grid that holds every span; each is given as arrays of person, first and last day."""
    far = np.iinfo(np.int32).max
    first, last = np.full(people, far, dtype=np.int64), np.full(people, -far, dtype=np.int64)
    for person, starts, ends in spans:
        np.minimum.at(first, person, starts)
        np.maximum.at(last, person, ends)
    grid = Grid(np.where(first <= last, first, 0), np.maximum(last - first + 1, 0))
    if grid.size > MAX_PERSON_DAYS:
        raise InputError(
            f"The calendars span {grid.size:,} person-days, and the limit is {MAX_PERSON_DAYS:,}. "
            "Look for mistyped dates, or take fewer subjects at a time."
        )
    check_memory(_BYTES_PER_DAY * grid.size, f"Counting {grid.size:,} person-days")
    return grid
