"""The parameters and their uncertainty, and intervals for anything computed from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from zinflate.inference.covariance import Covariance
from zinflate.inference.student import critical_values, p_values
from zinflate.storage import stored

# A quantity is undetermined if this share of its gradient lies along flat axes.
_FLAT_SHARE = 1e-3

# `(parameters, with_gradient) -> (values (k,), gradient (k, parameters) or None)`
Statistic = Callable[[np.ndarray, bool], tuple[np.ndarray, np.ndarray | None]]
# Turns a statistic's values, along the first axis, into others. It must accept complex numbers.
Combine = Callable[[np.ndarray], np.ndarray]


class Link(NamedTuple):
    """The scale on which an interval is symmetric."""

    forward: Callable[[np.ndarray], np.ndarray]
    backward: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]


IDENTITY = Link(np.positive, np.positive, np.ones_like)
LOG = Link(np.log, np.exp, np.reciprocal)
ATANH = Link(np.arctanh, np.tanh, lambda x: 1 / (1 - x * x))


def share_link(total: np.ndarray | float = 1.0) -> Link:
    return Link(lambda x: logit(x / total), lambda x: total * expit(x), lambda x: total / (x * (total - x)))


class Inference(NamedTuple):
    """95% intervals. What the data do not determine has no error and no limits.

    `df` are the degrees of freedom of Student's t: infinite for a normal interval, and NaN for a posterior.
    """

    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    df: np.ndarray

    @property
    def p(self) -> np.ndarray:
        """Two-sided Wald tests against 0. A posterior has none."""
        return p_values(self.estimate, self.se, self.df)


@stored("regression.estimates")
@dataclass(frozen=True, eq=False)
class Estimates:
    """The parameters that `Terms` describes, with the model's covariance `axes @ diag(sds**2) @ axes.T`.

    An axis along which the likelihood is flat has an infinite SD. `robust` is the root of the plain sandwich
    along the same axes. `covariance` is by the jackknife or the sandwich, and gives the intervals unless they are
    `by_model`. A Bayesian fit also has `draws` (draws, parameters).
    `aliased` marks the coefficients left out, which are 0, and `aliases` says how their columns follow from the
    others (see `aliasing.py`). `singular` names the blocks of effects, by
    grouping and block, whose covariance is on its boundary.
    """

    values: np.ndarray
    axes: np.ndarray
    sds: np.ndarray
    aliased: np.ndarray
    singular: tuple[tuple[str, str], ...] = ()
    robust: np.ndarray | None = None
    draws: np.ndarray | None = None
    covariance: Covariance | None = None
    by_model: bool = True
    aliases: np.ndarray | None = None

    @property
    def model_root(self) -> np.ndarray:
        """Of the model's covariance, without its flat axes."""
        finite = np.isfinite(self.sds)
        return self.axes[:, finite] * self.sds[finite]

    @property
    def used(self) -> Covariance:
        """The covariance that gives the intervals."""
        return Covariance.modelled(self.model_root) if self.by_model or not self.covariance else self.covariance

    def errors(self, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standard errors and degrees of freedom of quantities with these gradients (k, parameters)."""
        se, df = self.used.errors(gradient)
        unknown = self.undetermined(gradient)
        return np.where(unknown, np.nan, se), np.where(unknown, np.nan, df)

    def model_errors(self, gradient: np.ndarray) -> np.ndarray:
        return np.where(self.undetermined(gradient), np.nan, np.linalg.norm(gradient @ self.model_root, axis=1))

    def sandwich_errors(self, gradient: np.ndarray) -> np.ndarray:
        if self.robust is None:
            return np.full(len(gradient), np.nan)
        return np.where(self.undetermined(gradient), np.nan, np.linalg.norm(gradient @ self.axes @ self.robust, axis=1))

    def undetermined(self, gradient: np.ndarray) -> np.ndarray:
        """Which quantities move along an axis on which the likelihood is flat."""
        if not (flat := np.isinf(self.sds)).any():
            return np.zeros(len(gradient), bool)
        along = gradient @ self.axes
        return np.linalg.norm(along[:, flat], axis=1) > _FLAT_SHARE * np.linalg.norm(along, axis=1)

    def determined(self, estimate: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """NaN where a step along a flat axis would change it. A mean that has reached 0 there stays."""
        drift = np.linalg.norm(gradient @ self.axes[:, np.isinf(self.sds)], axis=1)
        return np.where(drift > _FLAT_SHARE * np.maximum(np.abs(estimate), 0.01), np.nan, estimate)

    def infer(
        self,
        statistic: Statistic,
        combine: Combine | None = None,
        link: Link = IDENTITY,
        most_draws: int | None = None,
        always: bool = False,
    ) -> Inference:
        """From the posterior draws if there are any, else by the delta method.

        An estimate that depends on where the search stopped is NaN, unless it is `always` wanted.
        """
        if self.draws is not None:
            draws = self.draws[:: -(-len(self.draws) // (most_draws or len(self.draws)))]
            values = np.column_stack([statistic(draw, False)[0] for draw in draws])
            return summarise_draws(combine(values) if combine else values)
        estimate, gradient = statistic(self.values, True)
        assert gradient is not None
        if combine:
            # A complex step differentiates exactly.
            with np.errstate(all="ignore"):
                stepped = combine(estimate[:, None] + 1e-30j * np.eye(len(estimate)))
                estimate, gradient = combine(estimate[:, None])[:, 0], stepped.imag * 1e30 @ gradient
        estimate = estimate if always else self.determined(estimate, gradient)
        return wald_interval(estimate, *self.errors(gradient), link)

    def infer_from_parameters(self, combine: Combine) -> Inference:
        return self.infer(
            lambda values, slopes: (values, np.eye(len(values)) if slopes else None), combine, always=True
        )


def summarise_draws(values: np.ndarray) -> Inference:
    lower, upper = np.quantile(values, [0.025, 0.975], axis=1)
    return Inference(values.mean(axis=1), values.std(axis=1, ddof=1), lower, upper, np.full(len(values), np.nan))


def wald_interval(estimate: np.ndarray, se: np.ndarray, df: np.ndarray, link: Link = IDENTITY) -> Inference:
    with np.errstate(all="ignore"):
        centre, reach = link.forward(estimate), critical_values(df) * se * link.slope(estimate)
        lower, upper = (np.where(se == 0, estimate, link.backward(centre + sign * reach)) for sign in (-1, 1))
    return Inference(estimate, se, lower, upper, df)
