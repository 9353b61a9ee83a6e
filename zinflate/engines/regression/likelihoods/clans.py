"""Number the coarse effects, those outside the finest factor, so that their precision is block diagonal.

Two groups are of one clan if a chain of subjects links them. Where factors are nested, clans are small.
"""

import numpy as np
lazy from scipy.sparse import coo_array, csgraph

from zinflate.engines.regression.sample import Sample
from zinflate.errors import InputError
from zinflate_kernels.padding import snug_size

MOST_LINKED = 6000
_MOST_CELLS = 40_000_000
# Below these sizes, more blocks would save nothing.
_LEAST_BLOCK, _LEAST_SPLIT = 16, 64


class Clans:
    """Whole clans fill blocks of one size: `shape` is (blocks, size).

    `places` has each coarse factor's (effects, groups), with a group's effects in a run, and `indices` has those of
    each row. `ranks` gives each effect's place in its clan.
    """

    def __init__(self, sample: Sample):
        groupings = sample.terms.groupings[1:]
        counts, widths = [g.count for g in groupings], [len(g.effects) for g in groupings]
        sizes = np.repeat(np.array(widths, int), counts)
        clan = _clans(sample) if groupings else sizes
        totals = np.bincount(clan, sizes, 1).astype(int)
        self.count, self.largest = int(totals.sum()), int(totals.max())
        needed = max(self.largest, _LEAST_BLOCK) if self.count > _LEAST_SPLIT else self.count
        size = snug_size(needed, 8) if groupings else 0
        starts = _packed(totals, size)
        self.shape = snug_size(int(starts.max()) // max(size, 1) + 1, 1), size
        if self.largest > MOST_LINKED or self.shape[0] * size**2 > _MOST_CELLS:
            raise too_large(
                sample,
                f"{MOST_LINKED:,} effects outside the finest factor that are linked through it, or fewer if "
                "there are several such sets",
            )
        order, first = np.argsort(clan, kind="stable"), np.empty_like(sizes)
        first[order] = sizes[order].cumsum() - sizes[order] + (starts - totals.cumsum() + totals)[clan[order]]
        beginnings = np.zeros(self.size, int)
        beginnings[starts[totals > 0]] = starts[totals > 0]
        self.ranks = np.arange(self.size) - np.maximum.accumulate(beginnings)
        by_factor = np.split(first, np.cumsum(counts, dtype=int))
        self.places = [own + np.arange(width)[:, None] for own, width in zip(by_factor, widths, strict=False)]
        by_row = (places[:, groups] for places, groups in zip(self.places, sample.groups[1:], strict=True))
        self.indices = np.vstack([np.zeros((0, len(sample.y)), int), *by_row])

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]


def too_large(sample: Sample, limit: str) -> InputError:
    names = ", ".join(f"'{grouping.name}' ({grouping.count:,} groups)" for grouping in sample.terms.groupings)
    return InputError(f"The grouping factors {names} are too large to cross. The limit is {limit}.")


def _clans(sample: Sample) -> np.ndarray:
    """Of each coarse group, by factor."""
    subjects, *others = sample.groups
    ends = np.cumsum([grouping.count for grouping in sample.terms.groupings])
    linked = np.concatenate([start + groups for start, groups in zip(ends, others, strict=False)])
    links = coo_array((np.ones(len(linked)), (np.tile(subjects, len(others)), linked)), (ends[-1],) * 2)
    return csgraph.connected_components(links, directed=False)[1][ends[0] :]


def _packed(totals: np.ndarray, size: int) -> np.ndarray:
    """Where each clan starts, the largest first, if none may straddle two blocks."""
    starts, place = np.zeros_like(totals), 0
    for clan in np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]:
        if place % size + totals[clan] > size:
            place += -place % size
        starts[clan], place = place, place + totals[clan]
    return starts


def local_indices(owners: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Renumber `indices` within each owner: `met[owners, local] == indices`. Returns `local` and `met`."""
    span = indices.max(initial=0) + 1
    pairs, inverse = np.unique(owners * span + indices, return_inverse=True)
    counts = np.bincount(pairs // span, minlength=owners.max() + 1)
    within = np.arange(len(pairs)) - (counts.cumsum() - counts)[pairs // span]
    met = np.zeros((len(counts), counts.max()), int)
    met[pairs // span, within] = pairs % span
    return within[inverse].reshape(indices.shape), met
