"""Write a file whole or not at all, and keep who may read it."""

import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from zinflate.errors import InputError


class WriteError(InputError, OSError):
    """The system would not write a file. Whatever stood under its name is unchanged."""


def real_path(path: str | os.PathLike[str]) -> Path:
    """The file that `path` names, past `~` and any links."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse a path that cannot be written, before any long work is done for it."""
    named, target = Path(os.path.expanduser(path)), real_path(path)
    if os.path.isdir(target):
        raise WriteError(f"Cannot write '{named}': it is a folder.")
    if not os.access(target.parent, os.W_OK) or not os.path.isdir(target.parent):
        raise WriteError(f"Cannot write '{named}': the folder '{target.parent}' is missing or read-only.")
    if (os.path.lexists(target) or os.path.exists(named)) and not os.path.isfile(target):
        raise WriteError(f"Cannot write '{named}': it is not an ordinary file.")
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise WriteError(f"Cannot write '{named}': it is read-only.")
    return named


@contextmanager
def replacing(path: str | os.PathLike[str], private: bool = False) -> Iterator[Path]:
    """Yield an empty scratch file, which replaces `path`, or the file that it links to, if the block succeeds.

    A file that exists keeps its permissions. A `private` one is for the user alone, if it is new or if
    everyone could read it.
    """
    target = real_path(check_writable(path))
    # In the target's own folder, whose group and access lists a new file inherits.
    scratch = target.with_name(f".zinflate-{secrets.token_hex(8)}")
    try:
        inherits = target.exists() and not (private and target.stat().st_mode & stat.S_IROTH)
        scratch.touch(0o600 if private or inherits else 0o666, exist_ok=False)
        if inherits:
            _copy_access(target, scratch)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        hint = " If another program has it open, close it." if isinstance(error, PermissionError) else ""
        raise WriteError(f"Cannot write '{path}': {error.strerror or error}.{hint}") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_all(writers: Iterable[Callable[[], object]]) -> None:
    """Call every writer, so that one which fails does not cost the others. The error has a line for each."""
    failures = []
    for write in writers:
        try:
            write()
        except InputError as error:
            failures.append(str(error))
    if failures:
        raise WriteError("\n".join(failures))


def _copy_access(old: Path, new: Path) -> None:
    before = old.stat()
    if hasattr(os, "chown"):
        # Only root may give a file away, and only a member may give it to a group.
        for owner, group in ((-1, before.st_gid), (before.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, owner, group)
    # Some network drives have no permissions to set.
    with suppress(OSError):
        shutil.copystat(old, new)
        if new.stat().st_gid != before.st_gid:
            new.chmod(stat.S_IMODE(before.st_mode) & ~stat.S_IRWXG)
