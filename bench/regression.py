"""Regression against its peers: python bench/regression.py DATA_FOLDER [JOB ...]

DATA_FOLDER holds the CTN files. Ours is `zinflate.fit(...).to_dict()` from a DataFrame, with default
settings, once compiled. Wherever model and integration are the same, our maximum must be no lower.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import harness
import pandas as pd
from regression_data import FIVE, inflated_negbin

import zinflate as zi

WEEKLY = "male + age + week + post + (1 | id)"
CTN_WEEKLY = "male + I(age/10) + week + post"


def no_lower(ours: float, theirs: float | None, peer: str, slack: float = 0.005) -> None:
    if theirs is not None and ours < theirs - slack:
        sys.exit(f"Our log-likelihood {ours} is below {peer}'s {theirs}.")


def by_statsmodels(data: pd.DataFrame) -> float:
    from statsmodels.discrete.count_model import ZeroInflatedNegativeBinomialP

    x = data.drop(columns="y").assign(one=1.0).to_numpy()
    with warnings.catch_warnings(action="ignore"):
        return ZeroInflatedNegativeBinomialP(data.y.to_numpy(), x, x).fit(maxiter=500, disp=0).llf


def inflated(_: Path) -> None:
    harness.install_python("statsmodels")
    calls = {
        "pscl": f"logLik(zeroinfl(y ~ {FIVE}, d, dist = 'negbin'))",
        "glmmTMB": f"logLik(glmmTMB(y ~ {FIVE}, d, nbinom2, ziformula = ~ .))",
    }
    for rows, target in {300: 2, 10_000: 5, 100_000: 15, 1_000_000: 30}.items():
        data = inflated_negbin(rows)
        ours, fit = harness.timed(lambda data=data: zi.fit(f"y ~ {FIVE}", data, zero="inflated").to_dict())
        seconds, loglik = harness.timed(lambda data=data: by_statsmodels(data), warm=rows < 1000)
        peers = {"statsmodels": (seconds, [loglik])} | {
            peer: harness.timed_in_r(call, data) for peer, call in calls.items()
        }
        for peer, (_, (loglik,)) in peers.items():
            no_lower(fit["loglik"], loglik, peer)
        fastest = min(peers, key=lambda peer: peers[peer][0])
        harness.report(f"zero-inflated negative binomial, {rows:,} rows", ours, fastest, peers[fastest][0], target)


def hurdle(folder: Path) -> None:
    jobs = {
        "45 x 16": (zi.read("example:weekly"), f"use_days ~ {WEEKLY}", 10),
        "all CTN weeks": (zi.read(folder / "ctn_weekly.csv.gz"), f"cocaine ~ {CTN_WEEKLY} + (1 | id)", 20),
    }
    for name, (data, formula, target) in jobs.items():
        model = {"formula": formula, "data": data, "family": "poisson", "zero": "hurdle"}
        ours, _ = harness.timed(lambda model=model: zi.fit(**model).to_dict())
        theirs, (loglik,) = harness.timed_in_r(
            f"logLik(glmmTMB({formula}, d, truncated_poisson, ziformula = ~ .))", data
        )
        same = zi.fit(**model, zero_formula="~" + formula.split("~")[1], integration="laplace")
        no_lower(same.loglik, loglik, "glmmTMB")
        harness.report(f"hurdle Poisson, correlated and exact, {name}", ours, "glmmTMB", theirs, target)


def command(_: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path, formula = Path(scratch) / "weekly.csv", f"use_days ~ {WEEKLY}"
        zi.read("example:weekly").to_csv(path, index=False)
        script = (
            f"library(glmmTMB); summary(glmmTMB({formula}, read.csv('{path}'), truncated_poisson, ziformula = ~ .))"
        )
        ours = [
            sys.executable,
            "-m",
            "zinflate",
            "fit",
            path,
            formula,
            "--family",
            "poisson",
            "--zero",
            "hurdle",
        ]

        def run(arguments):
            subprocess.run(arguments, check=True, capture_output=True, env=os.environ | {"XDG_CACHE_HOME": scratch})

        theirs, _ = harness.timed(lambda: run([harness.rscript(), "-e", script]), 5)
        first, _ = harness.timed(lambda: run(ours), 1e-9, warm=False)
        harness.report("whole command, 45 x 16, first ever", first, "glmmTMB", theirs, 1 / 5)
        harness.report(
            "whole command, 45 x 16, repeat",
            harness.timed(lambda: run(ours), 5)[0],
            "glmmTMB",
            theirs,
            1 / 1.5,
        )


def candidates(folder: Path) -> None:
    data, substances = zi.read(folder / "ctn_totals.csv"), ["alcohol", "cocaine", "thc", "heroin"]
    terms = "age + male + trial + I(base_{outcome} / base_days)"
    kinds = {"families": ["negbin", "betabinomial"], "zeros": ["none", "inflated"]}
    ours, ranking = harness.timed(
        lambda: zi.compare(f"{' + '.join(substances)} ~ {terms}", data, trials="days", **kinds)
    )
    calls = {}
    for name in substances:
        own = terms.format(outcome=name)
        for zero, part in {"none": "~ 0", "inflated": f"~ {own}"}.items():
            calls[name, "negbin", zero] = f"glmmTMB({name} ~ {own} + offset(log(days)), d, nbinom2, ziformula = {part})"
            calls[name, "betabinomial", zero] = (
                f"glmmTMB(cbind({name}, days - {name}) ~ {own}, d, betabinomial, ziformula = {part})"
            )
    theirs, logliks = harness.timed_in_r(f"c({', '.join(f'logLik({call})' for call in calls.values())})", data, 5)
    table = ranking.table.set_index(["outcome", "family", "zero"])
    for key, loglik in zip(calls, logliks, strict=True):
        no_lower(table.loglik[key], loglik, "glmmTMB")
    harness.report("Study B's 4 candidates for 4 substances, with tests", ours, "glmmTMB", theirs, 2)


def prediction(_: Path) -> None:
    data = inflated_negbin(1_000_000)
    fitting, fit = harness.timed(lambda: zi.fit(f"y ~ {FIVE}", data, zero="inflated"))
    harness.report(
        "prediction with intervals, 1,000,000 rows",
        harness.timed(lambda: fit.predict(data))[0],
        "our own fit",
        fitting,
        1,
    )


def groupings(folder: Path) -> None:
    nested = f"~ {CTN_WEEKLY} + (1 | site/id)"
    salamanders, both = zi.read(folder / "salamanders.csv"), "(1 | site) + (1 | spp)"
    jobs = {
        "nested beta-binomial, 4,723 weeks": (
            {
                "formula": f"any_opioid {nested}",
                "data": zi.read(folder / "ctn_weekly.csv.gz").query("id <= 400"),
                "trials": "days",
            },
            f"glmmTMB(cbind(any_opioid, days - any_opioid) {nested}, d, betabinomial)",
            5,
        ),
        "crossed Poisson, 644 rows": (
            {"formula": f"count ~ mined + cover + {both}", "data": salamanders, "family": "poisson"},
            f"glmmTMB(count ~ mined + cover + {both}, d, poisson)",
            2,
        ),
        "crossed zero-inflated, 644 rows": (
            {
                "formula": f"count ~ mined + {both}",
                "data": salamanders,
                "zero": "inflated",
                "zero_formula": "~ mined",
            },
            f"glmmTMB(count ~ mined + {both}, d, nbinom2, ziformula = ~ mined)",
            2,
        ),
    }
    for name, (model, call, target) in jobs.items():
        theirs, (loglik,) = harness.timed_in_r(f"logLik({call})", model["data"])
        for integration in ("auto", "laplace"):
            ours, fit = harness.timed(lambda model=model, how=integration: zi.fit(**model, integration=how).to_dict())
            harness.report(f"{name}, {integration}", ours, "glmmTMB", theirs, target)
        no_lower(fit["loglik"], loglik, "glmmTMB")


def bootstrap(_: Path) -> None:
    data, formula = zi.read("example:weekly"), f"use_days ~ {WEEKLY}"
    fit = zi.fit(formula, data, family="poisson", zero="hurdle")
    ours, _ = harness.timed(lambda: fit.intervals("parametric", replicates=1000))
    call = f"m <- glmmTMB({formula}, d, truncated_poisson, ziformula = ~ .); "
    call += "sapply(simulate(m, 39), function(y) logLik(refit(m, y)))"
    harness.report(
        "1,000 bootstrap replicates (glmmTMB: 25 x 40 fits)",
        ours,
        "glmmTMB",
        25 * harness.timed_in_r(call, data)[0],
        20,
    )


def memory(_: Path) -> None:
    start = "import zinflate as zi\nfrom regression_data import *\n"
    jobs = {
        "zero-inflated negative binomial, 1M rows": (
            f"zi.fit('y ~ {FIVE}', inflated_negbin(10**6), zero='inflated')",
            1.5,
        ),
        "zero-inflated negative binomial, 10M rows": (
            f"zi.fit('y ~ {FIVE}', inflated_negbin(10**7), zero='inflated')",
            6,
        ),
        "1M rows, 50,000 people crossed with 500 clinics": (
            "zi.fit('y ~ x + (1 | id) + (1 | clinic)', crossed(50_000, 500, 20), family='poisson')",
            4,
        ),
    }
    for name, (call, limit) in jobs.items():
        seconds, peak = harness.timed(
            lambda call=call: harness.peak_gigabytes(f"{start}assert {call}.converged"), 1e-9, False
        )
        print(
            f"{name:58s} {seconds:9.1f} s in a new process | peak {peak:.2f} GB | limit {limit} GB",
            flush=True,
        )


JOBS = {job.__name__: job for job in (inflated, hurdle, command, candidates, prediction, groupings, bootstrap, memory)}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_dir() or not set(sys.argv[2:]) <= set(JOBS):
        sys.exit(f"{__doc__}\nJobs: {', '.join(JOBS)}")
    print(harness.machine())
    for name in sys.argv[2:] or JOBS:
        JOBS[name](Path(sys.argv[1]))
