"""Choose a sampler for the model's structure, and get draws with each unit's log-likelihood."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from zinflate import device
from zinflate.engines.regression import fitter
from zinflate.engines.regression.bayes.mode import Mode
from zinflate.engines.regression.climbs import Climb
from zinflate.engines.regression.likelihoods.base import Likelihood
from zinflate.engines.regression.likelihoods.blocks import Blocks, Quadrature
from zinflate.engines.regression.likelihoods.laplace import Laplace
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate.sampling import Posterior, Settings, checked_against, sample_hamiltonian, sample_importance
from zinflate_kernels.regression import laplace, posteriors, priors
from zinflate_kernels.regression.priors import Prior

MOST_FOR_IMPORTANCE = 60
MOST_JOINT_SUBJECTS = 200
_IMPORTANCE_PROPOSALS = 3000
_MOST_POINTWISE = 30_000_000
_PRIOR_CHUNK = 50


@dataclass(frozen=True, eq=False)
class Drawn:
    """`posterior` has the coordinates as `position`. `units` (draws, units) is for every `stride`th draw."""

    posterior: Posterior
    units: np.ndarray
    stride: int


def prior_terms(prior: Prior, coordinates: np.ndarray) -> list[np.ndarray]:
    """The positions, the log prior on the natural scale, and the log prior of the coordinates."""
    padded = np.resize(coordinates, (-(-len(coordinates) // _PRIOR_CHUNK), _PRIOR_CHUNK, coordinates.shape[1]))
    found = device.run_all(priors.at_coordinates, (), prior, list(padded), 1)
    return [np.concatenate(column)[: len(coordinates)] for column in zip(*found, strict=True)]


def _target(likelihood: Blocks | Laplace, prior: Prior, mode: Mode, data: Any) -> posteriors.Target:
    padding = np.eye(likelihood.size)[:, likelihood.positions[0]]
    return posteriors.Target._make((prior, mode.coordinates, np.linalg.cholesky(mode.covariance), padding, data))


def _stride(draws: int, units: int) -> int:
    return -(-draws // max(100, _MOST_POINTWISE // units))


def likelihood_for(sample: Sample, scaling: Scaling) -> Likelihood:
    """The effects are integrated out wherever they can be, except in a small study with several factors."""
    if len(sample.groups) > 1 and scaling.random[0].count <= MOST_JOINT_SUBJECTS:
        return Laplace(sample, scaling)
    return fitter.likelihood_of(sample, scaling)


def draw(
    sample: Sample, scaling: Scaling, likelihood: Likelihood, prior: Prior, mode: Mode, settings: Settings
) -> Drawn:
    """With the effects integrated out, few parameters remain: importance sampling, or else NUTS."""
    if isinstance(likelihood, Laplace):
        return _sample_joint(likelihood, prior, mode, settings)
    assert isinstance(likelihood, Quadrature)
    climb, count = Climb(mode.position, mode.optimum.peak.rungs, 0.0, 1), len(likelihood.arrangements[0].subjects)
    weigh, remembered = likelihood.weigher(climb), dict[bytes, tuple[np.ndarray, float]]()

    def weighed(position: np.ndarray) -> tuple[np.ndarray, float]:
        found = remembered.get(position.tobytes()) or weigh(position)
        if len(remembered) * count < _MOST_POINTWISE:
            remembered[position.tobytes()] = found
        return found

    def log_density(points: np.ndarray, _: Any) -> np.ndarray:
        positions, _, log_prior = prior_terms(prior, points)
        with np.errstate(invalid="ignore"):
            return log_prior + [units.sum() + weight for units, weight in map(weighed, positions)]

    def with_units(posterior: Posterior) -> Drawn:
        coordinates = posterior.flat("position")
        stride = _stride(len(coordinates), count)
        found = device.side_by_side(weighed, prior_terms(prior, coordinates[::stride])[0])
        return Drawn(posterior, np.array([units for units, _ in found]), stride)

    def by_nuts(settings: Settings) -> Drawn:
        if not isinstance(likelihood, Blocks):
            return _sample_joint(Laplace(sample, scaling), prior, mode, settings)
        density = posteriors.Integrated(likelihood.layout, likelihood.capacity([climb.rungs]))
        target = _target(likelihood, prior, mode, likelihood.around(climb))
        return with_units(
            sample_hamiltonian(density, mode.coordinates.size, target, settings, posteriors.record_coordinates)
        )

    if mode.coordinates.size > MOST_FOR_IMPORTANCE:
        return by_nuts(settings)
    brief = dataclasses.replace(settings, max_draws=_IMPORTANCE_PROPOSALS)
    weighted = sample_importance(log_density, mode.coordinates, mode.covariance, (sample.y, prior), brief)
    if weighted.converged:
        return with_units(weighted)
    drawn = by_nuts(settings.beside("nuts"))
    return dataclasses.replace(drawn, posterior=checked_against(drawn.posterior, weighted, "position"))


def _sample_joint(likelihood: Laplace, prior: Prior, mode: Mode, settings: Settings) -> Drawn:
    """NUTS over the effects too."""
    static, start = (likelihood.structure,), likelihood.padded(mode.position)
    ((modes, _),) = device.run_all(laplace.posterior, static, likelihood.rows, [start])
    density, size = posteriors.Joint(likelihood.structure), mode.coordinates.size + modes.fine.size + modes.coarse.size
    target = _target(likelihood, prior, mode, (likelihood.rows, modes))
    posterior = sample_hamiltonian(density, size, target, settings, density.record, watch=["position"])
    units = posterior.flat("units")[:, : likelihood.subject_count]
    stride = _stride(*units.shape)
    return Drawn(
        dataclasses.replace(posterior, draws={"position": posterior.draws["position"]}),
        units[::stride].astype(float),
        stride,
    )
