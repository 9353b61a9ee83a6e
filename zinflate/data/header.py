"""Find the header among the first rows of a sheet or text file.

Only rows above the header are ever skipped. A wrong choice therefore shows as unknown column names, and
cannot lose rows in silence.
"""

import re
from collections.abc import Sequence
from itertools import takewhile
from statistics import median_high

SAMPLE_ROWS = 100
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def find_header(rows: Sequence[Sequence[str]]) -> int | None:
    """The header's position: below any title, the fullest row before the numbers begin."""
    used = [index for index, row in enumerate(rows) if filled(row)]
    if not used:
        return None
    typical = median_high(filled(rows[index]) for index in used)

    def names(index: int) -> int:
        # R and pandas leave the column of row names unnamed.
        return filled(rows[index][1:]) + 1

    below_title = [index for index in used if 2 * names(index) > typical]
    worded = takewhile(lambda index: not any(map(is_number, rows[index])), below_title)
    length = median_high(len(rows[index]) for index in used)
    return max(worded, key=lambda index: (len(rows[index]) == length, names(index)), default=below_title[0])


def lacks_names(header: Sequence[str]) -> bool:
    """Whether this is a row of data. A calendar may number its days, but its first column has a name."""
    return is_number(header[0])
