"""The columns through which a drug's effect changes with time."""

import numpy as np
from scipy.interpolate import BSpline

SPLINE_BASES = 10
TIME_EFFECTS = {"spline": SPLINE_BASES - 1, "linear": 1, "none": 0}  # and how many columns each has


def _b_splines(position: np.ndarray) -> np.ndarray:
    knots = np.arange(-3, SPLINE_BASES + 1) / (SPLINE_BASES - 3)
    return BSpline.design_matrix(position, knots, 3).toarray()


def learn_basis(position: np.ndarray, time_effect: str) -> np.ndarray:
    """The matrix that `basis` needs, for times from 0 to 1.

    The first column is standardised time. The rest are the directions of a cubic P-spline that its
    second-difference penalty reaches, scaled so that independent coefficients have that penalty's prior,
    and freed of what a straight line explains.
    """
    if time_effect == "none":
        return np.zeros((SPLINE_BASES, 0))
    splines = _b_splines(position)
    # Coefficients that rise evenly give a straight line, and equal ones a constant.
    line = np.arange(SPLINE_BASES) - (splines @ np.arange(SPLINE_BASES)).mean()
    line /= (splines @ line).std()
    _, roots, directions = np.linalg.svd(np.diff(np.eye(SPLINE_BASES), 2, axis=0), full_matrices=False)
    bends = directions.T / roots * np.sign(directions[:, 0])
    straight = np.column_stack([np.ones(SPLINE_BASES), line])
    bends -= straight @ np.linalg.lstsq(splines @ straight, splines @ bends)[0]
    size = np.sqrt(np.mean(np.sum((splines @ bends) ** 2, axis=1)))
    # Two distinct times leave nothing beyond the line.
    bends = bends / size if size > 1e-8 else np.zeros_like(bends)
    return np.column_stack([line, bends])[:, : TIME_EFFECTS[time_effect]]


def basis(position: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """(visits, columns). Outside the times seen, an effect stays at its value at the nearer end."""
    return _b_splines(np.clip(position, 0, 1)) @ matrix
