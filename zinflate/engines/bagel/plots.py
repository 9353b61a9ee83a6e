"""Plots of a whole fit, and the table of all plots."""

import inspect
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from zinflate.engines.bagel import partition, personal_plots, tables
from zinflate.engines.bagel.personal_plots import MAX_CURVES, heat_map
from zinflate.errors import InputError, check_choice
from zinflate.output.figures import GREY, panels, series_style
from zinflate.sampling import plot_autocorrelation, plot_trace
from zinflate.sampling.posterior import summarised
lazy from zinflate.engines.bagel.result import BagelFit

MAX_CLUSTERS = 6
MAX_SUBJECTS = 400


def edges(fit: BagelFit) -> Figure:
    layout, count = fit.layout, min(len(fit.sizes), 2 * MAX_CLUSTERS)
    effects = fit.edges.estimate.to_numpy().reshape(fit.edge_probabilities.shape)
    columns = 3 if len(layout.items) <= 8 else 2
    with panels(count, columns, height=1.5 + 0.16 * len(layout.drugs)) as (figure, axes):
        for cluster, panel in enumerate(axes):
            chances = fit.edge_probabilities[cluster]
            image = heat_map(panel, chances, layout.drugs, layout.items, vmin=0, vmax=1)
            for drug, item in np.argwhere(chances > 0.5):
                sign = "+" if effects[cluster, drug, item] > 0 else "\N{MINUS SIGN}"
                panel.text(item, drug, sign, color="white", ha="center", va="center")
            panel.set_title(f"Cluster {cluster + 1} ({fit.sizes[cluster]:,} subjects)")
        figure.colorbar(image, ax=axes, label="Probability", shrink=0.8)
    return figure


def covariates(fit: BagelFit) -> Figure:
    table, items, count = fit.covariate_effects, fit.layout.items, min(len(fit.sizes), MAX_CLUSTERS)
    # A cluster of a few people has little but the prior, whose width would hide the rest.
    count = max(1, min(count, int(np.sum(fit.sizes >= 5))))
    terms = fit.layout.covariates.names
    with panels(len(terms), 3, height=1.1 + 0.09 * count * len(items), sharey=True) as (figure, axes):
        for term, panel in zip(terms, axes, strict=True):
            panel.axvline(0, color=GREY, linewidth=0.8)
            for cluster in range(count):
                rows = table[(table.term == term) & (table.cluster == cluster + 1)]
                places = np.arange(len(items)) + (cluster - (count - 1) / 2) * 0.7 / count
                style: dict[str, Any] = series_style(cluster) | {"linestyle": "none"}
                panel.hlines(places, rows.lower, rows.upper, color=style["color"], linewidth=1)
                panel.plot(rows.estimate, places, label=f"Cluster {cluster + 1}", **style)
            panel.set(title=term, yticks=range(len(items)), yticklabels=items, ylim=(len(items) - 0.5, -0.5))
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=count)
    return figure


def coclustering(fit: BagelFit) -> Figure:
    clusters = fit.clusters.sort_values(kind="stable")
    clusters = clusters.iloc[partition.evenly(len(clusters), MAX_SUBJECTS)]
    with panels(height=5.5) as (figure, (panel,)):
        image = panel.imshow(fit.coclustering(clusters.index), cmap="Greys", vmin=0, vmax=1, interpolation="none")
        middles = clusters.reset_index(drop=True).reset_index().groupby("cluster")["index"].mean().head(MAX_CLUSTERS)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_ticks(middles, middles.index)
            axis.set_label_text("Subjects, by cluster")
        figure.colorbar(image, label="Probability of sharing a cluster")
    return figure


def curves(fit: BagelFit) -> Figure:
    layout, table, blocks = fit.layout, fit.edges, tables.blocks(fit)
    strength = table.probability.round(1) + 1e-3 * np.tanh(
        table.estimate.abs() / (table.upper - table.lower + 1e-9) / 100
    )
    chosen, times = (
        strength.nlargest(min(MAX_CURVES, max(1, table.selected.sum()))).index,
        np.linspace(0, layout.span, 50),
    )
    with panels(len(chosen), 3, height=1.8, sharex=True) as (figure, axes):
        for place, panel in zip(sorted(chosen), axes, strict=True):
            cluster, drug, item = np.unravel_index(place, fit.edge_probabilities.shape)
            typical = np.tile(fit.typical_columns[cluster, drug, : len(layout.modifiers.names)], (len(times), 1))
            curve = summarised(blocks[:, cluster, drug, item] @ layout.effect_columns(typical, times).T)
            personal_plots.band(panel, times, curve)
            panel.set_title(f"Cluster {cluster + 1}: {layout.drugs[drug]} on {layout.items[item]}", fontsize=8)
        figure.supxlabel(f"{layout.time} since the first visit", fontsize=9)
        figure.supylabel("Effect", fontsize=9)
    return figure


def check(fit: BagelFit, seed: int = 0) -> Figure:
    table = fit.check(seed)
    groups = list(
        table.groupby(table.statistic.str.replace(r"^share of .*", "shares of the categories", regex=True), sort=False)
    )
    with panels(len(groups), 3 if len(groups) == 3 else 2, height=2.8) as (figure, axes):
        for (name, rows), panel in zip(groups, axes, strict=True):
            panel.axline((rows.observed.iloc[0],) * 2, slope=1, color=GREY, linewidth=0.8)
            panel.vlines(rows.observed, rows.lower, rows.upper, color="black", linewidth=0.8)
            panel.plot(rows.observed, rows.expected, "ko", markersize=2.5)
            panel.set(title=name.capitalize(), xlabel="Observed", ylabel="Replicated")
    return figure


def trace(fit: BagelFit) -> Figure:
    return plot_trace(fit.posterior, {"clusters": None, **fit.parameter_names})


def autocorrelation(fit: BagelFit) -> Figure:
    return plot_autocorrelation(fit.posterior, fit.parameter_names)


_OF_SUBJECTS = personal_plots.history, personal_plots.effects, personal_plots.network, personal_plots.regimens
PLOTS: dict[str, Any] = {
    draw.__name__: draw
    for draw in (edges, covariates, coclustering, curves, check, trace, autocorrelation, *_OF_SUBJECTS)
}


def plot(fit: BagelFit, kind: str, options: dict[str, Any]) -> Figure:
    check_choice("kind", kind, PLOTS)
    try:
        inspect.signature(PLOTS[kind]).bind(fit, **options)
    except TypeError as error:
        raise InputError(f"The {kind} plot: {error}.") from None
    return PLOTS[kind](fit, **options)
