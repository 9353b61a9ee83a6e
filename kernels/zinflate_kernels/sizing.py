"""How much work the current device wants at once. JAX compiles anew when the device changes."""

from typing import Any

import jax

from zinflate_kernels.padding import padded_size

# A block that fits a core's cache needs well under this much memory, even on the finest quadrature rule.
_BYTES_A_BLOCK = 2**27
_LARGEST_SCALE = 512


def current_device() -> Any:
    chosen = jax.config.values["jax_default_device"]
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def block_scale() -> int:
    """How many times larger than on a CPU a block should be: a power of two.

    A CPU is fastest when a block stays in its cache. A GPU pays for each turn of a loop, so it takes
    what its memory allows.
    """
    device = current_device()
    if device.platform == "cpu":
        return 1
    return min(padded_size(device.memory_stats()["bytes_limit"] // _BYTES_A_BLOCK, 1), _LARGEST_SCALE)
