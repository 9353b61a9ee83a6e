"""Blocks as plain text for a terminal."""

import textwrap
from collections.abc import Iterable

import pandas as pd

from zinflate.output.document import Block, Heading, Note, cells, left_aligned

WIDTH = 100


class Text(str):
    """A string that shows itself unquoted at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def render(title: str, blocks: Iterable[Block]) -> Text:
    pieces = [f"{title}\n{'=' * min(len(title), WIDTH)}\n\n"]
    for block in blocks:
        if isinstance(block, Heading):
            pieces.append(f"{block.text}\n{'-' * min(len(block.text), WIDTH)}\n")
        elif isinstance(block, Note):
            pieces.append(textwrap.fill(block.text, WIDTH, initial_indent="! ", subsequent_indent="  ") + "\n\n")
        elif isinstance(block, str):
            pieces.append("\n".join(textwrap.fill(line, WIDTH) for line in block.split("\n")) + "\n\n")
        elif isinstance(block, pd.DataFrame):
            pieces.append(_table(block) + "\n\n")
    return Text("".join(pieces).rstrip())


def _table(table: pd.DataFrame) -> str:
    rows = cells(table)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if left else str.rjust for left in left_aligned(rows)]
    lines = ([pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)] for row in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)
