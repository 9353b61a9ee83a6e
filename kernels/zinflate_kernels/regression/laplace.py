"""Laplace's approximation for any number of grouping factors.

The finest factor's effects are block diagonal and are eliminated first, which leaves a Schur complement
over the coarse factors' effects. That has dense blocks, or only one where the factors are crossed.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zinflate_kernels import block_matrices
from zinflate_kernels.newton import Expansion, Maximum
from zinflate_kernels.regression.layout import Layout, row_loglik
from zinflate_kernels.regression.stage import Task, solve
from zinflate_kernels.small_matrices import inverse_root, lower_times, transposed_times
from zinflate_kernels.special import log

_DIFFERENCE = 1e-5
_MODE_TOLERANCE = 1e-6
_MOST_STEPS = 100


@dataclass(frozen=True)
class Structure:
    """`layout` has the fixed effects. `factors` gives each factor's effects' parts, finest first.

    A position is the layout's, then the lower triangle of each factor's root, by row.
    """

    layout: Layout
    factors: tuple[tuple[str, ...], ...]
    coarse_shape: tuple[int, int]

    @property
    def coarse_size(self) -> int:
        return self.coarse_shape[0] * self.coarse_shape[1]

    @property
    def owners(self) -> tuple[str, ...]:
        return sum(self.factors, ())

    @property
    def root_positions(self) -> np.ndarray:
        factor = np.repeat(np.arange(len(self.factors)), [len(parts) for parts in self.factors])
        present = np.tril(factor[:, None] == factor)
        return np.where(present, self.layout.size - 1 + present.cumsum().reshape(present.shape), -1)


class Rows(NamedTuple):
    """`strip` is (channels, 1, rows) and `slopes` (effects, rows).

    `coarse` (coarse effects, rows) indexes the coarse scores. A subject meets only the coarse scores
    `met[subject]`, and `local` indexes those.
    """

    strip: Array
    slopes: Array
    subject: Array
    coarse: Array
    local: Array
    met: Array


class Scores(NamedTuple):
    """Standard scores, or anything shaped like them: (effects, subjects) and (coarse,)."""

    fine: Array
    coarse: Array


class Factored(NamedTuple):
    """Minus the Hessian of the log integrand. `spread` is each subject's `inverse_root`."""

    spread: Array
    coupling: Array
    schur_root: Array


class Point(NamedTuple):
    """The log integrand by subject, with the coarse prior left out; its gradient; its factored curvature;
    and the Schur complement there."""

    values: Array
    gradient: Scores
    curvature: Factored
    schur: Array


class Latent(NamedTuple):
    """`subject_scores` are (parameters, subjects), and `responses` the coarse modes' slopes (parameters, coarse)."""

    modes: Scores
    subject_loglik: Array
    subject_scores: Array
    responses: Array


def evaluate(structure: Structure, rows: Rows, position: Array, at: Scores, least_pivot: float) -> Point:
    layout, owners, (size, subjects) = structure.layout, structure.owners, at.fine.shape
    (segment,), parts, (count, width) = layout.segments, tuple(dict.fromkeys(owners)), structure.coarse_shape
    where = structure.root_positions
    # How far a unit of each standard score moves each part's predictor, in the order of `owners`.
    loadings = {
        part: [
            sum(
                rows.slopes[j] * position[where[j, k]]
                for j, owner in enumerate(owners)
                if owner == part and where[j, k] >= 0
            )
            for k in range(len(owners))
        ]
        for part in parts
    }
    scores = [*at.fine[:, rows.subject], *at.coarse[rows.coarse]]
    predictors = layout.predictors(segment, rows.strip, position, ())
    for part in parts:
        predictors[part] += sum(loading * score for loading, score in zip(loadings[part], scores, strict=True))
    taylor = row_loglik(segment, rows.strip, predictors, parts)
    loading = {part: jnp.stack(jnp.broadcast_arrays(rows.slopes[0], *loadings[part])[1:]) for part in parts}
    first: Any = sum(loading[part] * taylor.slope(part) for part in parts)
    second: Any = -sum(
        loading[one][:, None] * loading[other] * taylor.curvature(one, other) for one in parts for other in parts
    )

    def by_subject(values: Array) -> Array:
        return jnp.zeros((*values.shape[:-1], subjects)).at[..., rows.subject].add(values)

    values = by_subject(taylor.value[0]) - (at.fine**2).sum(0) / 2
    gradient = Scores(by_subject(first[:size]) - at.fine, (-at.coarse).at[rows.coarse].add(first[size:]))
    spread = inverse_root(jnp.eye(size)[..., None] + by_subject(second[:size, :size]), least_pivot)
    cross = jnp.zeros((size, *rows.met.shape)).at[:, rows.subject, rows.local].add(second[:size, size:])
    coupling = jnp.stack(transposed_times(spread[..., None], cross))
    schur = jnp.tile(jnp.eye(width), (count, 1)).at[rows.coarse[:, None], rows.coarse % width].add(second[size:, size:])
    if rows.met.shape[1] == at.coarse.size:
        schur -= jnp.einsum("esj,esk->jk", coupling, coupling)
    else:
        schur = schur.at[rows.met[:, :, None], rows.met[:, None] % width].add(
            -(coupling[..., None] * coupling[:, :, None]).sum(0)
        )
    schur = schur.reshape(count, width, width)
    return Point(values, gradient, Factored(spread, coupling, block_matrices.cholesky(schur)), schur)


def newton_step(rows: Rows, curvature: Factored, gradient: Scores) -> Scores:
    spread, coupling, schur_root = curvature
    scaled = jnp.stack(transposed_times(spread, gradient.fine))
    reduced = gradient.coarse.at[rows.met].add(-(coupling * scaled[..., None]).sum(0))
    if not reduced.size:
        return Scores(jnp.stack(lower_times(spread, scaled)), reduced)
    coarse = block_matrices.solve(schur_root, reduced)
    # Where the integrand is not concave, a short step up the slope will do.
    coarse = jnp.where(jnp.isfinite(coarse), coarse, 0.3 * jnp.tanh(reduced))
    return Scores(jnp.stack(lower_times(spread, scaled - (coupling * coarse[rows.met]).sum(-1))), coarse)


def _height(point: Point, at: Scores) -> Array:
    return point.values.sum() - at.coarse @ at.coarse / 2


def _largest(step: Scores) -> Array:
    return jnp.maximum(jnp.abs(step.fine).max(), jnp.abs(step.coarse).max(initial=0.0))


def find_modes(structure: Structure, rows: Rows, position: Array, guess: Scores) -> Scores:
    """Newton's method with step halving, until no score moves by more than `_MODE_TOLERANCE`."""

    def advance(state: tuple[Scores, Array, Scores, Array]) -> tuple[Scores, Array, Scores, Array]:
        best, height, step, count = state
        trial = jax.tree.map(jnp.add, best, step)
        point = evaluate(structure, rows, position, trial, 0.05)
        newton = newton_step(rows, point.curvature, point.gradient)
        fine = newton.fine / jnp.maximum(1.0, jnp.abs(newton.fine).max(0))
        newton = Scores(fine, newton.coarse / jnp.maximum(1.0, jnp.abs(newton.coarse).max(initial=0.0)))
        better = (_height(point, trial) >= height - 1e-12 * jnp.abs(height)) & jnp.isfinite(_largest(newton))
        shorter = jax.tree.map(lambda entry: 0.3 * entry, step)
        found, kept = (trial, _height(point, trial), newton), (best, height, shorter)
        best, height, step = jax.tree.map(lambda new, old: jnp.where(better, new, old), found, kept)
        return best, height, step, count + 1

    def unfinished(state: tuple[Scores, Array, Scores, Array]) -> Array:
        return (state[3] == 0) | ((_largest(state[2]) > _MODE_TOLERANCE) & (state[3] < _MOST_STEPS))

    start = jax.tree.map(jnp.zeros_like, guess), jnp.asarray(-jnp.inf), guess, jnp.asarray(0)
    best, _, step, _ = lax.while_loop(unfinished, advance, start)
    return jax.tree.map(jnp.add, best, step)


def _loglik(position: Array, structure: Structure, rows: Rows, modes: Scores) -> tuple[Array, tuple[Array, Factored]]:
    # One more Newton step moves nothing, but carries the derivative of the modes.
    near = evaluate(structure, rows, position, modes, 1e-6)
    curvature = lax.stop_gradient(near.curvature)
    modes = jax.tree.map(jnp.add, modes, newton_step(rows, curvature, near.gradient))
    point = evaluate(structure, rows, position, modes, 1e-6)
    by_subject = point.values + log(jnp.diagonal(point.curvature.spread).prod(-1))
    # The determinant's first order spares a second factorisation, and a derivative through it.
    change = block_matrices.inverse(curvature.schur_root) * (point.schur - lax.stop_gradient(near.schur))
    coarse = (modes.coarse @ modes.coarse + change.sum()) / 2 + block_matrices.half_log_determinant(
        curvature.schur_root
    )
    return by_subject.sum() - coarse, (by_subject, curvature)


def origin(structure: Structure, rows: Rows) -> Scores:
    return Scores(jnp.zeros((len(structure.factors[0]), len(rows.met))), jnp.zeros(structure.coarse_size))


def climb(structure: Structure, rows: Rows, task: Task) -> Maximum:
    """Maximise the approximation. The Hessian and the subjects' scores are forward differences."""
    size, subjects = task.start.size, len(rows.met)
    # The base point comes first, as the direction numbered `size`.
    directions = jnp.concatenate([jnp.array([size]), jnp.flatnonzero(task.free, size=size)])
    effects, (count, width) = len(structure.factors[0]), structure.coarse_shape
    shapes = (effects, effects, subjects), (effects, *rows.met.shape), (count, width, width)
    blank = Factored(*map(jnp.zeros, shapes))

    def expand(position: Array, latent: Latent) -> tuple[Expansion, Latent]:
        modes = find_modes(structure, rows, position, latent.modes)

        def visit(turn: Array, state: tuple[Factored, Array, Array]) -> tuple[Factored, Array, Array]:
            base, gradients, values = state
            shifted = position + _DIFFERENCE * (jnp.arange(size) == directions[turn])
            # So near the base point, its curvature leads to the modes in one step.
            step = newton_step(rows, base, evaluate(structure, rows, shifted, modes, 1e-6).gradient)
            moved = jax.tree.map(lambda mode, change: jnp.where(turn == 0, mode, mode + change), modes, step)
            (total, (by_subject, curvature)), gradient = jax.value_and_grad(_loglik, has_aux=True)(
                shifted, structure, rows, moved
            )
            return (
                jax.tree.map(lambda new, old: jnp.where(turn == 0, new, old), curvature, base),
                gradients.at[directions[turn]].set(gradient),
                values.at[directions[turn]].set(jnp.concatenate([by_subject, moved.coarse, total[None]])),
            )

        state = blank, jnp.zeros((size + 1, size)), jnp.zeros((size + 1, subjects + count * width + 1))
        _, gradients, values = lax.fori_loop(0, 1 + task.free.sum(), visit, state)
        hessian, slopes = (
            jnp.where(task.free[:, None], (x[:-1] - x[-1]) / _DIFFERENCE, 0.0) for x in (gradients, values[:, :-1])
        )
        expansion = Expansion(values[-1, -1], gradients[-1], (hessian + hessian.T) / 2)
        return expansion, Latent(modes, values[-1, :subjects], slopes[:, :subjects], slopes[:, subjects:])

    nothing = jnp.zeros(subjects), jnp.zeros((size, subjects)), jnp.zeros((size, count * width))
    return solve(task, expand, Latent(origin(structure, rows), *nothing))


def posterior(structure: Structure, rows: Rows, position: Array) -> tuple[Scores, Array]:
    """The modes, and each subject's spread (effects, effects, subjects) given the coarse effects."""
    modes = find_modes(structure, rows, position, origin(structure, rows))
    return modes, evaluate(structure, rows, position, modes, 1e-6).curvature.spread
