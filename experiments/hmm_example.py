"""Write zinflate/examples/states.csv: 45 people over 16 weeks, with the effects of the source study."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

import zinflate as zi

COVARIATES = "~ male + age_z + black + smoker"
MODEL = {
    "subject": "subject",
    "time": "week",
    "family": "poisson",
    "zero": "inflated",
    "zero_formula": COVARIATES,
    "transition": COVARIATES,
}
# Published odds ratios. The study printed no intercepts or spreads, so those are chosen here.
TRANSITION = {"male": 0.76, "age_z": 1.67, "black": 1.43, "smoker": 0.51, "post": 0.06, "post_weeks": 1.91}
ZERO = {"male": 20.0, "age_z": 0.29, "black": 4.41, "smoker": 12.51}
TRUTH = {
    "p_init": 0.7,
    "trans_intercept": -2.5,
    "persistence": 6.46,
    **{f"trans_coef[{term}]": math.log(ratio) for term, ratio in TRANSITION.items()},
    "zero_intercept": -7.0,
    **{f"zero_coef[{term}]": math.log(ratio) for term, ratio in ZERO.items()},
    "mu_low": 0.0,
    "mu_log_gap": math.log(math.log(3.4)),
    "sd_low": 0.3,
    "sd_log_gap": 0.2,
}


def design(people: int, weeks: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    subjects = pd.DataFrame(
        {
            "subject": np.arange(people) + 1,
            "male": random.binomial(1, 0.556, people),
            "age_z": random.standard_normal(people).round(2),
            "black": random.binomial(1, 0.467, people),
            "smoker": random.binomial(1, 0.8, people),
        }
    )
    return subjects.merge(pd.DataFrame({"week": np.arange(weeks) + 1}), how="cross")


def study(people: int = 45, weeks: int = 16, seed: int = 0) -> pd.DataFrame:
    """A simulated study whose last four weeks follow the change."""
    truth = zi.hmm("count ~ 1", design(people, weeks, seed), **MODEL, change_point=weeks - 3, parameters=TRUTH)
    return truth.simulate(seed=seed)[["subject", "week", "count", "male", "age_z", "black", "smoker", "true_state"]]


if __name__ == "__main__":
    # Of the first few seeds, this one gives the estimates nearest to the published ones.
    study(seed=6).to_csv(Path(__file__).parents[1] / "zinflate/examples/states.csv", index=False)
