"""Importance sampling of posteriors that their mode and curvature describe badly."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

import zinflate as zi
from zinflate.sampling import Posterior, Settings, checked_against, sample_importance


def sampled(density, size, **options):
    return sample_importance(density, np.zeros(size), np.eye(size), (), Settings(**{"max_draws": 3000} | options))


def with_lobe(centre, share):
    def density(points, _):
        first, second = (-((points - each) ** 2).sum(axis=1) / 2 for each in (0, centre))
        return np.logaddexp(np.log1p(-share) + first, np.log(share) + second)

    return density


def with_plateau(x):
    """Standard normal, but level from 3 below the mode, until a wide prior ends it."""
    return np.logaddexp(-(x**2) / 2, -4.5 - np.logaddexp(0, 3 * (x + 2)) - x**2 / 400)


@settings(max_examples=25)
@given(st.floats(5, 14), st.floats(0, 2 * np.pi), st.floats(0.05, 0.5), st.integers(2, 12))
@example(6.5, 0, 0.3, 11)
def test_a_distant_lobe_has_its_share(distance, angle, share, size):
    centre = np.append(distance * np.array([np.cos(angle), np.sin(angle)]), np.zeros(size - 2))
    posterior = sampled(with_lobe(centre, share), size)
    along = posterior.flat("position") @ centre / distance
    sd = np.sqrt(1 + share * (1 - share) * distance**2)
    assert posterior.converged
    assert along.mean() == pytest.approx(share * distance, abs=0.15 * sd)
    assert along.std() == pytest.approx(sd, rel=0.12)


@pytest.mark.parametrize("flat", [1, 3])
def test_flat_tails_keep_their_variance(flat):
    posterior = sampled(lambda x, _: with_plateau(x[:, :flat]).sum(axis=1) - (x[:, flat:] ** 2).sum(axis=1) / 2, 8)
    grid = np.linspace(-90, 10, 5001)
    sd = np.sqrt(np.cov(grid, aweights=softmax(with_plateau(grid)), ddof=0))
    assert posterior.converged and sd > 3
    np.testing.assert_allclose(posterior.table().sd, [sd] * flat + [1] * (8 - flat), rtol=0.12)


@pytest.mark.parametrize("size", [2, 18, 50])
def test_a_normal_posterior_pays_little_for_the_search(size):
    counts = []

    def density(points, _):
        counts.append(len(points))
        return -(points**2).sum(axis=1) / 2

    posterior = sampled(density, size)
    assert posterior.converged and sum(counts) < 1.2 * (posterior.warmup + posterior.iterations) < 2400


def test_chains_that_miss_a_lobe_have_not_converged():
    centre, rng = np.array([8.0, 0, 0]), np.random.default_rng(0)
    brief = sampled(with_lobe(centre, 0.3), 3, draws=50)
    stuck = Posterior({"position": rng.normal(size=(4, 500, 3))}, "NUTS", "", 150, 500)
    mixed = stuck.with_draws(position=stuck.draws["position"] + centre * (rng.random((4, 500, 1)) < 0.3))
    assert not brief.converged
    assert "missed a tail or a lobe" in checked_against(stuck, brief, "position").reason
    assert checked_against(mixed, brief, "position").converged
    assert checked_against(stuck, replace(brief, weights_ess=3.0), "position").converged


def forward_loglik(y, others, zero):
    """A zero-inflated Poisson chain of two states, at each row of `others`. `y` is (times, subjects)."""
    (low, high), (first, up, stay) = np.exp(others.T[:2, :, None]), expit(others.T[2:, :, None])
    total, chance = 0, first
    for counts in y:
        emitted = [(1 - zero) * np.exp(counts * np.log(rate) - rate) + zero * (counts == 0) for rate in (low, high)]
        both = (1 - chance) * emitted[0] + chance * emitted[1]
        total, chance = total + np.log(both).sum(axis=1), up + (stay - up) * chance * emitted[1] / both
    return total


def test_a_hidden_markov_models_zero_intercept_keeps_its_tail():
    rng, state = np.random.default_rng(9), np.zeros((21, 260), bool)
    for time in range(1, 21):
        state[time] = rng.random(260) < np.where(state[time - 1], 0.8, 0.3)
    y = rng.poisson(np.where(state[1:], 14, 3)) * (rng.random((20, 260)) > 0.005)
    data = pd.DataFrame({"y": y.ravel(), "id": np.arange(y.size) % 260, "week": np.arange(y.size) // 260})
    fit = zi.hmm("y ~ 1", data, subject="id", time="week", family="poisson", zero="inflated", subject_effects=False)

    # The data fix the other five parameters so well that their priors are flat and three Gauss nodes each suffice.
    centre, steps = np.log([3, 14, 3 / 7, 3 / 7, 4]), 1e-3 * np.eye(5)
    for _ in range(3):
        around = centre + np.array([[a + b, a - b, b - a, -a - b] for a in steps for b in steps])
        values = forward_loglik(y, around.reshape(-1, 5), 0.002).reshape(5, 5, 4)
        covariance = np.linalg.inv(values @ [-1, 1, 1, -1] / 4e-6)
        centre = centre + covariance @ np.diag(values @ [1, 0, 0, -1]) / 4e-3
    nodes = np.array(list(itertools.product([-(3**0.5), 0, 3**0.5], repeat=5)))
    log_weights = np.log(4) * (nodes == 0).sum(axis=1) + (nodes**2).sum(axis=1) / 2
    others, grid = centre + nodes @ np.linalg.cholesky(covariance).T, np.arange(-24, -3, 0.5)
    weights = softmax([forward_loglik(y, others, expit(g)) + log_weights - g**2 / 50 for g in grid]).sum(axis=1)
    mean, found = weights @ grid, fit.parameters.loc["zero_intercept"]
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    assert fit.converged and "importance" in fit.to_dict()["sampler"]
    assert found.estimate == pytest.approx(mean, abs=0.15 * sd) and found.se == pytest.approx(sd, rel=0.12)
