"""Every stored fit of R and of brute force, and every hard case under default settings."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zinflate as zi

SHARED = Path(__file__).resolve().parents[3] / "shared"
ARGUMENTS = ("family", "zero", "zero_formula", "dispersion_formula", "trials")
# loglik; coefficients in SEs; SEs; SDs; correlations; marginal values.
TOLERANCES = {
    None: (0.001, 0.01, 0.01, None, None, 0.001),
    "laplace": (0.005, 0.02, 0.02, 0.005, 0.005, 0.005),
    "quadrature": (0.02, 0.03, 0.02, 0.01, 0.01, 0.01),
}


def cases(path):
    found = json.loads((SHARED / path).read_text()) if (SHARED / path).exists() else []
    return pytest.mark.parametrize("case", found, ids=[case["name"] for case in found])


@cases("reference/regression.json")
def test_reference_fit(case):
    data = pd.read_csv(SHARED / "data" / case["data"])
    data = data.query(case["query"]) if case["query"] else data
    integration = "laplace" if case["integration"] == "laplace" else "auto"
    options = {name: case[name] for name in ARGUMENTS} | {"penalty": "none" if case["unbounded"] else "auto"}
    got = zi.fit(case["formula"], data, integration=integration, errors="model", **options).to_dict()
    loglik, coef, se, sd, corr, marginal = TOLERANCES[case["integration"]]
    assert got["converged"]
    assert (got["n_obs"], got["n_params"]) == (case["n_obs"], case["n_params"])
    assert got["loglik"] == pytest.approx(case["loglik"], abs=loglik)
    assert ("separation" in got["flags"]) == bool(case["unbounded"])
    for part, want in case["parts"].items():
        assert set(got["parts"][part]["coef"]) == set(want["coef"])
        for term, value in want["coef"].items():
            if f"{part}:{term}" in case["unbounded"]:
                assert got["parts"][part]["se"][term] is None
                continue
            assert got["parts"][part]["coef"][term] == pytest.approx(value, abs=coef * want["se"][term])
            for kind in {"se", "robust_se"} & set(want):
                assert got["parts"][part][kind][term] == pytest.approx(want[kind][term], rel=se), (kind, term)
    blocks = {(block["group"], *block["terms"]): block for block in got["random"]}
    assert len(blocks) == len(case["random"])
    for want in case["random"]:
        block = blocks[want["group"], *want["terms"]]
        np.testing.assert_allclose(block["sd"], want["sd"], rtol=sd)
        np.testing.assert_allclose(block["corr"], want["corr"], atol=corr)
    for name, value in (case["random_se"] or {}).items():
        assert got["random_se"][name] == (value and pytest.approx(value, rel=se))
    if case["marginal"]:
        assert got["marginal"] == pytest.approx(case["marginal"], rel=marginal)


@cases("hard/cases.json")
def test_hard_case(case):
    expect = case["expect"]

    def fit():
        return zi.fit(case["formula"], SHARED / "hard" / case["data"], **{name: case[name] for name in ARGUMENTS})

    if expect["outcome"] == "error":
        with pytest.raises(zi.InputError) as error:
            fit()
        assert all(word.lower() in str(error.value).lower() for word in expect["mentions"])
        return
    found = fit()
    assert found.converged
    assert found.loglik == pytest.approx(expect["loglik"], abs=expect["tolerance"])
    assert sorted(found.flags) == expect["flags"]
    unbounded = {"boundary_zero", "boundary_dispersion", "separation"} & set(found.flags)
    assert found.coefficients.se.isna().any() == bool(unbounded)
    assert "nan" not in found.summary()
