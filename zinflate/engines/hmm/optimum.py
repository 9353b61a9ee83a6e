"""The maximum of the likelihood, or the mode of the posterior."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from zinflate.device import compiled, side_by_side
from zinflate.engines.hmm.design import Series
from zinflate.engines.hmm.integration import ROUGH, Anchors, Integrator, Placement
from zinflate.engines.hmm.parameters import by_parameter
from zinflate.engines.hmm.priors import prior_of
from zinflate.engines.hmm.starts import starting_points, with_wide_effects
from zinflate_kernels.hmm.objective import Problem, climb, locate
from zinflate_kernels.newton import Status

STARTS_PER_STATE = 3
_MOST_ROUNDS, _OFTEN = 4, 3
# The starts of a larger study climb on a sample of this many subjects.
_SAMPLE = 600
_MAX_EVALUATIONS = 400
_MAX_PLACEMENTS = 25
# A candidate change point this far below the best has no posterior weight.
_NEGLIGIBLE = 20.0
# A second mode at most this far below the best may hold a share of the posterior.
_RIVAL = 4.0
_EXACT = 1e-4
_BATCH = 64


class Peak(NamedTuple):
    """A `position` in the standard basis, with the problem whose rule was placed for it."""

    position: np.ndarray
    value: float
    problem: Problem
    placement: Placement
    candidate: int
    reason: str = ""
    # The positions of all peaks that were found to be nearly as high, its own among them.
    rivals: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Search:
    series: Series
    integrator: Integrator

    @classmethod
    def of(cls, series: Series) -> Search:
        return cls(series, Integrator.of(series))

    @property
    def exact(self) -> bool:
        """A posterior's mode only guides the sampler, so it may be rough."""
        return self.series.layout.specification.method == "ml"

    def locate(self, problem: Problem, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameters (S, P) at `positions` (S, P), and the log prior density at each."""
        free = np.asarray(problem.centre) + positions @ np.asarray(problem.basis).T
        # One compiled size serves any number of positions.
        batches = np.resize(free, (-(-len(free) // _BATCH), _BATCH, free.shape[1]))
        values, log_prior = zip(
            *jax.device_get([locate(self.integrator.model, batch, problem.prior) for batch in batches]),
            strict=True,
        )
        return np.concatenate(values)[: len(free)], np.concatenate(log_prior)[: len(free)]

    def anchor(self, problem: Problem, position: np.ndarray, candidate: int) -> Anchors:
        return Anchors(self.locate(problem, position[None])[0], np.array([candidate]))

    def _climb(
        self,
        problem: Problem,
        start: np.ndarray,
        tolerance: float,
        evaluations: int = _MAX_EVALUATIONS,
        spreads: bool = True,
    ) -> Any:
        """The kernels' `Maximum`, in NumPy arrays."""
        model, free = self.integrator.model, np.ones(len(start), bool)
        if model.subject_effects and not spreads:
            free[model.places["spread"]] = False
        return jax.device_get(
            compiled(climb, model)(problem, start, free, tolerance, evaluations)._replace(memory=None)
        )

    def slopes(self, problem: Problem, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient (P,) and each subject's score (N, P), in the standard basis."""
        found = compiled(climb, self.integrator.model)(problem, position, np.ones(len(position), bool), 0.0, 1)
        gradient, scores = jax.device_get((found.expansion.gradient, found.memory.scores))
        return np.nan_to_num(gradient), np.nan_to_num(scores) @ problem.basis

    def _only(self, problem: Problem, candidates: np.ndarray | int) -> Problem:
        total = len(problem.log_weights)
        return problem._replace(log_weights=np.where(np.isin(np.arange(total), candidates), -np.log(total), -np.inf))

    def run(self) -> Peak:
        """The best peak from several starts."""
        model, layout, count = self.integrator.model, self.series.layout, self.series.panel.candidates
        # The standard basis holds the coefficients of standardised, uncorrelated columns.
        basis, rule = by_parameter(layout, "transform"), jax.device_put(self.integrator.without_effects())
        prior = prior_of(self.series)
        problem = Problem(self.integrator.panel, rule, prior, np.zeros(model.size), basis, np.zeros(count))
        problem = self._only(problem, count // 2)
        positions, plausible = self._explore(problem), np.arange(count)
        peaks = [Peak(position, -np.inf, problem, Placement(rule), count // 2) for position in positions]
        if count > 1 and "low" in model.groups:
            peaks, plausible = self._profile(peaks[0], plausible, 5 * _NEGLIGIBLE + self.series.subjects / 20, False)
        if "spread" in model.groups and model.subject_effects:
            # The states or the effects can each explain why subjects differ, and each can be a maximum.
            peaks.append(peaks[0]._replace(position=with_wide_effects(model, peaks[0].position)))
        # A rough rule costs a fifth as much as an exact one, so the long climbs are made on it.
        peaks = [self.polish(peak, self.exact and not model.subject_effects) for peak in peaks]
        heights = np.nan_to_num([peak.value for peak in peaks], nan=-np.inf)
        peak, rivals = (
            peaks[heights.argmax()],
            np.array([peak.position for peak in peaks])[heights >= heights.max() - _RIVAL],
        )
        if count > 1:
            (peak,), plausible = self._profile(peak, plausible, _NEGLIGIBLE, True)
            peak = peak._replace(problem=self._only(peak.problem, plausible))
        if count > 1 or (self.exact and model.subject_effects):
            peak = self.polish(peak, self.exact)
        return peak._replace(rivals=rivals)

    def _explore(self, problem: Problem) -> list[np.ndarray]:
        """The best distinct maxima without subject effects."""
        given, subjects = self.series.layout.specification, self.series.subjects
        count = STARTS_PER_STATE * given.states if given.model == "hmm" else 1
        starts = [np.linalg.solve(problem.basis, free) for free in starting_points(self.series, _MOST_ROUNDS * count)]
        if "low" not in self.integrator.model.groups:
            return starts[:1]
        if subjects > _SAMPLE:
            sample = np.sort(np.random.default_rng(0).choice(subjects, _SAMPLE, replace=False))
            problem = problem._replace(rule=jax.device_put(self.integrator.without_effects(sample)))
        if subjects > _SAMPLE or self.integrator.model.subject_effects:
            # The prior keeps a start from a plateau at infinity, which the final model could not leave.
            problem = problem._replace(prior=problem.prior._replace(strength=np.array(1.0)))
        found: list[Any] = []
        for first in range(0, len(starts), count):
            found += side_by_side(
                lambda start: self._climb(problem, start, 1e-4, spreads=False), starts[first:][:count]
            )
            heights = np.nan_to_num([maximum.expansion.value for maximum in found], nan=-np.inf)
            # A maximum that few starts reach suggests others that none did.
            if not self.exact or given.model != "hmm" or (heights > heights.max() - 0.01).sum() >= _OFTEN:
                break
        # The earliest start stands for each maximum. The first is not random, so seeds tend to agree exactly.
        distinct = [index for index, height in enumerate(heights) if not (abs(heights[:index] - height) < 0.01).any()]
        distinct.sort(key=lambda index: -heights[index])
        return [found[index].position for index in distinct[:3] if heights[index] >= heights.max() - 10]

    def _profile(
        self, peak: Peak, candidates: np.ndarray, margin: float, spreads: bool
    ) -> tuple[list[Peak], np.ndarray]:
        """The peak under the best of `candidates`, and those within `margin` of it."""
        found = [self._climb(self._only(peak.problem, c), peak.position, 1e-2, 60, spreads) for c in candidates]
        heights = np.nan_to_num([maximum.expansion.value for maximum in found], nan=-np.inf)
        best = int(candidates[heights.argmax()])
        moved = peak._replace(
            position=found[heights.argmax()].position, problem=self._only(peak.problem, best), candidate=best
        )
        return [moved], candidates[heights >= heights.max() - margin]

    def with_exact_rule(self, peak: Peak) -> Peak:
        """A rough rule finds a mode well enough, but can be wrong by half about the curvature there."""
        rule = self.integrator.place(self.anchor(peak.problem, peak.position, peak.candidate), _EXACT).rule
        return peak._replace(problem=peak.problem._replace(rule=jax.device_put(rule)))

    def polish(self, peak: Peak, exact: bool) -> Peak:
        """Place the rule and climb in turn, until a freshly placed rule leaves nothing to gain."""
        position, problem, effects = peak.position, peak.problem, self.integrator.model.subject_effects
        final, enough = (min(_EXACT, 0.5 / self.series.subjects), 0.02) if exact else (ROUGH, 0.5)
        precision = (1e-5 if effects else 1e-8) if exact else 1e-3
        gain = np.inf if effects and not exact else 0.0
        for _ in range(_MAX_PLACEMENTS):
            placement = self.integrator.place(self.anchor(problem, position, peak.candidate), final)
            problem = problem._replace(rule=jax.device_put(placement.rule))
            before = self._climb(problem, position, precision, 1).expansion.value
            far = gain > 50
            found = self._climb(problem, position, 0.1 if far else precision, 15 if far else _MAX_EVALUATIONS)
            position, gain = found.position, float(found.expansion.value - before)
            settled = not far and found.status == Status.CONVERGED and (gain < enough or not effects)
            if settled or found.status == Status.NOT_FINITE or gain < 1e-9:
                break
        reason = unresolved_reason(placement) if settled else "The search for a maximum did not settle."
        return Peak(position, float(found.expansion.value), problem, placement, peak.candidate, reason)


def unresolved_reason(placement: Placement) -> str:
    count = placement.unresolved
    return f"The integral over the effects of {count:,} subjects did not reach its tolerance." if count else ""
