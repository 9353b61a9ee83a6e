"""A fixed number of iterations of any step, compiled once for each step and shape of data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels import sharing
from zinflate_kernels.compiling import ONE_CORE

# (key, state, data, iteration) -> (state, draw). It must be hashable and equal from call to call.
Step = Callable[[Array, Any, Any, Array], tuple[Any, dict[str, Array]]]


def _block(
    step: Step, length: int, seed: int, chain: int, first: int, state: Any, data: Any
) -> tuple[Any, dict[str, Array]]:
    """The state after iterations `first` to `first + length - 1` of one chain, and their draws.

    An iteration's key depends on the seed, the chain and its number alone, so a run can stop anywhere.
    """
    key = jax.random.fold_in(jax.random.key(seed), chain)

    def advance(state: Any, iteration: Array) -> tuple[Any, dict[str, Array]]:
        return step(jax.random.fold_in(key, iteration), state, data, iteration)

    return sharing.whole(jax.lax.scan(advance, state, first + jnp.arange(length)))


run_block = jax.jit(_block, static_argnums=(0, 1), compiler_options=ONE_CORE)


@partial(jax.jit, static_argnums=(0, 1))
def run_blocks(
    step: Step, length: int, seed: int, first: int, states: list[Any], data: Any
) -> list[tuple[Any, dict[str, Array]]]:
    """`run_block` for all chains as one batch, which suits an accelerator."""
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)
    batch = jax.vmap(lambda chain, state: _block(step, length, seed, chain, first, state, data))
    results = batch(jnp.arange(len(states)), stacked)
    return [jax.tree.map(lambda leaf, chain=chain: leaf[chain], results) for chain in range(len(states))]
