"""Fit many ordinary and awkward data sets: python experiments/regression_stress.py [COUNT [FIRST_SEED]]

Each must end as a converged fit that a far wider search does not improve, a flagged boundary, or a clear
error. Anything else is printed with its seed.
"""

import collections
import json
import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import zinflate as zi
from zinflate.engines.regression import fitter
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.search import FINE, Climb
from zinflate.engines.regression.starts import Starts
from zinflate.runtime import float64
from zinflate_kernels.families import FAMILIES
from zinflate_kernels.regression.tiles import LADDER


def case(seed: int) -> dict:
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


@float64
def wider_search(fit, starts: int) -> float:
    """The highest log-likelihood that random starts reach on all rows."""
    scaling = Scaling.of(fit.sample)
    rungs = tuple(map(LADDER.index, fit.integration.nodes if fit.integration else ()))
    climbs = [(0, Climb(start, rungs, FINE, 100)) for start in Starts(fit.sample, scaling, 99).scattered(starts)]
    peaks = fitter.likelihood_of(fit.sample, scaling).climb(climbs)
    return np.nanmax([peak.value if peak.status == 0 else -np.inf for peak in peaks]) + fit.sample.constants.sum()


def outcome(seed: int) -> str:
    try:
        fit = zi.fit(**case(seed))
    except zi.InputError:
        return "clear error"
    json.dumps(fit.to_dict(), allow_nan=False)
    assert "nan" not in fit.summary()
    if not fit.converged:
        return "NOT CONVERGED"
    assert np.isfinite(fit.predict().estimate).all()
    if set(fit.flags) - {"aliased", "dropped_rows"}:
        return "flagged boundary"
    gain = wider_search(fit, 4 if fit.integration else 60) - fit.loglik
    if gain > (0.05 if fit.integration else 0.002):
        print(f"seed {seed}: a wider search gains {gain:.3f}")
        return "IMPROVED"
    return "converged"


if __name__ == "__main__":
    zi.use_compile_cache()
    count, first = (int(text) for text in [*sys.argv[1:], *["300", "0"][len(sys.argv) - 1 :]])
    tally: collections.Counter = collections.Counter()
    for seed in range(first, first + count):
        found = outcome(seed)
        tally[found] += 1
        if found.isupper():
            own = case(seed)
            print(
                f"seed {seed}: {found}; {own['family']} {own['zero']} {own['formula']}, {len(own['data'])} rows",
                flush=True,
            )
    print(dict(tally))
