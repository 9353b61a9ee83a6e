"""Widen a posterior to the spread that the jackknife finds (Müller 2013)."""

import numpy as np

from zinflate.inference.covariance import Covariance
from zinflate.inference.student import critical_values
from zinflate.levels import Z_95


def widened(draws: np.ndarray, covariance: Covariance) -> np.ndarray:
    """`draws` (..., parameters), stretched about their mean along each direction in which `covariance` is wider.

    The parameters must be free of bounds, and the covariance that at the posterior's mode.
    """
    flat = draws.reshape(-1, draws.shape[-1])
    centre, sds = flat.mean(axis=0), flat.std(axis=0)
    sds = np.where(sds > 0, sds, 1.0)
    sizes, vectors = np.linalg.eigh(np.atleast_2d(np.cov((flat / sds).T)))
    vectors, sizes = vectors[:, sizes > 1e-10 * sizes[-1]], np.sqrt(sizes[sizes > 1e-10 * sizes[-1]])
    standardise, restore = (vectors / sizes).T / sds, sds[:, None] * vectors * sizes
    spread = standardise @ covariance.root
    directions = np.linalg.eigh(spread @ spread.T)[1]
    standardise, restore = directions.T @ standardise, restore @ directions
    ratios, df = covariance.errors(standardise)
    stretch = np.maximum(ratios * critical_values(df) / Z_95, 1.0)
    return draws + ((draws - centre) @ standardise.T * (stretch - 1)) @ restore.T
