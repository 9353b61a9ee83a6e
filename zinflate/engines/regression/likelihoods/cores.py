"""Long climbs: each evaluation's blocks are dealt to calls that share the cores, and the host takes the turns."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from zinflate import device
from zinflate_kernels.newton import Maximum, Progress, advance
from zinflate_kernels.regression.stage import Subjects, Task


def climb_dealt(run: Callable[[list[Task]], list[Maximum]], tasks: Sequence[Task], hands: int) -> list[Maximum]:
    """What `run(tasks)` gives, without the subjects' modes."""
    # A climb's memory is the number of its best evaluation, whose subjects are kept here by hand.
    climbs = [Progress.at(task.start, np.int64(-1)) for task in tasks]
    kept = [[Subjects._make([None] * len(Subjects._fields))] * hands for _ in tasks]
    while active := [i for i, task in enumerate(tasks) if climbs[i].unfinished(task.max_evaluations)]:
        found = run([_hand(tasks[i], climbs[i], kept[i], first) for i in active for first in range(hands)])
        for place, index in enumerate(active):
            own, task, number = found[place * hands :][:hands], tasks[index], climbs[index].best.evaluations
            expansion = jax.tree.map(lambda *terms: sum(terms), *(maximum.expansion for maximum in own))
            (climbs[index],) = device.run_all(
                advance, (), climbs[index], [(expansion, number, task.free, task.tolerance)]
            )
            if climbs[index].best.memory == number:
                kept[index] = [maximum.memory for maximum in own]
    return [climb.best._replace(memory=_gathered(own)) for climb, own in zip(climbs, kept, strict=True)]


def _hand(task: Any, climb: Progress, kept: list[Subjects], first: int) -> Task:
    """One evaluation of the blocks that fall to hand number `first`. Hand 0 carries the pull."""
    return task._replace(
        start=climb.best.position + climb.step,
        free=np.zeros_like(task.free),
        first_block=task.first_block + first,
        block_count=(task.block_count - first - 1) // len(kept) + 1,
        stride=np.int64(len(kept)),
        max_evaluations=np.int64(1),
        pull=task.pull * (first == 0),
        modes=kept[first].modes,
    )


def _gathered(hands: list[Subjects]) -> Subjects:
    def in_order(blocks: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(blocks, axis=1).reshape(len(blocks) * len(blocks[0]), *blocks[0].shape[1:])

    loglik, _, highest, scores, products = zip(*hands, strict=True)
    return Subjects._make((in_order(loglik), None, in_order(highest), in_order(scores), sum(products)))
