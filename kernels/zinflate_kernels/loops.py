"""Sums over a run of array slices whose length is known only at run time."""

import operator
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax


def sum_over_range(start: Any, stop: Any, term: Callable[[Array], Any], zeros: Any) -> Any:
    """`zeros` plus `term(index)` for each index from `start` to `stop`."""
    return lax.fori_loop(start, stop, lambda index, total: jax.tree.map(operator.add, total, term(index)), zeros)


def sum_over_slices(table: Array, start: Any, stop: Any, term: Callable[[Array], Any], zeros: Any) -> Any:
    """`zeros` plus `term(table[index])` for each index from `start` to `stop`."""

    # Each slice is fetched a turn early: fused with the arithmetic, slicing stops it from vectorising.
    def add(index: Array, state: tuple[Array, Any]) -> tuple[Array, Any]:
        return fetch(index + 1), jax.tree.map(operator.add, state[1], term(state[0]))

    def fetch(index: Array) -> Array:
        return lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)

    return lax.fori_loop(start, stop, add, (fetch(start), zeros))[1]
