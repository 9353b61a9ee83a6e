"""Inflated fits are finite: the highest finite maximum, or else a penalised one."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import zinflate as zi


def without_inflation(seed, rows=150):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"]).assign(arm=np.arange(rows) % 2)
    return data.assign(y=rng.poisson(np.exp(0.7 + 0.3 * data.a)))


def inflated(data, **options):
    return zi.fit("y ~ a + b + arm", data, family="poisson", zero="inflated", **options)


def loglik(theta, data):
    x = data.assign(one=1)[["one", "a", "b", "arm"]].to_numpy()
    zero = expit(x @ theta[4:])
    return np.log(zero * (data.y == 0) + (1 - zero) * stats.poisson.pmf(data.y, np.exp(x @ theta[:4]))).sum()


def penalised_loglik(theta, data):
    """The default priors, whose scales are rounded to two digits."""
    scales = [5.0, *(float(f"{2.5 / data[name].std(ddof=0):.2g}") for name in "ab"), 2.5]
    centred = np.r_[theta[4] + data[["a", "b", "arm"]].mean() @ theta[5:], theta[5:]]
    return loglik(theta, data) - ((centred / scales) ** 2).sum() / 2


def test_default_fits_are_finite_maxima_or_penalised_ones():
    kinds = []
    for seed in range(25):
        data = without_inflation(seed)
        fit, highest = inflated(data), inflated(data, penalty="none")
        theta = fit.coefficients.estimate.to_numpy()
        assert fit.converged and "separation" not in fit.flags
        assert fit.loglik == pytest.approx(loglik(theta, data), abs=1e-4)
        assert fit.loglik + fit.supremum == pytest.approx(highest.loglik, abs=0.05)
        if "boundary_zero" not in fit.flags:
            objective = penalised_loglik if "penalised" in fit.flags else loglik
            assert np.abs(optimize.approx_fprime(theta, objective, 1e-7, data) * fit.coefficients.model_se).max() < 0.02
            assert fit.loglik > inflated(data, penalty="weak").loglik - 1e-3 or "penalised" in fit.flags
            assert ("rises by about" in fit.summary()) == (fit.supremum >= 0.05)
        kinds.append(("penalised" in fit.flags, "separation" in highest.flags))
    assert {(True, True), (False, True)} <= set(kinds)


def test_the_seed_changes_nothing():
    data = without_inflation(1)
    assert all(inflated(data, seed=seed).to_dict() == inflated(data).to_dict() for seed in (3, 5))


def test_a_penalised_profile_is_of_the_penalised_likelihood():
    data = without_inflation(2)
    fit = inflated(data, penalty="weak", errors="model")
    theta, held = fit.coefficients.estimate.to_numpy(), fit.intervals().upper[1]
    rest = optimize.minimize(lambda t: -penalised_loglik(np.insert(t, 1, held), data), np.delete(theta, 1))
    assert penalised_loglik(theta, data) + rest.fun == pytest.approx(1.9207, abs=0.02)


def test_the_weak_penalty_holds_a_hurdle_that_separates():
    data = without_inflation(3).assign(y=lambda rows: (rows.y + 1) * (rows.a > 0))
    fits = [zi.fit("y ~ a", data, family="poisson", zero="hurdle", penalty=penalty) for penalty in ("auto", "weak")]
    assert [list(fit.flags) for fit in fits] == [["separation"], ["penalised"]]
    assert fits[1].coefficients.se.notna().all()


def test_compare_crowns_inflation_only_with_its_test():
    lower_aic = 0
    for seed in range(30):
        data = without_inflation(seed)
        found = zi.compare("y ~ a + b + arm", data, families="poisson", zeros=["none", "inflated"])
        assert found.best().model.zero == "none" or found.tests.p[0] <= 0.05
        lower_aic += found.table.aic_rank[0] == 2
    assert lower_aic
    thinned = data.assign(y=data.y * (data.index % 3 > 0))
    assert (
        zi.compare("y ~ a + b + arm", thinned, families="poisson", zeros=["none", "inflated"]).best().model.zero
        == "inflated"
    )


def test_a_zero_part_that_acts_on_some_rows_only_is_found():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    # Too few zeros elsewhere hide the inflation from a constant zero part.
    data = pd.DataFrame({"x": x, "y": rng.binomial(4, 0.5, 1500) * (rng.random(1500) > expit(3 * x - 5.5))})
    found = zi.compare("y ~ 1", data, families="poisson", zeros=["none", "inflated"], zero_formula="~ x")
    assert found.best().model.zero == "inflated"
    assert (found.tests.second[0], found.tests.p[0] < 0.001) == ("zero-inflated Poisson", True)


@pytest.mark.parametrize(
    ("name", "query", "formula"),
    [
        ("emergency.csv", "school >= 0", "emergency ~ ."),
        ("ctn_totals.csv", "trial == 'ctn51'", "alcohol ~ arm + base_alcohol + age + male + offset(log(days))"),
    ],
)
def test_real_data_get_one_finite_answer_in_any_row_order(shared, name, query, formula):
    data = pd.read_csv(shared / "data" / name).query(query)
    fits = [zi.fit(formula, data.sample(frac=1, random_state=seed), zero="inflated", seed=seed) for seed in range(3)]
    for fit in fits:
        assert fit.coefficients.se.notna().all()
        np.testing.assert_allclose(fit.coefficients.estimate, fits[0].coefficients.estimate, atol=1e-3)
