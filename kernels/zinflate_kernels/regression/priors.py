"""The prior of a regression, and the unconstrained coordinates in which its posterior is sampled.

A position holds coefficients and then the entries of lower-triangular roots. Its coordinates are the
same, except that a root's row becomes its log length and the asinh of its entries over the diagonal one.
For two effects these are the log SDs and the atanh of the correlation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm


class Laws(NamedTuple):
    """A prior for each of some variables: Student's t, Laplace where `sharp`, or where `slab_share` is
    below 1 a mixture of two normals with SDs `scale` and `spike`."""

    location: Array
    scale: Array
    degrees: Array
    sharp: Array
    spike: Array
    slab_share: Array


class Prior(NamedTuple):
    """`combinations @ position` are the coefficients that `laws` speaks of; its remaining entries are SDs.

    `roots @ position` is the user's root of all effects' covariance, (effects, effects). `same_row` marks
    the pairs of entries in one row of a root, and `diagonal` gives each entry its row's diagonal entry.
    The Jacobian from the coordinates to SDs and correlations has the diagonal entries to `diagonal_powers`,
    over the SDs to `sd_powers`. Correlations have the LKJ(2) prior, their matrix's determinant.
    """

    laws: Laws
    combinations: Array
    roots: Array
    same_row: Array
    diagonal: Array
    diagonal_powers: Array
    sd_powers: Array


def position_of(prior: Prior, coordinates: Array) -> Array:
    on_diagonal = prior.diagonal == jnp.arange(coordinates.size)
    in_root = prior.same_row.any(axis=1)
    bounded = jnp.where(in_root, coordinates, 0.0)
    direction = jnp.where(on_diagonal, 1.0, jnp.sinh(bounded))
    length = jnp.sqrt(jnp.where(in_root, prior.same_row @ direction**2, 1.0))
    return jnp.where(in_root, jnp.exp(bounded[prior.diagonal]) * direction / length, coordinates)


def coordinates_of(prior: Prior, position: Array) -> Array:
    in_root, (length, ratio) = prior.same_row.any(axis=1), _polar(prior, position)
    on_diagonal = prior.diagonal == jnp.arange(position.size)
    return jnp.where(in_root, jnp.where(on_diagonal, jnp.log(length), jnp.arcsinh(ratio)), position)


def _polar(prior: Prior, position: Array) -> tuple[Array, Array]:
    """Each root entry's row length, and its ratio to the diagonal; 1 for a coefficient."""
    in_root = prior.same_row.any(axis=1)
    entries = jnp.where(in_root, position, 1.0)
    return jnp.sqrt(jnp.where(in_root, prior.same_row @ entries**2, 1.0)), entries / entries[prior.diagonal]


def slab_logits(laws: Laws, values: Array) -> tuple[Array, Array]:
    """The log densities of the slab and of the spike, with their shares."""
    slab = jnp.log(laws.slab_share) + norm.logpdf(values, laws.location, laws.scale)
    return slab, jnp.log1p(-laws.slab_share) + norm.logpdf(values, laws.location, laws.spike)


def _log_laws(laws: Laws, values: Array) -> Array:
    standard = (values - laws.location) / laws.scale
    student = -(laws.degrees + 1) / 2 * jnp.log1p(standard**2 / laws.degrees)
    mixture = jnp.logaddexp(*slab_logits(laws._replace(slab_share=jnp.minimum(laws.slab_share, 1 - 1e-12)), values))
    return jnp.where(laws.sharp, -jnp.abs(standard), jnp.where(laws.slab_share < 1, mixture, student)).sum()


def log_densities(prior: Prior, position: Array) -> tuple[Array, Array]:
    """Up to constants: the log prior of coefficients, SDs and correlations, and that of the coordinates."""
    sds = jnp.sqrt(((prior.roots @ position) ** 2).sum(1))
    in_root, (_, ratio) = prior.same_row.any(axis=1), _polar(prior, position)
    log_entries = jnp.log(
        jnp.where(prior.diagonal == jnp.arange(position.size), jnp.where(in_root, position, 1.0), 1.0)
    )
    # The determinant of a block's correlations is that of its covariance over the squared SDs.
    correlations = 2 * (log_entries.sum() - jnp.log(sds).sum())
    natural = _log_laws(prior.laws, jnp.concatenate([prior.combinations @ position, sds])) + correlations
    jacobian = prior.diagonal_powers @ log_entries - prior.sd_powers @ jnp.log(sds) + jnp.log1p(ratio**2).sum() / 2
    return natural, natural + jacobian


def expansion(prior: Prior, position: Array) -> tuple[Array, Array, Array, Array]:
    """The coordinates of `position`; their Jacobian by it; and the gradient and Hessian of their log prior."""

    def density(position: Array) -> Array:
        return log_densities(prior, position)[1]

    jacobian = jax.jacfwd(coordinates_of, 1)(prior, position)
    return (
        coordinates_of(prior, position),
        jacobian,
        jax.grad(density)(position),
        jax.hessian(density)(position),
    )


def at_coordinates(prior: Prior, coordinates: Array) -> tuple[Array, Array, Array]:
    """For draws of the coordinates: the positions, and both of `log_densities`."""
    positions = jax.vmap(position_of, (None, 0))(prior, coordinates)
    return positions, *jax.vmap(log_densities, (None, 0))(prior, positions)
