"""Numbers that carry their first and second derivatives by a few named predictors.

A density written with these operators and with `special` runs on plain arrays or on `Taylor`s. One pass
then gives every derivative of every row, where nested `jax.jvp` would trace the density once for each
pair of predictors and take several times as long to compile and to run.
"""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def computed_once(x: Array) -> Array:
    """`x`, kept in memory. XLA repeats cheap arithmetic in each of its users, but never a division."""
    return x / jnp.where(jnp.isnan(x), x, 1.0)


@dataclass(frozen=True)
class Taylor:
    """A derivative that is absent is zero. The keys of `second` are pairs in alphabetical order."""

    value: Any
    first: dict[str, Any]
    second: dict[tuple[str, str], Any]

    def __add__(self, other: Any) -> Taylor:
        other = _lifted(other)
        return Taylor(self.value + other.value, _sum(self.first, other.first), _sum(self.second, other.second))

    def __mul__(self, other: Any) -> Taylor:
        other = _lifted(other)
        cross = [
            {_pair(a, b): _times(x, y) * 2 if a == b else _times(x, y)}
            for a, x in self.first.items()
            for b, y in other.first.items()
        ]
        first = _sum(_scaled(self.first, other.value), _scaled(other.first, self.value))
        second = _sum(_scaled(self.second, other.value), _scaled(other.second, self.value), *cross)
        return Taylor(self.value * other.value, first, second)

    def __neg__(self) -> Taylor:
        return self * -1.0

    def __sub__(self, other: Any) -> Taylor:
        return self + -other

    def __rsub__(self, other: Any) -> Taylor:
        return -self + other

    def __truediv__(self, other: Any) -> Taylor:
        return self * (1 / other)

    def __rtruediv__(self, other: Any) -> Taylor:
        inverse = 1 / self.value
        return self.through(inverse, -inverse * inverse, 2 * inverse**3) * other

    __radd__, __rmul__ = __add__, __mul__

    def through(self, value: Array, slope: Array, curvature: Array) -> Taylor:
        """The chain rule, for a function with this value and these derivatives at `self.value`."""
        first = self.first.items()
        bent = {(a, b): _times(_times(curvature, x), y) for a, x in first for b, y in first if a <= b}
        return Taylor(value, _scaled(self.first, slope), _sum(_scaled(self.second, slope), bent))

    def slope(self, name: str) -> Array:
        return self._full(self.first.get(name, 0.0))

    def curvature(self, one: str, other: str) -> Array:
        return self._full(self.second.get(_pair(one, other), 0.0))

    def _full(self, derivative: Any) -> Array:
        return computed_once(jnp.broadcast_to(jnp.asarray(derivative, float), self.value.shape))


def variables(predictors: Mapping[str, Array], names: Iterable[str]) -> dict[str, Any]:
    """`predictors`, with derivatives to be carried by those in `names`."""
    return {**predictors, **{name: Taylor(predictors[name], {name: 1.0}, {}) for name in names}}


def value_of(x: Any) -> Array:
    return x.value if isinstance(x, Taylor) else x


def where(condition: Any, yes: Any, no: Any) -> Any:
    if not isinstance(yes, Taylor) and not isinstance(no, Taylor):
        return jnp.where(condition, yes, no)

    def chosen(a: dict[Any, Any], b: dict[Any, Any]) -> dict[Any, Any]:
        return {key: jnp.where(condition, a.get(key, 0.0), b.get(key, 0.0)) for key in a | b}

    yes, no = _lifted(yes), _lifted(no)
    return Taylor(jnp.where(condition, yes.value, no.value), chosen(yes.first, no.first), chosen(yes.second, no.second))


def elementwise(derivatives: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a function of one variable its first two derivatives, for `Taylor` and for JAX alike.

    `derivatives(x, value, *constants)` returns (slope, curvature), each shaped like the function's value.
    """

    def define(function: Callable[..., Any]) -> Callable[..., Any]:
        smooth = jax.custom_jvp(function)

        @smooth.defjvp
        def _jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
            value = smooth(*primals)
            slope, _ = derivatives(primals[0], value, *primals[1:])
            return value, jax.tree.map(lambda entry: entry * tangents[0], slope)

        @functools.wraps(function)
        def either(x: Any, *constants: Any) -> Any:
            value = smooth(value_of(x), *constants)
            if not isinstance(x, Taylor):
                return value
            return jax.tree.map(x.through, value, *derivatives(x.value, value, *constants))

        return either

    return define


def _lifted(x: Any) -> Taylor:
    return x if isinstance(x, Taylor) else Taylor(x, {}, {})


def _pair(one: str, other: str) -> tuple[str, str]:
    return min(one, other), max(one, other)


def _times(a: Any, b: Any) -> Any:
    return b if isinstance(a, float) and a == 1 else a if isinstance(b, float) and b == 1 else a * b


def _scaled(derivatives: dict[Any, Any], factor: Any) -> dict[Any, Any]:
    return {key: _times(entry, factor) for key, entry in derivatives.items()}


def _sum(*terms: dict[Any, Any]) -> dict[Any, Any]:
    total: dict[Any, Any] = {}
    for term in terms:
        total |= {key: total[key] + entry if key in total else entry for key, entry in term.items()}
    return total
