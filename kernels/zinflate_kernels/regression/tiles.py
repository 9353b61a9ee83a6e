"""A product grid of nodes cut into tiles of one shape, so that refining it compiles nothing."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from zinflate_kernels.regression.layout import Layout
from zinflate_kernels.skewed_nodes import bent_rule

# The Hessian needs five nodes on an axis even where the value needs one.
TILE = 6
# A rung of this ladder is the number of nodes on one axis.
LADDER = (6, 12, 18, 24, 36, 48, 72, 108, 156)
_MOST_HERMITE = 18


def tile_shape(layout: Layout) -> tuple[int, int]:
    """Nodes in a tile along the outer axes, those of the class parts, and along the inner ones."""
    outer, inner = layout.outer_effects, len(layout.effects) - layout.outer_effects
    return TILE if outer else 1, TILE ** min(inner, 1 if outer else 2)


def tile_count(layout: Layout, counts: Sequence[Any]) -> Any:
    return math.prod(counts) // math.prod(tile_shape(layout))


@functools.cache
def _rules() -> np.ndarray:
    """(row of `bent_rule`, rung, node)."""
    return np.stack(
        [np.pad(bent_rule(count, count > _MOST_HERMITE), ((0, 0), (0, LADDER[-1] - count))) for count in LADDER],
        axis=1,
    )


def node_counts(rungs: Array) -> list[Array]:
    return list(jnp.asarray(LADDER)[rungs])


def tile(layout: Layout, rungs: Array, index: Array) -> list[Array]:
    """Each axis's rows of `bent_rule`, which broadcast to (outer, inner, 1)."""
    counts, split = node_counts(rungs), layout.outer_effects
    outer, inner = tile_shape(layout)
    row, column = jnp.divmod(index, math.prod(counts[split:]) // inner)
    flat = [
        (row * outer + jnp.arange(outer))[:, None, None],
        (column * inner + jnp.arange(inner))[None, :, None],
    ]
    found = []
    for axis, count in enumerate(counts):
        flat[axis >= split], digit = jnp.divmod(flat[axis >= split], count)
        found.append(jnp.asarray(_rules())[:, rungs[axis], digit])
    return found
