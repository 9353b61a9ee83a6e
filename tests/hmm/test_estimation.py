"""Both methods against peers, closed forms and simulated truths."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import zinflate as zi
from zinflate.engines.hmm import bayes as samplers
from zinflate.engines.hmm.integration import Anchors
from zinflate.sampling import chains
from zinflate_kernels.hmm.objective import Problem
from zinflate_kernels.hmm.parameters import log_vague


def design(people, weeks):
    subject, week = np.indices((people, weeks)).reshape(2, -1)
    return pd.DataFrame({"subject": subject, "week": week + 1, "male": subject % 2, "days": 7 - (week % 5 == 4)})


def assert_recovers(fit, truth):
    assert fit.converged
    assert fit.flags == {}
    scores = (fit.parameters.estimate - pd.Series(truth)) / fit.parameters.se
    assert scores.abs().max(skipna=False) < 3.5


def test_maximum_equals_depmix(shared, reference):
    data = pd.read_csv(shared / "data/ctn_weekly.csv.gz").query("trial == 'ctn51'")
    data = data[data.groupby("id").week.transform("min") == -4].assign(y=data.cocaine.where(data.days == 7))
    model = {"family": "poisson", "transition": "~ (post + male) * previous", "subject_effects": False}
    found = zi.hmm("y ~ 1", data, subject="id", time="week", **model, method="ml").to_dict()
    expected, estimate = (
        reference["max_likelihood"],
        {k: v["estimate"] for k, v in found["parameters"].items()},
    )
    assert found["converged"]
    assert found["n_obs"] == expected["observed"]
    assert found["loglik"] == pytest.approx(expected["loglik"], abs=1e-6)
    low = np.array([estimate[name] for name in ("trans_intercept", "trans_coef[post]", "trans_coef[male]")])
    more = [estimate[name] for name in ("persistence", "trans_coef[post:previous]", "trans_coef[male:previous]")]
    means = estimate["mu_low"] + np.array([0, np.exp(estimate["mu_log_gap"])])
    ours = {"p_init": estimate["p_init"], "from_low": low, "from_high": low + more, "log_mean": means}
    for name, value in expected["estimate"].items():
        np.testing.assert_allclose(ours[name], value, atol=2e-4)


def test_posterior_equals_stan(shared, reference, options):
    fit = zi.hmm("count ~ 1", shared / "data/hmm_sim.csv", **options)
    found, stan = fit.parameters, pd.DataFrame(reference["posterior"]["summary"]).T
    assert fit.converged
    assert sorted(found.index) == sorted(stan.index)
    error = np.sqrt(stan.sd**2 / found.ess + stan.mcse_mean**2)
    assert ((found.estimate - stan["mean"]) / error).abs().max() < 4
    assert (found.se / stan.sd - 1).abs().max() < 0.15
    # The specification's values for leaving out a person, and a week.
    assert fit.criteria().lpml.elpd == pytest.approx(-1217, abs=1)
    assert fit.criteria("time").lpml.elpd == pytest.approx(-1182.7, abs=1.5)


def test_sampling_the_effects_agrees_with_integrating_them_out(bayes, monkeypatch):
    monkeypatch.setattr(samplers, "_JOINT_SUBJECTS", 0)
    other = bayes.refit()
    assert bayes.converged
    assert other.converged
    assert "HMC" in bayes.to_dict()["sampler"]
    assert "importance" in other.to_dict()["sampler"]
    one, two = bayes.parameters, other.parameters
    assert ((one.estimate - two.estimate) / np.sqrt(one.se**2 / one.ess + two.se**2 / two.ess)).abs().max() < 4


def test_a_stopped_run_resumes_to_the_same_draws(bayes, options, tmp_path, monkeypatch):
    blocks, run_block = [], chains.run_block

    def counted(*arguments):
        blocks.append(arguments[4])
        if stop and arguments[4] >= 200:
            raise KeyboardInterrupt
        return run_block(*arguments)

    monkeypatch.setattr(chains, "run_block", counted)
    stop = True
    with pytest.raises(KeyboardInterrupt):
        zi.hmm("count ~ 1", "example:states", **options, checkpoint=tmp_path / "run")
    stop, blocks[:] = False, []
    assert zi.hmm("count ~ 1", "example:states", **options, checkpoint=tmp_path / "run").to_dict() == bayes.to_dict()
    assert min(blocks) == 200
    with pytest.raises(zi.InputError, match="other data"):
        zi.hmm("count ~ 1", "example:states", **options, lasso=2, checkpoint=tmp_path / "run")


def test_a_short_run_is_not_converged(bayes):
    short = bayes.refit(draws=20)
    assert not short.converged
    assert "NOT CONVERGED" in short.summary()[:200]


def test_standard_errors_come_from_the_curvature_of_the_likelihood(ml, x64):
    ml = ml.refit(errors="model")
    integrator, point = ml.subjects.integrator, ml.estimate.point
    rule, steps = integrator.place(ml.estimate.centre, 1e-7).rule, 2e-3 * np.eye(len(point))

    def loglik(moves):
        values = (point + moves).reshape(-1, len(point))
        return integrator.logliks(Anchors(values, np.zeros(len(values), int)), rule).sum(1).reshape(moves.shape[:-1])

    assert ml.converged
    assert ml.loglik == pytest.approx(loglik(0 * point), abs=0.005)
    free = ml.parameters.se.notna().to_numpy()
    same, opposed = steps[free, None] + steps[free], steps[free, None] - steps[free]
    hessian = (loglik(same) + loglik(-same) - loglik(opposed) - loglik(-opposed)) / (4 * 2e-3**2)
    # The first parameter is reported as a probability, not as its logit.
    np.testing.assert_allclose(ml.parameters.se[free][1:], np.sqrt(np.diag(np.linalg.inv(-hessian)))[1:], rtol=0.01)


def test_units_of_a_covariate_do_not_matter(plain, example):
    rescaled = plain.refit(example.assign(age_z=2e6 + 1e5 * example.age_z))
    assert rescaled.loglik == pytest.approx(plain.loglik, abs=1e-5)
    ours, theirs = (fit.parameters.loc["trans_coef[age_z]"] for fit in (rescaled, plain))
    np.testing.assert_allclose(ours * 1e5, theirs, rtol=1e-3)


def test_an_infinite_coefficient_is_flagged(plain, example):
    fit = plain.refit(example.assign(count=np.where(example.male == 1, example["count"], example["count"] + 1)))
    assert fit.converged
    assert "separation" in fit.flags
    assert np.isnan(fit.parameters.se["zero_coef[male]"])
    assert np.isfinite(fit.parameters.se["trans_coef[male]"])
    assert "No finite estimate" in fit.summary()


def test_a_nearly_empty_state_is_flagged(plain, example):
    counts = np.random.default_rng(0).poisson(2, len(example))
    counts[40:42] = 60
    assert "empty_state" in plain.refit(example.assign(count=counts)).flags


def test_three_states_with_amounts_are_recovered():
    truth = {"p_init[1]": 0.3, "p_init[2]": 0.3, "trans_intercept[1]": -2, "trans_intercept[2]": -3}
    truth |= {"persistence[1,1]": 4, "persistence[1,2]": 3, "persistence[2,1]": 3, "persistence[2,2]": 6}
    truth |= {"trans_coef[male,1]": 0.5, "trans_coef[male,2]": -0.5, "mu_low": -3, "mu_log_gap[1]": 1}
    truth |= {"mu_log_gap[2]": 0.7, "log_amount[0]": 0, "log_amount[1]": 0.5, "log_amount[2]": 1.5}
    truth |= {"log_amount_spread": -0.5}
    model = {"family": "binomial", "trials": "days", "transition": "~ male", "states": 3, "amount": "grams"}
    stated = zi.hmm(
        "y ~ 1",
        design(200, 20),
        subject="subject",
        time="week",
        **model,
        subject_effects=False,
        parameters=truth,
    )
    data = stated.simulate(seed=1)
    fit = stated.refit(data, method="ml")
    assert_recovers(fit, truth)
    assert (fit.states.state == data.true_state).mean() > 0.9
    ranking = fit.compare_states([2, 3]).table
    assert ranking.model.tolist() == ["3-state binomial", "2-state binomial"]
    assert ranking.aic.iloc[0] == pytest.approx(fit.aic)


def test_an_unknown_change_point_is_recovered_under_a_second_order_hurdle():
    truth = {
        "p_init": 0.6,
        "trans_intercept": -1.5,
        "persistence": 2.5,
        "persistence2": 1,
        "trans_coef[post]": -2,
    }
    truth |= {"zero_intercept[0]": 1, "zero_intercept[1]": -2, "mu_low": 0, "mu_log_gap": 0.4}
    model = {"family": "poisson", "zero": "hurdle", "order": 2, "change_point": 8, "change_shape": "step"}
    stated = zi.hmm(
        "y ~ 1",
        design(200, 12),
        subject="subject",
        time="week",
        **model,
        subject_effects=False,
        parameters=truth,
    )
    fit = stated.refit(stated.simulate(seed=2), change_point="unknown", method="ml")
    assert_recovers(fit, truth)
    assert fit.change_point.index.tolist() == list(range(3, 13))
    assert fit.change_point[8] > 0.95


def test_jumps_under_the_papers_prior_follow_the_effects_posterior(bayes, x64):
    from zinflate_kernels.hmm.unpooled import UnpooledStep

    layout = dataclasses.replace(bayes.layout, specification=dataclasses.replace(bayes.specification, prior="paper"))
    model, values = layout.model, bayes.estimate.point[: layout.model.size]
    subject = int(bayes.data.groupby("subject")["count"].std().argmax())
    one = jax.tree.map(lambda array: array[..., [subject]], bayes.subjects.series.panel)
    problem = Problem(jax.tree.map(lambda x: np.repeat(x, 400, -1), one), None, None, None, None, None)

    def jump(scores, key):
        return UnpooledStep(model, 0)._jump(key, values, problem, scores), None

    drawn = jax.lax.scan(jump, np.full((2, 1, 400), -3.0), jax.random.split(jax.random.key(0), 100))[0][:, 0]
    axis = np.arange(-7.5, 6, 0.04)
    grid = np.stack(np.meshgrid(axis, axis)).reshape(2, -1, 1)
    log_weights = jax.jit(lambda: model.logliks(values[:, None], one, grid) + model.effect_log_density(grid))()
    weights = np.exp(log_weights[:, 0] - log_weights.max())
    for scores, nodes in zip(drawn, grid[..., 0], strict=True):
        ours, exact = (np.tanh(np.exp(log_vague(x))) for x in (scores, nodes))
        assert stats.ttest_1samp(ours, np.average(exact, weights=weights)).pvalue > 0.001


def test_one_long_series_is_recovered():
    truth = {"p_init": 0.5, "trans_intercept": -2, "persistence": 4, "mu_low": -1, "mu_log_gap": 0.8}
    model = {"subject": "subject", "time": "week", "family": "poisson", "subject_effects": False}
    stated = zi.hmm("y ~ 1", design(1, 10_000), **model, parameters=truth)
    fit = stated.refit(stated.simulate(), method="ml")
    assert fit.converged
    # One series shows its first state once, so that probability is estimated as 0 or 1.
    assert list(fit.flags) == ["boundary_initial"]
    assert ((fit.parameters.estimate - pd.Series(truth)) / fit.parameters.se).drop("p_init").abs().max() < 3.5
