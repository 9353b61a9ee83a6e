"""Count regressions with a normal error in the linear predictor, independent or autoregressive.

The error is summed out on an even grid, where the trapezoid rule converges faster than any power.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zinflate_kernels.distributions import Distribution
from zinflate_kernels.hmm.panel import Panel
from zinflate_kernels.hmm.parameters import Group, Model
from zinflate_kernels.special import log

# The grid's half-width in stationary standard deviations.
REACH = 4.8


@dataclass(frozen=True)
class Autoregression(Model):
    """Errors are a stationary series of `order` 0, 1 or 2, given by its partial autocorrelations.

    `widths` counts the mean's and the zero part's columns, without intercepts. Lagged counts are columns.
    """

    distribution: Distribution
    order: int
    widths: tuple[int, int]
    points: int
    subject_effects: bool = False

    @property
    def groups(self) -> dict[str, Group]:
        return {
            "low": Group(()),
            "mean": Group((self.widths[0],)),
            **self.count_groups(1, self.widths[1]),
            "correlation": Group((self.order,), "correlation"),
            "spread": Group((1,), "spread"),
        }

    def logliks(self, values: Array, panel: Panel, scores: Array) -> Array:
        parts = self.split(values)
        sd = parts["spread"][0] * lax.rsqrt((1 - parts["correlation"] ** 2).prod(0))
        level = parts["low"] + sd * _grid(self.points)[:, None, None]
        emission = self.count_logpmf(panel, self.predictors(parts, panel, level))[:, :, 0]
        peak = lax.stop_gradient(emission.max(1))
        filtering = _filter_each if self.order else _filter
        return (filtering(jnp.exp(emission - peak[:, None]), parts["correlation"]) + peak.sum(0))[None]


def _grid(points: int) -> np.ndarray:
    return np.linspace(-REACH, REACH, points)


def _normal_weights(grid: np.ndarray, mean: Array | float, variance: Array | float) -> Array:
    return jax.nn.softmax(-((grid - jnp.expand_dims(mean, -1)) ** 2) / (2 * variance), -1)


def _filter(emission: Array, correlation: Array) -> Array:
    """The log-likelihood (N,) from `emission` (T, points, N) and the partial autocorrelations (order,)."""
    grid = _grid(emission.shape[1])
    stationary = _normal_weights(grid, 0.0, 1.0)
    if not len(correlation):
        return log(jnp.einsum("tkn,k->tn", emission, stationary)).sum(0)
    first = correlation[0]
    move, history, product = _normal_weights(grid, first * grid, 1 - first**2), stationary, "hn,hk->kn"
    if len(correlation) == 2:
        second, history, product = correlation[1], stationary[:, None] * move, "hjn,hjk->jkn"
        mean = second * grid[:, None] + first * (1 - second) * grid
        move = _normal_weights(grid, mean, (1 - first**2) * (1 - second**2))

    def step(before: Array, emitted: Array) -> tuple[Array, Array]:
        joint = jnp.einsum(product, before, move) * emitted
        scale = joint.sum(tuple(range(len(correlation))))
        return joint / scale, scale

    start = jnp.broadcast_to(history[..., None], (*history.shape, emission.shape[2]))
    return log(lax.scan(step, start, emission)[1]).sum(0)


@jax.custom_jvp
def _filter_each(emission: Array, correlations: Array) -> Array:
    """`_filter` where each subject has its own copy (order, N) of the same correlations.

    One transition matrix serves them all, and each copy still gets its subject's derivative.
    """
    return _filter(emission, correlations[:, 0])


@_filter_each.defjvp
def _filter_each_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    emission, correlation = primals[0], primals[1][:, 0]
    value, change = jax.jvp(lambda emission: _filter(emission, correlation), (emission,), (tangents[0],))
    slopes = jax.jacfwd(partial(_filter, emission))(correlation)
    return value, change + (slopes.T * tangents[1]).sum(0)
