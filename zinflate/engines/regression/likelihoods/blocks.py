"""No random effects, or one grouping factor integrated by quadrature."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from zinflate import device
from zinflate.engines.regression.likelihoods import packing
from zinflate.engines.regression.likelihoods.base import Likelihood
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.search import Climb, Peak
from zinflate_kernels.newton import Maximum
from zinflate_kernels.padding import padded_size, snug_size
from zinflate_kernels.regression import stage, tiles
from zinflate_kernels.regression.layout import Layout, Tables

MOST_EFFECTS = 4
_MOST_TILES = 2048
_GPU_LANE_SCALE = 64

# From a position to each subject's or row's log-likelihood, and the log of a weight on their product.
Weigher = Callable[[np.ndarray], tuple[np.ndarray, float]]


class Quadrature(Likelihood):
    """A likelihood whose subjects lie in blocks."""

    layout: Layout
    arrangements: list[packing.Arrangement]

    @abstractmethod
    def weigher(self, climb: Climb) -> Weigher:
        """The first member's likelihood for importance sampling near `climb.start`, on its rule."""

    def allows(self, rungs: tuple[int, ...]) -> bool:
        return max(rungs) < len(tiles.LADDER) and self._tiles(rungs) <= _MOST_TILES

    def capacity(self, rules: Sequence[tuple[int, ...]]) -> stage.Capacity:
        if not self.axes:
            return stage.Capacity(0, 0)
        blocks = packing.strip_capacity(max(len(arrangement.cells[0]) for arrangement in self.arrangements))
        return stage.Capacity(blocks, padded_size(max(map(self._tiles, rules)), 32 * 8 ** max(self.axes - 2, 0), 8))

    def _tiles(self, rungs: tuple[int, ...]) -> int:
        return tiles.tile_count(self.layout, [tiles.LADDER[rung] for rung in rungs])


class Blocks(Quadrature):
    """`width` climbs share a vmap; by default that suits the device."""

    def __init__(self, members: Sequence[tuple[Sample, Scaling]], width: int | None = None):
        samples, scalings = zip(*members, strict=True)
        self.layout = layout = packing.layout_of(samples[0], scalings)
        self.axes, self.size, self.width = len(layout.effects), layout.size, width
        shape = packing.strip_shape(samples[0], 1 if device.on_cpu() else _GPU_LANE_SCALE)
        least_sample = max(2048, 100 * scalings[0].size)
        self.arrangements = [packing.arrange(sample, layout, shape, least_sample) for sample in samples]
        self.tables = self._on_device(list(zip(samples, scalings, self.arrangements, strict=True)))
        self.positions = [packing.kernel_positions(layout, scaling) for scaling in scalings]
        self.first_blocks = np.cumsum([0, *(arrangement.levels[-1] for arrangement in self.arrangements)])

    def around(self, climb: Climb) -> tuple[Tables, stage.Task, np.ndarray]:
        """The data of `stage.unit_logliks` for the first member, with its subjects' modes at the end of `climb`."""
        task, static = (
            self.task(0, climb, 0, self.arrangements[0].levels[-1]),
            (self.layout, self.capacity([climb.rungs])),
        )
        modes = device.run_all(stage.climb, static, self.tables, [task], self.width)[0].memory.modes
        return jax.device_put((self.tables, task, modes))

    def weigher(self, climb: Climb) -> Weigher:
        arrangement, data = self.arrangements[0], self.around(climb)
        capacity = (
            self.capacity([climb.rungs]) if self.axes else stage.Capacity(snug_size(arrangement.levels[-1], 1), 0)
        )

        def weigh(position: np.ndarray) -> tuple[np.ndarray, float]:
            (units,) = device.run_all(stage.unit_logliks, (self.layout, capacity), data, [self.padded(position)])
            return arrangement.by_subject(units), 0.0

        return weigh

    def level_count(self, member: int) -> int:
        return len(self.arrangements[member].levels)

    def climb(self, climbs: Sequence[tuple[int, Climb]]) -> list[Peak]:
        tasks = [
            self.task(m, climb, self.first_blocks[m], self.arrangements[m].levels[climb.level]) for m, climb in climbs
        ]
        static = self.layout, self.capacity([climb.rungs for _, climb in climbs])
        peaks = []
        for (member, climb), found in zip(climbs, self._run(static, tasks), strict=True):
            values = self.arrangements[member].by_subject(found.memory.loglik) if self.axes else None
            peaks.append(self.peak(member, climb, found, found.memory.score_products, values))
        return peaks

    def _on_device(self, members: list[packing.Member]) -> Tables:
        return jax.device_put(packing.pack(self.layout, members))

    def _run(self, static: tuple[Layout, stage.Capacity], tasks: list[stage.Task]) -> list[Maximum]:
        return device.run_all(stage.climb, static, self.tables, tasks, self.width)


class ShardedBlocks(Blocks):
    """One sample, its blocks dealt to all devices."""

    def __init__(self, member: tuple[Sample, Scaling], mesh: Mesh):
        self.mesh = mesh
        super().__init__([member])

    def _on_device(self, members: list[packing.Member]) -> Tables:
        ((sample, scaling, whole),) = members
        hands = [whole.dealt(first, self.mesh.size) for first in range(self.mesh.size)]
        strips = max(len(hand.cells[0]) for hand in hands)
        tables = [packing.pack(self.layout, [(sample, scaling, hand)], strips) for hand in hands]
        return jax.tree.map(lambda *own: device.spread(np.stack(own)), *tables)

    def _run(self, static: tuple[Layout, stage.Capacity], tasks: list[stage.Task]) -> list[Maximum]:
        # Every process must make the same calls in the same order.
        program = device.sharded(stage.climb_sharded, self.mesh, *static)
        return [jax.tree.map(np.asarray, program(self.tables, task)) for task in tasks]
