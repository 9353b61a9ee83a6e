"""NumPyro's NUTS and HMC kernels as steps of the sampling loop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.infer.hmc import hmc
from numpyro.infer.hmc_util import HMCAdaptState, IntegratorState, warmup_adapter
from numpyro.infer.util import ParamInfo

MAX_LEAPFROGS = 512
# Stands for a potential not yet evaluated: any finite proposal is accepted from it.
_UNKNOWN_POTENTIAL = 1e300


class Move(NamedTuple):
    point: ParamInfo  # position, potential, gradient
    acceptance: Array
    diverging: Array
    leapfrogs: Array


def transition(
    key: Array,
    potential: Callable[[Array], Array],
    point: ParamInfo,
    step_size: Array,
    inverse_mass: Array,
    *,
    max_depth: int = 10,
    leapfrogs: Array | None = None,
    shallow: Array | bool = False,
) -> Move:
    """One NUTS transition, or one of HMC with `leapfrogs` steps. `shallow` stops NUTS after one step.

    `point` must hold the potential and gradient under this `potential`: refresh both after a Gibbs step.
    """
    start, sample = hmc(potential, algo="NUTS" if leapfrogs is None else "HMC")
    state = start(
        point,
        num_warmup=1,
        step_size=step_size,
        inverse_mass_matrix=inverse_mass,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        num_steps=leapfrogs,
        trajectory_length=None,
        max_tree_depth=(1, max_depth),
        rng_key=key,
    )
    state = sample(state._replace(i=jnp.where(shallow, 0, 1)))
    point = ParamInfo(state.z, state.potential_energy, state.z_grad)
    return Move(point, state.accept_prob, state.diverging, state.num_steps)


class ChainState(NamedTuple):
    point: ParamInfo
    tuning: HMCAdaptState


@dataclass(frozen=True)
class Hamiltonian:
    """The step for `log_density(position, data)`, which tunes itself in its first `warmup` iterations."""

    log_density: Callable[[Array, Any], Array]
    record: Callable[[Array, Any], dict[str, Array]]
    warmup: int
    trajectory: float | None
    adapt_mass: bool
    target_acceptance: float

    def _adapter(self) -> tuple[Callable[..., HMCAdaptState], Callable[..., HMCAdaptState]]:
        return warmup_adapter(self.warmup, adapt_mass_matrix=self.adapt_mass, target_accept_prob=self.target_acceptance)

    @partial(jax.jit, static_argnums=0)
    def start(self, position: Array) -> ChainState:
        tuning = self._adapter()[0](IntegratorState(position), jax.random.key(0), position.size**-0.25)
        point = ParamInfo(position, jnp.array(_UNKNOWN_POTENTIAL), jnp.zeros_like(position))
        return ChainState(point, tuning._replace(rng_key=None))

    def __call__(
        self, key: Array, state: ChainState, data: Any, iteration: Array
    ) -> tuple[ChainState, dict[str, Array]]:
        # Iteration 0 is a step of length zero. It fills in the potential and its gradient
        # without a second copy of them to compile.
        first = iteration == 0
        step_size = state.tuning.step_size
        leapfrogs = None
        if self.trajectory is not None:
            key, jitter = jax.random.split(key)
            length = self.trajectory * jax.random.uniform(jitter, minval=0.5, maxval=1.5)
            leapfrogs = jnp.clip(jnp.ceil(length / step_size), 1, MAX_LEAPFROGS).astype(int)
        move = transition(
            key,
            lambda position: -self.log_density(position, data),
            state.point,
            jnp.where(first, 0.0, step_size),
            state.tuning.inverse_mass_matrix,
            leapfrogs=leapfrogs,
            shallow=first,
        )
        tuning = jax.lax.cond(
            ~first & (iteration < self.warmup),
            lambda: self._adapter()[1](iteration, move.acceptance, move.point, state.tuning),
            lambda: state.tuning,
        )
        draw = {**self.record(move.point.z, data), "diverging": move.diverging}
        return ChainState(move.point, tuning), draw
