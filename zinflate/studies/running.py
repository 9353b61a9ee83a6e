"""Run a study's batches, here or on an executor, keeping each one on disk as it ends."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from pathlib import Path

import pandas as pd

from zinflate import storage
from zinflate.atomic import check_writable, replacing
from zinflate.errors import InputError
from zinflate.progress import progress
from zinflate.studies.scenarios import Scenario, run_batch

Batch = tuple[pd.DataFrame, pd.DataFrame]
_IN_FLIGHT = 256


class Store:
    """A folder of finished batches, which belongs to one study."""

    def __init__(self, folder: str | os.PathLike[str], scenarios: Sequence[Scenario], replicates: int):
        self.folder = Path(folder).expanduser()
        described = [[own.digest(), own.candidates, own.effect, own.seed, replicates] for own in scenarios]
        identity = hashlib.sha256(json.dumps(described, default=str).encode()).hexdigest()
        if not self.folder.is_dir():
            if self.folder.exists():
                raise InputError(f"The checkpoint '{self.folder}' must be a folder.")
            check_writable(self.folder).mkdir()
        mark = self.folder / "study.sha256"
        if not mark.exists():
            with replacing(mark) as scratch:
                scratch.write_text(identity)
        if mark.read_text() != identity:
            raise InputError(
                f"'{self.folder}' holds results of a study with other settings. Restore the settings, or give "
                "another checkpoint folder."
            )

    def batches(self) -> list[Batch]:
        return [storage.load(path) for path in sorted(self.folder.glob("batch-*.zip"))]

    def keep(self, batch: Batch) -> None:
        first = batch[0].iloc[0]
        storage.save(batch, self.folder / f"batch-{first.scenario}-{first.replicate}.zip")


def run(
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
        left, size = [n for n in range(replicates) if (scenario.number, n) not in done], scenario.batch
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
