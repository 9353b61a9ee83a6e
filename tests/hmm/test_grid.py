"""The grid of models: traced without compiling, and a seeded sample fitted, checked by brute force and used.

ZINFLATE_GRID_FITS=20 fits a larger sample.
"""

import itertools
import os
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import zinflate as zi
from tests.hmm import oracle
from zinflate.engines.hmm.criteria import subject_logliks
from zinflate.engines.hmm.integration import Integrator
from zinflate.engines.hmm.plots import PLOTS
from zinflate_kernels.hmm import marginal, paths

CORE = {
    "family": ["poisson", "negbin", "negbin1", "binomial", "betabinomial"],
    "zero": ["none", "inflated", "hurdle"],
    "kind": ["subject effects", "no effects", "lagged", "ar_error"],
}
OTHERS = {
    "order": [1, 2],
    "states": [2, 3],
    "emission_lag": [0, 1],
    "amount_family": [None, "lognormal", "gamma"],
    "formula": ["y ~ 1", "y ~ x + male + offset(log(hours))"],
    "transition": ["~ 1", "~ male * previous + x"],
    "change_point": [None, 3, [3, 5]],
    "cluster": [None, "site"],
    "errors": ["jackknife", "sandwich", "model"],
}
SHORT = 4


def grid():
    """Every combination of `CORE`, with the other options drawn so that each pair of all options' values occurs."""
    random, seen, models = np.random.default_rng(0), set(), []
    for core in itertools.product(*CORE.values()):
        drawn = [
            dict(zip(CORE, core, strict=True)) | {name: own[random.integers(len(own))] for name, own in OTHERS.items()}
            for _ in range(20)
        ]
        models.append(max(drawn, key=lambda model: len(pairs(model) - seen)))
        seen |= pairs(models[-1])
    return [models[index] for index in random.permutation(len(models))]


def pairs(model):
    return set(itertools.combinations(map(str, model.items()), 2))


def arguments(model):
    options = {"subject": "id", "time": "week", "method": "ml"} | model
    kind = options.pop("kind")
    if kind in ("lagged", "ar_error"):
        options |= {"model": kind, "states": 2, "emission_lag": 0, "amount_family": None}
    options["subject_effects"] = kind == "subject effects"
    options["trials"] = "days" if "binomial" in model["family"] else None
    options["amount"] = options["amount_family"] and "grams"
    return options | {"amount_family": options["amount_family"] or "lognormal"}


def cohort(people, weeks=8):
    """Three states and extra zeros. The first few subjects have three weeks, so that brute force can follow."""
    random, state = np.random.default_rng(1), np.zeros((people, weeks), int)
    for week in range(weeks):
        stays = (random.random(people) < 0.7) & (week > 0)
        state[:, week] = np.where(stays, state[:, week - 1], random.integers(3, size=people))
    person, week = np.indices(state.shape).reshape(2, -1)
    data = pd.DataFrame({"id": person, "week": week + 1, "male": person % 2, "site": person % 7, "days": 20 - week})
    data = data.assign(x=random.normal(size=len(data)), hours=random.uniform(0.8, 1.2, len(data)))
    level = 1.7 * state.ravel() - 2.5 + 0.5 * random.normal(size=people)[person] + 0.3 * random.normal(size=len(data))
    data["y"] = 1.0 * random.binomial(data.days, expit(level)) * (random.random(len(data)) > 0.15)
    data["grams"] = np.exp(0.4 * state.ravel() + 0.5 * random.normal(size=len(data)))
    data.loc[1, "y"] = np.nan
    return data[(data.id >= SHORT) | (data.week <= 3)].sample(frac=1, random_state=0)


def label(model):
    return "-".join(str(model[name]) for name in CORE)


GRID = grid()
# The first has hidden states, so that the smallest sample tries every verb.
SAMPLE = GRID[[model["kind"] for model in GRID].index("no effects") :]


def test_the_grid_holds_every_pair_of_options():
    options = [[str((name, value)) for value in values] for name, values in (CORE | OTHERS).items()]
    wanted = {pair for two in itertools.combinations(options, 2) for pair in itertools.product(*two)}
    assert set().union(*map(pairs, GRID)) == wanted


class Laid(Exception):
    pass


@pytest.mark.parametrize("options", GRID, ids=label)
def test_every_model_traces(options, monkeypatch, x64):
    def stop(series, checkpoint):
        raise Laid(series)

    monkeypatch.setattr("zinflate.engines.hmm.fitting._estimate", stop)
    monkeypatch.setattr("zinflate.engines.hmm.design._log_constant", lambda law, count, trials: 0 * count)
    with pytest.raises(Laid) as caught:
        zi.hmm(data=cohort(40), **arguments(options))
    (series,) = caught.value.args
    model, panel, rule = series.layout.model, series.panel, Integrator.of(series).without_effects()
    values, (times, subjects) = np.zeros(model.size), panel.counts.shape
    logliks, scores = jax.eval_shape(partial(marginal.subject_scores, model), values, panel.at(0), rule)
    assert (logliks.shape, scores.shape) == ((subjects,), (subjects, model.size))
    if series.layout.specification.model == "hmm":
        new = jax.eval_shape(
            partial(paths.replicate, model), paths.Scenario(values, 0, np.zeros((2, subjects))), panel, 0
        )
        assert new.counts.shape == new.path.shape == (times, subjects)


@pytest.fixture(scope="module", params=SAMPLE[: int(os.environ.get("ZINFLATE_GRID_FITS", "1"))], ids=label)
def fitted(request):
    options, data = arguments(request.param), cohort(40)
    return options, data, zi.hmm(data=data, **options)


def test_a_fit_equals_brute_force(fitted, x64):
    options, data, fit = fitted
    change = 0 if fit.change_point is None else fit.change_point.idxmax()
    rows = data.assign(post=data.week >= change, post_weeks=(data.week - change).clip(0)).sort_values("week")
    brute_force = oracle.regression_loglik if "model" in options else oracle.hidden_loglik
    value = fit.parameters.estimate.to_dict()
    expected = [brute_force(options, value, rows[rows.id == person].to_dict("records")) for person in range(SHORT)]
    (found,) = subject_logliks(fit.subjects)
    assert fit.converged
    np.testing.assert_allclose(found[:SHORT], expected, atol=5e-3)
    if len(fit.layout.candidates) < 2:
        assert fit.loglik == pytest.approx(found.sum(), abs=0.02)


def test_every_verb_works_or_is_refused(fitted, tmp_path):
    options, data, fit = fitted
    fit.save(tmp_path / "fit", include_data=True)
    loaded = zi.load(tmp_path / "fit")
    assert (loaded.summary(), loaded.to_dict()) == (fit.summary(), fit.to_dict())
    assert zi.compare([fit, loaded]).table.aic.nunique() == 1
    assert len(fit.autocorrelation("counts", pooled=True)) == 5
    intervals = [fit.effects, fit.transitions, fit.predict, partial(fit.predict, data, "p_zero")]
    intervals.append(
        partial(fit.forecast, data.assign(y=data.y.where(data.week < data.groupby("id").week.transform("max"))), 1)
    )
    tables = [fit.best_path, fit.simulate, fit.autocorrelation, lambda: fit.states]
    if "model" in options:
        for verb in [*intervals, *tables, fit.check, fit.study_effect, fit.competitors]:
            with pytest.raises(zi.InputError, match="no hidden states"):
                verb()
        return
    for verb in intervals:
        table = verb()
        assert table.estimate.notna().all()
        assert not (table.lower > table.upper).any()
        assert table.lower.notna().all() or fit.estimate.boundaries
    assert all(len(verb()) for verb in tables)
    assert fit.predict().index.equals(data.index)
    assert 0 <= fit.check().p_value <= 1
    if options["change_point"]:
        assert fit.study_effect(2).eligible == 40 - SHORT
    assert all(fit.plot(kind).axes for kind in PLOTS if options["change_point"] or kind != "change_point")
