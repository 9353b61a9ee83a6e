"""Lay samples out as the kernels' tables."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from zinflate import device
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate_kernels import sizing
from zinflate_kernels.padding import padded_size, snug_size
from zinflate_kernels.regression.layout import TRIALS, WEIGHT, Layout, Segment, Tables, Y, ordered_parts

LEAST_WIDTH = 8
_LEAST_STRIPS = 64
# (depth, lanes) of a strip: rows alone; many subjects; a few long ones.
_ROW_STRIP, _WIDE_STRIP, _DEEP_STRIP = (1, 512), (4, 32), (16, 8)
_LEVEL_GROWTH = 8
# A GPU's blocks are sized for a model and a rule this large, and shrink for larger ones.
_USUAL_PARAMETERS, _USUAL_TILES = 64, 32
# Past this, spare columns cost more than compiling does.
_MOST_PADDED_ROWS = 3_000_000
# Rows are laid out in runs that fit a core's cache, and the cores share the runs.
_ROWS_AT_ONCE = 2**16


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

    @property
    def lanes(self) -> int:
        return self.cells[0].shape[-1]

    def dealt(self, first: int, step: int) -> Arrangement:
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
    """The rows that a segment needs, in order of subject, and a weight for every row of the sample."""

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


def lane_scale(layout: Layout) -> int:
    """How many times a CPU's lanes the device has room for."""
    return max(sizing.block_scale() * _USUAL_PARAMETERS // padded_size(layout.size, _USUAL_PARAMETERS), 1)


def batch_width(layout: Layout, lanes: int, tiles: int) -> int:
    """How many climbs share a vmap: 1 on a CPU, and on a GPU as many as fill the lanes that it has room for."""
    if device.on_cpu():
        return 1
    room = _WIDE_STRIP[1] * _USUAL_TILES / tiles if layout.effects else _ROW_STRIP[1]
    # Each width is compiled anew, so they are powers of 8: the nearest to what there is room for.
    return padded_size(int(lane_scale(layout) * room / lanes) // 2, 1, 8)


def strip_shape(sample: Sample, scale: int) -> tuple[int, int]:
    """`scale` multiplies the lanes, as far as there are subjects of like length to fill them."""
    if not sample.groups:
        depth, lanes = _ROW_STRIP
        return depth, min(scale * lanes, padded_size(len(sample.y), lanes))
    lengths = np.sort(np.bincount(sample.groups[0]))[::-1]

    def cells(depth: int, lanes: int) -> int:
        return int((-(-lengths[::lanes] // depth)).sum()) * depth * lanes

    (depth, least), most_cells = _WIDE_STRIP, max(2 * cells(*_DEEP_STRIP), 1024 * scale)
    lanes = min(scale * least, padded_size(len(lengths), least))
    while cells(depth, lanes) > most_cells:
        if (lanes := lanes // 2) < least:
            return _DEEP_STRIP
    # With so many nodes a row, padding costs more than the extra strips do.
    return depth // (1 + (len(sample.terms.groupings[0].effects) > 3)), lanes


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
    distribution, subjects = layout.distribution, sample.groups[0]
    ends = np.bincount(subjects).cumsum()
    cuts = np.unique(ends[np.searchsorted(ends, np.arange(_ROWS_AT_ONCE, len(subjects), _ROWS_AT_ONCE))])
    runs = np.split(np.argsort(subjects, kind="stable"), cuts[cuts < len(subjects)])

    def merge(segment: Segment, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if segment.holds is not None:
            rows = rows[segment.holds(sample.y[rows], sample.covariates.trials[rows])]
        y, trials = sample.y[rows], sample.covariates.trials[rows]
        if segment.parts == distribution.class_parts:
            outcome = [y == 0, distribution.is_counted(y, trials), distribution.ceiling & (trials > 1)]
        else:
            outcome = [np.log1p(y), np.log1p(trials)]
        columns = [values[rows] for channel, values in channels(segment, sample, scaling).items() if channel > WEIGHT]
        # All are of order 1, so only rows that are alike share a sum with these unrelated factors.
        signature = sum(math.log(index + math.pi) * values for index, values in enumerate(outcome + columns))
        codes = pd.factorize(subjects[rows] + 1j * signature)[0]
        first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
        return rows[first], np.bincount(codes, sample.weights[rows])

    found = []
    for segment in layout.segments:
        merged = device.side_by_side(functools.partial(merge, segment), runs)
        rows, totals = map(np.concatenate, zip(*merged, strict=True))
        found.append(Held(rows, np.bincount(rows, totals, len(subjects))))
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
        subjects = sample.groups[0][rows]
        lengths = np.bincount(subjects, minlength=len(order))
        strips = -(-np.maximum.reduceat(lengths[order], np.arange(0, len(order), lanes)) // depth)
        first_cells = (strips.cumsum() - strips)[seat // lanes] * depth * lanes + seat % lanes
        cells = np.full(strips.sum() * depth * lanes, -1)
        # A subject's rows follow one another down its lane.
        cells[(first_cells - (lengths.cumsum() - lengths) * lanes)[subjects] + np.arange(len(rows)) * lanes] = rows
        tables.append(cells.reshape(-1, depth, lanes))
        strip_counts.append(strips)
    return Arrangement(tuple(tables), tuple(weights for _, weights in held), tuple(strip_counts), levels, order)


def strip_capacity(strips: int, lanes: int) -> int:
    """Few sizes while memory is cheap, then finer steps."""
    coarse = padded_size(strips, _LEAST_STRIPS, 4)
    return coarse if coarse <= 4096 and lanes <= _ROW_STRIP[1] else snug_size(strips, 1)


def block_capacity(arrangements: Sequence[Arrangement]) -> int:
    """The blocks that a climb has room for. Spare ones save a CPU compiling, but a GPU copies them to the host."""
    if device.on_cpu():
        return strip_capacity(max(len(own.cells[0]) for own in arrangements), arrangements[0].lanes)
    return snug_size(max(own.levels[-1] for own in arrangements), 1)


def pack(layout: Layout, members: Sequence[Member], least_strips: int = 0) -> Tables:
    """The samples one after another."""
    arrangements = [arrangement for _, _, arrangement in members]
    strips = np.sum([[len(cells) for cells in arrangement.cells] for arrangement in arrangements], axis=0)
    capacity = strip_capacity(max(least_strips, *strips.tolist()), arrangements[0].lanes)
    size = capacity * math.prod(arrangements[0].cells[0].shape[1:])
    device.require_memory(8 * size * sum(segment.channel_count for segment in layout.segments), "This fit")
    tables, bounds = [], []
    for index, segment in enumerate(layout.segments):
        table = _aligned_zeros((capacity, segment.channel_count, *arrangements[0].cells[0].shape[1:]))
        start = 0
        for sample, scaling, arrangement in members:
            cells = arrangement.cells[index]
            columns = channels(segment, sample, scaling) | {WEIGHT: arrangement.weights[index]}
            _fill(table[start : start + len(cells)], cells, columns)
            start += len(cells)
        ends = np.concatenate([[0], *(arrangement.strip_counts[index] for arrangement in arrangements)]).cumsum()
        tables.append(table)
        bounds.append(np.append(ends, np.full(capacity + 1 - len(ends), ends[-1])))
    return Tables._make((tuple(tables), tuple(bounds)))


def _fill(table: np.ndarray, cells: np.ndarray, columns: dict[int, np.ndarray]) -> None:
    step = -(-_ROWS_AT_ONCE // math.prod(cells.shape[1:]))

    def fill(first: int) -> None:
        strips, rows = table[first : first + step], cells[first : first + step]
        # Padding repeats the last row at weight 0, so that its arithmetic stays finite.
        for channel, values in columns.items():
            strips[:, channel] = values[rows]
        strips[:, WEIGHT] *= rows >= 0

    device.side_by_side(fill, range(0, len(cells), step))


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
