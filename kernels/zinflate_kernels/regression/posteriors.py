"""Log posteriors for the Hamiltonian samplers, on vectors that are roughly standard normal."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels import block_matrices
from zinflate_kernels.regression import laplace, priors, stage
from zinflate_kernels.regression.layout import Layout
from zinflate_kernels.small_matrices import lower_times
from zinflate_kernels.special import log


class Target(NamedTuple):
    """A vector v stands for the coordinates `mode + spread @ v`; `padding @ position` is the kernel's."""

    prior: priors.Prior
    mode: Array
    spread: Array
    padding: Array
    likelihood: Any


def _position(vector: Array, target: Target) -> tuple[Array, Array]:
    """The kernel's position, and the log prior."""
    position = priors.position_of(target.prior, target.mode + target.spread @ vector[: target.mode.size])
    return target.padding @ position, priors.log_densities(target.prior, position)[1]


def record_coordinates(vector: Array, target: Target) -> dict[str, Array]:
    return {"position": target.mode + target.spread @ vector[: target.mode.size]}


@dataclass(frozen=True)
class Integrated:
    """The subjects' effects are integrated out. `likelihood` is the data of `stage.unit_logliks`."""

    layout: Layout
    capacity: stage.Capacity

    def __call__(self, vector: Array, target: Target) -> Array:
        tables, task, modes = target.likelihood
        position, log_prior = _position(vector, target)
        subjects = stage.no_subjects(self.layout, self.capacity, tables, modes)
        fixed = jax.lax.stop_gradient(position)
        (value, gradient, _), _ = stage.expand(self.layout, self.capacity, tables, task, fixed, subjects)
        # The stage has its own gradient, which this linear term hands to JAX.
        return log_prior + value + gradient @ (position - fixed)


@dataclass(frozen=True)
class Joint:
    """All effects are sampled too. `likelihood` is the rows and the effects' modes at the posterior mode.

    The rest of the vector is the effects' distance from a normal approximation that follows the
    parameters, so the geometry suits groups with little data and groups with much.
    """

    structure: laplace.Structure

    def __call__(self, vector: Array, target: Target) -> Array:
        by_subject, rest, noise = self._terms(vector, target)
        return by_subject.sum() + rest - (noise**2).sum() / 2

    def record(self, vector: Array, target: Target) -> dict[str, Array]:
        return record_coordinates(vector, target) | {"units": self._terms(vector, target)[0].astype(jnp.float32)}

    def _terms(self, vector: Array, target: Target) -> tuple[Array, Array, Array]:
        """Each subject's importance estimate of its integrated log-likelihood; the other terms; its noise."""
        (rows, modes), (position, log_prior) = target.likelihood, _position(vector, target)
        fine, coarse = jnp.split(vector[target.mode.size :], [modes.fine.size])
        noise = fine.reshape(modes.fine.shape)
        near = laplace.evaluate(self.structure, rows, position, modes, 0.2)
        (spread, coupling, schur_root), step = (
            near.curvature,
            laplace.newton_step(rows, near.curvature, near.gradient),
        )
        scaled = noise
        if coarse.size:
            coarse = block_matrices.coloured(schur_root, coarse)
            scaled -= (coupling * coarse[rows.met]).sum(-1)
        at = laplace.Scores(
            modes.fine + step.fine + jnp.stack(lower_times(spread, scaled)),
            modes.coarse + step.coarse + coarse,
        )
        values = laplace.evaluate(self.structure, rows, position, at, 0.2).values
        by_subject = values + log(jnp.diagonal(spread).prod(-1)) + (noise**2).sum(0) / 2
        rest = log_prior - at.coarse @ at.coarse / 2 - block_matrices.half_log_determinant(schur_root)
        return by_subject, rest, noise
