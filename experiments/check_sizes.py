"""How often check() rejects a model that is right: python experiments/check_sizes.py [REPLICATES]

Each replicate is simulated from a fit to a packaged example, fitted afresh and checked at the 5% level.
"""

import sys
from collections.abc import Iterator

import pandas as pd

import zinflate as zi

BOUNDED = {"family": "binomial", "trials": "days"}
REGRESSIONS = {
    "random slopes": ("use_days ~ week + (1 + week | id)", BOUNDED),
    "hurdle": ("use_days ~ post + age + (1 | id)", BOUNDED | {"zero": "hurdle"}),
    "inflated": ("use_days ~ post + (1 | id)", {"family": "poisson", "zero": "inflated", "zero_formula": "~ 1"}),
    "nested": ("use_days ~ post + (1 | site/id)", {"family": "poisson"}),
    "negative binomial, a mean for each week": ("use_days ~ factor(week) + (1 | id)", {"family": "negbin"}),
}
MARKOV = {"subject": "subject", "time": "week", "family": "poisson", "method": "ml"}


def regression_rejections(formula: str, options: dict, replicates: int) -> Iterator[dict[str, bool]]:
    data = zi.read("example:weekly").assign(site=lambda rows: rows.id % 9)
    truth = zi.fit(formula, data, **options)
    for seed, y in truth.simulate(replicates, seed=10**6).items():
        if (fit := truth.refit(data.assign(use_days=y))).converged:
            yield dict(fit.check(seed=seed).set_index("statistic").p <= 0.05)


def markov_rejections(subject_effects: bool, replicates: int) -> Iterator[dict[str, bool]]:
    truth = zi.hmm("count ~ 1", "example:states", **MARKOV, subject_effects=subject_effects)
    for seed in range(replicates):
        if (fit := truth.refit(truth.simulate(seed=10**6 + seed))).converged:
            check = fit.check(seed)
            yield {"dispersion": not 0.05 <= check.p_value <= 0.95, "serial correlation": check.serial_p_value < 0.05}


def show(name: str, rejections: Iterator[dict[str, bool]]) -> None:
    table = pd.DataFrame(rejections)
    print(
        f"{name}, {len(table)} converged fits:", *(f"{k} {v}" for k, v in table.sum().items()), sep="\n  ", flush=True
    )


if __name__ == "__main__":
    zi.use_compile_cache()
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    for name, model in REGRESSIONS.items():
        show(name, regression_rejections(*model, count))
    for effects in (False, True):
        show(f"hidden Markov {'with' if effects else 'without'} subject effects", markov_rejections(effects, count))
