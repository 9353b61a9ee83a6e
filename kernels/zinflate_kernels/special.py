"""Special functions that stay accurate at the extremes and that XLA can vectorise.

XLA's float64 `log` and `lgamma` run one element at a time on a CPU, and hold back whatever is fused
with them. The versions here use arithmetic alone. They need float64, and take arrays or `Taylor`s.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from zinflate_kernels.taylor import computed_once, elementwise, value_of, where

_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_MANTISSA_MASK = 2**52 - 1
_ATANH_SERIES = [2 / (2 * k + 1) for k in range(10)]

# Stirling's series is right to 1e-12 from 6 on, so arguments are raised by 6 first.
_SHIFT = 6
_STIRLING = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360]
_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


@jax.jit
def _log(x: Array, x_minus_one: Array) -> Array:
    """Split `x` into a power of two and a factor near 1, whose logarithm is 2 atanh((f - 1) / (f + 1))."""
    bits = lax.bitcast_convert_type(x, jnp.int64) - _SQRT_HALF_BITS
    exponent = bits >> 52
    factor = lax.bitcast_convert_type((bits & _MANTISSA_MASK) + _SQRT_HALF_BITS, jnp.float64)
    excess = jnp.where(exponent == 0, x_minus_one, factor - 1)
    ratio = excess / (excess + 2)
    value = exponent.astype(jnp.int32) * math.log(2) + ratio * _polynomial(_ATANH_SERIES, ratio * ratio)
    edge = jnp.where(x == 0, -math.inf, jnp.where(x > 0, x, math.nan))
    return computed_once(jnp.where((x > 0) & (x < math.inf), value, edge))


def _log_derivatives(x: Array) -> tuple[Array, Array]:
    inverse = 1 / x
    return inverse, -inverse * inverse


@elementwise(lambda x, _: _log_derivatives(x))
def log(x: Array) -> Array:
    return _log(x, x - 1)


@elementwise(lambda x, _: _log_derivatives(1 + x))
def log1p(x: Array) -> Array:
    return _log(1 + x, x)


@elementwise(lambda _, value: (value, value))
def exp(x: Array) -> Array:
    return jnp.exp(x)


@elementwise(lambda _, value: (value + 1, value + 1))
def expm1(x: Array) -> Array:
    return jnp.expm1(x)


def _shares_derivatives(_: Array, value: tuple[Array, Array]) -> Any:
    share, rest = value
    slope = share * rest
    return (slope, -slope), (slope * (rest - share), slope * (share - rest))


@elementwise(_shares_derivatives)
def shares(logit: Array) -> tuple[Array, Array]:
    """`sigmoid(logit)` and its complement, each with full relative accuracy."""
    odds = jnp.exp(-jnp.abs(logit))
    larger = 1 / (1 + odds)
    return jnp.where(logit > 0, larger, odds * larger), jnp.where(logit > 0, odds * larger, larger)


def _log_shares_derivatives(logit: Array, _: Any) -> Any:
    share, rest = shares(logit)
    return (rest, -share), (-share * rest, -share * rest)


@elementwise(_log_shares_derivatives)
def log_shares(logit: Array) -> tuple[Array, Array]:
    """The logarithms of `shares(logit)`."""
    log_total = log1p(jnp.exp(-jnp.abs(logit)))
    return jnp.minimum(logit, 0) - log_total, jnp.minimum(-logit, 0) - log_total


def logaddexp(a: Any, b: Any) -> Any:
    first_larger = value_of(a) > value_of(b)
    larger, smaller = where(first_larger, a, b), where(first_larger, b, a)
    return larger + log1p(exp(smaller - larger))


def _stirling_series(x: Array) -> Array:
    inverse = 1 / (x + _SHIFT)
    return inverse * _polynomial(_STIRLING, inverse * inverse)


def _shift_product(x: Array) -> Array:
    """(x + 1)(x + 2) ... (x + 5)."""
    middle = x + 3
    return middle * (middle * middle - 1) * (middle * middle - 4)


def _polygamma_remainders(x: Array) -> tuple[Array, Array]:
    """digamma(x + 1) - log(x + 6), and its derivative."""
    inverse, middle = 1 / (x + _SHIFT), x + 3
    square, scale = middle * middle, 1 / _shift_product(x)
    once = _polynomial([(2 * k + 1) * c for k, c in enumerate(_STIRLING)], inverse * inverse)
    twice = _polynomial([(2 * k + 1) * (2 * k + 2) * c for k, c in enumerate(_STIRLING)], inverse * inverse)
    reciprocals = ((5 * square - 15) * square + 4) * scale
    squares = reciprocals * reciprocals - (20 * square - 30) * middle * scale
    return -inverse * (0.5 + inverse * once) - reciprocals, inverse * inverse * (0.5 + inverse * twice) + squares


def log_factorial(k: Array) -> Array:
    shifted = k + _SHIFT
    small_terms = _HALF_LOG_TWO_PI + _stirling_series(k) - log(_shift_product(k)) - shifted
    return jnp.where(k > 1, (shifted - 0.5) * log(shifted) + small_terms, 0.0)


def _multichoose_derivatives(log_size: Array, _: Array, k: Array) -> tuple[Array, Array]:
    size = jnp.exp(log_size)
    (top, top_slope), (bottom, bottom_slope) = _polygamma_remainders(size + k), _polygamma_remainders(size)
    ratio, inverse = k * (1 / (size + _SHIFT)), 1 / (size + jnp.maximum(k, 1))
    digammas = computed_once(size * (log1p(ratio) + top - bottom))
    trigammas = size * (top_slope - bottom_slope - ratio * (1 / (size + k + _SHIFT))) - k * inverse * inverse
    return digammas + k * inverse, computed_once(digammas + size * trigammas)


@elementwise(_multichoose_derivatives)
def log_multichoose(log_size: Array, k: Array) -> Array:
    """log of Gamma(size + k) / (Gamma(size) k!), differentiable in `log_size`.

    The three log-gammas are cancelled by hand, so no term is much larger than the result.
    """
    size = jnp.exp(log_size)
    total, a, b = size + k, size + _SHIFT, k + _SHIFT
    powers = (a - 0.5) * log1p(k * (1 / a)) + (b - 0.5) * log1p(size / b) - (_SHIFT - 0.5) * log(total + _SHIFT)
    products = _shift_product(size) / _shift_product(total) * _shift_product(k) / total
    series = _stirling_series(total) - _stirling_series(size) - _stirling_series(k)
    value = powers + log_size + log(products) + series + (_SHIFT - _HALF_LOG_TWO_PI)
    return computed_once(jnp.where(k > 0, value, 0.0))


def log_no_success(alpha: Any, beta: Any, trials: Array) -> Any:
    """log of Beta(alpha, beta + trials) / Beta(alpha, beta), with full relative accuracy as it nears 0."""
    product = alpha * trials
    growth: Any = 0.0
    for step in range(_SHIFT):
        factor = product / ((beta + step) * (beta + alpha + trials + step))
        growth = growth + factor + growth * factor
    b = beta + _SHIFT
    powers = (
        alpha * log1p(trials / (b + alpha))
        + trials * log1p(alpha / (b + trials))
        - (b - 0.5) * log1p(product / (b * (b + alpha + trials)))
    )
    return _stirling_change(b, alpha) - _stirling_change(b + trials, alpha) - powers - log1p(growth)


def _stirling_change(x: Any, step: Any) -> Any:
    """Stirling's series at `x + step` less that at `x`, by divided differences."""
    u, v = 1 / x, 1 / (x + step)
    u_squared, v_squared = u * u, v * v
    value: Any = _STIRLING[-1]
    difference: Any = 0.0
    for coefficient in reversed(_STIRLING[:-1]):
        value, difference = value * u_squared + coefficient, difference * v_squared + value
    return -step * u * v * (value + v * (u + v) * difference)
