"""`zinflate.study`."""

import os
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import pandas as pd

from zinflate import device as devices
from zinflate.errors import InputError, check_choice, check_whole
from zinflate.result import Result
from zinflate.runtime import float64
from zinflate.studies import measures, running
from zinflate.studies.result import Study
from zinflate.studies.scenarios import scenarios

MOST_REPLICATES = 10_000_000


@float64
def study(
    truth: Result | Mapping[str, Any],
    *,
    design: Mapping[str, Any] | None = None,
    candidates: Mapping[str, Mapping[str, Any]] | None = None,
    effect: str | None = None,
    replicates: int = 1000,
    seed: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    device: str = "auto",
) -> Study:
    """Simulate data from true models, fit candidates to it, and measure how they do.

    Args:
        truth: A fit; a model's arguments with `parameters`; `{"fit": fit, "parameters": ...}` to change some
            of a fit's; or several of those by name.
        design: `people`, `weeks`, `allocation`, `dropout` and more. Lists make a grid. By default a fit's rows.
        candidates: By name, the arguments in which each differs from the true model. By default that model.
        effect: A covariate whose effect on the expected outcome is measured too.
        checkpoint: A folder that gets each batch as it ends, and from which the same study resumes.
        executor: Runs the batches, as a process pool or a Dask client's executor does.
    """
    check_whole("seed", seed, 0)
    check_whole("replicates", replicates, 2, MOST_REPLICATES)
    check_choice("device", device, ("auto", "cpu", "gpu"))
    if executor is not None and not isinstance(executor, Executor):
        raise InputError("executor must be a concurrent.futures.Executor; a Dask client has get_executor().")
    with devices.using("auto" if executor else device):
        planned = scenarios(truth, design or {}, candidates, effect, seed)
        store = running.Store(checkpoint, planned, replicates) if checkpoint else None
        fits, readings = running.run(planned, replicates, store, executor, device)
        where = f"workers of a {type(executor).__name__}" if executor else devices.name()
    labels = pd.DataFrame([{"scenario": scenario.number} | scenario.labels for scenario in planned])
    models = labels.merge(measures.model_table(fits, replicates))
    return Study(
        table=labels.merge(measures.term_table(fits, readings, replicates)),
        models=models,
        estimates=readings.drop(columns="testable"),
        scenarios=tuple(
            ", ".join(f"{name} {value}".removeprefix("true_model ") for name, value in own.labels.items())
            for own in planned
        ),
        replicates=replicates,
        seed=seed,
        device=where,
        converged=bool((models.failed < 1).all()),
    )
