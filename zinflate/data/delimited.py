"""Text files of separated values. Every row must have the same number of cells."""

import csv
from collections import Counter
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
lazy from charset_normalizer import from_bytes

from zinflate.data.cells import MISSING, typed_table
from zinflate.data.header import SAMPLE_ROWS, filled, find_header, is_number, lacks_names
from zinflate.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = "\t;,|"  # ties go to the earlier: commas turn up inside cells more than the others do
_ONE_COLUMN = "\x1f"
_BLOCK = 1 << 22  # bytes parsed at a time, and so the longest row


class _Layout(NamedTuple):
    agreeing: int  # sampled rows that have `width` cells
    separator: str
    names: list[str]
    width: int
    start: int  # first byte below the header


def parse(content: bytes | bytearray) -> pd.DataFrame:
    text = content if content.isascii() else _as_utf8(content)
    if b"\0" in text:
        raise InputError("it is not text. If it has another format, give it that format's extension.")
    layout = _find_layout(bytes(text[:_BLOCK]).splitlines(keepends=True)[:SAMPLE_ROWS])
    if layout.start >= len(text):
        return pd.DataFrame()
    columns = _split(text, layout)
    if text.find(b'"', layout.start) >= 0 and _count_lines(text, layout.start) > len(columns[0]):
        _refuse_stray_quotes(columns, layout, closed=text[-100:].rstrip().endswith(b'"'))
    names = _align_names(columns, layout, quoted=text[layout.start] == ord('"'))
    return typed_table(names, columns, semicolons=layout.separator == ";")


def _as_utf8(content: bytes | bytearray) -> bytes:
    # Tables look like noise to a detector tuned on prose, so any of the encodings that decodes will do.
    readings = from_bytes(bytes(content), cp_isolation=_ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    if not readings:
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as 'CSV UTF-8'.")
    return str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding))).encode()


def _find_layout(lines: list[bytes]) -> _Layout:
    for separators in (_SEPARATORS, " ", _ONE_COLUMN):
        layouts = [layout for separator in separators if (layout := _try_separator(lines, separator))]
        if layouts:
            return max(layouts, key=lambda layout: layout.agreeing)
    raise InputError("it has no row of column names.")


def _try_separator(lines: list[bytes], separator: str) -> _Layout | None:
    reader = csv.reader((line.decode(errors="replace") for line in lines), delimiter=separator)
    try:
        numbered = [(row, reader.line_num) for row in reader]
    except csv.Error:
        raise InputError("a cell is far too long; a quotation mark may be left open.") from None
    rows = [row for row, _ in numbered]
    position = find_header(rows)
    if position is None or lacks_names(rows[position]):
        return None
    names, line = numbered[position]
    widths = Counter(len(row) for row in rows[position + 1 :] if filled(row))
    usual = max(widths, key=widths.__getitem__, default=len(names))
    if separator == _ONE_COLUMN:
        if names[0].strip()[:1].isdigit():
            return None
    elif min(usual, len(names)) < 2:
        return None
    # One cell more is a row name or a closing separator; one fewer, a closing separator in the header.
    width = usual if usual == len(names) + 1 or not filled(names[usual:]) else len(names)
    width = width if widths[len(names)] == 0 and width <= len(names) + 1 else len(names)
    agreeing = widths[width] + (len(names) == width)
    return _Layout(agreeing, separator, names[:width], width, sum(map(len, lines[:line])))


def _split(text: bytes | bytearray, layout: _Layout, threads: bool = True) -> list[pa.ChunkedArray]:
    ragged = []

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(layout.separator, "").strip(' \t"\x1a'):
            return "skip"
        ragged.append(row)
        return "error"

    keys = [str(position) for position in range(layout.width)]
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(text)[layout.start :],
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=threads, block_size=_BLOCK),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=None if threads else judge
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()), null_values=MISSING, strings_can_be_null=True
            ),
        ).columns
    except pa.ArrowInvalid as error:
        if threads:
            # Only a single thread knows the number of a ragged row.
            return _split(text, layout, threads=False)
        if not ragged:
            raise InputError(f"its rows cannot be told apart; a quotation mark may be left open ({error})") from None
        row = ragged[0]
        raise InputError(
            f"row {row.number} has {row.actual_columns} cell(s) where the table has {layout.width}: "
            f"{row.text[:60]!r}. Give every row one cell for each column, put quotation marks around a cell "
            "that holds the separator, and delete any notes below the table."
        ) from None


def _count_lines(text: bytes | bytearray, start: int) -> int:
    lone_returns = text.count(b"\r", start) - text.count(b"\r\n", start) if b"\r" in text else 0
    return text.count(b"\n", start) + lone_returns + (text[-1] not in b"\r\n")


def _refuse_stray_quotes(columns: list[pa.ChunkedArray], layout: _Layout, closed: bool) -> None:
    """A lone quotation mark makes one cell of all the rows up to the next, or to the end of the file."""
    for column in columns:
        broken = pc.or_(pc.match_substring(column, "\n"), pc.match_substring(column, "\r"))
        rows = pc.indices_nonzero(broken.combine_chunks())
        for row, cell in zip(rows.to_pylist(), column.take(rows).to_pylist(), strict=True):
            lines = cell.splitlines()
            whole_rows = cell.count(layout.separator) == (layout.width - 1) * len(f"{cell} ".splitlines()[1:])
            has_numbers = any(is_number(part) for line in lines for part in line.split(layout.separator))
            left_open = column is columns[-1] and row == len(column) - 1 and not closed
            if left_open or (whole_rows and has_numbers):
                raise InputError(f"a stray quotation mark in row {row + 1} joins it to the rows below.")


def _align_names(columns: list[pa.ChunkedArray], layout: _Layout, quoted: bool) -> list[str]:
    if len(layout.names) == layout.width:
        return layout.names
    if columns[-1].null_count == len(columns[-1]):
        return [*layout.names, ""]
    # R's write.table starts each row with its name. Unquoted decimal commas would look the same.
    if (quoted or layout.separator != ",") and len(columns[0].unique()) == len(columns[0]):
        return ["", *layout.names]
    raise InputError(f"its header names {len(layout.names)} columns, but its rows have {layout.width} cells.")
