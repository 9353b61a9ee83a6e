"""`study` and `power` on every engine and every kind of truth."""

import json

import numpy as np
import pandas as pd
import pytest

import zinflate as zi
from zinflate.runtime import float64
from zinflate.studies.scenarios import scenarios
from zinflate.studies.truths import Truths

DESIGN = {"people": 60, "weeks": 16}
CHAIN = {"p_init": 0.5, "trans_intercept": -2.0, "persistence": 4.0, "mu_low": -0.5, "mu_log_gap": 0.7}
MODELS = {
    "regression": {"formula": "y ~ treated + (1 | id)", "family": "poisson"},
    "hmm": {
        "formula": "y ~ 1",
        "transition": "~ treated",
        "family": "poisson",
        "subject_effects": False,
        "method": "ml",
    },
}
PARAMETERS = {
    "regression": {"mean": {"Intercept": 1, "treated": -0.3}, "sd": {"mean:Intercept": 0.6}},
    "hmm": CHAIN | {"trans_coef[treated]": -0.3},
}
# The tested term, and parameters that make it -1.
TERMS = {"regression": ("mean", "treated"), "hmm": ("parameter", "trans_coef[treated]")}
CHANGES = {"regression": {"mean": {"treated": -1}}, "hmm": {"trans_coef[treated]": -1}}


def stated(engine):
    return {"engine": engine, **MODELS[engine], "parameters": PARAMETERS[engine]}


@float64
def trial(truth, design, **options):
    return scenarios(Truths(truth, **options), design, None, None, 0)[0].replicates([0])[0]


@pytest.fixture(scope="module", params=list(MODELS))
def pilot(request):
    """An engine, and its fit to a trial with a tenth of the outcomes missing."""
    engine = request.param
    rows = trial(stated(engine), DESIGN)
    rows["y"] = rows.y.mask(rows.index % 10 == 3)
    verb, roles = (zi.hmm, {"subject": "id", "time": "week"}) if engine == "hmm" else (zi.fit, {})
    return engine, verb(data=rows, **MODELS[engine], **roles)


@pytest.mark.parametrize("kind", ["stated", "fit", "saved", "changed", "own outcomes", "own outcomes changed"])
def test_every_truth_gives_a_study_and_a_power_curve(pilot, kind, tmp_path):
    (engine, fit), options = pilot, {"dependence": "pilot" if "own" in kind else "model", "replicates": 4}
    (part, term), design = TERMS[engine], {"dropout": 0.1}
    truth, want = {"fit": fit}, (fit.parameters if engine == "hmm" else fit.parameters.set_index("term")).estimate[term]
    if kind == "stated":
        truth, want, design = stated(engine), -0.3, design | {"weeks": 16}
    elif kind == "saved":
        fit.save(tmp_path / "pilot", include_data=True)
        truth = {"fit": tmp_path / "pilot"}
    elif "changed" in kind:
        truth, want, design = truth | {"parameters": CHANGES[engine]}, -1, design | {"treatment": "treated"}
    found = zi.power(truth, term=f"{part}:{term}", design=design | {"people": [50, 60]}, **options)
    table = found.study.table[found.study.table.term == term]
    assert list(table.truth) == pytest.approx([want, want]) and not table.failed.any()
    assert (table.bias.abs() < 2 * table.mean_se).all() and list(found.table.power) == list(table.power)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["dependence"] == options["dependence"]
    found.save(tmp_path / "power")
    assert zi.load(tmp_path / "power").summary() == found.summary()


def test_a_trial_has_its_pilot_s_gaps_and_a_replicate_its_single_fit_s_intervals(pilot):
    data = trial(pilot[1], {}, dependence="model")
    assert data.y.count() == 864
    found = zi.study(pilot[1], dependence="model", replicates=2).estimates.query(
        "replicate == 0 and part != 'recovery'"
    )
    numbers = ["estimate", "se", "lower", "upper"]
    np.testing.assert_allclose(found[numbers], pilot[1].refit(data).parameters[numbers], rtol=1e-6)


def test_a_fit_without_its_rows_is_no_pilot(pilot, tmp_path):
    pilot[1].save(tmp_path / "bare")
    with pytest.raises(zi.InputError, match="include_data"):
        zi.study({"fit": tmp_path / "bare"})


def test_a_candidate_may_read_a_column_that_the_truth_does_not():
    truth = stated("hmm") | {"transition": "~ 1", "parameters": CHAIN}
    study = zi.study(truth, design=DESIGN, candidates={"arm": {"transition": "~ treated"}}, replicates=2)
    assert tuple(study.table.set_index("term").loc["trans_coef[treated]", ["truth", "failed"]]) == (0, 0)


BAGEL = {"engine": "bagel", "items": ["pain"], "drugs": ["treated"], "covariates": ["post"], "modifiers": []}
BAGEL["parameters"] = {"covariate_effects": [[[0.5, 0]]], "drug_effects": [[[[-2]]]], "time_trends": [[[0]]]}
BAGEL["parameters"] |= {"correlation": [[1]], "thresholds": [0]}


@pytest.mark.parametrize("verb", [zi.study, zi.power])
@pytest.mark.parametrize("truth", [stated("regression"), stated("hmm"), BAGEL], ids=lambda truth: truth["engine"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"design": pd.DataFrame({"people": [60]})}, "design must map.*DataFrame"),
        ({"design": [60]}, "design must map.*list"),
        ({"design": DESIGN | {"people": {"a": 1}}}, "people must be a whole number"),
        ({"design": DESIGN | {"people": [60, 1]}}, "people must be a whole number"),
        ({"design": DESIGN | {"sites": 4}}, "'site', which no model"),
        ({"design": DESIGN | {"days": 14}}, "'days', which no model"),
        ({"design": DESIGN | {"change_week": 17}}, "weeks run from 1 to 16"),
        ({"design": DESIGN | {"allocation": 0}}, "one arm"),
        ({"design": DESIGN | {"covariates": {"week": "normal(0, 1)"}}}, "already makes"),
        ({"candidates": {"other": {"cluster": "ward"}}}, "'ward'|not 'cluster'"),
        ({"candidates": {"other": {"zero_formula": "~ treated"}}}, "zero_formula"),
        ({"dependence": "pilot"}, "no pilot"),
        ({"subject": "id"}, "no pilot"),
        ({"checkpoint": 3}, "name of a folder"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_simulated(verb, truth, changes, message, monkeypatch):
    monkeypatch.delattr("zinflate.studies.scenarios.Scenario.replicates")
    question = {"term": "mean:treated"} if verb is zi.power else {}
    with pytest.raises(zi.InputError, match=message):
        verb(truth, **{"design": DESIGN, **question, **changes})


@pytest.mark.parametrize("engine", list(MODELS))
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"term": {"mean": "treated"}}, "term must be one coefficient"),
        ({"term": ["mean:treated"]}, "term must be one coefficient"),
        ({"term": "mean:treatd"}, "no test of 'mean:treatd'"),
        ({"effect": {"name": "treated"}}, "effect must be the name"),
        ({"effect": "treated", "replicate": 10}, "Did you mean 'replicates'"),
        ({"term": "mean:treated", "design": DESIGN | {"dropout": [0, 0.1]}}, "no list in design but people"),
    ],
)
def test_bad_questions_are_refused_before_anything_is_simulated(engine, changes, message, monkeypatch):
    monkeypatch.delattr("zinflate.studies.scenarios.Scenario.replicates")
    with pytest.raises(zi.InputError, match=message):
        zi.power(stated(engine), **{"design": DESIGN, **changes})


@pytest.mark.parametrize(
    "truth",
    [
        stated("regression") | {"formula": "y ~ post", "parameters": {"mean": {"Intercept": 1, "post": 0.5}}},
        BAGEL,
    ],
    ids=lambda truth: truth["engine"],
)
def test_a_design_that_cannot_determine_the_truth_is_refused(truth):
    with pytest.raises(zi.InputError, match="cannot determine 'post'"):
        zi.study(truth, design={"people": 50})
