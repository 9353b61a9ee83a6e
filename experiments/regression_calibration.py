"""Rank calibration of method="bayes": python experiments/regression_calibration.py [REPLICATES [WORD]]

Parameters drawn from the prior make data, and their ranks among the posterior draws must be uniform.
WORD keeps the models whose names contain it.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import zinflate as zi
from zinflate.engines.regression.quantities import quantities, values_of
from zinflate.engines.regression.simulation import simulated_sample
from zinflate.runtime import float64

PRIORS = {
    "mean:Intercept": "normal(0.5, 0.5)",
    "zero:Intercept": "normal(-0.5, 0.5)",
    "mean": "normal(0, 0.5)",
    "zero": "laplace(0, 0.5)",
}
# Low counts under wide priors: fewer structural zeros and a lower mean fit nearly as well, down to none at all.
WEAK = {"mean:Intercept": "normal(-0.3, 0.3)", "zero:Intercept": "normal(-2, 3)", "mean": "normal(0, 0.3)"}
MODELS = {
    "correlated hurdle binomial": {
        "formula": "y ~ x + (1 | id)",
        "family": "binomial",
        "trials": 7,
        "zero": "hurdle",
        "priors": PRIORS | {"sd": "normal(0, 1)"},
    },
    "zero-inflated negative binomial": {
        "formula": "y ~ x",
        "zero": "inflated",
        "priors": PRIORS | {"dispersion:Intercept": "normal(1, 0.5)"},
    },
    "weakly identified zero-inflated Poisson": {
        "formula": "y ~ x",
        "family": "poisson",
        "zero": "inflated",
        "priors": WEAK | {"zero": "normal(0, 1)"},
    },
    "weakly identified zero-inflated negative binomial": {
        "formula": "y ~ x",
        "zero": "inflated",
        "zero_formula": "~ 1",
        "priors": WEAK | {"dispersion:Intercept": "normal(1, 2)"},
    },
}


@float64
def calibrate(model: dict, replicates: int) -> None:
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(240) // 8, "x": rng.normal(size=240), "y": rng.binomial(7, 0.2, 240)})
    template, ranks, failed = zi.fit(data=data, method="bayes", **model), [], 0
    for seed, truth in enumerate(template.bayes.prior_draws[:replicates]):
        y = simulated_sample(template.sample, truth, rng).y
        # Nothing but zeros cannot be fitted. Choosing by the data alone leaves the ranks uniform.
        if not y.any():
            continue
        fit = zi.fit(data=data.assign(y=y), method="bayes", errors="model", seed=seed, **model)
        failed += not fit.converged
        ranks.append((values_of(fit.terms, fit.estimates.draws.T) < values_of(fit.terms, truth)[:, None]).mean(axis=1))
    print(f"  {len(ranks)} replicates, of which {failed} did not converge and are counted too")
    for quantity, own in zip(quantities(template.terms), np.transpose(ranks), strict=True):
        uniform = stats.chisquare(np.histogram(own, 10, (0, 1))[0]).pvalue
        print(
            f"  {quantity.part}: {quantity.term:32s} uniform p = {uniform:.3f}; "
            f"in the 95% interval {np.mean(abs(own - 0.5) < 0.475):.3f}"
        )


if __name__ == "__main__":
    zi.use_compile_cache()
    for name, model in MODELS.items():
        if all(word in name for word in sys.argv[2:]):
            print(name, flush=True)
            calibrate(model, int(sys.argv[1]) if sys.argv[1:] else 300)
