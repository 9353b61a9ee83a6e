"""Fits that several tests share, because each new model takes seconds to compile."""

import json

import pytest

import zinflate as zi

COVARIATES = "~ male + age_z + black + smoker"


@pytest.fixture(scope="session")
def options():
    """The source study's model."""
    return {
        "subject": "subject",
        "time": "week",
        "family": "poisson",
        "zero": "inflated",
        "zero_formula": COVARIATES,
        "transition": COVARIATES,
        "change_point": 13,
    }


@pytest.fixture
def example():
    return zi.read("example:states")


@pytest.fixture(scope="session")
def reference(shared):
    return json.loads((shared / "reference/hmm.json").read_text())


@pytest.fixture(scope="session")
def bayes(options):
    return zi.hmm("count ~ 1", "example:states", **options)


@pytest.fixture(scope="session")
def ml(options):
    return zi.hmm("count ~ 1", "example:states", **options, method="ml")


@pytest.fixture(scope="session")
def plain(options):
    """Maximum likelihood without subject effects."""
    return zi.hmm("count ~ 1", "example:states", **options, subject_effects=False, method="ml")
