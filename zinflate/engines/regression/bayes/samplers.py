"""Choose a sampler for the model's structure, and get draws with each unit's log-likelihood."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from zinflate import device
from zinflate.engines.regression.bayes.mode import Mode
from zinflate.engines.regression.likelihoods.blocks import Blocks
from zinflate.engines.regression.likelihoods.laplace import Laplace
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.search import Climb
from zinflate.sampling import Posterior, Settings, sample_hamiltonian, sample_importance
from zinflate_kernels.padding import snug_size
from zinflate_kernels.regression import laplace, posteriors, priors, stage
from zinflate_kernels.regression.priors import Prior

MOST_FOR_IMPORTANCE = 60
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


def sample_integrated(sample: Sample, likelihood: Blocks, prior: Prior, mode: Mode, settings: Settings) -> Drawn:
    """With any effects integrated out, few parameters remain: importance sampling, or else NUTS."""
    climb, (arrangement,) = Climb(mode.position, mode.optimum.peak.rungs, 0.0, 1), likelihood.arrangements
    layout, capacity = likelihood.layout, likelihood.capacity([climb.rungs])
    data = jax.device_put((likelihood.tables, likelihood.whole(climb), likelihood.modes(climb)))
    target, count = _target(likelihood, prior, mode, data), len(arrangement.subjects)
    static = layout, capacity if layout.effects else stage.Capacity(snug_size(arrangement.levels[-1], 1), 0)
    remembered: dict[bytes, np.ndarray] = {}

    def units(coordinates: np.ndarray, position: np.ndarray) -> np.ndarray:
        found = remembered.get(coordinates.tobytes())
        if found is None:
            found = arrangement.by_subject(
                device.run_all(stage.unit_logliks, static, data, [target.padding @ position])[0]
            )
            if len(remembered) * count < _MOST_POINTWISE:
                remembered[coordinates.tobytes()] = found
        return found

    def log_density(points: np.ndarray, _: Any) -> np.ndarray:
        positions, _, log_prior = prior_terms(prior, points)
        with np.errstate(invalid="ignore"):
            return log_prior + [units(*pair).sum() for pair in zip(points, positions, strict=True)]

    posterior = None
    if mode.coordinates.size <= MOST_FOR_IMPORTANCE:
        brief = dataclasses.replace(settings, max_draws=_IMPORTANCE_PROPOSALS)
        posterior = sample_importance(log_density, mode.coordinates, mode.covariance, (sample.y, prior), brief)
    if posterior is None or not posterior.converged:
        density, later = posteriors.Integrated(layout, capacity), settings.beside("nuts") if posterior else settings
        posterior = sample_hamiltonian(density, mode.coordinates.size, target, later, posteriors.record_coordinates)
    coordinates = posterior.flat("position")
    stride = _stride(len(coordinates), count)
    pairs = zip(coordinates[::stride], prior_terms(prior, coordinates[::stride])[0], strict=True)
    return Drawn(posterior, np.array(device.side_by_side(lambda pair: units(*pair), pairs)), stride)


def sample_joint(likelihood: Laplace, prior: Prior, mode: Mode, settings: Settings) -> Drawn:
    """Several grouping factors, or many effects a group: NUTS over the effects too."""
    padded = likelihood.task(0, Climb(mode.position, (), 0.0)).start
    ((modes, _),) = device.run_all(laplace.posterior, (likelihood.structure,), likelihood.rows, [padded])
    density, size = (
        posteriors.Joint(likelihood.structure),
        mode.coordinates.size + modes.fine.size + modes.coarse.size,
    )
    target = _target(likelihood, prior, mode, (likelihood.rows, modes))
    posterior = sample_hamiltonian(density, size, target, settings, density.record, watch=["position"])
    units = posterior.flat("units")[:, : likelihood.subject_count]
    stride = _stride(*units.shape)
    return Drawn(
        dataclasses.replace(posterior, draws={"position": posterior.draws["position"]}),
        units[::stride].astype(float),
        stride,
    )
