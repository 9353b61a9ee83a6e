"""The data of N subjects over T times, as arrays whose last axis is the subject."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zinflate_kernels.hmm.chain import total

# A JAX array in a kernel, and a NumPy array on its way to or from one.
AnyArray = Any


class Columns(NamedTuple):
    """A design's columns: those that are constant within a subject come first.

    fixed: (P, N). varying: (C, P, T, N), for each of C candidate change points, or (1, P, T, N) if all agree.
    """

    fixed: AnyArray
    varying: AnyArray

    @property
    def width(self) -> int:
        return len(self.fixed) + self.varying.shape[1]

    def predictor(self, coefficients: Array) -> Array:
        """From coefficients (..., P, N) to (T or 1, ..., N), under the first candidate."""
        split = len(self.fixed)
        value = (coefficients[..., :split, :] * self.fixed).sum(-2)[None]
        if not self.varying.shape[1]:
            return value
        varying = jnp.expand_dims(self.varying[0], tuple(range(2, coefficients.ndim)))
        return value + total(jnp.moveaxis(coefficients[..., split:, :], -2, 0)[:, None] * varying)


class Panel(NamedTuple):
    """Arrays are (T, N), or (1, N) if constant. Cells that are not `observed` hold any valid value."""

    counts: AnyArray
    observed: AnyArray
    trials: AnyArray
    offset: AnyArray
    log_constant: AnyArray
    # The log of the amount used; 0 where `has_amount` is false.
    log_amount: AnyArray
    has_amount: AnyArray
    mean: Columns
    zero: Columns
    transition: Columns

    @property
    def subjects(self) -> int:
        return self.counts.shape[1]

    @property
    def candidates(self) -> int:
        return max(len(part.varying) for part in (self.mean, self.zero, self.transition))

    def at(self, candidate: Array) -> Panel:
        """The panel under one candidate change point."""
        mean, zero, transition = (
            part._replace(varying=part.varying[candidate][None]) if len(part.varying) > 1 else part
            for part in (self.mean, self.zero, self.transition)
        )
        return self._replace(mean=mean, zero=zero, transition=transition)

    def take(self, subjects: Array) -> Panel:
        return jax.tree.map(lambda array: jnp.take(array, subjects, -1, mode="clip"), self)
