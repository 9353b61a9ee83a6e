"""Likelihood ratios that hold when the units depart from the model (Rao and Scott 1984)."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from zinflate.inference.covariance import Covariance


class Scale(NamedTuple):
    """Twice the log ratio is about `effect` times the number of constraints times F(`df`, `denominator_df`).

    `effect` is the mean design effect: the variance of the constrained quantities over the model's.
    """

    effect: float
    df: float
    denominator_df: float

    @classmethod
    def of(cls, constraints: np.ndarray, model_axes: np.ndarray, covariance: Covariance) -> Scale:
        """The null model sets `constraints @ parameters` to a constant. The rest is of the larger model, whose
        own covariance is `model_axes @ model_axes.T`. Constraints on flat directions alone count for nothing."""
        along = constraints @ model_axes
        lengths = np.linalg.norm(along, axis=1, keepdims=True)
        constraints, along = (x[lengths[:, 0] > 0] / lengths[lengths[:, 0] > 0] for x in (constraints, along))
        if not len(along):
            return cls(1.0, float(len(lengths)), np.inf)
        left, sizes, _ = np.linalg.svd(along, full_matrices=False)
        kept = sizes > 1e-8 * sizes[0]
        standard = (left[:, kept] / sizes[kept]).T @ constraints
        spread = standard @ covariance.root
        effects, directions = np.linalg.eigh(spread @ spread.T)
        freedoms = covariance.errors(directions.T @ standard)[1]
        with np.errstate(divide="ignore"):
            freedom = effects.sum() / (effects / freedoms).sum()
        df = effects.sum() ** 2 / (effects**2).sum() * len(lengths) / len(effects)
        return cls(float(effects.mean()), float(df), float(freedom * df))

    def p_value(self, statistic: float, constraints: int) -> float:
        ratio = max(statistic, 0.0) / self.effect / constraints
        if np.isinf(self.denominator_df):
            return float(chdtrc(self.df, ratio * self.df))
        return float(fdtrc(self.df, self.denominator_df, ratio))
