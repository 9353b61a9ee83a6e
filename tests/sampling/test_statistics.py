import arviz_stats
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from zinflate.sampling import Posterior, dic, loo, waic
from zinflate.sampling.pareto import smooth


def test_diagnostics_agree_with_arviz():
    noise = np.random.default_rng(0).standard_t(3, (4, 1000, 3))
    values = signal.lfilter([1], [1, -0.7], noise, axis=1)
    values[0, :, 1] += 1
    values[1, :, 2] *= 2
    posterior = Posterior({"x": values}, "", "", 0, 1000)
    tree, table = posterior.to_datatree({"x": ["a", "b", "c"]}), posterior.table()
    np.testing.assert_allclose(table.rhat, arviz_stats.rhat(tree)["x"].sel(x_dim_0=["a", "b", "c"]), rtol=1e-6)
    np.testing.assert_allclose(table.ess, arviz_stats.ess(tree)["x"], rtol=0.02)


@pytest.fixture(scope="module")
def normal_mean():
    """Outcomes of unit variance, and their log-likelihood under a flat prior's posterior of the mean."""
    random = np.random.default_rng(1)
    y = np.append(random.normal(size=29), 4.0)
    means = random.normal(y.mean(), len(y) ** -0.5, 8000)
    return y, means, stats.norm.logpdf(y, means[:, None])


def test_loo_matches_the_closed_form_and_arviz(normal_mean):
    y, means, log_likelihood = normal_mean
    others = len(y) - 1
    result = loo(log_likelihood)
    exact = stats.norm.logpdf(y, (y.sum() - y) / others, np.sqrt(1 + 1 / others))
    np.testing.assert_allclose(result.pointwise, exact, atol=0.03)
    tree = Posterior({"mean": means[None]}, "", "", 0, 0).to_datatree(log_likelihood=log_likelihood)
    peer = arviz_stats.loo(tree, pointwise=True, reff=1.0)
    np.testing.assert_allclose(result.pointwise, peer.elpd_i, atol=1e-8)
    np.testing.assert_allclose(result.pareto_k, peer.pareto_k, atol=1e-8)
    # ArviZ's own standard error divides by n or by n - 1, depending on its version.
    assert result.se == pytest.approx(len(y) * stats.sem(peer.elpd_i.values)) and result.unreliable == 0


def test_waic_and_dic_match_closed_forms(normal_mean):
    y, _, log_likelihood = normal_mean
    count, residual = len(y), y - y.mean()
    penalty = residual**2 / count + 0.5 / count**2
    exact = stats.norm.logpdf(residual, scale=np.sqrt(1 + 1 / count)) - penalty
    assert waic(log_likelihood).elpd == pytest.approx(exact.sum(), abs=0.1)
    at_mean = stats.norm.logpdf(residual)
    for result in (dic(log_likelihood, at_mean), dic(log_likelihood)):
        assert result.effective_parameters == pytest.approx(1, abs=0.15)
        assert result.deviance == pytest.approx(2 - 2 * at_mean.sum(), abs=0.2)


@pytest.mark.filterwarnings("error")
@given(st.integers(1, 400), st.integers(1, 60), st.sampled_from([0.0, 1e-9, 1.0, 30.0, 1e4]))
def test_smoothed_weights_sum_to_one_with_ties_and_extremes(distinct, repeats, spread):
    values = np.random.default_rng(distinct).normal(size=(2, distinct)) * spread
    log_weights, k = smooth(np.repeat(values, repeats, axis=1))
    np.testing.assert_allclose(np.exp(log_weights).sum(axis=1), 1)
    assert not np.isnan(k).any()
