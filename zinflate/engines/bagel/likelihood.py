"""The likelihood of visits under the snapshots: WAIC, and which cluster a new person's history suggests."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import softmax
from scipy.stats import qmc

from zinflate.device import compiled, side_by_side
from zinflate.engines.bagel import partition
from zinflate.engines.bagel.design import Layout, Visits
from zinflate.engines.bagel.snapshots import Snapshots
from zinflate.sampling import Criterion, waic
from zinflate_kernels.bagel import likelihood
from zinflate_kernels.bagel.model import HALF_WIDTH

VISITS_AT_ONCE, DRAWS_AT_ONCE = 128, 50
# WAIC uses as many draws as take about this many interval masses, within the bounds.
WAIC_BUDGET, WAIC_DRAWS = 2e8, (100, 400)
GOLDEN = (math.sqrt(5) - 1) / 2


def in_parts[T](function: Callable[[Visits], T], visits: Visits) -> list[T]:
    """`function` of a few visits at a time, so that no array has a cell for every draw and visit."""
    starts = range(0, len(visits), VISITS_AT_ONCE)
    return side_by_side(lambda start: function(visits.take(slice(start, start + VISITS_AT_ONCE))), starts)


def _points(layout: Layout) -> int:
    return 1 if len(layout.items) == 1 else 16 if len(layout.items) <= 5 else 32


def log_likelihood(layout: Layout, snapshots: Snapshots, part: Visits, slots: np.ndarray) -> np.ndarray:
    """(draws, visits) for one of `in_parts`, each visit in its `slots` (draws, visits)."""
    outcomes, padding = layout.outcomes, (0, VISITS_AT_ONCE - len(part))
    scores = np.pad(part.scores.T, [(0, 0), padding], constant_values=np.nan)
    means = np.pad(snapshots.means(layout.design(part), slots), [(0, 0), (0, 0), padding])
    # Each visit shifts the points in its own way, so that their errors cancel over visits.
    shifts = np.random.default_rng(part.rows[0]).random(scores.shape)
    points = qmc.Sobol(len(scores), scramble=False).random(_points(layout))
    shares = np.abs(2 * ((points[:, :, None] + shifts) % 1) - 1)
    program, found = compiled(likelihood.log_likelihood, outcomes.continuous), []
    for first in range(0, len(snapshots), DRAWS_AT_ONCE):
        draws = np.arange(first, first + DRAWS_AT_ONCE) % len(snapshots)
        found.append(program((scores, shares), (means[draws], snapshots.log_gaps[draws], snapshots.covariance[draws])))
    widths = np.isfinite(part.scores) @ np.log(2 * HALF_WIDTH * outcomes.unit) if outcomes.continuous else 0.0
    return np.concatenate(found)[: len(snapshots), : len(part)] - widths


def visit_waic(layout: Layout, snapshots: Snapshots, visits: Visits) -> Criterion:
    """WAIC with the visit as the unit, given the person's cluster."""
    count = np.clip(WAIC_BUDGET / (visits.scores.size * _points(layout)), *WAIC_DRAWS)
    chosen = snapshots.take(partition.evenly(len(snapshots), int(count)))
    labels = chosen.labels
    assert labels is not None
    parts = in_parts(lambda part: waic(log_likelihood(layout, chosen, part, labels[:, part.person])), visits)
    return Criterion(
        np.concatenate([part.pointwise for part in parts]), sum(part.effective_parameters for part in parts)
    )


def draw_slots(layout: Layout, snapshots: Snapshots, visits: Visits, people: np.ndarray) -> np.ndarray:
    """A slot (draws, people) for each of these new people, by cluster size and their scores."""
    count = snapshots.weights.shape[1]
    history = visits.take(np.isin(visits.person, people) & np.isfinite(visits.scores).any(axis=1))

    def by_person(part: Visits) -> tuple[np.ndarray, np.ndarray]:
        slots = (np.full((len(snapshots), len(part)), slot) for slot in range(count))
        each = np.stack([log_likelihood(layout, snapshots, part, slot) for slot in slots], axis=1)
        own, starts = np.unique(part.person, return_index=True)
        return np.searchsorted(people, own), np.add.reduceat(each, starts, axis=2)

    with np.errstate(divide="ignore"):
        log_weights = np.log(snapshots.weights)[:, :, None].repeat(len(people), axis=2)
    for places, sums in in_parts(by_person, history):
        log_weights[:, :, places] += sums
    # Evenly spread shares in place of random ones make the mean over draws nearly exact.
    shares = (np.arange(1, len(snapshots) + 1) * GOLDEN % 1)[:, None, None]
    return (softmax(log_weights, axis=1).cumsum(axis=1) > shares).argmax(axis=1).astype(np.int8)
