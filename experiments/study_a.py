"""Study A's whole analysis on the CTN weeks: python experiments/study_a.py DATA_FOLDER

Its seven candidates, with correlated random intercepts; then what a ceiling part adds.
"""

import sys
from pathlib import Path

from figures_for_docs import results_folder, save

import zinflate as zi

zi.use_compile_cache()
weeks = zi.read(Path(sys.argv[1]) / "ctn_weekly.csv.gz")
formula = "cocaine ~ male + scale(age) + week + post + (1 | id)"
fits = [zi.fit(formula, weeks, family="binomial", trials="days", zero=zero) for zero in ("none", "hurdle", "inflated")]
for family in ("poisson", "negbin"):
    fits += [zi.fit(f"{formula} + offset(log(days))", weeks, family=family, zero=zero) for zero in ("none", "hurdle")]
ranking = zi.compare(fits)
print(ranking, ranking.best(), ranking.best().effects("post"), sep="\n\n")
ranking.report(results_folder() / "study_a.html")

ceilings = {}
for outcome in ("cocaine", "any_opioid"):
    for ceiling in (None, "~ ."):
        own = formula.replace("cocaine", outcome)
        fit = ceilings[ceiling] = zi.fit(
            own, weeks, family="binomial", trials="days", zero="hurdle", ceiling_formula=ceiling
        )
        top = fit.frequencies().iloc[7]
        print(
            f"{outcome}, ceiling {ceiling}: AIC {fit.aic:.1f}; "
            f"at 7 days {top.observed:.0f} observed, {top.expected:.0f} expected"
        )
save(zi.compare(list(ceilings.values())).plot("observed_minus_expected"), "ceiling")
