"""The log-likelihood or log posterior of the population parameters, to climb or to sample."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp

from zinflate_kernels.hmm.marginal import Rule, log_integrand, subject_scores
from zinflate_kernels.hmm.panel import Panel
from zinflate_kernels.hmm.parameters import Model, Prior
from zinflate_kernels.newton import Expansion, Maximum, maximise

# How many of the latest steps correct the outer product of scores.
_SECANTS = 12


class Problem(NamedTuple):
    """A position x stands for the free coordinates `centre + basis @ x`.

    `log_weights` (C,) is the log prior of each candidate change point; minus infinity skips one.
    """

    panel: Panel
    rule: Rule
    prior: Prior
    centre: Any
    basis: Any
    log_weights: Any

    def free(self, position: Any) -> Any:
        return self.centre + self.basis @ position[: len(self.centre)]


def _marginal(model: Model, values: Array, problem: Problem) -> tuple[Array, Array]:
    """The log-likelihood, summed over change points, and each subject's share (N, P) of its gradient."""
    panel = problem.panel

    def add(candidate: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        logliks, scores = subject_scores(model, values, panel.at(candidate), problem.rule)
        value = logliks.sum() + problem.log_weights[candidate]
        summed = jnp.logaddexp(so_far[0], value)
        return summed, jnp.exp(so_far[0] - summed) * so_far[1] + jnp.exp(value - summed) * scores

    nothing = jnp.array(-jnp.inf), jnp.zeros((panel.subjects, len(values)))
    if panel.candidates == 1:
        return add(jnp.array(0), nothing)
    live = problem.log_weights > -jnp.inf
    order = jnp.nonzero(live, size=len(live))[0]
    return lax.fori_loop(0, live.sum(), lambda index, so_far: add(order[index], so_far), nothing)


class _Memory(NamedTuple):
    """The latest position, its gradient and the subjects' `scores` (N, P) by the free coordinates; then the secants."""

    position: Array
    gradient: Array
    scores: Array
    steps: Array
    changes: Array


def _corrected(information: Array, secant: tuple[Array, Array]) -> tuple[Array, None]:
    """The BFGS update, skipped where the step met no curvature."""
    step, change = secant
    pushed = information @ step
    update = jnp.outer(change, change) / (step @ change) - jnp.outer(pushed, pushed) / (step @ pushed)
    usable = step @ change > 1e-6 * jnp.linalg.norm(step) * jnp.linalg.norm(change)
    return jnp.where(usable, information + update, information), None


def climb(model: Model, problem: Problem, start: Array, free: Array, tolerance: float, max_evaluations: int) -> Maximum:
    """Maximise from `start`. The Hessian returned is an approximation; the gradient is exact."""

    # Few subjects' scores cannot span the parameters, so a typical curvature stands in for their product.
    observed = problem.panel.observed
    few, typical = jnp.clip(2 - observed.any(0).sum() / len(start), 0, 1), 0.02 * observed.sum()

    def expand(position: Array, past: _Memory) -> tuple[Expansion, _Memory]:
        coordinates = problem.free(position)
        values, slopes = jax.jvp(model.constrain, (coordinates,), (jnp.ones_like(position),))
        log_prior, prior_slope = jax.value_and_grad(model.log_prior)(coordinates, problem.prior)
        loglik, scores = _marginal(model, values, problem)
        chain_rule = slopes[:, None] * problem.basis
        gradient = scores.sum(0) @ chain_rule + prior_slope @ problem.basis
        precision = problem.prior.strength * (problem.prior.precision + problem.prior.rate)
        deviations = problem.prior.combination @ chain_rule
        information = (1 - few) * chain_rule.T @ (scores.T @ scores) @ chain_rule
        information += precision * deviations.T @ deviations
        information += (1e-3 + 0.1 * problem.prior.strength + few * typical) * jnp.eye(len(position))
        steps = jnp.concatenate([past.steps[1:], (position - past.position)[None]])
        changes = jnp.concatenate([past.changes[1:], jnp.where(free, past.gradient - gradient, 0.0)[None]])
        information = lax.scan(_corrected, information, (steps, changes))[0]
        memory = _Memory(position, gradient, scores * slopes, steps, changes)
        return Expansion(loglik + log_prior, gradient, -information), memory

    none, scores = jnp.zeros((_SECANTS, len(start))), jnp.zeros((problem.panel.subjects, len(start)))
    return maximise(expand, start, free, tolerance, max_evaluations, _Memory(start, none[0], scores, none, none))


@partial(jax.jit, static_argnums=0)
def locate(model: Model, free: Array, prior: Prior) -> tuple[Array, Array]:
    """The parameters at free coordinates (S, P), and the log prior density at each."""
    return jax.vmap(lambda row: (model.constrain(row), model.log_prior(row, prior)))(free)


@dataclass(frozen=True)
class MarginalDensity:
    """The log posterior of a position, with the subject effects integrated out."""

    model: Model

    def __call__(self, position: Array, problem: Problem) -> Array:
        @jax.custom_jvp
        def loglik(values: Array) -> Array:
            return _marginal(self.model, values, problem)[0]

        @loglik.defjvp
        def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            value, scores = _marginal(self.model, primals[0], problem)
            return value, scores.sum(0) @ tangents[0]

        return with_prior(self.model, position, problem, loglik)


@dataclass(frozen=True)
class JointDensity:
    """The log posterior of a position followed by one node (2, N) for each subject. It takes no blocks."""

    model: Model

    def __call__(self, position: Array, problem: Problem) -> Array:
        panel, nodes = problem.panel, position[self.model.size :].reshape(2, 1, -1)

        def given(values: Array, candidate: Array) -> Array:
            return log_integrand(self.model, values[:, None], panel.at(candidate), problem.rule.sites, nodes).sum()

        def loglik(values: Array) -> Array:
            if panel.candidates == 1:
                return given(values, jnp.array(0))
            return logsumexp(jax.vmap(given, (None, 0))(values, jnp.arange(panel.candidates)) + problem.log_weights)

        return with_prior(self.model, position, problem, loglik)


def with_prior(model: Model, position: Array, problem: Problem, loglik: Callable[[Array], Array]) -> Array:
    free = problem.free(position)
    return loglik(model.constrain(free)) + model.log_prior(free, problem.prior)


@dataclass(frozen=True)
class Parameters:
    """What a draw keeps."""

    model: Model

    def __call__(self, position: Array, problem: Problem) -> dict[str, Array]:
        return {
            "values": self.model.constrain(problem.free(position)),
            "position": position[: self.model.size],
        }
