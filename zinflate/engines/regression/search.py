"""The way to the highest maximum: race the starts, climb, refine the quadrature, test the plateaus.

A search yields the climbs that it wants next and is sent their peaks. So many searches can share each
stage, and a batch of fits gives the same answers as single ones.
"""

import dataclasses
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.starts import Starts
from zinflate_kernels.newton import Status

# A climb stops when a Newton step promises less than this.
ROUGH, FINE, POLISHED = 1e-3, 1e-6, 1e-10
MOST_EVALUATIONS = 300

LOGLIK_ACCURACY = 0.02
SHIFT_ACCURACY = 0.03
MANY_SUBJECTS = 10_000

_RACE_EVALUATIONS = 40
_SAME_PEAK = 0.01
_CONTENDERS = 4
_WAVE, _MOST_WAVES, _OFTEN = 24, 3, 4
_WEAK_CURVATURE = 3.0


class Pull(NamedTuple):
    """A normal log density, without its constant, that is added to the log-likelihood."""

    precision: np.ndarray
    anchor: np.ndarray

    def cost(self, position: np.ndarray) -> float:
        return float((position - self.anchor) @ self.precision @ (position - self.anchor) / 2)


@dataclass(frozen=True)
class Climb:
    """`level` picks a subsample, and -1 the whole."""

    start: np.ndarray
    rungs: tuple[int, ...]
    tolerance: float
    evaluations: int = MOST_EVALUATIONS
    level: int = -1
    pull: Pull | None = None


@dataclass(frozen=True, eq=False)
class Peak:
    """Where a climb ended. `value` lacks the constant of the log-likelihood."""

    position: np.ndarray
    value: float
    gradient: np.ndarray
    hessian: np.ndarray
    status: Status
    rungs: tuple[int, ...]
    tolerance: float
    # Where subjects are independent: their scores' summed outer products, and their shares of `value`.
    score_products: np.ndarray | None = None
    subject_values: np.ndarray | None = None

    @cached_property
    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues, ascending, and eigenvectors of the information."""
        return np.linalg.eigh(-np.nan_to_num(self.hessian, posinf=0, neginf=0))

    def flat(self, scaling: Scaling, tolerance: float = POLISHED) -> np.ndarray:
        """Which axes are no more curved than a tail that was followed to `tolerance` would be."""
        curvatures, vectors = self.axes
        return curvatures < np.maximum(1e-4, 20 * tolerance * (scaling.reach @ np.abs(vectors)) ** 2)

    def shift(self, gradient: np.ndarray) -> float:
        """The most that a change of the gradient moves any estimate, in standard errors."""
        curvatures, vectors = self.axes
        return float(np.linalg.norm(gradient @ vectors / np.sqrt(np.maximum(curvatures, 0.01))))


@dataclass(frozen=True, eq=False)
class Optimum:
    """`loglik_error` and `shift` are what more quadrature nodes changed; `rivals` are lower maxima."""

    peak: Peak
    loglik_error: float = 0.0
    shift: float = 0.0
    accurate: bool = True
    starts: int = 1
    rivals: tuple[float, ...] = ()


T = TypeVar("T")
Stages = Generator[list[Climb], list[Peak], T]


@dataclass(frozen=True, eq=False)
class Search:
    """`axes` is the number of quadrature axes; `allows` says whether a rule is within the limits."""

    scaling: Scaling
    starts: Starts
    level_count: int
    axes: int
    allows: Callable[[tuple[int, ...]], bool]

    def run(self) -> Stages[Optimum]:
        first = self.starts.first()
        peaks = yield from self._race(first, 0)
        tried, inflated = len(first), self.starts.mixture
        # A subsample ranks the peaks only roughly.
        margin = 15.0 if len(self.scaling.random) < 2 else 2.0
        for level in range(self.level_count):
            if level:
                peaks = yield from self._race([peak.position for peak in _contenders(peaks, margin)], level)
            for _ in range(_MOST_WAVES if level <= (inflated and not self.scaling.random) else 0):
                if not self._in_doubt(peaks, inflated):
                    break
                wider = self.starts.scattered(_WAVE // (1 if inflated else 6) // (4 if self.scaling.random else 1))
                before, tried = _distinct(peaks)[0].value, tried + len(wider)
                peaks += yield from self._race(wider, level)
                best_value = _distinct(peaks)[0].value
                found_by = sum(peak.value > best_value - _SAME_PEAK for peak in peaks)
                if best_value < before + _SAME_PEAK or found_by >= _OFTEN:
                    break
        leader, *others = _contenders(peaks, 3.0 if self.axes else 0.5)
        best = yield from self._settle(leader)
        flat = best.peak.axes[1][:, best.peak.flat(self.scaling)]
        retries = [peak.position for peak in others]
        if flat.size:
            # No slope leads off a plateau, so start again from its edge.
            retries.append(best.peak.position + flat @ (flat.T @ (self.starts.usual - best.peak.position)))
        if retries:
            rival = _distinct((yield [Climb(start, best.peak.rungs, FINE) for start in retries]))[0]
            if rival.value > best.peak.value + 1e-4 + best.loglik_error:
                settled = yield from self._settle(rival)
                best = settled if settled.peak.value > best.peak.value else best
        rivals = [p.value - leader.value for p in _distinct(peaks)[1:] if p.status == Status.CONVERGED]
        return dataclasses.replace(best, starts=tried, rivals=tuple(rivals))

    def _in_doubt(self, peaks: list[Peak], inflated: bool) -> bool:
        """Starts that disagree call for more, and so does a weakly determined mixture, which has many peaks."""
        best, *others = _distinct(peaks)
        rivals = [peak for peak in others if peak.status == Status.CONVERGED]
        sloped = inflated and self.starts.has_class_terms and not self.scaling.random
        weak = sloped and best.axes[0][0] < _WEAK_CURVATURE
        return bool(rivals) or weak or best.status != Status.CONVERGED

    def _race(self, starts: list[np.ndarray], level: int) -> Stages[list[Peak]]:
        # With one contender left, this climb can be the last.
        last = len(starts) == 1 and level == self.level_count - 1
        tolerance = FINE if last else ROUGH
        return (yield [Climb(start, (0,) * self.axes, tolerance, _RACE_EVALUATIONS, level) for start in starts])

    def _settle(self, peak: Peak) -> Stages[Optimum]:
        optimum = Optimum(peak)
        for _ in range(4 if self.axes else 0):
            optimum = yield from self._refine(peak)
            if _is_fine(peak := optimum.peak):
                break
            (peak,) = yield [Climb(_stepped(peak), peak.rungs, FINE, 40)]
            if peak.value - optimum.peak.value < 0.3:
                break
        if not _is_fine(peak):
            (peak,) = yield [Climb(peak.position, peak.rungs, FINE, self._patience)]
        small_sd = any(np.abs(peak.position[np.diag(root)]).min() < 0.05 for root in self.scaling.roots)
        if peak.status == Status.CONVERGED and (small_sd or peak.flat(self.scaling, FINE).any()):
            # Only a climb to the very end tells a boundary from a weak maximum.
            (polished,) = yield [Climb(peak.position, peak.rungs, POLISHED, self._patience)]
            if polished.status == Status.CONVERGED or abs(polished.value - peak.value) < 1e-3:
                polished = dataclasses.replace(polished, status=Status.CONVERGED)
            peak = polished
        return dataclasses.replace(optimum, peak=peak)

    @property
    def _patience(self) -> int:
        return MOST_EVALUATIONS // 4 if self.scaling.random else MOST_EVALUATIONS

    def _refine(self, peak: Peak) -> Stages[Optimum]:
        """Add nodes on each axis where more of them change something that matters."""
        many = self.scaling.random[0].count > MANY_SUBJECTS
        errors, shifts, doubtful = np.zeros(self.axes), np.zeros(self.axes), np.ones(self.axes, bool)
        # The change from one rule to the next can understate the error, hence the margin.
        share = 0.5 / self.axes
        while True:
            rules = [tuple((peak.rungs + step).tolist()) for step in np.eye(self.axes, dtype=int)[doubtful]]
            if not all(map(self.allows, rules)):
                break
            finer = yield [Climb(peak.position, rungs, 0.0, 1) for rungs in rules]
            errors[doubtful] = [_change(peak, other) for other in finer]
            shifts[doubtful] = [peak.shift(other.gradient - peak.gradient) for other in finer]
            passed = (many | (errors < share * LOGLIK_ACCURACY)) & (shifts < share * SHIFT_ACCURACY)
            if passed.all():
                return Optimum(peak, float(errors.sum()), float(shifts.sum()))
            rungs = tuple((peak.rungs + ~passed).tolist())
            if not self.allows(rungs):
                break
            known = [other for other in finer if other.rungs == rungs]
            (peak,) = known or (yield [Climb(_stepped(peak), rungs, FINE, 1)])
            # Under a mixture, more nodes on one axis can uncover an error on another.
            doubtful = ~passed | self.starts.mixture
        return Optimum(peak, float(errors.sum()), float(shifts.sum()), accurate=False)


def _is_fine(peak: Peak) -> bool:
    return peak.status == Status.CONVERGED and peak.tolerance <= FINE


def _change(peak: Peak, finer: Peak) -> float:
    """How much the log-likelihood changed, unless the subjects' changes cancelled by luck."""
    if peak.subject_values is None or finer.subject_values is None:
        return abs(finer.value - peak.value)
    return max(abs(finer.value - peak.value), float(np.linalg.norm(finer.subject_values - peak.subject_values)))


def _stepped(peak: Peak) -> np.ndarray:
    """The position after a Newton step, if that is short."""
    curvatures, vectors = peak.axes
    step = vectors @ (peak.gradient @ vectors / np.maximum(curvatures, 0.01))
    return peak.position + step if np.linalg.norm(step) < 0.5 else peak.position


def _distinct(peaks: list[Peak]) -> list[Peak]:
    """The highest of each cluster of equal heights, highest first."""
    found: list[Peak] = []
    for peak in sorted(peaks, key=lambda peak: np.inf if peak.status == Status.NOT_FINITE else -peak.value):
        if not found or found[-1].value - peak.value > _SAME_PEAK:
            found.append(peak)
    return found


def _contenders(peaks: list[Peak], margin: float) -> list[Peak]:
    best, *others = _distinct(peaks)[:_CONTENDERS]
    return [best, *(peak for peak in others if peak.value > best.value - margin)]
