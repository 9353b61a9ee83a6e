"""Raise a quadrature rule until it is accurate."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from zinflate.engines.regression.climbs import CLOSE, Accuracy, Climb, Optimum, Peak, Stages

LOGLIK_ACCURACY = 0.02
SHIFT_ACCURACY = 0.03
MANY_SUBJECTS = 10_000
# The change from one rule to the next can understate the error.
_MARGIN = 0.5


class Change(NamedTuple):
    """What more nodes changed: the log-likelihood, its gradient, and the norm of the subjects' changes."""

    value: float
    gradient: np.ndarray
    scatter: float

    @classmethod
    def between(cls, peak: Peak, finer: Peak) -> Change:
        before, after = peak.subject_values, finer.subject_values
        scatter = 0.0 if before is None or after is None else float(np.linalg.norm(after - before))
        return cls(finer.value - peak.value, finer.gradient - peak.gradient, scatter)


def _together(peak: Peak, changes: list[Change]) -> tuple[float, float]:
    """The change of the log-likelihood and the shift, unless axes or subjects cancelled by luck."""
    values, gradients, scatters = map(np.array, zip(*changes, strict=True))
    error = max(abs(float(values.sum())), math.hypot(*np.maximum(np.abs(values), scatters)))
    return error, max(peak.shift(gradients.sum(axis=0)), math.hypot(*map(peak.shift, gradients)))


def refine(peak: Peak, allows: Callable[[tuple[int, ...]], bool], subjects: int, mixture: bool) -> Stages[Optimum]:
    """Add nodes on the axes where more of them change most, until together they change nothing that matters."""
    axes, many = len(peak.rungs), subjects > MANY_SUBJECTS
    changes: dict[int, Change] = {}
    doubtful, steps = list(range(axes)), np.eye(axes, dtype=int)

    def share_of_allowed(some: Iterable[int]) -> float:
        error, shift = _together(peak, [changes[axis] for axis in some])
        return max(shift / SHIFT_ACCURACY, 0.0 if many else error / LOGLIK_ACCURACY) / _MARGIN

    while all(map(allows, rules := [tuple((peak.rungs + steps[axis]).tolist()) for axis in doubtful])):
        finer = yield [Climb(peak.position, rungs, 0.0, 1) for rungs in rules]
        changes |= {axis: Change.between(peak, other) for axis, other in zip(doubtful, finer, strict=True)}
        if share_of_allowed(changes) < 1:
            return Optimum(peak, *_together(peak, list(changes.values())))
        # The axes that stay must leave room for what the others will still change.
        order = sorted(changes, key=lambda axis: share_of_allowed([axis]))
        raised = order[next(end for end in range(axes) if not share_of_allowed(order[: end + 1]) < 0.85) :]
        rungs = tuple((peak.rungs + steps[raised].sum(axis=0)).tolist())
        if not allows(rungs):
            break
        change = sum(changes[axis].gradient for axis in raised)
        # Far from the maximum, other integrands matter than at it, and climbing gets dearer with every rung.
        far = peak.shift(peak.gradient + change) > 1
        (peak,) = yield [Climb(peak.stepped(change), rungs, *((0.1, 12) if far else (CLOSE, 1)))]
        # Under a mixture, more nodes on one axis can uncover an error on another.
        doubtful = list(range(axes)) if far or mixture else raised
    accuracy = Accuracy.ROUGH if share_of_allowed(changes) < 10 else Accuracy.POOR
    return Optimum(peak, *_together(peak, list(changes.values())), accuracy)
