"""Work that the devices of JAX's current mesh share. Without a mesh one device does all of it."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.sharding import PartitionSpec, get_abstract_mesh

AXIS = "subjects"


def is_shared() -> bool:
    return not get_abstract_mesh().empty


def summed(work: Callable[..., Any], *arrays: Array) -> Any:
    """The sum over devices of `work(index, count, *parts)`. Each gets a part of the `arrays`' first axis."""
    if not is_shared():
        return work(0, 1, *arrays)

    def own(*parts: Array) -> Any:
        return lax.psum(work(lax.axis_index(AXIS), lax.axis_size(AXIS), *parts), AXIS)

    specs = (PartitionSpec(AXIS),) * len(arrays)
    return jax.shard_map(own, in_specs=specs, out_specs=PartitionSpec(), check_vma=False)(*arrays)


def whole(arrays: Any) -> Any:
    """The arrays, with every device holding all of each, so that every process can read them."""
    return lax.with_sharding_constraint(arrays, PartitionSpec()) if is_shared() else arrays
