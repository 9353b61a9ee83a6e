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
    """The summed outer products of the subjects' scores; and with random effects each subject's
    log-likelihood (blocks, lanes) and modes (blocks, effects, starts, lanes)."""

    score_products: Array
    loglik: Array
    modes: Array


def first_modes(layout: Layout, capacity: Capacity, tables: Tables, xp: Any) -> Array:
    guesses = first_guesses(len(layout.effects), layout.mixture)
    return xp.broadcast_to(guesses, (capacity.blocks, *guesses.shape[:2], tables.rows[0].shape[-1]))


def no_subjects(layout: Layout, capacity: Capacity, tables: Tables, size: int, modes: Array | None = None) -> Subjects:
    modes = first_modes(layout, capacity, tables, jnp) if modes is None else modes
    return Subjects(jnp.zeros((size, size)), jnp.zeros((len(modes), modes.shape[-1])), modes)


def sum_blocks(
    layout: Layout,
    capacity: Capacity,
    tables: Tables,
    task: Task,
    subjects: Subjects,
    parameters: Callable[[Array], Array],
    add: Callable[[Array, Any, tuple[Expansion, Array]], Any],
    nothing: Any,
) -> tuple[Any, Subjects]:
    """Integrate each of the task's blocks at `parameters(index)`, and `add(index, totals, Block.expand(...))`."""

    def add_block(index: Array, state: Any) -> Any:
        totals, loglik, modes, weights = state
        own = parameters(index)
        block = Block(layout, tables, task.first_block + index * task.stride, own, layout.root(own), task.rungs)
        integral = block.integrate(modes[index], weights)
        loglik, modes = loglik.at[index].set(integral.loglik), modes.at[index].set(integral.centres)
        return add(index, totals, block.expand(integral)), loglik, modes, integral.weights

    _, loglik, modes = subjects
    weights = jnp.zeros(((1 + layout.mixture) * capacity.tiles, *tiles.tile_shape(layout), loglik.shape[-1]))
    totals, loglik, modes, _ = lax.fori_loop(0, task.block_count, add_block, (nothing, loglik, modes, weights))
    return totals, subjects._replace(loglik=loglik, modes=modes)


def expand(
    layout: Layout, capacity: Capacity, tables: Tables, task: Task, position: Array, subjects: Subjects
) -> tuple[Expansion, Subjects]:
    """The log-likelihood less its constant, summed over the task's blocks."""
    size = position.size
    nothing = Expansion(jnp.zeros(()), jnp.zeros(size), jnp.zeros((size, size))), jnp.zeros((size, size))

    def add(_: Array, totals: Any, terms: Any) -> Any:
        return jax.tree.map(operator.add, totals, terms)

    if layout.effects:
        stated = layout, capacity, tables, task, subjects
        (total, products), subjects = sum_blocks(*stated, lambda _: position, add, nothing)
    else:
        rows = partial(independent.expand_block, layout, position, task.tolerance < _ROUGH)
        total, products = sum_over_slices(
            tables.rows[0], task.first_block, task.block_count, rows, nothing, task.stride
        )
    return total._replace(hessian=total.hessian + total.hessian.T), subjects._replace(score_products=products)


def solve(task: Task, likelihood: Callable[[Array, Any], tuple[Expansion, Any]], memory: Any) -> Maximum:
    def objective(position: Array, memory: Any) -> tuple[Expansion, Any]:
        (value, gradient, hessian), memory = likelihood(position, memory)
        force = task.pull @ (position - task.anchor)
        return Expansion(value - force @ (position - task.anchor) / 2, gradient - force, hessian - task.pull), memory

    return maximise(objective, task.start, task.free, task.tolerance, task.max_evaluations, memory)


def climb(layout: Layout, capacity: Capacity, tables: Tables, task: Task) -> Maximum:
    """The result's `memory` is a `Subjects`."""
    subjects = no_subjects(layout, capacity, tables, layout.size, task.modes)
    return solve(task, partial(expand, layout, capacity, tables, task), subjects)


def climb_sharded(layout: Layout, capacity: Capacity, axis: str, tables: Tables, task: Task) -> Maximum:
    """`climb`, with the blocks dealt in turn to the devices along `axis`."""
    count = lax.axis_size(axis)
    own = task._replace(block_count=(task.block_count - lax.axis_index(axis) + count - 1) // count)

    def likelihood(position: Array, subjects: Subjects) -> tuple[Expansion, Subjects]:
        expansion, subjects = expand(layout, capacity, tables, own, position, subjects)
        return lax.psum(expansion, axis), subjects

    found = solve(task, likelihood, no_subjects(layout, capacity, tables, layout.size))
    products, loglik, _ = found.memory
    if layout.effects:
        loglik = lax.all_gather(loglik, axis, axis=1).reshape(-1, loglik.shape[-1])
    return found._replace(memory=Subjects(lax.psum(products, axis), loglik, jnp.zeros(())))


def unit_logliks(layout: Layout, capacity: Capacity, data: tuple[Tables, Task, Array], position: Array) -> Array:
    """Each subject's or row's log-likelihood less its constant, (blocks, lanes), for a task's first member.

    `data` ends with the modes to start from.
    """
    tables, task, modes = data
    if layout.effects:
        subjects = no_subjects(layout, capacity, tables, layout.size, modes)
        return expand(layout, capacity, tables, task, position, subjects)[1].loglik
    (segment,), strips = layout.segments, tables.rows[0][: capacity.blocks]
    return jax.vmap(lambda strip: row_loglik(segment, strip, layout.predictors(segment, strip, position, ()))[0])(
        strips
    )
