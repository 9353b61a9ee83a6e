"""Save and load results as one zip of JSON and `.npy` arrays. Loading runs no code from the file."""

import dataclasses
import json
import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Mapping
from importlib import import_module
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zinflate.atomic import replacing
from zinflate.errors import InputError
from zinflate.inputs import SAVED_RESULT, protect
from zinflate.migration import UPGRADES

FORMAT_VERSION = 3
MAX_BYTES = 16 * 2**30

# Field metadata for participants' rows, which are saved as None unless the user asks for them.
ROWS = {"rows": True}

# A stored name is "<owner>.<thing>". Importing the owner's module registers its classes.
_OWNERS = {
    "formula": "zinflate.formula.design",
    "sampling": "zinflate.sampling",
    "inference": "zinflate.inference.covariance",
    "regression": "zinflate.engines.regression.api",
    "comparison": "zinflate.comparison.api",
    "hmm": "zinflate.engines.hmm.api",
    "bagel": "zinflate.engines.bagel.api",
    "study": "zinflate.studies.power",
}
_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


def earlier(value: Any) -> dict[str, Any]:
    """Field metadata: what the field means in a file written before it existed, where that is not its default."""
    return {"earlier": value}


def stored[T: type](name: str) -> Callable[[T], T]:
    """Let a dataclass be saved under `name`. The name and its fields are part of the file format."""

    def register(cls: T) -> T:
        _CLASSES[name], _NAMES[cls] = cls, name
        return cls

    return register


def save(value: Any, path: str | os.PathLike[str], include_data: bool = False) -> None:
    with replacing(path, private=include_data) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        content = _Writer(archive, include_data).encode(value)
        index = {"format": "zinflate", "version": FORMAT_VERSION, "content": content}
        archive.writestr("zinflate.json", json.dumps(index), zipfile.ZIP_DEFLATED)


def load(path: str | os.PathLike[str]) -> Any:
    """Open any result written by its `save` method."""
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"'{path}' unpacks to more than the limit of {MAX_BYTES >> 30} GB.")
            index = json.loads(archive.read("zinflate.json"))
            if index["version"] > FORMAT_VERSION:
                raise InputError(
                    f"'{path}' has format version {index['version']}, and this zinflate reads up to "
                    f"{FORMAT_VERSION}. Upgrade zinflate."
                )
            value = _decode(index["content"], archive, UPGRADES if index["version"] < 3 else {})
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot open '{path}': {error.strerror}.") from error
    except _DAMAGE as error:
        raise InputError(f"'{path}' is truncated, damaged or not a saved zinflate result.") from error
    protect(path, [SAVED_RESULT, type(value).__name__])
    return value


_DAMAGE = (
    zipfile.BadZipFile, zlib.error, OSError, EOFError, LookupError, ValueError, TypeError, AttributeError,
    RuntimeError, MemoryError, SyntaxError, tokenize.TokenError,
)  # fmt: skip


@dataclasses.dataclass
class _Writer:
    archive: zipfile.ZipFile
    include_data: bool

    def encode(self, value: Any) -> Any:
        """JSON for `value`: a scalar or list as it is, anything else as `{kind: content}`."""
        if isinstance(value, np.generic):
            return self.encode(value.item())
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, dict):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, pd.Categorical):
            return {"categorical": self.encode([value.codes, value.categories, value.ordered])}
        if isinstance(value, pd.Index):
            levels = [_plain(value.get_level_values(level)) for level in range(value.nlevels)]
            return {"index": self.encode([levels, list(value.names)])}
        if isinstance(value, pd.Series):
            return {"series": self.encode([_plain(value), value.index, value.name])}
        if isinstance(value, pd.DataFrame):
            columns = [_plain(column) for _, column in value.items()]
            return {"frame": self.encode([columns, value.index, value.columns])}
        if type(value) not in _NAMES:
            raise InputError(f"A value of type {type(value).__name__} cannot be saved: {value!r}.")
        fields = {
            field.name: self.encode(getattr(value, field.name))
            if self.include_data or not field.metadata.get("rows")
            else None
            for field in dataclasses.fields(value)
        }
        return {"record": [_NAMES[type(value)], fields]}

    def _array(self, value: np.ndarray) -> Any:
        if value.dtype == object:
            return {"objects": self.encode(np.frompyfunc(_cell, 1, 1)(value).tolist())}
        name = f"{len(self.archive.filelist)}.npy"
        with self.archive.open(name, "w", force_zip64=True) as member:
            np.save(member, value, allow_pickle=False)
        return {"array": name}


def _cell(value: Any) -> Any:
    """A table's cell as JSON can hold it. Dates, intervals and the like become their text."""
    if isinstance(value, int | float | str | np.generic | tuple | list):
        return value
    return None if pd.isna(value) else float(value) if isinstance(value, Number) else str(value)  # type: ignore[arg-type]


def _plain(values: pd.Series | pd.Index) -> Any:
    return values.array if isinstance(values.dtype, pd.CategoricalDtype) else values.to_numpy()


def _index(levels: list[Any], names: list[Any]) -> pd.Index:
    return pd.MultiIndex.from_arrays(levels, names=names) if levels[1:] else pd.Index(levels[0], name=names[0])


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "dict": dict,
    "objects": lambda items: np.array(items, dtype=object),
    "categorical": lambda parts: pd.Categorical.from_codes(*parts),
    "index": lambda parts: _index(*parts),
    "series": lambda parts: pd.Series(parts[0], index=parts[1], name=parts[2]),
    "frame": lambda parts: pd.DataFrame(dict(enumerate(parts[0])), index=parts[1]).set_axis(parts[2], axis=1),
}


def _decode(node: Any, archive: zipfile.ZipFile, upgrades: Mapping[str, Callable[[Any], Any]]) -> Any:
    if isinstance(node, list):
        return [_decode(item, archive, upgrades) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind == "array":
        with archive.open(content) as member:
            return np.lib.format.read_array(member, allow_pickle=False)
    if kind == "record":
        name, fields = content
        import_module(_OWNERS[name.partition(".")[0]])
        cls = _CLASSES[name]
        absent = {f.name: f.metadata["earlier"] for f in dataclasses.fields(cls) if "earlier" in f.metadata}
        values = {field: _decode(item, archive, upgrades) for field, item in fields.items()}
        return cls(**absent | upgrades.get(name, dict)(values))
    return _BUILDERS[kind](_decode(content, archive, upgrades))
