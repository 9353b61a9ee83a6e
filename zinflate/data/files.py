"""Read a table from wherever the user has it. A reader's library is imported only when it is needed."""

import bz2
import gzip
import lzma
import os
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
lazy import pyarrow
lazy import pyarrow.parquet

from zinflate.data.columns import with_index_as_columns
from zinflate.errors import InputError, suggestion
from zinflate.inputs import file_of, protect
from zinflate.progress import progress
from zinflate.runtime import check_memory, within_memory
lazy from zinflate.data import delimited, statistical, workbook

type Source = pd.DataFrame | str | os.PathLike[str]

EXAMPLES = Path(__file__).parents[1] / "examples"
MAX_BYTES = 2 * 10**9
MAX_CELLS = 10**9
_COPIES_OF_TEXT = 3  # the bytes, the cells as text, and the table
_BEYOND = "Keep only the columns you need, or load it yourself and pass the DataFrame."


@within_memory()
def read(data: Source) -> pd.DataFrame:
    """The table in `data`: a DataFrame, a file's path, or "example:NAME".

    The extension names the format. `"book.xlsx#NAME"` picks a sheet of a workbook. A DataFrame keeps its index,
    whose named levels become columns too.
    """
    if isinstance(data, pd.DataFrame):
        return with_index_as_columns(data)
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"data must be a pandas DataFrame, a path or 'example:NAME', not a {type(data).__name__}.")
    path, reader = _locate(os.fspath(data))
    try:
        _check_size(path.stat().st_size)
        with progress("Reading"):
            table = reader(path)
    except (InputError, OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"Cannot read '{data}': {cause}{'' if cause.endswith('?') else '.'}") from None
    if table.empty:
        raise InputError(f"'{data}' has no rows of data.")
    protect(path, table.columns)
    return table


def _locate(name: str) -> tuple[Path, Callable[[Path], pd.DataFrame]]:
    if name.startswith("example:"):
        example, known = name.removeprefix("example:"), sorted(path.stem for path in EXAMPLES.glob("*.csv"))
        if example not in known:
            raise InputError(
                f"There is no example '{example}'.{suggestion(example, known)} The examples are: {', '.join(known)}."
            )
        return EXAMPLES / f"{example}.csv", _delimited
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        raise InputError(f"'{name}' is a folder, not a data file.")
    if os.path.exists(path):
        return path, _READERS.get(path.suffix.lower(), _delimited)
    book = file_of(path)
    if os.path.isfile(book) and _READERS.get(Path(book).suffix.lower()) is _workbook:
        return Path(book), partial(_workbook, sheet=str(path)[len(book) + 1 :])
    beside = os.listdir(path.parent) if os.path.isdir(path.parent) and os.access(path.parent, os.R_OK) else []
    raise InputError(f"There is no file '{name}'.{suggestion(path.name, beside)}")


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it holds more than {MAX_BYTES / 1e9:g} GB. {_BEYOND}")


def _delimited(path: Path, opener: Callable[..., Any] = open) -> pd.DataFrame:
    # In pieces, so that a compressed file is refused before it has filled the memory.
    content = bytearray()
    with opener(path, "rb") as stream:
        while piece := stream.read(1 << 22):
            content += piece
            _check_size(len(content))
            check_memory(_COPIES_OF_TEXT * len(content), "it")
    return delimited.parse(content)


def _workbook(path: Path, sheet: str | None = None) -> pd.DataFrame:
    return workbook.parse(path, sheet)


def _parquet(path: Path) -> pd.DataFrame:
    try:
        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            if file.metadata.num_rows * file.metadata.num_columns > MAX_CELLS:
                raise InputError(f"it holds more than {MAX_CELLS:,} cells. {_BEYOND}")
            check_memory(4 * file.metadata.num_rows * file.metadata.num_columns, "it")
            # Python's own dates end in the year 9999, and one later cell would fail the whole file.
            table = file.read().to_pandas(date_as_object=False)
    except MemoryError:
        raise
    except pyarrow.ArrowException as error:
        raise InputError(f"it is damaged, or not a Parquet file ({error})") from None
    for column in (file.schema_arrow.pandas_metadata or {}).get("columns", []):
        # Arrow restores a categorical only if its levels are text.
        if column["pandas_type"] == "categorical" and column["name"] in table:
            ordered = bool((column["metadata"] or {}).get("ordered"))
            table[column["name"]] = pd.Categorical(table[column["name"]], ordered=ordered)
    named = [name for name in table.index.names if name is not None and name not in table.columns]
    return (table.reset_index(named) if named else table).reset_index(drop=True)


def _statistical(function: str, path: Path) -> pd.DataFrame:
    return statistical.parse(function, path)


def _unsupported(path: Path) -> pd.DataFrame:
    raise InputError(f"{path.suffix} files are not supported. Save the table as CSV or Parquet.")


_READERS: dict[str, Callable[[Path], pd.DataFrame]] = {
    ".gz": partial(_delimited, opener=gzip.open),
    ".bz2": partial(_delimited, opener=bz2.open),
    ".xz": partial(_delimited, opener=lzma.open),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], _workbook),
    **dict.fromkeys([".parquet", ".pq"], _parquet),
    ".sas7bdat": partial(_statistical, "read_sas7bdat"),
    ".xpt": partial(_statistical, "read_xport"),
    ".dta": partial(_statistical, "read_dta"),
    **dict.fromkeys([".sav", ".zsav"], partial(_statistical, "read_sav")),
    **dict.fromkeys([".rds", ".rda", ".rdata", ".pkl", ".pickle", ".json", ".jsonl", ".zip"], _unsupported),
}
