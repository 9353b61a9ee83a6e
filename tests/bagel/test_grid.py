"""Every verb on a grid of models and tables. The sampler is traced, and random draws of its shapes stand in."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import zinflate as zi
from zinflate.engines.bagel import plots, sampler
from zinflate.sampling import Posterior

WORDS = ["none", "mild", "moderate", "severe"]
SCORES = {
    "binary": lambda scores: scores.clip(upper=1),
    "words": lambda scores: pd.Categorical.from_codes(scores.fillna(-1).astype(int), WORDS, ordered=True),
    "continuous": lambda scores: 50 + 10 * scores,
}
TABLES = {
    "indexed": lambda data: data.set_index(["id", "years"]),
    "shuffled": lambda data: data.assign(id=data.id.map("{:03d}".format)).sample(frac=1, random_state=0),
    "arrow": lambda data: data.convert_dtypes(dtype_backend="pyarrow").set_axis([7] * len(data)),
}
TERMS = [{}, {"covariates": "~ age", "modifiers": "~ 1"}, {"covariates": "~ site + log(age)", "modifiers": "~ site"}]
# An orthogonal array: any two values of the first four options meet in some model.
GRID = [
    (
        list(SCORES)[a],
        ["spline", "linear", "none"][b],
        [None, 1, 2][(a + b) % 3],
        (a + 2 * b) % 3,
        list(TABLES)[(a + b) % 3 - (a == 2)],
        (3 * a + b) % 2 == 0,
        1 + 2 * (a != b),
    )
    for a in range(3)
    for b in range(3)
]


def traced_chains(step, states, data, settings, *, watch, check, **_):
    state, draw = jax.eval_shape(step, jax.random.key(0), states[0], data, 0)
    assert jax.tree.map(np.shape, state) == jax.tree.map(np.shape, states[0])
    random, size = np.random.default_rng(0), (len(states), 10)
    draws = {name: random.uniform(0.1, 0.4, size + shape.shape).astype(shape.dtype) for name, shape in draw.items()}
    clusters = min(2, draws["edges"].shape[2])
    draws["labels"][:] = np.arange(draws["labels"].shape[2]) % clusters
    draws["clusters"][:] = clusters
    draws["edges"] = random.random(draws["edges"].shape) < (0.5 if data[0].prior.sparse else 1)
    draws["iteration"][:] = draws["coefficients_iteration"][:] = np.arange(10)
    del draws["diverging"]
    watch(draws), check(draws)
    return Posterior(draws, sampler.SAMPLER, "The draws are made up.", 0, 10)


@pytest.mark.parametrize("case", GRID, ids=str)
def test_every_verb_works(symptoms, model, monkeypatch, tmp_path, case):
    scores, time_effect, max_clusters, terms, table, sparse, width = case
    monkeypatch.setattr(sampler, "run_chains", traced_chains)
    items, drugs = model["items"][:width], model["drugs"][: 4 - width]
    plain = symptoms[symptoms.id <= 12].assign(site=lambda rows: np.where(rows.id % 3, "north", "south"))
    data = TABLES[table](plain.assign(**{item: SCORES[scores](plain[item]) for item in items}))
    options = {"time_effect": time_effect, "max_clusters": max_clusters, "sparse": sparse, **TERMS[terms]}
    if scores != "binary":
        options |= {"categories": WORDS} if scores == "words" else {"outcome": scores}
    fit = zi.bagel(data, subject="id", time="years", items=items, drugs=drugs, chains=2, **options)

    assert "Not converged" in fit.summary() and json.dumps(fit.to_dict(), allow_nan=False)
    assert ("by assumption" in fit.summary()) != sparse
    assert len(fit.edges) == len(fit.sizes) * len(items) * len(drugs) >= len(fit.select_edges())
    assert fit.clusters.index.equals(fit.membership.index) and len(fit.coclustering([3, "004"])) == 2
    assert fit.drug_use.visits.sum() == plain[drugs].to_numpy().sum() and fit.check().p.between(0, 1).all()
    assert fit.draws.posterior.sizes["chain"] == 2 and len(fit.baseline) and fit.cluster_count.sum() == 1
    for found in (fit.parameters, fit.covariate_effects, fit.modifier_effects, fit.drug_effects(3)):
        assert (found.lower <= found.upper).all()
    assert fit.simulate().index.equals(data.index) and fit.simulate(data[5:9]).index.equals(data.index[5:9])

    # The first subject's first item, straight from the coefficients.
    design, own = fit.layout.design(fit.visits)[0], fit.snapshots.coefficients[:, fit.snapshots.labels[0, 0], 0]
    means = own @ design
    by_hand = (
        fit.layout.outcomes.centre[0] + fit.units[:, 0] * means if scores == "continuous" else ndtr(means / 2**0.5)
    )
    predicted = fit.predict(kind=None)
    assert predicted.estimate[fit.visits.rows[0] * len(items)] == pytest.approx(by_hand.mean(), rel=1e-5)
    pd.testing.assert_series_equal(fit.predict(data).estimate, predicted.estimate)
    assert fit.recommend(3, [[], drugs]).p_best.sum() == pytest.approx(1)

    newcomer = plain[plain.id == 3].drop(columns=items).assign(id=99)
    fit.save(tmp_path / "fit")
    loaded = zi.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.predict(newcomer, "mean"), fit.predict(newcomer, "mean"))
    assert loaded.summary() == fit.summary() and len(loaded.simulate(newcomer)) == len(newcomer)
    fit.export(tmp_path / "edges.tex")
    personal = {name: {"subject": 3} for name in ("history", "effects", "network")}
    personal["regimens"] = {"subject": 3, "regimens": [[], drugs]}
    # Drawing is slow, so each model has a third of the plots.
    for kind in list(plots.PLOTS)[terms::3]:
        assert fit.plot(kind, **personal.get(kind, {})).axes
