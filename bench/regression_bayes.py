"""method="bayes" against Stan: python bench/regression_bayes.py [small] [inflated] [cohort]

Times are CPU seconds, warm-up included and compilation not, for 1,000 effective draws of the slowest
parameter. Each job also prints how far the posterior means and SDs are apart, in Monte Carlo errors.
"""

import sys
import time

import harness
import numpy as np

import zinflate as zi
from zinflate.sampling.diagnostics import ess_and_rhat

sys.path.append(str(harness.HERE.parent / "experiments"))
from make_regression_examples import weekly

TERMS = ["male", "age", "week", "post"]
SLOPES = [f"slopes.{index + 1}" for index in range(len(TERMS))]
STAN_ORDER = [f"{part}_{name}" for part in ("mean", "zero") for name in ["intercept", *SLOPES]] + [
    "sds.1",
    "sds.2",
    "correlation",
]
# People, zero mechanism, and Stan's chains and iterations.
JOBS = {
    "small": (45, "hurdle", 4, 1000),
    "inflated": (45, "inflated", 4, 1000),
    "cohort": (2492, "hurdle", 2, 400),
}


def compare(people: int, zero: str, chains: int, iterations: int) -> None:
    data = weekly(people).sort_values("use_days", ascending=False, kind="stable")
    spent = effective = 0.0
    for seed in range(4 if people < 100 else 2):
        start = time.process_time()
        fit = zi.fit(
            f"use_days ~ {' + '.join(TERMS)} + (1 | id)",
            data,
            family="binomial",
            trials="days",
            zero=zero,
            method="bayes",
            seed=seed,
        )
        assert fit.converged
        if seed:
            spent, effective = spent + time.process_time() - start, effective + fit.to_dict()["ess"]
    given = {
        "rows": len(data),
        "positives": int((data.use_days > 0).sum()),
        "people": people,
        "terms": len(TERMS),
    }
    given |= {
        "inflated": int(zero == "inflated"),
        "y": data.use_days.tolist(),
        "person": data.id.tolist(),
        "x": data[TERMS].to_numpy().tolist(),
    }
    given["scales"] = [float(fit.bayes.priors[f"mean:{term}"].strip(")").split(",")[1]) for term in TERMS]
    seconds, draws = harness.stan("regression", given, chains, iterations)
    draws = np.stack([chain[STAN_ORDER] for chain in draws])
    ess, pooled = ess_and_rhat(draws)[0], draws.reshape(-1, len(STAN_ORDER))
    harness.report(f"{zero} binomial, {people:,} x 16", 1000 * spent / effective, "Stan", 1000 * seconds / ess.min(), 5)
    mean, sd = (np.r_[fit.coefficients[column], fit.random[column]] for column in ("estimate", "se"))
    error = np.sqrt(1 / ess + 1 / fit.to_dict()["ess"])
    gaps = (
        np.abs(mean - pooled.mean(axis=0)) / sd / error,
        np.abs(sd / pooled.std(axis=0) - 1) / (error / np.sqrt(2)),
    )
    print(
        f"  {fit.bayes.posterior.sampler}; largest gap of {len(sd)} means {gaps[0].max():.1f}, "
        f"of SDs {gaps[1].max():.1f}; Stan's least ESS {ess.min():.0f}",
        flush=True,
    )


if __name__ == "__main__":
    print(harness.machine())
    for name in sys.argv[1:] or JOBS:
        compare(*JOBS[name])
