"""Standard errors and intervals, against a likelihood written out in NumPy."""

import types

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit

import zinflate as zi
from zinflate.engines.hmm import curvature, parameters
from zinflate_kernels.hmm.parameters import LINKS

MODEL = {"subject": "id", "time": "week", "family": "poisson", "subject_effects": False}
STEPS = 1e-4 * np.eye(5)


def counts(people, spread=0.0):
    """(people, 16). With a `spread`, people differ in a way that the model lacks."""
    random = np.random.default_rng(3)
    state = [random.random(people) < 0.5]
    for _ in range(15):
        state.append(random.random(people) < expit(-1.5 + 3 * state[-1]))
    return random.poisson(np.where(np.transpose(state), 8, 0.7) * np.exp(spread * random.normal(size=(people, 1))))


def table(y):
    person, week = np.indices(y.shape).reshape(2, -1)
    return pd.DataFrame({"id": person, "week": week + 1, "count": y.ravel()})


def doubled(y):
    """Everyone twice, which adds no information."""
    return table(np.vstack([y, y])).assign(pair=lambda rows: rows.id % len(y))


def logliks(point, y):
    first, rise, persistence, low, log_gap = point
    emitted = stats.poisson.pmf(y.T[..., None], np.exp([low, low + np.exp(log_gap)]))
    up, law = expit([rise, rise + persistence]), expit([-first, first]) * emitted[0]
    for emission in emitted[1:]:
        law = law @ np.column_stack([1 - up, up]) * emission
    return np.log(law.sum(1))


def derivatives(point, y):
    """Each subject's score and information."""

    def scores(at):
        return np.column_stack([logliks(at + step, y) - logliks(at - step, y) for step in STEPS]) / 2e-4

    return scores(point), np.stack([scores(point - step) - scores(point + step) for step in STEPS], 1) / 2e-4


@pytest.fixture(scope="module")
def y():
    return counts(60, 0.35)


@pytest.fixture(scope="module")
def fit(y):
    return zi.hmm("count ~ 1", table(y), **MODEL, method="ml")


@pytest.mark.parametrize("errors", ["model", "sandwich"])
def test_errors_equal_their_formulas(fit, y, errors):
    scores, information = derivatives(fit.estimate.point, y)
    bread = np.linalg.inv(information.sum(0))
    se = np.sqrt(np.diag(bread if errors == "model" else bread @ scores.T @ scores @ bread))[1:]
    other = fit.refit(errors=errors)
    found = other.parameters[1:]
    np.testing.assert_allclose(found.se, se, rtol=1e-4)
    np.testing.assert_allclose(found.upper - found.estimate, 1.959964 * se, rtol=1e-4)
    assert other.parameters.estimate.equals(fit.parameters.estimate)
    assert other.extra_dependence
    assert ("too small" in " ".join(other.summary().split())) == (errors == "model")


def test_the_default_is_the_jackknife_with_t(fit, y):
    scores, information = derivatives(fit.estimate.point, y)
    moves = np.linalg.solve(information.sum(0) - information, scores[..., None])[..., 0]
    # A subject's share of the information on a parameter leaves out its negative curvatures.
    axes = np.linalg.cholesky(np.linalg.inv(information.sum(0)))
    curvatures, vectors = np.linalg.eigh(axes.T @ information @ axes)
    shares = ((axes @ vectors) ** 2 * curvatures.clip(0)[:, None]).sum(2)
    df, found = shares.sum(0) ** 2 / (shares**2).sum(0), fit.parameters[1:]
    np.testing.assert_allclose(found.se, np.sqrt(59 / 60 * (moves**2).sum(0))[1:], rtol=0.01)
    np.testing.assert_allclose((found.upper - found.estimate) / found.se, stats.t.ppf(0.975, df[1:]), rtol=0.01)
    assert "jackknife over 60 subjects" in fit.summary()
    assert "vary more than the model allows" in fit.summary()
    assert (fit.to_dict()["errors"], fit.to_dict()["extra_dependence"], fit.flags) == ("jackknife", True, {})


def test_every_interval_follows_the_coefficients(fit, tmp_path):
    fit.save(tmp_path / "fit", include_data=True)
    fit, ends = zi.load(tmp_path / "fit"), ["estimate", "lower", "upper"]
    own = fit.parameters[ends]
    rise = fit.transitions().query("origin == 0 and destination == 1")[ends].iloc[0]
    np.testing.assert_allclose(logit(rise), own.loc["trans_intercept"], rtol=1e-5)
    np.testing.assert_allclose(np.log(fit.overview.state_means[ends].iloc[0]), own.loc["mu_low"], rtol=1e-5)
    np.testing.assert_allclose(np.log(fit.effects()[ends].iloc[-1]), own.loc["mu_log_gap"], rtol=1e-5)


def test_a_prediction_has_the_delta_methods_interval(fit, y):
    def log_mean(point):
        return np.log(np.exp(point[3]) * (expit(-point[0]) + expit(point[0]) * np.exp(np.exp(point[4]))))

    point = fit.estimate.point
    scores, information = derivatives(point, y)
    gradient = np.array([log_mean(point + step) - log_mean(point - step) for step in STEPS]) / 2e-4
    reach = 1.959964 * np.linalg.norm(scores @ np.linalg.solve(information.sum(0), gradient))
    found = fit.refit(errors="sandwich").predict().iloc[0]
    np.testing.assert_allclose(np.log(found), log_mean(point) + np.array([0, -reach, reach]), rtol=1e-4)


def test_a_cluster_of_copies_counts_once(fit):
    y = counts(30)
    clustered = fit.refit(doubled(y), cluster="pair", errors="sandwich")
    scores, information = derivatives(clustered.estimate.point, y)
    once = np.linalg.norm(np.linalg.solve(information.sum(0), scores.T), axis=1)
    np.testing.assert_allclose(clustered.parameters.se[1:], once[1:], rtol=1e-4)
    assert "30 groups of pair" in clustered.summary()


@pytest.mark.parametrize(
    ("site", "words"),
    [("week", "whole subjects"), ("0 * id", "one cluster"), ("id.where(id != 7)", "subject '7'")],
)
def test_a_cluster_that_cannot_be_is_refused(fit, y, site, words):
    with pytest.raises(zi.InputError, match=words):
        fit.refit(table(y).assign(site=lambda rows: rows.eval(site, engine="python")), cluster="site")


def test_subjects_without_a_count_are_no_units(fit, y):
    empty = table(y[:2]).assign(id=lambda rows: rows.id - 2, count=np.nan)
    pd.testing.assert_frame_equal(fit.refit(pd.concat([empty, table(y)])).parameters, fit.parameters, rtol=1e-4)


def test_a_large_cohort_needs_only_its_most_influential_subjects_information(fit, monkeypatch):
    monkeypatch.setattr(curvature, "most_listed", lambda size: 40)
    np.testing.assert_allclose(fit.refit().parameters.se, fit.parameters.se, rtol=0.03)


def test_one_series_has_the_models_errors_and_a_handful_no_smaller_ones(y):
    one = zi.hmm("count ~ 1", table(y[1:2]), subject="id", time="week", family="poisson", method="ml")
    assert not one.specification.subject_effects
    pd.testing.assert_frame_equal(one.parameters, one.refit(errors="model").parameters)
    assert "only one of the subjects" in one.summary()
    with pytest.raises(zi.InputError, match="subject_effects"):
        one.refit(subject_effects=True)
    few = one.refit(table(y[:4]))
    assert (few.parameters.se >= 0.9999 * few.refit(errors="model").parameters.se).all()
    assert "only 4 subjects" in few.summary()


def test_a_posterior_is_widened_only_where_the_data_show_more_dependence():
    right = zi.hmm("count ~ 1", table(counts(60)), **MODEL)
    assert not right.extra_dependence
    assert right.parameters.equals(right.refit(errors="model").parameters)
    wide = right.refit(doubled(counts(30)), cluster="pair")
    pure = wide.refit(errors="model")
    assert (list(wide.flags), pure.flags, pure.extra_dependence) == (["extra_dependence"], {}, True)
    assert wide.parameters.estimate.equals(pure.parameters.estimate)
    assert (wide.parameters.se / pure.parameters.se).mean() == pytest.approx(2**0.5, rel=0.15)
    assert float(wide.draws["posterior"]["mu_low"].std(ddof=1)) == pytest.approx(wide.parameters.se["mu_low"])
    for verb in ("transitions", "predict", "effects"):
        ours, theirs = getattr(wide, verb)(), getattr(pure, verb)()
        np.testing.assert_allclose(ours.estimate, theirs.estimate)
        assert ((ours.upper - ours.lower) / (theirs.upper - theirs.lower)).mean() > 1.2
    assert wide.criteria().lpml.elpd == pure.criteria().lpml.elpd
    ranking = zi.compare([wide, wide.refit(prior_scale=0.1)])
    behind = ranking.log_cpo.diff(axis=1).iloc[:, 1]
    assert ranking.table.se_difference.iloc[1] == pytest.approx(30 * behind.groupby(behind.index % 30).sum().sem())


def test_subjects_who_differ_in_their_transitions_are_noticed(fit):
    random, state = np.random.default_rng(0), [np.arange(60) % 2 > 0]
    lean = 1.0 * random.normal(size=60)
    for _ in range(15):
        state.append(random.random(60) < expit(lean - 1 + 2 * state[-1]))
    assert fit.refit(table(random.poisson(np.where(np.transpose(state), 8, 0.7)))).extra_dependence
    assert not fit.refit(table(counts(60))).extra_dependence


def test_errors_allow_for_a_likelihood_that_flattens():
    """The first slope is linear. The others level off at 3, but only one is followed that far."""
    search = types.SimpleNamespace(slopes=lambda problem, x: (-np.minimum(x, [np.inf, 3, 3]), None))
    peak = types.SimpleNamespace(problem=None, position=np.zeros(3))
    at_peak = curvature.Curvature(search, peak, np.zeros(3), np.eye(3), np.zeros((3, 3)), [])
    root = at_peak._allowing_for_shoulders(np.diag([4.0, 3.0, 1.0]), np.eye(3))
    np.testing.assert_allclose(np.linalg.norm(root, axis=1), [4, 3 * 0.9 / (3 / 6), 1])


@given(free=st.floats(-4, 4), link=st.sampled_from(sorted(LINKS)))
def test_each_link_is_undone(free, link):
    with jax.enable_x64(True):
        value = np.asarray(LINKS[link](np.array([free])))
    assert parameters._FREE[link](value)[0] == pytest.approx(free, abs=1e-6)
