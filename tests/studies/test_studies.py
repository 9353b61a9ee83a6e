import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import zinflate as zi
from zinflate.engines.regression.truth import RegressionTruth
from zinflate.studies.designs import Design
from zinflate.studies.scenarios import scenarios
from zinflate.studies.truths import Truths

POISSON = {
    "formula": "y ~ treated",
    "family": "poisson",
    "parameters": {"mean": {"Intercept": 1.0, "treated": -0.2}},
}
PLAN = """
replicates = 1200
[design]
people = 60
[truth]
formula = "y ~ treated"
family = "poisson"
[truth.parameters.mean]
Intercept = 1.0
treated = -0.2
"""


def poisson_error(people):
    return np.sqrt(2 / people * (np.exp(-1) + np.exp(-0.8)))


def test_a_poisson_trial_has_its_closed_form_error_and_power():
    null = POISSON | {"parameters": {"mean": {"Intercept": 1.0, "treated": 0}}}
    study = zi.study({"null": null, "effect": POISSON}, design={"people": 200}, effect="treated", replicates=600)
    table = study.table.set_index(["true_model", "part", "term"])
    row, se = table.loc["effect", "mean", "treated"], poisson_error(200)
    want = {"bias": 0, "rmse": se, "coverage": 0.95, "power": stats.norm.cdf(0.2 / se - 1.96)}
    assert all(abs(row[name] - value) < 3.5 * row[f"{name}_mcse"] for name, value in want.items())
    assert np.isnan(row.type_1_error)
    assert table.loc["effect", "effect", "treated: 1 vs 0"].truth == pytest.approx(np.exp(0.8) - np.e)
    assert table.loc["null", "effect", "treated: 1 vs 0"].type_1_error == pytest.approx(0.05, abs=0.03)


def test_the_sample_size_matches_the_formula(tmp_path):
    found = zi.power(POISSON, term="mean:treated", replicates=300)
    want = (poisson_error(1) * (1.96 + 0.8416) / 0.2) ** 2
    assert found.limits[0] < want < found.limits[1] < 1.4 * want
    found.save(tmp_path / "power")
    zi.load(tmp_path / "power").report(tmp_path / "power.html")
    assert not zi.power(POISSON, term="mean:treated", design={"people": [10, 20]}, replicates=20).converged


def test_a_replicate_is_fitted_as_a_user_would_whatever_the_batch(weekly_fit, monkeypatch, x64):
    design = {"people": 30, "dropout": 0.3}
    study = zi.study(weekly_fit, design=design, replicates=6, seed=3)
    (scenario,) = scenarios(Truths(weekly_fit), design, None, None, 3)
    fit = zi.fit(weekly_fit.model.formula, scenario.replicates([4])[0], family="binomial", trials="days", zero="hurdle")
    np.testing.assert_allclose(
        study.estimates.query("replicate == 4").estimate[:6], fit.coefficients.estimate, rtol=1e-9
    )
    monkeypatch.setattr("zinflate.engines.regression.truth._BATCH_PER_CORE", 2)
    pd.testing.assert_frame_equal(zi.study(weekly_fit, design=design, replicates=6, seed=3).estimates, study.estimates)


def test_stated_sds_and_correlations_are_the_ones_simulated(weekly_fit):
    stated = {"sd": {"zero:Intercept": 0.5}, "corr": {"mean:Intercept, zero:Intercept": 0.6}}
    study = zi.study({"fit": weekly_fit, "parameters": stated}, design={"people": 250}, replicates=20)
    assert list(study.table.truth[7:]) == pytest.approx([0.5, 0.6])
    assert (study.table.bias.abs() < 4 * study.table.bias_mcse).all()


def test_designs_allocate_and_drop_out_as_stated():
    design = Design(people=4000, weeks=9, allocation=0.25, dropout=0.4, covariates={"male": "bernoulli(0.7)"})
    people = design.rows(None, np.random.default_rng(0)).groupby("id").agg("max")
    assert people.treated.mean() == 0.25
    assert [(people.week < 9).mean(), people.male.mean()] == pytest.approx([0.4, 0.7], abs=0.025)


def test_failures_are_counted_and_selection_sums_to_one(tmp_path):
    candidates = {
        "poisson": {},
        "negbin": {"family": "negbin"},
        "bounded": {"family": "binomial", "trials": 2},
    }
    study = zi.study(POISSON, design={"people": [40, 80]}, candidates=candidates, replicates=20)
    models = study.models.query("people == 40").set_index("model")
    assert (list(models.failed), models.selected.sum(), study.converged) == ([0, 0, 1], 1, False)
    assert "trials" in models.usual_failure["bounded"]
    assert list(study.table.query("model == 'bounded'").failed) == [1, 1]
    json.dumps(study.to_dict(), allow_nan=False)
    study.report(tmp_path / "study.html")


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def undisturbed():
    return zi.study(POISSON, design={"people": 60}, replicates=1200).to_dict()["table"]


def test_a_killed_study_resumes_and_a_changed_one_is_refused(cli, undisturbed, tmp_path):
    (tmp_path / "plan.toml").write_text(PLAN)
    with subprocess.Popen(
        [sys.executable, "-m", "zinflate", "study", tmp_path / "plan.toml"], stdout=subprocess.DEVNULL
    ) as running:
        wait_for(lambda: any(tmp_path.glob("plan-results/batch-*")))
        running.kill()
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("plan-results/batch-*")}
    assert len(kept) < 12
    assert json.loads(cli("study", tmp_path / "plan.toml", "--json").stdout)["table"] == undisturbed
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    (tmp_path / "plan.toml").write_text(PLAN.replace("-0.2", "-0.3"))
    refused = cli("study", tmp_path / "plan.toml")
    assert (refused.returncode, "other settings" in refused.stderr) == (2, True)


def test_a_dask_cluster_survives_a_killed_worker(undisturbed, tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "plan.toml").write_text(PLAN)
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        victim = next(iter(cluster.workers.values())).pid
        command = [
            sys.executable,
            "-m",
            "zinflate",
            "study",
            tmp_path / "plan.toml",
            "--json",
            "--scheduler",
            cluster.scheduler_address,
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
            wait_for(lambda: any(tmp_path.glob("plan-results/batch-*")))
            os.kill(victim, signal.SIGKILL)
            assert running.poll() is None
            assert json.loads(running.communicate(timeout=200)[0])["table"] == undisturbed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"truth": POISSON | {"parameters": {"mean": {"Intercept": 1}}}},
            "needs parameters for mean: treated",
        ),
        ({"truth": POISSON | {"parameters": {"mean": {"treatd": 1}}}}, "Did you mean 'treated'"),
        ({"truth": POISSON | {"famly": "poisson"}}, "Did you mean 'family'"),
        ({"design": {"peple": 10}}, "Did you mean 'people'"),
        ({"design": {}}, "needs people"),
        ({"design": {"people": 10, "dropout": 20}}, "share"),
        ({"design": {"people": 10, "covariates": {"x": "__import__('os')"}}}, "Cannot read the law"),
        ({"candidates": {"other": {"formula": "y ~ age"}}}, "no column 'age'"),
        ({"effect": "post"}, "no covariate 'post'"),
    ],
)
def test_bad_studies_are_refused_before_any_fit(changes, message, monkeypatch):
    monkeypatch.delattr(RegressionTruth, "_trial")
    with pytest.raises(zi.InputError, match=message):
        zi.study(**{"truth": POISSON, "design": {"people": 20}, **changes})


def test_a_term_without_its_part_is_refused(totals_fit):
    with pytest.raises(zi.InputError, match='such as "mean:age"'):
        zi.power(totals_fit, term="age")
