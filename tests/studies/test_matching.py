"""A candidate's terms have the truth's values however they are spelt, and no value where they have no counterpart."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zinflate as zi
from zinflate.engines.hmm import matching as hmm_matching
from zinflate.engines.hmm.design import learn
from zinflate.engines.regression import matching
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.quantities import quantities
from zinflate.engines.regression.terms import Terms
from zinflate.formula.rows import Rows
from zinflate.studies.designs import Design

ROWS = Design(people=60, weeks=4, sites=5, covariates={"age": "normal(40, 10)"}).rows(None, np.random.default_rng(0))
NAN = np.nan


def true_values(truth, values, candidate):
    model = Model(**{"family": "poisson", **truth})
    terms, own = (Terms.learn(each, Rows(ROWS))[0] for each in (model, model.changed(candidate)))
    values = dict(zip([(q.part, q.term) for q in quantities(terms)], values, strict=True))
    return list(matching.true_values(terms, values, own, Rows(ROWS), {"treated", "age"}).values())


@given(
    st.lists(st.sampled_from([0.0, -0.5, 0.3, 1.0]), min_size=5, max_size=5),
    st.sampled_from(["treated", "factor(treated)", "I(1 - treated)", "I(treated - 0.5)"]),
    st.sampled_from(["post", "factor(week)", "I(week > 2)"]),
    st.sampled_from(["age", "scale(age)", "poly(age, 2)", "age * treated"]),
    st.sampled_from(["{0} * {1} + {2}", "{2} + {1} * {0}", "factor(post) / {0} + {2}"]),
)
def test_any_spelling_that_holds_the_truth_gives_its_predictor(values, arm, time, age, layout):
    formula = "y ~ " + layout.format(arm, time, age)
    found = np.array(true_values({"formula": "y ~ treated * post + age"}, values, {"formula": formula}))
    matrix = Terms.learn(Model(formula, "poisson"), Rows(ROWS))[1].fixed["mean"]
    columns = [np.ones(len(ROWS)), ROWS.treated, ROWS.post, ROWS.age, ROWS.treated * ROWS.post]
    np.testing.assert_allclose(np.nan_to_num(found) @ matrix, np.array(values) @ np.array(columns), atol=1e-7)


CHANGE = {"formula": "y ~ treated * post"}, [1, 0, 0, -0.5]
INFLATED = {"formula": "y ~ treated", "zero": "inflated"}, [1, 0, -1, 0.7]
MIXED = {"formula": "y ~ treated + (1 | id)"}, [1, -0.3, 0.8]


@pytest.mark.parametrize(
    ("truth", "candidate", "want"),
    [
        (CHANGE, {"formula": "y ~ post * treated"}, [1, 0, 0, -0.5]),
        # Left alone, each main effect takes up half of the interaction, and is no test of "no effect".
        (CHANGE, {"formula": "y ~ treated + post"}, [1, NAN, NAN]),
        (CHANGE, {"formula": "y ~ treated * week"}, [1, NAN, NAN, NAN]),
        (CHANGE, {"formula": "y ~ treated * post + offset(log(days))"}, [1 - np.log(7), 0, 0, -0.5]),
        (INFLATED, {"zero": "none"}, [1, NAN]),
        (INFLATED, {"zero": "hurdle"}, [1, 0, -1, 0.7]),
        (MIXED, {"formula": "y ~ treated + age + (1 | site:id)"}, [1, -0.3, 0, 0.8]),
        (MIXED, {"formula": "y ~ age + (1 | site)"}, [1, 0, NAN]),
        (MIXED, {"family": "binomial", "trials": "days"}, [NAN, NAN, NAN]),
        (MIXED, {"family": "negbin"}, [1, -0.3, NAN, 0.8]),
    ],
)
def test_a_truth_of_zero_is_never_invented(truth, candidate, want):
    np.testing.assert_allclose(true_values(*truth, candidate), want)


@pytest.mark.parametrize(
    ("transition", "want"),
    [
        ("~ post * factor(treated)", {"trans_coef[post:factor(treated)[T.1]]": -1, "trans_intercept": -2}),
        ("~ I(1 - treated) * post", {"trans_coef[I(1-treated):post]": 1, "trans_coef[post]": -1}),
        ("~ treated + age", {"trans_coef[treated]": NAN, "trans_coef[age]": 0, "mu_low": -0.5}),
        ("~ treated * I(1 - post) + previous:age", {"trans_coef[treated]": -1, "persistence": 4}),
    ],
)
def test_a_hidden_markov_model_s_terms_are_matched_too(transition, want, x64):
    values = {"p_init": 0.5, "trans_intercept": -2, "persistence": 4, "mu_low": -0.5, "mu_log_gap": 0.7}
    values |= {"trans_coef[treated]": 0, "trans_coef[post]": 0, "trans_coef[treated:post]": -1}
    model = {"subject": "id", "time": "week", "family": "poisson", "subject_effects": False}
    truth = zi.hmm("y ~ 1", ROWS, **model, transition="~ treated * post", parameters=values).layout
    rows = ROWS.assign(y=1)
    own = learn(rows, dataclasses.replace(truth.specification, transition=transition)).layout
    found = pd.Series(hmm_matching.true_values(truth, values, own, rows, {"treated", "age"}))
    np.testing.assert_allclose(found[list(want)], list(want.values()))
