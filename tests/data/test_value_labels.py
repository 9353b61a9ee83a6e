"""What a file says of a column is used, and one bad cell spoils only its column."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest

import zinflate as zi
from zinflate.data.columns import covariate, numbers
from zinflate.data.value_labels import labelled

ARMS = {1: "placebo", 2: "naltrexone", 5: "acamprosate"}


@pytest.fixture(params=["dta", "sav"])
def through_a_file(request, tmp_path):
    def save(frame, **labels):
        path = tmp_path / f"data.{request.param}"
        getattr(pyreadstat, f"write_{request.param}")(frame, str(path), variable_value_labels=labels)
        return path

    return save


@pytest.mark.parametrize("dtype", [float, object])
def test_labelled_codes_are_groups_in_the_order_of_their_codes(through_a_file, dtype):
    frame = zi.read(through_a_file(pd.DataFrame({"arm": pd.array([5, 1, np.nan, 2], dtype)}), arm=ARMS))
    groups = covariate(frame, "arm")
    assert (groups.categories.tolist(), groups.codes.tolist()) == (list(ARMS.values()), [2, 0, -1, 1])
    np.testing.assert_array_equal(numbers(frame.iloc[::-1].copy(), "arm"), [2, np.nan, 1, 5])


def test_a_fit_gives_each_labelled_arm_its_own_mean_and_a_labelled_outcome_stays_a_count(through_a_file, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"arm": random.choice(list(ARMS), 90), "y": random.integers(3, size=90)})
    path = through_a_file(frame, arm=ARMS, y={0: "never", 1: "once", 2: "twice"})
    zi.fit("y ~ arm", path, family="poisson").save(tmp_path / "fit.zip", include_data=True)
    predicted = zi.load(tmp_path / "fit.zip").predict()
    np.testing.assert_allclose(predicted.estimate, frame.groupby("arm").y.transform("mean"), rtol=1e-5)


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        ([0, 1], {0: "no", 1: "yes"}, [0, 1]),
        ([0, 3, 4, 99], {0: "none", 99: "Refused"}, [0, 3, 4, np.nan]),
        ([-8, 30, 41], {-8: "Don't know"}, [np.nan, 30, 41]),
        ([20, 45, 99], {99: "99 or older"}, [20, 45, 99]),
        ([1, 2, 3, 4, 5], {1: "not at all", 5: "very much"}, [1, 2, 3, 4, 5]),
        ([1, 2, 3], {1: "0", 2: "5", 3: "14"}, [0, 5, 14]),
        ([1, 2, 9], {1: "mild", 2: "severe", 9: "missing"}, [1, 2, np.nan]),
    ],
)
def test_a_labelled_quantity_loses_only_the_codes_that_are_no_answer(values, labels, expected):
    frame = labelled(pd.Series(values, dtype=float, name="x"), labels).to_frame()
    np.testing.assert_array_equal(numbers(frame, "x"), expected)


def test_a_code_of_unclear_meaning_is_not_taken_for_an_amount():
    frame = labelled(pd.Series([0.0, 3, 4, 999], name="drinks"), {999: "in hospital"}).to_frame()
    with pytest.raises(zi.InputError, match="'in hospital' in row 4"):
        numbers(frame, "drinks")


def test_a_calendar_reads_its_labels(through_a_file):
    frame = pd.DataFrame({"id": 1, "day": [0, 1, 2, 3], "drug": [1, 1, 1, 2], "used": [1, 2, 8, 2]})
    path = through_a_file(frame, drug={1: "Alcohol", 2: "THC"}, used={1: "Yes", 2: "No", 8: "Refused"})
    (week,) = zi.tlfb(path, layout="days").itertuples()
    assert (week.alcohol_reported, week.alcohol, week.thc_reported, week.thc) == (2, 1, 1, 0)


@pytest.mark.parametrize("levels", [[1, 2, 5], ["low", "high", "top"]])
def test_parquet_keeps_a_categorical(tmp_path, levels):
    pd.DataFrame({"arm": pd.Categorical(levels[::-1], levels, ordered=True)}).to_parquet(tmp_path / "data.parquet")
    groups = zi.read(tmp_path / "data.parquet").arm.array
    assert (groups.categories.tolist(), groups.codes.tolist(), groups.ordered) == (levels, [2, 1, 0], True)


@pytest.mark.parametrize(("extension", "shape", "day"), [("sav", "DATE11", 86_400), ("dta", "%td", 1)])
def test_a_date_out_of_range_spoils_only_its_cell(tmp_path, extension, shape, day):
    origin = datetime.date(1582, 10, 14) if extension == "sav" else datetime.date(1960, 1, 1)
    dates = day * ((datetime.date(2024, 3, 3) - origin).days + np.arange(3.0))
    frame = pd.DataFrame({"id": 1.0, "date": dates, "born": [dates[0], 9e15, np.nan], "drinks": [0.0, 2, 1]})
    path = tmp_path / f"data.{extension}"
    getattr(pyreadstat, f"write_{extension}")(frame, str(path), variable_format={"date": shape, "born": shape})
    assert zi.read(path).date.tolist() == pd.date_range("2024-03-03", periods=3).tolist()
    assert zi.tlfb(path, day0="first").use_days.tolist() == [2]
    with pytest.raises(zi.InputError, match=r"'born' has .* in row 2"):
        zi.tlfb(path, time="born", day0="first")


def test_a_late_date_in_parquet_spoils_only_its_cell(tmp_path):
    dates = pa.array([19_785, 9_000_000], pa.int32()).cast(pa.date32())
    pyarrow.parquet.write_table(pa.table({"id": [1, 1], "date": dates, "drinks": [0, 2]}), tmp_path / "data.parquet")
    assert zi.read(tmp_path / "data.parquet").drinks.tolist() == [0, 2]
    with pytest.raises(zi.InputError, match="row 2"):
        zi.tlfb(tmp_path / "data.parquet", day0="first")


def test_a_text_cut_within_a_character_spoils_only_its_cell(through_a_file):
    path = through_a_file(pd.DataFrame({"y": [0.0, 2], "note": ["Zürich", "cut@@short"]}))
    path.write_bytes(path.read_bytes().replace(b"@@", b"\xe2\x80"))
    frame = zi.read(path)
    assert (frame.y.tolist(), frame.note[0]) == ([0, 2], "Zürich")
