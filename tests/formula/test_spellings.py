"""Every verb takes a model as R, glmmTMB and pscl spell it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zinflate as zi
from zinflate.engines.bagel.design import Layout
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.sample import select

FRAME = pd.read_csv(Path(__file__).parent / "columns.csv").assign(
    n=lambda d: d.y + d.skewed + 1, rest=lambda d: d.n - d.y, word=lambda d: np.where(d.flag, "yes", "no"),
    used=lambda d: 1 * d.flag, id=np.arange(90) // 9, week=np.arange(90) % 9,
)  # fmt: skip
SMALL = FRAME[["y", "n", "x", "b", "id"]]


def stated(formula, frame=SMALL, **arguments):
    return Model.stated({"formula": formula, **arguments}, frame)


@pytest.mark.parametrize(
    ("formula", "arguments", "want"),
    [
        ("cbind(y, n - y) ~ x", {"family": "binomial"}, Model("y ~ x", "binomial", trials="n")),
        ("cbind(y, 30 - y) ~ x", {}, Model("y ~ x", "betabinomial", trials=30)),
        ("cbind(n - y, y) ~ .", {}, Model("I(n - y) ~ x + b + id", "betabinomial", trials="n")),
        ("y ~ . + (1 | id)", {"trials": "n"}, Model("y ~ x + b + (1|id)", "betabinomial", trials="n")),
        ("y ~ x | b", {"zero": "inflated"}, Model("y ~ x", "negbin", "inflated", "~ b")),
        ("y ~ x + (1 | id) | 1", {"zero": "hurdle"}, Model("y ~ x + (1 | id)", "negbin", "hurdle", "~ 1")),
        ("y ~ x", {"family": "nbinom2"}, Model("y ~ x", "negbin")),
        ("y ~ x", {"family": "nbinom1(link = 'log')"}, Model("y ~ x", "negbin1")),
        ("y ~ x", {"family": "truncated_poisson"}, Model("y ~ x", "poisson", "hurdle")),
        ("y ~ x | 1", {"family": "truncated_nbinom2"}, Model("y ~ x", "negbin", "hurdle", "~ 1")),
    ],
)
def test_spellings_from_r_state_the_same_model(formula, arguments, want):
    assert stated(formula, **arguments) == want


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("y + n ~ x", {}, r"several outcomes, which only compare takes. For their sum, write I\(y \+ n\)"),
        ("y ~ x | b", {}, "set zero to inflated or hurdle"),
        ("y ~ x | b | id", {"zero": "hurdle"}, "may have one"),
        ("y ~ x | b", {"zero": "hurdle", "zero_formula": "~ 1"}, "leave out zero_formula"),
        ("cbind(y, n - y) ~ x", {"trials": 30}, "leave out the argument trials"),
        ("cbind(y, n, id) ~ x", {}, "the successes and the failures"),
        ("y ~ x", {"family": "binomial"}, "other values than 0 and 1"),
        ("y ~ x", {"family": "binomial(link = 'probit')", "trials": "n"}, "link probit"),
        ("n ~ x", {"family": "truncated_poisson"}, "'n' has no zeros"),
        ("y ~ x", {"family": "compois"}, "compois"),
        ("y ~ offset(scale(n))", {}, "depends on the other rows"),
    ],
)
def test_spellings_that_contradict_or_are_unsupported_are_refused(formula, arguments, message):
    with pytest.raises(zi.InputError, match=message):
        stated(formula, **arguments)


@pytest.mark.parametrize(("outcome", "family"), [("flag", None), ("used", "binomial"), ("word", "binomial")])
def test_an_outcome_of_two_values_needs_no_trials(outcome, family):
    fit = zi.fit(f"{outcome} ~ b", FRAME, family=family)
    shares = FRAME.groupby("b").flag.mean()
    np.testing.assert_allclose(fit.predict(shares.index.to_frame()).estimate, shares, rtol=1e-6)


def test_successes_and_failures_give_the_trials():
    fit = zi.fit("cbind(y, rest) ~ b", FRAME, family="binomial")
    totals = FRAME.groupby("b")[["y", "n"]].transform("sum")
    want = FRAME.n * totals.y / totals.n
    np.testing.assert_allclose(fit.predict(FRAME[:5]).estimate, want[:5], rtol=1e-6)
    np.testing.assert_allclose(fit.refit().predict().estimate, want, rtol=1e-6)


def test_new_rows_do_not_move_a_mean_in_a_term_or_an_offset():
    fit = zi.fit("y ~ I(x - mean(x)) + offset(log(n / mean(n)))", FRAME, family="poisson")
    level, slope = fit.coefficients.estimate
    want = np.exp(level + slope * (FRAME.x - FRAME.x.mean())) * FRAME.n / FRAME.n.mean()
    np.testing.assert_allclose(fit.predict(FRAME[:2]).estimate, want[:2])


def test_a_row_without_its_cluster_is_dropped_and_counted():
    frame = FRAME.assign(site=(FRAME.id // 2).astype(str).mask(FRAME.index < 2))
    sample = select(Model("y ~ x", "poisson", cluster="site"), frame)
    assert sample.dropped == {"a missing value in site (2)": 2}
    assert sample.rows.index().tolist() == list(range(2, 90))


def test_bagel_reads_its_covariates_as_r_does():
    frame = FRAME[["id", "week", "dose", "flag", "x"]].assign(drug=1 * (FRAME.b == "u"))
    layout = Layout.learn(frame, "id", "week", ["dose"], ["drug"], "~ .", "~ flag:x", "none", False, None)
    assert layout.covariates.names == ["Intercept", "flag", "x"]
    assert layout.modifiers.names == ["Intercept", "flag[FALSE]:x", "flag[TRUE]:x"]


def test_compare_reads_them_as_fit_does():
    def logliks(formula, frame=FRAME, **arguments):
        return sorted(zi.compare(formula, frame, **{"zeros": ["none"]} | arguments).table.loglik)

    families = ["binomial", "poisson"]
    want = logliks("y ~ x", trials="n", families=families)
    assert logliks("cbind(y, rest) ~ x", families=families) == pytest.approx(want)
    assert logliks("flag ~ x") == pytest.approx([zi.fit("used ~ x", FRAME, family="binomial", trials=1).loglik])
    # Neither outcome is a covariate of the other.
    want = sorted(zi.fit(f"{outcome} ~ x", FRAME, family="poisson").loglik for outcome in "yn")
    assert logliks("y + n ~ .", FRAME[["y", "n", "x"]], families=["poisson"]) == pytest.approx(want)


@pytest.mark.parametrize(
    ("term", "name", "groups", "labels"),
    [
        ("cut(t, c(0, 4, 8, 16))", "t", pd.cut(FRAME.t, [0, 4, 8, 16]), ["(4,8] vs (0,4]", "(8,16] vs (0,4]"]),
        ("cut(t, c(0, 8, 16), labels=FALSE)", "t", FRAME.t > 8, ["12 vs 4"]),
        ("ordered(dose)", "dose", FRAME.dose, ["1 vs 0", "2 vs 0"]),
        ("factor(a, labels=c('x', 'y', 'z'))", "a", FRAME.a, ["q vs p", "r vs p"]),
        ("relevel(factor(dose), ref=2)", "dose", FRAME.dose.map({1: 0, 0: 1, 2: 2}), ["0 vs 1", "2 vs 1"]),
    ],
)
def test_the_effects_of_a_made_factor_are_differences_of_its_means(term, name, groups, labels):
    found = zi.fit(f"y ~ {term}", FRAME, family="poisson").effects(name).query("component == 'total'")
    means = FRAME.y.groupby(groups, observed=True).mean().to_numpy()
    assert found.contrast.tolist() == labels
    np.testing.assert_allclose(found.estimate, means[1:] - means[0], atol=1e-6)


def test_a_hidden_markov_model_reads_them_as_fit_does():
    arguments = {"subject": "id", "time": "week", "family": "binomial", "method": "ml", "subject_effects": False}
    frame = FRAME.assign(late=1 * (FRAME.week > 4), off=FRAME.x * ~FRAME.flag, on=FRAME.x * FRAME.flag)
    spelt = zi.hmm("cbind(y, rest) ~ flag:x", frame, transition="~ cut(week, 2)", **arguments)
    plain = zi.hmm("y ~ off + on", frame, trials="n", transition="~ late", **arguments)
    assert spelt.loglik == pytest.approx(plain.loglik)
    np.testing.assert_allclose(spelt.predict(frame[:9]).estimate, plain.predict(frame[:9]).estimate, rtol=1e-5)
    with pytest.raises(zi.InputError, match="several outcomes"):
        zi.hmm("y + rest ~ 1", frame, trials="n", **arguments)


def test_a_study_reads_them_as_fit_does():
    def table(**model):
        truth = {"family": "binomial", "parameters": {"mean": {"Intercept": 0, "treated": -0.5}}} | model
        return zi.study(truth, design={"people": 40}, replicates=3).table

    pd.testing.assert_frame_equal(table(formula="cbind(y, 7 - y) ~ treated"), table(formula="y ~ treated", trials=7))
