"""Several grouping factors: quadrature over the finest, then Laplace's approximation over the others.

To a block of subjects the few coarse effects that it meets are further coefficients, so the blocks'
exact derivatives give the coarse effects' mode and curvature. `tilt.py` differentiates that curvature.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zinflate_kernels import block_matrices
from zinflate_kernels.block_matrices import Arrowhead
from zinflate_kernels.newton import Expansion, Maximum, maximise
from zinflate_kernels.regression import stage
from zinflate_kernels.regression.coarse_effects import Root, determinant_slopes, over_scores
from zinflate_kernels.regression.layout import Layout, Tables
from zinflate_kernels.regression.stage import Capacity, Subjects, Task
from zinflate_kernels.regression.tilt import Mode, Sums, Survey, Tilt


class Nested(NamedTuple):
    """Blocks read the layout's parameters followed by the coarse effects, through `places`.

    A position is the layout's parameters followed by the entries that `roots` numbers, as in `Root.of`.
    """

    tables: Tables
    places: Array
    roots: Array

    def blank(self, size: int) -> Expansion:
        """Of `size` parameters and the coarse effects."""
        count, width = self.roots.shape[1:]
        hessian = Arrowhead(jnp.zeros((size, size)), jnp.zeros((count * width, size)), jnp.zeros((count, width, width)))
        return Expansion(jnp.zeros(()), jnp.zeros(size + count * width), hessian)

    def expand(
        self, layout: Layout, capacity: Capacity, task: Task, parameters: Array, subjects: Subjects
    ) -> tuple[Expansion, Subjects]:
        """The log-likelihood over the layout's parameters and the coarse effects."""
        fine, (count, width) = layout.size, self.roots.shape[1:]

        def add(index: Array, total: Expansion, terms: Expansion) -> Expansion:
            (value, gradient, half), rows = terms, self.places[index]
            # Effects of different blocks of the arrowhead share no subject, so they can share a column.
            columns = jnp.where(rows < fine, rows, fine + (rows - fine) % width)
            hessian = total.hessian.at[rows[:, None], columns].add(half + half.T)
            return Expansion(total.value + value, total.gradient.at[rows].add(gradient), hessian)

        nothing = Expansion(jnp.zeros(()), 0 * parameters, jnp.zeros((parameters.size, fine + width)))
        stated = layout, capacity, self.tables, task, subjects
        total, subjects = stage.sum_blocks(*stated, lambda index: parameters[self.places[index]], add, nothing)
        top, rest = jnp.split(total.hessian, [fine])
        hessian = Arrowhead(top[:, :fine], rest[:, :fine], rest[:, fine:].reshape(count, width, width))
        return total._replace(hessian=hessian), subjects


class Summit(NamedTuple):
    """The blocks' parameters at the coarse effects' mode, and the blocks' expansion and subjects there."""

    centre: Array
    blocks: Expansion
    subjects: Subjects


class Job(NamedTuple):
    """`scores` start the search for the coarse effects' mode. With nothing in the `survey`, the tilt is only the
    part that comes from the coarse roots directly, which costs no evaluation and leads near the maximum.
    Without probes, `known_bend` is added to its bend."""

    task: Task
    scores: Array
    survey: Survey
    known_bend: Array


class End(NamedTuple):
    """The tilt's slope and the coarse scores where a climb ended. `responses` (coarse, position) say how those
    scores move with the position, and `effect_responses` how the effects do while their roots are held."""

    slope: Array
    scores: Array
    responses: Array
    effect_responses: Array
    summit: Summit


def climb(layout: Layout, capacity: Capacity, data: Nested, job: Job) -> Maximum:
    """A task that holds the coarse roots fixed is a rough one: it climbs to the joint mode, as a start.

    The result's `memory` is an `End`. Its Hessian owes nothing to the way that it came.
    """
    task, survey = job.task, job.survey
    rough = ~task.free[layout.size :].any()
    survey_rungs = jnp.minimum(task.rungs, survey.probes > 0)
    same_rule = (survey_rungs == task.rungs).all()
    size, fine, count = task.start.size, layout.size, job.scores.size
    blank = data.blank(size)

    def joint(rungs: Array, point: Array, last: Summit) -> tuple[Expansion, Summit]:
        """The log integrand over (position, coarse scores)."""
        parameters, entries, scores = jnp.split(point, [fine, size])
        centre = jnp.concatenate([parameters, Root.of(data.roots, entries).times(scores)])
        blocks, subjects = data.expand(layout, capacity, task._replace(rungs=rungs), centre, last.subjects)
        return over_scores(data.roots, entries, scores, blocks), Summit(centre, blocks, subjects)

    def visit(turn: Array, state: tuple[Mode, Sums]) -> tuple[Mode, Sums]:
        """Turn -1 finds the mode. The survey keeps to a coarse rule; if that is the task's, its turn 0 is spared."""
        (base, sums), first = state, turn < 0
        turn = jnp.maximum(turn + same_rule, 0)
        move = jnp.where(first, 0.0, survey.move(turn, base, sums))
        free = jnp.pad(rough & task.free, (0, count), constant_values=True)
        limits = jnp.where(rough, task.tolerance, 1e-9), jnp.where(first, 60, 1)
        integrand, start = partial(joint, jnp.where(first, task.rungs, survey_rungs)), base.top.position + move
        found = Mode.at(maximise(integrand, start, free, *limits, base.top.memory, blank.hessian))
        base = jax.tree.map(lambda new, old: jnp.where(first, new, old), found, base)
        return base, survey.add(turn, base, sums, move, found)

    def expand(position: Array, memory: tuple[Mode, Tilt]) -> tuple[Expansion, tuple[Mode, Tilt]]:
        # The mode is first guessed from the last one and its slopes.
        last, tilt = memory
        shift = last.slopes @ (position - last.top.position[:size])
        guess = last.top.position + jnp.where(jnp.isfinite(shift) & (jnp.abs(shift).max() < 1), shift, 0.0)
        state = last._replace(top=last.top._replace(position=guess.at[:size].set(position))), Sums.empty(size, count)
        base, sums = lax.fori_loop(-1, jnp.maximum(survey.turns - same_rule, 0), visit, state)
        (value, gradient, (corner, edge, _)), curved = base.top.expansion, base.top.memory.blocks.hessian.blocks
        direct = determinant_slopes(data.roots, position[fine:], curved, base.factors)
        slope, bend = survey.derivatives(base, sums, *(jnp.pad(part, (fine, 0)) for part in direct))
        bend += (survey.probes == 0) * job.known_bend
        learnt = tilt.moved(position, jnp.where(task.free, slope, 0.0), bend * task.free * task.free[:, None])
        tilt = learnt._replace(left_out=jnp.where(survey.probes > 0, 0.0, learnt.left_out))
        value -= jnp.where(rough, 0.0, block_matrices.half_log_determinant(base.factors))
        gradient = jnp.where(task.free & ~rough, gradient @ base.slopes - tilt.slope, 0.0)
        return Expansion(value, gradient, corner + edge.T @ base.slopes[size:] - bend - tilt.left_out), (base, tilt)

    flat = data.blank(fine)
    summit = Summit(flat.gradient, flat, stage.no_subjects(layout, capacity, data.tables))
    top = Maximum(jnp.concatenate([task.start, job.scores]), blank, jnp.zeros((), int), jnp.zeros((), int), summit)
    untried = Mode(top, blank.hessian.blocks, jnp.zeros((size + count, size)))
    level = Tilt(task.start, jnp.zeros(size), jnp.zeros((size, size)))
    found = stage.solve(
        task._replace(max_evaluations=jnp.where(rough, 1, task.max_evaluations)), expand, (untried, level)
    )
    (joint_mode, _, slopes), tilt = found.memory
    responses = slopes[size:], Root.of(data.roots, found.position[fine:]).times(slopes[size:])
    return found._replace(
        position=jnp.where(rough, joint_mode.position[:size], found.position),
        expansion=found.expansion._replace(hessian=found.expansion.hessian + tilt.left_out),
        status=jnp.where(rough, joint_mode.status, found.status),
        memory=End(tilt.slope, joint_mode.position[size:], *responses, joint_mode.memory),
    )


def weigh(
    layout: Layout, capacity: Capacity, shared: tuple[Nested, Task, Summit], point: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Each subject's log-likelihood (blocks, lanes) given coarse effects, and the log of those effects' weight.

    `point` is a position and standard normal noise, from which the effects are drawn by the quadratic at the
    summit. The sum of all that is returned is then the log of an unbiased estimate of the likelihood.
    """
    (data, task, (centre, (_, gradient, hessian), subjects)), (position, noise), fine = shared, point, layout.size
    root = Root.of(data.roots, position[fine:])
    factors = block_matrices.cholesky(root.precision(hessian.blocks))
    slope = (gradient + hessian @ (jnp.pad(position[:fine], (0, noise.size)) - centre))[fine:]
    scores = block_matrices.solve(factors, root.transposed_times(slope)) + block_matrices.coloured(factors, noise)
    parameters = jnp.concatenate([position[:fine], root.times(scores)])
    units = data.expand(layout, capacity, task, parameters, subjects)[1].loglik
    return units, (noise @ noise - scores @ scores) / 2 - block_matrices.half_log_determinant(factors)
