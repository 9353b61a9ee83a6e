"""What a model expects of a row, averaged over its random effects."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels.distributions import Distribution, Predictors
from zinflate_kernels.loops import sum_over_slices
from zinflate_kernels.taylor import variables


class Cases(NamedTuple):
    """Part p's predictor is `centre[p] + spread[p] @ z`, for standard normal z; rows lie along the last axis."""

    centre: Array
    spread: Array
    trials: Array
    y: Array


class Rule(NamedTuple):
    """(tiles, a weight and then each axis, nodes in a tile), of which the first `used` tiles are used."""

    tiles: Array
    used: Array


def quantity(distribution: Distribution, name: str, y: Array, trials: Array, predictors: Predictors) -> Array:
    if name == "mean":
        return distribution.moments(trials, predictors).mean
    if name in ("p_zero", "probability"):
        y = jnp.zeros_like(y) if name == "p_zero" else y
        possible = y <= trials if distribution.bounded else True
        return jnp.where(possible, jnp.exp(distribution.logpmf(jnp.where(possible, y, 0.0), trials, predictors)), 0.0)
    if name == "logpmf":
        return distribution.logpmf(y, trials, predictors)
    if name == "count_mean":
        return distribution.count_moments(trials, predictors).mean
    return distribution.class_shares(trials, predictors)[name]


def average(distribution: Distribution, names: tuple[str, ...], slopes: bool, rule: Rule, cases: Cases) -> Array:
    """Each quantity's average, as (names, 1, rows). With `slopes` the middle axis goes on with its
    derivatives by each entry of `centre` and then of `spread`."""
    parts, axes, rows = cases.spread.shape

    def quantities(predictors: Array) -> Array:
        by_part = dict(zip(distribution.parts, predictors, strict=True))
        found = (quantity(distribution, name, cases.y, cases.trials, by_part) for name in names)
        return jnp.stack([jnp.broadcast_to(entry, predictors.shape[1:]) for entry in found])

    def term(tile: Array) -> Array:
        weights, z = tile[0, :, None], tile[1:, :, None]
        predictors = cases.centre[:, None] + sum(cases.spread[:, axis, None] * z[axis] for axis in range(axes))
        found = [quantities(predictors)]
        if slopes:
            linear = jax.linearize(quantities, predictors)[1]
            by_part = [linear(jnp.zeros_like(predictors).at[part].set(1.0)) for part in range(parts)]
            found += by_part + [slope * node for slope in by_part for node in z]
        return jnp.stack([(weights * entry).sum(1) for entry in found], axis=1)

    zeros = jnp.zeros((len(names), 1 + slopes * parts * (1 + axes), rows))
    return sum_over_slices(rule.tiles, 0, rule.used, term, zeros)


def constants(distribution: Distribution, _: None, rows: tuple[Array, Array]) -> Array:
    """The term of each row's log-likelihood that the stages leave out."""
    return distribution.log_constant(*rows)


def derivatives(distribution: Distribution, _: None, rows: tuple[Array, Array, Array]) -> Array:
    """The slope and curvature (2, parts, rows) of each row's log-likelihood by each of its predictors.

    `rows` are the predictors (parts, rows), the outcomes and the trials.
    """
    predictors, y, trials = rows
    parts = distribution.parts
    found: Any = distribution.log_kernel(y, trials, variables(dict(zip(parts, predictors, strict=True)), parts))
    both = [found.slope(part) for part in parts], [found.curvature(part, part) for part in parts]
    # Fused with the stacking, the arithmetic does not vectorise.
    rows_of = jax.lax.optimization_barrier([[jnp.broadcast_to(entry, y.shape) for entry in order] for order in both])
    return jnp.array(rows_of)


def draw(distribution: Distribution, seed: Array, rows: tuple[Array, Array, Array]) -> Array:
    """Outcomes for `rows`: predictors (parts, rows), trials, and the rows' numbers, the first of which
    picks the random stream."""
    predictors, trials, numbers = rows
    key = jax.random.fold_in(jax.random.key(seed), numbers[0])
    return distribution.sample(key, trials, dict(zip(distribution.parts, predictors, strict=True)))


def invert(distribution: Distribution, _: None, rows: tuple[Array, Array, Array]) -> Array:
    """`draw` from two uniform numbers for each row, in place of its number. Large counts are left NaN."""
    predictors, trials, uniforms = rows
    return distribution.invert(uniforms, trials, dict(zip(distribution.parts, predictors, strict=True)))
