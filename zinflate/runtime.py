"""How zinflate runs JAX: double precision within its own calls, and an optional compile cache."""

import ctypes
import functools
import gc
import logging
import platform
import shutil
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path
lazy import jax

from zinflate import __version__
from zinflate.errors import InputError
from zinflate.resources import memory_bytes

log = logging.getLogger(__name__)

_LEAST_CACHED_SECONDS = "jax_persistent_cache_min_compile_time_secs"


class _Programs:
    """A compiled program takes thousands of a process's memory maps, and past Linux's limit XLA crashes."""

    FULLEST = 0.6
    SECONDS_BETWEEN_LOOKS = 2.0

    def __init__(self) -> None:
        self._looked = time.monotonic()

    def make_room(self) -> None:
        if sys.platform != "linux" or time.monotonic() - self._looked < self.SECONDS_BETWEEN_LOOKS:
            return
        self._looked, limit = time.monotonic(), Path("/proc/sys/vm/max_map_count")
        if limit.exists() and Path("/proc/self/maps").read_bytes().count(b"\n") > self.FULLEST * int(limit.read_text()):
            jax.clear_caches()
            gc.collect()


_PROGRAMS = _Programs()


class OutOfMemory(InputError, MemoryError):
    """The job outgrew the memory that this process may use."""


def check_memory(size: float, what: str) -> None:
    """Refuse what cannot fit. Past its limit, a container or a Slurm job is killed without a word."""
    if size > (limit := memory_bytes()):
        raise OutOfMemory(f"{what} needs over {size / 1e9:,.2g} GB of memory, and this job has {limit / 1e9:,.2g} GB.")


@contextmanager
def within_memory() -> Iterator[None]:
    """Give Python's, Arrow's and XLA's failures to allocate one plain message."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        from_xla = "RESOURCE_EXHAUSTED" in str(error) or "Out of memory allocating" in str(error)
        if isinstance(error, InputError) or not (isinstance(error, MemoryError) or from_xla):
            raise
        raise OutOfMemory(
            "The job ran out of memory. Use fewer rows, terms or draws, or give it more memory."
        ) from error


def float64[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` in double precision without changing JAX's global setting."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        _PROGRAMS.make_room()
        with jax.enable_x64(True), within_memory():
            return function(*args, **kwargs)

    return scoped


def release_freed_memory() -> None:
    """Compiling a large program frees up to a gigabyte, which glibc keeps and large arrays cannot reuse."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def cache_folder() -> Path:
    return user_cache_path("zinflate") / "compiled"


def use_compile_cache() -> None:
    """Keep compiled programs on disk, so that later processes start faster.

    This changes JAX's global settings. The command line always does it. Where the cache folder cannot be
    made private, nothing is kept.
    """
    # Every run traces its programs to look them up, and recording where each operation came from is slow.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        folder = cache_folder()
        # Whoever can write here can run code as this user.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        (folder / __version__).mkdir(exist_ok=True)
    except (OSError, RuntimeError) as error:
        log.warning("Compiled programs are not kept for later runs (%s).", error)
        return
    jax.config.update("jax_compilation_cache_dir", str(folder / __version__))
    jax.config.update(_LEAST_CACHED_SECONDS, 0.0)
    # On a full disk, JAX would warn once for every program.
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache entry")


@contextmanager
def uncached() -> Iterator[None]:
    """Write no program to disk. Loaded from there, one for several CPU devices loses the order of its exchanges."""
    before = jax.config.values[_LEAST_CACHED_SECONDS]
    jax.config.update(_LEAST_CACHED_SECONDS, float("inf"))
    try:
        yield
    finally:
        jax.config.update(_LEAST_CACHED_SECONDS, before)


def clear_compile_cache() -> None:
    shutil.rmtree(cache_folder(), ignore_errors=True)
