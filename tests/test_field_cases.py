"""Inputs on which users of similar software got wrong answers."""

import json

import numpy as np
import pytest

import zinflate as zi


@pytest.fixture
def case(shared):
    """A case's call, which takes changed arguments, and what it expects."""
    folder = shared / "hard/field"

    def named(name):
        (found,) = (entry for entry in json.loads((folder / "cases.json").read_text()) if entry["name"] == name)
        function = getattr(zi, found["call"])
        return lambda **changes: function(data=folder / found["data"], **found["kwargs"] | changes), found["expect"]

    return named


def test_the_clustered_sandwich_is_that_of_r(case):
    call, expect = case("cluster_robust")
    table = call(cluster="clinic").coefficients
    found = dict(zip(table.part + ":" + table.term, table.robust_se, strict=True))
    assert found == pytest.approx(expect["robust_se"], abs=expect["tolerance"])


def test_one_series_gets_its_states_means_with_tight_intervals(case):
    call, expect = case("hmm_single_series")
    means = call().to_dict()["state_means"]
    for state, own in zip(("low", "high"), means, strict=True):
        found = {key: own[key] for key in ("estimate", "lower", "upper")}
        assert found == pytest.approx(expect[f"{state}_mean"], abs=expect["tolerance"])


def test_the_units_of_an_exposure_change_no_state(case):
    call, expect = case("hmm_exposure_units")
    fit, rescaled = call(), call(formula=expect["same_state_means_with_formula"])
    assert fit.parameters.estimate["mu_low"] == pytest.approx(expect["mu_low"], abs=expect["tolerance"])
    np.testing.assert_allclose(
        fit.overview.state_means.estimate, rescaled.overview.state_means.estimate, rtol=expect["relative_tolerance"]
    )
