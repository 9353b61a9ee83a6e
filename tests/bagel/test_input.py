import json

import numpy as np
import pandas as pd
import pytest

import zinflate as zi

QUICK = {"chains": 1, "warmup": 0, "draws": 25}


def changed(frame, column, value, row=6):
    frame = frame.astype({column: object})
    frame.loc[row, column] = value
    return frame


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: changed(data, "mood", 1.5), "'mood' has 1.5 in row 7"),
        (lambda data: changed(data, "mood", 99), "'mood' has 99 in row 7"),
        (lambda data: changed(data, "mood", -1), "'mood' has -1 in row 7"),
        (lambda data: changed(data, "mood", "often"), "'mood' has 'often' in row 7"),
        (lambda data: changed(data, "efv", 2), "'efv' has 2 in row 7"),
        (lambda data: changed(data, "years", 0.0, 2), "Rows 1 and 3 are both id 1 at years 0"),
        (lambda data: data.assign(sleep=1), "'sleep' has one value"),
        (lambda data: data.assign(sleep=np.nan), "'sleep' is empty"),
        (lambda data: data.assign(abc=0), "'abc' is not taken"),
        (lambda data: data.assign(smoker=1), "'smoker' is constant"),
        (lambda data: data.assign(age=np.nan), "No row has"),
        (lambda data: data.head(0), "No row has|no rows"),
        (lambda data: data[data.years == 0], "time_effect"),
        (lambda data: data.drop(columns="dtg"), "no column 'dtg'"),
    ],
)
def test_bad_data_are_named(symptoms, model, spoil, message):
    with pytest.raises(zi.InputError, match=message):
        zi.bagel(spoil(symptoms), **model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"items": []}, "items must name"),
        ({"drugs": ["tdf", "tdf"]}, "as a drug and again as a drug"),
        ({"covariates": "~ efv"}, "as a drug and again as a covariate"),
        ({"covariates": "~ age + (1 | id)"}, "plain terms"),
        ({"covariates": "~ 0 + age"}, "intercept"),
        ({"categories": [0, 1, 2]}, "not one of the categories"),
        ({"categories": [0, 0]}, "distinct"),
        ({"outcome": "count"}, "outcome must be"),
        ({"max_clusters": 0}, "max_clusters"),
        ({"priors": {"edge_rates": (1, 2)}}, "Did you mean 'edge_rate'"),
        ({"priors": {"edge_rate": 0.5}}, "must be positive, like"),
        ({"device": "tpu"}, "device must be"),
        ({"priors": {"edge_rate": (1, 2)}, "sparse": False}, "edge_rate .* no use with sparse off"),
        ({"draws": 100, "max_draws": 50}, "more than max_draws"),
    ],
)
def test_bad_options_are_named(symptoms, model, options, message):
    with pytest.raises(zi.InputError, match=message):
        zi.bagel(symptoms, **model | options)


def test_doubtful_data_are_flagged(symptoms, model):
    fit = zi.bagel(changed(symptoms, "age", np.nan).assign(ftc=symptoms.tdf, abc=1), **model, **QUICK)
    assert {"dropped_rows", "drug_always_taken", "drugs_always_together"} <= set(fit.flags)
    assert "row 7" in fit.flags["dropped_rows"] and "tdf and ftc" in fit.flags["drugs_always_together"]
    assert fit.n_visits == len(symptoms) - 1


def test_the_coding_of_scores_times_and_subjects_does_not_matter(symptoms, model, tmp_path):
    words = ["none", "mild", "moderate", "severe"]
    worded = {
        item: pd.Categorical.from_codes(symptoms[item].fillna(-1).astype(int), words, True) for item in model["items"]
    }
    plain = zi.bagel(symptoms, **model, **QUICK)
    shifted = symptoms.assign(years=2000 + symptoms.id + symptoms.years, id=symptoms.id.map("p{:03d}".format), **worded)
    for recoded in (shifted, symptoms.assign(**{item: symptoms[item] + 1 for item in model["items"]})):
        zi.bagel(recoded, **model, **QUICK).save(tmp_path / "fit", include_data=True)
        fit = zi.load(tmp_path / "fit")
        pd.testing.assert_frame_equal(fit.edges, plain.edges)
        assert set(fit.simulate().mood) == set(recoded.mood.dropna())


def test_the_command_writes_its_files_and_says_when_it_did_not_converge(cli, tmp_path):
    arguments = [
        "bagel",
        "example:symptoms",
        "--subject",
        "id",
        "--time",
        "years",
        "--items",
        "sleep,mood",
        "--drugs",
        "efv",
    ]
    short = [
        "--max-clusters",
        1,
        "--draws",
        25,
        "--warmup",
        25,
        "--priors",
        '{"edge_rate": [1, 1]}',
        "--json",
    ]
    done = cli(
        *arguments,
        *short,
        "--save",
        "fit",
        "--clusters",
        "clusters.csv",
        "--export",
        "edges.csv",
        cwd=tmp_path,
    )
    assert done.returncode == 3, done.stderr
    assert json.loads(done.stdout) == zi.load(tmp_path / "fit").to_dict()
    assert len(pd.read_csv(tmp_path / "clusters.csv")) == 120 and len(pd.read_csv(tmp_path / "edges.csv")) == 2
    refused = cli(*arguments, "--drugs", "age")
    assert refused.returncode == 2 and "'age' has" in refused.stderr and "Traceback" not in refused.stderr
