"""A study's scenarios, and the work for some of their replicates."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from zinflate import device
from zinflate.engines.truth import Reading, Truth
from zinflate.errors import InputError
from zinflate.runtime import float64
from zinflate.studies.designs import Design, grid
from zinflate.studies.truths import Source, Truths

_BATCH_ROWS = 5_000_000
FIT_COLUMNS = ["scenario", "replicate", "model", "criterion", "failure", "flagged"]
READING_COLUMNS = ["scenario", "replicate", "model", *Reading._fields]

# A row for each fit, and a row for each quantity that it estimates.
Batch = tuple[pd.DataFrame, pd.DataFrame]


@dataclass(frozen=True, eq=False)
class Scenario:
    """One true model under one design. `labels` tell it from the study's others."""

    number: int
    labels: dict[str, Any]
    source: Source
    design: Design
    candidates: Mapping[str, Mapping[str, Any]]
    effect: str | None
    seed: int

    @property
    def truth(self) -> Truth:
        return self.source.ready[0]

    @cached_property
    def batch(self) -> int:
        """How many replicates to hold at once."""
        return max(1, min(self.truth.batch, _BATCH_ROWS // len(self._rows(np.random.default_rng(0)))))

    def _rows(self, rng: np.random.Generator) -> pd.DataFrame:
        design, pilot = self.design, self.source.people
        if pilot and self.source.keeps_outcomes and not design.people:
            # People who keep their own outcomes must be drawn afresh, or every replicate would be the pilot.
            design = dataclasses.replace(design, people=len(pilot))
        return design.rows(self.source.ready[1], rng)

    def replicates(self, numbers: Sequence[int]) -> list[pd.DataFrame]:
        """The data of some replicates. Scenarios share their random numbers, which sharpens their contrasts."""
        streams = [np.random.default_rng([self.seed, number]) for number in numbers]
        frames = list(map(self._rows, streams))
        return frames if self.source.keeps_outcomes else self.truth.simulate_all(frames, streams)


@float64
def run_batch(scenario: Scenario, numbers: Sequence[int], kind: str) -> Batch:
    with device.using(kind):
        # On a CPU each core takes its share of the replicates from start to finish.
        count = min(device.core_count() if device.on_cpu() else 1, len(numbers))
        shares = device.side_by_side(partial(_run_share, scenario), [numbers[first::count] for first in range(count)])
    fits, readings = (sorted(chain(*side), key=itemgetter(1)) for side in zip(*shares, strict=True))
    return pd.DataFrame(fits, columns=FIT_COLUMNS), pd.DataFrame(readings, columns=READING_COLUMNS)


def _run_share(scenario: Scenario, numbers: Sequence[int]) -> tuple[list[tuple[Any, ...]], list[tuple[Any, ...]]]:
    fits, readings, frames = [], [], scenario.replicates(numbers)
    for model, candidate in scenario.candidates.items():
        for number, trial in zip(numbers, scenario.truth.fit_all(candidate, frames, scenario.effect), strict=True):
            # Row numbers and values would make every message differ.
            failure = re.sub(r"\d[\d,]*", "N", trial.failure)
            fits.append((scenario.number, number, model, trial.criterion, failure, trial.flagged))
            readings += [(scenario.number, number, model, *reading) for reading in trial.readings]
    return fits, readings


def scenarios(
    truths: Truths,
    design: Mapping[str, Any],
    candidates: Mapping[str, Mapping[str, Any]] | None,
    effect: str | None,
    seed: int,
) -> list[Scenario]:
    """Every truth under every design, checked."""
    if candidates is not None and not (
        isinstance(candidates, Mapping) and all(isinstance(c, Mapping) for c in candidates.values())
    ):
        raise InputError('candidates must map names to changed arguments, such as {"inflated": {"zero": "inflated"}}.')
    if not isinstance(effect, str | None):
        raise InputError(f'effect must be the name of a covariate, such as "treated", not a {type(effect).__name__}.')
    designs, found = grid(design), list[Scenario]()
    for name in truths.named:
        # Sizes share a source, whose terms learn their centres and knots from the first size that asks for it.
        for _, own in sorted(designs, key=lambda entry: -(entry[1].people or 0)):
            truths.source(name, own)
        for varied, own in designs:
            source, labels = truths.source(name, own), ({} if name is None else {"true_model": name}) | varied
            models = dict(candidates or {source.truth.name: {}})
            found.append(Scenario(len(found), labels, source, own, models, effect, seed))
    for scenario in {scenario.source: scenario for scenario in found}.values():
        for candidate in scenario.candidates.values():
            scenario.source.truth.check(candidate, effect)
    if found[0].source.people is None:
        found[0].design.check_used(partial(_is_read, found))
    return found


def _is_read(planned: Sequence[Scenario], column: str) -> bool:
    return any(own.source.truth.reads(model, column) for own in planned for model in [{}, *own.candidates.values()])
