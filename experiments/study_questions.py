"""Simulation studies of regression: python experiments/study_questions.py QUESTION [REPLICATES]

stability     Is the hurdle binomial more stable than the zero-inflated one, and what does the wrong one cost?
distribution  Type I error and coverage when the distribution is wrong.
laplace       What Laplace's approximation, and ignoring the correlation between parts, do.
coverage      Coverage of Study A's model at 500 people.
recovery      Parameters and states of the source study's hidden Markov model.

Each resumes if it is interrupted, and writes its figure to docs/figures.
"""

import sys

from figures_for_docs import results_folder, save
from study_truths import FIXED, HIDDEN_MARKOV, STUDY_A, STUDY_B, TOTALS, TRAITS, WEEKLY

import zinflate as zi

SEPARATE = {"zero_formula": f"~ {FIXED} + (1 | id)"}
# Half of the weeks are zeros, and the parts are as strongly tied as in the CTN data.
SPARSE = STUDY_A["parameters"] | {
    "zero": STUDY_A["parameters"]["zero"] | {"Intercept": 0.0},
    "corr": {"mean:Intercept, zero:Intercept": -0.8},
}
QUESTIONS = {
    "stability": {
        "truth": {"hurdle truth": STUDY_A, "inflated truth": STUDY_A | {"zero": "inflated"}},
        "design": WEEKLY,
        "candidates": {"hurdle": {"zero": "hurdle"}, "inflated": {"zero": "inflated"}},
        "effect": "post",
        "replicates": 400,
    },
    "distribution": {
        "truth": STUDY_B,
        "design": TOTALS,
        "candidates": {
            "zero-inflated beta-binomial": {},
            "beta-binomial": {"zero": "none"},
            "zero-inflated negative binomial": {"family": "negbin"},
            "negative binomial": {"family": "negbin", "zero": "none"},
            "zero-inflated Poisson": {"family": "poisson"},
            "Poisson": {"family": "poisson", "zero": "none"},
        },
        "effect": "age",
        "replicates": 1000,
    },
    "laplace": {
        "truth": STUDY_A | {"parameters": SPARSE},
        "design": WEEKLY | {"people": 200, "weeks": 6, "change_week": 4},
        "candidates": {
            "exact": {},
            "Laplace": {"integration": "laplace"},
            "independent": SEPARATE,
            "independent, Laplace": SEPARATE | {"integration": "laplace"},
        },
        "replicates": 300,
    },
    "recovery": {
        "truth": HIDDEN_MARKOV,
        "design": {"people": 45, "weeks": 16, "covariates": TRAITS},
        "replicates": 100,
    },
    "coverage": {"truth": STUDY_A, "design": WEEKLY | {"people": 500}, "replicates": 10_000},
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in QUESTIONS:
        sys.exit(__doc__)
    zi.use_compile_cache()
    name, plan = sys.argv[1], QUESTIONS[sys.argv[1]]
    plan["replicates"] = int(sys.argv[2]) if sys.argv[2:] else plan["replicates"]
    # The questions are about what the models themselves get wrong, which the jackknife would partly mend.
    own = {"errors": "model"} | ({} if name == "recovery" else {"penalty": "none"})
    plan["candidates"] = {label: given | own for label, given in plan.get("candidates", {"true model": {}}).items()}
    study = zi.study(**plan, checkpoint=results_folder() / f"{name}-{plan['replicates']}")
    print(study)
    study.report(results_folder() / f"{name}.html")
    save(study.plot("coverage"), name)
