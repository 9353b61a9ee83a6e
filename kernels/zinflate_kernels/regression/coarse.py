"""Several grouping factors: quadrature over the finest, then Laplace's approximation over the others.

To a block of subjects the few coarse effects that it meets are further coefficients, so the blocks'
exact derivatives give the coarse effects' mode and curvature. The slope of that curvature, a third
derivative, comes from differences. The Hessian leaves out most of that slope's change, which matters only
where the likelihood is nearly flat; the climb learns it from its steps.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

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

    def effects(self, entries: Array, scores: Array) -> Array:
        return (jnp.append(entries, 0.0)[self.roots] * scores[self.sources]).sum(1)

    def factored(self, entries: Array, information: Array) -> tuple[Array, Array]:
        """The matrix from scores to effects, and the Cholesky factor of the scores' precision."""
        root = jax.jacfwd(self.effects, 1)(entries, jnp.zeros(len(self.roots)))
        return root, jnp.linalg.cholesky(jnp.eye(len(root)) + root.T @ information @ root)


class Summit(NamedTuple):
    """The blocks' parameters at the coarse effects' mode, and the blocks' expansion and subjects there."""

    centre: Array
    blocks: Expansion
    subjects: Subjects


class Tilt(NamedTuple):
    """The slope of half the log determinant at a position, and the change in it that the Hessian leaves out."""

    position: Array
    slope: Array
    left_out: Array

    def moved(self, position: Array, slope: Array, bend: Array) -> "Tilt":
        """After a step, by the symmetric update of rank one. A long step says little about where it ends."""
        step = position - self.position
        surprise = slope - self.slope - (bend + self.left_out) @ step
        length = jnp.linalg.norm(step)
        usable = (length < 0.5) & (jnp.abs(surprise @ step) > 0.1 * length * jnp.linalg.norm(surprise))
        update = jnp.where(usable & (length > _DIFFERENCE), jnp.outer(surprise, surprise) / (surprise @ step), 0.0)
        return Tilt(position, slope, self.left_out + update)


class Job(NamedTuple):
    """`scores` start the search for the coarse effects' mode. Unless `differenced`, the tilt is only the part that
    comes from the coarse roots directly, which costs no evaluation and leads near the maximum."""

    task: Task
    scores: Array
    differenced: Array


class End(NamedTuple):
    """The tilt's slope and the coarse scores where a climb ended."""

    slope: Array
    scores: Array
    summit: Summit


def climb(layout: Layout, capacity: Capacity, data: Nested, job: Job) -> Maximum:
    """A task that holds the coarse roots fixed is a rough one: it climbs to the joint mode, as a start.

    The result's `memory` is an `End`. Its Hessian owes nothing to the way that it came.
    """
    task = job.task
    rough = ~task.free[layout.size :].any()
    coarsest = ~task.rungs.any()
    size, fine, count = task.start.size, layout.size, len(data.roots)
    directions = jnp.flatnonzero(task.free, size=size)

    def half_log_determinant(entries: Array, summit: Summit) -> Array:
        return jnp.log(jnp.diag(data.factored(entries, -summit.blocks.hessian[fine:, fine:])[1])).sum()

    def block_parameters(point: Array) -> Array:
        return jnp.concatenate([point[:fine], data.effects(point[fine:size], point[size:])])

    def joint(rungs: Array, point: Array, last: Summit) -> tuple[Expansion, Summit]:
        """The log integrand over (position, coarse scores)."""
        centre = block_parameters(point)
        blocks, subjects = stage.expand(
            layout, capacity, data.tables, task._replace(rungs=rungs), centre, last.subjects, data.places
        )

        def quadratic(near: Array) -> Array:
            change = block_parameters(near) - centre
            return (
                blocks.value + change @ (blocks.gradient + blocks.hessian @ change / 2) - near[size:] @ near[size:] / 2
            )

        expansion = Expansion(*jax.value_and_grad(quadratic)(point), jax.hessian(quadratic)(point))
        return expansion, Summit(centre, blocks, subjects)

    def mode_slopes(hessian: Array) -> Array:
        """The change of (position, mode) with each coordinate of the position."""
        return jnp.vstack(
            [
                jnp.eye(size),
                cho_solve((jnp.linalg.cholesky(-hessian[size:, size:]), True), hessian[size:, :size]),
            ]
        )

    def visit(turn: Array, state: tuple[Maximum, Array]) -> tuple[Maximum, Array]:
        """Turn 0 finds the mode. The others evaluate the coarsest rule: there if need be, then along each slope."""
        base, heights = state
        turn += (turn > 0) & coarsest
        slope = mode_slopes(base.expansion.hessian)[:, directions[turn - 2]]
        start, rungs = base.position + jnp.where(turn > 1, _DIFFERENCE * slope, 0.0), task.rungs * (turn == 0)
        free = jnp.where(jnp.arange(size + count) < size, rough & jnp.pad(task.free, (0, count)), True)
        limits = jnp.where(rough, task.tolerance, 1e-9), jnp.where(turn == 0, 60, 1)
        found = maximise(partial(joint, rungs), start, free, *limits, base.memory)
        heights = heights.at[turn].set(half_log_determinant(found.position[fine:size], found.memory))
        return jax.tree.map(lambda new, old: jnp.where(turn == 0, new, old), found, base), heights

    def expand(position: Array, memory: tuple[Maximum, Tilt]) -> tuple[Expansion, tuple[Maximum, Tilt]]:
        last, tilt = memory
        # The mode is first guessed from the last one and its slopes.
        shift = mode_slopes(last.expansion.hessian) @ (position - last.position[:size])
        guess = last.position + jnp.where(jnp.isfinite(shift) & (jnp.abs(shift).max() < 1), shift, 0.0)
        state = last._replace(position=guess.at[:size].set(position)), jnp.zeros(size + 2)
        base, heights = lax.fori_loop(0, jnp.where(job.differenced, 2 + task.free.sum() - coarsest, 1), visit, state)
        value, gradient, hessian = base.expansion
        slopes = mode_slopes(hessian)
        direct, linear = jax.linearize(
            lambda entries: jax.grad(half_log_determinant)(entries, base.memory), position[fine:]
        )
        bend = jnp.pad(jax.vmap(linear)(jnp.eye(size - fine)), ((fine, 0), (fine, 0)))
        rises = heights[1 + task.free.cumsum()] - heights[1 - coarsest]
        # The last term takes the known part of the bias out of the forward differences.
        slope = rises / _DIFFERENCE - _DIFFERENCE / 2 * jnp.diag(bend)
        slope = jnp.where(job.differenced, slope, jnp.pad(direct, (fine, 0)))
        tilt = tilt.moved(position, jnp.where(task.free, slope, 0.0), bend * task.free * task.free[:, None])
        gradient = jnp.where(task.free & ~rough, gradient @ slopes - tilt.slope, 0.0)
        hessian = slopes.T @ hessian @ slopes - bend - tilt.left_out
        return Expansion(value - jnp.where(rough, 0.0, heights[0]), gradient, hessian), (base, tilt)

    blank, flat = (Expansion(jnp.zeros(()), jnp.zeros(n + count), -jnp.eye(n + count)) for n in (size, fine))
    summit = Summit(flat.gradient, flat, stage.no_subjects(layout, capacity, data.tables, fine + count))
    first = Maximum(jnp.concatenate([task.start, job.scores]), blank, jnp.zeros((), int), jnp.zeros((), int), summit)
    level = Tilt(task.start, jnp.zeros(size), jnp.zeros((size, size)))
    found = stage.solve(
        task._replace(max_evaluations=jnp.where(rough, 1, task.max_evaluations)), expand, (first, level)
    )
    joint_mode, tilt = found.memory
    return found._replace(
        position=jnp.where(rough, joint_mode.position[:size], found.position),
        expansion=found.expansion._replace(hessian=found.expansion.hessian + tilt.left_out),
        status=jnp.where(rough, joint_mode.status, found.status),
        memory=End(tilt.slope, joint_mode.position[size:], joint_mode.memory),
    )


def weigh(
    layout: Layout, capacity: Capacity, shared: tuple[Nested, Task, Summit], point: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Each subject's log-likelihood (blocks, lanes) given coarse effects, and the log of those effects' weight.

    `point` is a position and standard normal noise, from which the effects are drawn by the quadratic at the
    summit. The sum of all that is returned is then the log of an unbiased estimate of the likelihood.
    """
    (data, task, (centre, (_, gradient, hessian), subjects)), (position, noise), fine = shared, point, layout.size
    root, factor = data.factored(position[fine:], -hessian[fine:, fine:])
    slope = gradient[fine:] + hessian[fine:] @ (jnp.pad(position[:fine], (0, len(root))) - centre)
    scores = solve_triangular(factor, solve_triangular(factor, root.T @ slope, lower=True) + noise, lower=True, trans=1)
    parameters = jnp.concatenate([position[:fine], root @ scores])
    units = stage.expand(layout, capacity, data.tables, task, parameters, subjects, data.places)[1].loglik
    return units, (noise @ noise - scores @ scores) / 2 - jnp.log(jnp.diag(factor)).sum()
