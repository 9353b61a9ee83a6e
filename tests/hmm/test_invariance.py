"""What must not change an answer: units, later counts, an index, or the point at which a flat search stopped."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import zinflate as zi
from tests.hmm import oracle
from zinflate.engines.hmm.design import learn
from zinflate.engines.hmm.optimum import Search
from zinflate.engines.hmm.parameters import names_of


def mode(data, specification, **changes):
    """The posterior's, which is far cheaper than its mean and has the same prior."""
    search = Search.of(learn(data, dataclasses.replace(specification, method="bayes", **changes)))
    peak = search.polish(search.run(), True)
    return pd.Series(search.locate(peak.problem, peak.position[None])[0][0], names_of(search.series.layout))


def test_the_prior_ignores_the_units_of_covariates_and_offsets(plain, example, x64):
    given = plain.specification
    before = mode(example, given)
    data = example.assign(age_z=50 + 0.01 * example.age_z, male=30 * example.male, minutes=1e4)
    after = mode(data, given, formula="count ~ offset(log(minutes))")
    for part in ("trans", "zero"):
        assert 0.01 * after[f"{part}_coef[age_z]"] == pytest.approx(before[f"{part}_coef[age_z]"], abs=1e-3)
        assert 30 * after[f"{part}_coef[male]"] == pytest.approx(before[f"{part}_coef[male]"], abs=1e-3)
    assert after.mu_low + np.log(1e4) == pytest.approx(before.mu_low, abs=1e-3)


def test_a_prediction_with_subject_effects_uses_only_earlier_counts(ml, example):
    rows = example[example.subject == 3].head(4)
    found = ml.predict(rows, "p_zero")
    later = ml.predict(rows.assign(count=rows["count"].where(rows.week < 3, 9)), "p_zero")
    pd.testing.assert_frame_equal(later[:3], found[:3])
    options = {"states": 2, "subject_effects": True, "family": "poisson", "zero": "inflated", "formula": ""}
    series = rows.assign(y=rows["count"], hours=1, days=7, post=0, post_weeks=0).to_dict("records")
    for week in range(4):
        zero, unknown = (
            oracle.hidden_loglik(options, ml.parameters.estimate.to_dict(), [*series[:week], series[week] | {"y": y}])
            for y in (0, np.nan)
        )
        assert found.estimate.iloc[week] == pytest.approx(np.exp(zero - unknown), abs=0.003)


def test_a_move_that_nobody_makes_has_no_interval(plain, example):
    fit = plain.refit(example.assign(count=example["count"].where(example.smoker == 0, example["count"] % 4 + 5)))
    moves = fit.transitions().merge(example.groupby("subject").smoker.first(), on="subject").query("origin == 1")
    assert "separation" in fit.flags
    assert moves.lower.isna().equals(moves.smoker == 1)


def test_a_column_with_the_name_of_the_models_own_is_never_ignored_in_silence(plain, example):
    assert "replaced_column" not in plain.refit(example.assign(post=example.week >= 13)).flags
    other = example.assign(post=example.week >= 9)
    assert "'post'" in plain.refit(other).flags["replaced_column"]
    with pytest.raises(zi.InputError, match="'post' differs"):
        plain.refit(other, transition="~ post:male")
    with pytest.raises(zi.InputError, match="'post' differs"):
        plain.predict(other)


def test_subject_and_time_may_be_the_index(plain, example):
    indexed = example.set_index(["subject", "week"])
    fit = plain.refit(indexed)
    assert fit.parameters.equals(plain.parameters)
    for table in (fit.predict(), plain.predict(indexed), fit.simulate()):
        assert table.index.tolist() == indexed.index.tolist()


@pytest.mark.parametrize(("family", "value", "words"), [
    ("betabinomial", -15, "all or nothing"), ("betabinomial", 15, "no more variation than a binomial"),
    ("negbin1", -15, "no more variation than a Poisson"), ("negbin", 0, "do not determine"),
])  # fmt: skip
def test_a_flag_names_the_limit_that_was_reached(example, family, value, words):
    values = {"p_init": 0.5, "trans_intercept": 0, "persistence": 1, "mu_low": 0, "mu_log_gap": 0}
    model = {"subject": "subject", "time": "week", "family": family, "subject_effects": False}
    trials = 50 if family == "betabinomial" else None
    fit = zi.hmm("count ~ 1", example, **model, trials=trials, parameters=values | {"log_dispersion": value})
    flat = dataclasses.replace(fit.estimate, boundaries={"boundary_dispersion": ["log_dispersion"]})
    assert words in dataclasses.replace(fit, estimate=flat).flags["boundary_dispersion"]


@pytest.mark.parametrize(
    "setting", [{"chains": 2}, {"prior_scale": 2}, {"log_lags": True}, {"subject_effects": True, "model": "lagged"}]
)
def test_a_setting_without_a_use_is_refused(plain, setting):
    with pytest.raises(zi.InputError, match=f"{next(iter(setting))} needs"):
        plain.refit(**setting)
