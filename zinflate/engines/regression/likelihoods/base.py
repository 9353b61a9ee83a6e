"""What the search asks of a likelihood, and the way between its climbs and the kernels' tasks."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from zinflate.engines.regression.climbs import FINE, Climb, Peak, Pull, SubjectScores
from zinflate_kernels.newton import Maximum, Status
from zinflate_kernels.regression.stage import Task


class Likelihood(ABC):
    """One or more samples of a model, its members."""

    # The coarsest quadrature rule that may be a fit's last.
    least_rungs: tuple[int, ...] = ()
    # The number of the kernel's padded parameters, and where each member's position lies among them.
    size: int
    positions: list[np.ndarray]

    @property
    def axes(self) -> int:
        return len(self.least_rungs)

    @abstractmethod
    def climb(self, climbs: Sequence[tuple[int, Climb]]) -> list[Peak]:
        """The end of each member's climb."""

    def with_exact_hessian(self, peak: Peak, pull: Pull | None) -> Peak:
        """A maximum with the Hessian that standard errors need, where a climb makes do with less."""
        return peak

    def with_gradients(self, member: int, peak: Peak, pull: Pull | None) -> Peak:
        """The peak with its `gradients_at`, by which standard errors measure the curvature away from the maximum."""

        def gradients_at(positions: np.ndarray) -> np.ndarray:
            climbs = [(member, Climb(position, peak.rungs, FINE, 1, pull=pull)) for position in positions]
            return np.array([there.gradient for there in self.climb(climbs)])

        return dataclasses.replace(peak, gradients_at=gradients_at)

    def level_count(self, member: int) -> int:
        return 1

    def allows(self, rungs: tuple[int, ...]) -> bool:
        return True

    def rungs_for(self, nodes: tuple[int, ...]) -> tuple[int, ...]:
        """A rule that is at least as good as the one that gave a fit with these `nodes`."""
        return ()

    def padded(self, position: np.ndarray, member: int = 0) -> np.ndarray:
        """A position as the kernel holds it."""
        found = np.zeros(self.size)
        found[self.positions[member]] = position
        return found

    def task(self, member: int, climb: Climb, first_block: int = 0, block_count: int = 0) -> Task:
        where = self.positions[member]
        start, free = self.padded(climb.start, member), np.zeros(self.size, bool)
        free[where] = True
        pull, anchor = np.zeros((self.size, self.size)), np.zeros(self.size)
        if climb.pull is not None:
            pull[where[:, None], where], anchor[where] = climb.pull
        blocks = np.int64(first_block), np.int64(block_count), np.int64(1)
        limits = np.float64(climb.tolerance), np.int64(climb.evaluations)
        return Task._make((start, free, *blocks, np.array(climb.rungs, np.int64), *limits, pull, anchor, None))

    def peak(
        self,
        member: int,
        climb: Climb,
        maximum: Maximum,
        score_products: np.ndarray | None = None,
        subject_values: np.ndarray | None = None,
        subject_scores: Callable[[], SubjectScores] | None = None,
    ) -> Peak:
        where = self.positions[member]
        value, gradient, hessian = map(np.asarray, maximum.expansion)
        return Peak(
            np.asarray(maximum.position)[where],
            float(value),
            gradient[where],
            hessian[where[:, None], where],
            Status(int(maximum.status)),
            climb.rungs,
            climb.tolerance,
            None if score_products is None else score_products[where[:, None], where],
            subject_values,
            subject_scores,
        )
