"""Run a study's batches, here or on an executor, keeping each one on disk as it ends."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass

import pandas as pd

from zinflate import __version__
from zinflate import device as devices
from zinflate.errors import InputError, check_choice, check_whole
from zinflate.progress import progress
from zinflate.studies import measures
from zinflate.studies.result import UNRECORDED, Study
from zinflate.studies.scenarios import Batch, Scenario, run_batch
from zinflate.studies.store import Store

MOST_REPLICATES = 10_000_000
_IN_FLIGHT = 256


@dataclass(frozen=True)
class Runner:
    """The arguments of `zinflate.study` that say how it is run."""

    replicates: int = 1000
    seed: int = 0
    checkpoint: str | os.PathLike[str] | None = None
    executor: Executor | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        check_whole("seed", self.seed, 0)
        check_whole("replicates", self.replicates, 2, MOST_REPLICATES)
        check_choice("device", self.device, ("auto", "cpu", "gpu"))
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise InputError(f"checkpoint must be the name of a folder, not a {type(self.checkpoint).__name__}.")
        _check_executor(self.executor)

    def on_device(self) -> AbstractContextManager[None]:
        return devices.using("auto" if self.executor else self.device)

    def study(self, planned: Sequence[Scenario]) -> Study:
        store = Store(self.checkpoint, planned, self.replicates) if self.checkpoint else None
        fits, readings = _run(planned, self.replicates, store, self.executor, self.device)
        version = store.version if store else __version__
        sources = [] if version == UNRECORDED else [scenario.source for scenario in planned]
        labels = pd.DataFrame([{"scenario": scenario.number} | scenario.labels for scenario in planned])
        models = labels.merge(measures.model_table(fits, self.replicates))
        return Study(
            table=labels.merge(measures.term_table(fits, readings, self.replicates)),
            models=models,
            estimates=readings.drop(columns="testable"),
            scenarios=tuple(
                ", ".join(f"{name} {value}".removeprefix("true_model ") for name, value in own.labels.items())
                for own in planned
            ),
            replicates=self.replicates,
            seed=self.seed,
            device=f"workers of a {type(self.executor).__name__}" if self.executor else devices.name(),
            converged=bool((models.failed < 1).all()),
            version=version,
            dependence="pilot" if any(source.keeps_outcomes for source in sources) else "model",
            sources=tuple(source.description() for source in sources),
        )


def _check_executor(executor: object) -> None:
    if not isinstance(executor, Executor | None):
        raise InputError("executor must be a concurrent.futures.Executor; a Dask client has get_executor().")
    # A process pool has no public way to tell how it starts its workers.
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise InputError(
            "This process pool forks its workers, and JAX hangs in a forked process. Make it with "
            'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )


def _run(
    scenarios: Sequence[Scenario],
    replicates: int,
    store: Store | None,
    executor: Executor | None,
    device: str,
) -> Batch:
    """All fits and readings, in order."""
    batches = store.batches() if store else []
    done = {pair for fits, _ in batches for pair in zip(fits.scenario, fits.replicate, strict=True)}
    jobs = []
    for scenario in scenarios:
        if left := [n for n in range(replicates) if (scenario.number, n) not in done]:
            size = scenario.batch
            jobs += [(scenario, left[start : start + size], device) for start in range(0, len(left), size)]
    finished = len(done)
    with progress("Replicates", len(scenarios) * replicates) as update:
        update(completed=finished)
        for batch in _submitted(executor, jobs) if executor else itertools.starmap(run_batch, jobs):
            if store:
                store.keep(batch)
            batches.append(batch)
            update(completed=(finished := finished + batch[0].replicate.nunique()))
    fits, readings = (
        pd.concat([table for table in side if len(table)] or side[:1]) for side in zip(*batches, strict=True)
    )
    order = ["scenario", "replicate"]
    return fits.sort_values(order, kind="stable", ignore_index=True), readings.sort_values(
        order, kind="stable", ignore_index=True
    )


def _submitted(executor: Executor, jobs: Iterable[tuple[Scenario, list[int], str]]) -> Iterator[Batch]:
    jobs = iter(jobs)
    pending: set[Future[Batch]] = set()
    try:
        while pending := pending | {
            executor.submit(run_batch, *job) for job in itertools.islice(jobs, _IN_FLIGHT - len(pending))
        }:
            ended, pending = wait(pending, return_when=FIRST_COMPLETED)
            # What succeeded is kept before any error is raised.
            yield from (future.result() for future in sorted(ended, key=lambda future: future.exception() is not None))
    finally:
        for future in pending:
            future.cancel()
