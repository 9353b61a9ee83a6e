"""What each independent unit (a subject, a cluster or a row) adds to the score and the information."""

import dataclasses
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Units:
    """`scores` is (units, parameters). A unit's information is F'F, where F holds its rows of `factors`,
    and `owners` gives each row's unit. That information may be approximate, since it only measures leverage.

    A unit may stand for several `repeats`. A large cohort lists only its most influential units: `others`
    is the number of the rest, and `other_products` the sum of their scores' outer products.
    """

    scores: np.ndarray
    factors: np.ndarray
    owners: np.ndarray
    repeats: np.ndarray | None = None
    others: int = 0
    other_products: np.ndarray | None = None

    @classmethod
    def of(cls, scores: np.ndarray, information: np.ndarray) -> Units:
        """From each unit's information (units, parameters, parameters), less its negative curvatures."""
        curvatures, vectors = np.linalg.eigh((information + information.mT) / 2)
        factors = np.sqrt(np.maximum(curvatures, 0))[..., None] * vectors.mT
        count, size = scores.shape
        return cls(scores, factors.reshape(count * size, size), np.arange(count).repeat(size))

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.scores)) if self.repeats is None else self.repeats

    @property
    def count(self) -> int:
        return round(self.weights.sum()) + self.others

    def along(self, axes: np.ndarray) -> Units:
        """The same units over new parameters x, where the old ones are `axes @ x`."""
        products = None if self.other_products is None else axes.T @ self.other_products @ axes
        return dataclasses.replace(
            self, scores=self.scores @ axes, factors=self.factors @ axes, other_products=products
        )

    def clustered(self, clusters: np.ndarray) -> Units:
        """The clusters as units. `clusters` numbers each unit's from 0; all must be listed, and none repeat."""
        return Units(sum_by(clusters, self.scores), self.factors, clusters[self.owners])


def sum_by(groups: np.ndarray, values: np.ndarray, count: int = 0) -> np.ndarray:
    """The rows of `values` (rows, columns) summed by group, as (groups, columns)."""
    return np.column_stack([np.bincount(groups, column, count) for column in values.T])


def most_listed(parameters: int) -> int:
    """Leverages sum to the number of parameters, so past this many units the rest have next to none."""
    return max(400, 40 * parameters)
