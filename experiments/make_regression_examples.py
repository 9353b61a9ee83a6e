"""Write the packaged examples `weekly` and `totals`: python experiments/make_regression_examples.py

`weekly` follows the published hurdle binomial of Study A (45 people, 16 weeks; `age` is standardised).
`totals` has the size and layout of Study B (297 people), with effects that we chose.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

# Intercept, male, age, week, post.
ZERO = [-1.984, -0.094, -0.640, 0.011, 1.840]
MEAN = [0.151, -0.043, -0.491, -0.007, -0.746]
SD_ZERO, SD_MEAN, CORRELATION = 1.688, 1.726, -0.319


def weekly(people: int = 45, weeks: int = 16, seed: int = 1) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    person, week = np.divmod(np.arange(people * weeks), weeks)
    frame = pd.DataFrame({"id": person + 1, "week": week + 1, "post": (week + 1 >= 12).astype(int)})
    frame["male"] = (rng.random(people) < 0.56).astype(int)[person]
    frame["age"] = rng.normal(size=people).round(2)[person]
    frame["days"] = 7
    x = frame.assign(one=1)[["one", "male", "age", "week", "post"]].to_numpy()
    z = rng.multivariate_normal([0, 0], [[1, CORRELATION], [CORRELATION, 1]], people, method="cholesky")[person]
    share = expit(x @ MEAN + SD_MEAN * z[:, 1])
    above_zero = stats.binom.ppf(rng.uniform((1 - share) ** 7, 1), 7, share).clip(1)
    frame["use_days"] = (above_zero * (rng.random(len(x)) > expit(x @ ZERO + SD_ZERO * z[:, 0]))).astype(int)
    return frame


def totals(people: int = 297, seed: int = 1) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": np.arange(1, people + 1), "arm": rng.choice(["control", "treated"], people)})
    frame["age"], frame["male"] = rng.integers(18, 60, people), rng.integers(0, 2, people)
    frame["days"] = np.where(rng.random(people) < 0.7, 112, rng.integers(7, 112, people))
    treated, age = frame.arm == "treated", (frame.age - 39) / 12
    never = {"alcohol": -0.8 + 0.6 * treated - 0.5 * frame.male, "cannabis": 0.1 + 0.7 * age}
    level = {"alcohol": -1.2 - 0.4 * treated + 0.2 * age, "cannabis": -0.5 - 0.5 * treated + 0.3 * frame.male}
    for name, precision in {"alcohol": 5.0, "cannabis": 2.0}.items():
        share = rng.beta(precision * expit(level[name]), precision * expit(-level[name]))
        frame[name] = rng.binomial(frame.days, share) * (rng.random(people) > expit(never[name]))
    return frame


if __name__ == "__main__":
    folder = Path(__file__).resolve().parents[1] / "zinflate" / "examples"
    weekly().to_csv(folder / "weekly.csv", index=False)
    totals().to_csv(folder / "totals.csv", index=False)
