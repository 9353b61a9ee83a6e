"""Several grouping factors, with quadrature over the finest."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from zinflate import device
from zinflate.engines.regression.climbs import FINE, Climb, Peak, Pull, SubjectScores
from zinflate.engines.regression.likelihoods import packing
from zinflate.engines.regression.likelihoods.blocks import Quadrature, Weigher
from zinflate.engines.regression.likelihoods.clans import Clans, local_indices
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate_kernels.newton import Maximum, Status
from zinflate_kernels.regression import coarse, tiles
from zinflate_kernels.regression.layout import Layout
from zinflate_kernels.regression.stage import Capacity, Task
from zinflate_kernels.regression.tilt import Survey

MOST_IN_A_CLAN = 1024
MOST_IN_A_BLOCK = 64
# An axis with less curvature than this is on its way to a boundary.
_FLAT = 0.005
_STEP = 0.02


class Seating:
    """Subjects in blocks by their coarse groups, and the coarse effects that each block meets, by part."""

    def __init__(self, sample: Sample, scaling: Scaling):
        self.shape = packing.strip_shape(sample, 1)
        subjects, *others = sample.groups
        some_row = np.zeros(scaling.random[0].count, int)
        some_row[subjects] = np.arange(len(subjects))
        self.order = np.lexsort([groups[some_row] for groups in others])
        blocks = (np.argsort(self.order) // self.shape[1])[subjects]
        self.clans = Clans(sample)
        indices = self.clans.indices
        owners = np.array([part for effects in scaling.random[1:] for part in effects.parts])
        self.members = {part: np.flatnonzero(owners == part) for part in dict.fromkeys(owners.tolist())}
        self.local = {part: local_indices(blocks, indices[members]) for part, members in self.members.items()}

    @property
    def feasible(self) -> bool:
        widest = max(met.shape[1] for _, met in self.local.values())
        return self.clans.largest <= MOST_IN_A_CLAN and widest <= MOST_IN_A_BLOCK


class Nested(Quadrature):
    def __init__(self, sample: Sample, scaling: Scaling, seating: Seating):
        self._tilts: dict[bytes, np.ndarray] = {}
        self._clans = seating.clans
        slopes = np.vstack([effects.slopes for effects in scaling.random[1:]])
        fixed = dict(scaling.fixed)
        for part, (local, met) in seating.local.items():
            columns = np.zeros((met.shape[1], len(sample.y)))
            columns[local, np.arange(len(sample.y))] = slopes[seating.members[part]]
            fixed[part] = dataclasses.replace(fixed[part], columns=np.vstack([fixed[part].columns, columns]))
        widened = dataclasses.replace(scaling, fixed=fixed)
        self.layout = layout = packing.layout_of(sample, [widened])
        self.block_count = -(-len(seating.order) // seating.shape[1])
        held = packing.held_rows(sample, widened, layout)
        self.arrangements = [packing.place_subjects(sample, held, seating.shape, seating.order, (self.block_count,))]
        tables = packing.pack(layout, [(sample, widened, self.arrangements[0])])
        self.positions = [packing.kernel_positions(layout, scaling)]
        self.least_rungs, self.size = (
            tiles.least_rungs(layout),
            layout.size + sum(int(e.free.sum()) for e in scaling.random[1:]),
        )
        places = np.tile(np.arange(layout.size), (len(tables.bounds[0]), 1))
        for part, (_, met) in seating.local.items():
            first = layout.coefficients[part].start + len(scaling.coefficients[part])
            places[: self.block_count, first : first + met.shape[1]] = layout.size + met
        self.data = jax.device_put(coarse.Nested._make((tables, places, _coarse_roots(scaling, seating.clans))))
        self._places = places[: self.block_count]
        self._scores = np.zeros(seating.clans.size)
        self._known_bend = np.zeros((self.size, self.size))
        # A probe for each effect of a clan takes two evaluations, and a difference for each parameter one.
        self._probing = 2 * seating.clans.largest <= len(self.positions[0])

    def level_count(self, member: int) -> int:
        """At the first level the starts race with the coarse SDs held, which is many times cheaper."""
        return 2

    def climb(self, climbs: Sequence[tuple[int, Climb]]) -> list[Peak]:
        peaks, known = self._peaks(climbs, self._probing), self._known_bend.copy()
        own = np.ix_(self.positions[0], self.positions[0])
        for index, ((_, climb), peak) in enumerate(zip(climbs, peaks, strict=True)):
            # With many small groups, what the Hessian leaves out can make a maximum look like a saddle.
            if climb.level and peak.status == Status.CONVERGED and peak.axes[0][0] < -1:
                peaks[index] = self._corrected(peak, climb.pull)
                self._known_bend[own] = known[own] + peak.hessian - peaks[index].hessian
        return peaks

    def _peaks(self, climbs: Sequence[tuple[int, Climb]], probing: bool = False) -> list[Peak]:
        static = self.layout, self.capacity([climb.rungs for _, climb in climbs])
        ends = device.side_by_side(lambda entry: self._end(static, entry[1], probing), climbs)
        self._scores = max(ends, key=lambda end: np.nan_to_num(end.expansion.value, nan=-np.inf)).memory.scores
        peaks = []
        for (_, climb), end in zip(climbs, ends, strict=True):
            peak = self.peak(0, climb, end, subject_scores=functools.partial(self._subject_scores, end.memory))
            slope = end.memory.slope[self.positions[0]]
            # No rule changes the tilt, so the check of a finer one borrows it.
            slope_there = self._tilts[peak.position.tobytes()] if not climb.tolerance else slope
            self._tilts[peak.position.tobytes()] = slope_there
            peaks.append(dataclasses.replace(peak, gradient=peak.gradient + slope - slope_there))
        return peaks

    def _subject_scores(self, end: Any) -> SubjectScores:
        where, arrangement, subjects = self.positions[0], self.arrangements[0], end.summit.subjects
        # How the parameters that a block reads, its coarse effects among them, move with the position.
        jacobian = np.vstack([np.eye(self.layout.size, self.size), end.effect_responses])[:, where]
        scores = jacobian[self._places].mT @ subjects.scores[: self.block_count]
        own = scores, subjects.highest_mode[: self.block_count]
        scores, modes = (arrangement.by_subject(values.swapaxes(0, 1)) for values in own)
        places = self._clans.places
        responses = [end.responses[:, where][group] for group in places]
        return SubjectScores(scores.T, [modes, *(end.scores[group] for group in places)], responses)

    def _end(self, static: tuple[Layout, Capacity], climb: Climb, probing: bool = False) -> Maximum:
        def run(task: Task, scores: np.ndarray, surveyed: bool) -> Maximum:
            differenced = task.free & (surveyed and not probing)
            probes = np.int64(self._clans.largest * (surveyed and probing))
            survey = Survey._make((probes, differenced, self._clans.ranks))
            job = coarse.Job._make((task, scores, survey, self._known_bend))
            return device.run_all(coarse.climb, static, self.data, [job], one_core=True)[0]

        task, scores = self.task(0, climb, 0, self.block_count), self._scores
        if climb.level == 0:
            return run(task._replace(free=task.free & (np.arange(self.size) < self.layout.size)), 0 * scores, False)
        if climb.level == 1:
            brief = dataclasses.replace(climb, tolerance=0.05, evaluations=8)
            near = run(self.task(0, brief, 0, self.block_count), scores, False)
            task, scores = task._replace(start=near.position), near.memory.scores
        return run(task, scores, climb.tolerance > 0)

    def weigher(self, climb: Climb) -> Weigher:
        task, static = self.task(0, climb, 0, self.block_count), (self.layout, self.capacity([climb.rungs]))
        summit = self._end(static, climb).memory.summit
        shared = jax.device_put((self.data, task, summit))

        def weigh(position: np.ndarray) -> tuple[np.ndarray, float]:
            # The noise follows from the position, so that a draw's units are those that gave it its weight.
            noise = np.random.default_rng(position.view(np.uint32)).standard_normal(self._scores.size)
            point = self.padded(position), noise
            units, weight = device.run_all(coarse.weigh, static, shared, [point])[0]
            return self.arrangements[0].by_subject(units), float(weight)

        return weigh

    def with_exact_hessian(self, peak: Peak, pull: Pull | None) -> Peak:
        return self._corrected(peak, pull) if peak.status == Status.CONVERGED else peak

    def _corrected(self, peak: Peak, pull: Pull | None = None) -> Peak:
        """With what the kernel leaves out of the Hessian, unless that is small beside the curvature on every axis."""
        curvatures, vectors = peak.axes
        weak = vectors[:, (np.abs(curvatures) > _FLAT) & (curvatures < self._clans.count)]
        if self._probing or not weak.size:
            return peak

        def near(step: np.ndarray | float, tolerance: float = FINE) -> tuple[int, Climb]:
            return 0, Climb(peak.position + step, peak.rungs, tolerance, 1, pull=pull)

        if 2 * self._clans.largest <= weak.size:
            return dataclasses.replace(peak, hessian=self._peaks([near(0.0)], probing=True)[0].hessian)
        here, *moved = self._peaks([near(0.0, 0.0), *(near(_STEP * axis) for axis in weak.T)])
        # A difference gives the Hessian halfway, which is where the two ends' average is.
        errors = np.column_stack(
            [
                (other.gradient - peak.gradient) / _STEP - (other.hessian + here.hessian) @ axis / 2
                for other, axis in zip(moved, weak.T, strict=True)
            ]
        )
        half = (errors - weak @ (weak.T @ errors) / 2) @ weak.T
        return dataclasses.replace(peak, hessian=here.hessian + half + half.T)


def _coarse_roots(scaling: Scaling, clans: Clans) -> np.ndarray:
    """The kernel's `roots`."""
    roots, first_entry = np.full((max(map(len, clans.places)), clans.size), -1), scaling.roots[1][0, 0]
    for places, where in zip(clans.places, scaling.roots[1:], strict=True):
        for row, column in np.argwhere(where >= 0):
            roots[row - column, places[row]] = where[row, column] - first_entry
    return roots.reshape(-1, *clans.shape)
