"""Write a file whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from zinflate.errors import InputError


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse a path that cannot be written, before any long work is done for it."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"Cannot write '{target}': it is a folder.")
    if not os.access(target.parent, os.W_OK) or not target.parent.is_dir():
        raise InputError(f"Cannot write '{target}': the folder '{target.parent}' is missing or read-only.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same file name, which replaces `path` if the block succeeds."""
    target = check_writable(path)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".zinflate-") as folder:
        scratch = Path(folder) / target.name
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
