"""In a linear model the one-step jackknife is exact, so refitting without each unit is the independent answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from zinflate.inference.covariance import Covariance
from zinflate.inference.likelihood_ratio import Scale
from zinflate.inference.student import critical_values
from zinflate.inference.units import Units, sum_by
from zinflate.inference.widening import widened


def linear(x, y, unit, errors="jackknife", repeats=None):
    """Least squares with a known variance of 1: the model's axes, and the covariance."""
    weights = np.ones(len(y)) if repeats is None else repeats[unit]
    axes = np.linalg.inv(np.linalg.cholesky(x.T * weights @ x)).T
    residuals = y - x @ axes @ axes.T @ (x.T * weights @ y)
    units = Units(sum_by(unit, x * residuals[:, None]), x, unit, repeats)
    return axes, Covariance.of(errors, axes, units.along(axes), "people")


def clustered(rng, units, size, longest=12, spread=2.0):
    unit = np.repeat(np.arange(units), rng.integers(1, longest + 1, units))
    x = rng.normal(size=(len(unit), size)) + rng.normal(size=(units, size))[unit]
    x[:, 0] = 1
    return x, rng.normal(size=len(unit)) + spread * rng.normal(size=units)[unit], unit


@given(seed=st.integers(0, 10**6), size=st.sampled_from([1, 3, 7, 26]), longest=st.sampled_from([1, 3, 40]))
def test_the_jackknife_equals_refits_without_each_unit(seed, size, longest):
    units = 30 + 4 * size
    x, y, unit = clustered(np.random.default_rng(seed), units, size, longest, 5.0)
    whole = np.linalg.lstsq(x, y)[0]
    moves = np.array([whole - np.linalg.lstsq(x[unit != i], y[unit != i])[0] for i in range(units)])
    se, df = linear(x, y, unit)[1].errors(np.eye(size))
    np.testing.assert_allclose(se**2, (moves**2).sum(0) * (1 - 1 / units), rtol=1e-6)
    shares = sum_by(unit, np.linalg.solve(x.T @ x, x.T).T ** 2)
    np.testing.assert_allclose(df, np.minimum(shares.sum(0) ** 2 / (shares**2).sum(0), units - 1), rtol=1e-6)


def test_the_sandwich_is_plain():
    x, y, unit = clustered(np.random.default_rng(0), 20, 3)
    moves = sum_by(unit, x * (y - x @ np.linalg.lstsq(x, y)[0])[:, None]) @ np.linalg.inv(x.T @ x)
    se, df = linear(x, y, unit, "sandwich")[1].errors(np.eye(3))
    np.testing.assert_allclose(se**2, (moves**2).sum(0))
    assert np.isinf(df).all()


def test_a_repeated_unit_counts_as_its_copies():
    rng = np.random.default_rng(1)
    (x, y, unit), repeats = clustered(rng, 40, 3, 1), rng.integers(1, 5, 40)
    copies = np.repeat(unit, repeats)
    short, long = linear(x, y, unit, repeats=repeats)[1], linear(x[copies], y[copies], np.arange(len(copies)))[1]
    np.testing.assert_allclose(short.errors(np.eye(3)), long.errors(np.eye(3)))


def test_listing_only_the_influential_units_changes_little():
    x, y, unit = clustered(np.random.default_rng(2), 4000, 3, 1)
    x[:, 2] = unit < 8
    axes, whole = linear(x, y, unit)
    scores = x * (y - x @ np.linalg.lstsq(x, y)[0])[:, None]
    units = Units(scores[:500], x[:500], unit[:500], None, 3500, scores[500:].T @ scores[500:])
    se, df = Covariance.of("jackknife", axes, units.along(axes), "rows").errors(np.eye(3))
    np.testing.assert_allclose(se, whole.errors(np.eye(3))[0], rtol=0.002)
    np.testing.assert_allclose(critical_values(df), critical_values(whole.errors(np.eye(3))[1]), rtol=0.002)


def test_units_that_cannot_check_the_model_never_narrow_it():
    x, y, unit = clustered(np.random.default_rng(3), 30, 3, spread=0.0)
    for units in (1, 2, 5):
        axes, covariance = linear(x, 0.1 * y, unit % units)
        assert (covariance.errors(np.eye(3))[0] >= np.linalg.norm(axes, axis=1) * (1 - 1e-9)).all()
    x[:, 2] = unit == 0
    axes, covariance = linear(x, y, unit)
    assert covariance.errors(np.eye(3))[0][2] > 0.9 * np.linalg.norm(axes[2])


@pytest.mark.parametrize(("spread", "low", "high"), [(0.0, 0.0, 0.04), (1.0, 0.95, 1.0)])
def test_extra_dependence_is_found_where_it_is(spread, low, high):
    rng = np.random.default_rng(4)
    found = [linear(*clustered(rng, 45, 4, spread=spread))[1].extra_dependence for _ in range(300)]
    assert low <= np.mean(found) <= high


@pytest.mark.parametrize("tested", [1, 3])
def test_the_rescaled_likelihood_ratio_has_its_size(tested):
    rng, rejected = np.random.default_rng(5), []
    for _ in range(1000):
        x, y, unit = clustered(rng, 40, 5)
        axes, covariance = linear(x, y, unit)
        statistic = np.linalg.lstsq(x[:, :-tested], y)[1][0] - np.linalg.lstsq(x, y)[1][0]
        rejected.append(Scale.of(np.eye(5)[-tested:], axes, covariance).p_value(statistic, tested) < 0.05)
    assert 0.025 < np.mean(rejected) < 0.07


def test_many_critical_values_are_those_of_t():
    df = np.append(np.geomspace(1, 1e4, 2000), np.inf)
    np.testing.assert_allclose(critical_values(df), stats.t.ppf(0.975, df), rtol=1e-5)


def test_draws_are_widened_and_never_narrowed():
    draws = np.random.default_rng(6).normal([1, 2], [1, 100], (4, 5000, 2))
    wide = widened(draws, Covariance.modelled(np.diag([3.0, 50.0])))
    np.testing.assert_allclose(wide.std((0, 1)), [3, draws[..., 1].std()], rtol=1e-3)
    np.testing.assert_allclose(wide.mean((0, 1)), draws.mean((0, 1)))
