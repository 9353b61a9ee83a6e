"""The parameters and their uncertainty, and intervals for anything computed from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from zinflate.levels import Z_95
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
    """95% intervals. What the data do not determine has NaN for everything but its estimate."""

    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@stored("regression.estimates")
@dataclass(frozen=True, eq=False)
class Estimates:
    """The parameters that `Terms` describes, with covariance `axes @ diag(sds**2) @ axes.T`.

    An axis along which the likelihood is flat has an infinite SD. `robust` is the root of the sandwich
    covariance along the same axes. A Bayesian fit also has `draws` (draws, parameters).
    `aliased` marks the coefficients left out, which are 0; `singular` names the blocks of effects, by
    grouping and block, whose covariance is on its boundary.
    """

    values: np.ndarray
    axes: np.ndarray
    sds: np.ndarray
    aliased: np.ndarray
    singular: tuple[tuple[str, str], ...] = ()
    robust: np.ndarray | None = None
    draws: np.ndarray | None = None

    def errors(self, gradient: np.ndarray, robust: bool = False) -> np.ndarray:
        """The standard errors of quantities with these gradients (k, parameters)."""
        along, flat = gradient @ self.axes, np.isinf(self.sds)
        if robust and self.robust is None:
            return np.full(len(along), np.nan)
        scaled = along @ self.robust if robust and self.robust is not None else along * np.where(flat, 0, self.sds)
        errors = np.sqrt(np.einsum("ij,ij->i", scaled, scaled))
        if flat.any():
            errors[np.linalg.norm(along[:, flat], axis=1) > _FLAT_SHARE * np.linalg.norm(along, axis=1)] = np.nan
        return errors

    def infer(
        self,
        statistic: Statistic,
        combine: Combine | None = None,
        link: Link = IDENTITY,
        most_draws: int | None = None,
    ) -> Inference:
        """From the posterior draws if there are any, else by the delta method."""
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
        return normal_interval(estimate, self.errors(gradient), link)

    def infer_from_parameters(self, combine: Combine) -> Inference:
        return self.infer(lambda values, slopes: (values, np.eye(len(values)) if slopes else None), combine)


def summarise_draws(values: np.ndarray) -> Inference:
    return Inference(values.mean(axis=1), values.std(axis=1, ddof=1), *np.quantile(values, [0.025, 0.975], axis=1))


def normal_interval(estimate: np.ndarray, se: np.ndarray, link: Link = IDENTITY) -> Inference:
    with np.errstate(all="ignore"):
        centre, reach = link.forward(estimate), Z_95 * se * link.slope(estimate)
        lower, upper = (np.where(se == 0, estimate, link.backward(centre + sign * reach)) for sign in (-1, 1))
    return Inference(estimate, se, lower, upper)
