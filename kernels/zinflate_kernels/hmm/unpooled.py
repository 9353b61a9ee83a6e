"""A Gibbs step for the paper's prior, under which a subject's effects are either nearly 0 or far from it.

No gradient leads from one to the other, so the effects jump by choosing among proposals, and NUTS moves the
parameters given them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import gumbel_r, norm

from zinflate_kernels.hmm.objective import Parameters, Problem, with_prior
from zinflate_kernels.hmm.parameters import VAGUE, Model
from zinflate_kernels.sampling.hamiltonian import ChainState, Hamiltonian

_PROPOSALS = 24
# A proposed score follows the prior's long tail, or lies where levels and gaps are of everyday size.
_TAIL, _EVERYDAY, _EVERYDAY_SD = math.log(VAGUE), 0.5, 0.6


class State(NamedTuple):
    chain: ChainState
    scores: Array


@dataclass(frozen=True)
class _Conditional:
    model: Model

    def __call__(self, position: Array, data: tuple[Problem, Array]) -> Array:
        problem, scores = data
        return with_prior(
            self.model,
            position,
            problem,
            lambda values: self.model.logliks(values[:, None], problem.panel, scores).sum(),
        )


def _nothing(position: Array, data: object) -> dict[str, Array]:
    return {}


@dataclass(frozen=True)
class UnpooledStep:
    model: Model
    warmup: int

    @property
    def _hamiltonian(self) -> Hamiltonian:
        return Hamiltonian(_Conditional(self.model), _nothing, self.warmup, None, True, 0.9)

    def start(self, position: Array, subjects: int) -> State:
        return State(self._hamiltonian.start(position), jnp.full((2, 1, subjects), _EVERYDAY))

    def __call__(self, key: Array, state: State, problem: Problem, iteration: Array) -> tuple[State, dict[str, Array]]:
        jump_key, move_key = jax.random.split(key)
        point = state.chain.point
        scores = self._jump(jump_key, self.model.constrain(problem.free(point.z)), problem, state.scores)
        density, slope = jax.value_and_grad(_Conditional(self.model))(point.z, (problem, scores))
        chain = state.chain._replace(point=point._replace(potential_energy=-density, z_grad=-slope))
        chain, draw = self._hamiltonian(move_key, chain, (problem, scores), iteration)
        return State(chain, scores), draw | Parameters(self.model)(chain.point.z, problem)

    def _jump(self, key: Array, values: Array, problem: Problem, scores: Array) -> Array:
        """Choose among the current scores (2, 1, N) and proposals, by their importance weights.

        Each coordinate is proposed either afresh, or around a centre drawn around its current value.
        """
        keys, shape = jax.random.split(key, 7), (2, _PROPOSALS - 1, scores.shape[2])
        noise = jax.random.normal(keys[0], shape)
        tail = jax.random.bernoulli(keys[1], shape=shape)
        afresh = jnp.where(tail, _TAIL + jax.random.gumbel(keys[2], shape), _EVERYDAY + _EVERYDAY_SD * noise)
        local = jax.random.bernoulli(keys[3], 0.3, scores.shape)
        width = 0.3 * jax.random.uniform(keys[4], scores.shape) ** 2
        nearby = scores + width * (jax.random.normal(keys[5], scores.shape) + noise)
        options = jnp.concatenate([scores, jnp.where(local, nearby, afresh)], 1)
        proposed = jnp.logaddexp(gumbel_r.logpdf(options, _TAIL), norm.logpdf(options, _EVERYDAY, _EVERYDAY_SD))
        log_weights = self.model.logliks(values[:, None], problem.panel, options) + self.model.effect_log_density(
            options
        )
        chosen = jax.random.categorical(keys[6], log_weights - jnp.where(local, 0.0, proposed).sum(0), 0)
        return jnp.take_along_axis(options, chosen[None, None], 1)
