"""The benchmarks' simulated data."""

import numpy as np
import pandas as pd
from scipy.special import expit

FIVE = "x1 + x2 + x3 + x4 + x5"


def inflated_negbin(rows: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(5, rows))
    mean = np.exp(1 + np.array([0.3, -0.2, 0.1, 0.25, 0.0]) @ x)
    at_risk = rng.random(rows) > expit(-0.5 + np.array([0.5, -0.4, 0.0, 0.3, 0.2]) @ x)
    y = rng.poisson(rng.gamma(2, mean / 2)) * at_risk
    return pd.DataFrame({"y": y} | {f"x{index + 1}": column for index, column in enumerate(x)})


def crossed(people: int, clinics: int, visits: int, seed: int = 0) -> pd.DataFrame:
    """Each visit is to a clinic drawn at random."""
    rng = np.random.default_rng(seed)
    person = np.arange(people).repeat(visits)
    clinic, x = rng.integers(clinics, size=len(person)), rng.normal(size=len(person))
    mean = np.exp(-0.5 + 0.3 * x + 0.8 * rng.normal(size=people)[person] + 0.4 * rng.normal(size=clinics)[clinic])
    return pd.DataFrame({"y": rng.poisson(mean), "x": x, "id": person, "clinic": clinic})
