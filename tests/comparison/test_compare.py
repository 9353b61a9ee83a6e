import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import zinflate as zi

TOTALS = zi.read("example:totals")
NARROW = {"families": ["poisson", "negbin"], "zeros": ["none", "inflated"]}


@pytest.fixture(scope="module")
def ranking():
    data = TOTALS.assign(base_alcohol=TOTALS.age, base_cannabis=TOTALS.male)
    return zi.compare("alcohol + cannabis ~ arm + base_{outcome}", data, trials="days", **NARROW)


def test_candidates_are_ranked_and_equal_single_fits(ranking, totals_fit):
    own = ranking.table[ranking.table.outcome == "alcohol"]
    assert len(ranking.table) == 8
    assert own.aic.is_monotonic_increasing
    assert list(own.close) == list(own.aic <= own.aic.min() + 2)
    assert list(own.iloc[0][["family", "zero", "loglik"]]) == [
        "negbin",
        "inflated",
        pytest.approx(totals_fit.loglik),
    ]
    assert ranking.best("cannabis").model.formula == "cannabis ~ arm + base_cannabis + offset(log(days))"
    json.dumps(ranking.to_dict(), allow_nan=False)


def test_vuongs_statistic_is_the_textbook_one(ranking):
    fits = {
        row.model: fit
        for row, fit in zip(ranking.table.itertuples(), ranking.fits, strict=True)
        if row.outcome == "alcohol"
    }
    y, (negbin, zip_) = TOTALS.alcohol, (fits["negative binomial"], fits["zero-inflated Poisson"])
    size, zero = np.exp(negbin.coefficients.estimate.iloc[-1]), zip_.predict(kind="p_structural").estimate
    first = stats.nbinom.logpmf(y, size, size / (size + negbin.predict().estimate))
    difference = first - np.log(
        zero * (y == 0) + (1 - zero) * stats.poisson.pmf(y, zip_.predict(kind="count_mean").estimate)
    )
    (row,) = ranking.tests.query("outcome == 'alcohol' and test == 'Vuong'").itertuples()
    assert (row.first, row.second) == ("negative binomial", "zero-inflated Poisson")
    assert row.statistic == pytest.approx(np.sqrt(len(y)) * difference.mean() / difference.std())


def test_vuongs_test_is_by_subject_with_random_effects(weekly_fit):
    plain = zi.fit("use_days ~ post + age", "example:weekly", zero="inflated")
    assert list(zi.compare([weekly_fit, plain]).tests.method) == ["by subject"]


@pytest.fixture(scope="module")
def poisson_data():
    return TOTALS.assign(y=np.random.default_rng(4).poisson(np.exp(TOTALS.male / 2)))


@pytest.mark.parametrize(
    ("larger", "name", "p"),
    [
        ({"formula": "y ~ male + bs(age, 3)"}, "likelihood ratio", lambda lr: stats.chi2.sf(lr, 2)),
        ({"family": "negbin"}, "overdispersion", lambda lr: stats.chi2.sf(lr, 1) / 2 if lr else 1),
        (
            {"zero": "inflated", "zero_formula": "~ 1"},
            "zero inflation",
            lambda lr: stats.chi2.sf(lr, 1) / 2 if lr else 1,
        ),
    ],
)
def test_nested_fits_get_the_right_reference(poisson_data, larger, name, p):
    base = {"formula": "y ~ male + age", "data": poisson_data, "family": "poisson", "errors": "model"}
    small, large = zi.fit(**base), zi.fit(**base | larger)
    (row,) = zi.compare([large, small]).tests.itertuples()
    assert (row.test, row.statistic) == (name, pytest.approx(2 * (large.loglik - small.loglik), abs=1e-4))
    assert row.p == pytest.approx(p(row.statistic))


@pytest.mark.parametrize(
    ("outcome", "family", "method", "rejects"),
    [
        ("y", "poisson", "parametric bootstrap", False),
        ("alcohol", "negbin", "parametric bootstrap", True),
        ("alcohol", "poisson", "rescaled chi-square mixture, 0 and 1 df", True),
    ],
)
def test_several_boundaries_get_a_bootstrap_unless_one_settles_it(poisson_data, outcome, family, method, rejects):
    small = zi.fit(f"{outcome} ~ male", poisson_data, family="poisson")
    (row,) = zi.compare(
        [small, zi.fit(f"{outcome} ~ male", poisson_data, family=family, zero="inflated")]
    ).tests.itertuples()
    assert (row.method, row.p < 0.05) == (method, rejects)


def test_candidates_share_their_rows_and_failures_stay_in_view():
    data = TOTALS.assign(male=TOTALS.male.mask(TOTALS.id < 8))
    ranking = zi.compare("alcohol ~ arm", data, zero_formula="~ male", **NARROW)
    assert {(fit.n_obs, len(fit.sample.y)) for fit in ranking.fits} == {(290, 290)}
    tiny = zi.compare("y ~ x", pd.DataFrame({"y": [0, 3, 1, 9], "x": [1, 2, 3, 4]}), **NARROW)
    assert list(tiny.table.converged) == [True, True, True, False]
    assert np.isnan(tiny.table.aic.iloc[-1])
    assert "5 parameters but only 4 rows" in tiny.summary()
    with pytest.raises(zi.InputError, match="different rows"):
        zi.compare([ranking.best(), zi.fit("alcohol ~ arm", data)])


def test_a_comparison_saves_and_exports(ranking, tmp_path):
    ranking.save(tmp_path / "ranking")
    loaded = zi.load(tmp_path / "ranking")
    assert (loaded.summary(), loaded.to_dict()) == (ranking.summary(), ranking.to_dict())
    zi.export(loaded.side_by_side("alcohol"), tmp_path / "models.tex")
    assert "zero-inflated negative binomial" in (tmp_path / "models.tex").read_text()
    assert len(loaded.coefficients) == sum(fit.n_params for fit in ranking.fits)


def test_a_ranking_has_one_n_for_its_bic(weekly_fit):
    found = zi.compare([weekly_fit, zi.fit("use_days ~ post + age", "example:weekly", zero="inflated")])
    np.testing.assert_allclose(found.table.bic, np.log(45) * found.table.n_params - 2 * found.table.loglik)
    assert "n = 45" in found.summary()


def test_a_rescaled_likelihood_ratio_agrees_with_the_wald_test():
    small, large = (zi.fit(f"alcohol ~ age{more}", TOTALS, family="poisson") for more in ("", " + male"))
    found = zi.compare([small, large])
    assert found.tests.p[0] == pytest.approx(large.coefficients.p[2], rel=0.05)
    assert found.tests.p[0] > 0.05 and large.aic < small.aic and found.best() is small


def test_settings_for_a_formula_are_refused_beside_fits(totals_fit):
    with pytest.raises(zi.InputError, match="cluster is for a formula"):
        zi.compare([totals_fit], cluster="id")
