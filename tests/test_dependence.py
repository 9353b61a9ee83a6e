import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import zinflate as zi
from zinflate import dependence

WEEKLY = zi.read("example:weekly")


def row(table, start):
    (found,) = (entry for entry in table.itertuples() if entry.statistic.startswith(start))
    return found


def serial(fit, time=None):
    return row(fit.check(time=time), "serial")


def test_residuals_given_totals_make_the_chi_square_of_a_contingency_table():
    table = np.random.default_rng(0).poisson(9, (5, 4)).astype(float)
    mean, subject = np.tile(table.sum(axis=0), 5), np.arange(20) // 4
    residuals = dependence.residuals_given_totals(table.ravel(), mean, None, subject)
    want = stats.chi2_contingency(table)
    assert dependence.dispersion(residuals, 5 + 3) == pytest.approx(want.statistic / want.dof)


@given(st.lists(st.tuples(st.integers(0, 7), st.floats(0.01, 6.99)), min_size=1, max_size=9))
def test_binomial_residuals_treat_successes_and_failures_alike(rows):
    (y, mean), trials, subject = np.transpose(rows), np.full(len(rows), 7.0), np.arange(len(rows)) // 3
    np.testing.assert_allclose(
        dependence.residuals_given_totals(y, mean, trials, subject),
        -dependence.residuals_given_totals(7 - y, 7 - mean, trials, subject),
        atol=1e-6,
    )


@given(st.lists(st.integers(-20, 20), min_size=3, max_size=5))
def test_serial_correlation_averages_zero_over_all_orders(values):
    subject = np.zeros(len(values), int)
    found = [dependence.serial_correlation(np.array(each, float), subject) for each in itertools.permutations(values)]
    assert np.mean(found) == pytest.approx(0, abs=1e-12)


def test_serial_correlation_recovers_an_autoregression_whatever_the_subjects_levels():
    rng = np.random.default_rng(0)
    series = rng.normal(size=(400, 50))
    for time in range(1, 400):
        series[time] += 0.5 * series[time - 1]
    values = (series + 30 * rng.normal(size=50)).T.ravel()
    assert dependence.serial_correlation(values, np.arange(len(values)) // 400) == pytest.approx(0.5, abs=0.025)


@pytest.fixture(scope="module")
def right(weekly_fit):
    return dataclasses.replace(weekly_fit, data=weekly_fit.data.assign(use_days=weekly_fit.simulate(seed=99)[0]))


@pytest.fixture(scope="module")
def sticky(right):
    """Every second week repeats the one before."""
    counts = right.data.use_days.to_numpy()[::2].repeat(2)
    return dataclasses.replace(right, data=right.data.assign(use_days=np.minimum(counts, WEEKLY.days)))


def test_the_right_model_passes_and_repeated_weeks_fail(right, sticky):
    assert right.check().p.min() > 0.05
    found = serial(sticky)
    assert found.p == 0.01 and found.observed > found.upper


def test_a_shuffled_table_is_not_passed_and_is_tested_given_its_time(sticky):
    shuffled = dataclasses.replace(sticky, data=sticky.data.sample(frac=1, random_state=0))
    assert np.isnan(serial(shuffled).p) and "give time" in serial(shuffled).statistic
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(7 * WEEKLY.week, unit="D")
    for time in (WEEKLY.week, WEEKLY.week[shuffled.data.index].to_numpy(), dates):
        assert serial(shuffled, time).observed == pytest.approx(serial(sticky).observed)
    by_week = dataclasses.replace(sticky, data=sticky.data.loc[WEEKLY.sort_values(["week", "id"]).index])
    assert serial(by_week).observed == pytest.approx(serial(sticky).observed)


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("week", r"time=data\['week'\]"),
        ("age", "must vary within subjects"),
        ([1, 2], "720 rows"),
        (WEEKLY.week.mask(WEEKLY.index == 4), "'week' is missing in row 5"),
    ],
)
def test_a_time_that_cannot_order_the_rows_is_refused(weekly_fit, time, message):
    with pytest.raises(zi.InputError, match=message):
        serial(weekly_fit, time)


def test_clusters_are_the_subjects_of_a_model_without_random_effects():
    data = WEEKLY.assign(y=np.random.default_rng(0).poisson(3, 360).repeat(2), copies=2)
    found = serial(zi.fit("y ~ week", data.sample(frac=1, random_state=0), family="poisson", cluster="id"))
    assert (found.statistic, found.p) == ("serial correlation by week", 0.01)
    assert len(zi.fit("y ~ week", data, family="poisson").check()) == 2
    weighted = zi.fit("y ~ week", data, family="poisson", cluster="id", weights="copies")
    assert not weighted.check().statistic.str.contains("serial").any()


def test_overdispersion_under_a_wide_random_intercept_is_rejected(shared):
    fit = zi.fit("drinks ~ arm*post + (1|id)", shared / "hard/field/check_misses_overdispersion.csv", family="poisson")
    found = row(fit.check(), "dispersion")
    assert found.p == 0.01 and found.observed > found.upper
    # glmmTMB's Pearson ratio is 7.85, on degrees of freedom that do not count the subjects' effects.
    assert found.observed * (400 - fit.terms.groupings[0].count - 2) / (400 - 5) == pytest.approx(7.85, abs=0.3)
    assert fit.refit(family="negbin").check().p.min() > 0.05


def test_real_weeks_fail_the_serial_check_in_both_engines(shared, weekly_fit):
    data = zi.read(shared / "data/ctn_weekly.csv.gz").query("days > 0")
    data = data[data.id.isin(data.id.unique()[::56])].rename(columns={"any_opioid": "use_days"})
    assert serial(weekly_fit.refit(data)).p == 0.01
    options = {"subject": "id", "time": "week", "family": "binomial", "trials": "days", "subject_effects": False}
    check = zi.hmm("use_days ~ 1", data, **options, method="ml").check()
    assert check.serial_correlation > 0 and check.serial_p_value < 0.05 and not check.passed
