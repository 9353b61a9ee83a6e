import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from zinflate.runtime import float64
from zinflate_kernels.bagel import ghk, likelihood, normal, slots

CORRELATION = np.array([[1, 0.9, -0.4], [0.9, 1, -0.2], [-0.4, -0.2, 1]])


@jax.jit
def described(lower, upper, share):
    cell = normal.interval(lower, upper)
    value = cell.quantile(share)
    slopes = jax.grad(normal.log_mass, (0, 1))(lower, upper)
    return cell.log_mass, cell.mean, cell.information, value, cell.share(value), slopes


@given(
    st.floats(-30, 30),
    st.sampled_from([0.01, 0.5, 3.0, 20.0, np.inf]),
    st.floats(0.001, 0.999),
    st.booleans(),
)
@float64
def test_a_truncated_normal_agrees_with_scipy(start, width, share, mirrored):
    lower, upper = (-start - width, -start) if mirrored else (start, start + width)
    log_mass, mean, information, value, back, slopes = described(
        *np.clip([lower, upper], -normal.FAR, normal.FAR), share
    )
    law, (far, near) = stats.truncnorm(lower, upper), sorted([min(lower, -upper), min(upper, -lower)])
    exact = special.log_ndtr(near) + np.log1p(-np.exp(special.log_ndtr(far) - special.log_ndtr(near)))
    assert log_mass == pytest.approx(exact, abs=1e-10)
    assert mean == pytest.approx(law.mean(), abs=1e-8)
    assert information == pytest.approx(1 - law.var(), abs=1e-6)
    assert value == pytest.approx(law.ppf(share), abs=1e-8)
    assert back == pytest.approx(share, abs=1e-6)
    np.testing.assert_allclose(slopes, [-law.pdf(lower), law.pdf(upper)], rtol=1e-8, atol=1e-200)


def test_a_mass_far_in_the_tail_does_not_underflow(x64):
    log_mass, mean, *_ = described(500.0, normal.FAR, 0.5)
    assert log_mass == pytest.approx(special.log_ndtr(-500), rel=1e-13)
    assert mean == pytest.approx(500.002, abs=1e-6)


def test_shares_map_back_to_the_same_latent_scores(x64):
    random, root = np.random.default_rng(0), np.linalg.cholesky(CORRELATION + np.eye(3))
    residual = root @ random.normal(size=(3, 50))
    lower, upper = residual - random.exponential(size=(3, 50)), residual + random.exponential(size=(3, 50))
    shares = jax.jit(ghk.to_shares)(lower, upper, residual, root)
    np.testing.assert_allclose(jax.jit(ghk.from_shares)(lower, upper, shares, root)[0], residual, atol=1e-8)


def test_a_visits_likelihood_is_a_normal_rectangle_probability(x64):
    scores = np.array([[0, 1, 4, np.nan, np.nan], [2, 1, 3, 0, np.nan], [1, 4, 0, 2, np.nan]])
    mean, gaps = np.random.default_rng(1).normal(1, 1, scores.shape), np.array([0.7, 1.0, 1.5])
    shares = stats.qmc.Sobol(3, seed=0).random(4096)[:, :, None].repeat(5, axis=2)
    draws = mean[None], np.log(gaps)[None], (CORRELATION + np.eye(3))[None]
    (found,) = jax.jit(likelihood.log_likelihood, static_argnums=0)(False, (scores, shares), draws)
    cuts = np.array([-np.inf, 0, *gaps.cumsum(), np.inf])
    for visit, (codes, centre) in enumerate(zip(scores.T, mean.T, strict=True)):
        lower, upper = (
            cuts[np.nan_to_num(codes, nan=0).astype(int)],
            cuts[np.nan_to_num(codes, nan=4).astype(int) + 1],
        )
        exact = stats.multivariate_normal(centre, draws[2][0], seed=0, abseps=1e-8).cdf(upper, lower_limit=lower)
        assert found[visit] == pytest.approx(np.log(exact), abs=2e-3)


@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_a_weighted_gram_matrix_skips_nothing(x64, share):
    random = np.random.default_rng(2)
    design, weights = random.normal(size=(300, 4)), random.random(300) * (random.random(300) < share)
    np.testing.assert_allclose(jax.jit(slots.gram)(design, weights), design.T * weights @ design, atol=1e-11)
