"""Give columns of text cells their types, judging each by all its rows."""

import re
from concurrent.futures import ThreadPoolExecutor
from string import ascii_letters
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zinflate.data.columns import SUBJECT_NAME
from zinflate.errors import InputError
from zinflate.resources import core_count

# As R, SAS, Stata, Excel, pandas and databases write a missing value. "None" is a label.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "#NULL!", "\\N", "."]
MISSING += [f".{letter}" for letter in ascii_letters + "_"]

_THOUSANDS = {".": "[,'\u2019 \u00a0\u202f]", ",": "[.'\u2019 \u00a0\u202f]"}
_NUMBER = {
    mark: rf"[-+\x{{2212}}]?((\d+|[1-9]\d{{0,2}}({gap}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    for mark, gap in _THOUSANDS.items()
}
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_GLANCE = 200  # rows tried first, to spare a long column a pass that must fail


class _Column(NamedTuple):
    values: pa.ChunkedArray
    marks: str = ""  # the decimal marks under which every cell is a number; none if `values` are final


def typed_table(names: list[str], cells: list[pa.ChunkedArray], semicolons: bool = False) -> pd.DataFrame:
    """The table without its empty rows. `semicolons` between cells suggest decimal commas."""
    with ThreadPoolExecutor(core_count()) as pool:
        columns = list(pool.map(_classify, names, cells))
    evidence = {column.marks for column in columns if len(column.marks) == 1}
    kept_names, arrays = [], []
    for position, (name, column) in enumerate(zip(names, columns, strict=True)):
        name = re.sub(r"^'(?=[-=+@])", "", " ".join(name.splitlines()).strip())
        if name or column.values.null_count < len(column.values):
            kept_names.append(name or f"column {position + 1}")
            arrays.append(_settle(kept_names[-1], column, evidence, semicolons))
    table = pa.table(arrays, names=[str(position) for position in range(len(arrays))])
    if all(array.null_count for array in arrays):
        occupied = pc.is_valid(arrays[0])
        for array in arrays[1:]:
            occupied = pc.or_(occupied, pc.is_valid(array))
        table = table.filter(occupied)
    _refuse_totals(table)
    frame = table.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    frame.columns = kept_names
    return frame


def _classify(name: str, cells: pa.ChunkedArray) -> _Column:
    column = _by_content(cells)
    if column.marks and SUBJECT_NAME.search(name):
        # Subjects 1.1 and 1.10 are two people, though as measurements they would be one number.
        spellings = pc.utf8_trim_whitespace(cells.unique()).unique()
        numbers = _cast(spellings, pa.float64())
        if numbers is not None and len(numbers.unique()) < len(spellings):
            return _Column(cells)
    return column


def _by_content(cells: pa.ChunkedArray) -> _Column:
    plain = _plain_numbers(cells)
    if plain is not None:
        return plain
    # Text has few spellings as a rule, so they are judged in place of the cells.
    spellings = pa.chunked_array([cells.unique()])
    found = _by_spelling(spellings)
    if found.values.equals(spellings):
        return found._replace(values=cells)
    return found._replace(values=found.values.take(pc.index_in(cells, spellings.chunk(0))))


def _by_spelling(cells: pa.ChunkedArray) -> _Column:
    cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
    plain = _plain_numbers(cells)
    if plain is not None:
        return plain
    if _all_match(cells, "(?i:true|false)"):
        return _Column(pc.equal(pc.ascii_lower(cells), "true"))
    marks = "".join(mark for mark, pattern in _NUMBER.items() if _all_match(cells, pattern))
    if not marks and pc.any(pc.starts_with(cells, "'")).as_py():
        cells = pc.replace_substring_regex(cells, r"^'(\s*[-=+@])", r"\1")
    return _Column(cells, marks)


def _plain_numbers(cells: pa.ChunkedArray) -> _Column | None:
    """The column, if its cells are numbers as programs write them."""
    if cells.null_count == len(cells):
        return _Column(cells.cast(pa.float64()))
    whole = _cast(cells, pa.int64())
    if whole is not None:
        padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
        # Codes such as 007, and ids too long for the floats that a missing cell would make of them.
        is_code = pc.any(padded).as_py() or pc.max(whole).as_py() > 2**53
        return _Column(cells if is_code else whole)
    real = _cast(cells, pa.float64())
    if real is None:
        return None
    if _all_match(cells, r"\d+"):  # ids too long for integers
        return _Column(cells)
    return _Column(cells, ".,") if _all_match(cells, _NUMBER[","]) else _Column(real, ".")


def _settle(name: str, column: _Column, evidence: set[str], semicolons: bool) -> pa.ChunkedArray:
    cells, marks = column
    if not marks or cells.type != pa.string():
        return cells
    mark = marks if len(marks) == 1 else _choose_mark(name, cells, evidence, semicolons)
    if mark is None:
        return cells
    digits = pc.replace_substring_regex(cells, _THOUSANDS[mark], "")
    return pc.replace_substring(pc.replace_substring(digits, mark, "."), "\u2212", "-").cast(pa.float64())


def _choose_mark(name: str, cells: pa.ChunkedArray, evidence: set[str], semicolons: bool) -> str | None:
    """The decimal mark of a column such as 1,250 or 1.250; None leaves it text, an error if it is used."""
    point, comma = (pc.index(pc.match_substring(cells, mark), True).as_py() for mark in ".,")
    if comma >= 0:
        if evidence:
            return min(evidence) if len(evidence) == 1 else None
        return "," if semicolons else None
    if point < 0 or evidence == {"."} or (not semicolons and "," not in evidence):
        return "."
    if semicolons and evidence == {","}:
        return ","
    raise InputError(
        f"column '{name}' has '{cells[point]}' in row {point + 1}, where the point could mark decimals or "
        "thousands. Save the file with one decimal mark and no thousands separators."
    )


def _cast(cells: pa.ChunkedArray, to: pa.DataType) -> pa.ChunkedArray | None:
    try:
        cells[:_GLANCE].cast(to)
        return cells.cast(to)
    except pa.ArrowInvalid:
        return None


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return all(
        pc.all(pc.match_substring_regex(part, f"^({pattern})$"), min_count=0).as_py()
        for part in (cells[:_GLANCE], cells)
    )


def _refuse_totals(table: pa.Table) -> None:
    """A spreadsheet's row of totals would count as one more participant."""
    for row in range(max(table.num_rows - 3, 1), table.num_rows):
        column = next(column for column in table.columns if column[row].is_valid)
        label = column[row].as_py()
        if isinstance(label, str) and _TOTAL.fullmatch(label) and pc.sum(pc.equal(column, label)).as_py() == 1:
            raise InputError(f"row {row + 1} is labelled '{label}' and seems to sum up the others. Delete it.")
