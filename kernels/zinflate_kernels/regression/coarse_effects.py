"""The coarse effects, as a root times standard scores, and what that does to a function's derivatives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels import block_matrices
from zinflate_kernels.block_matrices import Arrowhead
from zinflate_kernels.newton import Expansion


class Root(NamedTuple):
    """Lower triangular within each group. Row k has `bands[d, k]` at column k - d."""

    bands: Array

    @classmethod
    def of(cls, numbers: Array, entries: Array) -> Root:
        """`numbers` (bands, blocks, size) index the `entries`, with -1 for a zero."""
        return cls(jnp.append(entries, 0.0)[numbers.reshape(len(numbers), -1)])

    def times(self, right: Array) -> Array:
        return jnp.stack([jnp.roll(right, lag, 0).T * band for lag, band in enumerate(self.bands)]).sum(0).T

    def transposed_times(self, right: Array) -> Array:
        return jnp.stack([jnp.roll(right.T * band, -lag, -1) for lag, band in enumerate(self.bands)]).sum(0).T

    def after(self, blocks: Array) -> Array:
        """The transpose of `blocks` times the root."""
        return self.transposed_times(blocks.reshape(-1, blocks.shape[1])).reshape(blocks.shape).mT

    def precision(self, hessian: Array) -> Array:
        """Of the scores, given the blocks of a log-likelihood's `hessian` over the effects."""
        return jnp.eye(hessian.shape[1]) - self.after(self.after(hessian))


def _units(numbers: Array, count: int) -> Root:
    """The root's slope along each entry."""
    return jax.vmap(Root.of, (None, 0))(numbers, jnp.eye(count))


def over_scores(numbers: Array, entries: Array, scores: Array, given: Expansion) -> Expansion:
    """From a log-likelihood over (parameters, effects) to the log integrand over (parameters, entries, scores)."""
    root, units, (corner, edge, blocks) = Root.of(numbers, entries), _units(numbers, entries.size), given.hessian
    head, tail = jnp.split(given.gradient, [len(corner)])
    moves = jax.vmap(Root.times, (0, None), 1)(units, scores)
    bent = block_matrices.times(blocks, moves)
    turned = jax.vmap(Root.transposed_times, (0, None), 1)(units, tail)
    hessian = Arrowhead(
        jnp.block([[corner, edge.T @ moves], [moves.T @ edge, moves.T @ bent]]),
        jnp.hstack([root.transposed_times(edge), root.transposed_times(bent) + turned]),
        -root.precision(blocks),
    )
    gradient = jnp.concatenate([head, tail @ moves, root.transposed_times(tail) - scores])
    return Expansion(given.value - scores @ scores / 2, gradient, hessian)


def determinant_slopes(numbers: Array, entries: Array, hessian: Array, factors: Array) -> tuple[Array, Array]:
    """The gradient and Hessian, by the entries, of half the log determinant of `Root.precision(hessian)`.

    `factors` are those of that precision.
    """
    root, units = Root.of(numbers, entries), _units(numbers, entries.size)
    covariance = block_matrices.inverse(factors)
    pulled = -jax.vmap(Root.after, (0, None))(units, hessian)
    half = jax.vmap(root.after)(pulled)
    changes = covariance @ (half + half.mT)
    spread = jax.vmap(Root.times, (0, None))(units, covariance.reshape(-1, factors.shape[1]))
    rows = entries.size, -1
    bend = spread.reshape(rows) @ pulled.reshape(rows).T - changes.reshape(rows) @ changes.mT.reshape(rows).T / 2
    return half.reshape(rows) @ covariance.ravel(), bend
