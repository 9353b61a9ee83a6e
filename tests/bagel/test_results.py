import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import zinflate as zi
from experiments.bagel_example import example, truth
from zinflate.engines.bagel.simulation import published_design
from zinflate.engines.bagel.truth import recovery, truth_of

TRUTH = truth()
CHOICES = [(2, ["tdf", "abc", "ftc"]), (1, ["efv", "dtg"])]


@pytest.fixture
def fit(symptoms_fit):
    return symptoms_fit


def true_chances(data):
    """The chance of each symptom (rows, items) under the parameters that made the example."""
    cluster, ones = data.true_cluster.to_numpy() - 1, np.ones(len(data))
    mean = np.einsum("nqs,sn->nq", TRUTH.covariate_effects[cluster], [ones, data.age, data.smoker])
    effects = np.concatenate([TRUTH.drug_effects, TRUTH.time_trends[..., None]], axis=3)[cluster]
    mean += np.einsum("ndqm,nd,mn->nq", effects, data[TRUTH.drugs], [ones, data.smoker, data.years])
    return ndtr(mean / np.sqrt(2))


def test_the_packaged_example_is_what_its_script_writes(symptoms):
    np.testing.assert_array_equal(symptoms.to_numpy(float), example().to_numpy(float, na_value=np.nan))


def test_a_default_fit_converges_on_the_truth(fit):
    found = recovery(
        fit,
        fit.data.join(example().true_cluster),
        TRUTH.edges,
    )
    assert fit.converged and not fit.flags
    assert found["adjusted Rand index"] > 0.95 and fit.cluster_count.idxmax() == 2
    assert (found["true positive rate"], found["false discovery rate"]) == (1, 0)
    shared = fit.parameters.head(5)
    assert (np.abs(shared.estimate - [1.5, 3, 0.3, 0.6, 0.4]) < 3.5 * shared.se).all()
    assert fit.draws["posterior"]["thresholds"].shape[::2] == (4, 2)


def test_effects_are_in_the_columns_own_units(fit):
    covariates, modifiers = fit.covariate_effects, fit.modifier_effects
    assert (np.abs(covariates.estimate - TRUTH.covariate_effects.ravel()) < 3.5 * covariates.se).all()
    exact = np.concatenate([TRUTH.drug_effects, TRUTH.time_trends[..., None]], axis=3).ravel()
    assert (np.abs(modifiers.estimate - exact) < 3.5 * modifiers.se + 1e-3).all()
    assert modifiers.se.max() < 0.4


def test_tables_by_cluster_match_the_rows(fit, symptoms):
    rows = symptoms.join(fit.clusters, on="id")
    first = rows[rows.years == 0].groupby("cluster")
    baseline = fit.baseline.set_index(["variable", "cluster"])
    for name in ["age", "smoker", "sleep"]:
        np.testing.assert_allclose(baseline.loc[name], first[name].agg(["mean", "std"]))
    np.testing.assert_allclose(fit.drug_use.share, rows.groupby("cluster")[TRUTH.drugs].mean().to_numpy().ravel())
    assert (fit.membership.idxmax(axis=1) == fit.clusters).mean() > 0.97
    same = fit.clusters.to_numpy()[:, None] == fit.clusters.to_numpy()
    assert np.abs(fit.coclustering().to_numpy() - same).mean() < 0.02


def test_selection_keeps_the_expected_share_of_false_edges(fit):
    chosen = fit.select_edges(0.2)
    assert len(chosen) == TRUTH.edges.sum() and (1 - chosen.probability).mean() <= 0.2
    with pytest.raises(zi.InputError, match="fdr"):
        fit.select_edges(5)


def test_predictions_follow_the_truth_in_the_rows_order(fit, symptoms):
    rows = symptoms.iloc[::-7].copy()
    exact = true_chances(rows)
    rows.loc[rows.index[0], "age"] = np.nan
    table = fit.predict(rows.drop(columns=TRUTH.items))
    assert table.id.tolist() == rows.id.repeat(3).tolist() and table.estimate[:3].isna().all()
    assert np.abs(table.estimate - exact.ravel()).mean() < 0.03
    assert ((table.lower <= exact.ravel()) & (exact.ravel() <= table.upper)).mean() > 0.8
    means = fit.predict(kind="mean").groupby("item").estimate.mean()
    np.testing.assert_allclose(means[TRUTH.items], symptoms[TRUTH.items].mean(), atol=0.03)


def test_new_people_are_placed_by_their_history_and_else_by_cluster_size(fit, symptoms):
    rows = symptoms[symptoms.id <= 12]
    strangers = rows.assign(id=rows.id + 1000)
    assert np.abs(fit.predict(strangers).estimate - fit.predict(rows).estimate).mean() < 0.01
    each = [true_chances(rows.assign(true_cluster=cluster)).ravel() for cluster in (1, 2)]
    blind = fit.predict(strangers.drop(columns=TRUTH.items)).estimate
    assert np.abs(blind - fit.sizes @ np.array(each) / 120).mean() < 0.03


def test_a_persons_drug_effects_follow_the_true_trend(fit):
    table = fit.drug_effects(1).query("drug == 'efv' and item == 'sleep'")
    assert np.abs(table.estimate - (3 - 0.3 * table.time)).max() < 0.7
    assert (table.probability > 0.99).all() and (table.upper - table.lower).max() < 2.5


def test_regimens_are_ranked_by_the_predictions_for_the_next_visit(fit, symptoms):
    ranking = fit.recommend(1, choose=CHOICES)
    assert len(ranking) == 6 and ranking.regimen[0] == "abc + ftc + dtg" and ranking.p_best[0] > 0.95
    assert ranking.p_best.sum() == pytest.approx(1) and (ranking.rarely_taken == "").all()
    planned = symptoms[symptoms.id == 1].tail(1).assign(tdf=0, abc=1, ftc=1, efv=0, dtg=1)
    chances = fit.predict(planned.assign(years=planned.years + 0.5)).estimate
    np.testing.assert_allclose(ranking.filter(like="risk[").iloc[0], chances, atol=1e-6)
    for regimens in (
        ["dtg+abc+ftc"],
        [("abc", "ftc", "dtg")],
        {"mine": ["abc", "ftc", "dtg"]},
        planned[TRUTH.drugs],
    ):
        weighted = fit.recommend(subject=1, regimens=regimens, weights={"mood": 2})
        assert weighted.risk.tolist() == pytest.approx([2 * chances[2]], abs=1e-6)


def test_regimens_that_differ_in_idle_drugs_share_the_chance_of_being_best(fit):
    assert fit.recommend(1, [[], ["ftc"]]).p_best.between(0.45, 0.55).all()


def test_a_drug_that_the_cluster_has_hardly_taken_is_marked(fit):
    rare = type(fit)(
        **{name: getattr(fit, name) for name in fit.__dataclass_fields__} | {"exposure": fit.exposure * [1, 0, 1, 1, 1]}
    )
    assert rare.recommend(1, ["abc + dtg", "dtg"]).set_index("regimen").rarely_taken.to_dict() == {
        "abc + dtg": "abc",
        "dtg": "",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subject": 999}, "id 999"),
        ({"regimens": [["tdff"]]}, "Did you mean 'tdf'"),
        ({"regimens": []}, "0 regimens"),
        ({"regimens": None}, "either regimens"),
        ({"regimens": None, "choose": [(3, ["tdf"])]}, "from 0 to 1"),
        ({"weights": {"mood": -1}}, "weights"),
        ({"time": -1}, "time"),
    ],
)
def test_bad_recommendations_are_refused(fit, options, message):
    with pytest.raises(zi.InputError, match=message):
        fit.recommend(**{"subject": 1, "regimens": ["tdf"]} | options)


def test_the_true_model_passes_its_predictive_checks(fit):
    table = fit.check()
    assert len(table) == 3 * 4 + 3 + 3 and table.p.between(0.005, 0.995).all()


def test_simulations_repeat_with_their_seed_and_resemble_the_data(fit, symptoms):
    one = fit.simulate(seed=1)
    assert one.equals(fit.simulate(seed=1)) and not one.equals(fit.simulate(seed=2))
    np.testing.assert_allclose(one[TRUTH.items].mean(), symptoms[TRUTH.items].mean(), atol=0.15)
    stated, visits = published_design(2000)
    assert len(visits) / 2000 == pytest.approx(10, abs=0.3) and visits.drug1.mean() == pytest.approx(0.8, abs=0.02)
    assert stated.time_trends.max() * visits.years.max() == pytest.approx(6)


def test_a_fit_is_the_truth_of_a_study(fit):
    table = zi.study(fit, replicates=2, candidates={"one": {"max_clusters": 1}}).table.set_index("term")
    assert table.truth["clusters"] == 2 and table.bias["clusters"] == table.bias["adjusted Rand index"] == -1
    with pytest.raises(zi.InputError, match="true clusters"):
        zi.study(fit, dependence="pilot")
    unanswered = fit.rows.assign(**{TRUTH.items[0]: np.nan})
    assert truth_of(fit, {}, None).simulate(unanswered, np.random.default_rng(0))[TRUTH.items[0]].isna().all()
    data = truth_of(fit, {}, None).simulate(fit.rows, np.random.default_rng(0))
    assert np.abs(np.mean(data[TRUTH.items] > 0, axis=0) - true_chances(data).mean(axis=0)).max() < 0.06


def test_a_stated_model_is_the_truth_of_a_study():
    effects = {"covariate_effects": [[[0.5]]], "drug_effects": [[[[-2]]]], "time_trends": [[[0]]]}
    stated = {"items": ["pain"], "drugs": ["treated"], "covariates": [], "modifiers": []}
    stated["parameters"] = effects | {"correlation": [[1]], "thresholds": [0]}
    design = pd.DataFrame({"id": np.arange(4000), "week": 1, "treated": np.arange(4000) % 2})
    data = truth_of(None, stated, design).simulate(design, np.random.default_rng(0))
    np.testing.assert_allclose(data.groupby("treated").pain.mean(), ndtr(np.array([0.5, -1.5]) / np.sqrt(2)), atol=0.04)
    with pytest.raises(zi.InputError, match="drug_effects must be"):
        truth_of(None, stated | {"modifiers": ["week"]}, design)


def test_a_saved_fit_holds_nothing_of_any_participant_unless_asked(fit, symptoms, tmp_path):
    fit.save(tmp_path / "bare")
    fit.save(tmp_path / "full", include_data=True)
    bare, full = zi.load(tmp_path / "bare"), zi.load(tmp_path / "full")
    assert bare.summary() == fit.summary() and json.dumps(bare.to_dict()) == json.dumps(fit.to_dict())
    with zipfile.ZipFile(tmp_path / "bare") as archive:
        shapes = [np.load(archive.open(name)).shape for name in archive.namelist() if name.endswith(".npy")]
    assert not {120, 128, len(symptoms)} & {size for shape in shapes for size in shape}
    with pytest.raises(zi.InputError, match="include_data"):
        bare.recommend(1, choose=CHOICES)
    ranking = fit.recommend(1, choose=CHOICES)
    assert full.clusters.equals(fit.clusters) and full.recommend(1, choose=CHOICES).equals(ranking)
    np.testing.assert_allclose(bare.recommend(1, choose=CHOICES, data=symptoms).risk, ranking.risk, atol=0.02)


def test_the_report_and_every_plot_are_drawn(fit, tmp_path):
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("<figure>") == 6 and page.count("are associations") == 1
    personal = {
        "history": {},
        "effects": {"others": {"again": fit}},
        "network": {},
        "regimens": {"choose": CHOICES},
    }
    for kind, options in personal.items():
        fit.plot(kind, subject=1, **options).savefig(tmp_path / "plot.svg")
    assert len(fit.plot("autocorrelation").axes) == len(fit.parameters)
    with pytest.raises(zi.InputError, match="subject"):
        fit.plot("history")
