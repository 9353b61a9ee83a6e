"""Bad input is refused by name, and awkward input is read as the user meant it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import zinflate as zi


def changed(column, row, value):
    def change(data):
        data[column] = data[column].astype(float)
        data.loc[row - 1, column] = value
        return data

    return change


@pytest.mark.parametrize(
    ("change", "arguments", "words"),
    [
        (changed("week", 3, 2), {}, ["repeated", "row 2", "row 3", "week"]),
        (changed("week", 16, 16.5), {}, ["irregular", "row 16", "week"]),
        (changed("week", 5, np.nan), {}, ["week", "row 5"]),
        (changed("week", 16, 1e9), {}, ["limit"]),
        (changed("subject", 5, np.nan), {}, ["subject", "row 5"]),
        (changed("male", 20, np.nan), {}, ["male", "row 20", "transition"]),
        (changed("count", 37, -1), {}, ["count", "row 37"]),
        (changed("count", 37, 1.5), {}, ["count", "row 37"]),
        (lambda data: data.assign(count=0), {}, ["count", "zero"]),
        (lambda data: data.assign(count=np.nan), {}, ["No row"]),
        (lambda data: data[:0], {}, ["no rows"]),
        (lambda data: data[data.week == 1], {}, ["more than one row"]),
        (
            lambda data: data.assign(x=data.week % 3).drop(4),
            {"transition": "~ x"},
            ["'x'", "time 5", "Add a row"],
        ),
        (None, {"change_point": 17}, ["change_point 17", "outside"]),
        (None, {"change_point": 1}, ["change_point 1", "outside"]),
        (None, {"change_point": 12.5}, ["change_point 12.5"]),
        (None, {"change_point": "unkown"}, ["change_point"]),
        (None, {"family": "binomial"}, ["trials"]),
        (None, {"family": "binomial", "trials": 3}, ["above", "trials", "row"]),
        (None, {"trials": 7}, ["no trials"]),
        (None, {"family": "poison"}, ["poisson"]),
        (None, {"states": 1}, ["states"]),
        (None, {"order": 3}, ["order"]),
        (None, {"seed": -1}, ["seed"]),
        (None, {"prior_scale": 0}, ["prior_scale"]),
        (None, {"subject_effects": "no"}, ["subject_effects"]),
        (None, {"zero": "none"}, ["zero_formula"]),
        (None, {"time": "wek"}, ["wek", "week"]),
        (None, {"time": "subject"}, ["same column"]),
        (None, {"transition": "~ (1 | subject)"}, ["subject_effects"]),
        (None, {"transition": "~ 0 + male"}, ["intercept"]),
        (None, {"transition": "~ I(previous + age_z)"}, ["product"]),
        (None, {"zero_formula": "~ previous"}, ["previous"]),
        (None, {"amount": "age_z"}, ["age_z", "positive", "row"]),
        (None, {"parameters": {"p_int": 0.5}}, ["p_init"]),
    ],
)
def test_bad_input_is_named(example, options, change, arguments, words):
    with pytest.raises(zi.InputError) as caught:
        zi.hmm("count ~ 1", change(example) if change else example, **options | arguments)
    assert [word for word in words if word not in str(caught.value)] == []


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 1000))
def test_absent_rows_in_any_order_are_missing_counts(plain, example, seed):
    absent = (np.random.default_rng(seed).random(len(example)) < 0.15) & example.week.between(2, 15)
    removed = plain.refit(example[~absent].sample(frac=1, random_state=seed))
    emptied = plain.refit(example.assign(count=example["count"].mask(absent)))
    assert removed.loglik == emptied.loglik
    assert removed.to_dict()["n_obs"] == (~absent).sum()
    pd.testing.assert_frame_equal(removed.states, emptied.states)
    assert len(removed.states) == len(example)


def test_times_in_days_and_text_labels_give_the_same_fit(plain, example):
    data = example.assign(day=7 * example.week + 3, who=[f"p{n:02d}" for n in example.subject], post=1)
    fit = plain.refit(data, subject="who", time="day", change_point=94)
    pd.testing.assert_frame_equal(fit.parameters, plain.parameters)
    assert fit.states.loc[17, ["who", "day"]].tolist() == ["p02", 17]


def test_an_aliased_term_is_left_out_and_flagged(plain, example):
    fit = plain.refit(example.assign(female=1 - example.male), transition=plain.specification.transition + " + female")
    assert "aliased" in fit.flags
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-6)


def test_a_count_without_its_zero_covariate_is_missing_and_flagged(plain, example):
    formula = "~ male + age + black + smoker"
    fit = plain.refit(example.assign(age=example.age_z.mask(example.index == 5)), zero_formula=formula)
    emptied = plain.refit(example.assign(count=example["count"].mask(example.index == 5)))
    assert "dropped_rows" in fit.flags
    assert fit.loglik == pytest.approx(emptied.loglik, abs=1e-6)
    with pytest.raises(zi.InputError, match="different counts"):
        zi.compare([fit, plain])
