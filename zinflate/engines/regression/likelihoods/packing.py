"""Lay samples out as the kernels' tables."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from zinflate import device
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate_kernels.padding import padded_size, snug_size
from zinflate_kernels.regression.layout import TRIALS, WEIGHT, Layout, Segment, Tables, Y, ordered_parts

LEAST_WIDTH = 8
_LEAST_STRIPS = 64
# (depth, lanes) of a strip: rows alone; many subjects; a few long ones.
_ROW_STRIP, _WIDE_STRIP, _DEEP_STRIP = (1, 512), (4, 32), (16, 8)
_LEVEL_GROWTH = 8
# Past this, spare columns cost more than compiling does.
_MOST_PADDED_ROWS = 3_000_000


@dataclass(frozen=True, eq=False)
class Arrangement:
    """Where one sample's rows go. For each segment, `cells` (strips, depth, lanes) holds a row or -1,
    and `weights` has each row's.

    The first `levels[i]` blocks are a random subsample, and the last level is the whole.
    """

    cells: tuple[np.ndarray, ...]
    weights: tuple[np.ndarray, ...]
    strip_counts: tuple[np.ndarray, ...]
    levels: tuple[int, ...]
    subjects: np.ndarray

    def dealt(self, first: int, step: int) -> "Arrangement":
        """Every `step`th block from the `first`."""
        pairs = zip(self.cells, self.strip_counts, strict=True)
        cells = tuple(own[np.arange(len(counts)).repeat(counts) % step == first] for own, counts in pairs)
        return dataclasses.replace(self, cells=cells, strip_counts=tuple(own[first::step] for own in self.strip_counts))

    def by_subject(self, seated: np.ndarray) -> np.ndarray:
        """Values (..., blocks, lanes) in the order of the subjects' numbers."""
        values = np.empty((*seated.shape[:-2], len(self.subjects)))
        values[..., self.subjects] = seated.reshape(*seated.shape[:-2], -1)[..., : len(self.subjects)]
        return values


Member = tuple[Sample, Scaling, Arrangement]


class Held(NamedTuple):
    """The rows that a segment needs, and a weight for every row of the sample."""

    rows: np.ndarray
    weights: np.ndarray


def layout_of(sample: Sample, scalings: Sequence[Scaling]) -> Layout:
    """One layout for samples of one model. Narrow parts share a width, so that few programs serve all formulas."""
    distribution = sample.terms.model.distribution
    own = {part: max(len(scaling.fixed[part].columns) for scaling in scalings) for part in ordered_parts(distribution)}
    shared = min(max(own.values()), 2 * LEAST_WIDTH)
    tabled = {"dispersion"} & scalings[0].constant
    if len(sample.y) > _MOST_PADDED_ROWS:
        widths = tuple(1 if part in tabled else max(count, 2) for part, count in own.items())
    else:
        widths = tuple(1 if part in tabled else snug_size(max(n, shared), LEAST_WIDTH) for part, n in own.items())
    return Layout(distribution, widths, scalings[0].random[0].parts if scalings[0].random else ())


def strip_shape(sample: Sample, scale: int) -> tuple[int, int]:
    """`scale` multiplies the lanes, for a device that wants more work at once."""
    if not sample.groups:
        depth, lanes = _ROW_STRIP
        return depth, lanes * min(scale, padded_size(len(sample.y) // (64 * lanes), 1, 8))
    lengths = np.sort(np.bincount(sample.groups[0]))[::-1]

    def cells(depth: int, lanes: int) -> int:
        return int((-(-lengths[::lanes] // depth)).sum()) * depth * lanes

    if cells(*_WIDE_STRIP) > max(2 * cells(*_DEEP_STRIP), 1024):
        return _DEEP_STRIP
    depth, lanes = _WIDE_STRIP
    # With so many nodes a row, padding costs more than the extra strips do.
    depth //= 1 + (len(sample.terms.groupings[0].effects) > 3)
    return depth, lanes * min(scale, padded_size(len(lengths) // (64 * lanes), 1, 8))


def arrange(sample: Sample, scaling: Scaling, layout: Layout, shape: tuple[int, int], least_sample: int) -> Arrangement:
    """Subsamples start at `least_sample` rows."""
    depth, lanes = shape
    count = sample.terms.groupings[0].count if sample.groups else len(sample.y)
    blocks = -(-count // lanes)
    levels, level = [], max(-(-least_sample * blocks // len(sample.y)), 2)
    while 3 * level <= blocks:
        levels.append(level)
        level *= _LEVEL_GROWTH
    order = np.arange(count)
    if levels:
        head = np.random.default_rng(0).choice(count, levels[-1] * lanes, replace=False)
        order = np.concatenate([head, np.delete(order, head)])
    levels.append(blocks)
    if not sample.groups:
        cells = np.append(order, np.full(blocks * lanes - count, -1)).reshape(blocks, 1, lanes)
        return Arrangement((cells,), (sample.weights,), (np.ones(blocks, int),), tuple(levels), order)
    held = held_rows(sample, scaling, layout)
    lengths = [np.bincount(sample.groups[0][rows], minlength=count)[order] for rows, _ in held]
    counted = np.bincount(
        sample.groups[0], sample.weights * layout.distribution.is_counted(sample.y, sample.covariates.trials)
    )
    # Within a level, subjects of like length share a block, and so do those whose integrands are alike.
    level_of = np.searchsorted(np.array(levels) * lanes, np.arange(count), side="right")
    order = order[np.lexsort([-counted[order], *(-own // depth for own in lengths), level_of])]
    return place_subjects(sample, held, shape, order, tuple(levels))


def held_rows(sample: Sample, scaling: Scaling, layout: Layout) -> list[Held]:
    """For each segment. Of a subject's rows that are alike there, the first stands for all."""
    distribution, found = layout.distribution, []
    y, trials = sample.y, sample.covariates.trials
    for segment in layout.segments:
        rows = np.arange(len(y)) if segment.holds is None else np.flatnonzero(segment.holds(y, trials))
        outcome = [np.log1p(y), np.log1p(trials)]
        if segment.parts == distribution.class_parts:
            outcome = [y == 0, distribution.is_counted(y, trials), distribution.ceiling & (trials > 1)]
        columns = [values for channel, values in channels(segment, sample, scaling).items() if channel > WEIGHT]
        # All are of order 1, so only rows that are alike share a sum with these unrelated factors.
        signature = sum(math.log(index + math.pi) * values for index, values in enumerate(outcome + columns))
        codes = pd.factorize((sample.groups[0] + 1j * signature)[rows])[0]
        first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
        weights = sample.weights
        if not first.all():
            weights = np.bincount(rows[first][codes], weights[rows], len(y))
        found.append(Held(rows[first], weights))
    return found


def place_subjects(
    sample: Sample, held: Sequence[Held], shape: tuple[int, int], order: np.ndarray, levels: tuple[int, ...]
) -> Arrangement:
    """Give the subjects lanes in `order`."""
    depth, lanes = shape
    seat = np.empty_like(order)
    seat[order] = np.arange(len(order))
    tables, strip_counts = [], []
    for rows, _ in held:
        rows = rows[np.argsort(seat[sample.groups[0][rows]], kind="stable")]
        seats = seat[sample.groups[0][rows]]
        lengths = np.bincount(seats, minlength=levels[-1] * lanes)
        strips = -(-lengths.reshape(-1, lanes).max(axis=1) // depth)
        within = np.arange(len(rows)) - (lengths.cumsum() - lengths)[seats]
        cells = np.full((strips.sum() * depth, lanes), -1)
        cells[(strips.cumsum() - strips)[seats // lanes] * depth + within, seats % lanes] = rows
        tables.append(cells.reshape(-1, depth, lanes))
        strip_counts.append(strips)
    return Arrangement(tuple(tables), tuple(weights for _, weights in held), tuple(strip_counts), levels, order)


def strip_capacity(strips: int) -> int:
    """Few sizes while memory is cheap, then finer steps."""
    coarse = padded_size(strips, _LEAST_STRIPS, 4)
    return coarse if coarse <= 4096 else snug_size(strips, 1)


def pack(layout: Layout, members: Sequence[Member], least_strips: int = 0) -> Tables:
    """The samples one after another."""
    arrangements = [arrangement for _, _, arrangement in members]
    strips = np.sum([[len(cells) for cells in arrangement.cells] for arrangement in arrangements], axis=0)
    capacity = strip_capacity(max(least_strips, *strips.tolist()))
    size = capacity * math.prod(arrangements[0].cells[0].shape[1:])
    device.require_memory(8 * size * sum(segment.channel_count for segment in layout.segments), "This fit")
    tables, bounds = [], []
    for index, segment in enumerate(layout.segments):
        table = _aligned_zeros((capacity, segment.channel_count, *arrangements[0].cells[0].shape[1:]))
        start = 0
        for sample, scaling, arrangement in members:
            cells = arrangement.cells[index]
            # Padding repeats the last row at weight 0, so that its arithmetic stays finite.
            for channel, values in (channels(segment, sample, scaling) | {WEIGHT: arrangement.weights[index]}).items():
                table[start : start + len(cells), channel] = values[cells]
            table[start : start + len(cells), WEIGHT] *= cells >= 0
            start += len(cells)
        ends = np.concatenate([[0], *(arrangement.strip_counts[index] for arrangement in arrangements)]).cumsum()
        tables.append(table)
        bounds.append(np.append(ends, np.full(capacity + 1 - len(ends), ends[-1])))
    return Tables._make((tuple(tables), tuple(bounds)))


def channels(segment: Segment, sample: Sample, scaling: Scaling) -> dict[int, np.ndarray]:
    found = {Y: sample.y, TRIALS: sample.covariates.trials, WEIGHT: sample.weights}
    for part in segment.parts:
        found |= dict(enumerate(scaling.fixed[part].columns, segment.columns(part).channels.start))
        if part in sample.covariates.offsets:
            found[segment.offsets[part]] = sample.covariates.offsets[part]
    return found | {channel: scaling.random[0].slopes[j] for j, channel in segment.effects.items()}


def kernel_positions(layout: Layout, scaling: Scaling) -> np.ndarray:
    """Where each coordinate of a position lies among the kernels' padded parameters."""
    found = [layout.coefficients[part].start + np.arange(len(where)) for part, where in scaling.coefficients.items()]
    found += [layout.root_positions[effects.free] for effects in scaling.random[:1]]
    coarse = scaling.size - sum(map(len, found))
    return np.concatenate([*found, layout.size + np.arange(coarse)])


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """On a CPU, JAX uses an array aligned to 64 bytes in place, and unused padding then costs no memory."""
    size = int(np.prod(shape))
    memory = np.zeros(size + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + size].reshape(shape)
