"""A study's scenarios, and the work for some of their replicates."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from zinflate import device, storage
from zinflate.engines.truth import Reading, Truth
from zinflate.errors import InputError, check_choice
from zinflate.result import Result
from zinflate.runtime import float64
from zinflate.studies.designs import Design, grid

_BATCH_ROWS = 5_000_000
ENGINES = ("regression", "hmm", "bagel")
FIT_COLUMNS = ["scenario", "replicate", "model", "criterion", "failure", "flagged"]
READING_COLUMNS = ["scenario", "replicate", "model", *Reading._fields]


@dataclass(frozen=True, eq=False)
class Scenario:
    """One true model under one design. `labels` tell it from the study's others."""

    number: int
    labels: dict[str, Any]
    truth: Truth
    design: Design
    candidates: dict[str, Mapping[str, Any]]
    effect: str | None
    seed: int

    @cached_property
    def batch(self) -> int:
        """How many replicates to hold at once. Making a design's rows also checks it."""
        rows = len(self.design.rows(self.truth.pilot, self.truth.subject, np.random.default_rng(0)))
        return max(1, min(self.truth.batch, _BATCH_ROWS // rows))

    def digest(self) -> str:
        """Depends on the truth and the design, and not on the scenario's place in the study."""
        pilot = self.truth.pilot
        rows = None if pilot is None else hashlib.sha256(pd.util.hash_pandas_object(pilot).to_numpy()).hexdigest()
        return hashlib.sha256(
            json.dumps([self.truth.identity(), vars(self.design), rows], default=str).encode()
        ).hexdigest()

    def replicates(self, numbers: Sequence[int]) -> list[pd.DataFrame]:
        """The data of some replicates. Scenarios share their random numbers, which sharpens their contrasts."""
        truth, streams = self.truth, [np.random.default_rng([self.seed, number]) for number in numbers]
        return truth.simulate_all([self.design.rows(truth.pilot, truth.subject, rng) for rng in streams], streams)


@float64
def run_batch(scenario: Scenario, numbers: Sequence[int], kind: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each fit, and a row for each quantity that it estimates."""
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
    truths: Any,
    design: Mapping[str, Any],
    candidates: Mapping[str, Mapping[str, Any]] | None,
    effect: str | None,
    seed: int,
) -> list[Scenario]:
    """Every truth under every design, checked."""
    several = isinstance(truths, Mapping) and not {"formula", "fit", "engine", "parameters"} & set(truths)
    if several and not truths:
        raise InputError("A study needs a truth: a fit, or a model with stated parameters.")
    if candidates is not None and not (
        isinstance(candidates, Mapping) and all(isinstance(c, Mapping) for c in candidates.values())
    ):
        raise InputError('candidates must map names to changed arguments, such as {"inflated": {"zero": "inflated"}}.')
    found: list[Scenario] = []
    for name, given in truths.items() if several else [(None, truths)]:
        for varied, own in grid(design):
            truth = _truth(given, own)
            labels = ({"true_model": name} if several else {}) | varied
            found.append(Scenario(len(found), labels, truth, own, dict(candidates or {truth.name: {}}), effect, seed))
            for candidate in found[-1].candidates.values():
                truth.check(candidate, effect)
            _ = found[-1].batch
    return found


def _truth(given: Any, design: Design) -> Truth:
    if not isinstance(given, Result | Mapping):
        raise InputError("A truth must be a fit, or a model's arguments with its parameters.")
    stated = {"fit": given} if isinstance(given, Result) else dict(given)
    fit, engine = stated.pop("fit", None), stated.pop("engine", "regression")
    fit = storage.load(fit) if isinstance(fit, str | os.PathLike) else fit
    if fit is not None:
        engine = next((name for name in ENGINES if f".engines.{name}." in type(fit).__module__), type(fit).__name__)
    check_choice("The truth's engine", engine, ENGINES)
    if not isinstance(stated.get("parameters", {}), Mapping):
        raise InputError("parameters must map each part to its terms' values.")
    template = design.rows(None, None, np.random.default_rng(0)) if fit is None else None
    return import_module(f"zinflate.engines.{engine}.truth").truth_of(fit, stated, template)
