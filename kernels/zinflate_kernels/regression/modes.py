"""Find the peak of each subject's integrand, all subjects at once."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zinflate_kernels.small_matrices import inverse_root, lower_solve, lower_times, transposed_times

_FAR_START = 2.5
# A second mode matters if it is this many squared SDs away, and its log mass is no further below.
_APART, _NEGLIGIBLE = 1.0, 14.0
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

    @property
    def volume(self) -> Array:
        return jnp.asarray(math.prod(self.spread[j, j] for j in range(len(self.spread))))

    def distance(self, z: Sequence[Array] | Array) -> Array:
        """Squared, in units of the spread."""
        scaled = lower_solve(self.spread, [score - centre for score, centre in zip(z, self.centre, strict=True)])
        return jnp.asarray(sum(entry * entry for entry in scaled))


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

    size, *subjects = guess.shape
    nowhere = Mode(jnp.zeros_like(guess), jnp.full(subjects, -jnp.inf), jnp.zeros((size, size, *subjects)))
    start = nowhere, guess, jnp.asarray(True), jnp.asarray(0)
    best, step, _, _ = lax.while_loop(lambda state: state[2] & (state[3] < _MOST_STEPS), advance, start)
    return best._replace(centre=best.centre + step)


def first_guesses(size: int, mixture: bool) -> np.ndarray:
    """Where to start, (q, starts, 1).

    A mixture can explain a subject's zeros or ceilings by either class, and each explanation may be a
    mode of its own. So its search starts at both ends of every axis.
    """
    return (_FAR_START * np.hstack([np.eye(size), -np.eye(size)]) if mixture else np.zeros((size, 1)))[..., None]


def leading_modes(found: Mode) -> tuple[Mode, ...]:
    """From each start's mode, (..., starts, subjects): the heaviest, and of several starts the next one
    that is apart from it. That has height minus infinity for a subject who has none."""
    if len(found.height) == 1:
        return (jax.tree.map(lambda field: field[..., 0, :], found),)

    def heaviest(mass: Array) -> Mode:
        chosen = jnp.arange(len(mass))[:, None] == mass.argmax(0)
        return jax.tree.map(lambda field: jnp.where(chosen, field, 0.0).sum(-2), found)

    mass = found.height + jnp.log(found.volume)
    first = heaviest(mass)
    mass = jnp.where((first.distance(found.centre) > _APART) & (mass > mass.max(0) - _NEGLIGIBLE), mass, -jnp.inf)
    second = jax.tree.map(lambda own, same: jnp.where(mass.max(0) > -jnp.inf, own, same), heaviest(mass), first)
    return first, second._replace(height=jnp.where(mass.max(0) > -jnp.inf, second.height, -jnp.inf))
