"""From a log density to draws, by NUTS or HMC."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from zinflate.runtime import float64
from zinflate.sampling.chains import Watch, run_chains
from zinflate.sampling.posterior import Posterior
from zinflate.sampling.settings import Settings
lazy from zinflate_kernels.sampling.hamiltonian import Hamiltonian

# What a divergence multiplies the step size by.
CAUTION = 0.6


def _position(position: Array, data: Any) -> dict[str, Array]:
    return {"position": position}


def shorten_steps(state: Any) -> Any:
    step_size = np.asarray(state.tuning.step_size) * CAUTION
    return state._replace(tuning=state.tuning._replace(step_size=step_size))


@float64
def sample_hamiltonian(
    log_density: Callable[[Array, Any], Array],
    dimension: int,
    data: Any,
    settings: Settings,
    record: Callable[[Array, Any], dict[str, Array]] = _position,
    *,
    watch: Watch = None,
    trajectory: float | None = None,
    adapt_mass: bool = False,
    target_acceptance: float = 0.8,
) -> Posterior:
    """Sample `log_density(position, data)`, a density on vectors that is roughly standard normal.

    Chains start at standard normal draws. After a divergence the step is shortened and the draws start
    afresh; if that does not cure it, the result is not converged.

    Args:
        record: `(position, data) ->` the named quantities to keep.
        watch: Those of them that must converge, as in `run_chains`.
        trajectory: Use HMC, not NUTS, with lengths drawn from 0.5 to 1.5 times this.
        adapt_mass: Also learn each coordinate's scale. It needs a warm-up of 300 or so.
    """
    step = Hamiltonian(log_density, record, settings.warmup, trajectory, adapt_mass, target_acceptance)
    starts = np.random.default_rng(settings.seed).standard_normal((settings.chains, dimension))
    states = [step.start(position) for position in starts]
    sampler = "NUTS" if trajectory is None else "HMC"
    return run_chains(step, states, data, settings, sampler=sampler, watch=watch, calm=shorten_steps)
