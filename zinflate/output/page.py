"""Blocks as HTML: a fragment for notebooks, or one self-contained page."""

import base64
import io
from collections.abc import Iterable
from html import escape

from zinflate.output.document import Block, Heading, Note, Plot, cells, left_aligned

_STYLE = """
body { font: 16px/1.5 Georgia, serif; color: #1a1a1a; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1, h2, table, figcaption { font-family: Helvetica, Arial, sans-serif }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem }
p { white-space: pre-line }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: .85rem; font-variant-numeric: tabular-nums; margin: 1rem 0;
        border-top: 2px solid; border-bottom: 2px solid }
th { border-bottom: 1px solid } th, td { padding: .2rem .6rem; text-align: right; white-space: nowrap }
.words { text-align: left }
.note { border-left: 4px solid #b3261e; background: #fbf1f0; padding: .5rem .8rem }
figure { margin: 1.5rem 0; break-inside: avoid } img { max-width: 100% }
figcaption { font-size: .85rem; color: #444 }
"""
# The page needs no script and no network, so the browser is told to allow neither.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def fragment(title: str, blocks: Iterable[Block]) -> str:
    return "\n".join([f"<h1>{escape(title)}</h1>", *map(_block, blocks)])


def page(title: str, blocks: Iterable[Block]) -> str:
    return (
        f'<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body>\n{fragment(title, blocks)}\n</body></html>\n"
    )


def _block(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    if isinstance(block, Heading):
        return f"<h2>{escape(block.text)}</h2>"
    if isinstance(block, Note):
        return f'<p class="note">{escape(block.text)}</p>'
    if isinstance(block, Plot):
        return _figure(block)
    header, *rows = cells(block)
    left = left_aligned([header, *rows])
    body = "\n".join(_row("td", row, left) for row in rows)
    return f'<div class="scroll"><table><thead>{_row("th", header, left)}</thead><tbody>{body}</tbody></table></div>'


def _row(tag: str, row: list[str], left: list[bool]) -> str:
    opening = {True: f'<{tag} class="words">', False: f"<{tag}>"}
    return (
        f"<tr>{''.join(f'{opening[words]}{escape(cell)}</{tag}>' for cell, words in zip(row, left, strict=True))}</tr>"
    )


def _figure(plot: Plot) -> str:
    image = io.BytesIO()
    # Left to `savefig`, the layout would cost a second drawing.
    if layout := plot.figure.get_layout_engine():
        layout.execute(plot.figure)
        plot.figure.set_layout_engine(None)
    plot.figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})
    source, caption = base64.b64encode(image.getvalue()).decode(), escape(plot.caption)
    return (
        f'<figure><img alt="{caption}" src="data:image/svg+xml;base64,{source}">'
        f"<figcaption>{caption}</figcaption></figure>"
    )
