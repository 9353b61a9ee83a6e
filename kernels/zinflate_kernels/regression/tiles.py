"""Product grids of nodes cut into tiles of one shape, so that refining them compiles nothing.

The outer axes are the class parts' effects and the inner ones the count parts'. A rule is given by its `rungs`:
each axis's place on its ladder of node counts.

A hurdle with four effects would need thousands of nodes. But its two sides meet only through their
correlation, so each is refined with the other coarse: the log integral is that of (fine, coarse), plus
(coarse, fine), less (coarse, coarse). A last rung says how coarse, and at its top the rule is the full grid.
"""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from zinflate_kernels.regression.layout import Layout
from zinflate_kernels.scattered_nodes import sobol, spread_out
from zinflate_kernels.skewed_nodes import LATTICE, bent_rule

RUNGS = 11
# The first count of a ladder is the tile's, and rung 0 is the second.
_LADDER = (6, 6, 12, 18, 24, 36, 48, 72, 108, 156, 228, 336)
_OUTER_OF_FOUR, _INNER_OF_FOUR = (3, 6, 9, *_LADDER[2:-1]), (2, 4, 6, 8, *_LADDER[2:-2])
_COUNTS = np.unique([_LADDER, _OUTER_OF_FOUR, _INNER_OF_FOUR])
_MOST_HERMITE = 18


class Grids(NamedTuple):
    """The node `counts` (grids, axes) of a rule's grids, their `signs` in its sum, and how many `tiles` each has."""

    counts: Any
    signs: Any
    tiles: Any


def ladders(layout: Layout) -> np.ndarray:
    """(axes, 1 + RUNGS)."""
    axes, outer = len(layout.effects), layout.outer_effects
    return np.array([_LADDER] * axes if axes < 4 else [_OUTER_OF_FOUR] * outer + [_INNER_OF_FOUR] * (axes - outer))


def grid_count(layout: Layout) -> int:
    return 3 if len(layout.effects) == 4 and len(layout.segments) == 2 and 0 < layout.outer_effects < 4 else 1


def least_rungs(layout: Layout) -> tuple[int, ...]:
    """The Hessian needs five nodes on an axis, even where the value needs one."""
    return (*(int(ladder[1] < 5) for ladder in ladders(layout)), *[0] * (grid_count(layout) > 1))


def node_counts(layout: Layout, rungs: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(ladder[1 + rung]) for ladder, rung in zip(ladders(layout), rungs, strict=False))


def rungs_for(layout: Layout, counts: tuple[int, ...]) -> tuple[int, ...]:
    """The rungs of the full grid with these `counts` of nodes."""
    rungs = [int(np.searchsorted(ladder[1:], count)) for ladder, count in zip(ladders(layout), counts, strict=True)]
    return (*rungs, *[2 * max(rungs) + 2] * (grid_count(layout) > 1))


def _tile_counts(layout: Layout) -> list[list[int]]:
    """A tile's nodes on each outer axis, and on each inner one."""
    outer, inner = (side.tolist() for side in np.split(ladders(layout)[:, 0], [layout.outer_effects]))
    if len(layout.effects) == 4:
        return [outer, inner]
    return [side[:most] + [1] * len(side[most:]) for side, most in ((outer, 1), (inner, 1 if outer else 2))]


def tile_shape(layout: Layout) -> tuple[int, ...]:
    """Nodes in a tile along the outer axes and along the inner ones."""
    return tuple(map(math.prod, _tile_counts(layout)))


def scatters(layout: Layout) -> bool:
    return layout.mixture and len(layout.effects) > 1


def scattered_count(layout: Layout, rungs: Any) -> Any:
    """How many tiles of `scattered` a subject gets by the first axis's rung; 0 while the grid is the cheaper."""
    axes = len(layout.effects)
    count = 2 ** (axes + 1 + (rungs[0] * axes + 3) // 4)
    return count * (count >= 32) * scatters(layout)


def scattered(layout: Layout, rungs: Array, index: Array, lanes: int) -> tuple[list[Array], Array]:
    """One tile of `scattered_nodes`: each axis's standard scores, and the weights (outer, inner, lanes).

    Lanes take successive runs of the sequence, so that their errors cancel. Each rung deals them anew.
    """
    count, scores, weights = scattered_count(layout, rungs), [], []
    shifts = iter(sobol(len(layout.effects), (np.arange(lanes) + 11 * rungs[0]) % LATTICE * count + index))
    for counts, shape in zip(_tile_counts(layout), ((-1, 1, 1), (1, -1, 1)), strict=True):
        for cells, cell in zip(counts, np.indices(counts), strict=True):
            score, weight = spread_out((cell.reshape(shape) + next(shifts)) / cells)
            scores.append(score)
            weights.append(weight / cells)
    return scores, math.prod(weights) / jnp.maximum(count, 1)


def grids(layout: Layout, rungs: Any, inner_matters: Any = True, xp: Any = jnp) -> Grids:
    """Without rows that read them, the inner axes are standard normal and need one tile. `xp` may be NumPy."""
    table, axes = xp.asarray(ladders(layout)), np.arange(len(layout.effects))
    inner = axes >= layout.outer_effects
    counts = table[axes, xp.where(inner_matters | ~inner, rungs[axes] + 1, 0)][None]
    signs = xp.ones(1, int)
    if grid_count(layout) > 1:
        # The sides take turns, and the outer one's is the cheaper.
        fine, coarse = counts[0], xp.minimum(counts[0], table[axes, (rungs[-1] + ~inner) // 2])
        counts = xp.stack([xp.where(inner, coarse, fine), xp.where(inner, fine, coarse), coarse])
        # A grid that equals the last one cancels it.
        kept = (counts[:2] != coarse).any(1).astype(int)
        signs = xp.append(kept, 1 - kept.sum())
    return Grids(counts, signs, abs(signs) * counts.prod(1) // math.prod(tile_shape(layout)))


@functools.cache
def _rules() -> np.ndarray:
    """(row of `bent_rule`, place in `_COUNTS`, node)."""
    return np.stack(
        [np.pad(bent_rule(count, count > _MOST_HERMITE), ((0, 0), (0, _COUNTS[-1] - count))) for count in _COUNTS],
        axis=1,
    )


def tile(layout: Layout, counts: Array, index: Array) -> list[Array]:
    """Each axis's rows of `bent_rule`, which broadcast to (outer, inner, 1)."""
    split, (outer, inner) = layout.outer_effects, tile_shape(layout)
    row, column = jnp.divmod(index, math.prod(counts[split:]) // inner)
    flat = [
        (row * outer + jnp.arange(outer))[:, None, None],
        (column * inner + jnp.arange(inner))[None, :, None],
    ]
    places = jnp.asarray(np.searchsorted(_COUNTS, np.arange(_COUNTS[-1] + 1)))[counts]
    found = []
    for axis, count in enumerate(counts):
        flat[axis >= split], digit = jnp.divmod(flat[axis >= split], count)
        found.append(jnp.asarray(_rules())[:, places[axis], digit])
    return found
