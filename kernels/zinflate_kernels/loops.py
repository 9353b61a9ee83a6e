"""Sums over a run of array slices whose length is known only at run time."""

import operator
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax


def sum_over_slices(
    table: Array, start: Any, count: Any, term: Callable[[Array], Any], zeros: Any, stride: Any = 1
) -> Any:
    """`zeros` plus `term(table[index])` for `count` indices from `start`."""

    # Each slice is fetched a turn early: fused with the arithmetic, slicing stops it from vectorising.
    def add(turn: Array, state: tuple[Array, Any]) -> tuple[Array, Any]:
        return fetch(start + (turn + 1) * stride), jax.tree.map(operator.add, state[1], term(state[0]))

    def fetch(index: Array) -> Array:
        return lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)

    return lax.fori_loop(0, count, add, (fetch(start), zeros))[1]
