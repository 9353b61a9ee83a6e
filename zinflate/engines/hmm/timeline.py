"""Each subject's consecutive times, and the row of the data that each one has."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.engines.hmm.specification import Specification
from zinflate.errors import InputError
from zinflate_kernels.padding import padded_size

# Subjects times the longest series.
MAX_CELLS = 100_000_000
MAX_SUBJECTS = 2_000_000
MAX_TIMES = 200_000
MAX_CANDIDATES = 200
# A time may be this share of a step from its place, as when twelfths are written to a few decimals.
_ROUNDING = 1e-3


@dataclass(frozen=True, eq=False)
class Timeline:
    """A cell is one subject at one time, from its first row to its last. Cells run subject by subject."""

    labels: pd.Index
    first: np.ndarray
    length: np.ndarray
    step: float
    row_subject: np.ndarray
    row_position: np.ndarray

    def __post_init__(self) -> None:
        subjects, longest = len(self.labels), int(self.length.max())
        if subjects * longest > MAX_CELLS or longest > MAX_TIMES or subjects > MAX_SUBJECTS:
            raise InputError(
                f"{subjects:,} subjects with up to {longest:,} times "
                f"(subject '{self.labels[self.length.argmax()]}') are past the limit of {MAX_SUBJECTS:,} "
                f"subjects, {MAX_TIMES:,} times or {MAX_CELLS:,} of both."
            )

    @cached_property
    def starts(self) -> np.ndarray:
        """Each subject's first cell."""
        return np.cumsum(self.length) - self.length

    @cached_property
    def subject(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.labels)), self.length)

    @cached_property
    def position(self) -> np.ndarray:
        return np.arange(len(self.subject)) - self.starts[self.subject]

    @cached_property
    def time(self) -> np.ndarray:
        return np.round(self.first[self.subject] + self.step * self.position, 9)

    @cached_property
    def row_cell(self) -> np.ndarray:
        """The cell of each row of the data."""
        return self.starts[self.row_subject] + self.row_position

    @cached_property
    def row(self) -> np.ndarray:
        """Each cell's row of the data; -1 where it has none."""
        row = np.full(len(self.subject), -1)
        row[self.row_cell] = np.arange(len(self.row_subject))
        return row

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Times and subjects, rounded up so that similar data share a compiled program."""
        longest, subjects = int(self.length.max()), len(self.labels)
        grains = padded_size(longest // 8, 4), padded_size(subjects // 4 + 1, 16)
        return -(-longest // grains[0]) * grains[0], -(-subjects // grains[1]) * grains[1]

    def grid(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        """From (..., cells) to (..., T, N)."""
        grid = np.full((*values.shape[:-1], *self.shape), fill, values.dtype)
        grid[..., self.position, self.subject] = values
        return grid

    def cells(self, grid: np.ndarray) -> np.ndarray:
        """From (T, ..., N) to (cells, ...)."""
        return np.asarray(grid)[self.position, ..., self.subject]

    def lengthened(self, length: np.ndarray) -> Timeline:
        return dataclasses.replace(self, length=np.maximum(self.length, length))

    def since(self, change_point: float | np.ndarray) -> np.ndarray:
        """Steps from the change point to each cell; negative before it."""
        return np.round((self.time - change_point) / self.step, 2)

    def keys(self, specification: Specification) -> pd.DataFrame:
        """The subject and time of each cell, under the data's names."""
        return pd.DataFrame(
            {
                specification.subject: self.labels[self.subject],
                specification.time: whole_if_possible(self.time),
            }
        )

    def describe(self, cell: int) -> str:
        return f"subject '{self.labels[self.subject[cell]]}' at time {self.time[cell]:g}"


def whole_if_possible(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int64) if (values == np.round(values)).all() else values


def read_timeline(frame: pd.DataFrame, specification: Specification, step: float | None) -> Timeline:
    """`step` defaults to the commonest distance between a subject's successive times."""
    if not len(frame):
        raise InputError("The data have no rows.")
    name = specification.time
    subjects, time = columns.labels(frame, specification.subject), columns.numbers(frame, name)
    for column, absent in ((specification.subject, subjects.codes < 0), (name, np.isnan(time))):
        if absent.any():
            raise InputError(f"Column '{column}' is missing in row {columns.first_row(absent)}.")
    codes = subjects.codes.astype(np.intp)
    order = np.lexsort((time, codes))
    continues = np.diff(codes[order]) == 0
    earlier, later = order[:-1][continues], order[1:][continues]
    distance = time[later] - time[earlier]

    def pair(marked: np.ndarray) -> tuple[str, int, int]:
        one, other = earlier[marked.argmax()], later[marked.argmax()]
        return f"Subject '{subjects[one]}' has '{name}' {time[one]:g} in row {one + 1}", other, other + 1

    if (distance == 0).any():
        place, _, row = pair(distance == 0)
        raise InputError(f"{place} and repeated in row {row}. Keep one row for each subject and time.")
    if step is None:
        if not len(distance):
            raise InputError(f"No subject has more than one row, so '{name}' shows no movement over time.")
        step = _commonest(distance)
    steps = np.round(distance / step)
    if (irregular := (np.abs(distance / step - steps) > _ROUNDING * np.maximum(steps, 1) ** 0.5) | (steps < 1)).any():
        place, other, row = pair(irregular)
        raise InputError(
            f"{place} and {time[other]:g} in row {row}, which is irregular: times must be a whole number of "
            f"steps of {step:g} apart. Correct the time, or give step if it is smaller."
        )
    first, last = time[order[np.append(True, ~continues)]], time[order[np.append(~continues, True)]]
    length = np.minimum(np.round((last - first) / step), 2.0**40).astype(np.intp) + 1
    position = np.round((time - first[codes]) / step).astype(np.intp)
    return Timeline(subjects.categories, first, length, float(step), codes, position)


def _commonest(distance: np.ndarray) -> float:
    values, counts = np.unique(distance, return_counts=True)
    alike = np.abs(distance / values[counts.argmax()] - 1) < 2 * _ROUNDING
    return float(np.round(distance[alike].mean(), 12))


def change_candidates(timeline: Timeline, specification: Specification) -> tuple[float, ...]:
    """The times that may be the first after the change."""
    given, name = specification.change_point, specification.time
    if given is None:
        return ()
    first, last = timeline.time.min(), timeline.time.max()
    if isinstance(given, str):
        # Before the third time no transition could come before the change.
        candidates = np.unique(timeline.time[timeline.since(first) >= 2])
    else:
        candidates = np.unique(np.array(given, float))
    if not 1 <= len(candidates) <= MAX_CANDIDATES:
        raise InputError(
            f"The change_point has {len(candidates):,} candidates; it needs 1 to {MAX_CANDIDATES}. List them."
        )
    for candidate in candidates:
        if not first < candidate <= last:
            raise InputError(
                f"change_point {candidate:g} is outside the data: it is the first time after the change, and "
                f"'{name}' runs from {first:g} to {last:g}."
            )
        if not (timeline.since(candidate) == 0).any():
            raise InputError(f"change_point {candidate:g} is not one of the times in '{name}'.")
    return tuple(candidates.tolist())
