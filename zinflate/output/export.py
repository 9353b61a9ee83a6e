"""Write a table as CSV, Markdown or LaTeX, so that its text stays text wherever it is opened."""

import gzip
import os
import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from zinflate.atomic import check_writable, real_path, replacing
from zinflate.data.columns import SUBJECT_NAME, with_index_as_columns
from zinflate.errors import InputError
from zinflate.inputs import check_not_input
from zinflate.output.document import cells

# What a spreadsheet would run as a formula: a cell that starts with an operator and is not a number.
_FORMULA = re.compile(r"(?![-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\Z)\s*[-=+@]")
_MARKDOWN = str.maketrans({mark: "\\" + mark for mark in "\\`*_[]|~$"} | {"<": "&lt;", ">": "&gt;", "&": "&amp;"})
_LATEX = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {mark: "{" + mark + "}" for mark in "[]*"}  # or a row's first cell would extend the \\ before it
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_EXPORTED: set[Path] = set()


def export(table: pd.DataFrame, path: str | os.PathLike[str], private: bool | None = None) -> None:
    """Write `table` in the format that the file's extension names. Only named levels of its index are written.

    A new file that is `private` is for the user alone. By default it is so if a column holds subjects' ids.
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"export writes a DataFrame, not a {type(table).__name__}.")
    table = with_index_as_columns(table)
    if private is None:
        private = any(SUBJECT_NAME.search(str(name)) for name in table.columns)
    # A notebook that exports a table and fits it may be run again with another table.
    write_table(table, path, private, own=real_path(path) in _EXPORTED)
    _EXPORTED.add(real_path(path))


def write_table(table: pd.DataFrame, path: str | os.PathLike[str], private: bool = False, own: bool = False) -> None:
    """Write the columns of `table`. Unless the file is the caller's `own`, it must not be an input."""
    if not own:
        check_not_input(path, table.columns)
    content = _writer(path)(table).encode()
    if str(path).lower().endswith(".gz"):
        content = gzip.compress(content, compresslevel=6, mtime=0)
    with replacing(path, private and not os.path.exists(real_path(path))) as scratch:
        scratch.write_bytes(content)


def check_exportable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `export` would refuse, before any long work is done for it."""
    _writer(path)
    check_writable(path)


def csv_text(table: pd.DataFrame) -> str:
    """CSV at full precision. Text that looks like a formula gets an apostrophe, which `read` removes."""
    inert = table.copy(deep=False)
    for position, (_, column) in enumerate(table.items()):
        if column.dtype.kind in "OU" and any(_inert(value) is not value for value in column.unique()):
            inert.isetitem(position, column.astype(object).map(_inert))
    header = [_inert(str(name)) for name in table.columns]
    return inert.to_csv(index=False, header=header, lineterminator="\n")


def markdown_text(table: pd.DataFrame) -> str:
    header, *rows = _escaped(table, _MARKDOWN)
    rule = ["---:" if numeric else ":---" for numeric in _numeric(table)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])


def latex_text(table: pd.DataFrame) -> str:
    """A `tabular` that needs no package."""
    header, *rows = (" & ".join(row) + r" \\" for row in _escaped(table, _LATEX))
    alignment = "".join("r" if numeric else "l" for numeric in _numeric(table))
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


_WRITERS = {".csv": csv_text, ".csv.gz": csv_text, ".md": markdown_text, ".tex": latex_text}


def _writer(path: str | os.PathLike[str]) -> Callable[[pd.DataFrame], str]:
    for extension, writer in _WRITERS.items():
        if Path(path).name.lower().endswith(extension):
            return writer
    raise InputError(f"Cannot write a table to '{path}': its name must end in one of {', '.join(_WRITERS)}.")


def _inert(value: object) -> object:
    if not isinstance(value, str):
        return value
    # Not every Python quotes a cell for a lone carriage return, which would then start a new row.
    text = re.sub("\r\n?", "\n", value) if "\r" in value else value
    return "'" + text if _FORMULA.match(text) else text


def _escaped(table: pd.DataFrame, escapes: dict[int, str]) -> list[list[str]]:
    return [[" ".join(cell.split()).translate(escapes) for cell in row] for row in cells(table)]


def _numeric(table: pd.DataFrame) -> list[bool]:
    return [dtype.kind in "iuf" for dtype in table.dtypes]
