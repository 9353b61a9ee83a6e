import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import zinflate as zi

WEEKLY, TOTALS = zi.read("example:weekly"), zi.read("example:totals")


def brute_force(fit, parameters, rows):
    """The weekly model's mean and P(0) for each row, on a grid."""
    z = np.array(np.meshgrid(*[np.linspace(-6, 6, 61)] * 2)).reshape(2, -1)
    weights, u = np.exp(-(z**2).sum(axis=0) / 2), parameters[6:].reshape(2, 2) @ z
    x = np.column_stack([np.ones(len(rows)), rows.post, rows.age])
    share, zero = expit((x @ parameters[:3])[:, None] + u[0]), expit((x @ parameters[3:6])[:, None] + u[1])
    mean = (1 - zero) * rows[["days"]].to_numpy() * share / stats.binom.sf(0, rows[["days"]], share)
    return mean @ weights / weights.sum(), zero @ weights / weights.sum()


def delta_error(fit, statistic):
    steps = 1e-4 * fit.estimates.used.root.T
    values = fit.estimates.values
    return np.linalg.norm([statistic(values + step) - statistic(values - step) for step in steps], axis=0) / 2e-4


def test_predictions_average_over_the_random_effects(weekly_fit):
    new = pd.DataFrame({"post": [0, 1, 1], "age": [-1.0, 0.5, 2.0], "days": [7, 7, 3]})
    mean, zero = brute_force(weekly_fit, weekly_fit.estimates.values, new)
    np.testing.assert_allclose(weekly_fit.predict(new).estimate, mean, rtol=1e-4)
    found = weekly_fit.predict(new, "p_zero")
    logits = lambda p: stats.logistic.ppf(brute_force(weekly_fit, p, new)[1])  # noqa: E731
    values, steps = weekly_fit.estimates.values, 1e-5 * np.eye(10)
    gradient = np.column_stack([logits(values + step) - logits(values - step) for step in steps]) / 2e-5
    reach = stats.t.ppf(0.975, weekly_fit.estimates.errors(gradient)[1]) * delta_error(weekly_fit, logits)
    np.testing.assert_allclose(found.upper, expit(stats.logistic.ppf(zero) + reach), rtol=1e-4)
    probabilities = np.array([weekly_fit.predict(new, "probability", count=k).estimate for k in range(8)])
    np.testing.assert_allclose([probabilities.sum(axis=0), np.arange(8) @ probabilities], [np.ones(3), mean], rtol=2e-4)


def test_many_distinct_rows_get_the_same_predictions_as_few(weekly_fit):
    many = pd.DataFrame({"post": 1, "age": np.linspace(-3, 3, 30_000), "days": 7})
    pd.testing.assert_frame_equal(weekly_fit.predict(many)[::1000], weekly_fit.predict(many[::1000]), rtol=1e-3)


def test_effects_and_their_shares_match_brute_force(weekly_fit):
    rows = WEEKLY[WEEKLY.week == 1]

    def components(parameters):
        (m0, z0), (m1, z1) = (np.mean(brute_force(weekly_fit, parameters, rows.assign(post=v)), axis=1) for v in (0, 1))
        any_use = (z0 - z1) * (m0 / (1 - z0) + m1 / (1 - z1)) / 2
        return np.array([m1 - m0, any_use, m1 - m0 - any_use])

    table = weekly_fit.effects("post")
    assert list(table.component) == ["total", "any use", "amount"]
    np.testing.assert_allclose(table.estimate, components(weekly_fit.estimates.values), rtol=1e-3)
    np.testing.assert_allclose(table.se, delta_error(weekly_fit, components), rtol=1e-3)


def test_slopes_contrasts_and_subgroups_have_their_closed_forms(totals_fit):
    b = totals_fit.coefficients.estimate.to_numpy()

    def parts(rows):
        x = np.column_stack([np.ones(len(rows)), rows.arm == "treated", rows.age])
        return rows.days * np.exp(x @ b[:3]), expit(x @ b[3:6])

    def mean(rows):
        return (parts(rows)[0] * (1 - parts(rows)[1])).groupby(rows.male).mean()

    slope = (parts(TOTALS)[0] * (1 - parts(TOTALS)[1]) * (b[2] - parts(TOTALS)[1] * b[5])).mean()
    assert totals_fit.effects("age").estimate[0] == pytest.approx(slope, rel=1e-6)
    by_sex = totals_fit.effects("arm", by="male", data=TOTALS).query("component == 'total'")
    np.testing.assert_allclose(by_sex.estimate, mean(TOTALS.assign(arm="treated")) - mean(TOTALS.assign(arm="control")))
    (count, zero), size = parts(TOTALS), np.exp(b[6])
    structural = zero / (zero + (1 - zero) * (size / (size + count)) ** size)
    np.testing.assert_allclose(totals_fit.predict(kind="structural_given_zero").estimate, structural)
    np.testing.assert_allclose(totals_fit.predict(kind="count_mean").estimate, count)


def test_rows_keep_their_order_and_gaps_stay_empty(totals_fit):
    new = pd.DataFrame(
        {"arm": ["treated", None, "control", "control"], "age": 30, "days": [7, 7, 0, 7]}, index=list("dcba")
    )
    found = totals_fit.predict(new)
    assert list(found.index) == list("dcba")
    assert list(found.estimate.isna()) == [False, True, False, False]
    assert list(found.loc["b"]) == [0, 0, 0]
    with pytest.raises(zi.InputError, match="level 'placebo' in row 1"):
        totals_fit.predict(new.assign(arm="placebo"))


def test_a_known_subject_gets_their_most_probable_effects(weekly_fit):
    own, p = WEEKLY[WEEKLY.id == 7], weekly_fit.estimates.values
    x, y = np.column_stack([np.ones(16), own.post, own.age]), own.use_days

    def parts(z):
        u = p[6:].reshape(2, 2) @ z
        return expit(x @ p[:3] + u[0]), expit(x @ p[3:6] + u[1])

    def loss(z):
        share, zero = parts(z)
        return (
            z @ z / 2
            - np.log(
                np.where(y == 0, zero, (1 - zero) * stats.binom.pmf(y, 7, share) / stats.binom.sf(0, 7, share))
            ).sum()
        )

    found = weekly_fit.predict(own, "p_zero", per_subject=True)
    np.testing.assert_allclose(found.estimate, parts(optimize.minimize(loss, [0, 0]).x)[1], rtol=1e-4)
    assert ((found.lower < found.estimate) & (found.estimate < found.upper)).all()
    with pytest.raises(zi.InputError, match="'id' is '99' in row 1"):
        weekly_fit.predict(own.assign(id=99), per_subject=True)


def test_simulations_have_the_predicted_moments(weekly_fit):
    simulated = weekly_fit.simulate(300, seed=1)
    error = simulated.mean().std() / np.sqrt(300)
    assert abs(simulated.mean().mean() - weekly_fit.marginal["mean"]) < 4 * error
    pd.testing.assert_frame_equal(weekly_fit.simulate(2, seed=1), simulated[[0, 1]])
    frequencies = weekly_fit.frequencies()
    assert list(frequencies.observed) == list(np.bincount(WEEKLY.use_days))
    np.testing.assert_allclose(frequencies.expected, np.bincount(simulated.to_numpy(int).ravel()) / 300, rtol=0.1)


@pytest.mark.parametrize("scale", [1, 1000])
def test_residuals_are_normal_under_the_right_model(totals_fit, scale):
    data = pd.concat([TOTALS] * 5, ignore_index=True).assign(days=lambda rows: rows.days * scale / 4)
    truth = dataclasses.replace(totals_fit, data=data.assign(alcohol=totals_fit.simulate(data=data)[0]))
    assert stats.kstest(truth.residuals(), "norm").pvalue > 0.01
    assert truth.check().p.min() > 0.01
    assert truth.frequencies().observed.sum() == len(data)


def test_checks_catch_a_wrong_model():
    assert (zi.fit("alcohol ~ arm + offset(log(days))", TOTALS, family="poisson").check().p <= 0.01).all()


def test_an_aliased_covariate_has_no_effect_to_report():
    fit = zi.fit("alcohol ~ age + months", TOTALS.assign(months=12 * TOTALS.age), zero="inflated")
    assert fit.effects("months").estimate.isna().all()
    assert fit.effects("age").estimate.notna().all()


def test_levels_that_are_intervals_survive_saving(tmp_path):
    data = TOTALS.assign(band=pd.cut(TOTALS.age, [0, 30, 45, 99])).set_index(
        pd.date_range("2020", periods=297, tz="UTC")
    )
    fit = zi.fit("alcohol ~ band", data, zero="inflated")
    fit.save(tmp_path / "fit", include_data=True)
    pd.testing.assert_frame_equal(zi.load(tmp_path / "fit").effects("band"), fit.effects("band"))
    pd.testing.assert_frame_equal(zi.load(tmp_path / "fit").predict(data), fit.predict())


def test_small_and_large_counts_are_simulated_side_by_side():
    rows = pd.DataFrame({"x": np.tile([0, 1], 50)})
    fit = zi.fit("y ~ x", rows.assign(y=np.random.default_rng(0).poisson(2 + 3000 * rows.x)), family="poisson")
    drawn, means = fit.simulate(40).to_numpy(), fit.predict().estimate.to_numpy()[:, None]
    uniform = stats.poisson.cdf(drawn, means) - np.random.default_rng(1).random(drawn.shape) * stats.poisson.pmf(
        drawn, means
    )
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.01


@pytest.mark.parametrize("empty", [("c", 1), ("a", 1), ("a", 0)])
def test_an_empty_cell_gets_no_number_from_any_verb(empty, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"arm": rng.choice(list("abc"), 300), "post": rng.integers(2, size=300), "y": rng.poisson(2, 300)}
    )
    data = data[(data.arm != empty[0]) | (data.post != empty[1])]
    fit = zi.fit("y ~ arm * post", data, family="poisson")
    cells = pd.MultiIndex.from_product([list("abc"), [0, 1]], names=["arm", "post"])
    means, new = data.groupby(["arm", "post"]).y.mean().reindex(cells), cells.to_frame(index=False)
    fit.save(tmp_path / "fit")
    np.testing.assert_allclose(zi.load(tmp_path / "fit").predict(new).estimate, means, rtol=1e-5)
    assert list(fit.simulate(data=new)[0].isna()) == list(means.isna())
    by_arm = fit.effects("post", by="arm").query("component == 'total'")
    np.testing.assert_allclose(by_arm.estimate, means[:, 1] - means[:, 0], atol=1e-5)
    by_period = fit.effects("arm", by="post").query("component == 'total'")
    np.testing.assert_allclose(by_period.estimate, np.r_[means["b"] - means["a"], means["c"] - means["a"]], atol=1e-5)


def test_an_amount_that_nobody_had_gets_no_number():
    data = TOTALS.assign(dry=TOTALS.id % 10 == 0).assign(alcohol=lambda rows: rows.alcohol * ~rows.dry)
    fit, new = zi.fit("alcohol ~ dry", data, family="poisson", zero="hurdle"), pd.DataFrame({"dry": [False, True]})
    assert list(fit.predict(new, "count_mean").estimate.isna()) == [False, True]
    assert fit.predict(new).estimate[1] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("log10(x)", lambda x: 1 / x / np.log(10)),
        ("log(x - 19.9)", lambda x: 1 / (x - 19.9)),
        ("I(100 / x)", lambda x: -100 / x**2),
    ],
)
def test_a_slope_is_right_whatever_the_covariates_spread(term, slope):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.exp(rng.normal(8, 3.5, 500)) + 20, "y": rng.poisson(2, 500)})
    fit = zi.fit(f"y ~ {term}", data, family="poisson")
    want = (fit.predict().estimate * fit.coefficients.estimate[1] * slope(data.x)).mean()
    assert fit.effects("x").estimate[0] == pytest.approx(want, rel=1e-3)


def test_a_term_with_no_slope_at_zero_is_stepped_by_one():
    fit = zi.fit("alcohol ~ sqrt(cannabis)", TOTALS, family="poisson")
    row = fit.effects("cannabis").iloc[0]
    want = (fit.predict(TOTALS.assign(cannabis=TOTALS.cannabis + 1)) - fit.predict()).estimate.mean()
    assert (row.contrast, row.estimate) == ("+1", pytest.approx(want))
