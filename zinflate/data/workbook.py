"""Spreadsheets, read by the same rules as text files."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from zinflate.data.cells import typed_table
from zinflate.data.header import SAMPLE_ROWS, filled, find_header, lacks_names
from zinflate.errors import InputError, check_choice


def parse(path: Path, sheet: str | None) -> pd.DataFrame:
    """The named sheet, or else the first visible one that holds a table."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None:
                check_choice("the sheet", sheet, book.sheet_names)
            sheets = {name: _rows(book, name, path.suffix.lower() != ".ods") for name in _candidates(book, sheet)}
    except CalamineError as error:
        raise InputError(f"it is damaged, locked or not a {path.suffix} file ({error})") from None
    tables = {name: table for name, rows in sheets.items() if (table := _below_title(rows))}
    if not tables:
        raise InputError("it has no table under a row of column names.")
    # A single column is more likely a page of notes.
    first = next((name for name, (names, _) in tables.items() if filled(names) > 1), next(iter(tables)))
    names, rows = tables.pop(first)
    for other, (other_names, _) in tables.items():
        if 2 * filled(list(set(names) & set(other_names))) > filled(names):
            raise InputError(
                f"its sheets '{first}' and '{other}' have columns in common. "
                f"Name the one to read, as in '{path.name}#{first}'."
            )
    columns = [pa.chunked_array([list(map(_text, cells))], pa.string()) for cells in zip(*rows, strict=True)]
    return typed_table(names, columns)


def _candidates(book: CalamineWorkbook, sheet: str | None) -> list[str]:
    if sheet is not None:
        return [sheet]
    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    return [about.name for about in book.sheets_metadata if (about.typ, about.visible) == shown]


def _rows(book: CalamineWorkbook, name: str, knows_merges: bool) -> list[list]:
    """A cell merged over several rows, such as a subject's id, gives its value to each."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=knows_merges)
    rows = sheet.to_python()
    first_row, first_column = sheet.start or (0, 0)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if knows_merges else []:
        top, bottom, left = top - first_row, bottom - first_row, left - first_column
        if 0 <= top < len(rows) and 0 <= left < len(rows[0]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return rows


def _below_title(rows: list[list]) -> tuple[list[str], list[list]] | None:
    sample = [list(map(_text, row)) for row in rows[:SAMPLE_ROWS]]
    position = find_header(sample)
    if position is None or lacks_names(sample[position]) or position + 1 == len(rows):
        return None
    return sample[position], rows[position + 1 :]


def _text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    # Unlike the text 1.234, the number cannot hold a thousands separator; a fourth decimal says so.
    text = repr(cell).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and text[-3:].isdigit() else text
