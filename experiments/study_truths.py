"""The published models, and one of Study B's kind, as truths for simulation studies."""

from hmm_example import MODEL, TRUTH
from make_regression_examples import CORRELATION, MEAN, SD_MEAN, SD_ZERO, ZERO

TERMS = ["Intercept", "male", "age", "week", "post"]
FIXED = " + ".join(TERMS[1:])
STUDY_A = {
    "formula": f"use_days ~ {FIXED} + (1 | id)",
    "family": "binomial",
    "trials": "days",
    "zero": "hurdle",
    "parameters": {
        "mean": dict(zip(TERMS, MEAN, strict=True)),
        "zero": dict(zip(TERMS, ZERO, strict=True)),
        "sd": {"mean:Intercept": SD_MEAN, "zero:Intercept": SD_ZERO},
        "corr": {"mean:Intercept, zero:Intercept": CORRELATION},
    },
}
WEEKLY = {
    "people": 45,
    "weeks": 16,
    "change_week": 12,
    "covariates": {"male": "bernoulli(0.56)", "age": "normal(0, 1)"},
}

# Treatment does nothing, so every rejection of `treated` is an error.
STUDY_B = {
    "formula": "use_days ~ treated + age",
    "family": "betabinomial",
    "trials": "days",
    "zero": "inflated",
    "parameters": {
        "mean": {"Intercept": -1.0, "treated": 0.0, "age": 0.3},
        "zero": {"Intercept": -0.5, "treated": 0.0, "age": -0.4},
        "dispersion": {"Intercept": 1.2},
    },
}
TOTALS = {"people": 297, "days": 112, "covariates": {"age": "normal(0, 1)"}}

HIDDEN_MARKOV = MODEL | {
    "engine": "hmm",
    "formula": "count ~ 1",
    "subject": "id",
    "change_point": 13,
    "parameters": TRUTH,
}
TRAITS = {"male": "bernoulli(0.556)", "age_z": "normal(0, 1)", "black": "bernoulli(0.467)", "smoker": "bernoulli(0.8)"}
