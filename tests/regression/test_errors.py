"""The jackknife of a regression, against refits, closed forms and made-up arms."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import zinflate as zi
from zinflate.engines.regression import scores
from zinflate.inference import covariance

WEEKLY, TOTALS = zi.read("example:weekly"), zi.read("example:totals")
HURDLE = {"family": "binomial", "trials": "days", "zero": "hurdle"}


def drifting(seed, people=60, sites=6, site_sd=0.0):
    """People whose use changes by an amount of their own, which a random intercept does not describe."""
    rng = np.random.default_rng(seed)
    person, post = np.arange(people).repeat(8), np.tile(np.arange(8) >= 4, people) * 1
    site = person % sites
    own, change, place = rng.normal(size=people), rng.normal(size=people), site_sd * rng.normal(size=sites)
    y = rng.binomial(7, expit(own[person] + 1.2 * change[person] * post + place[site]))
    arms = {"arm": rng.permutation(people)[person] % 2, "site_arm": site % 2}
    return pd.DataFrame({"y": y, "id": person, "site": site, "post": post, "week": np.arange(len(y)) % 8} | arms)


def binomial(formula, data, **options):
    return zi.fit(formula, data, family="binomial", trials=7, **options)


def test_the_errors_of_a_poisson_regression_are_the_textbook_ones():
    data = drifting(0)
    x, fit = (
        np.column_stack([np.ones(len(data)), data.arm, data.week]),
        zi.fit("y ~ arm + week", data, family="poisson", cluster="id"),
    )
    mean = np.exp(x @ fit.coefficients.estimate)
    own_scores = (x * (data.y.to_numpy() - mean)[:, None]).reshape(60, 8, 3).sum(axis=1)
    own_information = (x[:, :, None] * x[:, None] * mean[:, None, None]).reshape(60, 8, 3, 3).sum(axis=1)
    inverse = np.linalg.inv(own_information.sum(axis=0))
    moves = np.linalg.solve(own_information.sum(axis=0) - own_information, own_scores[..., None])[..., 0]
    shares = np.einsum("pa,uab,pb->up", inverse, own_information, inverse)
    table, df = fit.coefficients, np.minimum(shares.sum(axis=0) ** 2 / (shares**2).sum(axis=0), 59)
    np.testing.assert_allclose(table.model_se, np.sqrt(np.diag(inverse)), rtol=1e-3)
    np.testing.assert_allclose(table.robust_se, np.linalg.norm(own_scores @ inverse, axis=0), rtol=1e-3)
    np.testing.assert_allclose(table.se, np.sqrt(59 / 60) * np.linalg.norm(moves, axis=0), rtol=1e-3)
    np.testing.assert_allclose(table.df, df, rtol=1e-3)
    np.testing.assert_allclose(table.upper - table.estimate, stats.t.ppf(0.975, df) * table.se, rtol=1e-3)
    np.testing.assert_allclose(table.p, 2 * stats.t.sf(np.abs(table.estimate / table.se), df), rtol=1e-2)
    for errors, column in {"sandwich": "robust_se", "model": "model_se"}.items():
        other = fit.refit(errors=errors).coefficients
        np.testing.assert_allclose(other.upper - other.estimate, 1.959964 * table[column], rtol=1e-6)


@pytest.mark.parametrize(
    ("random", "unit", "options"),
    [
        ("(1 | id)", "id", {}),
        ("(1 | id)", "id", {"integration": "laplace"}),
        ("(1 | id)", "site", {"cluster": "site"}),
        ("(1 | site/id)", "site", {"cluster": "site"}),
    ],
)
def test_one_step_is_close_to_refitting_without_each_unit(random, unit, options):
    data = drifting(1, people=40 if unit == "id" else 120, sites=24, site_sd=0.5)
    fit = binomial(f"y ~ arm * post + {random}", data, **options)
    left_out = np.array([fit.refit(data[data[unit] != one]).coefficients.estimate for one in data[unit].unique()])
    np.testing.assert_allclose(fit.coefficients.se, np.sqrt(len(left_out) - 1) * left_out.std(axis=0), rtol=0.1)


def test_made_up_arms_are_rejected_one_time_in_twenty():
    tests = []
    for seed in range(200):
        small, large = (binomial(f"y ~ arm {joined} post + (1 | id)", drifting(seed)) for joined in "+*")
        row = large.coefficients.iloc[-1]
        tests.append(
            [row.p, zi.compare([small, large]).tests.p[0], 2 * stats.norm.sf(abs(row.estimate / row.model_se))]
        )
    wald, ratio, by_model = np.mean(np.array(tests) < 0.05, axis=0)
    assert 0.015 <= wald <= 0.09 and 0.015 <= ratio <= 0.09 and by_model > 0.25


def test_a_term_between_few_sites_takes_its_degrees_of_freedom_from_them():
    fit = binomial("y ~ arm + site_arm * post + (1 | site/id)", drifting(2, people=96, site_sd=0.8))
    df = fit.coefficients.set_index("term").df
    assert df["site_arm"] < 7 and df["site_arm:post"] < 7 and df["arm"] > 50
    assert "6 groups of site for terms that vary only between those" in " ".join(fit.summary().split())


def test_a_term_between_few_crossed_groups_has_few_degrees_of_freedom():
    data = drifting(3)
    data["y"] = np.random.default_rng(0).binomial(7, expit(np.sin(5 * data.week) + np.sin(data.id)))
    table = binomial("y ~ arm + post + (1 | id) + (1 | week)", data).coefficients.set_index("term")
    # With eight weeks in two periods, the exact test is t with 6 degrees of freedom on the weeks' means.
    means = np.log(data.groupby("week").y.mean() / (7 - data.groupby("week").y.mean()))
    assert table.df["post"] < 10 < 40 < table.df["arm"]
    assert table.se["post"] > np.sqrt((means[:4].var() + means[4:].var()) / 4)


@pytest.mark.parametrize(
    "arguments",
    [
        {"formula": "y ~ arm * post"},
        {"formula": "y ~ arm * post + (1 | id)"},
        {"formula": "y ~ arm * post", "cluster": "id"},
    ],
)
def test_a_large_cohort_needs_the_leverage_of_few_units_only(arguments, monkeypatch):
    data = drifting(4, people=1500)
    quick = binomial(data=data, **arguments).coefficients
    monkeypatch.setattr(scores, "most_listed", lambda size: 10**9)
    monkeypatch.setattr(scores, "_ROWS_AT_ONCE", 1000)
    whole = binomial(data=data, **arguments).coefficients
    np.testing.assert_allclose(quick.upper - quick.lower, whole.upper - whole.lower, rtol=0.005)


def test_long_clusters_are_reduced_without_loss(monkeypatch):
    data = drifting(5, people=600)
    short = binomial("y ~ arm * post + (1 | id)", data, cluster="site").coefficients
    monkeypatch.setattr(scores, "_LONG", 10**9)
    pd.testing.assert_frame_equal(short, binomial("y ~ arm * post + (1 | id)", data, cluster="site").coefficients)


def test_profiles_and_bootstraps_follow_the_errors():
    fit = binomial("y ~ arm * post", drifting(6), cluster="id")
    width = fit.coefficients.upper - fit.coefficients.lower
    profile, resampled = fit.intervals(), fit.intervals("subjects", replicates=200)
    np.testing.assert_allclose(profile.upper - profile.lower, width, rtol=0.03)
    np.testing.assert_allclose(resampled.se, fit.coefficients.se, rtol=0.2)


def test_the_summary_says_when_and_why_the_errors_differ(weekly_fit, tmp_path):
    fit = binomial("y ~ arm * post + (1 | id)", drifting(7))
    assert fit.extra_dependence and not weekly_fit.extra_dependence and not fit.flags
    assert "vary more than the model allows" in fit.summary() and "vary more" not in weekly_fit.summary()
    assert "too small" in " ".join(fit.refit(errors="model").summary().split())
    assert "only 3 groups of site" in binomial("y ~ post", drifting(7, sites=3), cluster="site").summary()
    fit.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(zi.load(tmp_path / "fit").predict(drifting(8)), fit.predict(drifting(8)))


def test_an_inflated_models_errors_allow_for_its_shoulders(monkeypatch):
    data = drifting(10).assign(y=lambda rows: rows.y * (np.sin(3 * rows.id * (1 + rows.post)) > -0.3))
    options = {"family": "poisson", "zero": "inflated", "zero_formula": "~ post", "cluster": "id"}
    steps = []
    monkeypatch.setattr(covariance, "allowing_for_shoulders", lambda root, fall: steps.append(fall) or root)
    fit = zi.fit("y ~ post + (1 | id)", data, **options)
    # Close to the maximum, the gradient falls by the step itself, since the information there is the identity.
    small = 0.01 * np.eye(fit.n_params)
    with jax.enable_x64(True):
        np.testing.assert_allclose(steps[0](small), small, atol=2e-4)


def test_a_two_by_two_table_has_the_textbook_interval():
    fit = zi.fit("y ~ arm", pd.DataFrame({"y": [30, 50], "arm": [0, 1]}), family="binomial", trials=100)
    row = fit.coefficients.iloc[1]
    assert row.upper - row.estimate == pytest.approx(1.959964 * np.sqrt(1 / 30 + 1 / 70 + 2 / 50), rel=1e-4)
    assert "nothing can check" in fit.summary()


def test_fits_with_different_clusters_are_not_compared():
    with pytest.raises(zi.InputError, match="same cluster"):
        zi.compare([binomial("y ~ 1", drifting(0), cluster="id"), binomial("y ~ post", drifting(0))])


def test_a_posterior_is_widened_only_where_people_depart_from_the_model():
    data = drifting(9)
    wide, pure = (binomial("y ~ arm * post + (1 | id)", data, method="bayes", errors=e) for e in ("jackknife", "model"))
    likelihood = binomial("y ~ arm * post + (1 | id)", data).coefficients
    assert list(wide.flags) == ["extra_dependence"] and not pure.flags
    assert wide.coefficients.se[3] == pytest.approx(likelihood.se[3], rel=0.15)
    assert pure.coefficients.se[3] == pytest.approx(likelihood.model_se[3], rel=0.15)
    right = data.assign(y=pure.simulate()[0])
    pd.testing.assert_frame_equal(wide.refit(right).coefficients, pure.refit(right).coefficients)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [("week", "hold whole groups of 'id'"), ("days", "one value"), ("clinic", "clinic"), (3, "name")],
)
def test_a_cluster_that_cannot_be_used_is_refused(cluster, message):
    with pytest.raises(zi.InputError, match=message):
        zi.fit("use_days ~ post + (1 | id)", WEEKLY, cluster=cluster, **HURDLE)
