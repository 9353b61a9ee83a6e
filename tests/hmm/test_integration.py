"""The integrals over subject effects and regression errors, against independent ones."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logsumexp

import zinflate as zi
from zinflate.engines.hmm.criteria import subject_logliks
from zinflate.engines.hmm.integration import Anchors, Integrator
from zinflate.engines.hmm.lattice import refine
from zinflate_kernels.distributions import Distribution
from zinflate_kernels.hmm.autoregression import Autoregression, band_for
from zinflate_kernels.hmm.markov import AMOUNT_FAMILIES
from zinflate_kernels.hmm.panel import Columns, Panel
from zinflate_kernels.hmm.parameters import log_vague, vague_log_density
from zinflate_kernels.quadrature import product_rule

pytestmark = pytest.mark.usefixtures("x64")
DISC = np.array(list(itertools.product(np.arange(-4.0, 5), repeat=2))).T


@settings(max_examples=20)
@given(width=st.floats(0.01, 1), bend=st.floats(-0.5, 0.5), centre=st.floats(-7, 7), weight=st.floats(0, 1))
def test_lattice_integrates_two_crossing_curved_ridges(width, bend, centre, weight):
    def integrand(_, nodes):
        ridges = [stats.norm.logpdf(nodes[0], centre + shift, width) for shift in (0, bend * nodes[1] ** 2 - 1)]
        return (logsumexp(ridges, 0, np.array([[weight], [1 - weight]])) + stats.norm.logpdf(nodes[1]))[None]

    lattice = refine(integrand, np.zeros(DISC.shape[1], int), DISC, 1.0, 1e-5)
    assert lattice.resolved.all()
    assert lattice.area @ np.exp(integrand(None, lattice.nodes)[0]) == pytest.approx(1, abs=1e-4)


def test_reference_integrated_case(reference):
    case = reference["integrated"]
    rows = [
        (number, time, count, *x, *w)
        for number, subject in enumerate(case["subjects"])
        for time, (count, x, w) in enumerate(zip(subject["count"], subject["x"], subject["w"], strict=True))
    ]
    data, stated = pd.DataFrame(rows, columns=["id", "t", "y", "x0", "x1", "w0", "w1"]), case["params"]
    (_, rise), (_, stay) = stated["trans_logit"]
    parameters = {name: stated[name] for name in ("zero_intercept", "mu_low", "sd_low", "mu_log_gap", "sd_log_gap")}
    parameters |= {"p_init": stated["init"][1], "trans_intercept": rise, "persistence": stay - rise}
    parameters |= {f"trans_coef[x{j}]": value for j, value in enumerate(stated["trans_coef"][1])}
    parameters |= {f"zero_coef[w{j}]": value for j, value in enumerate(stated["zero_coef"])}
    formulas = {"zero": "inflated", "zero_formula": "~ w0 + w1", "transition": "~ x0 + x1"}
    fit = zi.hmm("y ~ 1", data, subject="id", time="t", family="poisson", **formulas, parameters=parameters)
    integrator, anchors = fit.subjects.integrator, fit.estimate.centre
    found = integrator.logliks(anchors, integrator.place(anchors, 1e-8).rule)[0]
    np.testing.assert_allclose(
        found, [subject["expected"]["loglik"] for subject in case["subjects"]], atol=1e-6, rtol=0
    )


def test_heavy_users_are_integrated_exactly(ml, options, example):
    # Daily users under a wide law of effects: each could be high, or low with a high level.
    example["count"] = np.where(example.subject <= 2, 7, example["count"])
    parameters = ml.parameters.estimate.to_dict() | {
        "mu_low": -4.6,
        "sd_low": 2.4,
        "mu_log_gap": 0.9,
        "sd_log_gap": 0.4,
    }
    fit = zi.hmm("count ~ 1", example, **options, parameters=parameters)
    found = subject_logliks(fit.subjects)[0]
    axis = np.arange(-6.5, 6.5, 0.03)
    scores = np.stack(np.meshgrid(axis, axis)).reshape(2, -1, 1)
    dense = jax.jit(lambda panel: fit.layout.model.logliks(fit.estimate.point[:, None], panel, scores))
    for subject in range(4):
        terms = dense(jax.tree.map(lambda array, at=subject: array[..., [at]], fit.subjects.series.panel))
        expected = logsumexp(np.asarray(terms) + stats.norm.logpdf(scores).sum(0)) + 2 * np.log(0.03)
        assert found[subject] == pytest.approx(expected, abs=3e-4)


def test_one_rule_serves_the_whole_posterior(bayes):
    integrator = Integrator.of(bayes.subjects.series)
    others = Anchors(*(part[7::101] for part in bayes.estimate.anchors))
    exact = integrator.logliks(others, integrator.place(others, 1e-6).rule)
    assert np.abs(integrator.logliks(others, bayes.subjects.rule) - exact).sum(1).max() < 0.1


@pytest.mark.parametrize(("partial", "points"), [([], 32), ([0.7], 32), ([0.6, -0.4], 32), ([0.93, 0.2], 64)])
def test_regression_errors_are_integrated_from_their_stationary_law(partial, points):
    count, none, sd_error = np.array([[3.0], [0], [0], [5]]), np.zeros((0, 1)), 0.5
    observed, columns = np.array([[True], [True], [False], [True]]), Columns(none, np.zeros((1, 0, 4, 1)))
    law = Distribution("poisson", "inflated")
    constant = law.log_constant(count, count)
    panel = Panel(count, observed, np.ones((1, 1)), np.zeros((1, 1)), constant, None, None, *[columns] * 3)
    band = points if points == 32 else band_for(points, partial[0], 5.5)
    assert band <= 32
    model = Autoregression(law, len(partial), (0, 0), points, band)
    values = np.array([0.4, -1.0, *partial, sd_error * 32 / points])

    def expected(values):
        first, second = [*values[2:-1], 0, 0][:2]
        correlation = [1, first]
        for _ in range(2):
            correlation.append(first * (1 - second) * correlation[-1] + second * correlation[-2])
        covariance = np.array(correlation)[np.abs(np.subtract.outer([0, 1, 3], [0, 1, 3]))]
        covariance = covariance * values[-1] ** 2 / (1 - first**2) / (1 - second**2)
        nodes, weights = product_rule((40, 40, 40))
        counted = stats.poisson.pmf([3, 0, 5], np.exp(values[0] + nodes @ np.linalg.cholesky(covariance).T))
        return np.log(weights @ (expit(-values[1]) * counted + expit(values[1]) * np.array([0, 1, 0])).prod(1))

    found, slope = jax.jit(jax.value_and_grad(lambda at: model.logliks(at[:, None], panel, None).sum()))(values)
    step = 1e-4 * np.arange(1, len(values) + 1)
    assert float(found) == pytest.approx(expected(values), abs=2e-5)
    assert float(slope @ step) == pytest.approx((expected(values + step) - expected(values - step)) / 2, abs=1e-7)


def test_the_papers_prior_is_the_gamma_law():
    score = np.linspace(-5, 6, 12)
    log_value = np.asarray(jax.jit(log_vague)(score))
    expected = stats.loggamma.logpdf(log_value, 0.01, np.log(100)) + np.log1p(np.exp(-score))
    np.testing.assert_allclose(jax.jit(vague_log_density)(score), expected, atol=1e-12)


@pytest.mark.parametrize("spread", [0.2, 2.0])
def test_amount_densities_have_the_stated_mean_and_spread(spread):
    amount = np.array([0.05, 1.0, 30.0])
    laws = {
        "lognormal": stats.lognorm(spread, scale=3 * np.exp(-(spread**2) / 2)),
        "gamma": stats.gamma(spread**-2, scale=3 * spread**2),
    }
    for name, law in laws.items():
        found = jax.jit(AMOUNT_FAMILIES[name])(np.log(amount), np.log(3), np.log(spread))
        np.testing.assert_allclose(found, law.logpdf(amount), atol=1e-9)
