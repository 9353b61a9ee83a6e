"""The highest finite maximum of a zero-inflated likelihood, or else a penalised one.

A zero part can single out a few zeros by letting its coefficients grow without limit. That often beats every
finite maximum, and describes those rows only.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from zinflate.engines.regression.bayes.priors import Priors
from zinflate.engines.regression.climbs import ROUGH, Climb, Optimum, Peak, Pull, Stages, pulled
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.search import Race, Search, distinct
from zinflate_kernels.newton import Status

# With a standard error this large, a positive row's log odds of a structural zero are not determined at all.
UNDETERMINED = 30.0
# A part that accounts for fewer rows than this is at its limit.
_VANISHED = 0.1
_MOST_TRIED = 3


def weak_penalty(sample: Sample, scaling: Scaling) -> Pull:
    """The default Bayesian priors of the zero and ceiling parts' coefficients, all of which are normal about 0."""
    priors = Priors(sample, scaling, {})
    own = np.concatenate([scaling.coefficients[part] for part in sample.terms.model.distribution.class_parts])
    scaled = priors.combinations[own] / np.array([law.scale for law in priors.laws.values()])[own, None]
    return Pull(scaled.T @ scaled, np.zeros(scaling.size))


@dataclass(frozen=True, eq=False)
class Finiteness:
    """Judges by the positive rows. A level with only zeros leaves those alone, so it passes, and is flagged later."""

    sample: Sample
    scaling: Scaling

    def __call__(self, peak: Peak) -> bool:
        """Whether each class part is determined, or at its limit as a whole."""
        parts = self.sample.terms.model.distribution.class_parts
        return all(self._error(peak, part) < UNDETERMINED or self.vanished(peak, part) for part in parts)

    def vanished(self, peak: Peak, part: str) -> bool:
        predictor = peak.position[self.scaling.coefficients[part]] @ self.scaling.fixed[part].columns
        return bool(self.sample.weights @ expit(predictor + self.sample.covariates.offsets.get(part, 0.0)) < _VANISHED)

    def _error(self, peak: Peak, part: str) -> float:
        """The root mean square, over the rows of the count class, of the standard error of the part's predictor."""
        curvatures, vectors = peak.axes
        root = vectors[self.scaling.coefficients[part]] / np.sqrt(np.maximum(np.abs(curvatures), 1e-13))
        if np.linalg.norm(root) < 1:
            return 0.0
        sample = self.sample
        counted = sample.terms.model.distribution.is_counted(sample.y, sample.covariates.trials)
        errors = root.T @ self.scaling.fixed[part].columns[:, counted]
        return float(np.sqrt((errors * errors).sum() / max(counted.sum(), 1)))


def highest_finite(search: Search, sample: Sample) -> Stages[Optimum]:
    is_finite, race = Finiteness(sample, search.scaling), (yield from search.explore(search.starts.first()))
    top, *others = distinct(race.peaks)

    def settled(peaks: list[Peak]) -> Stages[Optimum | None]:
        found = yield from search.conclude(Race(peaks, race.starts), is_finite)
        return found if found.peak.status == Status.CONVERGED and is_finite(found.peak) else None

    others = [peak for peak in others if is_finite(peak) and not is_finite.vanished(peak, "zero")]
    if is_finite(top) and (best := (yield from settled([top, *others]))):
        return best
    held = yield from penalised(search, sample, [peak.position for peak in others[:1]])
    # The race's values are on the coarsest rule, so what is set against them must be too.
    there, released = yield [Climb(held.peak.position, top.rungs, ROUGH, steps) for steps in (1, 40)]
    others = distinct([*others, *[released] * (is_finite(released) and not is_finite.vanished(released, "zero"))])
    others = [peak for peak in others if there.value - bool(top.rungs) < peak.value < top.value - ROUGH]
    for first in range(min(len(others), _MOST_TRIED)):
        best = yield from settled(others[first:])
        if best and best.loglik >= held.loglik:
            return dataclasses.replace(best, supremum=top.value - others[first].value)
    return dataclasses.replace(held, starts=race.starts, rivals=(), supremum=max(top.value - there.value, 0.0))


def penalised(search: Search, sample: Sample, given: Sequence[np.ndarray] = ()) -> Stages[Optimum]:
    """The penalty leaves few maxima, so the planned starts and any `given` are enough."""

    def stages() -> Stages[Optimum]:
        race = yield from search.explore([*search.starts.planned(), *given], waves=0)
        return (yield from search.conclude(race))

    penalty = weak_penalty(sample, search.scaling)
    return dataclasses.replace((yield from pulled(stages(), penalty)), pull=penalty)
