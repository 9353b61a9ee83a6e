"""`zinflate.study`."""

import os
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

from zinflate.result import Result
from zinflate.runtime import float64
from zinflate.studies.result import Study
from zinflate.studies.running import Runner
from zinflate.studies.scenarios import scenarios
from zinflate.studies.truths import Truths


@float64
def study(
    truth: Result | Mapping[str, Any],
    *,
    design: Mapping[str, Any] | None = None,
    candidates: Mapping[str, Mapping[str, Any]] | None = None,
    effect: str | None = None,
    subject: str | None = None,
    dependence: str = "auto",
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
        subject: The column that names a pilot's people, where its formula does not settle that; `"row"` if
            each row is a person.
        dependence: `pilot` draws a pilot's people with their own outcomes, adjusted to the truth; `model`
            simulates their outcomes. `auto` is `pilot` where they show more dependence than the model allows.
        checkpoint: A folder that gets each batch as it ends, and from which the same study resumes.
        executor: Runs the batches, as a process pool or a Dask client's executor does.
    """
    runner = Runner(replicates, seed, checkpoint, executor, device)
    with runner.on_device():
        truths = Truths(truth, subject, dependence)
        return runner.study(scenarios(truths, {} if design is None else design, candidates, effect, seed))
