"""The files that this process has read, which no output may replace."""

import os
from collections.abc import Iterable
from pathlib import Path

from zinflate.atomic import real_path
from zinflate.errors import InputError

# What every file written by `save` holds.
SAVED_RESULT = "a saved result"

_HELD: dict[Path, frozenset[str]] = {}


def protect(path: str | os.PathLike[str], holds: Iterable[object]) -> None:
    """Note a file that was read, and what it holds: a table's columns, or a result's kind."""
    _HELD[real_path(path)] = frozenset(map(str, holds))


def check_not_input(path: str | os.PathLike[str], holds: Iterable[object] = ()) -> None:
    """Refuse to write over a file that was read, except a newer version, which `holds` all that it did."""
    if not os.path.exists(target := real_path(path)):
        _HELD.pop(target, None)
        return
    new = set(map(str, holds))
    if any(not old <= new and same_file(source, target) for source, old in list(_HELD.items())):
        raise InputError(f"Writing '{path}' would overwrite an input. Name another file, or delete this one first.")


def same_file(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    """Whether two paths name one file, which need not exist yet."""
    one, other = real_path(one), real_path(other)
    return one == other or (os.path.exists(one) and os.path.exists(other) and one.samefile(other))


def file_of(source: str | os.PathLike[str]) -> str:
    """The file behind a source of data, which may be "book.xlsx#sheet"."""
    name = os.path.expanduser(source)
    # A sheet's name may hold a # too.
    while "#" in name and not os.path.exists(name):
        name = name.rpartition("#")[0]
    return name if os.path.isfile(name) else os.path.expanduser(source)


def check_apart(sources: Iterable[object], outputs: Iterable[str | os.PathLike[str] | None]) -> None:
    """Refuse outputs of one job that would overwrite each other, or those of its `sources` that are files."""
    taken = {file_of(source): "an input" for source in sources if isinstance(source, str | os.PathLike)}
    for output in filter(None, outputs):
        for path, role in taken.items():
            if same_file(path, output):
                raise InputError(f"Writing '{output}' would overwrite {role}, '{path}'. Name another file.")
        taken[os.fspath(output)] = "another output"
