"""A run's progress on disk, so that a later run can take it up."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from zinflate import __version__, storage
from zinflate.atomic import WriteError, check_writable
from zinflate.errors import InputError

log = logging.getLogger(__name__)

# Writing may take up this share of a run's time.
WRITING_SHARE = 0.05


@storage.stored("sampling.checkpoint")
@dataclass(frozen=True)
class Checkpoint:
    fingerprint: str
    content: Any


def _fingerprint(identity: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(identity):
        on_other_hosts = isinstance(leaf, jax.Array) and not leaf.is_fully_addressable
        array = np.ascontiguousarray(process_allgather(leaf, tiled=True) if on_other_hosts else leaf)
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


@contextmanager
def checkpointing(path: str | os.PathLike[str] | None, identity: Any) -> Iterator[tuple[Any, Callable[[Any], None]]]:
    """Yield what an earlier run of the same `identity` kept (or None), and `keep(content)`.

    Content is written as often as is cheap, and the last of it when the block ends for any reason.
    """
    if path is None:
        yield None, lambda _: None
        return
    target, fingerprint = check_writable(path), f"{__version__} {_fingerprint(identity)}"
    earlier = storage.load(target) if target.exists() else Checkpoint(fingerprint, None)
    if not isinstance(earlier, Checkpoint):
        raise InputError(f"'{path}' is a saved result, not a checkpoint. Name another file.")
    version, _, digest = earlier.fingerprint.rpartition(" ")
    if not fingerprint.endswith(digest):
        if version == __version__:
            raise InputError(
                f"The checkpoint '{path}' belongs to other data, another model or other settings. "
                "Delete it or name another file."
            )
        # The identity includes where the run starts, which any release may move.
        other = f"{target}.{__version__}"
        log.warning(
            "The checkpoint '%s' is from %s and cannot be resumed: the sampler, data, model or settings have changed. "
            "It is left as it is, and this run keeps its own in '%s'.",
            path, f"zinflate {version}" if version else "an earlier zinflate", other,
        )  # fmt: skip
        with checkpointing(other, identity) as beside:
            yield beside
        return
    unwritten, due, warned = None, 0.0, False

    def write() -> None:
        nonlocal unwritten, due, warned
        began = time.monotonic()
        try:
            # A sampler's state describes participants, so the file is as private as their rows.
            storage.save(Checkpoint(fingerprint, jax.device_get(unwritten)), target, include_data=True)
        except WriteError as error:
            if not warned:
                log.warning("%s The run goes on, but may not be resumable from here.", error)
            warned = True
        unwritten, due = None, began + (time.monotonic() - began) / WRITING_SHARE

    def keep(content: Any) -> None:
        nonlocal unwritten
        unwritten = content
        if time.monotonic() >= due:
            write()

    try:
        yield earlier.content, keep
    finally:
        if unwritten is not None:
            write()
