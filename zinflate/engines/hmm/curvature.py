"""The information at a peak, and each subject's or cluster's share of it and of the score."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from zinflate.engines.hmm.design import Series
from zinflate.engines.hmm.optimum import Peak, Search
from zinflate.inference.covariance import Covariance
from zinflate.inference.shoulders import allowing_for_shoulders
from zinflate.inference.units import Units, most_listed, sum_by

_STEP = 1e-6
# The most numbers in the units' information matrices together.
_MOST_NUMBERS = 2**24

# The test of the transitions: its critical value, and the least share by which the scores' variance must be too large.
_Z_TRANSITIONS, _LEAST_EXCESS = 2.0, 0.1


class _Level(NamedTuple):
    """The subjects, or their clusters. Of all their `scores` (units, P), the `listed` have `information` (.., P, P)."""

    name: str
    scores: np.ndarray
    listed: np.ndarray
    information: np.ndarray

    def units(self, axes: np.ndarray) -> Units:
        """Over the coordinates x, where the position is `axes @ x`."""
        scores = self.scores @ axes
        units = Units.of(scores[self.listed], axes.T @ self.information @ axes)
        others = np.delete(scores, self.listed, 0)
        return dataclasses.replace(units, others=len(others), other_products=others.T @ others if len(others) else None)

    def differ_in(self, place: slice, axes: np.ndarray) -> bool:
        """Chesher's (1984) score test for parameters that vary between units, here those at `place`."""
        scores, block = self.scores @ axes, orth(axes[place].T, 1e-3)
        (count, size), tested = scores.shape, block.shape[1]
        if not tested or count <= 2 * (size + 1) or len(self.listed) < count:
            return False
        excess = ((scores @ block) ** 2).sum(1) - np.einsum(
            "upq,pq->u", self.information, axes @ block @ (axes @ block).T
        )
        # The estimate has already absorbed the part of the excess that goes with the scores.
        design = np.column_stack([np.ones(count), scores])
        residuals = excess - design @ np.linalg.lstsq(design, excess)[0]
        variance = max(residuals @ residuals * count / (count - size - 1), 2 * tested / count)
        return bool(excess.sum() > max(_Z_TRANSITIONS * variance**0.5, _LEAST_EXCESS * tested))


@dataclass(frozen=True, eq=False)
class Curvature:
    """In the standard basis. `information` is the negated Hessian, of which `prior` is the prior's part."""

    search: Search
    peak: Peak
    gradient: np.ndarray
    information: np.ndarray
    prior: np.ndarray
    levels: list[_Level]

    @classmethod
    def at(cls, search: Search, peak: Peak) -> Curvature:
        """By differences of exact gradients."""
        counted, groupings = _groupings(search.series)
        gradient, scores = search.slopes(peak.problem, peak.position)
        size, levels = len(gradient), []
        for name, unit in groupings.items():
            summed = sum_by(unit, scores[counted])
            listed = _most_influential(summed)
            levels.append(_Level(name, summed, listed, np.empty((len(listed), size, size))))
        information, of_counts = np.empty((2, size, size))
        for index, step in enumerate(_STEP * np.eye(size)):
            moved, moved_scores = search.slopes(peak.problem, peak.position + step)
            change = (scores - moved_scores)[counted] / _STEP
            information[index], of_counts[index] = (gradient - moved) / _STEP, change.sum(0)
            for level, unit in zip(levels, groupings.values(), strict=True):
                level.information[:, index] = sum_by(unit, change)[level.listed]
        prior = (information - of_counts) * peak.problem.prior.strength
        return cls(search, peak, gradient, (information + information.T) / 2, (prior + prior.T) / 2, levels)

    def covariance(self, errors: str, axes: np.ndarray) -> Covariance:
        """Of a position whose covariance under the model is `axes @ axes.T`.

        For `model` it is the jackknife's, which that is judged by.
        """
        errors = "jackknife" if errors == "model" else errors
        found = [
            Covariance.of(errors, axes, level.units(axes), level.name, axes.T @ self.prior @ axes)
            for level in self.levels
        ]
        # A few clusters seldom show the dependence that their many subjects do.
        extra = any(covariance.extra_dependence for covariance in found)
        # No model lets subjects differ in their transitions, and in a small study only a test of those sees it.
        if place := self.search.integrator.model.places.get("transition"):
            extra = extra or self.levels[0].differ_in(place, axes)
        (own,) = found[-1].components
        root = self._allowing_for_shoulders(own.root, axes) if extra and errors == "jackknife" else own.root
        return Covariance((dataclasses.replace(own, root=root, extra_dependence=extra),))

    def _allowing_for_shoulders(self, root: np.ndarray, axes: np.ndarray) -> np.ndarray:
        def fall(steps: np.ndarray) -> np.ndarray:
            slopes = [self.search.slopes(self.peak.problem, self.peak.position + axes @ step)[0] for step in steps]
            return (self.gradient - slopes) @ axes

        return axes @ allowing_for_shoulders(np.linalg.lstsq(axes, root)[0], fall)


def _groupings(series: Series) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The subjects with a count, and each one's unit by the units' name: itself, and then any cluster."""
    counted, column = np.flatnonzero(series.panel.observed.any(0)), series.layout.specification.cluster
    groupings = {"subjects": np.arange(len(counted))}
    if column is not None:
        groupings[f"groups of {column}"] = np.unique(series.cells.clusters[counted], return_inverse=True)[1]
    return counted, groupings


def _most_influential(scores: np.ndarray) -> np.ndarray:
    """The units whose scores have the most leverage; in all but a large cohort, every unit."""
    count, size = scores.shape
    most = min(most_listed(size), _MOST_NUMBERS // size**2)
    if count <= most:
        return np.arange(count)
    return np.sort(np.argsort((np.linalg.qr(scores)[0] ** 2).sum(1))[-most:])
