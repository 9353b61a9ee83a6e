"""Inflated fits beside pscl's, and how often `compare` picks inflation: python experiments/finite_answers.py [TRIALS]

A fit is usable if it converged and every standard error is under 30; where pscl stops on its way to an infinite
coefficient, it reports 30 to 100 or more. pscl comes from the benchmarks' R.
"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import zinflate as zi

sys.path.append(str(Path(__file__).resolve().parents[1] / "bench"))
import harness

FIVE = "y ~ arm + male + x1 + x2 + x3"
PSCL = """
suppressMessages(library(pscl)); given <- commandArgs(TRUE); d <- read.csv(given[1])
for (own in split(d, d$trial)) {
  fit <- try(suppressWarnings(zeroinfl(as.formula(given[2]), own, dist = given[3])), silent = TRUE)
  usable <- !inherits(fit, "try-error") && fit$converged && isTRUE(all(suppressWarnings(sqrt(diag(vcov(fit)))) < 30))
  cat(if (usable) sprintf("%.6f", logLik(fit)) else "nan", "\\n")
}
"""


def trial(seed: int, people: int, zeros: float, size: float | None) -> pd.DataFrame:
    """Poisson counts, or negative binomial ones of this `size`, with a constant share of structural zeros."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(people, 3)), columns=["x1", "x2", "x3"])
    data = data.assign(arm=np.arange(people) % 2, male=rng.binomial(1, 0.6, people), trial=seed)
    mean = np.exp(1 - 0.3 * data.arm + 0.2 * data.male + 0.3 * data.x1 - 0.2 * data.x2)
    counts = rng.poisson(mean if size is None else rng.gamma(size, mean / size))
    return data.assign(y=counts * (rng.random(people) > zeros))


def by_pscl(trials: list[pd.DataFrame], formula: str, family: str) -> np.ndarray:
    """The log-likelihood of each usable fit."""
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(trials).to_csv(path := Path(folder) / "trials.csv", index=False)
        command = [harness.rscript(), "-e", PSCL, path, formula, family]
        return np.loadtxt(io.StringIO(subprocess.run(command, check=True, capture_output=True, text=True).stdout))


def beside_pscl(count: int, people: int, formula: str, family: str) -> None:
    trials = [trial(seed, people, 0.25, 1.5 if family == "negbin" else None) for seed in range(count)]
    fits = [zi.fit(formula, data, family=family, zero="inflated") for data in trials]
    theirs, ours = by_pscl(trials, formula, family), np.array([fit.loglik for fit in fits])
    usable = np.array(
        [fit.converged and (fit.coefficients.query("part != 'dispersion'").se.notna()).all() for fit in fits]
    )
    both, penalised = np.isfinite(theirs), np.mean(["penalised" in fit.flags for fit in fits])
    print(
        f"{family}, {people} people, {formula}: pscl is usable in {both.sum()} of {count}; of those, ours is finite "
        f"and no lower in {(usable & (ours > theirs - 0.001))[both].mean():.1%}. Ours is finite in "
        f"{usable.mean():.1%} of all, and penalised in {penalised:.1%}.",
        flush=True,
    )


def picks(count: int, family: str, zeros: float) -> None:
    trials = (trial(seed, 300, zeros, 3.0 if family == "negbin" else None) for seed in range(count))
    found = [zi.compare(FIVE, data, families=family, zeros=["none", "inflated"]) for data in trials]
    picked = np.mean([own.best().model.zero == "inflated" for own in found])
    by_aic = np.mean([own.table.zero[own.table.aic.idxmin()] == "inflated" for own in found])
    rejected = np.mean([own.tests.p.min() < 0.05 for own in found])
    print(
        f"{family}, 300 people, {zeros:.0%} structural zeros: compare picks inflation in {picked:.1%}; it has the "
        f"lower AIC in {by_aic:.1%}, and its test rejects in {rejected:.1%}.",
        flush=True,
    )


if __name__ == "__main__":
    zi.use_compile_cache()
    replicates = int(sys.argv[1]) if sys.argv[1:] else 300
    for name in ("negbin", "poisson"):
        beside_pscl(replicates, 200, FIVE, name)
        beside_pscl(replicates, 200, "y ~ arm + x1", name)
        for share in (0.0, 0.3):
            picks(replicates, name, share)
