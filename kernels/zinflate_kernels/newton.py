"""The one maximiser: Newton's method in a trust region, with its outcome as data."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from zinflate_kernels.block_matrices import Arrowhead

_FIRST_RADIUS = 2.0
_SMALLEST_RADIUS = 1e-7
# Curvature below this counts as none, so a ridge or a plateau can be a maximum.
_FLAT = 1e-4


class Status(IntEnum):
    CONVERGED = 0
    OUT_OF_STEPS = 1
    STALLED = 2
    NOT_FINITE = 3


class Expansion(NamedTuple):
    """A function's value (), gradient (P,) and Hessian at one point. That is (P, P) or an `Arrowhead`."""

    value: Array
    gradient: Array
    hessian: Any


class Maximum(NamedTuple):
    position: Array
    expansion: Expansion
    status: Array
    evaluations: Array
    memory: Any


class Progress(NamedTuple):
    """A climb under way. It next wants the expansion at `best.position + step`."""

    best: Maximum
    step: Array
    promised: Array
    radius: Array

    @classmethod
    def at(cls, start: Any, memory: Any, blank: Arrowhead | None = None) -> Progress:
        size = start.size
        nothing = Expansion._make((np.float64(-np.inf), np.zeros(size), blank or np.zeros((size, size))))
        untried = Maximum._make((start, nothing, np.int64(Status.OUT_OF_STEPS), np.int64(0), memory))
        return cls._make((untried, np.zeros(size), np.float64(1), np.float64(_FIRST_RADIUS)))

    def unfinished(self, max_evaluations: Array | int) -> Array:
        return (self.best.status == Status.OUT_OF_STEPS) & (self.best.evaluations < max_evaluations)


def maximise(
    expand: Callable[[Array, Any], tuple[Expansion, Any]],
    start: Array,
    free: Array,
    tolerance: Array | float,
    max_evaluations: Array | int,
    memory: Any = None,
    blank: Arrowhead | None = None,
) -> Maximum:
    """Climb from `start` until a Newton step promises less than `tolerance`.

    `expand(position, memory)` returns the expansion and a new `memory`, any arrays that speed up its next
    call. It is traced once. Only coordinates marked `free` move. They should be scaled so that a step
    of 1 is large but not absurd. If the Hessians are arrowheads, `blank` is any of their shape, and all past
    its corner is free.
    """

    def turn(progress: Progress) -> Progress:
        found, remembered = expand(progress.best.position + progress.step, progress.best.memory)
        return advance(progress, (found, remembered, free, tolerance))

    untried = Progress.at(start, memory, blank)
    return lax.while_loop(lambda progress: progress.unfinished(max_evaluations), turn, untried).best


def advance(progress: Progress, news: tuple[Expansion, Any, Array, Array | float]) -> Progress:
    """One turn of `maximise`. `news` is the expansion that was wanted, its memory, `free` and `tolerance`."""
    (best, step, promised, radius), (found, remembered, free, tolerance) = progress, news
    first = best.evaluations == 0
    finite = jnp.isfinite(sum(part.sum() for part in jax.tree.leaves(found)))
    quality = _gain(best.expansion, found, step, promised) / promised
    accepted = first | (finite & (quality > 0.01))
    position, expansion, remembered = jax.tree.map(
        lambda new, old: jnp.where(accepted, new, old),
        (best.position + step, found, remembered),
        (best.position, best.expansion, best.memory),
    )
    factor = jnp.where(accepted & (quality > 0.2), jnp.where(quality > 0.7, 3.0, 1.0), 0.3)
    length = factor * jnp.linalg.norm(step)
    radius = jnp.where(first, radius, jnp.where(factor < 1, length, jnp.maximum(radius, length)))
    step, promised, interior = _trust_step(expansion, free, radius)
    status = jnp.where(radius < _SMALLEST_RADIUS, Status.STALLED, Status.OUT_OF_STEPS)
    status = jnp.where(interior & (promised < tolerance), Status.CONVERGED, status)
    status = jnp.where(first & ~finite, Status.NOT_FINITE, status).astype(int)
    return Progress(Maximum(position, expansion, status, best.evaluations + 1, remembered), step, promised, radius)


def _gain(old: Expansion, new: Expansion, step: Array, promised: Array) -> Array:
    """What a step gained. Small gains drown in rounding or quadrature error, so the slopes measure them."""
    by_value = new.value - old.value
    by_slopes = (old.gradient + new.gradient) @ step / 2
    noise = jnp.sqrt(promised) + 1e-12 * jnp.abs(old.value)
    return jnp.where((promised < 0.5) & (jnp.abs(by_value) < noise), by_slopes, by_value)


def _curvature(hessian: Any, free: Array) -> Any:
    """Minus the Hessian, with the identity where it is not `free`."""
    if isinstance(hessian, Arrowhead):
        free = free[: len(hessian.corner)]
        return Arrowhead(_curvature(hessian.corner, free), jnp.where(free, -hessian.edge, 0.0), -hessian.blocks)
    curvature = jnp.where(free[:, None] & free[None, :], -hessian, jnp.eye(free.size))
    # Rounding must not make a flat direction look like a saddle.
    return curvature + jnp.diag(1e-14 * jnp.abs(jnp.diag(curvature)))


def _damped_step(curvature: Any, gradient: Array, damping: Array) -> Array:
    if isinstance(curvature, Arrowhead):
        return curvature.solve(gradient, damping)
    factor = lax.linalg.cholesky(curvature + damping * jnp.eye(gradient.size), symmetrize_input=False)
    return cho_solve((factor, True), gradient)


def _trust_step(at: Expansion, free: Array, radius: Array) -> tuple[Array, Array, Array]:
    """The least damped Newton step within `radius`, the gain it promises, and whether it is undamped."""
    gradient, curvature = jnp.where(free, at.gradient, 0.0), _curvature(at.hessian, free)
    # With this much damping a concave function's step is at most 200 radii.
    useful = jnp.linalg.norm(gradient) / radius / 200

    def damp(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        damping = jnp.where(state[0] == 0, 1e-12, jnp.maximum(3 * state[0], useful))
        step = _damped_step(curvature, gradient, damping)
        return damping, step, jnp.linalg.norm(step)

    def unusable(state: tuple[Array, Array, Array]) -> Array:
        # A failed factorisation gives NaN, which compares as too long.
        return ~(state[2] <= 2 * radius) & (state[0] < jnp.inf)

    damping, step, length = lax.while_loop(unusable, damp, (jnp.zeros(()), gradient, jnp.full((), jnp.inf)))
    step = step * jnp.minimum(1.0, radius / length)
    promised = step @ (gradient - curvature @ step / 2)
    return step, promised, (damping <= _FLAT) & ((length <= radius) | (radius > 0.1))
