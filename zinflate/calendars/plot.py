"""The person-by-day calendar, and the report around it."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
lazy from matplotlib.colors import ListedColormap
lazy from matplotlib.figure import Figure
lazy from matplotlib.patches import Patch

from zinflate.atomic import replacing
from zinflate.calendars.grid import Grid, Track
from zinflate.calendars.periods import Range, tally
from zinflate.output.document import Block, Heading, Plot
from zinflate.output.figures import GREY, panels
from zinflate.output.page import page

PLOT_FORMATS = (".png", ".pdf", ".svg")
_MOST_PEOPLE, _MOST_LABELS, _MOST_PANELS = 120, 25, 8
_SHADES = {"Not reported": "white", "No use": GREY, "Use": "black"}


def calendar_plot(grid: Grid, tracks: dict[str, Track], ids: pd.Index, days: Range) -> Plot:
    counts = tally(grid, tracks, days, None)
    shown = list(tracks)
    if len(shown) > _MOST_PANELS:
        shown = sorted(shown, key=lambda name: -counts.used[name].sum())[:_MOST_PANELS]
    everyone = np.flatnonzero(counts.observed)
    share = (counts.used[shown[0]] / np.maximum(counts.reported[shown[0]], 1))[everyone]
    ranked = everyone[np.argsort(-share, kind="stable")]
    people = ranked[np.unique(np.linspace(0, len(ranked) - 1, _MOST_PEOPLE).round().astype(int))]

    first = np.maximum(grid.first, days[0])[people, None]
    last = np.minimum(grid.first + grid.lengths - 1, days[1])[people, None]
    axis = np.arange(int(first.min()), int(last.max()) + 1)
    inside = (first <= axis) & (axis <= last)
    cells = np.where(inside, grid.zero[people, None] + axis, 0)
    extent = (axis[0] - 0.5, axis[-1] + 0.5, len(people) - 0.5, -0.5)
    height = float(np.clip(1.2 + 0.16 * len(people), 2, 4.2 if len(shown) <= 2 else 2.6))
    with panels(len(shown), height=height, sharex=True, sharey=True) as (figure, axes):
        for index, (name, panel) in enumerate(zip(shown, axes, strict=True)):
            states = inside * (tracks[name].reported[cells].astype(int) + grid.mask(tracks[name].used)[cells])
            shades = ListedColormap(list(_SHADES.values()))
            panel.imshow(states, shades, vmin=0, vmax=2, aspect="auto", extent=extent, interpolation="none")
            if axis[0] < 0 <= axis[-1]:
                panel.axvline(-0.5, color="white", linewidth=1.8)
                panel.axvline(-0.5, color="black", linewidth=0.8, linestyle="--")
            if len(people) <= min(_MOST_LABELS, 6 * height):
                panel.set_yticks(range(len(people)), map(str, ids[people]))
                panel.hlines(np.arange(len(people)) + 0.5, *extent[:2], color="white", linewidth=1.5)
            else:
                panel.set_yticks([])
            panel.tick_params(labelbottom=True)
            panel.set_title(name)
            panel.set_ylabel("" if index % 2 else "Subject")
            panel.set_xlabel("Day" if index >= len(shown) - 2 else "")
        keys = [Patch(facecolor=shade, edgecolor="black", label=label) for label, shade in _SHADES.items()]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))

    caption = f"Each row is a subject, in order of their share of days with {shown[0] or 'any'} use."
    if len(people) < len(everyone):
        caption += f" Shown are {len(people)} of {len(everyone):,} subjects, evenly spaced in that order."
    if len(shown) < len(tracks):
        caption += f" The panels are the {len(shown)} most used of {len(tracks)} substances."
    return Plot(figure, caption)


def write_plot(figure: Figure, path: str | os.PathLike[str]) -> None:
    with replacing(path, private=True) as scratch:
        figure.savefig(scratch, format=Path(path).suffix[1:].lower(), dpi=300)


def write_report(
    path: str | os.PathLike[str], grid: Grid, tracks: dict[str, Track], days: Range, plot: Plot, methods: str
) -> None:
    counts = tally(grid, tracks, days, None)
    overview = pd.DataFrame(
        {
            "Substance": name or "-",
            "Subjects": np.count_nonzero(reported),
            "With any use": np.count_nonzero(counts.used[name]),
            "Days reported": reported.sum(),
            "Days of use": counts.used[name].sum(),
            "Share of days": f"{counts.used[name].sum() / reported.sum():.1%}" if reported.any() else None,
        }
        for name, reported in counts.reported.items()
    )
    blocks: list[Block] = [overview, plot, Heading("Methods"), methods]
    with replacing(path, private=True) as scratch:
        scratch.write_text(page("Timeline Followback", blocks), encoding="utf-8")


def methods_text(table: pd.DataFrame, layout: str, length: int | None, unions: dict[str, list[str]]) -> str:
    sentences = [
        f"The calendars of {table.iloc[:, 0].nunique():,} subjects were summed "
        + (f"in periods of {length} days, one of which starts on day 0." if length else "over one period."),
        "A day reported more than once was counted once."
        if layout == "days"
        else "A reported day with no use listed was counted as a day without use.",
        "Unreported days were left out of every count, and so were periods without a reported day.",
        *(f"A day of {name} is one with any of {', '.join(group)}." for name, group in unions.items()),
    ]
    return " ".join(sentences)
