"""Unknown amounts, mistyped dates and numbers that are also headings never change a count in silence."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zinflate as zi
from zinflate import InputError

WINDOW = pd.DataFrame({"id": [1], "first_day": 0, "last_day": 6})


def diary(people=1, days=14, every=1):
    dates = pd.date_range("2024-03-03", periods=days, freq=f"{every}D")
    frame = pd.DataFrame({"id": np.arange(people).repeat(days), "date": np.tile(dates, people)})
    return frame.assign(drinks=np.arange(len(frame)) % 3)


def moved(frame, rows, years):
    return frame.assign(date=frame.date.mask(frame.index.isin(rows), frame.date + pd.DateOffset(years=years)))


def counts(weekly, name="use_days"):
    return weekly.days.sum(), weekly[name].sum()


@pytest.mark.parametrize("word", ["unknown", "UNK", "DK", "don't know", None])
def test_a_listed_use_of_unknown_amount_is_a_use(word):
    uses = pd.DataFrame({"id": 1, "day": [1, 4], "amount": ["3", word]})
    assert counts(zi.tlfb(uses, subjects=WINDOW)) == (7, 2)
    named = zi.tlfb(uses.assign(drug="beer"), subjects=WINDOW)
    assert counts(named, "beer") == (7, 2) and named.beer_amount.isna().all()


@pytest.mark.parametrize("last", ["2", "0"])
def test_beside_rows_of_none_a_named_substance_is_a_use(last):
    amounts = [None, "unknown", None, *["2"] * 10, last]
    rows = pd.DataFrame({"id": 1, "day": range(14), "drug": ["none"] + ["beer"] * 13, "amount": amounts})
    assert counts(zi.tlfb(rows), "beer") == (14, 12 + (last != "0"))


def test_an_unknown_amount_is_an_unreported_day_in_a_diary_or_if_the_user_says_so():
    days = pd.DataFrame({"id": 1, "day": range(7), "amount": ["3", "unknown", *["0"] * 5]})
    assert counts(zi.tlfb(days)) == (6, 1)
    assert counts(zi.tlfb(days.replace("0", None), subjects=WINDOW)) == (6, 1)
    assert counts(zi.tlfb(days[:2], subjects=WINDOW, missing="unknown")) == (6, 1)


def test_a_limit_that_is_a_day_and_a_heading_must_say_which():
    days = pd.DataFrame({"id": 1, "day": range(20), "drinks": 0})
    options = {"subjects": pd.DataFrame({"id": [1], "1": 5, "2": 14}), "period": "total"}
    for limits in ("1:2", ["1", "2"]):
        with pytest.raises(InputError, match="day or the column"):
            zi.tlfb(days, days=limits, **options)
    assert [zi.tlfb(days, days=limits, **options).days.item() for limits in ("1+0:2+0", "+1:+2", (1, 2))] == [10, 2, 2]


@pytest.mark.parametrize("name", ["unknown_amount", "numbered_visits"])
def test_reported_cases_give_their_tables(shared, monkeypatch, name):
    monkeypatch.chdir(shared / "hard" / "field")
    case = next(case for case in json.loads((shared / "hard/field/cases.json").read_text()) if case["name"] == name)
    limits = {"days": "1+0:2+0"} if "days" in case["kwargs"] else {}
    expected = pd.read_csv(case["expect"]["table"])
    found = zi.tlfb(case["data"], **case["kwargs"] | limits)
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False)


@given(st.integers(1, 3), st.integers(8, 120), st.sampled_from([-10, -1, 1, 18]), st.data())
def test_any_one_mistyped_year_is_named_by_its_row(people, days, years, data):
    row = data.draw(st.integers(0, people * days - 1))
    with pytest.raises(InputError, match=f"mistyped.* row {row + 1},"):
        zi.tlfb(moved(diary(people, days), [row], years), day0="first")


@pytest.mark.parametrize(
    "calendar",
    [
        moved(diary(1, 60), range(20, 30), -1),
        moved(diary(4, 60), range(50, 60), -1),
        moved(diary(1, 12, every=7), [5], -1),
    ],
    ids=["a run within", "a run at the end", "weekly reports"],
)
def test_a_wrong_year_never_becomes_day_0(calendar):
    with pytest.raises(InputError, match="mistyped"):
        zi.tlfb(calendar, day0="first", layout="days")


def test_a_wrong_year_in_one_persons_day_0_is_named():
    subjects = pd.DataFrame({"id": range(3), "rand_date": ["2024-03-03", "2023-03-03", "2024-03-03"]})
    with pytest.raises(InputError, match=r"mistyped.*subject '1'"):
        zi.tlfb(diary(3), subjects=subjects)


def test_real_gaps_are_kept():
    yearly = pd.concat([diary(3).assign(date=lambda d, n=n: d.date + pd.DateOffset(years=n)) for n in range(3)])
    assert zi.tlfb(yearly, day0="first").days.sum() == 3 * 3 * 14
    late = moved(diary(), [13], 1)
    assert zi.tlfb(late, day0="first", layout="days", max_gap=400).days.sum() == 14
    with pytest.raises(InputError, match="max_gap"):
        zi.tlfb(late, day0="first", layout="days", max_gap=300)


def test_two_digit_years_may_come_first():
    calendar = diary().assign(date=lambda d: d.date.dt.strftime("%y/%m/%d"))
    with pytest.raises(InputError, match="day-first or year-first"):
        zi.tlfb(calendar, day0="first")
    assert zi.tlfb(calendar, day0="first", date_order="ymd").days.tolist() == [7, 7]


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.set_index(["id", "date"]),
        lambda d: d.set_index("id", drop=False),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype({"date": "date32[pyarrow]"}),
        lambda d: d.astype("category"),
        lambda d: d.assign(date=d.date.dt.tz_localize("America/New_York")),
        lambda d: d.assign(date=d.date.dt.tz_localize("Asia/Tokyo")).convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.assign(date=d.date.dt.date),
        lambda d: d.assign(date=d.date.dt.to_period("D")),
        lambda d: d.astype({"drinks": "Sparse[int64]"}),
    ],
)
def test_any_ordinary_dataframe_gives_the_same_table(change):
    expected = zi.tlfb(diary(2), day0="first")
    pd.testing.assert_frame_equal(zi.tlfb(change(diary(2)), day0="first"), expected)


def test_a_setting_that_the_layout_cannot_use_is_refused():
    uses = pd.DataFrame({"id": 1, "day": [1, 4], "amount": 2})
    for option in ({"conflicts": "max"}, {"counting": "back"}):
        with pytest.raises(InputError, match=next(iter(option))):
            zi.tlfb(uses, subjects=WINDOW, **option)
