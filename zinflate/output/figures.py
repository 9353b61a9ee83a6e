"""The look that all plots share: journal-sized, and legible when printed in grey."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy import matplotlib
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

_COLOURS = ["#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
_DASHES = ["-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2))]
_MARKERS = "os^Dv"
GREY = "#c8c8c8"

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    # A level such as "$5 to $10" is text, not mathematics.
    "text.parse_math": False,
}


def point_style(index: int) -> dict[str, Any]:
    """`series_style` for points alone; every other series is hollow."""
    return series_style(index) | {"linestyle": "none", "markerfacecolor": "white" if index % 2 else None}


def series_style(index: int) -> dict[str, Any]:
    """Colour, dashes and marker of the `index`th series; the last two tell series apart in grey."""
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
    }


@contextmanager
def panels(
    count: int = 1, columns: int = 2, height: float = 3.2, **sharing: Any
) -> Iterator[tuple[Figure, list[Axes]]]:
    """A figure of `count` panels, each `height` inches tall. Draw inside the block, where the style holds."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(7.5, height * rows), layout="constrained")
        axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
        for unused in axes[count:]:
            unused.remove()
        yield figure, axes[:count]
