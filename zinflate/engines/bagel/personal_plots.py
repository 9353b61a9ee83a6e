"""Plots of one subject."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from zinflate.data.files import Source
from zinflate.engines.bagel.partition import evenly
from zinflate.engines.bagel.prediction import visits_of
from zinflate.output.figures import GREY, panels, series_style
lazy from zinflate.engines.bagel.result import BagelFit

MAX_CURVES, MAX_VISITS, MAX_REGIMENS, MAX_TICKS = 12, 6, 30, 25
WORSENS, IMPROVES = "#D55E00", "#0072B2"


def heat_map(panel: Axes, values: np.ndarray, rows: Sequence[Any], columns: Sequence[Any], **scale: Any) -> Any:
    ticks = evenly(len(columns), MAX_TICKS)
    panel.set_yticks(range(len(rows)), rows, fontsize=8)
    panel.set_xticks(
        ticks,
        [columns[tick] for tick in ticks],
        fontsize=8,
        rotation=90 if len(ticks) > 12 else 45,
        ha="right",
        va="center",
        rotation_mode="anchor",
    )
    panel.spines[:].set_visible(True)
    return panel.imshow(values, scale.pop("cmap", "Greys"), aspect="auto", interpolation="none", **scale)


def band(panel: Axes, times: Any, curve: Any) -> None:
    panel.axhline(0, color=GREY, linewidth=0.8)
    panel.fill_between(times, curve["lower"], curve["upper"], color=GREY, linewidth=0)
    panel.plot(times, curve["estimate"], color="black", label="This fit")


def history(fit: BagelFit, subject: Any, data: Source | None = None) -> Figure:
    layout, outcomes = fit.layout, fit.layout.outcomes
    visits = visits_of(layout.visits(fit.table(data)), subject)
    times, counts = [f"{time:.4g}" for time in visits.time], [len(layout.drugs), len(layout.items)]
    with panels(2, 1, height=0.9 + 0.1 * sum(counts), sharex=True, height_ratios=counts) as (
        figure,
        (top, bottom),
    ):
        heat_map(top, visits.drugs.T, layout.drugs, times, vmin=0, vmax=1.3)
        top.set_title(f"{layout.subject} {subject}: drugs taken (dark) and scores")
        levels = outcomes.categories
        scale = {} if levels is None else {"vmin": -0.5, "vmax": len(levels) - 0.5}
        image = heat_map(bottom, visits.scores.T, layout.items, times, cmap="YlOrRd", **scale)
        bar = figure.colorbar(image, ax=bottom, aspect=8, label="Score" if levels else "SDs from the mean")
        if levels:
            image.set_cmap(image.get_cmap().resampled(len(levels)))
            bar.set_ticks(range(len(levels)), labels=levels)
        bottom.set_xlabel(layout.time)
    return figure


def effects(fit: BagelFit, subject: Any, data: Source | None = None, others: Mapping[str, Any] | None = None) -> Figure:
    """`others` adds lines by name: other fits, or tables like `drug_effects`, such as the truth."""
    table = fit.drug_effects(subject, data)
    added = {
        name: other if isinstance(other, pd.DataFrame) else other.drug_effects(subject, data)
        for name, other in (others or {}).items()
    }
    chances = table.groupby(["drug", "item"], sort=False).probability.first()
    chosen = chances.nlargest(int(np.clip((chances > 0.5).sum(), 1, MAX_CURVES))).index
    with panels(len(chosen), 3, height=2, sharex=True) as (figure, axes):
        for (drug, item), panel in zip(chosen, axes, strict=True):
            rows = table[(table.drug == drug) & (table["item"] == item)]
            band(panel, rows.time, rows)
            for index, (name, other) in enumerate(added.items(), 1):
                rows = other[(other.drug == drug) & (other["item"] == item)]
                panel.plot(rows.time, rows.estimate, label=name, markersize=2, **series_style(index))
            panel.set_title(f"{drug} on {item} ({chances[drug, item]:.2f})", fontsize=8)
        figure.suptitle(f"{fit.layout.subject} {subject}: drug effects, with each edge's probability", fontsize=10)
        figure.supxlabel(fit.layout.time, fontsize=9)
        if added:
            axes[0].legend(fontsize=7)
    return figure


def network(fit: BagelFit, subject: Any, data: Source | None = None) -> Figure:
    layout, table = fit.layout, fit.drug_effects(subject, data)
    times = table.time.unique()
    times = times[np.unique(np.linspace(0, len(times) - 1, MAX_VISITS).round().astype(int))]
    shown = table[table.taken & (table.probability > 0.5)]
    drugs = table.drug[table.taken].unique().tolist()
    heights = [
        dict(zip(names, (np.arange(len(names)) + 0.5) / len(names), strict=True)) for names in (drugs, layout.items)
    ]
    with panels(len(times), 3, height=1.3 + 0.13 * max(len(drugs), len(layout.items))) as (figure, axes):
        for time, panel in zip(times, axes, strict=True):
            for edge in shown[shown.time == time].itertuples():
                colour, dashes = (WORSENS, "-") if edge.estimate > 0 else (IMPROVES, "--")
                width = 0.3 + 3.5 * abs(edge.estimate) / shown.estimate.abs().max()
                panel.plot(
                    [0, 1],
                    [heights[0][edge.drug], heights[1][edge.item]],
                    dashes,
                    color=colour,
                    linewidth=width,
                )
            taken = set(table.drug[table.taken & (table.time == time)])
            for drug, height in heights[0].items():
                panel.text(
                    -0.05,
                    height,
                    drug,
                    ha="right",
                    va="center",
                    fontsize=8,
                    color="black" if drug in taken else GREY,
                )
            for item, height in heights[1].items():
                panel.text(1.05, height, item, va="center", fontsize=8)
            panel.set(title=f"{layout.time} {time:.4g}", xlim=(-0.5, 1.7), ylim=(1, 0))
            panel.set_axis_off()
        figure.supxlabel(
            "Solid red raises the score and dashed blue lowers it; width shows the size. Grey drugs were not taken.",
            fontsize=8,
        )
    return figure


def regimens(fit: BagelFit, subject: Any, **options: Any) -> Figure:
    ranking = fit.recommend(subject, **options).head(MAX_REGIMENS)
    names = ranking.regimen + np.where(ranking.rarely_taken == "", "", " *")
    continuous = fit.layout.outcomes.continuous
    with panels(height=1.6 + 0.22 * len(ranking)) as (figure, (panel,)):
        scale = {} if continuous else {"vmin": 0, "vmax": 1}
        image = heat_map(
            panel, ranking.filter(like="risk[").to_numpy(), names, fit.layout.items, cmap="YlOrRd", **scale
        )
        figure.colorbar(image, label="Expected score" if continuous else "Probability of the symptom")
        note = "; * has a drug that the cluster has hardly taken" * bool((ranking.rarely_taken != "").any())
        panel.set_title(f"{fit.layout.subject} {subject}: lowest risk first{note}")
    return figure
