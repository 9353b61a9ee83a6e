"""The degrees of freedom of a jackknife variance.

If unit i holds the share a_i of the information on a contrast, they are 1 / sum(a_i^2), in the manner of Bell
and McCaffrey (2002). Only sums over the units are kept, so a saved fit holds nobody's row.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from zinflate.inference.leverage import Leverage
from zinflate.storage import stored

# The fourth moments grow as the fourth power of the number of parameters.
_MOST_FOR_MOMENTS = 24
# Past this, t and the normal differ by a quarter of a percent.
_MANY = 500
_CELLS_AT_ONCE = 2**18


@stored("inference.freedom")
@dataclass(frozen=True, eq=False)
class Freedom:
    """No contrast has over `most` degrees of freedom. `axes` (parameters, k) turns a gradient into a contrast.

    `moments` gives sum(a_i^2) as a quadratic form in the k (k + 1) / 2 products of a contrast's entries, which
    lie along two axes. A model with many parameters has that sum `by_parameter` only, and a contrast takes the
    mean over its parameters. With neither, every contrast has `most`.
    """

    most: float
    axes: np.ndarray | None = None
    moments: np.ndarray | None = None
    by_parameter: np.ndarray | None = None

    @classmethod
    def of(cls, leverage: Leverage, axes: np.ndarray, count: int, unlisted: int) -> Freedom:
        """For `count` units, of which some are `unlisted`."""
        axes, size = axes @ leverage.root, axes.shape[1]
        rest = np.full(1, 1 / max(unlisted, 1)), leverage.unlisted
        if size > _MOST_FOR_MOMENTS:
            contrasts = axes / np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), 1e-300)
            squares = rest[0] * (contrasts @ rest[1] * contrasts).sum(1) ** 2
            for weights, factors in leverage.batches:
                squares += weights @ ((factors @ contrasts.T) ** 2).sum(1) ** 2
            return cls(count - 1.0, np.linalg.norm(axes, axis=1)[:, None], by_parameter=squares)
        first, second = _pairs(size)
        twice = np.where(first == second, 1.0, 2.0)
        moments = np.zeros((len(first),) * 2)
        for weights, shares in [(rest[0], rest[1][None]), *((w, f.mT @ f) for w, f in leverage.batches)]:
            entries = shares[:, first, second] * twice
            moments += entries.T * weights @ entries
        # No contrast has a greater sum than this norm.
        if (bound := np.linalg.norm(moments / np.sqrt(twice * twice[:, None]))) < 1 / _MANY:
            return cls(min(count - 1.0, 1 / max(float(bound), 1e-300)))
        folded = size | 1, (size + 1) // 2
        return cls(count - 1.0, axes, moments.reshape(*folded, *folded))

    def __call__(self, gradient: np.ndarray) -> np.ndarray:
        """For each row of `gradient` (quantities, parameters)."""
        if self.axes is None:
            return np.full(len(gradient), self.most)
        with np.errstate(all="ignore"):
            if self.moments is None:
                shares = (gradient * self.axes.T) ** 2
                squares = shares @ self.by_parameter / shares.sum(1)
            else:
                moments = self.moments.reshape(math.isqrt(self.moments.size), -1)
                pieces = np.array_split(gradient, 1 + len(gradient) * len(moments) // _CELLS_AT_ONCE)
                squares = np.concatenate([_squared_shares(moments, self.axes.T @ piece.T) for piece in pieces])
            return np.where(squares > 1 / self.most, np.maximum(1 / squares, 1.0), self.most)


def _squared_shares(moments: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    first, second = _pairs(len(contrasts))
    contrasts = contrasts / np.sqrt(np.einsum("kq,kq->q", contrasts, contrasts))
    products = contrasts[first] * contrasts[second]
    return np.einsum("mq,mq->q", moments @ products, products)


@functools.cache
def _pairs(size: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(size)
    return first, second
