"""Bend Gauss-Hermite nodes to fit a skewed integrand.

Someone who never uses has a normal tail on one side of their effect and a cliff on the other. Nodes
x placed at `shift + scale * (x + skew * bend(x))`, where the slope of `bend` runs smoothly from -1 to 1,
integrate that as well with 6 nodes as the usual rule does with 30.

What error is left depends on where the cliff falls between two nodes, and it adds up over people who are alike.
So the subjects' nodes are staggered evenly over one gap, and their errors cancel.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import erf

from zinflate_kernels.quadrature import hermite_rule

_WIDTH = 2.5
_SKEW_PER_SKEWNESS = 0.925
_MOST_SKEW = 0.8
_STRETCH = 2.5
# With fewer nodes, moving them off centre loses more than it gains.
_LEAST_STAGGERED = 9
# A lattice of 32 points, on which no two axes move together.
LATTICE, _LATTICE_STEPS = 32, (13, 7, 21, 3)


class Shape(NamedTuple):
    shift: Array
    scale: Array
    skew: Array

    def place(self, axis: int, x: Array, bend: Array, slope: Array, gap: Array) -> tuple[Array, Array]:
        """The bent nodes and the Jacobian there. Subjects lie along the shape's fields."""
        stagger = (np.arange(self.shift.size) * _LATTICE_STEPS[axis] + 0.5) / LATTICE % 1 - 0.5
        return self.shift + self.scale * (x + stagger * gap + self.skew * bend), self.scale * (1 + self.skew * slope)


def _even_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule, stretched in the tails. From 24 nodes on it is both finer in the middle than the
    Hermite rule, for a cliff, and longer, for a low wide tail."""
    steps, step = np.linspace(-1, 1, count, retstep=True)
    reach = 0.87 * np.log(count) - 0.56
    widths = _STRETCH * np.cosh(reach * steps) * reach * step
    return _STRETCH * np.sinh(reach * steps), np.log(widths / np.sqrt(2 * np.pi))


def bent_rule(count: int, even: bool = False) -> np.ndarray:
    """Rows: nodes, `bend` (with mean 0), its slope, the gap to stagger over, and log weights without the density."""
    if even:
        x, log_weights = _even_rule(count)
    else:
        x, weights = hermite_rule(count)
        log_weights = np.log(weights) + x * x / 2
    slope = erf(x / _WIDTH)
    bend = x * slope + (_WIDTH * np.exp(-((x / _WIDTH) ** 2)) - np.sqrt(_WIDTH**2 + 2)) / np.sqrt(np.pi)
    return np.array([x, bend, slope, np.full(count, np.diff(x).min() * (count >= _LEAST_STAGGERED)), log_weights])


def fitted_shape(moments: Array) -> Shape:
    """The shape that matches the integrand's moments of order 0 to 3, which lie along the first axis."""
    mean, square, cube = moments[1:] / jnp.maximum(moments[0], 1e-300)
    scale = jnp.sqrt(jnp.maximum(square - mean * mean, 0.1))
    skewness = (cube - 3 * mean * square + 2 * mean**3) / scale**3
    return Shape(mean, scale, jnp.clip(_SKEW_PER_SKEWNESS * skewness, -_MOST_SKEW, _MOST_SKEW))
