"""Make a design's columns orthonormal, so that fitting does not depend on their units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

# A column is aliased if this little of it is left beside the earlier ones. A year's cube keeps 1e-8.
_ALIASED = 1e-11
_CHUNK = 8192


@dataclass(frozen=True)
class Whitening:
    """`columns` (kept, rows) are uncorrelated, with mean square 1.

    Coefficients c of them are the coefficients `transform @ c` of the original columns, where an
    `aliased` column's is 0.
    """

    columns: np.ndarray
    transform: np.ndarray
    aliased: np.ndarray


def whiten(matrix: np.ndarray) -> Whitening:
    """Whiten `matrix` (columns, rows). Of columns that depend on each other, the last is left out."""
    size, rows = matrix.shape
    triangle: Any = np.zeros((size, size))
    for start in range(0, rows, _CHUNK):
        triangle = np.linalg.qr(np.vstack([triangle, matrix[:, start : start + _CHUNK].T]), mode="r")
    least = _ALIASED * np.abs(triangle).max(axis=0, initial=0)
    kept = np.flatnonzero(least > 0)
    while True:
        reduced = np.linalg.qr(triangle[:, kept], mode="r") if len(kept) < size else triangle
        dependent = np.abs(np.diag(reduced)) <= least[kept]
        if not dependent.any():
            break
        kept = np.delete(kept, dependent.argmax())
    transform, aliased = np.zeros((size, len(kept))), np.ones(size, bool)
    transform[kept] = np.linalg.inv(reduced) * np.sign(np.diag(reduced)) * np.sqrt(rows)
    aliased[kept] = False
    return Whitening(transform.T @ matrix, transform, aliased)
