"""The fitter's promises: batches, compilation, invariances, flags and refusals."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zinflate as zi
from zinflate.engines.regression import search
from zinflate.engines.regression.replicates import refit_all
from zinflate.engines.regression.simulation import replicate_streams, simulated_sample

WEEKLY, TOTALS = zi.read("example:weekly"), zi.read("example:totals")
HURDLE = {"family": "binomial", "trials": "days", "zero": "hurdle"}


@pytest.mark.parametrize("which", ["weekly_fit", "totals_fit"])
def test_a_hundred_batched_fits_equal_a_hundred_single_ones(which, request, x64, monkeypatch):
    fit = request.getfixturevalue(which)
    monkeypatch.setattr("zinflate.engines.regression.fitter.batch_size", lambda sample: 100)
    samples = [simulated_sample(fit.sample, fit.estimates.values, rng) for rng in replicate_streams(0, 100)]
    for sample, batched in zip(samples, refit_all(samples, seed=0, width=8), strict=True):
        single = zi.fit(
            **{k: v for k, v in vars(fit.model).items() if k != "formulas"},
            data=fit.data.assign(**{fit.model.outcome: sample.y}),
        )
        assert (single.converged, set(single.flags)) == (
            not batched.verdict.failure,
            set(batched.verdict.flags),
        )
        assert batched.loglik == pytest.approx(single.loglik, abs=1e-6)
        known = single.coefficients.se.notna().to_numpy()
        np.testing.assert_allclose(
            batched.verdict.estimates.values[: len(known)][known],
            single.coefficients.estimate[known],
            atol=1e-5,
        )


def test_another_formula_on_similar_data_compiles_nothing(weekly_fit, totals_fit, caplog):
    with jax.log_compiles():
        zi.fit(
            "use_days ~ male * post + I(week^2) + (1 | id)",
            WEEKLY[WEEKLY.week > 2],
            **HURDLE,
            zero_formula="~ age + (1 | id)",
        ).to_dict()
        zi.fit("cannabis ~ male + bs(age, 4)", pd.concat([TOTALS] * 3), zero="inflated", zero_formula="~ 1").to_dict()
    assert not [record for record in caplog.records if "Compiling" in record.message]


@pytest.mark.parametrize("arguments", [
    {"formula": "use_days ~ post + age + (1 | id)", **HURDLE}, {"formula": "use_days ~ post + age", "zero": "inflated"},
])  # fmt: skip
def test_a_weight_of_two_is_two_rows(arguments):
    data = WEEKLY.assign(w=np.random.default_rng(0).integers(0, 4, len(WEEKLY)))
    weighted, repeated = (
        zi.fit(data=data, weights="w", **arguments),
        zi.fit(data=data.loc[data.index.repeat(data.w)], **arguments),
    )
    assert (weighted.n_obs, weighted.bic) == (repeated.n_obs, pytest.approx(repeated.bic, abs=1e-3))
    assert weighted.marginal == pytest.approx(repeated.marginal, rel=1e-4)
    pd.testing.assert_frame_equal(
        weighted.coefficients.drop(columns="p"), repeated.coefficients.drop(columns="p"), rtol=2e-3
    )


@settings(max_examples=15)
@given(power=st.integers(-8, 8), shift=st.floats(-3000, 3000), seed=st.integers(0, 100))
def test_units_and_row_order_change_nothing(totals_fit, power, shift, seed):
    data = TOTALS.assign(age=(TOTALS.age + shift) * 10.0**power).sample(frac=1, random_state=seed)
    fit = zi.fit(totals_fit.model.formula, data, zero="inflated")
    assert (fit.loglik, fit.flags) == (pytest.approx(totals_fit.loglik, abs=1e-5), {})
    slopes = fit.coefficients.term == "age"
    np.testing.assert_allclose(fit.coefficients.se[slopes] * 10.0**power, totals_fit.coefficients.se[slopes], rtol=1e-2)


def test_a_level_with_only_zeros_is_named_and_has_no_interval():
    data = TOTALS.assign(site=np.where(TOTALS.id % 10 == 0, "dry", "city"))
    fit = zi.fit("alcohol ~ site + age", data.assign(alcohol=data.alcohol * (data.site != "dry")), zero="inflated")
    assert fit.converged
    assert list(fit.flags) == ["separation"]
    assert "site[T.dry]" in fit.flags["separation"]
    assert list(fit.coefficients.term[fit.coefficients.lower.isna()]) == ["site[T.dry]"] * 2
    assert "not finite" in fit.summary()


def test_aliased_columns_and_dropped_rows_are_named():
    data = TOTALS.assign(months=12 * TOTALS.age, male=TOTALS.male.mask(TOTALS.id < 4))
    fit = zi.fit("alcohol ~ age + months", data, zero="inflated", zero_formula="~ male")
    assert "'months' (mean part)" in fit.flags["aliased"]
    assert "3 with a missing value in male" in fit.summary()
    assert (fit.n_obs, fit.n_params) == (294, 5)


def test_a_variance_of_zero_has_no_interval():
    same = pd.concat([WEEKLY[WEEKLY.id == 2].assign(id=copy) for copy in range(20)])
    fit = zi.fit("use_days ~ 1 + (1 | id)", same, **HURDLE)
    assert list(fit.flags) == ["boundary_variance"]
    assert list(fit.random.estimate[:2]) == [0, 0]
    assert fit.random.lower.isna().all()
    assert fit.coefficients.se.notna().all()
    json.dumps(fit.to_dict(), allow_nan=False)


def test_a_fit_that_did_not_converge_never_looks_as_if_it_had(monkeypatch, tmp_path):
    monkeypatch.setattr(search, "_RACE_EVALUATIONS", 1)
    monkeypatch.setattr(search.Search, "_in_doubt", lambda *_: False)
    monkeypatch.setattr(search.Peak, "flat", lambda peak, *_: np.zeros(peak.position.size, bool))
    monkeypatch.setattr(search.Search, "_patience", 1)
    monkeypatch.setattr(search, "_contenders", lambda peaks, margin: peaks[:1])
    fit = zi.fit("alcohol ~ arm", TOTALS, zero="inflated")
    assert not fit.converged
    assert "NOT CONVERGED" in fit.summary().splitlines()[0]
    assert fit.coefficients[["se", "lower", "p"]].isna().all().all()
    for use in (fit.predict, fit.effects, fit.simulate, lambda: fit.export(tmp_path / "table.csv")):
        with pytest.raises(zi.InputError, match="did not converge"):
            use()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"formula": "use_days ~ psot"}, "Did you mean 'post'"),
        ({"formula": "age ~ post"}, "'age' is .* in row 1"),
        ({"formula": "~ post"}, "needs the outcome"),
        ({"formula": "use_days ~ (1 | days)"}, "one group"),
        ({"formula": "use_days ~ (1 | id) + (1 | id)"}, "twice"),
        ({"trials": 6}, "more than the 6 trials"),
        ({"trials": None}, "needs trials"),
        ({"family": "poisson"}, r"offset\(log\(days\)\)"),
        ({"family": "negbinom"}, "Did you mean 'negbin'"),
        ({"zero": "none", "zero_formula": "~ age"}, "zero is 'none'"),
        ({"dispersion_formula": "~ age"}, "binomial family has none"),
        ({"weights": "age"}, "'age' is .* whole number"),
        ({"data": WEEKLY[:0]}, "no rows"),
        ({"data": WEEKLY.assign(post=np.nan)}, "No rows are left"),
        ({"device": "tpu"}, "device must be"),
        ({"priors": {"mean": "normal(0, 1)"}}, "need method bayes"),
    ],
)
def test_bad_input_gets_a_clear_error(changes, message):
    with pytest.raises(zi.InputError, match=message):
        zi.fit(**{"formula": "use_days ~ post", "data": WEEKLY, **HURDLE, **changes})


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU is present")
def test_asking_for_an_absent_gpu_is_an_error():
    with pytest.raises(zi.InputError, match="No GPU"):
        zi.fit("use_days ~ post", WEEKLY, device="gpu")


def test_a_job_too_large_for_the_device_is_refused(monkeypatch):
    monkeypatch.setattr("zinflate.device.memory_limit", lambda: 10_000)
    with pytest.raises(zi.InputError, match="needs about"):
        zi.fit("use_days ~ post", WEEKLY)


def test_a_refit_keeps_what_is_not_changed(totals_fit):
    rows = zi.read("example:totals")[:200]
    direct = zi.fit("alcohol ~ arm + age + offset(log(days))", rows, family="poisson", zero="inflated")
    assert totals_fit.refit(rows, family="poisson").parameters.equals(direct.parameters)
    assert totals_fit.refit().to_dict() == totals_fit.to_dict()
    with pytest.raises(zi.InputError, match="famly"):
        totals_fit.refit(famly="poisson")
