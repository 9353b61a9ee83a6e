"""Compiled calls side by side on the processor's cores."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from zinflate.runtime import float64


@contextmanager
def side_by_side() -> Iterator[Callable[..., list[Any]]]:
    """Yield a `map` over threads that returns a list. The function should wait for its own results."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool = ThreadPoolExecutor(cores)
    try:
        # A new thread does not inherit the scope of double precision.
        yield lambda function, *items: list(pool.map(float64(function), *items))
    finally:
        pool.shutdown(cancel_futures=True)
