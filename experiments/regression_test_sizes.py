"""How often each test of `compare` rejects a true null: python experiments/regression_test_sizes.py [REPLICATES]"""

import sys

import numpy as np
import pandas as pd

import zinflate as zi

ROWS = 300


def rows(rng: np.random.Generator, size: float | None = None, zeros: float = 0.0) -> pd.DataFrame:
    """Counts that depend equally on x and w, and not on noise."""
    data = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=["x", "w", "noise"]).assign(id=np.arange(ROWS) // 6, days=7)
    mean = np.exp(0.3 + 0.3 * data.x + 0.3 * data.w)
    data["y"] = rng.poisson(mean if size is None else rng.gamma(size, mean / size)) * (rng.random(ROWS) > zeros)
    data["used"] = rng.binomial(7, mean / (3 + mean))
    data["repeated"] = rng.poisson(mean * np.exp(0.6 * rng.normal(size=ROWS)[data.id]))
    return data


POISSON = {"formula": "y ~ x + w", "family": "poisson"}
NEGBIN, CONSTANT = POISSON | {"family": "negbin"}, {"zero": "inflated", "zero_formula": "~ 1"}
BINOMIAL = {"formula": "used ~ x + w", "family": "binomial", "trials": "days"}
# The data's options, and the two models.
NULLS = {
    "likelihood ratio": ({"size": 2}, NEGBIN, NEGBIN | {"formula": "y ~ x + w + noise"}),
    "overdispersion, Poisson": ({}, POISSON, NEGBIN),
    "overdispersion, binomial": ({}, BINOMIAL, BINOMIAL | {"family": "betabinomial"}),
    "overdispersion, inflated": ({"zeros": 0.3}, POISSON | CONSTANT, NEGBIN | CONSTANT),
    "zero inflation, Poisson": ({}, POISSON, POISSON | CONSTANT),
    "zero inflation, negative binomial": ({"size": 2}, NEGBIN, NEGBIN | CONSTANT),
    "a variance": ({}, POISSON, POISSON | {"formula": "y ~ x + w + (1 | id)"}),
    "bootstrap, two boundaries": ({}, POISSON, NEGBIN | CONSTANT),
    "Vuong, equally wrong": ({}, POISSON | {"formula": "y ~ x"}, POISSON | {"formula": "y ~ w"}),
    "Vuong, by subject": (
        {},
        POISSON | {"formula": "repeated ~ x + (1 | id)"},
        POISSON | {"formula": "repeated ~ w + (1 | id)"},
    ),
    "Vuong, both right": ({}, NEGBIN, POISSON | {"zero": "inflated"}),
}

if __name__ == "__main__":
    zi.use_compile_cache()
    replicates = int(sys.argv[1]) if sys.argv[1:] else 1000
    for name, (options, *models) in NULLS.items():
        p, count = [], replicates // 4 if "bootstrap" in name else replicates
        for seed in range(count):
            data = rows(np.random.default_rng(seed), **options)
            p += list(zi.compare([zi.fit(data=data, **model) for model in models], seed=seed).tests.p)
        size = np.mean(np.array(p) <= 0.05)
        print(
            f"{name:36s} {size:.3f} (Monte Carlo error {np.sqrt(0.05 * 0.95 / len(p)):.3f}, "
            f"{len(p)} of {count} tested)",
            flush=True,
        )
