"""Where the model is right: the coverage of the default intervals, and their width over the model's.

python experiments/coverage.py [REPLICATES]
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import zinflate as zi
from zinflate.levels import Z_95

MEAN, ZERO = np.array([0.4, -0.3, 0.25, 0.2]), np.array([-0.6, 0.4, -0.3, 0.3])
TERMS = "arm + age + post"


def trial(seed: int, people: int, kind: str) -> pd.DataFrame:
    rng, visits = np.random.default_rng(seed), 1 if kind == "inflated" else 8
    person = np.arange(people).repeat(visits)
    post = rng.integers(2, size=people) if visits == 1 else np.arange(len(person)) % visits // 4
    data = pd.DataFrame(
        {
            "id": person,
            "site": person // 2 % 20,
            "arm": person % 2,
            "age": rng.normal(size=people)[person],
            "post": post,
        }
    )
    x, own = data.assign(one=1)[["one", "arm", "age", "post"]].to_numpy(), rng.normal(size=(2, people))[:, person]
    if kind == "inflated":
        return data.assign(
            y=rng.poisson(rng.gamma(3, np.exp(x @ MEAN + 1.5) / 3)) * (rng.random(people) > expit(x @ ZERO))
        )
    if kind == "nested":
        return data.assign(y=rng.binomial(7, expit(x @ MEAN + own[0] + 0.5 * rng.normal(size=20)[data.site])))
    share, y = expit(x @ MEAN + 0.8 * own[0]), np.zeros(len(x), int)
    while (again := y == 0).any():
        y[again] = rng.binomial(7, share[again])
    return data.assign(y=y * (rng.random(len(x)) > expit(x @ ZERO - 0.6 * own[0] + own[1])))


# Each kind's model and true coefficients.
MODELS = {
    "hurdle": (
        {"formula": f"y ~ {TERMS} + (1 | id)", "family": "binomial", "trials": 7, "zero": "hurdle"},
        [*MEAN, *ZERO],
    ),
    "inflated": ({"formula": f"y ~ {TERMS}", "zero": "inflated"}, [MEAN[0] + 1.5, *MEAN[1:], *ZERO, np.log(3)]),
    "nested": ({"formula": f"y ~ {TERMS} + (1 | site/id)", "family": "binomial", "trials": 7}, MEAN),
}

if __name__ == "__main__":
    zi.use_compile_cache()
    replicates = int(sys.argv[1]) if sys.argv[1:] else 1000
    for kind, people in [("hurdle", 45), ("hurdle", 200), ("inflated", 200), ("nested", 200)]:
        (model, truth), covered, widths, dependent = MODELS[kind], [], [], 0
        for seed in range(replicates):
            fit = zi.fit(data=trial(seed, people, kind), **model)
            table, dependent = fit.coefficients, dependent + fit.extra_dependence
            covered.append(((table.lower < truth) & (table.upper > truth)).where(table.se.notna()))
            widths.append((table.upper - table.lower) / (2 * Z_95 * table.model_se))
        shares, ratios = pd.DataFrame(covered).astype(float).mean(), pd.DataFrame(widths).median()
        print(
            f"{kind}, {people} people: coverage {shares.min():.3f} to {shares.max():.3f}, mean {shares.mean():.3f}; "
            f"median width over the model's {ratios.min():.3f} to {ratios.max():.3f}; "
            f"extra dependence found in {dependent / replicates:.3f}",
            flush=True,
        )
