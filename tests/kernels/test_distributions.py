import itertools
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special as scipy_special
from scipy import stats

from zinflate_kernels import special
from zinflate_kernels.distributions import ZEROS, Distribution
from zinflate_kernels.families import FAMILIES

PLAIN = [Distribution(family, zero) for family, zero in itertools.product(FAMILIES, ZEROS)]
ALL = PLAIN + [Distribution(d.family, d.zero, True) for d in PLAIN if d.bounded and d.zero != "none"]
every = partial(pytest.mark.parametrize, "distribution", ids=lambda d: f"{d.family}-{d.zero}-{d.ceiling}")


def scipy_pmf(distribution, y, n, eta):
    """The same distribution from SciPy's densities, for moderate parameters."""
    mu, p, phi = np.exp(eta["mean"]), scipy_special.expit(eta["mean"]), np.exp(eta["dispersion"])
    count = {
        "poisson": lambda: stats.poisson.pmf(y, mu),
        "negbin": lambda: stats.nbinom.pmf(y, phi, phi / (phi + mu)),
        "negbin1": lambda: stats.nbinom.pmf(y, mu / phi, 1 / (1 + phi)),
        "binomial": lambda: stats.binom.pmf(y, n, p),
        "betabinomial": lambda: stats.betabinom.pmf(y, n, p * phi, (1 - p) * phi),
    }[distribution.family]()
    ends = {"zero": y == 0, "ceiling": y == n}
    if distribution.zero == "hurdle":
        count = count * ~np.any([ends[part] for part in distribution.class_parts], axis=0)
        count = count / (count.sum() or 1)
    total = count + sum(np.exp(eta[part]) * ends[part] for part in distribution.class_parts)
    return total / total.sum()


@every(PLAIN)
def test_values_and_derivatives_meet_the_reference(shared, distribution):
    rows = pd.read_csv(shared / "reference/logpmf.csv.gz")
    rows = rows[(rows.family == distribution.family) & (rows.zero == distribution.zero)]
    columns = {"mean": "eta", "zero": "eta_zero", "dispersion": "eta_disp"}
    eta = {part: rows[columns[part]].to_numpy() for part in distribution.parts}
    logpmf = jax.value_and_grad(distribution.logpmf, argnums=2)
    value, slopes = jax.jit(jax.vmap(logpmf))(rows.y.to_numpy(float), rows.trials.fillna(1).to_numpy(), eta)
    for column, got in {"logpmf": value, **{f"d_{columns[part]}": slopes[part] for part in eta}}.items():
        want = rows[column].to_numpy()
        assert np.max(np.abs(got - want) / np.maximum(1, np.abs(want))) < 1e-9, column


@partial(jax.jit, static_argnums=0)
def pmf_and_moments(distribution, y, n, eta):
    return jax.numpy.exp(distribution.logpmf(y, n, eta)), distribution.moments(n, eta)


@every(ALL)
@given(values=st.tuples(*[st.floats(-1.5, 1.5)] * 4), n=st.integers(1, 30))
def test_probabilities_and_moments_match_scipy(distribution, values, n):
    eta = dict(zip(("mean", "zero", "ceiling", "dispersion"), values, strict=True))
    y = np.arange(1500.0)
    support = y <= (n if distribution.bounded else np.inf)
    want = scipy_pmf(distribution, y[support], n, eta)
    pmf, moments = pmf_and_moments(distribution, y, float(n), eta)
    np.testing.assert_allclose(np.asarray(pmf)[support], want, rtol=1e-9, atol=1e-14)
    mean = want @ y[support]
    np.testing.assert_allclose(moments, [mean, want @ (y[support] - mean) ** 2], rtol=1e-9)


@pytest.mark.parametrize("sampler", ["sample", "invert"])
@every([d for d in ALL if d.zero == "hurdle" or (d.zero == "inflated" and not d.ceiling)])
def test_draws_follow_the_probabilities(distribution, sampler):
    locations, draws = np.array([-6.0, -0.5, 1.4]), 20_000
    eta = {"mean": np.repeat(locations, draws), "zero": -0.7, "ceiling": -1.0, "dispersion": 0.4}
    trials, full = np.full(3 * draws, 9.0), {part: np.broadcast_to(value, 3 * draws) for part, value in eta.items()}
    chance = jax.random.key(1) if sampler == "sample" else np.random.default_rng(1).random((2, 3 * draws))
    sample = jax.jit(getattr(distribution, sampler))(chance, trials, full).reshape(3, draws)
    y = np.arange(10 if distribution.bounded else 400)
    for location, drawn in zip(locations, np.asarray(sample, int), strict=True):
        expected = draws * scipy_pmf(distribution, y, 9, eta | {"mean": location})
        observed = np.bincount(drawn, minlength=len(y))
        assert stats.poisson.cdf(observed, expected).min() > 1e-5
        assert stats.poisson.sf(observed - 1, expected).min() > 1e-5


@pytest.mark.parametrize("rate", [1500.0, 1e9])
def test_poisson_draws_are_right_at_large_rates(rate):
    eta = {"mean": np.full(200_000, np.log(rate))}
    y = np.asarray(jax.jit(Distribution("poisson").sample)(jax.random.key(2), 1.0, eta))
    uniform = stats.poisson.cdf(y, rate) - np.random.default_rng(0).random(y.size) * stats.poisson.pmf(y, rate)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3


def test_logarithms_match_numpy_over_the_whole_range():
    x = np.r_[np.geomspace(1e-300, 1e300, 5001), np.linspace(0.5, 2, 5001), 0, np.inf, -1, np.nan]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(jax.jit(special.log)(x), np.log(x), rtol=1e-15)
        for signed in (x, -x):
            np.testing.assert_allclose(jax.jit(special.log1p)(signed), np.log1p(signed), rtol=1e-15)
