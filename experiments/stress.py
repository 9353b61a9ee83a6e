"""Fit many ordinary and awkward data sets: python experiments/stress.py KIND [COUNT [FIRST_SEED]]

KIND is regression, structures, hmm or bagel. Each case must end as a converged fit that a wider search does not
improve, a flagged boundary, or a clear error, and its follow-up steps must work. Anything else is printed.
Samplers run briefly, so only their errors and follow-up steps are judged.
"""

import collections
import json
import sys
import time
import traceback

import numpy as np
import pandas as pd
from scipy.special import expit

import zinflate as zi
from zinflate.engines.regression import fitter
from zinflate.engines.regression.climbs import FINE, Climb
from zinflate.engines.regression.result import RegressionFit
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.starts import Starts
from zinflate.runtime import float64
from zinflate_kernels.families import FAMILIES


def regression(seed: int) -> dict:
    """The arguments of `zinflate.fit`. The data seldom follow the model that is fitted."""
    rng = np.random.default_rng(seed)
    mixed = seed % 4 == 3
    rows = int(rng.choice([40, 150, 600, 3000]) if mixed else rng.choice([15, 60, 200, 1000, 9000]))
    person = rng.integers(max(rows // rng.choice([2, 8, 20]), 3), size=rows)
    data = pd.DataFrame({"id": person, "x": rng.normal(size=rows), "skewed": rng.exponential(size=rows) ** 2})
    data["year"], data["days"] = (
        rng.integers(2005, 2025, rows),
        rng.choice([7, 28, 90]) - rng.integers(0, 4, rows),
    )
    data["arm"] = rng.choice(["a", "b", "c", "rare"], rows, p=[0.5, 0.3, 0.17, 0.03])
    x = np.column_stack([data.x, np.log1p(data.skewed), (data.year - 2015) / 6, data.arm == "b", data.arm == "rare"])
    effects = rng.normal(size=(2, person.max() + 1))[:, person] * rng.choice([0, 0.5, 1.5], (2, 1)) * mixed
    mean, zero = rng.normal(size=(2, 5)) * rng.choice([0.1, 0.5, 1.2], (2, 1)) @ x.T + effects
    family, spread = rng.choice(list(FAMILIES)), rng.choice([0.3, 3, 1e6])
    if FAMILIES[family].bounded:
        share = expit(mean + rng.choice([-4, -1, 2])).clip(1e-6, 1 - 1e-6)
        y = rng.binomial(data.days, rng.beta(spread * share, spread * (1 - share)))
    else:
        y = rng.poisson(rng.gamma(spread, np.exp(mean.clip(-9, 9) + rng.choice([-1.5, 1, 3, 8])) / spread))
    data["y"] = y * (rng.random(rows) > expit(zero + rng.choice([-30, -2, 0, 2])))
    terms = rng.choice(["x", "x + arm", "x + skewed + year", "x + skewed + year + arm", "x * year + I(year^2)"])
    return {
        "formula": f"y ~ {terms}{' + (1 | id)' * mixed}",
        "data": data,
        "family": str(family),
        "zero": str(rng.choice(["none", "inflated", "inflated", "hurdle"])),
        "trials": "days" if FAMILIES[family].bounded else None,
    }


def structures(seed: int) -> dict:
    """Mixed cases, with slopes, more factors, a ceiling, weights or a dispersion that varies."""
    model, rng = regression(4 * seed + 3), np.random.default_rng([seed, 1])
    data, fixed = model["data"], model["formula"].removesuffix(" + (1 | id)")
    data["site"], data["rater"], data["copies"] = data.id % 5, *rng.integers(1, (6, 3), (len(data), 2)).T
    choices = [
        {"formula": f"{fixed} + (1 + x | id)"} | ({"zero_formula": "~ x"} if model["zero"] == "inflated" else {}),
        {"formula": f"{fixed} + (1 | site/id)"},
        {"formula": f"{fixed} + (1 | id) + (1 | rater)"},
        {"formula": f"{fixed} + (1 | home/id)", "data": data.assign(home=data.id // 3)},
        {"weights": "copies", "integration": "laplace"},
        {"ceiling_formula": "~ x"} if model["trials"] and model["zero"] != "none" else {"dispersion_formula": "~ x"},
    ]
    return model | choices[seed % len(choices)]


def hmm(seed: int) -> dict:
    """The same rows in time, where in some stretches a person uses less."""
    model, rng = regression(4 * seed + 3), np.random.default_rng([seed, 2])
    data = model["data"].sort_values("id", kind="stable")
    low = (rng.random(len(data)) < rng.choice([0, 0.1, 0.4])).cumsum() % 2 == 1
    data = data.assign(y=np.where(low, data.y // 4, data.y), week=data.groupby("id").cumcount())
    data["y"] = data.y.mask(rng.random(len(data)) < rng.choice([0, 0.3]))
    stated = {"formula": "y ~ 1", "data": data, "subject": "id", "time": "week", "transition": "~ x"}
    method = {"draws": 50, "chains": 1} if seed % 5 == 4 and len(data) < 1000 else {"method": "ml"}
    return model | stated | method | {"subject_effects": seed % 5 == 3}


def bagel(seed: int) -> dict:
    """The example with its items and drugs made rare, constant, identical or missing."""
    data, rng = zi.read("example:symptoms"), np.random.default_rng(seed)
    changes = {
        "mood": [data.mood, data.sleep, 0 * data.mood, data.mood * (rng.random(len(data)) < 0.02), 3 * data.efv],
        "sleep": [data.sleep, data.sleep.mask(rng.random(len(data)) < 0.6), data.sleep.clip(upper=1)],
        "efv": [data.efv, data.tdf, 0 * data.efv, 1 + 0 * data.efv, (data.index == 5).astype(int)],
        "age": [data.age, data.age * 1e6, data.age.mask(data.id == 1, 1e4)],
        "years": [data.years, data.years * 365 + 40_000],
    }
    data = data.assign(**{name: some[rng.integers(len(some)) * rng.integers(2)] for name, some in changes.items()})
    data = [data, data, data[data.id <= 4], data.groupby("id").head(1)][rng.integers(4)]
    stated = {"items": ["sleep", "mood"], "drugs": ["tdf", "efv"], "covariates": "~ age", "max_draws": 100}
    return {"data": data, "subject": "id", "time": "years", "chains": 2, "time_effect": "none"} | stated


@float64
def wider_gain(fit) -> float:
    """How much higher other starts reach, beyond what the integration's error explains."""
    if not isinstance(fit, RegressionFit):
        return max(fit.refit(seed=seed).loglik for seed in (1, 2)) - fit.loglik - 0.05
    scaling = Scaling.of(fit.sample)
    likelihood = fitter.likelihood_of(fit.sample, scaling)
    rungs = likelihood.rungs_for(fit.integration.nodes if fit.integration else ())
    starts = Starts(fit.sample, scaling, 99).scattered(4 if fit.integration else 60)
    peaks = likelihood.climb([(0, Climb(start, rungs, FINE, 100)) for start in starts])
    best = np.nanmax([peak.value if peak.status == 0 else -np.inf for peak in peaks]) + fit.sample.constants.sum()
    return best - fit.loglik - (0.05 if fit.integration else 0.002)


def outcome(kind: str, model: dict) -> str:
    # Only the highest likelihood can be set against a wider search.
    model = model if kind in ("hmm", "bagel") else model | {"penalty": "none"}
    try:
        fit = {"hmm": zi.hmm, "bagel": zi.bagel}.get(kind, zi.fit)(**model)
    except zi.InputError:
        return "clear error"
    json.dumps(fit.to_dict(), allow_nan=False)
    assert "nan" not in fit.summary().split()
    brief = "chains" in model
    if not brief and not fit.converged:
        return "NOT CONVERGED"
    assert np.isfinite(fit.predict().estimate).all()
    if kind != "regression":
        fit.simulate()
        fit.check()
    if brief:
        return "sampled"
    if set(fit.flags) - {"aliased", "dropped_rows"}:
        return "flagged boundary"
    gain = wider_gain(fit)
    return f"IMPROVED BY {gain:.3f}" if gain > 0 else "converged"


if __name__ == "__main__":
    zi.use_compile_cache()
    make = {each.__name__: each for each in (regression, structures, hmm, bagel)}[sys.argv[1]]
    count, first = (int(text) for text in [*sys.argv[2:], *["200", "0"][len(sys.argv) - 2 :]])
    tally: collections.Counter = collections.Counter()
    for seed in range(first, first + count):
        case, began = make(seed), time.monotonic()
        try:
            found = outcome(sys.argv[1], case)
        except Exception:
            traceback.print_exc()
            found = "TRACEBACK"
        tally[found] += 1
        if (seconds := time.monotonic() - began) > 30 or found.isupper():
            rows = len(case.pop("data"))
            print(f"seed {seed}: {found} after {seconds:.0f} s; {rows} rows, {case}", flush=True)
    print(dict(tally))
