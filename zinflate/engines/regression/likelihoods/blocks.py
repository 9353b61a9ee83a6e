"""No random effects, or one grouping factor integrated by quadrature."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from zinflate import device
from zinflate.engines.regression.climbs import Climb, Peak, SubjectScores
from zinflate.engines.regression.likelihoods import packing
from zinflate.engines.regression.likelihoods.base import Likelihood
from zinflate.engines.regression.likelihoods.cores import climb_dealt
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate_kernels.newton import Maximum
from zinflate_kernels.padding import padded_size, snug_size
from zinflate_kernels.regression import stage, tiles
from zinflate_kernels.regression.layout import Layout, Tables

MOST_EFFECTS = 4
_MOST_TILES = 2048
# In one call. XLA holds memory for every turn of its loops until the call ends.
_MOST_BLOCKS = 1024
# Work is counted in rows times nodes. A row without random effects costs about as much as four of those.
_LEAST_HAND, _NODES_A_ROW = 200_000, 4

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
        return max(rungs) < tiles.RUNGS and _tile_count(self.layout, rungs) <= _MOST_TILES

    def rungs_for(self, nodes: tuple[int, ...]) -> tuple[int, ...]:
        return tiles.rungs_for(self.layout, nodes) if nodes else self.least_rungs

    def capacity(self, rules: Sequence[tuple[int, ...]]) -> stage.Capacity:
        if not self.axes:
            return stage.Capacity(0, 0)
        blocks = packing.block_capacity(self.arrangements)
        most = max(_tile_count(self.layout, rungs) for rungs in rules)
        return stage.Capacity(blocks, padded_size(most, 32 if self.axes < 3 else 256, 8))


@functools.lru_cache(1024)
def _tile_count(layout: Layout, rungs: tuple[int, ...]) -> int:
    """For one mode. A mixture has room for two, which holds its scattered nodes too."""
    rule = np.array(rungs)
    return int(max(tiles.grids(layout, rule, xp=np).tiles.sum(), tiles.scattered_count(layout, rule) // 2))


class Blocks(Quadrature):
    """`width` climbs share a vmap; by default that suits the device."""

    def __init__(self, members: Sequence[tuple[Sample, Scaling]], width: int | None = None):
        samples, scalings = zip(*members, strict=True)
        self.layout = layout = packing.layout_of(samples[0], scalings)
        self.least_rungs, self.size, self.width = tiles.least_rungs(layout), layout.size, width
        shape = packing.strip_shape(samples[0], packing.lane_scale(layout))
        least_sample = max(2048, 100 * scalings[0].size)
        self.arrangements = [packing.arrange(*member, layout, shape, least_sample) for member in members]
        self.tables = self._on_device(list(zip(samples, scalings, self.arrangements, strict=True)))
        self.positions = [packing.kernel_positions(layout, scaling) for scaling in scalings]
        self.first_blocks = np.cumsum([0, *(arrangement.levels[-1] for arrangement in self.arrangements)])

    def around(self, climb: Climb) -> tuple[Tables, stage.Task, np.ndarray]:
        """The data of `stage.unit_logliks` for the first member, with its subjects' modes at the end of `climb`."""
        task, capacity = self.task(0, climb, 0, self.arrangements[0].levels[-1]), self.capacity([climb.rungs])
        modes = self._call(capacity, [task])[0].memory.modes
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
        capacity = self.capacity([climb.rungs for _, climb in climbs])
        peaks = []
        for (member, climb), found in zip(climbs, self._run(capacity, tasks), strict=True):
            subjects = found.memory
            if not self.axes:
                peaks.append(self.peak(member, climb, found, subjects.score_products))
            elif climb.level in (-1, self.level_count(member) - 1):
                values = self.arrangements[member].by_subject(subjects.loglik)
                scores = functools.partial(self._subject_scores, member, subjects.scores, subjects.highest_mode)
                peaks.append(self.peak(member, climb, found, None, values, scores))
            else:
                peaks.append(self.peak(member, climb, found))
        return peaks

    def _subject_scores(self, member: int, scores: np.ndarray, modes: np.ndarray) -> SubjectScores:
        arrangement = self.arrangements[member]
        own = scores[: arrangement.levels[-1], self.positions[member]], modes[: arrangement.levels[-1]]
        scores, modes = (arrangement.by_subject(values.swapaxes(0, 1)) for values in own)
        return SubjectScores(scores.T, [modes], [])

    def _on_device(self, members: list[packing.Member]) -> Tables:
        return jax.device_put(packing.pack(self.layout, members))

    def _call(self, capacity: stage.Capacity, tasks: list[stage.Task]) -> list[Maximum]:
        if device.on_cpu() and not self.width:
            # Dealt or not, a climb then has one program.
            first = stage.first_modes(self.layout, capacity, self.tables, np)
            tasks = [task._replace(modes=first) if task.modes is None else task for task in tasks]
        width = self.width or packing.batch_width(self.layout, self.arrangements[0].lanes, capacity.tiles)
        return device.run_all(stage.climb, (self.layout, capacity), self.tables, tasks, width, one_core=True)

    def _run(self, capacity: stage.Capacity, tasks: list[stage.Task]) -> list[Maximum]:
        run = functools.partial(self._call, capacity._replace(blocks=min(capacity.blocks, _MOST_BLOCKS)))
        cores = device.spare_cores() if device.on_cpu() and not self.width else 1
        hands = 1
        if len(tasks) < 2 * cores:
            hands = max(min(cores // math.gcd(cores, len(tasks)), *map(self._most_hands, tasks)), 1)
        if self.axes:
            hands *= -(-max(int(task.block_count) for task in tasks) // (hands * _MOST_BLOCKS))
        return climb_dealt(run, tasks, hands) if hands > 1 else run(tasks)

    def _most_hands(self, task: stage.Task) -> int:
        """Into how many an evaluation can be dealt before the dealing costs more than it saves."""
        nodes = _NODES_A_ROW
        if self.axes:
            nodes = math.prod(tiles.tile_shape(self.layout)) * _tile_count(self.layout, tuple(task.rungs.tolist()))
        whole = self.arrangements[0]
        work = nodes * max(cells.size for cells in whole.cells) * task.block_count // whole.levels[-1]
        return int(min(task.block_count, work // _LEAST_HAND))


class ShardedBlocks(Blocks):
    """One sample, its blocks dealt to all devices."""

    def __init__(self, member: tuple[Sample, Scaling], mesh: Mesh):
        self.mesh = mesh
        super().__init__([member])

    def _on_device(self, members: list[packing.Member]) -> Tables:
        ((sample, scaling, whole),) = members
        hands = [whole.dealt(first, self.mesh.size) for first in range(self.mesh.size)]
        strips = max(len(cells) for hand in hands for cells in hand.cells)
        tables = [packing.pack(self.layout, [(sample, scaling, hand)], strips) for hand in hands]
        return jax.tree.map(lambda *own: device.spread(np.stack(own)), *tables)

    def _run(self, capacity: stage.Capacity, tasks: list[stage.Task]) -> list[Maximum]:
        # Every process must make the same calls in the same order.
        program = device.sharded(stage.climb_sharded, self.mesh, self.layout, capacity)
        return [jax.tree.map(np.asarray, program(self.tables, task)) for task in tasks]
