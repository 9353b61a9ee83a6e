"""Every step of each engine on inputs that were not tuned to.

python bench/features.py DATA_FOLDER [JOB ...]

Each compiled regression is set beside glmmTMB. Each follow-up step is in seconds, to set beside its fit, or beside
the least that glmmTMB must do for it: predictions without intervals, and a check's simulations without its tests.
"""

import dataclasses
import sys
import tempfile
from functools import partial
from operator import attrgetter, methodcaller
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from scipy.special import expit

import zinflate as zi
from zinflate.engines.bagel.simulation import published_design

PEER_STEPS = {"predict": "predict(result, d, type = 'response')", "check": "simulate(result, 199)"}


def simulated(rows: int, columns: int = 3, level: float = 1.0, person: np.ndarray | None = None) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    data["id"] = rng.integers(300, size=rows) if person is None else person
    mean = np.exp(level + 0.3 * data.x0 + 0.4 * rng.normal(size=data.id.max() + 1)[data.id])
    return data.assign(y=rng.poisson(rng.gamma(3, mean / 3)) * (rng.random(rows) > expit(-1 + 0.5 * data.x1)))


def grouped(rows: int, people: int, groups: int, nested: bool) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"id": rng.permutation(rows) % people, "x": rng.normal(size=rows)})
    data["group"] = data.id % groups if nested else rng.integers(groups, size=rows)
    effects = rng.normal(0, 0.5, people)[data.id] + rng.normal(0, 0.35, groups)[data.group]
    return data.assign(y=rng.poisson(np.exp(0.8 + 0.3 * data.x + effects)))


def jobs(folder: Path) -> dict[str, tuple[dict, str]]:
    """Our arguments, and the rest of glmmTMB's call."""
    weeks, inflated = zi.read(folder / "ctn_weekly.csv.gz"), "nbinom2, ziformula = ~ ."
    visits = np.append(np.zeros(1000, int), np.arange(1, 2001).repeat(3))
    hundred = " + ".join(f"x{index}" for index in range(100))
    two_factors = {"formula": "y ~ x + (1 | id) + (1 | group)", "family": "poisson"}
    return {
        "other": (
            {"formula": "thc ~ arm * post + age + (1 | id)", "data": weeks, "zero": "hurdle"},
            "truncated_nbinom2, ziformula = ~ .",
        ),
        "slopes": (
            {
                "formula": "alcohol ~ post + (1 + post | id)",
                "data": weeks[weeks.id < 600],
                "family": "poisson",
                "zero": "hurdle",
            },
            "truncated_poisson, ziformula = ~ .",
        ),
        "trends": (
            {
                "formula": "heroin ~ week + male + (1 + week | id)",
                "data": weeks[weeks.id < 600],
                "family": "poisson",
                "zero": "hurdle",
            },
            "truncated_poisson, ziformula = ~ .",
        ),
        "inflated": (
            {
                "formula": "thc ~ male + age + week + post + (1 | id)",
                "data": weeks[weeks.id < 600],
                "family": "poisson",
                "zero": "inflated",
            },
            "poisson, ziformula = ~ .",
        ),
        "sites": (
            {
                "formula": "cocaine ~ male + age + week + post + (1 | site/id)",
                "data": weeks[weeks.id < 600],
                "family": "poisson",
                "zero": "hurdle",
            },
            "truncated_poisson, ziformula = ~ .",
        ),
        "families": (two_factors | {"data": grouped(12_000, 2400, 800, nested=True)}, "poisson"),
        "raters": (
            two_factors | {"data": grouped(3000, 300, 60, nested=False), "zero": "hurdle"},
            "truncated_poisson, ziformula = ~ .",
        ),
        "providers": (two_factors | {"data": grouped(24_000, 6000, 2000, nested=False)}, "poisson"),
        "covariates": (
            {"formula": f"y ~ {hundred}", "data": simulated(10_000, 100), "zero": "inflated"},
            inflated,
        ),
        "levels": (
            {
                "formula": "y ~ x0 + factor(id)",
                "data": simulated(15_000),
                "zero": "inflated",
                "zero_formula": "~ x1",
            },
            "nbinom2, ziformula = ~ x1",
        ),
        "visits": (
            {
                "formula": "y ~ x0 + (1 | id)",
                "data": simulated(7000, person=visits),
                "zero": "inflated",
                "zero_formula": "~ x1",
            },
            "nbinom2, ziformula = ~ x1",
        ),
        "thousands": (
            {
                "formula": "y ~ x0 + x1 + (1 | id)",
                "data": simulated(5000, level=8),
                "zero": "hurdle",
                "zero_formula": "~ x1",
            },
            "truncated_nbinom2, ziformula = ~ x1",
        ),
    }


def time_steps(fit, **own) -> None:
    """Each step once compiled, on a fit that has remembered nothing."""
    with tempfile.TemporaryDirectory() as folder:
        saved, seconds = Path(folder) / "fit", {}
        steps = {name: methodcaller(name) for name in ("summary", "predict", "simulate", "check", "plot")} | own
        steps |= {"report": methodcaller("report", saved), "save": methodcaller("save", saved)}
        for name, step in (steps | {"load": lambda _: zi.load(saved)}).items():
            seconds[name] = harness.timed(lambda step=step: step(dataclasses.replace(fit)), 0.2)[0]
    print("  " + ", ".join(f"{name} {value:.3f}" for name, value in seconds.items()), flush=True)


def regression(name: str, model: dict, call: str) -> None:
    ours, fit = harness.timed(lambda: zi.fit(**model), 1)
    assert fit.converged
    clocks = ", ".join(f"system.time({step})[3]" for step in PEER_STEPS.values())
    theirs, steps = harness.timed_in_r(f"glmmTMB({model['formula']}, d, {call})", model["data"], 2, f"c({clocks})")
    harness.report(name, ours, "glmmTMB", theirs, 2)
    time_steps(fit, effects=methodcaller("effects", next(iter(fit.terms.readers))), residuals=methodcaller("residuals"))
    print("  glmmTMB: " + ", ".join(f"{name} {value:.3f}" for name, value in zip(PEER_STEPS, steps, strict=True)))


def without_peer(name: str, job, **own) -> None:
    first, _ = harness.timed(job, 1e-9, warm=False)
    compiled, fit = harness.timed(job, 1e-9, warm=False)
    print(f"{name}: first {first:.1f} s, compiled {compiled:.2f} s, converged {fit.converged}")
    time_steps(fit, **own)


def hmm(folder: Path) -> None:
    weeks = zi.read(folder / "ctn_weekly.csv.gz").query("id <= 300")
    model = {"subject": "id", "time": "week", "family": "binomial", "trials": "days", "change_point": 0}
    own = {
        "states": attrgetter("states"),
        "transitions": methodcaller("transitions"),
        "criteria": methodcaller("criteria"),
    }
    without_peer("hidden Markov, 300 people", lambda: zi.hmm("thc ~ 1", weeks, **model, transition="~ male"), **own)


def bagel(_: Path) -> None:
    truth, visits = published_design(150, seed=101)
    data, recommend = truth.simulate(visits), methodcaller("recommend", 1, choose=[(2, truth.drugs)])
    without_peer("BAGEL, 150 people", lambda: zi.bagel(data, **truth.arguments), recommend=recommend)


if __name__ == "__main__":
    print(harness.machine())
    data_folder = Path(sys.argv[1])
    every = {name: partial(regression, name, *job) for name, job in jobs(data_folder).items()}
    every |= {job.__name__: partial(job, data_folder) for job in (hmm, bagel)}
    for chosen in sys.argv[2:] or every:
        every[chosen]()
