"""Lay out every shape of regression and trace its programs, which compiles nothing."""

import functools
import itertools

import jax
import numpy as np
import pytest

from tests.regression import grid
from zinflate import device
from zinflate.engines.regression import fitter
from zinflate.engines.regression.bayes import samplers
from zinflate.engines.regression.bayes.priors import Priors
from zinflate.engines.regression.climbs import FINE, Climb
from zinflate.engines.regression.likelihoods.laplace import Laplace
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.sample import select
from zinflate.engines.regression.scaling import Scaling
from zinflate_kernels.regression import laplace, posteriors, stage

DATA = grid.data(0, people=24, visits=4)
GROUPED = {name: list(own) for name, own in itertools.groupby(grid.shapes(), lambda shape: shape[:3])}


class Traced(Exception):
    pass


def bayes_density(sample, scaling):
    """The log posterior that NUTS would sample, the length of its vector, and its data."""
    likelihood = samplers.likelihood_for(sample, scaling)
    if isinstance(likelihood, Laplace):
        modes = laplace.origin(likelihood.structure, likelihood.rows)
        density, extra, data = (
            posteriors.Joint(likelihood.structure),
            modes.fine.size + modes.coarse.size,
            (likelihood.rows, modes),
        )
    else:
        climb = Climb(np.zeros(scaling.size), likelihood.least_rungs, FINE)
        capacity = likelihood.capacity([climb.rungs])
        modes = stage.first_modes(likelihood.layout, capacity, likelihood.tables, np)
        density, extra, data = (
            posteriors.Integrated(likelihood.layout, capacity),
            0,
            (likelihood.tables, likelihood.task(0, climb), modes),
        )
    padding, prior = np.eye(likelihood.size)[:, likelihood.positions[0]], Priors(sample, scaling, {}).arrays()
    return (
        density,
        scaling.size + extra,
        posteriors.Target(prior, np.zeros(scaling.size), np.eye(scaling.size), padding, data),
    )


@pytest.mark.parametrize("shapes", GROUPED.values(), ids=[str(own[0]) for own in GROUPED.values()])
def test_every_shape_traces(shapes, x64, monkeypatch):
    # Weights, offsets and which groups meet are data, so most shapes share a program with another.
    seen = set()

    def trace(function, static, shared, items, *_, **__):
        kind = function, shape.slope
        if kind not in seen:
            seen.add(kind)
            found = jax.eval_shape(functools.partial(function, *static), shared, items[0])
            assert found.expansion.hessian.shape == (likelihood.size,) * 2
        raise Traced

    monkeypatch.setattr(device, "run_all", trace)
    # The shapes with the most factors and inputs come first, so that those are the ones traced.
    for shape in reversed(shapes):
        sample = select(Model(**shape.arguments), DATA)
        scaling = Scaling.of(sample)
        if shape.method == "bayes":
            density, size, target = bayes_density(sample, scaling)
            if (kind := (type(density), shape.slope)) not in seen:
                seen.add(kind)
                assert jax.eval_shape(density, np.zeros(size), target).shape == ()
        else:
            likelihood = fitter.likelihood_of(sample, scaling)
            assert len(set(likelihood.positions[0])) == scaling.size
            with pytest.raises(Traced):
                likelihood.climb([(0, Climb(np.zeros(scaling.size), likelihood.least_rungs, FINE))])
