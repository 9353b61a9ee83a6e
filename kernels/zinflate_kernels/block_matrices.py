"""Block diagonal matrices, held as (blocks, size, size), and such matrices with a dense border.

A vector or a matrix that they act on has `blocks * size` rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import linalg

_LARGEST_SOLVED = 256


def each(function: Callable[..., Array], matrices: Array, *others: Array) -> Array:
    """`function` of one matrix, or of each in a batch.

    On a CPU a batched LAPACK call waits for XLA's thread pool from inside it, so two threads side by side can
    wait for each other for ever. A loop cannot.
    """
    if matrices.ndim == 2:
        return function(matrices, *others)
    if len(matrices) == 1:
        return function(matrices[0], *(other[0] for other in others))[None]

    def in_turn(*batches: Array) -> Array:
        return lax.map(lambda arguments: function(*arguments), batches)

    return lax.platform_dependent(matrices, *others, cpu=in_turn, default=jax.vmap(function))


def _applied(function: Callable[[Array, Array], Array], blocks: Array, right: Array) -> Array:
    return each(function, blocks, right.reshape(*blocks.shape[:2], *right.shape[1:])).reshape(right.shape)


def cholesky(blocks: Array) -> Array:
    return each(lambda block: lax.linalg.cholesky(block, symmetrize_input=False), blocks)


def solve(factors: Array, right: Array) -> Array:
    """With the matrix whose `cholesky` is `factors`."""
    return _applied(lambda factor, own: linalg.cho_solve((factor, True), own), factors, right)


def _inverse(factor: Array) -> Array:
    if len(factor) <= _LARGEST_SOLVED:
        return linalg.cho_solve((factor, True), jnp.eye(len(factor)))
    # By halves, most of the work is in products of matrices, which use all cores.
    half = len(factor) // 2
    slopes = linalg.solve_triangular(factor[:half, :half], factor[half:, :half].T, lower=True, trans=1)
    last = _inverse(factor[half:, half:])
    between = -slopes @ last
    return jnp.block([[_inverse(factor[:half, :half]) - between @ slopes.T, between], [between.T, last]])


def inverse(factors: Array) -> Array:
    """Of the matrix whose `cholesky` is `factors`."""
    return each(_inverse, factors)


def coloured(factors: Array, noise: Array) -> Array:
    """Standard normal `noise`, given the precision whose `cholesky` is `factors`."""
    return _applied(lambda factor, own: linalg.solve_triangular(factor, own, lower=True, trans=1), factors, noise)


def half_log_determinant(factors: Array) -> Array:
    return jnp.log(jnp.diagonal(factors, axis1=1, axis2=2)).sum()


def times(blocks: Array, right: Array) -> Array:
    return jnp.einsum("bij,bj...->bi...", blocks, right.reshape(*blocks.shape[:2], *right.shape[1:])).reshape(
        right.shape
    )


class Arrowhead(NamedTuple):
    """The symmetric matrix [[corner, edge'], [edge, blocks]]."""

    corner: Array
    edge: Array
    blocks: Array

    def __matmul__(self, right: Array) -> Array:
        head, tail = jnp.split(right, [len(self.corner)])
        return jnp.concatenate([self.corner @ head + self.edge.T @ tail, self.edge @ head + times(self.blocks, tail)])

    def solve(self, vector: Array, damping: Array) -> Array:
        """With `damping` added to the diagonal. NaN unless that matrix is positive definite."""
        head, tail = jnp.split(vector, [len(self.corner)])
        factors = cholesky(self.blocks + damping * jnp.eye(self.blocks.shape[1]))
        solved = solve(factors, jnp.column_stack([self.edge, tail]))
        reduced = jnp.column_stack([self.corner + damping * jnp.eye(head.size), head]) - self.edge.T @ solved
        head = solve(cholesky(reduced[None, :, :-1]), reduced[:, -1])
        return jnp.concatenate([head, solved[:, -1] - solved[:, :-1] @ head])
