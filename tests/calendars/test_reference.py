"""Real layouts and real trials against tables made independently."""

import pandas as pd
import pytest

import zinflate as zi

CTN = {
    "keep": "heroin,opioid,cocaine,thc,alcohol,benzodiazepine,amphetamine",
    "unions": {"any_opioid": ["heroin", "opioid", "methadone", "buprenorphine"]},
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("long_dates", {"subjects": "windows.csv"}),
        ("wide_days", {"day0": 15, "missing": [-99, 999]}),
        ("redcap_repeat", {}),
        ("redcap_visits", {"day0": "first"}),
        ("events", {"subjects": "windows.csv", "keep": "alcohol"}),
        ("sdtm_su", {}),
        ("sdtm_su", {"subjects": "windows.csv"}),
    ],
)
def test_every_layout_gives_the_same_weeks(shared, monkeypatch, name, options):
    monkeypatch.chdir(shared / "hard" / "tlfb")
    expected = pd.read_csv("expected_weekly.csv", dtype={"id": str})
    weekly = zi.tlfb(f"{name}.csv", **options).drop(columns="post")
    assert weekly.to_numpy().tolist() == expected.to_numpy().tolist()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ctn_weekly.csv.gz", {"days": (-28, 111), "covariates": "trial,site,arm,age,male"}),
        ("ctn_totals.csv", {"period": "total", "days": "rand_day+1:rand_day+84", "baseline": (-28, -1)}),
    ],
)
def test_ctn_calendars_give_the_analysis_files(shared, monkeypatch, name, options):
    monkeypatch.chdir(shared / "data")
    table = zi.tlfb("ctn_tlfb.csv.gz", subjects="ctn_subjects.csv", **CTN, **options)
    pd.testing.assert_frame_equal(table, pd.read_csv(name), check_like=True, check_dtype=False)
