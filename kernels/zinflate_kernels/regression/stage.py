"""One stage of fitting: climb from one start on a run of blocks. It has fixed shapes and vmaps."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zinflate_kernels.loops import sum_over_slices
from zinflate_kernels.newton import Expansion, Maximum, maximise
from zinflate_kernels.regression import independent, tiles
from zinflate_kernels.regression.layout import Layout, Tables, row_loglik
from zinflate_kernels.regression.mixed import Block
from zinflate_kernels.regression.modes import first_guesses

# A climb to a tolerance above this is only a start for another.
_ROUGH = 1e-4


class Task(NamedTuple):
    """Data sets lie one after another in the tables, so a run of blocks is a data set or a sample of one.

    The objective loses half of `(x - anchor) @ pull @ (x - anchor)`: a normal prior, or a soft constraint.
    The run takes every `stride`th block. `modes` may say where the search for its subjects' modes starts.
    """

    start: Array
    free: Array
    first_block: Array
    block_count: Array
    stride: Array
    rungs: Array
    tolerance: Array
    max_evaluations: Array
    pull: Array
    anchor: Array
    modes: Array | None = None


class Capacity(NamedTuple):
    """The most blocks and tiles that a task may ask for."""

    blocks: int
    tiles: int


class Subjects(NamedTuple):
    """With random effects, each subject's log-likelihood (blocks, lanes), modes (blocks, effects, starts, lanes),
    highest mode (blocks, effects, lanes) and score (blocks, parameters, lanes). Without, the summed outer
    products of the rows' scores."""

    loglik: Array
    modes: Array
    highest_mode: Array
    scores: Array
    score_products: Array


def first_modes(layout: Layout, capacity: Capacity, tables: Tables, xp: Any) -> Array:
    guesses = first_guesses(len(layout.effects), layout.mixture)
    return xp.broadcast_to(guesses, (capacity.blocks, *guesses.shape[:2], tables.rows[0].shape[-1]))


def no_subjects(layout: Layout, capacity: Capacity, tables: Tables, modes: Array | None = None) -> Subjects:
    modes = first_modes(layout, capacity, tables, jnp) if modes is None else modes
    (blocks, effects, _, lanes), products = modes.shape, jnp.zeros((0 if layout.effects else layout.size,) * 2)
    highest, scores = jnp.zeros((blocks, effects, lanes)), jnp.zeros((blocks, layout.size, lanes))
    return Subjects(jnp.zeros((blocks, lanes)), modes, highest, scores, products)


def sum_blocks(
    layout: Layout,
    capacity: Capacity,
    tables: Tables,
    task: Task,
    subjects: Subjects,
    parameters: Callable[[Array], Array],
    add: Callable[[Array, Expansion, Expansion], Expansion],
    nothing: Expansion,
) -> tuple[Expansion, Subjects]:
    """Integrate each of the task's blocks at `parameters(index)`, and `add(index, total, its expansion)`."""

    def add_block(index: Array, state: Any) -> Any:
        total, kept, weights = state
        own = parameters(index)
        block = Block(layout, tables, task.first_block + index * task.stride, own, layout.root(own), task.rungs)
        integral = block.integrate(kept[1][index], weights)
        expansion, scores = block.expand(integral)
        found = integral.loglik, integral.centres, integral.rule.modes[0].centre, scores
        kept = tuple(every.at[index].set(new) for every, new in zip(kept, found, strict=True))
        return add(index, total, expansion), kept, integral.weights

    lanes = subjects.loglik.shape[-1]
    weights = jnp.zeros(((1 + layout.mixture) * capacity.tiles, *tiles.tile_shape(layout), lanes))
    total, kept, _ = lax.fori_loop(0, task.block_count, add_block, (nothing, subjects[:-1], weights))
    return total, Subjects._make((*kept, subjects.score_products))


def expand(
    layout: Layout, capacity: Capacity, tables: Tables, task: Task, position: Array, subjects: Subjects
) -> tuple[Expansion, Subjects]:
    """The log-likelihood less its constant, summed over the task's blocks."""
    size = position.size
    nothing = Expansion(jnp.zeros(()), jnp.zeros(size), jnp.zeros((size, size)))

    def add(_: Array, total: Expansion, terms: Expansion) -> Expansion:
        return jax.tree.map(operator.add, total, terms)

    if layout.effects:
        total, subjects = sum_blocks(layout, capacity, tables, task, subjects, lambda _: position, add, nothing)
    else:
        rows = partial(independent.expand_block, layout, position, task.tolerance < _ROUGH)
        total, products = sum_over_slices(
            tables.rows[0], task.first_block, task.block_count, rows, (nothing, nothing.hessian), task.stride
        )
        subjects = subjects._replace(score_products=products)
    return total._replace(hessian=total.hessian + total.hessian.T), subjects


def solve(task: Task, likelihood: Callable[[Array, Any], tuple[Expansion, Any]], memory: Any) -> Maximum:
    def objective(position: Array, memory: Any) -> tuple[Expansion, Any]:
        (value, gradient, hessian), memory = likelihood(position, memory)
        force = task.pull @ (position - task.anchor)
        return Expansion(value - force @ (position - task.anchor) / 2, gradient - force, hessian - task.pull), memory

    return maximise(objective, task.start, task.free, task.tolerance, task.max_evaluations, memory)


def climb(layout: Layout, capacity: Capacity, tables: Tables, task: Task) -> Maximum:
    """The result's `memory` is a `Subjects`."""
    subjects = no_subjects(layout, capacity, tables, task.modes)
    return solve(task, partial(expand, layout, capacity, tables, task), subjects)


def climb_sharded(layout: Layout, capacity: Capacity, axis: str, tables: Tables, task: Task) -> Maximum:
    """`climb`, with the blocks dealt in turn to the devices along `axis`."""
    count = lax.axis_size(axis)
    own = task._replace(block_count=(task.block_count - lax.axis_index(axis) + count - 1) // count)

    def likelihood(position: Array, subjects: Subjects) -> tuple[Expansion, Subjects]:
        expansion, subjects = expand(layout, capacity, tables, own, position, subjects)
        return lax.psum(expansion, axis), subjects

    def gathered(blocks: Array) -> Array:
        return lax.all_gather(blocks, axis, axis=1).reshape(-1, *blocks.shape[1:]) if layout.effects else blocks

    found = solve(task, likelihood, no_subjects(layout, capacity, tables))
    loglik, _, highest, scores, products = found.memory
    products = products if layout.effects else lax.psum(products, axis)
    return found._replace(
        memory=Subjects(gathered(loglik), jnp.zeros(()), gathered(highest), gathered(scores), products)
    )


def unit_logliks(layout: Layout, capacity: Capacity, data: tuple[Tables, Task, Array], position: Array) -> Array:
    """Each subject's or row's log-likelihood less its constant, (blocks, lanes), for a task's first member.

    `data` ends with the modes to start from.
    """
    tables, task, modes = data
    if layout.effects:
        subjects = no_subjects(layout, capacity, tables, modes)
        return expand(layout, capacity, tables, task, position, subjects)[1].loglik
    (segment,), strips = layout.segments, tables.rows[0][: capacity.blocks]
    return jax.vmap(lambda strip: row_loglik(segment, strip, layout.predictors(segment, strip, position, ()))[0])(
        strips
    )
