"""Hamiltonian Monte Carlo on the item correlation and the thresholds, with the latent scores integrated out.

Written as loadings times independent normal factors, the shared noise leaves the items independent, so the
likelihood is a product of interval masses. The factors move along with the parameters, which they would
otherwise hold back. So does one common scale of the thresholds, the coefficients and their priors' spreads.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import ParamInfo

from zinflate_kernels.bagel import gaussian, normal
from zinflate_kernels.bagel.chance import uniforms
from zinflate_kernels.bagel.model import Data, State, Tuning, unit_rows
from zinflate_kernels.sampling.hamiltonian import transition

# NUTS stops when the factors turn back, near a length of 3, which is too soon for the correlations.
TRAJECTORY = 4.0
MAX_LEAPFROGS = 100
TARGET_ACCEPTANCE = 0.85
# Only a row's direction matters; its log length is held near zero with this spread.
LENGTH_SD = 0.15
# The parameters get this much less mass than their information, to keep up with the many factors.
LIGHTNESS = 3.0


def _log_prior(data: Data, loadings: Array, log_gaps: Array, log_variances: Array) -> Array:
    prior, log_length = data.prior, jnp.log(jnp.sum(loadings**2, axis=1)) / 2
    lengths = -jnp.sum((log_length / LENGTH_SD) ** 2 / 2 + loadings.shape[1] * log_length)
    variances = -jnp.sum(
        prior.variance_shape * log_variances + prior.variance_scale * jnp.exp(-log_variances)
    )
    if data.continuous:
        return (
            lengths
            + variances
            + jnp.sum(2 * prior.noise[0] * log_gaps - prior.noise[1] * jnp.exp(2 * log_gaps))
        )
    return lengths + variances - jnp.sum((log_gaps / prior.gap_sd) ** 2) / 2


def _information(data: Data, log_gaps: Array, mean: Array, cell: normal.Interval) -> Array:
    """Given the factors: of each item's loadings, of each log gap and of the common scale."""
    by_lower, by_upper = cell.slopes

    def squared_slopes(direction: Array, mean_change: Array) -> Array:
        lower, upper = jax.jvp(data.bounds, (log_gaps,), (direction,))[1]
        return jnp.sum(
            (by_lower * (lower - mean_change * mean) + by_upper * (upper - mean_change * mean)) ** 2
        )

    directions = jnp.concatenate([jnp.eye(len(log_gaps)), jnp.ones((1, len(log_gaps)))])
    scales = jax.lax.map(lambda pair: squared_slopes(*pair), (directions, jnp.eye(len(directions))[-1]))
    of_priors = 4 * data.prior.variance_shape.sum() * jnp.eye(len(directions))[-1] + 4 / data.prior.gap_sd**2
    return jnp.concatenate([cell.information.sum(axis=1) + 2 / LENGTH_SD**2, scales + of_priors])


def update(key: Array, state: State, data: Data, mean: Array, gain: Array) -> tuple[State, Array]:
    """The state, and whether the move diverged. `mean` is (Q, N); the tuning moves by `gain`, from 0 to 1."""
    (items, visits), (uniform_key, move_key) = mean.shape, jax.random.split(key)
    noise, shares, jitter = uniforms(uniform_key, (items + 1, visits), mean.shape, (2,))
    rows = unit_rows(state.loadings)
    root = gaussian.factor(rows.T @ rows + jnp.eye(items + 1))
    spread = jax.scipy.linalg.solve_triangular(root, jnp.eye(items + 1), lower=True)
    factors = spread.T @ (spread @ rows.T @ (state.latent - mean) + normal.quantile(noise))
    position, unravel = ravel_pytree((factors, state.loadings, state.log_gaps, jnp.zeros(())))

    def standardised(position: Array) -> tuple[Array, Array, Array]:
        factors, loadings, log_gaps, log_scale = unravel(position)
        centre = jnp.exp(log_scale) * mean + unit_rows(loadings) @ factors
        lower, upper = data.bounds(log_gaps + log_scale)
        return lower - centre, upper - centre, centre

    @jax.jit
    def potential(position: Array) -> Array:
        factors, loadings, log_gaps, log_scale = unravel(position)
        prior = _log_prior(data, loadings, log_gaps + log_scale, jnp.log(state.variances) + 2 * log_scale)
        return jnp.sum(factors**2) / 2 - normal.log_mass(*standardised(position)[:2]).sum() - prior

    log_step, information = state.tuning
    lightness = LIGHTNESS / information
    inverse_mass = jnp.concatenate(
        [jnp.ones(factors.size), lightness[:items].repeat(items + 1), lightness[items:]]
    )
    point = ParamInfo(position, *jax.value_and_grad(potential)(position))
    step_size = jnp.exp(log_step) * (0.85 + 0.3 * jitter[0])
    leapfrogs = jnp.minimum(jnp.ceil(TRAJECTORY * (0.5 + jitter[1]) / step_size), MAX_LEAPFROGS).astype(int)
    move = transition(move_key, potential, point, step_size, inverse_mass, leapfrogs=leapfrogs)

    _, loadings, log_gaps, log_scale = unravel(move.point.z)
    log_gaps, scale = log_gaps + log_scale, jnp.exp(log_scale)
    lower, upper, centre = standardised(move.point.z)
    cell = normal.interval(lower, upper)

    def tuned() -> Tuning:
        current = _information(data, log_gaps, scale * mean, cell)
        return Tuning(
            log_step + gain * (move.acceptance - TARGET_ACCEPTANCE),
            information + gain * (current - information),
        )

    return state._replace(
        coefficients=scale * state.coefficients,
        log_gaps=log_gaps,
        loadings=loadings,
        variances=scale**2 * state.variances,
        latent=centre + cell.quantile(shares),
        tuning=jax.lax.cond(gain > 0, tuned, lambda: state.tuning),
    ), move.diverging
