"""Intervals and p-values from Student's t, which is the normal at infinite degrees of freedom."""

import numpy as np
from scipy.special import stdtr, stdtrit

from zinflate.levels import Z_95

_KNOTS = 512


def critical_values(df: np.ndarray) -> np.ndarray:
    """How many standard errors a 95% interval reaches to each side."""
    df = np.asarray(df, float)
    if df.size <= _KNOTS:
        return np.where(np.isinf(df), Z_95, stdtrit(df, 0.975))
    # The quantile is slow to compute, and nearly linear in 1 / df.
    inverse = 1 / df
    low, high = np.fmin.reduce(inverse, None), np.fmax.reduce(inverse, None)
    knots = np.linspace(low, high, _KNOTS if high > low else 1)
    with np.errstate(divide="ignore"):
        return np.interp(inverse, knots, critical_values(1 / knots))


def p_values(estimate: np.ndarray, se: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Two-sided, against 0."""
    with np.errstate(all="ignore"):
        return 2 * stdtr(df, -np.abs(estimate / se))
