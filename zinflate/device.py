"""Run many calls of one compiled program: in a vmap on a GPU, and one to a core on a CPU."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from threadpoolctl import ThreadpoolController

from zinflate.errors import InputError, check_choice
from zinflate.resources import core_count, memory_bytes
from zinflate.runtime import float64, uncached
from zinflate_kernels import sizing
from zinflate_kernels.compiling import ONE_CORE, WIDE
from zinflate_kernels.padding import padded_size
from zinflate_kernels.sharing import AXIS, is_shared

GPU_WIDTH = 4096
# A GPU takes longer to compile for and to turn a loop, so a job that a CPU ends sooner than this stays there.
_LEAST_GPU_SECONDS = 30
_WORKER = "zinflate-worker"


class _OneBlasThread:
    """Idle BLAS threads spin on the cores that JAX needs. The last job to leave gives them back."""

    def __init__(self) -> None:
        self._lock, self._jobs = threading.Lock(), 0

    @functools.cached_property
    def _controller(self) -> ThreadpoolController:
        import scipy.linalg  # noqa: F401 (JAX's LAPACK, which must be loaded to be found)

        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._jobs:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._jobs += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._jobs -= 1
            if not self._jobs:
                self._limit.restore_original_limits()


_ONE_BLAS_THREAD = _OneBlasThread()
_mesh: ContextVar[Mesh | None] = ContextVar("mesh", default=None)


@contextmanager
def using(kind: str, core_seconds: float = 0.0) -> Iterator[None]:
    """Run this thread's work on a `cpu`, on a `gpu`, on `all` devices, or under `auto` on the one that suits it.

    `core_seconds` is about how long one core would take over the part of the job that a GPU can speed up.
    """
    check_choice("device", kind, ("auto", "cpu", "gpu", "all"))
    if kind == "auto" and core_seconds < _LEAST_GPU_SECONDS * core_count() and _may_choose_cpu():
        kind = "cpu"
    try:
        chosen = jax.local_devices(backend=kind)[0] if kind in ("cpu", "gpu") else current()
    except RuntimeError:
        raise InputError(f"No {kind.upper()} was found. For a GPU, install zinflate's cuda extra.") from None
    several = kind == "all" and jax.device_count() > 1
    before = _mesh.set(Mesh(np.array(jax.devices()), (AXIS,)) if several else None)
    try:
        with jax.default_device(chosen), _ONE_BLAS_THREAD, uncached() if several else nullcontext():
            yield
    finally:
        _mesh.reset(before)


def _may_choose_cpu() -> bool:
    """Not if an enclosing job or the user's JAX settings have chosen already."""
    settings = jax.config.values
    return settings["jax_default_device"] is None and "cpu" in (settings["jax_platforms"] or "cpu")


def join_cluster(coordinator: str, processes: int, index: int) -> None:
    """Make this process number `index` of those that `device="all"` spreads a fit over.

    Call it before any other use of JAX. Process 0 listens at `coordinator` ("host:port") and nowhere else.
    """
    jax.distributed.initialize(
        coordinator,
        processes,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )


def mesh() -> Mesh | None:
    """Under `device="all"`, the devices along one axis, `AXIS`."""
    return _mesh.get()


def sharing() -> AbstractContextManager[Any]:
    """Under `device="all"`, programs called within run on every device, and the kernels divide their work."""
    devices = mesh()
    return jax.set_mesh(devices) if devices else nullcontext()


def mesh_size() -> int:
    devices = mesh()
    return devices.size if devices else 1


def spread(array: np.ndarray) -> jax.Array:
    """An array that every process holds, split over any mesh along its first axis."""
    devices = mesh()
    if devices is None:
        return jax.device_put(array)
    sharding = NamedSharding(devices, PartitionSpec(AXIS))
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def put[T](arrays: T) -> T:
    """The arrays on the device. `jax.device_put` alone would gather those that are `spread`."""
    return jax.tree.map(lambda array: array if isinstance(array, jax.Array) else jax.device_put(array), arrays)


def require_memory(size: float, what: str) -> None:
    """Refuse a job that needs `size` bytes if the device cannot hold them."""
    if size > memory_limit():
        raise InputError(
            f"{what} needs about {size / 1e9:,.1f} GB, and this process may use {memory_limit() / 1e9:,.1f} GB "
            f"on the {current().platform.upper()}. Use fewer terms or rows, or give it more memory."
        )


def current() -> Any:
    return sizing.current_device()


def name() -> str:
    devices = mesh()
    return f"{devices.size} x {current().device_kind}" if devices else str(current().device_kind)


def on_cpu() -> bool:
    return current().platform == "cpu"


def memory_limit() -> int:
    """The bytes that the current device can hold."""
    return memory_bytes() if on_cpu() else current().memory_stats()["bytes_limit"]


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count(), _WORKER)


def spare_cores() -> int:
    """How many cores `side_by_side` would use."""
    # A worker that waited for other workers could wait for ever, and so could devices whose calls crossed.
    return 1 if is_shared() or threading.current_thread().name.startswith(_WORKER) else core_count()


def side_by_side[T](function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """`map` over the processor's cores, in double precision. `function` should wait for its own results."""
    items, chosen = list(items), current()

    @float64
    def run(item: Any) -> T:
        with jax.default_device(chosen):
            return function(item)

    with _ONE_BLAS_THREAD:
        return list((map if len(items) < 2 or spare_cores() < 2 else _pool().map)(run, items))


@functools.cache
def compiled(
    function: Callable[..., Any], *static: Any, batched: bool = False, one_core: bool = False
) -> Callable[..., Any]:
    """`function(*static, shared, item)` under jit; if `batched`, over a leading axis of `item`."""
    bound = functools.partial(function, *static)
    options = ONE_CORE if one_core else WIDE
    return jax.jit(jax.vmap(bound, in_axes=(None, 0)) if batched else bound, compiler_options=options)


@functools.cache
def sharded(function: Callable[..., Any], devices: Mesh, *static: Any) -> Callable[..., Any]:
    """`function(*static, AXIS, shared, item)` on each device, which gets its own entry of `spread` data."""

    def on_device(shared: Any, item: Any) -> Any:
        return function(*static, AXIS, jax.tree.map(lambda array: array[0], shared), item)

    specs = PartitionSpec(AXIS), PartitionSpec()
    return compiled(jax.shard_map(on_device, mesh=devices, in_specs=specs, out_specs=PartitionSpec(), check_vma=False))


def run_all(
    function: Callable[..., Any],
    static: tuple[Any, ...],
    shared: Any,
    items: Sequence[Any],
    width: int = 1,
    one_core: bool = False,
) -> list[Any]:
    """`function(*static, shared, item)` for each item, as NumPy arrays, with `width` items in a vmap."""
    width = min(width, padded_size(len(items), 1, 8))
    program = compiled(function, *static, batched=width > 1, one_core=one_core)

    def run(item: Any) -> Any:
        return jax.tree.map(np.asarray, program(shared, item))

    def run_batch(start: int) -> list[Any]:
        batch = items[start : start + width]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *batch, *[batch[0]] * (width - len(batch)))
        leaves, tree = jax.tree.flatten(run(stacked))
        return [jax.tree.unflatten(tree, [leaf[index] for leaf in leaves]) for index in range(len(batch))]

    if width == 1:
        return side_by_side(run, items)
    return [result for start in range(0, len(items), width) for result in float64(run_batch)(start)]


def map_rows(
    function: Callable[..., Any],
    static: tuple[Any, ...],
    shared: Any,
    rows: Any,
    chunk: int,
    fixed: bool = False,
) -> np.ndarray:
    """`function(*static, shared, rows)`, `chunk` rows at a time. Rows lie along the last axis of each array.

    A GPU takes larger chunks, unless they are `fixed` because they pick random streams.
    """
    count = jax.tree.leaves(rows)[0].shape[-1]
    chunk *= 1 if fixed else min(sizing.block_scale(), padded_size(count // (8 * chunk), 1, 8))
    program = compiled(function, *static)

    def run(start: int) -> np.ndarray:
        padded = np.minimum(np.arange(start, start + chunk), count - 1)
        part = slice(start, start + chunk) if start + chunk <= count else padded
        return np.asarray(program(shared, jax.tree.map(lambda array: array[..., part], rows)))[..., : count - start]

    return np.concatenate(side_by_side(run, range(0, count, chunk)), axis=-1)
