import contextlib

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zinflate import InputError, storage
from zinflate.formula.design import Design, columns_of
from zinflate.formula.rows import Rows
from zinflate.formula.syntax import RandomTerm, parse

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": rng.normal(size=60),
        "d": rng.integers(1, 4, 60),
        "a": rng.choice(["p", "q", "r"], 60),
        "b": rng.choice(["u", "v"], 60),
        "age (z)": rng.random(60),
        "age.yr": rng.random(60),
        "class": rng.random(60),
    }
)


def learn(text, frame=FRAME):
    return Design.learn(parse(text).fixed, Rows(frame))


@pytest.mark.parametrize(
    "terms",
    ["1", "a + x + b", "a * b", "0 + a + x", "x:a + b", "a / x", "(a + b + x)^2 - a:b", "a * b * x - 1", "C(d) * x",
     "bs(x, df=5):b", "poly(x, 2)", "scale(x) + center(d)", "C(a, contr.sum)", "`age (z)` + log(d)"],
)  # fmt: skip
def test_columns_and_names_match_formulaic(terms):
    design, matrix = learn("~" + terms)
    want = formulaic.model_matrix(terms, FRAME, context={})
    np.testing.assert_allclose(matrix.T, want, atol=1e-12)
    assert [name.replace(" ", "") for name in design.names] == [name.replace(" ", "") for name in want]


@pytest.mark.parametrize(
    ("term", "want"),
    [
        ("I(d^2)", FRAME.d**2),
        ("I(-d^-1)", -1 / FRAME.d),
        ("log(age.yr)", np.log(FRAME["age.yr"])),
        ("class", FRAME["class"]),
        ("I(x > 0 & d != 2)", (FRAME.x > 0) & (FRAME.d != 2)),
        ("I(a %in% c('p', 'r'))", FRAME.a != "q"),
        ("pmax(x, 0)", FRAME.x.clip(0)),
        ("relevel(b, ref='v')", FRAME.b == "u"),
        ("factor(b, levels=c('v', 'u'))", FRAME.b == "u"),
    ],
)
def test_terms_read_as_in_r(term, want):
    np.testing.assert_allclose(learn(f"~ {term}")[1][1], want.astype(float))


def test_random_terms_and_offsets_are_split_off():
    formula = parse("y ~ x + (1 + t | p | site/id) + offset(log(`n + 1`)) + (0 + x || id) - 1")
    assert (formula.response, formula.fixed, formula.offsets) == ("y", "x - 1", ("log(`n + 1`)",))
    assert formula.random == (
        RandomTerm("1 + t", ("site",), "p", True),
        RandomTerm("1 + t", ("id", "site"), "p", True),
        RandomTerm("0 + x", ("id",), None, False),
    )
    assert Design.learn(parse("~ . - b + d", "x + b").fixed, Rows(FRAME))[0].names == ("Intercept", "x", "d")


def test_a_saved_design_repeats_its_columns_on_a_few_new_rows(tmp_path):
    design, matrix = learn("~ ns(x, 3) * b + bs(x, 4) + poly(d, 2) + scale(x) + factor(d) + I(a == 'r')")
    storage.save(design, tmp_path / "design")
    again = storage.load(tmp_path / "design").matrix(Rows(FRAME.iloc[:2]))
    np.testing.assert_allclose(again, matrix[:, :2], atol=1e-14)


def test_an_unseen_level_is_an_error():
    with pytest.raises(InputError, match="level 'z' in row 2"):
        learn("~ a")[0].matrix(Rows(pd.DataFrame({"a": ["p", "z"]})))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ __import__('os')", "unknown function"),
        ("y ~ I(x.__class__)", "no column"),
        ("y ~ I((x).real)", "Cannot read"),
        ("y ~ {open('f', 'w')}", "Cannot read"),
        ("y ~ I(x[0])", "Indexing"),
        ("y ~ np.load('f')", "unknown function"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ log(x)", "undefined in row 2"),
        ("y ~ x + ", "missing after"),
        ("y ~ x d", "Join them"),
        ("y ~ x / 10", r"I\(age / 10\)"),
        ("y ~ (x + d", "closing"),
        ("y ~ x | d", "zero_formula"),
        ("y ~ x * (1 | a)", "on its own"),
        ("y ~ (1 | log(d))", "random term"),
        ("y ~ I(a == 'pp')", "Did you mean 'p'"),
        (f"y ~ ({' + '.join('abcdefghijklmn')})^14", "limit"),
        ("y ~ bs(x, df=1e9)", "whole numbers"),
        ("y ~ .", "Name the terms"),
    ],
)
def test_bad_formulas_get_a_clear_error(text, message):
    with pytest.raises(InputError, match=message):
        learn(text)


WORDS = [
    "x",
    "d",
    "a",
    "b",
    "0",
    "1",
    "2",
    "+",
    "-",
    "*",
    ":",
    "/",
    "^",
    "(",
    ")",
    "|",
    ",",
    ".",
    "`",
    "'",
    "=",
    "==",
    "log(",
    "I(",
    "factor(",
    "bs(",
    "offset(",
    "c(",
    "poly(",
    "%in%",
    "~",
    "[",
    "]",
    "df",
]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(WORDS), max_size=9))
def test_any_text_gives_a_design_or_an_input_error(words):
    with contextlib.suppress(InputError):
        fixed = parse("y ~ " + " ".join(words)).fixed
        assert set(columns_of(fixed)) <= {"x", "d", "a", "b", "df"} or "`" in words
        design, matrix = Design.learn(fixed, Rows(FRAME))
        assert matrix.shape == (len(design.names), 60)
        assert np.isfinite(matrix).all()
