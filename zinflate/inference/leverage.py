"""The one-step jackknife: how far the estimate moves when a unit is left out.

With unit i's score s and information H_i, and H the information of all, it moves by (H - H_i)^-1 s
(Mancl and DeRouen 2001; MacKinnon, Nielsen and Webb 2023). Here the parameters are standardised, so
that the model's exact information is the identity.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from zinflate.inference.units import Units

# A unit with this leverage determines a direction by itself, and no other can check it there.
_ALONE = 0.99
# Where approximate information nearly vanishes, leverage would be noise.
_LEAST_INFORMATION = 0.1
_CELLS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Leverage:
    """`moves` (units, parameters) is what leaving each unit out does. `alone` has a row for each direction
    that one unit determines by itself.

    `batches` holds the units' weights and factors (units, rows, parameters) for the other directions, divided
    by `root`, the symmetric root of the summed information. `unlisted` is the unlisted units' share of that sum.
    """

    moves: np.ndarray
    alone: np.ndarray
    root: np.ndarray
    batches: list[tuple[np.ndarray, np.ndarray]]
    unlisted: np.ndarray

    @classmethod
    def of(cls, units: Units, prior: np.ndarray) -> Leverage:
        """`prior` is the part of the information that comes from a prior or a penalty."""
        weights, size = units.weights, len(prior)
        listed = units.factors.T * weights[units.owners] @ units.factors + prior
        unlisted = np.zeros_like(prior)
        if units.other_products is not None and (total := np.trace(units.other_products)) > 0:
            # The scores' products have the shape of the information, if not its size.
            unlisted = units.other_products * max(size - np.trace(listed), size / 10) / total
        sizes, vectors = np.linalg.eigh(listed + unlisted)
        sizes = np.sqrt(np.maximum(sizes, _LEAST_INFORMATION))
        root, inverse = vectors * sizes @ vectors.T, vectors / sizes @ vectors.T
        moves, alone, batches = units.scores @ inverse, [np.zeros((0, size))], []
        for members, factors in _batches(units.factors @ inverse, units.owners, len(moves)):
            for index in np.flatnonzero(np.einsum("urp,urp->u", factors, factors) > _ALONE):
                _, singular, directions = np.linalg.svd(factors[index], full_matrices=False)
                own = directions[singular**2 > _ALONE]
                factors[index] -= factors[index] @ own.T @ own
                alone.append(own @ root)
            moves[members] = _solve(factors, moves[members])
            batches.append((weights[members], factors))
        directions = np.vstack(alone)
        directions = np.linalg.qr(directions.T)[0].T if len(directions) else directions
        return cls(moves @ root, directions, root, batches, inverse @ unlisted @ inverse)

    def squares(self) -> np.ndarray:
        """The sum of the squares of the units' shares of the information."""
        total = np.zeros_like(self.root)
        for weights, factors in self.batches:
            short = factors.shape[1] < factors.shape[2]
            twice = (factors @ factors.mT) @ factors if short else factors @ (factors.mT @ factors)
            total += (weights[:, None, None] * twice).reshape(-1, len(total)).T @ factors.reshape(-1, len(total))
        return total


def _solve(factors: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(I - F'F)^-1 s for each unit, by Woodbury's identity where F has fewer rows than columns."""
    _, rows, size = factors.shape
    if rows >= size:
        return np.linalg.solve(np.eye(size) - factors.mT @ factors, scores[..., None])[..., 0]
    inner = np.linalg.solve(np.eye(rows) - factors @ factors.mT, factors @ scores[..., None])
    return scores + (factors.mT @ inner)[..., 0]


def _batches(factors: np.ndarray, owners: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Units with a like number of rows, and their rows padded with zeros to one length."""
    lengths, size = np.bincount(owners, minlength=count), factors.shape[1]
    order, starts = np.append(np.argsort(owners, kind="stable"), len(owners)), lengths.cumsum() - lengths
    padded, classes = np.vstack([factors, np.zeros(size)]), np.frexp(lengths)[1]
    for kind in np.unique(classes[lengths > 0]):
        alike = np.flatnonzero(classes == kind)
        steps = np.arange(lengths[alike].max())
        for members in np.array_split(alike, min(len(alike), 1 + len(alike) * len(steps) * size // _CELLS_AT_ONCE)):
            yield members, padded[order[np.where(steps < lengths[members, None], starts[members, None] + steps, -1)]]
