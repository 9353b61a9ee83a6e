"""Every step of a regression on inputs that were not tuned to.

python bench/regression_features.py DATA_FOLDER [JOB ...]

Each compiled fit is set beside glmmTMB, and each follow-up step is in seconds, to set beside the fit.
"""

import sys
import tempfile
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from scipy.special import expit

import zinflate as zi


def simulated(rows: int, columns: int = 3, level: float = 1.0, person: np.ndarray | None = None) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    data["id"] = rng.integers(300, size=rows) if person is None else person
    mean = np.exp(level + 0.3 * data.x0 + 0.4 * rng.normal(size=data.id.max() + 1)[data.id])
    return data.assign(y=rng.poisson(rng.gamma(3, mean / 3)) * (rng.random(rows) > expit(-1 + 0.5 * data.x1)))


def jobs(folder: Path) -> dict[str, tuple[dict, str]]:
    """Our arguments, and the rest of glmmTMB's call."""
    weeks, inflated = zi.read(folder / "ctn_weekly.csv.gz"), "nbinom2, ziformula = ~ ."
    visits = np.append(np.zeros(1000, int), np.arange(1, 2001).repeat(3))
    hundred = " + ".join(f"x{index}" for index in range(100))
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


def follow_ups(fit, scratch: Path) -> dict:
    return {
        "summary": fit.summary,
        "predict": fit.predict,
        "effects": lambda: fit.effects(next(iter(fit.terms.readers))),
        "residuals": fit.residuals,
        "check": fit.check,
        "histogram": fit.plot,
        "report": lambda: fit.report(scratch / "report.html"),
        "save": lambda: fit.save(scratch / "fit"),
        "load": lambda: zi.load(scratch / "fit"),
    }


if __name__ == "__main__":
    print(harness.machine())
    for name, (model, call) in jobs(Path(sys.argv[1])).items():
        if name not in sys.argv[2:] and sys.argv[2:]:
            continue
        ours, fit = harness.timed(lambda model=model: zi.fit(**model), 1)
        assert fit.converged
        harness.report(
            name,
            ours,
            "glmmTMB",
            harness.timed_in_r(f"logLik(glmmTMB({model['formula']}, d, {call}))", model["data"], 1)[0],
            2,
        )
        with tempfile.TemporaryDirectory() as folder:
            steps = follow_ups(fit, Path(folder))
            print(
                "  " + ", ".join(f"{step} {harness.timed(job, 0.2)[0]:.3f}" for step, job in steps.items()),
                flush=True,
            )
