"""The recursions against sums over every path."""

import itertools
import json

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, logsumexp
from scipy.stats import chisquare

from zinflate_kernels.distributions import Distribution
from zinflate_kernels.hmm import chain as chains
from zinflate_kernels.hmm import paths
from zinflate_kernels.hmm.markov import HiddenMarkov
from zinflate_kernels.hmm.panel import Columns, Panel

pytestmark = pytest.mark.usefixtures("x64")
SHAPES = [(2, 1), (3, 2)]


def random_chain(seed, states, order, scale=2.0, times=4):
    random = np.random.default_rng(seed)
    shapes = (states, 1), (times, *[states] * (order + 1), 1), (times, states, 1)
    return chains.Chain(*(scale * random.standard_normal(shape) for shape in shapes))


def every_path(chain):
    """All paths and their joint log-probabilities."""
    initial, transition = log_softmax(chain.initial[:, 0]), log_softmax(chain.transition[..., 0], -1)
    times, states, _ = chain.emission.shape
    found = np.array(list(itertools.product(range(states), repeat=times)))
    logp = initial[found[:, 0]] + chain.emission[np.arange(times), found, 0].sum(1)
    for t in range(1, times):
        logp += transition[t][tuple(found[:, max(t - lag, 0)] for lag in range(chain.order, -1, -1))]
    return found, logp


@jax.jit
def everything(chain):
    slopes = jax.grad(lambda chain: chains.log_likelihood(chain).sum())(chain)
    return chains.log_likelihood(chain), slopes, chains.beliefs(chain), chains.viterbi(chain, 4)


@pytest.mark.parametrize(("states", "order"), SHAPES)
@given(seed=st.integers(0, 2**32), scale=st.sampled_from([0.1, 2.0, 30.0]))
def test_recursions_equal_the_sum_over_paths(states, order, seed, scale):
    chain = random_chain(seed, states, order, scale)
    found, logp = every_path(chain)
    loglik, slopes, beliefs, (best, best_logp) = jax.device_get(everything(chain))
    assert loglik[0] == pytest.approx(logsumexp(logp), abs=1e-10)
    smoothed = np.einsum("p,ptk->tk", np.exp(logp - logsumexp(logp)), found[..., None] == np.arange(states))
    np.testing.assert_allclose(beliefs.smoothed[..., 0], smoothed, atol=1e-11)
    assert best[:, 0].tolist() == found[logp.argmax()].tolist()
    assert best_logp[0] == pytest.approx(logp.max(), abs=1e-10)
    direction = random_chain(seed + 1, states, order, 1e-5)
    up, down = (
        logsumexp(every_path(chains.Chain(*(a + sign * d for a, d in zip(chain, direction, strict=True))))[1])
        for sign in (1, -1)
    )
    change = sum(np.vdot(slope, step) for slope, step in zip(slopes, direction, strict=True))
    assert change == pytest.approx((up - down) / 2, abs=1e-12)


@pytest.mark.parametrize(("states", "order"), SHAPES)
def test_sampled_paths_follow_the_posterior(states, order):
    chain = random_chain(1, states, order, 0.5, times=3)
    _, logp = every_path(chain)
    many = chain._replace(emission=np.repeat(chain.emission, 40_000, -1))
    drawn = np.asarray(jax.jit(chains.sample_path)(jax.random.key(0), many))
    counts = np.bincount(states ** np.arange(2, -1, -1) @ drawn, minlength=len(logp))
    assert chisquare(counts, 40_000 * np.exp(logp - logsumexp(logp))).pvalue > 0.001


def test_ten_thousand_steps_do_not_underflow():
    chain = random_chain(2, 2, 1, times=10_000)
    chain = chain._replace(emission=chain.emission - 800)
    forward = log_softmax(chain.initial, 0) + chain.emission[0]
    for move, emission in zip(log_softmax(chain.transition, 2)[1:], chain.emission[1:], strict=True):
        forward = np.logaddexp(*(forward[:, None] + move)) + emission
    loglik, slopes, beliefs, _ = everything(chain)
    assert float(loglik[0]) == pytest.approx(logsumexp(forward), rel=1e-12)
    np.testing.assert_allclose(np.sum(slopes.emission, 1), 1, atol=1e-9)
    np.testing.assert_allclose(beliefs.smoothed, slopes.emission, atol=1e-9)


def reference_panel(case):
    """A case of the reference file as a model with subject effects, its parameters and its panel."""
    subjects, given, states, order = case["subjects"], case["params"], case["states"], case["order"]

    def cells(key, fill):
        rows = [subject.get(key, []) for subject in subjects]
        return np.array([row + [fill] * (6 - len(row)) for row in rows], float).T

    count, trials, none = cells("count", None), cells("trials", 7), np.zeros((0, len(subjects)))
    law = Distribution(
        "binomial" if case["family"] == "zib" else "poisson",
        "none" if given["zero_intercept"] is None else "inflated",
    )
    histories = np.array(list(itertools.product(range(states), repeat=order)))
    origins = np.hstack([np.eye(states)[state] for state in histories.T[::-1]] + [np.ones((len(histories), 2))])
    logits = [
        given["trans_logit"],
        *([given["lag2_logit"]] if order == 2 else []),
        np.transpose(given["trans_coef"]),
    ]
    panel = Panel(
        np.nan_to_num(count), ~np.isnan(count), trials, np.zeros((1, 1)),
        jax.jit(law.log_constant)(np.nan_to_num(count), trials), None, None,
        Columns(none, np.zeros((1, 0, 6, len(subjects)))),
        Columns(none, cells("w", [0, 0])[None]),
        Columns(np.ones((states * order, len(subjects))), cells("x", [0, 0])[None]),
    )  # fmt: skip
    model = HiddenMarkov(law, states, order, tuple(map(tuple, origins)), (0, 2), True, case["emission_lag"])
    groups = {
        "initial": np.log(given["init"][1:]) - np.log(given["init"][0]),
        "transition": np.vstack(logits).T[1:],
        "zero_intercept": given["zero_intercept"],
        "zero": given["zero_coef"],
        "low": 0,
        "log_gap": np.zeros(states - 1),
        "spread": [0, 0],
        "mean": [],
    }
    return model, np.concatenate([np.ravel(groups[name]) for name in model.groups]), panel


@pytest.mark.parametrize("index", range(12))
def test_reference_cases(shared, index):
    case = json.loads((shared / "reference/hmm.json").read_text())["exact"][index]
    model, values, panel = reference_panel(case)
    subjects, places = case["subjects"], model.places
    own = np.repeat(values[:, None], len(subjects), 1)
    own[places["low"]] = [subject["low"] for subject in subjects]
    own[places["log_gap"]] = np.log([subject["gaps"] for subject in subjects]).T

    def alone(values, subject, length):
        rows, scenario = panel.take(subject[None]), paths.Scenario(values, 0, np.zeros((2, 1)))
        slope = jax.value_and_grad(lambda at: model.logliks(at[:, None], rows, np.zeros((2, 1, 1))).sum())
        return (
            *slope(values),
            paths.expect(model, scenario, rows),
            paths.best_path(model, scenario, rows, length),
        )

    panel, alone = panel._replace(offset=np.zeros((1, len(subjects)))), jax.jit(alone)
    summed = np.zeros(len(values))
    for number, subject in enumerate(subjects):
        length, expected = len(subject["count"]), subject["expected"]
        loglik, slope, found, (path, logp) = jax.device_get(alone(own[:, number], np.array(number), length))
        assert loglik == pytest.approx(expected["loglik"], abs=1e-9)
        assert slope[places["low"]][0] == pytest.approx(expected["grad_low"], abs=1e-9)
        np.testing.assert_allclose(found.smoothed[:length, :, 0], expected["smoothed"], atol=1e-9, rtol=0)
        np.testing.assert_allclose(found.filtered[:length, :, 0], expected["filtered"], atol=1e-9, rtol=0)
        assert path[:length, 0].tolist() == expected["viterbi"]
        assert logp[0] == pytest.approx(expected["viterbi_logp"], abs=1e-9)
        summed += slope
    slopes = model.split(summed)
    assert slopes["transition"][0, -2] == pytest.approx(case["grad"]["trans_coef[1][0]"], abs=1e-9)
    if "zero_intercept" in slopes:
        assert slopes["zero_intercept"][0] == pytest.approx(case["grad"]["zero_intercept"], abs=1e-9)
