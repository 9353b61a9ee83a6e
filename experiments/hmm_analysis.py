"""The source study's whole analysis, written to a folder.

python experiments/hmm_analysis.py OUT                      # the packaged example
python experiments/hmm_analysis.py OUT ctn_weekly.csv.gz    # cocaine use in three treatment trials
"""

import sys
import time
from pathlib import Path

import pandas as pd
from hmm_example import MODEL

import zinflate as zi

EXAMPLE = {"formula": "count ~ 1", "data": "example:states", **MODEL, "change_point": 13}


def cohort(path: str, column: str = "cocaine", family: str = "poisson") -> dict:
    """The model for weekly rows with id, week, days, age and male. Treatment starts in week 0."""
    data = pd.read_csv(path)
    bounded = family.endswith("binomial")
    return {
        "formula": f"{column} ~ {'1' if bounded else 'offset(log(days / 7))'}",
        "data": data.assign(age_z=(data.age - data.age.mean()) / data.age.std()),
        "subject": "id",
        "time": "week",
        "family": family,
        "trials": "days" if bounded else None,
        "zero": "inflated",
        "zero_formula": "~ male + age_z",
        "transition": "~ male + age_z",
        "change_point": 0,
    }


def analyse(arguments: dict, folder: Path) -> bool:
    """Print each step and write its files. Returns whether every fit converged."""
    folder.mkdir(parents=True, exist_ok=True)

    def show(title: str, value: object) -> None:
        print(f"\n## {title} (after {time.process_time():.0f} CPU seconds)\n{value}", flush=True)

    fit = zi.hmm(**arguments)
    show("The model", fit)
    show("Serial correlation of the counts", fit.autocorrelation("counts", pooled=True))
    show("Serial correlation of the residuals", fit.autocorrelation("residuals", pooled=True))
    show("Predictive check", fit.check())
    effect = fit.study_effect()
    show(
        "Full study effect",
        f"{len(effect.subjects)} of {effect.eligible}; "
        f"posterior mean {effect.estimate:.1f} ({effect.lower:.0f}, {effect.upper:.0f})",
    )
    moves = fit.transitions().query("destination == 1")
    show("Mean probability of high use next", moves.pivot_table("estimate", "week", "origin"))
    fit.report(folder / "model.html")
    fit.states.to_csv(folder / "states.csv", index=False)
    sensitivity = fit.sensitivity()
    show("Wider priors and the other order", sensitivity.round(3).to_string())
    ranking = fit.competitors()
    ranking.report(folder / "competitors.html")
    show("Competitors", ranking)
    return ranking.converged and bool(sensitivity.loc["converged"].all())


if __name__ == "__main__":
    zi.use_compile_cache()
    sys.exit(0 if analyse(cohort(*sys.argv[2:]) if sys.argv[2:] else EXAMPLE, Path(sys.argv[1])) else 3)
