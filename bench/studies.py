"""Simulation studies and cohorts: python bench/studies.py [replicates] [scaling]

replicates  A 45 x 16 hurdle Poisson study against a glmmTMB loop on every core.
scaling     Study A's model from 10,000 to 1,000,000 people, each in a new process.
"""

import os
import sys

import harness

import zinflate as zi

EXPERIMENTS = str(harness.HERE.parent / "experiments")
sys.path.append(EXPERIMENTS)
from study_truths import STUDY_A  # noqa: E402

MODEL = {name: value for name, value in STUDY_A.items() if name != "parameters"}


def replicates() -> None:
    data, formula, count = zi.read("example:weekly"), STUDY_A["formula"], 60
    fit = zi.fit(formula, data, family="poisson", zero="hurdle")
    ours, _ = harness.timed(lambda: zi.study(fit, replicates=1000))
    # The first fit is outside the timed loop: it is made once, in the first of the repeats.
    call = (
        f"if (!exists('m')) m <- glmmTMB({formula}, d, truncated_poisson, ziformula = ~ .); unlist(parallel::mclapply("
        f"simulate(m, {count}), function(y) logLik(refit(m, y)), mc.cores = {os.cpu_count()}))"
    )
    harness.report(
        "1,000 replicates of a 45 x 16 mixed hurdle study",
        ours,
        "glmmTMB",
        1000 / count * harness.timed_in_r(call, data, 20)[0],
        20,
    )


def scaling() -> None:
    for people in (10_000, 100_000, 625_000, 1_000_000):
        code = (
            f"import sys, time; sys.path.append({EXPERIMENTS!r}); import zinflate as zi; zi.use_compile_cache()\n"
            f"from make_regression_examples import weekly; data = weekly({people}); start = time.perf_counter()\n"
            f"assert zi.fit(data=data, **{MODEL}).converged\n"
            f"print('{people:>9,} people x 16 weeks:', round(time.perf_counter() - start, 1), 's', "
            "end=', ', file=sys.stderr)"
        )
        print(f"peak {harness.peak_gigabytes(code):.2f} GB", file=sys.stderr)


if __name__ == "__main__":
    print(harness.machine())
    for name in sys.argv[1:] or ["replicates", "scaling"]:
        {"replicates": replicates, "scaling": scaling}[name]()
