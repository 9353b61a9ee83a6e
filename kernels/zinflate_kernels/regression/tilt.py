"""The tilt: half the log determinant of the coarse scores' precision, as the position moves and their mode follows.

Its slope and bend are third and fourth derivatives of the log integrand, summed over the axes of the scores'
spread. They come from the integrand's Hessians a little way along those axes. Clans share no subject, so one probe
moves an axis of each. Where a clan has many axes, a difference along each parameter is the cheaper way to the slope,
and a climb learns the bend from its steps.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from zinflate_kernels import block_matrices
from zinflate_kernels.newton import Maximum

# In the scores' standard deviations. With less, second differences would be noise.
_PROBE = 0.1
_DIFFERENCE = 1e-3


class Mode(NamedTuple):
    """The coarse scores' mode, their precision's factors, and the change of (position, mode) with the position."""

    top: Maximum
    factors: Array
    slopes: Array

    @classmethod
    def at(cls, top: Maximum) -> Mode:
        corner, edge, blocks = top.expansion.hessian
        factors = block_matrices.cholesky(-blocks)
        return cls(top, factors, jnp.vstack([jnp.eye(len(corner)), block_matrices.solve(factors, edge)]))


class Sums(NamedTuple):
    """`gradient` is by (position, scores). `centre` and `last` are Hessians times (slopes, move), at the mode and
    in the last turn. `heights` are the tilt a step along each parameter, and last at the mode."""

    gradient: Array
    bend: Array
    centre: Array
    last: Array
    heights: Array

    @classmethod
    def empty(cls, size: int, count: int) -> Sums:
        reading = jnp.zeros((size + count, size + 1))
        return cls(reading[:, 0], jnp.zeros((size, size)), reading, reading, jnp.zeros(size + 1))


class Survey(NamedTuple):
    """Turn 0 is at the mode. Then come both ends of each of the `probes` and a turn for the mode's own bend, or else
    a turn for each parameter that is `differenced`. `ranks` are the scores' places in their clans."""

    probes: Array
    differenced: Array
    ranks: Array

    @property
    def turns(self) -> Array:
        moves = 2 * self.probes + (self.probes > 0) + self.differenced.sum()
        return moves + (moves > 0)

    def move(self, turn: Array, mode: Mode, sums: Sums) -> Array:
        """From the mode to where this turn evaluates."""
        size, axis = self.differenced.size, self.ranks == (turn - 1) // 2
        probe = block_matrices.coloured(mode.factors, axis * jnp.where(turn % 2, _PROBE, -_PROBE))
        drift = _DIFFERENCE * block_matrices.solve(mode.factors, sums.gradient[size:])
        scores = jnp.pad(jnp.where(turn <= 2 * self.probes, probe, drift), (size, 0))
        return jnp.where(self.probes > 0, scores, _DIFFERENCE * mode.slopes @ self._parameter(turn))

    def add(self, turn: Array, mode: Mode, sums: Sums, move: Array, found: Mode) -> Sums:
        reading = found.top.expansion.hessian @ jnp.column_stack([mode.slopes, move])
        weight = jnp.where(turn <= 2 * self.probes, -0.5 / _PROBE**2, 1 / _DIFFERENCE)
        bend = jnp.where(turn > 0, sums.bend + weight * mode.slopes.T @ (reading - sums.centre)[:, :-1], 0.0)
        closing = (turn > 0) & (turn % 2 == 0)
        third = (sums.last - reading)[self.differenced.size :, :-1] / (2 * _PROBE)
        measured = jnp.append(self._parameter(turn), turn == 0)
        return Sums(
            sums.gradient - jnp.where(closing, (sums.last + reading)[:, -1] / (2 * _PROBE) ** 2, 0.0),
            bend - jnp.where(closing, third.T @ block_matrices.solve(mode.factors, third) / 2, 0.0),
            jnp.where(turn > 0, sums.centre, reading),
            reading,
            jnp.where(measured, block_matrices.half_log_determinant(found.factors), sums.heights),
        )

    def derivatives(self, mode: Mode, sums: Sums, slope: Array, bend: Array) -> tuple[Array, Array]:
        """The slope and the bend, where those given are the parts known without a survey."""
        # The last term takes the known part of the bias out of a forward difference.
        rises = (sums.heights[:-1] - sums.heights[-1]) / _DIFFERENCE - _DIFFERENCE / 2 * jnp.diag(bend)
        slope = jnp.where(self.probes > 0, sums.gradient @ mode.slopes, jnp.where(self.differenced, rises, slope))
        return slope, jnp.where(self.probes > 0, sums.bend, bend)

    def _parameter(self, turn: Array) -> Array:
        return self.differenced & (self.differenced.cumsum() == turn)


class Tilt(NamedTuple):
    """The slope at a position, and the bend that the Hessian leaves out."""

    position: Array
    slope: Array
    left_out: Array

    def moved(self, position: Array, slope: Array, bend: Array) -> Tilt:
        """After a step, by the symmetric update of rank one. A long step says little about where it ends."""
        step = position - self.position
        surprise = slope - self.slope - (bend + self.left_out) @ step
        length = jnp.linalg.norm(step)
        usable = (length < 0.5) & (jnp.abs(surprise @ step) > 0.1 * length * jnp.linalg.norm(surprise))
        update = jnp.where(usable & (length > _DIFFERENCE), jnp.outer(surprise, surprise) / (surprise @ step), 0.0)
        return Tilt(position, slope, self.left_out + update)
