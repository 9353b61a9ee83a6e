"""Special functions that stay accurate at the extremes and that XLA can vectorise.

XLA's float64 `log` and `lgamma` run one element at a time on a CPU, and hold back whatever is fused
with them. The versions here use arithmetic alone. They need float64.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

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
    return jnp.where(x > 0, jnp.where(x < math.inf, value, x), jnp.where(x == 0, -math.inf, math.nan))


@jax.custom_jvp
def log(x: Array) -> Array:
    return _log(x, x - 1)


@jax.custom_jvp
def log1p(x: Array) -> Array:
    return _log(1 + x, x)


log.defjvps(lambda tangent, _, x: tangent * (1 / x))
log1p.defjvps(lambda tangent, _, x: tangent * (1 / (1 + x)))


@jax.custom_jvp
def shares(logit: Array) -> tuple[Array, Array]:
    """`sigmoid(logit)` and its complement, each with full relative accuracy."""
    odds = jnp.exp(-jnp.abs(logit))
    larger = 1 / (1 + odds)
    return jnp.where(logit > 0, larger, odds * larger), jnp.where(logit > 0, odds * larger, larger)


@shares.defjvp
def _shares_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], ...]:
    share, rest = shares(*primals)
    change = share * rest * tangents[0]
    return (share, rest), (change, -change)


@jax.custom_jvp
def log_shares(logit: Array) -> tuple[Array, Array]:
    """The logarithms of `shares(logit)`."""
    log_total = log1p(jnp.exp(-jnp.abs(logit)))
    return jnp.minimum(logit, 0) - log_total, jnp.minimum(-logit, 0) - log_total


@log_shares.defjvp
def _log_shares_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], ...]:
    share, rest = shares(*primals)
    return log_shares(*primals), (rest * tangents[0], -share * tangents[0])


@jax.custom_jvp
def logaddexp(a: Array, b: Array) -> Array:
    return jnp.maximum(a, b) + log1p(jnp.exp(-jnp.abs(a - b)))


logaddexp.defjvps(
    lambda tangent, _, a, b: shares(a - b)[0] * tangent, lambda tangent, _, a, b: shares(a - b)[1] * tangent
)


def _stirling_series(x: Array) -> Array:
    inverse = 1 / (x + _SHIFT)
    return inverse * _polynomial(_STIRLING, inverse * inverse)


def _shift_product(x: Array) -> Array:
    """(x + 1)(x + 2) ... (x + 5)."""
    middle = x + 3
    return middle * (middle * middle - 1) * (middle * middle - 4)


def _digamma_remainder(x: Array) -> Array:
    """digamma(x + 1) - log(x + 6)."""
    inverse, square = 1 / (x + _SHIFT), (x + 3) ** 2
    series = _polynomial([(2 * k + 1) * c for k, c in enumerate(_STIRLING)], inverse * inverse)
    return -inverse * (0.5 + inverse * series) - ((5 * square - 15) * square + 4) / _shift_product(x)


def log_factorial(k: Array) -> Array:
    shifted = k + _SHIFT
    small_terms = _HALF_LOG_TWO_PI + _stirling_series(k) - log(_shift_product(k)) - shifted
    return jnp.where(k > 1, (shifted - 0.5) * log(shifted) + small_terms, 0.0)


@jax.custom_jvp
def log_multichoose(log_size: Array, k: Array) -> Array:
    """log of Gamma(size + k) / (Gamma(size) k!), differentiable in `log_size`.

    The three log-gammas are cancelled by hand, so no term is much larger than the result.
    """
    size = jnp.exp(log_size)
    total, a, b = size + k, size + _SHIFT, k + _SHIFT
    powers = (a - 0.5) * log1p(k / a) + (b - 0.5) * log1p(size / b) - (_SHIFT - 0.5) * log(total + _SHIFT)
    products = _shift_product(size) / _shift_product(total) * _shift_product(k) / total
    series = _stirling_series(total) - _stirling_series(size) - _stirling_series(k)
    value = powers + log_size + log(products) + series + (_SHIFT - _HALF_LOG_TWO_PI)
    return jnp.where(k > 0, value, 0.0)


def _multichoose_slope(tangent: Array, _: Array, log_size: Array, k: Array) -> Array:
    size = jnp.exp(log_size)
    digammas = log1p(k / (size + _SHIFT)) + _digamma_remainder(size + k) - _digamma_remainder(size)
    return tangent * jnp.where(k > 0, size * digammas + k / (size + jnp.maximum(k, 1)), 0.0)


log_multichoose.defjvps(_multichoose_slope, None)


def log_no_success(alpha: Array, beta: Array, trials: Array) -> Array:
    """log of Beta(alpha, beta + trials) / Beta(alpha, beta), with full relative accuracy as it nears 0."""
    product = alpha * trials
    growth = jnp.zeros_like(product)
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


def _stirling_change(x: Array, step: Array) -> Array:
    """Stirling's series at `x + step` less that at `x`, by divided differences."""
    u, v = 1 / x, 1 / (x + step)
    value, difference = _STIRLING[-1] + 0 * u, 0 * u
    for coefficient in reversed(_STIRLING[:-1]):
        value, difference = value * (u * u) + coefficient, difference * (v * v) + value
    return -step * u * v * (value + v * (u + v) * difference)
