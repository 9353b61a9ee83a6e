"""Where a block's subjects have their nodes, one tile at a time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels.regression import tiles
from zinflate_kernels.regression.layout import Layout
from zinflate_kernels.regression.modes import Mode
from zinflate_kernels.skewed_nodes import Shape
from zinflate_kernels.small_matrices import lower_times
from zinflate_kernels.special import shares


class Nodes(NamedTuple):
    """One tile of grid number `grid` around mode number `owner`: its nodes in units of that mode's spread and
    as standard scores, and the log and the factor that weight the integrand there."""

    owner: Array
    grid: Array
    x: Sequence[Array]
    z: list[Array]
    log_weight: Array
    factor: Array


class Rule(NamedTuple):
    """Each of `modes` has the `grids`, with a shape along the second axis of `shapes`.

    Subjects marked `scattered` have scattered nodes in their place. Those need no shape, so only the `last`
    sweep visits them.
    """

    modes: tuple[Mode, ...]
    shapes: Shape
    grids: tiles.Grids
    rungs: Array
    scattered: Array | None
    last: Array

    def tile_count(self, layout: Layout) -> Array:
        needed = (
            self.grids.tiles.sum() * sum(mode.height > -jnp.inf for mode in self.modes[1:]) + self.grids.tiles.sum()
        )
        if self.scattered is not None:
            needed = jnp.where(self.scattered, self.last * tiles.scattered_count(layout, self.rungs), needed)
        return needed.max()

    def nodes(self, layout: Layout, index: Array) -> Nodes:
        nodes = self._on_grid(layout, index)
        if self.scattered is None:
            return nodes
        z, weight = tiles.scattered(layout, self.rungs, index, self.scattered.size)
        weight *= index < tiles.scattered_count(layout, self.rungs)
        return nodes._replace(
            owner=jnp.minimum(nodes.owner, 1),
            z=[jnp.where(self.scattered, own, other) for own, other in zip(z, nodes.z, strict=True)],
            log_weight=jnp.where(self.scattered, 0.0, nodes.log_weight),
            factor=jnp.where(self.scattered, weight, nodes.factor * (nodes.owner < 2)),
        )

    def _on_grid(self, layout: Layout, index: Array) -> Nodes:
        modes, grids = self.modes, self.grids
        owner, index = jnp.divmod(index, grids.tiles.sum())
        past = index >= grids.tiles.cumsum()
        grid, index = past.sum(), index - (past * grids.tiles).sum()
        mode = jax.tree.map(lambda first, last: jnp.where(owner == 0, first, last), modes[0], modes[-1])
        shapes = zip(*(jnp.where(owner == 0, field[:, 0], field[:, -1]) for field in self.shapes), strict=True)
        rules = tiles.tile(layout, grids.counts[grid], index)
        placed = (Shape(*shape).place(axis, *rules[axis][:-1]) for axis, shape in enumerate(shapes))
        x, jacobians = zip(*placed, strict=True)
        z = [mode.centre[j] + offset for j, offset in enumerate(lower_times(mode.spread, x))]
        factor = math.prod(jacobians) * mode.volume
        if len(modes) > 1:
            # Two modes divide the integrand between them as their normal approximations do.
            first, second = (each.height - each.distance(z) / 2 for each in modes)
            factor *= jnp.where(owner == 0, *shares(first - second))
        return Nodes(owner, grid, x, z, jnp.asarray(sum(rule[-1] for rule in rules)), factor)
