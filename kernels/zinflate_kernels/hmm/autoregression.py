"""Count regressions with a normal error in the linear predictor, independent or autoregressive.

The error is summed out on an even grid, where the trapezoid rule converges faster than any power.
"""

import math
from collections.abc import Callable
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
    In second order an error moves only among the `band` points around it, of the grid's `points`.
    """

    distribution: Distribution
    order: int
    widths: tuple[int, int]
    points: int
    band: int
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
        return (filtering(self.band, jnp.exp(emission - peak[:, None]), parts["correlation"]) + peak.sum(0))[None]

    @property
    def cell_width(self) -> int:
        return self.points // 8 if self.order == 2 else 1

    @property
    def work(self) -> int:
        """The filter's products for one count."""
        return self.points * (self.band**2 if self.order == 2 else self.points**self.order)


def band_for(points: int, correlation: float, sds: float) -> int:
    """The band that holds moves of `sds` standard deviations, where successive errors have this correlation."""
    half = sds * math.sqrt(2 * (1 - correlation)) * (points - 1) / (2 * REACH)
    return min(points, 4 * math.ceil(half / 2) + 1)


def _grid(points: int) -> np.ndarray:
    return np.linspace(-REACH, REACH, points)


def _normal_weights(grid: np.ndarray, mean: Array | float, variance: Array | float) -> Array:
    return jax.nn.softmax(-((grid - jnp.expand_dims(mean, -1)) ** 2) / (2 * variance), -1)


def _filter(band: int, emission: Array, correlation: Array) -> Array:
    """The log-likelihood (N,) from `emission` (T, points, N) and the partial autocorrelations (order,)."""
    grid = _grid(emission.shape[1])
    stationary = _normal_weights(grid, 0.0, 1.0)
    if not len(correlation):
        return log(jnp.einsum("tkn,k->tn", emission, stationary)).sum(0)
    advance: Callable[[Array], Array]
    if len(correlation) == 1:
        move = _normal_weights(grid, correlation[0] * grid, 1 - correlation[0] ** 2)
        history, advance = stationary, partial(jnp.matmul, move.T)
    else:
        history, advance = _pairs(grid, band, stationary, *correlation)
        emission = emission[:, :, None]

    def step(before: Array, emitted: Array) -> tuple[Array, Array]:
        joint = advance(before) * emitted
        scale = joint.sum(tuple(range(len(correlation))))
        return joint / scale, scale

    start = jnp.broadcast_to(history[..., None], (*history.shape, emission.shape[-1]))
    return log(lax.scan(step, start, emission)[1]).sum(0)


def _pairs(
    grid: np.ndarray, band: int, stationary: Array, first: Array, second: Array
) -> tuple[Array, Callable[[Array], Array]]:
    """The stationary law (points, band) of an error and the one before, and what moves such laws on by a time."""
    points = np.arange(len(grid))[:, None]
    near = (points - band // 2).clip(0, len(grid) - band) + np.arange(band)
    history = stationary[:, None] * _normal_weights(grid[near], first * grid, 1 - first**2)
    mean = second * grid[near] + first * (1 - second) * grid[:, None]
    move = _normal_weights(grid[near][:, None], mean, (1 - first**2) * (1 - second**2))
    # Where each point lies in the bands of its own neighbours.
    place = points - near[near, 0]
    mutual = (place >= 0) & (place < band)

    def advance(before: Array) -> Array:
        moved = (move.mT @ before).reshape(near.size, -1)
        return moved[near * band + place * mutual] * mutual[..., None]

    return history, advance


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _filter_each(band: int, emission: Array, correlations: Array) -> Array:
    """`_filter` where each subject has its own copy (order, N) of the same correlations.

    One transition matrix serves them all, and each copy still gets its subject's derivative.
    """
    return _filter(band, emission, correlations[:, 0])


@_filter_each.defjvp
def _filter_each_jvp(band: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    emission, correlation = primals[0], primals[1][:, 0]
    value, change = jax.jvp(lambda emission: _filter(band, emission, correlation), (emission,), (tangents[0],))
    slopes = jax.jacfwd(partial(_filter, band, emission))(correlation)
    return value, change + (slopes.T * tangents[1]).sum(0)
