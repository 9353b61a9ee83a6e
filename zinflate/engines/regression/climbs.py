"""What a search asks of a likelihood, and what it gets back."""

import dataclasses
from collections.abc import Callable, Generator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from zinflate.engines.regression.scaling import Scaling
from zinflate_kernels.newton import Status

# A climb stops when a Newton step promises less than this.
ROUGH, FINE, POLISHED = 1e-3, 1e-6, 1e-10
# Enough under quadrature: the step that is left, 0.01 standard errors, is taken without an evaluation.
CLOSE = 5e-5
MOST_EVALUATIONS = 300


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


class SubjectScores(NamedTuple):
    """Each subject's score (subjects, position), and each grouping's modes as standard scores (effects, groups).

    `responses` (effects, groups, position) say how each coarser grouping's modes move with the position. The scores
    allow for that.
    """

    scores: np.ndarray
    modes: list[np.ndarray]
    responses: list[np.ndarray]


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
    # Without random effects, the summed outer products of the rows' scores.
    score_products: np.ndarray | None = None
    # Where subjects are independent, their shares of `value`.
    subject_values: np.ndarray | None = None
    # A function, because only a search's last peak is asked.
    subject_scores: Callable[[], SubjectScores] | None = None
    # At a search's last peak, the gradients (points, position) of the same objective at other points.
    gradients_at: Callable[[np.ndarray], np.ndarray] | None = None

    @cached_property
    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues, ascending, and eigenvectors of the information."""
        return np.linalg.eigh(-np.nan_to_num(self.hessian, posinf=0, neginf=0))

    def flat(self, scaling: Scaling, tolerance: float = POLISHED) -> np.ndarray:
        """Which axes are no more curved than a tail that was followed to `tolerance` would be."""
        curvatures, vectors = self.axes
        return curvatures < np.maximum(1e-4, 20 * tolerance * (scaling.reach @ np.abs(vectors)) ** 2)

    def distance(self, other: Peak) -> float:
        """In standard errors."""
        return self.shift(self.hessian @ (other.position - self.position))

    def step(self, change: np.ndarray | float = 0.0) -> np.ndarray:
        """Newton's, but short along flat axes. The gradient may be known to `change`."""
        curvatures, vectors = self.axes
        return vectors @ ((self.gradient + change) @ vectors / np.maximum(curvatures, 0.01))

    def stepped(self, change: np.ndarray | float = 0.0) -> np.ndarray:
        """The position after `step`, if that is short."""
        step = self.step(change)
        return self.position + step if np.linalg.norm(step) < 0.5 else self.position

    def shift(self, gradient: np.ndarray) -> float:
        """The most that a change of the gradient moves any estimate, in standard errors."""
        curvatures, vectors = self.axes
        return float(np.linalg.norm(gradient @ vectors / np.sqrt(np.maximum(curvatures, 0.01))))


class Accuracy(Enum):
    """`ROUGH` is short of the aim with the most nodes allowed, but by too little to change a conclusion."""

    FULL, ROUGH, POOR = range(3)


@dataclass(frozen=True, eq=False)
class Optimum:
    """`loglik_error` and `shift` are what more quadrature nodes changed; `rivals` are lower maxima.

    The peak includes any `pull`. `supremum` is how much higher the likelihood gets at infinite coefficients.
    """

    peak: Peak
    loglik_error: float = 0.0
    shift: float = 0.0
    accuracy: Accuracy = Accuracy.FULL
    starts: int = 1
    rivals: tuple[float, ...] = ()
    pull: Pull | None = None
    supremum: float = 0.0

    @property
    def loglik(self) -> float:
        """Without the pull, and without its constant."""
        return self.peak.value + (self.pull.cost(self.peak.position) if self.pull else 0.0)


type Stages[T] = Generator[list[Climb], list[Peak], T]


def pulled[T](stages: Stages[T], pull: Pull) -> Stages[T]:
    """The same stages on the log-likelihood less `pull.cost`."""

    def joined(own: Pull | None) -> Pull:
        if own is None:
            return pull
        precision = pull.precision + own.precision
        force = own.precision @ (own.anchor - pull.anchor)
        return Pull(precision, pull.anchor + np.linalg.lstsq(precision, force)[0])

    peaks: Any = None
    while True:
        try:
            wanted = stages.send(peaks)
        except StopIteration as finished:
            return finished.value
        climbs = [dataclasses.replace(climb, pull=joined(climb.pull)) for climb in wanted]
        peaks = yield climbs
        for index, (own, both) in enumerate(zip(wanted, climbs, strict=True)):
            if own.pull and both.pull:
                # Two pulls differ from their sum by a constant.
                constant = pull.cost(both.pull.anchor) + own.pull.cost(both.pull.anchor)
                peaks[index] = dataclasses.replace(peaks[index], value=peaks[index].value - constant)
