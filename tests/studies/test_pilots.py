"""Who a pilot's people are, and what a study keeps of them."""

import numpy as np
import pandas as pd
import pytest

import zinflate as zi
from zinflate.runtime import float64
from zinflate.studies.scenarios import scenarios
from zinflate.studies.truths import Truths


@float64
def trial(truth, design, **options):
    return scenarios(Truths(truth, **options), design, None, None, 0)[0].replicates([0])[0]


def row(truth, term, replicates=100, **options):
    return zi.study(truth, replicates=replicates, **options).table.set_index("term").loc[term]


def weekly(people, change_sd, seed=0):
    """Poisson counts in 8 weeks. Besides a level, each person has a change of their own, which the model lacks."""
    rng, (person, week) = np.random.default_rng(seed), np.divmod(np.arange(people * 8), 8)
    rows = pd.DataFrame({"id": person, "week": week, "post": 1 * (week > 3), "treated": person % 2})
    level, change = rng.normal(0, [[0.6], [change_sd]], (2, people))[:, person]
    return rows.assign(y=rng.poisson(np.exp(1 + level + change * (rows.post - 0.5))))


@pytest.fixture(scope="module")
def visits():
    """100 people in 5 sites, who are numbered throughout (`uid`, `key`) and afresh in each site (`id`)."""
    rng, person = np.random.default_rng(0), np.arange(400) // 4
    rows = pd.DataFrame({"site": person // 20, "uid": person, "key": person, "id": person % 20, "treated": person % 2})
    return rows.assign(y=rng.poisson(np.exp(1 - 0.3 * rows.treated + rng.normal(0, 0.8, 100)[person])))


@pytest.fixture(scope="module")
def dependent():
    return zi.fit("y ~ treated * post + (1 | id)", weekly(200, 1.0), family="poisson")


@pytest.mark.parametrize("group", ["uid", "key", "id:site", "site:uid", "site:ID"])
@pytest.mark.parametrize("dependence", ["model", "pilot"])
def test_people_counts_people_however_they_are_named(visits, group, dependence):
    rows = visits[["y", "treated", *group.lower().split(":")]]
    data = trial(zi.fit(f"y ~ treated + (1 | {group})", rows, family="poisson"), {"people": 150}, dependence=dependence)
    people = data.groupby(group.lower().split(":")).treated
    assert (people.ngroups, set(people.size()), set(people.nunique())) == (150, {4}, {1})


def test_sites_are_not_people(visits):
    totals = visits.drop_duplicates("uid")[["uid", "site", "treated", "y"]]
    named, unnamed = (zi.fit("y ~ treated + (1 | site)", d, family="poisson") for d in (totals, totals.iloc[:, 1:]))
    for data in (
        trial(named, {"people": 70}),
        trial(named.refit(), {"people": 70}),
        trial(unnamed, {"people": 70}, subject="row"),
    ):
        assert (len(data), data.site.nunique()) == (70, 5)
    with pytest.raises(zi.InputError, match="'site' may not be people"):
        zi.power(unnamed, term="mean:treated")


def test_repeated_rows_that_the_model_ignores_need_a_subject(visits):
    pilot = zi.fit("y ~ treated", visits.drop(columns="id"), family="poisson")
    with pytest.raises(zi.InputError, match=r"'uid' repeats.*subject=\"uid\""):
        zi.study(pilot, design={"people": 50})
    means = visits.groupby(["treated", "uid"]).y.mean().groupby("treated")
    want = np.sqrt((means.var() / means.mean() ** 2 / 100).sum())
    study = zi.study(
        pilot, design={"people": 200}, subject="uid", candidates={"gee": {"cluster": "uid"}}, replicates=100
    )
    found = study.table.set_index("term").loc["treated"]
    assert found.mean_se == pytest.approx(want, rel=0.06)
    assert found.empirical_se == pytest.approx(want, rel=0.2)
    naive = zi.power(pilot, term="mean:treated", design={"people": [100, 200]}, subject="uid", replicates=100)
    assert "rejects far too often" in " ".join(naive.summary().split())


def test_sites_that_are_randomised_whole_are_drawn_whole():
    rng, site = np.random.default_rng(0), np.arange(600) // 20
    rows = pd.DataFrame({"id": range(600), "site": site, "treated": site % 2})
    rows["y"] = rng.poisson(np.exp(1 + rng.normal(0, 0.5, 30)[site]))
    pilot = zi.fit("y ~ treated", rows, family="poisson", cluster="site")
    found = row(pilot, "treated", design={"people": 1200})
    # Twice the people in as many sites add next to nothing.
    assert found.empirical_se == pytest.approx(pilot.coefficients.se[1], rel=0.2)


def test_dropout_takes_the_only_row_of_those_who_have_one(visits):
    stated = {"formula": "y ~ treated", "family": "poisson", "parameters": {"mean": {"Intercept": 1, "treated": 0}}}
    pilot = zi.fit("y ~ treated", visits.drop_duplicates("uid"), family="poisson")
    for truth, subject in ((stated, None), (pilot, "uid")):
        assert len(trial(truth, {"people": 4000, "dropout": 0.3}, subject=subject)) == pytest.approx(2800, abs=90)


def test_weeks_keeps_the_earliest_rows_whatever_their_order():
    pilot = zi.fit("y ~ week + (1 | id)", weekly(30, 0).sample(frac=1, random_state=0), family="poisson")
    assert set(trial(pilot, {"weeks": 3}).week) == {0, 1, 2}


def test_a_pilot_s_dependence_is_kept_under_a_stated_effect(dependent):
    sandwich, modelled = (dependent.refit(errors=errors).coefficients.se[3] for errors in ("sandwich", "model"))
    assert sandwich > 2 * modelled
    truth = {"fit": dependent, "parameters": {"mean": {"treated": 0, "treated:post": -0.4}}}
    kept = row(truth, "treated:post", design={"treatment": "treated"})
    assert (kept.truth, abs(kept.bias) < 3 * kept.bias_mcse, kept.coverage > 0.88) == (-0.4, True, True)
    assert kept.empirical_se == pytest.approx(sandwich, rel=0.2)
    assert row(truth, "treated:post", 20, dependence="model").mean_se == pytest.approx(modelled, rel=0.15)


def test_a_small_pilot_need_not_prove_its_dependence():
    pilots = [zi.fit("y ~ treated * post + (1 | id)", weekly(14, 0.6, seed), family="poisson") for seed in range(4)]
    unproven = [
        own for own in pilots if not own.extra_dependence and own.coefficients.eval("se > 1.6 * model_se").any()
    ]
    assert {zi.study(pilot, replicates=2).dependence for pilot in unproven} == {"pilot"}


def test_a_pilot_that_follows_its_model_gives_the_model_s_power():
    pilot = zi.fit("y ~ treated * post + (1 | id)", weekly(300, 0), family="poisson")
    truth, design = {"fit": pilot, "parameters": {"mean": {"treated:post": -0.2}}}, {"people": 150}
    studies = [zi.study(truth, design=design, dependence=own, replicates=30) for own in ("auto", "pilot")]
    assert [study.dependence for study in studies] == ["model", "pilot"]
    model, kept = (study.table[:4] for study in studies)
    np.testing.assert_allclose(kept.mean_se, model.mean_se, rtol=0.12)
    assert list(kept.truth) == list(model.truth) and (kept.bias.abs() < 4 * kept.bias_mcse).all()


def test_real_weeks_keep_their_dependence(shared):
    rows = pd.read_csv(shared / "data/ctn_weekly.csv.gz").query("trial == 'ctn27'")
    rows = rows.assign(treated=1 * (rows.arm == "methadone"))
    pilot = zi.fit("thc ~ treated * post + (1 | id)", rows, family="binomial", trials="days", zero="hurdle")
    want = pilot.coefficients.robust_se[3] * np.sqrt(rows.id.nunique() / 400)
    found = zi.study(pilot, design={"people": 400}, replicates=50).table.iloc[3]
    assert (found.mean_se, found.empirical_se) == (pytest.approx(want, rel=0.15), pytest.approx(want, rel=0.3))


@pytest.mark.parametrize(
    "arguments",
    [{}, {"errors": "sandwich"}, {"errors": "model"}, {"cluster": "site"}, {"zero": "inflated", "penalty": "weak"}],
)
@pytest.mark.parametrize("stated_in", ["pilot", "candidate"])
def test_a_replicate_has_the_intervals_and_tests_of_its_single_fit(arguments, stated_in):
    rows = weekly(40, 1.0).query("week in (3, 4)").assign(site=lambda rows: rows.id // 4)
    rows.loc[rows.index[::7], "y"] = 0
    model = {"formula": "y ~ treated + post + site", "family": "poisson"}
    pilot = zi.fit(data=rows, **model, **arguments if stated_in == "pilot" else {})
    options, candidate = {"subject": "id", "dependence": "model"}, arguments if stated_in == "candidate" else {}
    study = zi.study(pilot, candidates={"one": candidate}, effect="treated", replicates=2, **options)
    single = zi.fit(data=trial(pilot, {}, **options), **model, **arguments)
    want = pd.concat([single.coefficients, single.effects("treated")[:1]])
    found, numbers = study.estimates.query("replicate == 0"), ["estimate", "se", "lower", "upper"]
    np.testing.assert_allclose(found[numbers], want[numbers], rtol=1e-6)
    assert list((found.lower > 0) | (found.upper < 0)) == list(want.p < 0.05)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"design": {"weeks": 3}}, "cannot determine 'post'"),
        ({"design": {"weeks": 9}}, "no subject of the fit has that many"),
        ({"design": {"treatment": "id"}}, "needs two"),
        ({"design": {"people": 10, "treatment": "treated", "allocation": 0.01}}, "one arm"),
        ({"design": {"sites": 4}}, "for a stated model"),
        ({"subject": "idd"}, "Did you mean 'id'"),
        ({"subject": ["id"]}, "name of a column"),
        ({"dependence": "pilots"}, "Did you mean 'pilot'"),
    ],
)
def test_what_a_pilot_cannot_do_is_refused_before_any_trial(dependent, changes, message, monkeypatch):
    monkeypatch.delattr("zinflate.engines.regression.truth.RegressionTruth._trial")
    with pytest.raises(zi.InputError, match=message):
        zi.study(dependent, **changes)
