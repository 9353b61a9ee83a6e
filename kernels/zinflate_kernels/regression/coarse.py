"""Several grouping factors: quadrature over the finest, then Laplace's approximation over the others.

To a block of subjects the few coarse effects that it meets are further coefficients, so the blocks'
exact derivatives give the coarse effects' mode and curvature. The slope of that curvature, a third
derivative, comes from differences. The Hessian leaves out its change, which is small for large groups.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from zinflate_kernels.newton import Expansion, Maximum, maximise
from zinflate_kernels.regression import stage
from zinflate_kernels.regression.layout import Layout, Tables
from zinflate_kernels.regression.stage import Capacity, Subjects, Task

_DIFFERENCE = 1e-3


class Nested(NamedTuple):
    """Blocks read the layout's parameters followed by the coarse effects, through `places`.

    A position is the layout's parameters followed by the coarse roots' entries. Coarse effect k is the
    sum over m of `entries[roots[k, m]] * scores[sources[k, m]]`, where entry -1 is 0.
    """

    tables: Tables
    places: Array
    roots: Array
    sources: Array


def climb(layout: Layout, capacity: Capacity, data: Nested, task: Task) -> Maximum:
    size, fine, count = task.start.size, layout.size, len(data.roots)
    directions = jnp.flatnonzero(task.free, size=size)

    def effects(entries: Array, scores: Array) -> Array:
        return (jnp.append(entries, 0.0)[data.roots] * scores[data.sources]).sum(1)

    def half_log_determinant(entries: Array, information: Array) -> Array:
        root = jax.jacfwd(effects, 1)(entries, jnp.zeros(count))
        return jnp.log(jnp.diag(jnp.linalg.cholesky(jnp.eye(count) + root.T @ information @ root))).sum()

    def block_parameters(point: Array) -> Array:
        return jnp.concatenate([point[:fine], effects(point[fine:size], point[size:])])

    def joint(point: Array, subjects: Subjects, rungs: Array) -> tuple[Expansion, Array, Subjects]:
        """The log integrand over (position, coarse scores), and the information on the coarse effects."""
        centre = block_parameters(point)
        blocks, subjects = stage.expand(
            layout, capacity, data.tables, task._replace(rungs=rungs), centre, subjects, data.places
        )

        def quadratic(near: Array) -> Array:
            change = block_parameters(near) - centre
            return (
                blocks.value
                + change @ (blocks.gradient + blocks.hessian @ change / 2)
                - near[size:] @ near[size:] / 2
            )

        return (
            Expansion(*jax.value_and_grad(quadratic)(point), jax.hessian(quadratic)(point)),
            -blocks.hessian[fine:, fine:],
            subjects,
        )

    def mode_slopes(hessian: Array) -> Array:
        """The change of (position, mode) with each coordinate of the position."""
        return jnp.vstack(
            [
                jnp.eye(size),
                cho_solve((jnp.linalg.cholesky(-hessian[size:, size:]), True), hessian[size:, :size]),
            ]
        )

    def expand(position: Array, memory: tuple[Array, Subjects]) -> tuple[Expansion, tuple[Array, Subjects]]:
        # Turn 0 finds the mode. The others evaluate the coarsest rule: there, then a step along each slope.
        def visit(turn: Array, state: tuple[Maximum, Array]) -> tuple[Maximum, Array]:
            base, heights = state
            step = jnp.where(
                turn > 1, _DIFFERENCE * mode_slopes(base.expansion.hessian)[:, directions[turn - 2]], 0.0
            )

            def objective(point: Array, kept: Any) -> tuple[Expansion, Any]:
                expansion, *kept = joint(point, kept[1], task.rungs * (turn == 0))
                return expansion, tuple(kept)

            free = jnp.arange(size + count) >= size
            found = maximise(
                objective, base.position + step, free, 1e-9, jnp.where(turn == 0, 60, 1), base.memory
            )
            height = half_log_determinant(found.position[fine:size], found.memory[0])
            return jax.tree.map(lambda new, old: jnp.where(turn == 0, new, old), found, base), heights.at[
                turn
            ].set(height)

        blank = Expansion(jnp.zeros(()), jnp.zeros(size + count), jnp.zeros((size + count,) * 2))
        base = Maximum(
            jnp.append(position, memory[0]),
            blank,
            jnp.zeros((), int),
            jnp.zeros((), int),
            (jnp.eye(count), memory[1]),
        )
        base, heights = lax.fori_loop(0, 2 + task.free.sum(), visit, (base, jnp.zeros(size + 2)))
        (value, gradient, hessian), (information, subjects) = base.expansion, base.memory
        slopes = mode_slopes(hessian)
        tilt = jnp.where(task.free, (heights[1 + task.free.cumsum()] - heights[1]) / _DIFFERENCE, 0.0)
        bend = (
            jnp.zeros((size, size))
            .at[fine:, fine:]
            .set(jax.hessian(half_log_determinant)(position[fine:], information))
        )
        # The second term takes the known part of the bias out of the forward differences.
        tilt -= _DIFFERENCE / 2 * jnp.diag(bend)
        expansion = Expansion(
            value - heights[0], gradient @ slopes - tilt, slopes.T @ hessian @ slopes - bend
        )
        return expansion, (base.position[size:], subjects)

    memory = jnp.zeros(count), stage.no_subjects(layout, capacity, data.tables, fine + count)
    return stage.solve(task, expand, memory)._replace(memory=None)
