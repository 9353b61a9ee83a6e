"""Many small groups above the subjects, such as families."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp

import zinflate as zi
from zinflate.engines.regression.likelihoods import clans

MODEL = {"family": "binomial", "trials": 1}


@pytest.fixture(scope="module")
def families():
    rng = np.random.default_rng(0)
    home = np.unique(rng.integers(300, size=600), return_inverse=True)[1]
    data = pd.DataFrame({"id": np.arange(600).repeat(4), "home": home.repeat(4), "x": rng.normal(size=2400)})
    data["site"] = np.minimum(data.home // 30, 7)
    effects = sum(rng.normal(0, sd, 600)[data[name]] for name, sd in {"id": 1.2, "home": 0.8, "site": 0.5}.items())
    return data.assign(y=rng.binomial(1, expit(-0.5 + 0.8 * data.x + effects)))


def written_out(data, factors, theta):
    """A grid over each person's effect, then Laplace's approximation with dense matrices."""
    z, people = np.linspace(-6, 6, 41), data[::4]
    loading = np.hstack(
        [np.eye(people[name].max() + 1)[people[name]] * sd for name, sd in zip(factors, theta[3:], strict=True)]
    )
    y, scores = data.y.to_numpy().reshape(-1, 4, 1), np.zeros(loading.shape[1])
    fixed = (theta[0] + theta[1] * data.x.to_numpy()).reshape(-1, 4, 1) + theta[2] * z
    for _ in range(6):
        logit = fixed + (loading @ scores)[:, None, None]
        joint = (y * logit - np.logaddexp(0, logit)).sum(1) - z**2 / 2 - logsumexp(-(z**2) / 2)
        logliks, share = logsumexp(joint, axis=1), expit(logit)
        weight, slope = np.exp(joint - logliks[:, None]), (y - share).sum(1)
        mean = (weight * slope).sum(1)
        information = (weight * ((share * (1 - share)).sum(1) - slope**2)).sum(1) + mean**2
        precision = np.eye(len(scores)) + loading.T * information @ loading
        scores += np.linalg.solve(precision, loading.T @ mean - scores)
    return logliks.sum() - scores @ scores / 2 - np.linalg.slogdet(precision)[1] / 2


@pytest.mark.parametrize("factors", [["home"], ["home", "site"]])
def test_binary_outcomes_in_families_have_the_maximum_and_errors_of_the_likelihood(families, factors):
    fit = zi.fit("y ~ x" + "".join(f" + (1 | {name})" for name in ["id", *factors]), families, **MODEL)
    assert fit.converged and not fit.flags and fit.integration.method == "quadrature"
    theta = np.r_[fit.coefficients.estimate, fit.random.estimate]
    steps, top = 0.005 * np.eye(len(theta)), written_out(families, factors, theta)
    ahead, behind = (np.array([written_out(families, factors, theta + s) for s in own]) for own in (steps, -steps))
    hessian = np.diag(ahead + behind - 2 * top)
    for i, j in zip(*np.triu_indices(len(theta), 1), strict=True):
        hessian[i, j] = hessian[j, i] = (
            written_out(families, factors, theta + steps[i] + steps[j]) + top - ahead[i] - ahead[j]
        )
    covariance, gradient = np.linalg.inv(-hessian / 0.005**2), (ahead - behind) / 0.01
    assert fit.loglik == pytest.approx(top, abs=0.02)
    assert np.sqrt(gradient @ covariance @ gradient) < 0.03
    found = np.r_[fit.coefficients.model_se, theta[2:] * fit.refit(errors="model").to_dict()["random_se"]["log_sd"]]
    np.testing.assert_allclose(found, np.sqrt(np.diag(covariance)), rtol=0.02)


def test_laplace_in_blocks_is_laplace_in_one(families, monkeypatch):
    def fitted():
        fit = zi.fit("y ~ x + (1 | id) + (1 + x | home)", families[:800], **MODEL, integration="laplace")
        return np.r_[fit.loglik, fit.random.estimate, fit.predict(per_subject=True).estimate]

    in_blocks = fitted()
    monkeypatch.setattr(clans, "_LEAST_SPLIT", 10**6)
    np.testing.assert_allclose(in_blocks, fitted(), atol=1e-4)


def test_too_many_linked_effects_are_refused():
    person = np.arange(7000).repeat(2)
    chain = pd.DataFrame({"id": person, "clinic": (person + np.tile([0, 1], 7000)) % 6001, "y": person % 3})
    with pytest.raises(zi.InputError, match=r"'clinic' \(6,001 groups\).*6,000 effects"):
        zi.fit("y ~ 1 + (1 | id) + (1 | clinic)", chain, family="poisson")
