import json

import numpy as np
import pandas as pd
import pytest

import zinflate as zi
from zinflate.engines.bagel import agreement, partition, sampler
from zinflate.engines.bagel.simulation import StatedModel
from zinflate.sampling import Settings, run_chains
from zinflate_kernels.bagel import step
from zinflate_kernels.sampling.blocks import run_blocks

SHORT = {"chains": 2, "warmup": 50, "draws": 50}


def test_exact_moves_merge_a_cluster_that_was_cut_in_half(symptoms_fit):
    """Labels alone drain such a cluster one person at a time; a merge moves dozens at once."""
    fit = symptoms_fit
    data = sampler.arrays(fit.layout, fit.visits, fit.priors, True)
    labels = np.pad(fit.point_partition, (0, len(data.present) - len(fit.point_partition)))
    labels[::2] += 2
    coefficients = fit.snapshots.coefficients[0, fit.snapshots.matched[0, [0, 1] * 4]].swapaxes(0, 1).astype(float)
    fitted = {"coefficients": coefficients, "edges": fit.layout.blocks(coefficients).any(axis=-1)}
    start = step.start(data, 8, 2)._replace(labels=labels, log_gaps=np.log([1.5, 1.5]), **fitted)
    inputs, settings = (
        (data, step.Schedule(np.array(0), np.ones(3, int))),
        Settings(warmup=0, draws=50, block=25),
    )
    chains = run_chains(step.step, [start] * 4, inputs, settings, sampler="", watch=["log_gaps"]).draws["labels"]
    sizes = np.array([partition.sizes(chain[:, :120], 8) for chain in chains])
    assert np.sum((sizes[:, :-1] >= 15) & (sizes[:, 1:] == 0)) >= 3
    assert all(partition.adjusted_rand(chain[-1, :120], fit.point_partition) > 0.9 for chain in chains)


def test_clusters_that_are_crossed_on_a_trait_are_uncrossed(symptoms_fit):
    fit = symptoms_fit
    data = sampler.arrays(fit.layout, fit.visits, fit.priors, True)
    smoker = fit.rows.groupby("id").smoker.first().to_numpy()
    crossed = np.pad(fit.point_partition ^ smoker, (0, len(data.present) - len(smoker)))
    start, settings = step.start(data, 8, 2)._replace(labels=crossed), Settings(warmup=0, draws=75, block=25)
    for periods, uncrossed in [([1000, 1000, 1000], False), ([1, 1, 5], True)]:
        inputs = data, step.Schedule(np.array(0), np.array(periods))
        labels = run_chains(step.step, [start], inputs, settings, sampler="", watch=["log_gaps"]).draws["labels"]
        assert (partition.adjusted_rand(labels[0, -1, :120], fit.point_partition) > 0.9) == uncrossed


def test_full_slots_are_enlarged(symptoms, model, symptoms_fit, monkeypatch):
    monkeypatch.setattr(sampler, "FIRST_SLOTS", 1)
    fit = zi.bagel(symptoms, **model, **SHORT | {"warmup": 75}, max_clusters=8)
    assert partition.adjusted_rand(fit.clusters, symptoms_fit.clusters) > 0.95


def test_waic_prefers_bagel_to_its_ablations_which_are_too_short_to_converge(symptoms_fit):
    dense, single = symptoms_fit.refit(sparse=False, **SHORT), symptoms_fit.refit(max_clusters=1, **SHORT)
    assert symptoms_fit.waic < dense.waic < single.waic
    assert (dense.edges.probability == 1).all() and single.cluster_count.to_dict() == {1: 1.0}
    assert not dense.converged and "Not converged" in dense.summary() and not dense.to_dict()["converged"]


def test_one_cluster_without_edges_is_found_as_that(symptoms, model):
    none = np.zeros((1, 5, 3, 1)), np.zeros((1, 5, 3))
    truth = StatedModel(model["items"], model["drugs"], ["smoker"], [], [[[1, 1]] * 3], *none, np.eye(3), (0, 1.5, 3))
    fit = zi.bagel(truth.simulate(symptoms), **model, **SHORT | {"draws": 100})
    assert list(fit.sizes) == [120] and not fit.edges.selected.any()
    assert "No edge" in fit.summary()


def test_a_checkpoint_resumes_to_the_same_fit(symptoms, model, tmp_path):
    options = {**model, "chains": 1, "warmup": 25}
    zi.bagel(symptoms, **options, max_draws=25, checkpoint=tmp_path / "run")
    resumed = zi.bagel(symptoms, **options, max_draws=50, checkpoint=tmp_path / "run")
    assert resumed.to_dict() == zi.bagel(symptoms, **options, max_draws=50).to_dict()


def test_chains_can_be_batched_for_an_accelerator(symptoms_fit, x64):
    data = sampler.arrays(symptoms_fit.layout, symptoms_fit.visits, symptoms_fit.priors, True)
    start, schedule = step.start(data, 8, 2), step.Schedule(np.array(0), np.ones(3, int))
    chains = run_blocks.eval_shape(step.step, 5, 0, 0, [start] * 3, (data, schedule))
    assert [draws["labels"].shape for _, draws in chains] == [(5, 128)] * 3


def agreeing_draws():
    random = np.random.default_rng(0)
    return {
        "labels": np.tile(np.arange(40) // 25, (4, 100, 1)),
        "clusters": np.full((4, 100), 2),
        "edges": random.random((4, 100, 2, 3, 5)) < 0.5,
        "covariate_effects": random.normal(size=(4, 100, 2, 3, 3)),
    }


@pytest.mark.parametrize(
    ("name", "where", "value", "message"),
    [
        ("clusters", np.s_[0], 3, "number of clusters"),
        ("labels", np.s_[0, :, :10], 1, "who is in which cluster"),
        ("edges", np.s_[:2, :, 1, 2, 3], True, "efv to mood in cluster 2"),
        ("covariate_effects", np.s_[0, :, 0, 1, 2], 5.0, "smoker for appetite in cluster 1"),
    ],
)
def test_chains_that_disagree_are_named(symptoms_fit, name, where, value, message):
    draws = agreeing_draws()
    assert agreement.disagreement(symptoms_fit.layout, 40, draws) == ""
    if name == "edges":
        draws[name][:, *where[1:]] = False
    draws[name][where] = value
    assert message in agreement.disagreement(symptoms_fit.layout, 40, draws)


def test_continuous_outcomes_match_least_squares_in_their_own_units(symptoms):
    effects = [[[[2.0], [0.0]]]], [[[0.5, 0.0]]]
    truth = StatedModel(["a", "b"], ["efv"], ["age"], [], [[[1, 0.1], [0, -0.1]]], *effects, [[1, 0.6], [0.6, 1]])
    data = truth.simulate(symptoms).assign(a=lambda frame: 1000 + 50 * frame.a, trend=symptoms.efv * symptoms.years)
    fit = zi.bagel(data, **truth.arguments, time_effect="linear", max_clusters=1, sparse=False)
    assert fit.converged
    design = np.column_stack([np.ones(len(data)), data[["age", "efv", "trend"]]])
    exact = np.linalg.lstsq(design, data[["a", "b"]])[0]
    residuals = data[["a", "b"]].to_numpy() - design @ exact
    covariance = np.cov(residuals.T)
    errors = np.sqrt(np.outer(np.diag(np.linalg.inv(design.T @ design)), np.diag(covariance)))
    found = pd.concat([fit.covariate_effects, fit.modifier_effects]).query("item == 'a'")
    np.testing.assert_array_less(np.abs(found.estimate - exact[:, 0]), 0.25 * errors[:, 0])
    np.testing.assert_allclose(found.se, errors[:, 0], rtol=0.1)
    np.testing.assert_allclose(fit.predict().estimate[::2], design @ exact[:, 0], atol=2)
    np.testing.assert_allclose(fit.parameters.estimate[:2], np.sqrt(np.diag(covariance) / 2), rtol=0.01)
    deviance = len(data) * np.linalg.slogdet(2 * np.pi * np.e * covariance)[1]
    assert fit.waic == pytest.approx(deviance + 2 * 11, abs=5)
    assert fit.check().query("statistic == 'mean'").p.between(0.2, 0.8).all()


def test_one_item_and_one_cluster_is_the_ordinal_probit_of_r(shared):
    peer = json.loads((shared / "reference" / "ordinal.json").read_text())["fits"]["next_opioid_probit"]
    drugs, covariates, modifiers = (
        ["study_drug"],
        "~ heroin + opioid + ctn51 + age10 + male + years",
        "~ years + male",
    )
    data = pd.read_csv(shared / "data" / "ordinal_real.csv.gz").assign(age10=lambda frame: (frame.age - 35) / 10)
    terms = {"drugs": drugs, "covariates": covariates, "modifiers": modifiers, "time_effect": "none"}
    fit = zi.bagel(
        data,
        subject="id",
        time="years",
        items=[peer["response"]],
        **terms,
        max_clusters=1,
        sparse=False,
        chains=2,
        warmup=50,
        draws=200,
    )
    effects = fit.modifier_effects
    effects["term"] = (effects.drug + ":" + effects.term).str.removesuffix(":Intercept")
    found = pd.concat([fit.covariate_effects, effects]).set_index("term")[["estimate", "se"]] / np.sqrt(2)
    exact = pd.Series(peer["coef"] | {"Intercept": -peer["thresholds"][0]})
    errors = pd.Series(peer["coef_se"] | {"Intercept": peer["thresholds_se"][0]})
    assert set(found.index) == set(exact.index)
    found = found.loc[exact.index]
    assert ((found.estimate - exact).abs() < 0.3 * errors).all()
    assert ((found.se / errors - 1).abs() < 0.2).all()
    cuts = fit.parameters.head(2)
    assert ((cuts.estimate - np.sqrt(2) * np.diff(peer["thresholds"]).cumsum()).abs() < 0.3 * cuts.se).all()
    assert fit.waic == pytest.approx(-2 * peer["loglik"] + 2 * (len(exact) + 2), abs=5)
