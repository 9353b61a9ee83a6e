"""The shortcuts of the quadrature, each against the plain way."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logsumexp

import zinflate as zi
from zinflate import device
from zinflate.engines.regression import fitter
from zinflate.engines.regression.climbs import FINE, Climb, Pull
from zinflate.engines.regression.likelihoods import blocks, packing
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.sample import select
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.search import Search
from zinflate.engines.regression.starts import Starts
from zinflate_kernels.newton import Status
from zinflate_kernels.scattered_nodes import sobol

WEEKLY = zi.read("example:weekly")
HURDLE = {"family": "binomial", "trials": "days", "zero": "hurdle"}


@pytest.mark.parametrize("run", [0, 5])
def test_every_run_of_the_sobol_sequence_fills_the_boxes_evenly(run, x64):
    points = np.asarray(sobol(4, np.arange(256) + 256 * run))
    assert (np.sort((256 * points).astype(int)) == np.arange(256)).all()
    assert (np.histogram2d(*points[:2], bins=16, range=[(0, 1)] * 2)[0] == 1).all()
    assert (np.histogramdd(points.T, bins=2, range=[(0, 1)] * 4)[0] == 16).all()


def test_an_inflated_model_with_many_who_never_use_matches_a_dense_grid():
    rng = np.random.default_rng(0)
    zero, mean = rng.normal(size=(2, 200, 1)) * [[[7.0]], [[1.5]]]
    y = rng.poisson(np.exp(mean), (200, 12)) * (rng.random((200, 12)) > expit(zero))
    data = pd.DataFrame({"y": y.ravel(), "id": np.arange(200).repeat(12)})
    fit = zi.fit("y ~ 1 + (1 | id)", data, family="poisson", zero="inflated")
    ((level, logit), (block,)), z = (fit.coefficients.estimate, fit.to_dict()["random"]), np.linspace(-6, 6, 401)
    rho = block["corr"][0][1]
    density = np.exp(-(z[:, None] ** 2 - 2 * rho * z[:, None] * z + z**2) / (2 - 2 * rho**2))
    rate, share = np.exp(level + block["sd"][0] * z), expit(logit + block["sd"][1] * z)[:, None]
    at_zero, at_risk = np.log(share + (1 - share) * np.exp(-rate)), np.log(expit(-logit - block["sd"][1] * z))[:, None]
    want = [
        logsumexp(
            (own == 0).sum() * at_zero
            + (own > 0).sum() * at_risk
            + stats.poisson.logpmf(own[own > 0, None], rate).sum(0),
            b=density / density.sum(),
        )
        for own in y
    ]
    assert fit.converged and fit.integration.nodes[0] >= 24
    assert fit.loglik == pytest.approx(sum(want), abs=0.02)
    np.testing.assert_allclose(fit.subject_loglik, want, atol=0.01)


def test_a_hurdle_with_slopes_has_the_estimates_and_errors_of_the_full_grid(x64):
    rng = np.random.default_rng(1)
    person, t = np.arange(120).repeat(8), np.tile(np.linspace(-1, 1, 8), 120)
    u = (np.eye(4) * 0.6 + 0.25) @ rng.normal(size=(4, 120))[:, person]
    y = rng.binomial(4, expit(u[0] + u[1] * t)) * (rng.random(960) > expit(2 * u[2] + u[3] * t))
    sample = select(
        Model("y ~ t + (1 + t | id)", "binomial", "hurdle", trials=4), pd.DataFrame({"id": person, "t": t, "y": y})
    )
    scaling = Scaling.of(sample)
    likelihood = fitter.likelihood_of(sample, scaling)
    peak = fitter.search(likelihood, [(sample, scaling)], seed=0)[0].peak
    (full,) = likelihood.climb([(0, Climb(peak.position, likelihood.rungs_for((12, 12, 8, 8)), FINE))])
    assert abs(full.value - peak.value) < 0.02 and full.distance(peak) < 0.03
    np.testing.assert_allclose(*(np.diag(np.linalg.inv(end.hessian)) for end in (peak, full)), rtol=0.02)


@pytest.mark.parametrize("formula", ["use_days ~ post + age", "use_days ~ post + age + (1 | id)"])
def test_a_climb_dealt_to_several_calls_is_the_same_climb(formula, x64, monkeypatch):
    data = pd.concat([WEEKLY.assign(id=WEEKLY.id + 100 * copy, age=WEEKLY.age + copy / 9) for copy in range(11)])
    sample = select(Model(formula, **HURDLE), data)
    scaling = Scaling.of(sample)
    likelihood, start = blocks.Blocks([(sample, scaling)]), Starts(sample, scaling, 0).usual
    pull = Pull(np.eye(len(start)), 0 * start)
    climbs = [(0, Climb(start, (0,) * likelihood.axes, FINE, level=level, pull=pull)) for level in (0, -1)]
    monkeypatch.setattr(device, "spare_cores", lambda: 1)
    alone = likelihood.climb(climbs)
    monkeypatch.setattr(device, "spare_cores", lambda: 3)
    monkeypatch.setattr(blocks, "_LEAST_HAND", 1)
    monkeypatch.setattr(blocks, "climb_dealt", spy := Spy(blocks.climb_dealt))
    for dealt, want in zip(likelihood.climb(climbs), alone, strict=True):
        assert dealt.status == Status.CONVERGED
        for name in ("position", "value", "hessian"):
            np.testing.assert_allclose(getattr(dealt, name), getattr(want, name), rtol=1e-8, atol=1e-8)
    assert spy.hands > 1 and likelihood.level_count(0) > 1
    if likelihood.axes:
        assert np.abs(dealt.subject_values - want.subject_values).max() < 1e-8
        np.testing.assert_allclose(dealt.subject_scores().scores, want.subject_scores().scores, rtol=1e-8, atol=1e-8)
    else:
        np.testing.assert_allclose(dealt.score_products, want.score_products, rtol=1e-8, atol=1e-8)


class Spy:
    def __init__(self, function):
        self.function, self.hands = function, 0

    def __call__(self, run, tasks, hands):
        self.hands = hands
        return self.function(run, tasks, hands)


@given(st.integers(0, 10**6), st.sampled_from(["hurdle", "inflated"]))
def test_only_a_subjects_rows_that_are_alike_are_merged(seed, zero):
    columns = np.random.default_rng(seed).integers(0, (4, 2, 4, 3), (60, 4))
    data = pd.DataFrame(columns, columns=["id", "x", "y", "w"]).eval("w = w + 1")
    sample = select(Model("y ~ x + (1 | id)", "poisson", zero, weights="w"), data)
    scaling = Scaling.of(sample)
    segments = [data] if zero == "inflated" else [data.assign(y=data.y > 0), data[data.y > 0]]
    for (rows, weights), own in zip(
        packing.held_rows(sample, scaling, packing.layout_of(sample, [scaling])), segments, strict=True
    ):
        merged = own.loc[rows].assign(w=weights[rows])
        pd.testing.assert_series_equal(*(table.groupby(["id", "x", "y"]).w.sum() * 1.0 for table in (merged, own)))
        assert len(merged) < len(own)


def test_a_climb_that_is_stuck_at_an_sd_of_zero_is_freed(weekly_fit, x64):
    sample, scaling = weekly_fit.sample, Scaling.of(weekly_fit.sample)
    likelihood, start = fitter.likelihood_of(sample, scaling), scaling.position_of(weekly_fit.estimates.values)
    start[scaling.roots[0][1, 1]] = 0.0
    (stuck,) = likelihood.climb([(0, Climb(start, (0, 0), FINE, 1))])
    search = Search(scaling, Starts(sample, scaling, 0), 1, (0, 0), likelihood.allows)
    (freed,) = fitter.run_stages(likelihood, [(0, search._probe(stuck))])
    assert stuck.status != Status.CONVERGED == freed.status
    assert freed.value + sample.constants.sum() == pytest.approx(weekly_fit.loglik, abs=0.02)


@pytest.mark.parametrize(("accuracy", "converged"), [(1e-3, True), (1e-6, False)])
def test_a_rule_that_falls_short_is_flagged_or_fails(accuracy, converged, weekly_fit, monkeypatch):
    monkeypatch.setattr(blocks, "_MOST_TILES", 2)
    monkeypatch.setattr("zinflate.engines.regression.refinement.SHIFT_ACCURACY", accuracy)
    fit = weekly_fit.refit()
    assert (fit.converged, "rough_quadrature" in fit.flags) == (converged, converged)
    assert "nodes allowed" in fit.summary()
