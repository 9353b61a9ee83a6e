"""Sums and products in which each visit meets only its own cluster's slot."""

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels import sharing


def sizes(labels: Array, present: Array, slots: int) -> Array:
    return jnp.sum((labels == jnp.arange(slots)[:, None]) & present, axis=1)


def fitted(design: Array, coefficients: Array, slot: Array) -> Array:
    """Each visit's mean (N,) under the `coefficients` (H, columns) of its `slot` (N,)."""
    return jnp.take_along_axis(design @ coefficients.T, slot[:, None], 1, mode="promise_in_bounds")[:, 0]


def means(design: Array, coefficients: Array, slot: Array) -> Array:
    """`fitted` for every item, (Q, N)."""
    return jax.lax.map(lambda item: fitted(design, item, slot), coefficients)


def all_means(design: Array, coefficients: Array) -> Array:
    """The means (H, Q, N) that the visits would have in each slot."""
    items, slots, columns = coefficients.shape
    return (coefficients.swapaxes(0, 1).reshape(-1, columns) @ design.T).reshape(slots, items, -1)


def totals(design: Array, values: Array, slot: Array, slots: int) -> Array:
    """The transpose of `fitted`: each slot's sum of `values` times the design, (H, columns)."""
    return jnp.where(slot == jnp.arange(slots)[:, None], values, 0.0) @ design


def gram(design: Array, weights: Array) -> Array:
    """W' diag(weights) W, at a cost in proportion to the number of weights that are not zero."""
    return sharing.summed(lambda _, __, *part: _gram(*part), design, weights)


def _gram(design: Array, weights: Array) -> Array:
    visits, columns = design.shape
    chunk = min(visits, max(128, visits // 32))
    (chosen,) = jnp.nonzero(weights, size=visits + chunk, fill_value=visits)

    def add(index: Array, total: Array) -> Array:
        rows = jax.lax.dynamic_slice_in_dim(chosen, index * chunk, chunk)
        part = design.at[rows].get(mode="clip") * jnp.sqrt(weights.at[rows].get(mode="fill", fill_value=0.0))[:, None]
        return total + part.T @ part

    chunks = (jnp.count_nonzero(weights) + chunk - 1) // chunk
    return jax.lax.fori_loop(0, chunks, add, jnp.zeros((columns, columns)))
