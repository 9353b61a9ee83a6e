"""Fits against likelihoods written again here, with SciPy's densities on dense grids."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, logsumexp

import zinflate as zi
from zinflate.engines.regression import fitter
from zinflate.engines.regression.climbs import FINE, Climb
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.sample import select
from zinflate.engines.regression.scaling import Scaling

WEEKLY = zi.read("example:weekly")


def hurdle_binomial(y, n, mean, zero):
    share = expit(mean)
    return np.where(
        y == 0,
        np.log(expit(zero)),
        np.log(expit(-zero) / stats.binom.sf(0, n, share)) + stats.binom.logpmf(y, n, share),
    )


def grid(points, axes, reach=6.0):
    nodes = np.array(list(itertools.product(np.linspace(-reach, reach, points), repeat=axes))).T
    log_weights = -(nodes**2).sum(axis=0) / 2
    return nodes, log_weights - logsumexp(log_weights)


def subject_logliks(theta):
    """Study A's model by (mean coefficients, zero coefficients, log SDs, atanh correlation)."""
    z = np.linspace(-6, 6, 161)
    x, y, rho = (
        WEEKLY.assign(one=1)[["one", "post", "age"]].to_numpy(),
        WEEKLY[["use_days"]].to_numpy(),
        np.tanh(theta[8]),
    )
    mean, zero = (
        (x @ theta[:3])[:, None] + np.exp(theta[6]) * z,
        (x @ theta[3:6])[:, None] + np.exp(theta[7]) * z,
    )
    count = np.where(y > 0, hurdle_binomial(y, 7, mean, -50.0), 0).reshape(45, 16, -1).sum(axis=1)
    gate = np.log(expit(np.where(y == 0, zero, -zero))).reshape(45, 16, -1).sum(axis=1)
    density = np.exp(-(z[:, None] ** 2 - 2 * rho * z[:, None] * z + z**2) / (2 - 2 * rho**2))
    return np.log(np.einsum("si,ij,sj->s", np.exp(count), density / density.sum(), np.exp(gate)))


def unpacked(fit):
    found = fit.to_dict()
    (block,) = found["random"]
    return np.r_[fit.coefficients.estimate, np.log(block["sd"]), np.arctanh(block["corr"][0][1])]


def information(loglik, theta, step=2e-3):
    moves = step * np.eye(len(theta))
    corners = [
        [loglik(theta + a + b) - loglik(theta + a - b) - loglik(theta - a + b) + loglik(theta - a - b) for b in moves]
        for a in moves
    ]
    return -np.array(corners) / (4 * step**2)


def test_correlated_hurdle_matches_a_dense_grid(weekly_fit):
    theta, found = unpacked(weekly_fit), weekly_fit.refit(errors="model").to_dict()
    np.testing.assert_allclose(weekly_fit.subject_loglik, subject_logliks(theta), atol=2e-3)
    assert abs(weekly_fit.loglik - subject_logliks(theta).sum()) < min(0.02, 3 * found["integration"]["loglik_error"])
    scores = np.array([subject_logliks(theta + h) - subject_logliks(theta - h) for h in 1e-4 * np.eye(9)]) / 2e-4
    covariance = np.linalg.inv(information(lambda t: subject_logliks(t).sum(), theta))
    se = np.sqrt(np.diag(covariance))
    assert np.abs(covariance @ scores.sum(axis=1) / se).max() < 0.03
    ours = np.r_[weekly_fit.coefficients.model_se, found["random_se"]["log_sd"], found["random_se"]["atanh_corr"]]
    np.testing.assert_allclose(ours, se, rtol=0.01)
    robust = np.linalg.norm(covariance @ scores, axis=1)
    np.testing.assert_allclose(weekly_fit.coefficients.robust_se, robust[:6], rtol=0.01)


@pytest.mark.parametrize(("index", "link"), [(2, np.positive), (7, np.log), (8, np.arctanh)])
def test_profile_limits_lie_where_the_likelihood_has_fallen_by_192(weekly_fit, index, link):
    theta, held = unpacked(weekly_fit), link(weekly_fit.refit(errors="model").intervals("profile").upper[index])
    rest = optimize.minimize(
        lambda t: -subject_logliks(np.insert(t, index, held)).sum(), np.delete(theta, index), tol=0.01
    )
    assert subject_logliks(theta).sum() + rest.fun == pytest.approx(1.9207, abs=0.01)


@pytest.mark.parametrize("method", ["parametric", "subjects"])
def test_bootstrap_errors_are_near_the_analytic_ones(weekly_fit, method):
    table = weekly_fit.intervals(method, replicates=200)
    analytic = weekly_fit.coefficients["model_se" if method == "parametric" else "robust_se"]
    np.testing.assert_allclose(table.se[:6], analytic, rtol=0.2)
    assert ((table.lower < table.estimate) & (table.estimate < table.upper)).all()
    assert not table.failed.any()


def effects_on(fit, nodes):
    (block,) = fit.to_dict()["random"]
    sizes, axes = np.linalg.eigh(np.outer(block["sd"], block["sd"]) * block["corr"])
    return axes * np.sqrt(np.abs(sizes)) @ nodes


def test_four_correlated_effects_match_a_dense_grid():
    rng = np.random.default_rng(3)
    person, t = np.arange(40).repeat(6), np.tile(np.linspace(-1, 1, 6), 40)
    u = rng.normal(size=(4, 40))[:, person] * 0.6
    y = (1 + rng.binomial(3, expit(u[0] + u[1] * t))) * (rng.random(240) > expit(-1 + u[2] + u[3] * t))
    fit = zi.fit(
        "y ~ 1 + (1 + t | id)",
        pd.DataFrame({"id": person, "t": t, "y": y}),
        family="binomial",
        trials=4,
        zero="hurdle",
    )
    nodes, log_weights = grid(19, 4, 4.8)
    u, (mean, zero) = effects_on(fit, nodes), fit.coefficients.estimate
    rows = np.array(
        [[hurdle_binomial(k, 4, mean + u[0] + u[1] * s, zero + u[2] + u[3] * s) for k in range(5)] for s in t[:6]]
    )
    want = sum(logsumexp(rows[range(6), own].sum(axis=0) + log_weights) for own in y.reshape(40, 6))
    assert fit.converged
    assert fit.loglik == pytest.approx(want, abs=0.02)


@pytest.mark.parametrize("zero", ["hurdle", "inflated"])
def test_the_ceiling_with_random_effects_matches_a_dense_grid(zero):
    parts = {"zero_formula": "~ post", "ceiling_formula": "~ .", "zero": zero}
    data = WEEKLY.assign(use_days=WEEKLY.use_days.mask((WEEKLY.id % 3 == 0) & (WEEKLY.week % 2 == 0), 7))
    fit = zi.fit("use_days ~ post + (1 | id)", data, family="binomial", trials=7, **parts)
    (nodes, log_weights), b = grid(121, 2), fit.coefficients.estimate.to_numpy().reshape(3, 2)
    u, k, table = effects_on(fit, nodes), np.arange(8)[:, None], []
    for post in (0, 1):
        mean, low, top = b @ [1, post]
        count = stats.binom.pmf(k, 7, expit(mean + u[0])) * ((k % 7 > 0) | (zero == "inflated"))
        odds = count / count.sum(axis=0) + (k == 0) * np.exp(low) + (k == 7) * np.exp(top + u[1])
        table.append(odds / odds.sum(axis=0))
    table = np.array(table)
    want = sum(
        logsumexp(np.log(table[own.post, own.use_days]).sum(axis=0) + log_weights) for _, own in data.groupby("id")
    )
    assert fit.loglik == pytest.approx(want, abs=0.02)
    at_seven = fit.predict(pd.DataFrame({"post": [0, 1]}), "probability", count=7).estimate
    np.testing.assert_allclose(at_seven, table[:, 7] @ np.exp(log_weights), rtol=1e-3)


def test_people_within_sites_match_brute_force_where_laplace_does_not():
    rng = np.random.default_rng(5)
    person, post = np.arange(360).repeat(4), np.tile([0, 0, 1, 1], 360)
    site = person // 45
    y = rng.binomial(1, expit(-2 + 0.8 * post + 2.2 * rng.normal(size=360)[person] + 0.9 * rng.normal(size=8)[site]))
    data, ((z,), log_weights) = pd.DataFrame({"y": y, "post": post, "id": person, "site": site}), grid(61, 1)
    sums = y.reshape(8, 45, 2, 2).sum(axis=3)

    def loglik(theta):
        effects = np.exp(theta[2]) * z + np.exp(theta[3]) * z[:, None]
        before, after = (
            [k * (a + effects) - 2 * np.logaddexp(0, a + effects) for k in range(3)] for a in theta[:2].cumsum()
        )
        people = logsumexp(np.array(before)[:, None] + after + log_weights, axis=-1)
        return logsumexp(people[sums[..., 0], sums[..., 1]].sum(axis=1) + log_weights, axis=1).sum()

    best = optimize.minimize(lambda theta: -loglik(theta), [-2, 0.8, 0.7, 0])
    se = np.sqrt(np.diag(np.linalg.inv(information(loglik, best.x))))
    errors = {}
    for integration in ("laplace", "auto"):
        fit = zi.fit(
            "y ~ post + (1 | site/id)", data, family="binomial", trials=1, integration=integration, errors="model"
        )
        errors[integration] = np.abs(
            (np.r_[fit.coefficients.estimate, np.log(fit.random.estimate)] - best.x) / se
        ).max()
    assert errors["auto"] < 0.03 < 0.3 < errors["laplace"]
    assert fit.loglik == pytest.approx(-best.fun, abs=0.05)
    np.testing.assert_allclose(np.r_[fit.coefficients.se, fit.to_dict()["random_se"]["log_sd"]], se, rtol=0.03)


def test_a_weak_zero_part_of_a_crossed_model_has_the_curvature_of_the_likelihood(shared, x64):
    model = Model("count ~ mined + (1 | site) + (1 | spp)", "negbin", "inflated", "~ mined")
    sample = select(model, zi.read(shared / "data/salamanders.csv"))
    scaling = Scaling.of(sample)
    likelihood = fitter.likelihood_of(sample, scaling)
    peak = fitter.search(likelihood, [(sample, scaling)], seed=0)[0].peak
    curvatures, axes = peak.axes
    ends = likelihood.climb(
        [(0, Climb(peak.position + step * axes[:, 0], peak.rungs, FINE, 1)) for step in (-0.03, 0.03)]
    )
    assert curvatures[0] < 0.2
    assert curvatures[0] == pytest.approx(sum(peak.value - end.value for end in ends) / 0.03**2, rel=0.03)


def test_five_effects_a_group_match_laplace_written_out():
    rng = np.random.default_rng(0)
    person, x = np.arange(25).repeat(20), np.column_stack([np.ones(500), rng.normal(size=(500, 4))])
    y = rng.poisson(np.exp(1 + (x * 0.3 * rng.normal(size=(25, 5))[person]).sum(axis=1)))
    data = pd.DataFrame(x[:, 1:], columns=list("abcd")).assign(y=y, id=person)
    fit = zi.fit("y ~ 1 + (1 + a + b + c + d | id)", data, family="poisson")
    want, intercept = 0.0, fit.coefficients.estimate[0]
    for loading, own in zip((x @ effects_on(fit, np.eye(5))).reshape(25, 20, 5), y.reshape(25, 20), strict=True):
        z = np.zeros(5)
        for _ in range(40):
            mean = np.exp(intercept + loading @ z)
            curvature = np.eye(5) + loading.T * mean @ loading
            z += 0.5 * np.linalg.solve(curvature, loading.T @ (own - mean) - z)
        want += stats.poisson.logpmf(own, mean).sum() - z @ z / 2 - np.linalg.slogdet(curvature)[1] / 2
    assert (fit.converged, fit.integration.method, fit.n_params) == (True, "laplace", 16)
    assert fit.loglik == pytest.approx(want, abs=1e-4)


def test_a_fit_that_starts_on_subsamples_ends_at_the_maximum_of_all_rows():
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=20_000))
    y = rng.poisson(rng.gamma(2, np.exp(1 + 0.3 * x) / 2)) * (rng.random(len(x)) > expit(-0.5 + x))

    def loglik(theta):
        size, zero = np.exp(theta[4]), expit(theta[2] + theta[3] * x)
        return np.log(
            zero * (y == 0) + (1 - zero) * stats.nbinom.pmf(y, size, size / (size + np.exp(theta[0] + theta[1] * x)))
        ).sum()

    fit = zi.fit("y ~ x", pd.DataFrame({"x": x, "y": y}), zero="inflated")
    theta = fit.coefficients.estimate.to_numpy()
    assert fit.loglik == pytest.approx(loglik(theta), abs=1e-5)
    assert np.abs(optimize.approx_fprime(theta, loglik, 1e-7) * fit.coefficients.se).max() < 0.01
    np.testing.assert_allclose(
        fit.coefficients.model_se, np.sqrt(np.diag(np.linalg.inv(information(loglik, theta)))), rtol=1e-3
    )
