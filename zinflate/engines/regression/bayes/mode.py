"""The posterior's mode and curvature, found by the one fitter with the prior as a pull."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from zinflate import device
from zinflate.engines.regression import fitter
from zinflate.engines.regression.climbs import ROUGH, Climb, Optimum, Pull
from zinflate.engines.regression.likelihoods.base import Likelihood
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate_kernels.regression import priors
from zinflate_kernels.regression.priors import Prior

_LEAST_SD = 0.05


@dataclass(frozen=True, eq=False)
class Mode:
    """`coordinates` and `covariance` are in the sampler's coordinates; `jacobian` is theirs by the position."""

    optimum: Optimum
    position: np.ndarray
    coordinates: np.ndarray
    covariance: np.ndarray
    jacobian: np.ndarray
    prior_precision: np.ndarray


def find_mode(sample: Sample, scaling: Scaling, likelihood: Likelihood, prior: Prior, seed: int) -> Mode:
    # Every law is replaced by a normal one of its scale, which is smooth and has one peak.
    laws: Any = prior.laws
    smooth = prior._replace(
        laws=laws._replace(
            sharp=np.zeros_like(laws.sharp),
            slab_share=np.ones_like(laws.scale),
            degrees=np.full_like(laws.scale, 1e12),
        )
    )
    count = len(prior.combinations)
    scaled = np.asarray(prior.combinations) / np.asarray(laws.scale)[:count, None]
    precision, anchor = scaled.T @ scaled, np.zeros(scaling.size)
    anchor[:count] = np.linalg.solve(prior.combinations[:, :count], laws.location[:count])
    precision[count:, count:] = np.eye(scaling.size - count) / 9
    (optimum,) = fitter.search(likelihood, [(sample, scaling)], seed, Pull(precision, anchor))
    position = optimum.peak.position
    for _ in range(8):
        position = _with_positive_diagonals(scaling, position)
        coordinates, jacobian, gradient, hessian = device.run_all(priors.expansion, (), smooth, [position])[0]
        sizes, axes = np.linalg.eigh(-hessian)
        precision = axes * np.maximum(np.abs(sizes), 1e-6) @ axes.T
        pull = Pull(precision, position + np.linalg.solve(precision, gradient))
        (peak,) = likelihood.climb([(0, Climb(position, optimum.peak.rungs, ROUGH, 30, pull=pull))])
        if (peak.position - position) @ -peak.hessian @ (peak.position - position) < 0.05:
            break
        position = peak.position
    curvatures, vectors = peak.axes
    root = jacobian @ vectors / np.sqrt(np.maximum(curvatures, 1e-3))
    # A checkpoint knows its run by these, and their last digits depend on the number of cores.
    found = _with_positive_diagonals(scaling, position), coordinates, root @ root.T
    position, coordinates, covariance = (np.round(values * 2**26) / 2**26 for values in found)
    return Mode(optimum, position, coordinates, covariance, jacobian, precision)


def _with_positive_diagonals(scaling: Scaling, position: np.ndarray) -> np.ndarray:
    """The same covariances, kept off their boundaries."""
    position = position.copy()
    for where in scaling.roots:
        signs = np.where(position[np.diag(where)] < 0, -1.0, 1.0)
        position[where[where >= 0]] *= np.broadcast_to(signs, where.shape)[where >= 0]
        position[np.diag(where)] = np.maximum(position[np.diag(where)], _LEAST_SD)
    return position
