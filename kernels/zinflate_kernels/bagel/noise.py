"""Hamiltonian Monte Carlo on the item correlation and the thresholds, with the latent scores integrated out.

Written as loadings times independent normal factors, the shared noise leaves the items independent, so the
likelihood is a product of interval masses. The factors move along with the parameters, which they would
otherwise hold back. So do two scales that Gibbs steps change only slowly: one common to the thresholds, the
coefficients and their priors' spreads, and one of the spline's coefficients and their spread.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import ParamInfo

from zinflate_kernels import block_matrices
from zinflate_kernels.bagel import gaussian, normal, slots
from zinflate_kernels.bagel.chance import uniforms
from zinflate_kernels.bagel.model import SPLINE, Data, State, Tuning, unit_rows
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
    variances = -jnp.sum(prior.variance_shape * log_variances + prior.variance_scale * jnp.exp(-log_variances))
    if data.continuous:
        return lengths + variances + jnp.sum(2 * prior.noise[0] * log_gaps - prior.noise[1] * jnp.exp(2 * log_gaps))
    return lengths + variances - jnp.sum((log_gaps / prior.gap_sd) ** 2) / 2


def _carried(data: Data, change: Array) -> Array:
    """The log factor (Q, 1) on each item's coefficients for a change in the log gaps.

    A continuous item's coefficients are in units of its sigma, which they would pin if they stayed.
    """
    return change[:, None] if data.continuous else jnp.zeros((1, 1))


def _information(data: Data, log_gaps: Array, mean: Array, bends: Array, cell: normal.Interval) -> Array:
    """Given the factors: of each item's loadings, of each log gap and of the two scales."""
    by_lower, by_upper = cell.slopes

    def squared_slopes(direction: Array) -> Array:
        common, spline = direction[-2:]
        lower, upper = jax.jvp(data.bounds, (log_gaps,), (direction[:-2] + common,))[1]
        change = (common + _carried(data, direction[:-2])) * mean + spline * bends
        of_prior = 4 * data.prior.variance_shape.sum() * (common + spline) + 4 / data.prior.gap_sd**2
        return jnp.sum((by_lower * (lower - change) + by_upper * (upper - change)) ** 2) + of_prior

    of_scales = jax.lax.map(squared_slopes, jnp.eye(len(log_gaps) + 2))
    return jnp.concatenate([cell.information.sum(axis=1) + 2 / LENGTH_SD**2, of_scales])


def _draw_factors(loadings: Array, residual: Array, noise: Array) -> Array:
    rows, identity = unit_rows(loadings), jnp.eye(loadings.shape[1])
    spread = gaussian.solve(block_matrices.cholesky(rows.T @ rows + identity), identity)
    return spread.T @ (spread @ rows.T @ residual + noise)


def update(key: Array, state: State, data: Data, mean: Array, gain: Array) -> tuple[State, Array]:
    """The state, and whether the move diverged. `mean` is (Q, N); the tuning moves by `gain`, from 0 to 1."""
    (items, visits), (uniform_key, move_key) = mean.shape, jax.random.split(key)
    noise, shares, jitter = uniforms(uniform_key, (items + 1, visits), mean.shape, (2,))
    factors = _draw_factors(state.loadings, state.latent - mean, normal.quantile(noise))
    bends = slots.means(data.design, state.coefficients * (data.group == SPLINE), state.labels[data.person])
    position, unravel = ravel_pytree((factors, state.loadings, state.log_gaps, jnp.zeros(2)))

    live = data.live(state.edges) & (slots.sizes(state.labels, data.present, state.edges.shape[1]) > 0)[:, None]
    counts, squares = (
        live.sum(axis=(1, 2)),
        (live * state.coefficients**2).sum(axis=1) @ (1 / state.variances[data.group]),
    )

    def unpack(position: Array) -> tuple[Array, Array, Array, Array, Array]:
        """The factors, loadings and log gaps, each group's log scale, and the latent centres."""
        factors, loadings, log_gaps, (common, spline) = unravel(position)
        scale = jnp.exp(common + _carried(data, log_gaps - state.log_gaps))
        centre = scale * (mean + jnp.expm1(spline) * bends) + unit_rows(loadings) @ factors
        return factors, loadings, log_gaps + common, common + spline * (jnp.arange(3) == SPLINE), centre

    @jax.jit
    def potential(position: Array) -> Array:
        factors, loadings, log_gaps, log_scales, centre = unpack(position)
        lower, upper = data.bounds(log_gaps)
        prior = _log_prior(data, loadings, log_gaps, jnp.log(state.variances) + 2 * log_scales)
        if data.continuous:
            own = log_gaps - log_scales[0] - state.log_gaps
            prior += counts @ own - squares @ jnp.exp(2 * own) / 2
        return jnp.sum(factors**2) / 2 - normal.log_mass(lower - centre, upper - centre).sum() - prior

    log_step, information = state.tuning
    lightness = LIGHTNESS / information
    inverse_mass = jnp.concatenate([jnp.ones(factors.size), lightness[:items].repeat(items + 1), lightness[items:]])
    point = ParamInfo(position, *jax.value_and_grad(potential)(position))
    step_size = jnp.exp(log_step) * (0.85 + 0.3 * jitter[0])
    leapfrogs = jnp.minimum(jnp.ceil(TRAJECTORY * (0.5 + jitter[1]) / step_size), MAX_LEAPFROGS).astype(int)
    move = transition(move_key, potential, point, step_size, inverse_mass, leapfrogs=leapfrogs)

    _, loadings, log_gaps, log_scales, centre = unpack(move.point.z)
    (lower, upper), scales = data.bounds(log_gaps), jnp.exp(log_scales)
    cell = normal.interval(lower - centre, upper - centre)

    carried = jnp.exp(_carried(data, log_gaps - log_scales[0] - state.log_gaps))

    def tuned() -> Tuning:
        current = _information(data, log_gaps, carried * scales[0] * mean, carried * scales[SPLINE] * bends, cell)
        return Tuning(
            log_step + gain * (move.acceptance - TARGET_ACCEPTANCE),
            information + gain * (current - information),
        )

    return state._replace(
        coefficients=carried[:, :, None] * scales[data.group] * state.coefficients,
        log_gaps=log_gaps,
        loadings=loadings,
        variances=scales**2 * state.variances,
        latent=centre + cell.quantile(shares),
        tuning=jax.lax.cond(gain > 0, tuned, lambda: state.tuning),
    ), move.diverging
