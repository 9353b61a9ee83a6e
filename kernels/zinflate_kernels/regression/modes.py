"""Find the peak of each subject's integrand, all subjects at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zinflate_kernels.small_matrices import inverse_root, lower_times, transposed_times

_MOST_STEPS = 60
_LONGEST_STEP = 2.0
# The prior alone gives pivots of 1. Less means that the likelihood is convex there.
_LEAST_PIVOT = 0.2


class Curvature(NamedTuple):
    """The log integrand (subjects,), its gradient (q, subjects) and minus its Hessian (q, q, subjects)."""

    value: Array
    gradient: Array
    precision: Array


class Mode(NamedTuple):
    """`spread` is the lower-triangular root of the inverse curvature at `centre`."""

    centre: Array
    height: Array
    spread: Array


def find_mode(curvature: Callable[[Array], Curvature], guess: Array, tolerance: float = 1e-5) -> Mode:
    """Newton's method with step halving. `tolerance` bounds the squared last step, in posterior SDs."""

    def advance(state: tuple[Mode, Array, Array, Array]) -> tuple[Mode, Array, Array, Array]:
        best, step, _, count = state
        value, gradient, precision = curvature(best.centre + step)
        spread = inverse_root(precision, _LEAST_PIVOT)
        scaled = transposed_times(spread, gradient)
        newton = jnp.stack(lower_times(spread, scaled))
        newton *= jnp.minimum(1.0, _LONGEST_STEP / jnp.abs(newton).max(0))
        remaining = sum(entry * entry for entry in scaled)
        better = (value >= best.height - 1e-12 * jnp.abs(best.height) - 1e-12) & (remaining < jnp.inf)
        found = Mode(best.centre + step, value, spread)
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), found, best)
        return (
            best,
            jnp.where(better, newton, step * 0.3),
            (~better | (remaining > tolerance)).any(),
            count + 1,
        )

    size, subjects = guess.shape
    nowhere = Mode(jnp.zeros_like(guess), jnp.full(subjects, -jnp.inf), jnp.zeros((size, size, subjects)))
    start = nowhere, guess, jnp.asarray(True), jnp.asarray(0)
    best, step, _, _ = lax.while_loop(lambda state: state[2] & (state[3] < _MOST_STEPS), advance, start)
    return best._replace(centre=best.centre + step)
