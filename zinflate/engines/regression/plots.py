"""Plots of one fit, or of several fits to the same rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from zinflate.engines.regression import wording
from zinflate.engines.regression.effects import COMPONENTS
from zinflate.errors import InputError, check_choice
from zinflate.formula.design import INTERCEPT
from zinflate.output.figures import GREY, panels, point_style, series_style
lazy from zinflate.engines.regression.result import RegressionFit
lazy from zinflate.sampling import plot_trace

Fits = Mapping[str, "RegressionFit"]

CAPTIONS: dict[str, str] = {
    "histogram": "The observed counts (bars) and the fitted distribution.",
    "observed_minus_expected": "Observed minus expected share of rows at each count. A good fit stays near 0.",
    "rootogram": "Hanging rootogram. A bar that ends below 0 is a count seen more often than expected.",
    "residuals": "Randomised quantile residuals, which are standard normal if the model is right.",
    "structural_zeros": "Each row's probability of a structural zero, and for the zeros the chance that they are.",
    "forest": "Ratios with 95% intervals.",
    "effects": "Effects on the outcome, with 95% intervals.",
    "trace": "The posterior draws in order.",
}
MOST_TERMS = 40
_MOST_POINTS = 3000


def plot(fit: RegressionFit, kind: str) -> Figure:
    check_choice("kind", kind, CAPTIONS)
    if kind == "trace":
        if fit.bayes is None:
            raise InputError("A trace plot needs a fit with method bayes.")
        return plot_trace(fit.bayes.posterior, fit.bayes.labels)
    if kind == "effects":
        return effect_intervals(fit.effects(), fit.model.outcome)
    if kind in SEVERAL:
        return SEVERAL[kind]({wording.distribution_name(fit.model.distribution): fit})
    return {
        "rootogram": rootogram,
        "residuals": residuals,
        "structural_zeros": structural_zeros,
        "forest": forest,
    }[kind](fit)


def _shares(fit: RegressionFit) -> pd.DataFrame:
    """Observed and expected shares of rows for each count, so that wide bins compare with single counts."""
    table = fit.frequencies()
    width = table["last"] - table["count"] + 1
    shares = table[["observed", "expected"]].div(width * fit.n_obs, axis=0)
    return shares.assign(middle=(table["count"] + table["last"]) / 2, width=width)


def _count_axis(panel: Axes, fits: Fits) -> None:
    panel.set_xlabel(next(iter(fits.values())).model.outcome)
    panel.locator_params("x", integer=True)


def _legend(figure: Figure, panel: Axes) -> None:
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=2, handlelength=3.5)


def _curve(panel: Axes, x: pd.Series, y: pd.Series, index: int, label: str) -> None:
    panel.plot(x, y, label=label, markevery=max(1, len(x) // 12), markerfacecolor="white", **series_style(index))


def histogram(fits: Fits) -> Figure:
    tables = {label: _shares(fit) for label, fit in fits.items()}
    data = max(tables.values(), key=len)
    limits = [np.inf, 10] if len(data) > 16 else [np.inf]
    with panels(len(limits), height=3.6) as (figure, axes):
        for panel, limit in zip(axes, limits, strict=True):
            shown = data[data.middle <= limit]
            panel.bar(shown.middle, shown.observed, 0.9 * shown.width, color=GREY, label="observed")
            for index, (label, table) in enumerate(tables.items()):
                _curve(
                    panel,
                    table.middle[table.middle <= limit],
                    table.expected[table.middle <= limit],
                    index,
                    label,
                )
            panel.set(ylabel="Share of rows", title="All counts" if limit > 10 else "Counts from 0 to 10")
            _count_axis(panel, fits)
        if len(limits) > 1:
            # The zeros would otherwise flatten the rest.
            axes[0].set_yscale("function", functions=(lambda y: np.sqrt(np.maximum(y, 0)), np.square))
            axes[0].set(ylabel="Share of rows (square-root scale)", ylim=(0, None))
            axes[0].set_yticks([t for t in (0, 0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8) if t <= axes[0].get_ylim()[1]])
        _legend(figure, axes[0])
    return figure


def observed_minus_expected(fits: Fits) -> Figure:
    with panels(height=3.6) as (figure, (panel,)):
        panel.axhline(0, color=GREY)
        for index, (label, fit) in enumerate(fits.items()):
            table = _shares(fit)
            _curve(panel, table.middle, table.observed - table.expected, index, label)
        panel.set_ylabel("Observed minus expected share")
        _count_axis(panel, fits)
        _legend(figure, panel)
    return figure


def p_values(fits: Fits) -> Figure:
    tables = {label: _slopes(fit).set_index(["part", "term"]).p.dropna() for label, fit in fits.items()}
    terms = sorted(dict.fromkeys(key for table in tables.values() for key in table.index), key=lambda key: key[0])
    terms = terms[:MOST_TERMS]
    with panels(height=1.6 + 0.3 * len(terms)) as (figure, (panel,)):
        for between in range(len(terms) - 1):
            panel.axhline(between + 0.5, color=GREY, linewidth=0.5)
        panel.axvline(0.05, color="black", linewidth=0.8, linestyle=":")
        for index, (label, table) in enumerate(tables.items()):
            heights = np.arange(len(terms)) + 0.6 * ((index + 0.5) / len(tables) - 0.5)
            p = np.maximum([table.get(key, np.nan) for key in terms], 1e-4)
            panel.plot(p, heights, label=label, **point_style(index))
        _term_axis(panel, [f"{part}: {term}" for part, term in terms])
        panel.set(xscale="log", xlim=(7e-5, 1.3), xlabel="p-value")
        panel.set_xticks([1e-4, 1e-3, 0.01, 0.05, 0.2, 1], ["\u22640.0001", "0.001", "0.01", "0.05", "0.2", "1"])
        panel.minorticks_off()
        _legend(figure, panel)
    return figure


SEVERAL = {"histogram": histogram, "observed_minus_expected": observed_minus_expected, "p_values": p_values}


def rootogram(fit: RegressionFit) -> Figure:
    table = _shares(fit)
    observed, expected = np.sqrt(table.observed * fit.n_obs), np.sqrt(table.expected * fit.n_obs)
    with panels() as (figure, (panel,)):
        panel.bar(table.middle, observed, 0.9 * table.width, expected - observed, color=GREY, label="observed")
        _curve(panel, table.middle, expected, 0, "expected")
        panel.axhline(0, color="black", linewidth=0.8)
        panel.use_sticky_edges = False
        panel.set_ylabel("Square root of the number of rows")
        _count_axis(panel, {"": fit})
        panel.legend()
    return figure


def residuals(fit: RegressionFit) -> Figure:
    values = fit.residuals().to_numpy()
    fitted = fit.predict().estimate.to_numpy()[fit.sample.rows.index()]
    # Thinning evenly in the normal quantile keeps the tails whole.
    theory = ndtri((np.arange(len(values)) + 0.5) / len(values))
    ranks = np.unique(np.searchsorted(theory, np.linspace(theory[0], theory[-1], _MOST_POINTS)))
    some = np.random.default_rng(0).permutation(len(values))[:_MOST_POINTS]
    dots: dict[str, Any] = {
        "linestyle": "none",
        "marker": ".",
        "color": "black",
        "markersize": 2.5,
        "rasterized": True,
    }
    with panels(2) as (figure, (quantiles, scatter)):
        quantiles.axline((0, 0), slope=1, color=GREY)
        quantiles.plot(theory[ranks], np.sort(values)[ranks], **dots)
        quantiles.set(xlabel="Normal quantile", ylabel="Residual")
        scatter.axhline(0, color=GREY)
        scatter.plot(fitted[some], values[some], alpha=0.5, **dots)
        scatter.set(xlabel=f"Expected {fit.model.outcome}", ylabel="Residual")
    return figure


def structural_zeros(fit: RegressionFit) -> Figure:
    used, zeros = fit.sample.rows.index(), fit.sample.y == 0
    shown = {
        "All rows: probability of a structural zero": ("p_structural", np.ones_like(zeros)),
        "Zeros: probability of being structural": ("structural_given_zero", zeros),
    }
    with panels(2) as (figure, axes):
        for panel, (label, (kind, rows)) in zip(axes, shown.items(), strict=True):
            chance = fit.predict(kind=kind).estimate.to_numpy()[used[rows]].clip(0, 1)
            panel.hist(
                chance,
                bins=25,
                range=(0, 1),
                weights=fit.sample.weights[rows],
                color=GREY,
                edgecolor="black",
                linewidth=0.5,
            )
            panel.set(xlabel=label, ylabel="Rows")
    return figure


def _slopes(fit: RegressionFit) -> pd.DataFrame:
    table = fit.coefficients
    return table[(table.term != INTERCEPT) & table.se.notna()]


def _term_axis(panel: Axes, labels: list[str]) -> None:
    panel.set_yticks(range(len(labels)), labels)
    panel.set_ylim(max(len(labels), 1) - 0.5, -0.5)


def _whiskers(panel: Axes, table: pd.DataFrame, heights: np.ndarray, index: int = 0, label: str | None = None) -> None:
    panel.hlines(heights, table.lower, table.upper, color=point_style(index)["color"])
    panel.plot(table.estimate, heights, label=label, **point_style(index))


def forest(fit: RegressionFit) -> Figure:
    """Drawn on the coefficients' scale and labelled as ratios, so that a huge ratio cannot overflow."""
    table = _slopes(fit)
    table = table if len(table) else fit.coefficients.dropna(subset="se")
    parts = {part: rows.head(MOST_TERMS) for part, rows in table.groupby("part", sort=False)}
    height = 1.1 + 0.26 * max(map(len, parts.values()), default=1)
    with panels(max(len(parts), 1), height=height) as (figure, axes):
        for panel, (part, rows) in zip(axes, parts.items(), strict=False):
            panel.axvline(0, color=GREY)
            _whiskers(panel, rows, np.arange(len(rows)))
            _term_axis(panel, list(rows.term))
            ratios = _round_ratios(*np.clip(panel.get_xlim(), -600, 600))
            panel.set_xticks(np.log(ratios), [f"{ratio:g}" for ratio in ratios])
            panel.set(title=f"{part.capitalize()} part", xlabel=f"{wording.ratio_name(fit.model, part)} (log scale)")
    return figure


def _round_ratios(low: float, high: float) -> np.ndarray:
    """Ticks for an axis of log ratios: the finest series of round numbers that leaves room between them."""
    decades = 10.0 ** np.arange(-4, 5)[:, None]
    series: list[np.ndarray] = [
        np.arange(1, 200) / 100,
        np.arange(1, 40) / 20,
        np.arange(1, 20) / 10,
        np.arange(1, 12) / 4,
    ]
    series += [
        2.0 ** np.arange(-12, 13),
        (decades * [1, 3]).ravel(),
        *(10.0 ** (k * np.arange(-4, 5)) for k in (1, 2, 5, 20, 60)),
    ]
    for ratios in series:
        shown = ratios[(np.log(ratios) >= low) & (np.log(ratios) <= high)]
        if np.log(ratios[-1]) >= high and (np.diff(np.log(shown)) > (high - low) / 7).all():
            break
    return shown


def effect_intervals(table: pd.DataFrame, outcome: str) -> Figure:
    totals = table[table.component == COMPONENTS[0]].head(MOST_TERMS)
    with panels(height=1.4 + 0.45 * len(totals)) as (figure, (panel,)):
        panel.axvline(0, color=GREY)
        for index, component in enumerate(COMPONENTS):
            rows = table[table.component == component].head(MOST_TERMS)
            _whiskers(panel, rows, np.arange(len(rows)) + 0.22 * (index - 1), index, component)
        _term_axis(panel, list(totals.variable + ": " + totals.contrast))
        panel.set_xlabel(f"Change in expected {outcome}")
        figure.legend(loc="outside lower center", ncols=3)
    return figure
