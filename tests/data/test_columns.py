from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from zinflate import InputError
from zinflate.data.columns import covariate, find, labels, numbers, positions


def table(values):
    return pd.DataFrame({"x": values}).set_axis(range(10, 10 + len(values)))


def test_a_name_may_differ_in_case_and_spaces_unless_that_is_ambiguous():
    frame = pd.DataFrame([[1, 2, 3, 4, 5]], columns=["Age ", "sex", "SEX", "z", "z"]).rename_axis("id")
    assert [find(frame, name).item() for name in ("age", "SEX", "id")] == [1, 3, 0]
    for name, message in [("Sex", "'sex' or 'SEX'"), ("z", "2 columns"), ("agee", "Did you mean 'Age '")]:
        with pytest.raises(InputError, match=message):
            find(frame, name)


@pytest.mark.parametrize(
    "values",
    [
        [1.0, np.nan, 0.0],
        [True, None, False],
        [Decimal(1), None, Decimal(0)],
        *(pd.array([1, None, 0], dtype) for dtype in ("Int8", "Float32", "boolean", "int64[pyarrow]", object)),
    ],
)
@pytest.mark.parametrize("convert", [numbers, covariate])
def test_every_numeric_type_becomes_float64(convert, values):
    np.testing.assert_array_equal(convert(table(values), "x"), np.array([1, np.nan, 0]), strict=True)


def test_floats_are_not_copied():
    frame = table(np.arange(5.0))
    assert np.shares_memory(numbers(frame, "x"), frame["x"].to_numpy())


def test_numbers_of_a_categorical_are_its_values_and_not_its_codes():
    assert numbers(table(pd.Categorical([7, 3])), "x").tolist() == [7, 3]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["31", "?", "40"], r"'\?' in row 2"),
        ([31.5, 40, "unknown"], "'unknown' in row 3"),
        (["0", "1", "lost", "lost", "lost"], "'lost' in row 3"),
        (["$30", "$45"], r"'\$30' in row 1"),
        (["1.5", "2.5"], "numbers stored as text"),
        ([f"{age:02d}" for age in range(5, 30)], "numbers stored as text"),
        ([1, np.inf], "inf in row 2"),
        (pd.to_datetime(["2024-01-05"]), "dates"),
        (["2024-01-05", "2024-01-06"], "dates"),
        (["male", "female", "Male"], r"'Male' \(row 3\) and 'male' \(row 1\)"),
        ([[1], [2]], "lists"),
    ],
)
def test_a_doubtful_covariate_is_an_error(values, message):
    with pytest.raises(InputError, match=message):
        covariate(table(values), "x")


@pytest.mark.parametrize(
    ("values", "levels", "codes"),
    [
        (["b", " a", "B2", "a ", "", None], ["B2", "a", "b"], [2, 1, 0, 1, -1, -1]),
        (["Zu\u0308rich", "Zürich"], ["Zürich"], [0, 0]),
        (["002", "001"], ["001", "002"], [1, 0]),
        (["18-25", "26-40", "41+"], ["18-25", "26-40", "41+"], [0, 1, 2]),
        (pd.Categorical(["aa", "Aa"], ["unused", "aa", "Aa"]), ["aa", "Aa"], [0, 1]),
    ],
)
def test_text_becomes_levels(values, levels, codes):
    groups = covariate(table(values), "x")
    assert (groups.categories.tolist(), groups.codes.tolist()) == (levels, codes)


def test_numeric_labels_are_integers_in_numeric_order():
    groups = labels(table([10.0, np.nan, 9.0]), "x")
    assert (list(map(str, groups.categories)), groups.codes.tolist()) == (["9", "10"], [1, -1, 0])


@pytest.mark.parametrize("count", [126, 127, 128, 129, 40_000])
def test_any_number_of_groups_keeps_every_label(count):
    ids = np.arange(count)[::-1]
    np.testing.assert_array_equal(labels(table(ids), "x"), ids)


@pytest.mark.parametrize("pair", [("007", "7"), ("007", 7), ("7.0", "7"), ("P07", "P7"), ("01-002", "1-2")])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_one_id_in_two_spellings_is_never_two_groups(pair, dtype):
    with pytest.raises(InputError, match="Spell them alike"):
        labels(table(pd.array([*pair, "12"], dtype)), "x")


def test_ids_that_differ_by_a_zero_that_counts_stay_apart():
    ids = ["1.1", "1.10", "1.01", "10", "100", "101", "11", "A0", "A"]
    assert len(labels(table(ids), "x").categories) == len(ids)


@pytest.mark.parametrize(
    ("wanted", "known", "places"),
    [([7, 8], ["012", "007"], [1, -1]), (["012", "7.0"], [7, 12], [1, 0]), (["p2", "P1"], ["P01", "P02"], [1, 0])],
)
def test_another_table_may_spell_the_ids_otherwise(wanted, known, places):
    assert positions(pd.Index(wanted), pd.Index(known)).tolist() == places
