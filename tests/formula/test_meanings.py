"""A formula makes the columns that R makes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zinflate as zi
from zinflate import storage
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.sample import select
from zinflate.formula.design import Design
from zinflate.formula.rows import Rows

HERE = Path(__file__).parent
FRAME = pd.read_csv(HERE / "columns.csv")
FROM_R = json.loads((HERE / "model_matrices.json").read_text())


def learn(terms, frame=FRAME):
    sample = select(Model.stated({"formula": f"y ~ {terms}"}, frame), frame)
    return sample.terms.designs["mean"], sample.covariates.fixed["mean"], sample.rows


def sums(matrix):
    return matrix @ np.sin(np.arange(1, matrix.shape[1] + 1))


@pytest.mark.parametrize("case", FROM_R, ids=lambda case: case["terms"])
def test_the_columns_are_those_of_model_matrix(case, tmp_path):
    design, matrix, rows = learn(case["terms"])
    np.testing.assert_allclose(sums(matrix), case["sums"], rtol=1e-8, atol=1e-9)
    storage.save(design, tmp_path / "design")
    design = storage.load(tmp_path / "design")
    alone = Rows(FRAME.iloc[rows.index()[[4]]])
    np.testing.assert_allclose(design.matrix(alone), matrix[:, [4]], atol=1e-12)
    if "beyond" in case:
        new = FRAME.dropna().assign(x=2 * FRAME.x, t=1.5 * FRAME.t - 1, skewed=FRAME.skewed + 3)
        np.testing.assert_allclose(sums(design.matrix(Rows(new))), case["beyond"], rtol=1e-8, atol=1e-9)


def test_the_reference_formulas_give_the_fits_of_glm(shared):
    frame = zi.read(shared / "data/formula_columns.csv")
    for case in json.loads((shared / "reference/formulas.json").read_text()):
        fit = zi.fit(case["formula"], frame, family="poisson", errors="model")
        assert fit.loglik == pytest.approx(case["loglik"], abs=1e-6), case["formula"]
        assert list(fit.coefficients.estimate) == pytest.approx(list(case["coef"].values()), abs=1e-5), case["formula"]


def test_a_natural_spline_of_a_skewed_time_is_that_of_pscl(shared):
    path = shared / "hard/field/natural_spline.csv"
    fit = zi.fit("drinks ~ ns(day, df=3)", path, zero="inflated", zero_formula="~ 1")
    assert fit.loglik == pytest.approx(-763.833, abs=0.001)
    assert fit.predict(pd.DataFrame({"day": [1]})).estimate[0] == pytest.approx(4.214, abs=0.005)


@given(st.lists(st.sets(st.sampled_from(["a", "b", "flag", "x"]), min_size=1), min_size=1, max_size=4), st.booleans())
def test_a_logical_is_a_factor_of_two_levels(terms, intercept):
    text = " + ".join([str(int(intercept)), *(":".join(sorted(term)) for term in terms)])
    words = FRAME.assign(flag=FRAME.flag.map({False: "no", True: "yes"}))
    np.testing.assert_array_equal(learn(text)[1], learn(text, words)[1])


@given(st.lists(st.sets(st.sampled_from(["a", "b", "flag"]), min_size=1), min_size=1, max_size=4), st.booleans())
def test_leaving_out_redundant_columns_loses_none_of_the_model(terms, intercept):
    matrix = learn(" + ".join([str(int(intercept)), *(":".join(sorted(term)) for term in terms)]))[1]
    cells = [pd.get_dummies(FRAME.groupby(sorted(term)).ngroup()).T for term in terms]
    rank = np.linalg.matrix_rank
    assert rank(matrix) == rank(np.vstack(cells)) == rank(np.vstack([matrix, *cells]))


def test_columns_are_named_by_their_levels():
    assert learn("flag / x")[0].names == ("Intercept", "flag", "flag[FALSE]:x", "flag[TRUE]:x")
    assert learn("cut(t, c(0, 8, Inf))")[0].names[1] == "cut(t,c(0,8,Inf))[T.(8,Inf]]"
    assert learn("ordered(dose)")[0].names[1:] == ("ordered(dose)[.L]", "ordered(dose)[.Q]")


DATES = pd.Timestamp("2024-01-01") + pd.to_timedelta(FRAME.t * 3, "D")
DAYS = 19723 + 3.0 * FRAME.t


@pytest.mark.parametrize(
    "column",
    [DATES, DATES.dt.date, DATES.dt.strftime("%Y-%m-%d"), DATES.dt.tz_localize("Asia/Tokyo")],
    ids=["datetime", "date", "text", "zone"],
)
@pytest.mark.parametrize(
    ("term", "want"),
    [
        ("day", DAYS),
        ("as.numeric(day - as.Date('2024-01-01'))", 3 * FRAME.t),
        ("difftime(day, min(day), units='weeks')", 3 * (FRAME.t - 1) / 7),
        ("I(day >= '2024-02-01')", FRAME.t >= 11),
        ("I(weekdays(day) == 'Monday')", FRAME.t % 7 == 0),
    ],
)
def test_a_date_is_the_days_since_1970(column, term, want):
    design, matrix, _ = learn(term, FRAME.assign(day=column))
    np.testing.assert_allclose(matrix[1], want.astype(float))
    np.testing.assert_allclose(design.matrix(Rows(FRAME.assign(day=DATES)[:2])), matrix[:, :2])


def test_dates_and_numbers_are_not_mixed_up():
    design = learn("day", FRAME.assign(day=DATES))[0]
    with pytest.raises(zi.InputError, match="'day' must hold dates"):
        design.matrix(Rows(FRAME.assign(day=FRAME.t)))
    with pytest.raises(zi.InputError, match="'2024-02-30' in row 3"):
        learn("day", FRAME.assign(day=DATES.astype(str).mask(FRAME.index == 2, "2024-02-30")))


@pytest.mark.parametrize(
    "terms",
    ["factor(arm)", "factor(arm, levels=c(7, 1, 3))", "relevel(arm, ref=3)", "relevel(factor(arm), ref='7')",
     "I(arm == 3)", "I(arm %in% c(1, 7))", "I(arm > 2)", "as.numeric(arm)", "I(arm * x)", "C(arm, Treatment(7))"],
)  # fmt: skip
def test_the_code_of_a_value_label_stands_for_it(terms, tmp_path):
    codes = FRAME.assign(arm=np.array([1, 3, 7])[FRAME.dose])[["arm", "x", "y"]]
    pyreadstat.write_sav(codes, tmp_path / "t.sav", variable_value_labels={"arm": {1: "none", 3: "low", 7: "high"}})
    labelled = zi.read(tmp_path / "t.sav")
    design, matrix, _ = learn(terms, codes)
    np.testing.assert_array_equal(learn(terms, labelled)[1], matrix)
    np.testing.assert_array_equal(design.matrix(Rows(labelled)), matrix)
    all_low = Rows(labelled).replace("arm", pd.Categorical(["low"] * len(codes)))
    np.testing.assert_array_equal(design.matrix(all_low), design.matrix(Rows(codes.assign(arm=3))))


def test_the_positions_of_a_categorical_hold_for_new_rows_of_plain_numbers():
    design = learn("as.numeric(mg)", FRAME.assign(mg=pd.Categorical(10 * FRAME.dose, [20, 0, 10])))[0]
    assert design.matrix(Rows(pd.DataFrame({"mg": [0, 20]})))[1].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("ar1(t + 0 | a)", r"ar1\(\) .* not supported"),
        ("exp(t + 0 | a)", r"exp\(\) .* not supported"),
        ("s(t)", r"s\(\) .* write ns"),
        ("I(x - ave(x, a))", r"ave\(\) .* not supported"),
        ("scale(x)[, 1]", "Indexing"),
        ("poly(x, t, degree=2)", "poly takes one column"),
        ("ns(t, df=3, knots=8)", "df or knots"),
        ("ns(t, dof=3)", "ns takes the arguments x, df, knots"),
        ("cut(t, c(4, 8, 16))", r"no level for row \d+"),
        ("factor(a, 'q')", "outside its levels"),
        ("C(a, contr.treatment(2))", "for 2 levels, but the factor has 3"),
        ("I(t == c(1, 2))", "use %in%"),
        ("I(flag == F)", "could be the column or the logical"),
        ("t > 8", r"Wrap 't>8' in I\(\)"),
        (". - X", "spell it exactly"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(terms, message):
    with pytest.raises(zi.InputError, match=message):
        learn(terms, FRAME.assign(F=1))


def test_a_design_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr("zinflate.formula.design.memory_bytes", lambda: 10_000)
    with pytest.raises(zi.InputError, match="A design of 6 columns needs about"):
        Design.learn("a * b", Rows(FRAME))


def test_a_design_needs_no_processor_backend():
    code = (
        "import pandas as pd; from zinflate.formula.design import Design, Rows;"
        "print(Design.learn('x', Rows(pd.DataFrame({'x': [2, 3]})))[1].tolist())"
    )
    only_gpu = os.environ | {"JAX_PLATFORMS": "cuda"}
    done = subprocess.run([sys.executable, "-c", code], env=only_gpu, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[[1.0, 1.0], [2.0, 3.0]]"
