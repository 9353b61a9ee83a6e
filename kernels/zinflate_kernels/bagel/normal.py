"""A standard normal confined to an interval: its mass, moments and quantiles, accurate far into the tails.

XLA's own `erfc` and its inverse do not vectorise on a CPU and underflow, so both are polynomials here.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import erfcx, ndtri_exp

from zinflate_kernels.special import log

# Stands for an infinite bound, so that no gradient meets infinity times zero.
FAR = 1e6


def _interpolant(function: Callable, low: float, high: float, degree: int) -> Callable[[Array], Array]:
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    powers = np.polynomial.chebyshev.cheb2poly(series.coef).tolist()

    def evaluate(x: Array) -> Array:
        x = (x - (high + low) / 2) * (2 / (high - low))
        # Estrin's scheme: its products do not wait for each other as Horner's do.
        terms = powers
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            terms = [even + odd * x for even, odd in pairs] + terms[len(terms) // 2 * 2 :]
            x = x * x
        return terms[0]

    return evaluate


_TAIL = _interpolant(lambda t: erfcx((1 / t - 4) / math.sqrt(2)) / (2 * t), 0, 0.25, 19)
_DEPTH = _interpolant(lambda t: -ndtri_exp(-0.5 / t**4) * t**2, 0.02, 0.93, 24)


def _scaled_tail(x: Array) -> Array:
    """P(Z > x) exp(x^2 / 2) for x >= 0."""
    t = 1 / (x + 4)
    return t * _TAIL(t)


def _depth(log_tail: Array) -> Array:
    """The x >= 0 with log P(Z > x) = `log_tail`."""
    root = jnp.sqrt(-2 * log_tail)
    return root * _DEPTH(jax.lax.rsqrt(root))


def quantile(share: Array) -> Array:
    """Turns uniform draws into standard normal ones."""
    return jnp.sign(share - 0.5) * _depth(log(jnp.minimum(share, 1 - share) + 2.0**-54))


class Interval(NamedTuple):
    """An interval reflected, if need be, to lie mostly left of zero. Masses are over exp(-`shift`)."""

    sign: Array
    far: Array
    near: Array
    shift: Array
    far_density: Array
    near_density: Array
    below: Array
    mass: Array

    @property
    def log_mass(self) -> Array:
        return log(self.mass) - self.shift

    @property
    def slopes(self) -> tuple[Array, Array]:
        """The derivatives of `log_mass` by the lower and the upper bound."""
        far, near = self.far_density / self.mass, self.near_density / self.mass
        return -jnp.where(self.sign > 0, far, near), jnp.where(self.sign > 0, near, far)

    @property
    def mean(self) -> Array:
        """Also the derivative of `log_mass` by the normal's own mean."""
        return self.sign * (self.far_density - self.near_density) / self.mass

    @property
    def information(self) -> Array:
        """One less the variance, which is minus the second derivative."""
        ends = (self.near * self.near_density - self.far * self.far_density) / self.mass
        return jnp.clip(self.mean**2 + ends, 0, 1)

    def quantile(self, share: Array) -> Array:
        left = self.below + jnp.where(self.sign > 0, share, 1 - share) * self.mass
        is_left = (left < 0.5) | (self.near < 0)
        depth = _depth(log(jnp.maximum(jnp.where(is_left, left, 1 - left), 1e-300)) - self.shift)
        return self.sign * jnp.clip(jnp.where(is_left, -depth, depth), self.far, self.near)

    def share(self, value: Array) -> Array:
        """The inverse of `quantile`."""
        value = self.sign * value
        tail = _scaled_tail(jnp.abs(value)) * jnp.exp(self.shift - value**2 / 2)
        left = (jnp.where(value < 0, tail, 1 - tail) - self.below) / self.mass
        return jnp.clip(jnp.where(self.sign > 0, left, 1 - left), 1e-15, 1 - 1e-15)


@jax.jit
def interval(lower: Array, upper: Array) -> Interval:
    far, near = jnp.minimum(lower, -upper), jnp.minimum(upper, -lower)
    shift = jnp.minimum(near, 0) ** 2 / 2
    far_height, near_height = jnp.exp(shift - far**2 / 2), jnp.exp(shift - near**2 / 2)
    below, beyond = _scaled_tail(-far) * far_height, _scaled_tail(jnp.abs(near)) * near_height
    mass = jnp.where(near < 0, beyond, 1 - beyond) - below
    sign, peak = jnp.where(lower + upper > 0, -1.0, 1.0), 1 / math.sqrt(2 * math.pi)
    return Interval(sign, far, near, shift, peak * far_height, peak * near_height, below, mass)


@jax.custom_jvp
def log_mass(lower: Array, upper: Array) -> Array:
    """log P(lower < Z < upper), differentiable."""
    return interval(lower, upper).log_mass


@log_mass.defjvp
def _log_mass_jvp(bounds: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    cell = interval(*bounds)
    by_lower, by_upper = cell.slopes
    return cell.log_mass, by_lower * tangents[0] + by_upper * tangents[1]
