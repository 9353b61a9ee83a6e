"""The way to the highest maximum: race the starts, climb, refine the quadrature, test the plateaus.

A search yields the climbs that it wants next and is sent their peaks. So many searches can share each
stage, and a batch of fits gives the same answers as single ones.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zinflate.engines.regression.climbs import (
    CLOSE,
    FINE,
    MOST_EVALUATIONS,
    POLISHED,
    ROUGH,
    Climb,
    Optimum,
    Peak,
    Stages,
)
from zinflate.engines.regression.refinement import refine
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.starts import Starts
from zinflate_kernels.newton import Status

_RACE_EVALUATIONS = 40
_SAME_PEAK = 0.01
_CONTENDERS, _MIDDLE_RUNG = 4, 3
_WAVE, _MOST_WAVES, _OFTEN = 24, 3, 4
_WEAK_CURVATURE = 3.0


class Race(NamedTuple):
    """Rough peaks of the whole sample on the coarsest rule, and the number of starts that led to them."""

    peaks: list[Peak]
    starts: int


@dataclass(frozen=True, eq=False)
class Search:
    """The quadrature rule must end at `least_rungs` or above; `allows` says whether one is within the limits."""

    scaling: Scaling
    starts: Starts
    level_count: int
    least_rungs: tuple[int, ...]
    allows: Callable[[tuple[int, ...]], bool]

    @property
    def axes(self) -> int:
        return len(self.least_rungs)

    def run(self) -> Stages[Optimum]:
        return (yield from self.conclude((yield from self.explore(self.starts.first()))))

    def explore(self, first: list[np.ndarray], waves: int = _MOST_WAVES) -> Stages[Race]:
        """Race the `first` starts, then up to so many `waves` of random ones while in doubt."""
        peaks = yield from self._race(first, 0)
        tried, inflated = len(first), self.starts.mixture
        # A subsample ranks the peaks only roughly.
        margin = 15.0 if len(self.scaling.random) < 2 else 2.0
        for level in range(self.level_count):
            if level:
                peaks = yield from self._race([peak.position for peak in _contenders(peaks, margin)], level)
            for _ in range(waves if level <= (inflated and not self.scaling.random) else 0):
                if not self._in_doubt(peaks, inflated):
                    break
                wider = self.starts.scattered(_WAVE // (1 if inflated else 6) // (4 if self.scaling.random else 1))
                before, tried = distinct(peaks)[0].value, tried + len(wider)
                peaks += yield from self._race(wider, level)
                best_value = distinct(peaks)[0].value
                found_by = sum(peak.value > best_value - _SAME_PEAK for peak in peaks)
                # Where no climb ends, the fault is with the coarse rule and not with the starts.
                hopeless = self.axes and all(peak.status != Status.CONVERGED for peak in peaks)
                if best_value < before + _SAME_PEAK or found_by >= _OFTEN or hopeless:
                    break
        return Race(peaks, tried)

    def conclude(self, race: Race, eligible: Callable[[Peak], bool] = lambda _: True) -> Stages[Optimum]:
        """Climb on from the race's leader. Only an `eligible` rival may take its place."""
        peaks, tried = race
        leader, *others = _contenders(peaks, 3.0 if self.axes else 0.5)
        best = yield from self._settle(leader)
        others += yield from self._off_plateau(best.peak, leader)
        best = yield from self._challenge(best, list(filter(eligible, others)), eligible)
        rivals = [p.value - leader.value for p in distinct(peaks)[1:] if p.status == Status.CONVERGED]
        return dataclasses.replace(best, starts=tried, rivals=tuple(rivals))

    def _off_plateau(self, peak: Peak, leader: Peak) -> Stages[list[Peak]]:
        """No slope leads off a plateau, so climb again from its edge. `leader` is `peak` on the coarsest rule."""
        flat = peak.axes[1][:, peak.flat(self.scaling)]
        if not flat.size:
            return []
        edge = peak.position + flat @ (flat.T @ (self.starts.usual - peak.position))
        (again,) = yield [Climb(edge, (0,) * self.axes, ROUGH, self._patience)]
        return [again] if again.value > leader.value + 2 * ROUGH or not self._tails(again).any() else []

    def _challenge(self, best: Optimum, others: list[Peak], eligible: Callable[[Peak], bool]) -> Stages[Optimum]:
        """`best`, unless one of the `others` rises above it on its rule."""
        peak = best.peak
        if others and max(peak.rungs, default=0) > _MIDDLE_RUNG:
            # Most rivals are the coarse rule's doing, and a middling one is a cheaper way to find that out.
            middle = tuple(min(rung, _MIDDLE_RUNG) for rung in peak.rungs)
            others = distinct((yield [Climb(other.position, middle, ROUGH, _RACE_EVALUATIONS) for other in others]))
            others = [other for other in others if other.value > peak.value - 1 and peak.distance(other) > 1]
        if not others:
            return best
        rival = distinct((yield [Climb(other.position, peak.rungs, FINE, self._patience) for other in others]))[0]
        if not rival.value > peak.value + 1e-4 + best.loglik_error or not eligible(rival):
            return best
        settled = yield from self._settle(rival)
        return settled if settled.peak.value > peak.value and eligible(settled.peak) else best

    def _in_doubt(self, peaks: list[Peak], inflated: bool) -> bool:
        """Starts that disagree call for more, and so does a weakly determined mixture, which has many peaks."""
        best, *others = distinct(peaks)
        rivals = [peak for peak in others if peak.status == Status.CONVERGED]
        sloped = inflated and self.starts.has_class_terms and not self.scaling.random
        weak = sloped and best.axes[0][0] < _WEAK_CURVATURE
        return bool(rivals) or weak or best.status != Status.CONVERGED

    def _race(self, starts: list[np.ndarray], level: int) -> Stages[list[Peak]]:
        # With one contender left, this climb can be the last.
        last = len(starts) == 1 and level == self.level_count - 1 and self.axes < 3
        tolerance = FINE if last else ROUGH
        return (yield [Climb(start, (0,) * self.axes, tolerance, _RACE_EVALUATIONS, level) for start in starts])

    def _settle(self, peak: Peak) -> Stages[Optimum]:
        if (rungs := tuple(map(max, peak.rungs, self.least_rungs, strict=True))) != peak.rungs:
            (peak,) = yield [Climb(peak.stepped(), rungs, CLOSE, 1)]
        optimum = Optimum(peak)
        for _ in range(4 if self.axes else 0):
            optimum = yield from refine(peak, self.allows, self.scaling.random[0].count, self.starts.mixture)
            if (peak := optimum.peak).status == Status.CONVERGED and peak.tolerance <= CLOSE:
                break
            (peak,) = yield [Climb(peak.stepped(), peak.rungs, CLOSE, 40)]
            if peak.value - optimum.peak.value < 0.3:
                break
        # Along a weak axis even a small gain is a long step, over which the Hessian changes.
        close = peak.tolerance <= CLOSE and (self._on_boundary(peak) or np.linalg.norm(peak.step()) < 0.003)
        if peak.status != Status.CONVERGED or not (close or peak.tolerance <= FINE):
            (peak,) = yield [Climb(peak.stepped(), peak.rungs, FINE, self._patience)]
        if peak.status in (Status.STALLED, Status.OUT_OF_STEPS) and peak.shift(peak.gradient) < 0.01:
            peak = yield from self._probe(peak)
        if peak.status == Status.CONVERGED and self._on_boundary(peak):
            peak = yield from self._polish(peak)
        return dataclasses.replace(optimum, peak=peak)

    def _probe(self, peak: Peak) -> Stages[Peak]:
        """A level point that seems a saddle may be one, or a flat maximum whose curvature the quadrature missed."""
        (lowest, *_), vectors = peak.axes
        if lowest > 0:
            return peak
        starts = [peak.position + step * vectors[:, 0] for step in (-0.3, 0.3)]
        best = distinct((yield [Climb(start, peak.rungs, FINE, self._patience) for start in starts]))[0]
        return best if best.value > peak.value + 1e-3 else dataclasses.replace(peak, status=Status.CONVERGED)

    def _on_boundary(self, peak: Peak) -> bool:
        """Whether it may be."""
        small_sd = any(np.abs(peak.position[np.diag(root)]).min() < 0.05 for root in self.scaling.roots)
        return small_sd or bool(peak.flat(self.scaling, peak.tolerance).any())

    def _polish(self, peak: Peak) -> Stages[Peak]:
        """Only a climb to the very end tells a boundary from a weak maximum."""
        # Along a tail each Newton step is as long as the last and gains 1/e as much, so they are taken at once.
        leap = self._tails(peak) * np.log(peak.tolerance / POLISHED)
        for start in [peak.stepped() + leap] * bool(leap.any()) + [peak.stepped()]:
            (polished,) = yield [Climb(start, peak.rungs, POLISHED, self._patience)]
            if polished.status == Status.CONVERGED and polished.value > peak.value - 1e-4:
                return polished
        level = abs(polished.value - peak.value) < 1e-3
        return dataclasses.replace(polished, status=Status.CONVERGED) if level else polished

    def _tails(self, peak: Peak) -> np.ndarray:
        """The Newton step along those axes where it is long, though it gains next to nothing."""
        curvatures, vectors = peak.axes
        steps = peak.gradient @ vectors / np.where(curvatures > 0, curvatures, np.inf)
        long = np.abs(steps) * (self.scaling.reach @ np.abs(vectors)) > 0.3
        return vectors @ (steps * (long & (steps**2 * curvatures < 2 * ROUGH)))

    @property
    def _patience(self) -> int:
        return MOST_EVALUATIONS // 4 if self.scaling.random else MOST_EVALUATIONS


def distinct(peaks: list[Peak]) -> list[Peak]:
    """The highest of each cluster of equal heights, highest first."""
    found: list[Peak] = []
    for peak in sorted(peaks, key=lambda peak: np.inf if peak.status == Status.NOT_FINITE else -peak.value):
        if not found or found[-1].value - peak.value > _SAME_PEAK:
            found.append(peak)
    return found


def _contenders(peaks: list[Peak], margin: float) -> list[Peak]:
    best, *others = distinct(peaks)[:_CONTENDERS]
    return [best, *(peak for peak in others if peak.value > best.value - margin)]
