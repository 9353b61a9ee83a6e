"""Study B's whole analysis on the CTN totals: python experiments/study_b.py DATA_FOLDER

Each substance is modelled alone, with baseline covariates and the other substances' shares of days.
"""

import sys
from pathlib import Path

from figures_for_docs import results_folder

import zinflate as zi

SUBSTANCES = ["alcohol", "cocaine", "thc", "heroin"]

zi.use_compile_cache()
totals = zi.read(Path(sys.argv[1]) / "ctn_totals.csv")
for substance in SUBSTANCES:
    others = " + ".join(f"I({other} / days)" for other in SUBSTANCES if other != substance)
    formula = f"{substance} ~ age + male + trial + I(base_{substance} / base_days) + {others}"
    ranking = zi.compare(
        formula, totals, trials="days", families=["negbin", "betabinomial"], zeros=["none", "inflated"]
    )
    # The Poisson and binomial fits serve only the tests of overdispersion.
    simple = zi.compare(formula, totals, trials="days", zeros=["none"]).tests.query("test == 'overdispersion'")
    print(ranking, simple.to_string(index=False), ranking.side_by_side().to_string(index=False), "", sep="\n\n")
    ranking.report(results_folder() / f"study_b_{substance}.html")
