"""Quasi-random nodes for an integrand that is the normal density times a probability.

Under inflation, someone who never uses may be a structural zero or have a low rate. The integrand is then the
prior with a corner cut off by steep cliffs, which a grid resolves only with thousands of nodes on each pair of
axes. A small grid, shifted again and again by a scrambled Sobol sequence, needs a fiftieth as many.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zinflate_kernels.special import exp, log

_BITS = 24
# Tukey's lambda distribution is nearly normal at this power. This one is a third wider than the prior.
_POWER, _SCALE = 0.14, 6.5


@functools.cache
def _directions() -> np.ndarray:
    """The first four Sobol axes' direction numbers after a scramble, (axes, bits), and a digital shift."""
    numbers = [[1], [1], [1, 3], [1, 3, 1]]
    for own, middle in zip(numbers[1:], (0, 1, 2), strict=True):
        degree = len(own)
        while len(own) < _BITS:
            own.append(own[-degree] ^ own[-degree] << degree ^ (own[-middle] << middle if middle else 0))
    numbers[0] *= _BITS
    directions = np.array(numbers) << np.arange(_BITS)[::-1]
    # Owen's striped scramble adds each digit to all that follow, so that errors of the first order cancel.
    scrambled = np.bitwise_xor.reduce([directions >> places for places in range(_BITS)])
    return np.column_stack([scrambled, np.random.default_rng(0).integers(2**_BITS, size=4)]).astype(np.int32)


def sobol(axes: int, numbers: Array) -> Array:
    """The sequence's points with these numbers, (axes, numbers), strictly between 0 and 1."""
    used = (numbers.astype(jnp.int32) | 1 << _BITS) >> np.arange(_BITS + 1, dtype=np.int32)[:, None] & 1
    return (lax.reduce(_directions()[:axes, :, None] * used, np.int32(0), lax.bitwise_xor, (1,)) + 0.5) / 2**_BITS


def spread_out(uniform: Array) -> tuple[Array, Array]:
    """Standard scores for points between 0 and 1, and their weights without the normal density's exponent."""
    low, high = exp(_POWER * log(uniform)), exp(_POWER * log(1 - uniform))
    return _SCALE * (low - high), _SCALE * _POWER / np.sqrt(2 * np.pi) * (low / uniform + high / (1 - uniform))
