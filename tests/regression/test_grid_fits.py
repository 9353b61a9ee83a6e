"""A seeded sample of the shapes of regression: each against brute force, and through every verb."""

import json

import numpy as np
import pytest

import zinflate as zi
from tests.regression import grid
from zinflate.engines.regression.prediction import KINDS

DATA = grid.data(1)
# Brute force reaches three axes, and no crossed factors.
WITHIN_REACH = [
    shape
    for shape in grid.shapes()
    if shape.random
    and shape.method == "ml"
    and shape.structure != "crossed"
    and len(shape.random) * (1 + (shape.structure == "nested")) + shape.slope <= 3
]
ZERO_PART_ALONE = grid.Shape("hurdle", False, ("zero",), False, "subjects", False, False, "ml")
SAMPLE = [ZERO_PART_ALONE, *(WITHIN_REACH[i] for i in np.random.default_rng(0).choice(len(WITHIN_REACH), 4, False))]


@pytest.fixture(scope="module", params=SAMPLE, ids=str)
def fitted(request):
    return request.param, zi.fit(data=DATA, **request.param.arguments)


def test_the_likelihood_matches_brute_force(fitted):
    shape, fit = fitted
    assert fit.converged
    # Over the sites, Laplace's approximation adds to the quadrature's error.
    assert fit.loglik == pytest.approx(grid.loglik(shape, DATA, fit), abs=0.05 if shape.structure == "nested" else 0.02)


def test_every_verb_answers(fitted, tmp_path):
    shape, fit = fitted
    absent = {"p_ceiling": not shape.ceiling} | dict.fromkeys(
        ["p_structural", "structural_given_zero"], shape.zero != "inflated"
    )
    for kind in KINDS:
        options = {"count": 2} if kind == "probability" else {}
        if absent.get(kind):
            with pytest.raises(zi.InputError, match=kind):
                fit.predict(kind=kind)
            continue
        table = fit.predict(DATA[:9], kind, **options)
        assert ((table.lower <= table.estimate) & (table.estimate <= table.upper)).all()
    mean, drawn = fit.predict().estimate, fit.simulate(300)
    assert drawn.to_numpy().mean() == pytest.approx(mean.mean(), rel=0.1)
    assert fit.predict(per_subject=True).notna().all().all()
    (total, *shares), step = (
        fit.effects("x", values=[0, 1]).estimate,
        [fit.predict(DATA.assign(x=x)).estimate for x in (0, 1)],
    )
    assert (
        total
        == pytest.approx(sum(shares))
        == pytest.approx(np.average(step[1] - step[0], weights=fit.sample.weights), rel=1e-3)
    )
    assert np.isfinite(fit.residuals()).all() and fit.check().p.dropna().between(0, 1).all()
    assert fit.frequencies().expected.sum() == pytest.approx(fit.n_obs, rel=0.02)
    profile = fit.intervals().query("term == 'x'")
    assert ((profile.lower < profile.estimate) & (profile.estimate < profile.upper)).all()
    fit.save(tmp_path / "fit")
    assert zi.load(tmp_path / "fit").summary() == fit.summary()
    assert fit.refit().to_dict() == json.loads(json.dumps(fit.to_dict(), allow_nan=False))
