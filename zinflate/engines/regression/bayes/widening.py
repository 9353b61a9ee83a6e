"""Widen a posterior where the data vary more than the model allows."""

import dataclasses
from typing import NamedTuple

import numpy as np

from zinflate.engines.regression.bayes.mode import Mode
from zinflate.engines.regression.climbs import FINE, Climb, Pull
from zinflate.engines.regression.likelihoods.base import Likelihood
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.sandwich import sandwich
from zinflate.engines.regression.scaling import Scaling
from zinflate.inference.covariance import Covariance
from zinflate.inference.widening import widened


class Widening(NamedTuple):
    """`covariance` is the sandwich at the mode. The `coordinates` are None where the draws stay as they are."""

    covariance: Covariance
    coordinates: np.ndarray | None


def widen(sample: Sample, scaling: Scaling, likelihood: Likelihood, mode: Mode, coordinates: np.ndarray) -> Widening:
    """`coordinates` (draws, parameters) are the sampler's."""
    pull = Pull(mode.prior_precision, mode.position)
    (peak,) = likelihood.climb([(0, Climb(mode.position, mode.optimum.peak.rungs, FINE, 1, pull=pull))])
    peak = likelihood.with_gradients(0, peak, pull)
    curvatures, vectors = peak.axes
    curvatures = np.maximum(curvatures, 1e-3)
    peak = dataclasses.replace(peak, hessian=-(vectors * curvatures) @ vectors.T)
    stated = sample, scaling, peak, vectors / np.sqrt(curvatures), mode.prior_precision
    covariance = sandwich(*stated, scaling.to_user).covariance
    if sample.terms.model.errors == "model" or not covariance.extra_dependence:
        return Widening(covariance, None)
    return Widening(covariance, widened(coordinates, sandwich(*stated, mode.jacobian).covariance))
