"""The plots of a fit."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib import colormaps
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import ListedColormap
lazy from matplotlib.figure import Figure

from zinflate.engines.hmm.integration import spaced
from zinflate.errors import InputError
from zinflate.output.figures import GREY, panels, series_style
lazy from zinflate.engines.hmm.result import HmmFit

# A plot with a row or a line for each subject shows at most this many, evenly spaced in its order.
MAX_SUBJECTS = 300


def state_name(state: int, states: int) -> str:
    return ("low", "high")[state] if states == 2 else f"state {state}"


def _some(order: np.ndarray) -> np.ndarray:
    return spaced(order, MAX_SUBJECTS)


def _mark_change(fit: HmmFit, axes: Axes) -> None:
    if fit.change_point is not None:
        axes.axvline(fit.change_point.idxmax() - fit.layout.step / 2, color=series_style(2)["color"], linestyle="--")


def _time_axis(fit: HmmFit, axes: Axes) -> None:
    axes.set_xlabel(fit.specification.time)
    axes.locator_params("x", integer=fit.layout.step % 1 == 0)


def heat_map(fit: HmmFit) -> Figure:
    """Counts above and the most probable states below. Subjects are sorted by their mean state."""
    series, states, step = fit.subjects.series, fit.specification.states, fit.layout.step
    timeline, state = series.timeline, fit.states.state.to_numpy()
    order = _some(np.argsort(np.add.reduceat(state, timeline.starts) / timeline.length, kind="stable"))
    row = np.full(series.subjects, -1)
    row[order] = np.arange(len(order))
    first, shown = timeline.time.min(), row[timeline.subject] >= 0
    column = np.round(timeline.since(first)).astype(int)
    shades = colormaps["Blues"](np.linspace(0.15, 1, 256))
    with panels(2, columns=1, height=2.9, sharex=True) as (figure, both):
        for axes, values, name in zip(both, (series.cells.count, state), ("Count", "State"), strict=True):
            image = np.full((len(order), column.max() + 1), np.nan)
            image[row[timeline.subject[shown]], column[shown]] = values[shown]
            style: dict[str, Any] = {"cmap": ListedColormap(shades)}
            if name == "State":
                style = {
                    "cmap": ListedColormap(shades[:: 255 // (states - 1)]),
                    "vmin": -0.5,
                    "vmax": states - 0.5,
                }
            extent = (first - step / 2, first + step * (column.max() + 0.5), 0.5, len(order) + 0.5)
            drawn = axes.imshow(image, aspect="auto", origin="lower", interpolation="nearest", extent=extent, **style)
            bar = figure.colorbar(drawn, label=name)
            axes.set_ylabel("Subjects" if len(order) == series.subjects else f"{len(order)} of the subjects")
            _mark_change(fit, axes)
        bar.set_ticks(range(states), labels=[state_name(state, states) for state in range(states)])
        _time_axis(fit, both[1])
    return figure


def loess(x: np.ndarray, y: np.ndarray, weights: np.ndarray, at: np.ndarray, span: float = 0.5) -> np.ndarray:
    """Local straight lines with tricube weights on the nearest share `span` of the points."""
    offset = x - at[:, None]
    reach = np.quantile(np.abs(offset), max(span, min(4 / len(x), 1)), axis=1, keepdims=True) * 1.001
    w = weights * (1 - np.minimum(np.abs(offset) / reach, 1) ** 3) ** 3
    s0, s1, s2 = ((w * offset**power).sum(1, keepdims=True) for power in range(3))
    return (w * (s2 - s1 * offset) / (s0 * s2 - s1**2)) @ y


def mean_counts(fit: HmmFit) -> Figure:
    """The mean count at each time, with a loess curve."""
    series = fit.subjects.series
    by_time = pd.Series(series.cells.count).groupby(series.timeline.time).agg(["mean", "count"]).dropna()
    time, (mean, count) = by_time.index.to_numpy(), by_time.to_numpy().T
    at = np.linspace(time[0], time[-1], 100)
    with panels() as (figure, (axes,)):
        axes.plot(time, mean, "o", color="black", label="Mean count")
        if len(time) > 2:
            axes.plot(at, loess(time, mean, count, at), color=series_style(1)["color"], label="Loess")
        _mark_change(fit, axes)
        _time_axis(fit, axes)
        axes.set(ylabel="Mean count", ylim=(0, 1.1 * mean.max()))
        axes.legend()
    return figure


def _intervals(axes: Axes, table: pd.DataFrame, order: np.ndarray, index: int = 0, label: str | None = None) -> None:
    rows, style = table.iloc[order], series_style(index)
    x = np.arange(len(order)) + 1 + 0.3 * index
    axes.vlines(x, rows.lower, rows.upper, color=style["color"], alpha=0.3, linewidth=0.8)
    axes.plot(x, rows.estimate, style["marker"], color=style["color"], markersize=2.5, label=label)


def effects(fit: HmmFit) -> Figure:
    """Each subject's low level and gaps, with 95% intervals."""
    groups = fit.effects().groupby("effect", sort=False)
    with panels(len(groups)) as (figure, each):
        for axes, (name, table) in zip(each, groups, strict=True):
            _intervals(axes, table, _some(np.argsort(table.estimate.to_numpy())))
            scale = "logit" if fit.specification.distribution.bounded else "log"
            axes.set(xlabel="Subjects, sorted", ylabel=f"{name} ({scale} scale)")
    return figure


def transitions(fit: HmmFit) -> Figure:
    """Each subject's probability of being in the highest state next, from each state, around the change."""
    given, table = fit.specification, fit.transitions()
    top, times = given.states - 1, table[given.time].unique()
    table = table[
        (table.destination == top) & (table.groupby(given.subject)[given.time].transform("nunique") == len(times))
    ]
    with panels(given.states, sharey=True) as (figure, each):
        for axes, (origin, moves) in zip(each, table.groupby("origin"), strict=False):
            by_time = list(moves.groupby(given.time))
            order = _some(np.argsort(by_time[0][1].estimate.to_numpy()))
            for index, (time, rows) in enumerate(by_time):
                _intervals(axes, rows, order, index, f"{given.time} {time:g}")
            high = state_name(top, given.states)
            title = f"Stay {high}" if origin == top else f"{state_name(origin, given.states).capitalize()} to {high}"
            axes.set(title=title, xlabel="Subjects, sorted", ylim=(0, 1.02))
        each[0].set_ylabel("Probability")
        figure.legend(*each[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, markerscale=2)
    return figure


def serial_correlation(fit: HmmFit) -> Figure:
    """The ACF and PACF of the counts and of the residuals: each subject in grey, and pooled."""
    with panels(4, height=2.4, sharex=True, sharey=True) as (figure, each):
        for pair, of in zip((each[:2], each[2:]), ("counts", "residuals"), strict=True):
            own, pooled = fit.autocorrelation(of), fit.autocorrelation(of, pooled=True)
            for axes, kind in zip(pair, ("acf", "pacf"), strict=True):
                curves = own[kind].to_numpy().reshape(-1, len(pooled))
                axes.plot(pooled.lag, curves[_some(np.arange(len(curves)))].T, color=GREY, linewidth=0.5)
                axes.axhline(0, color="black", linewidth=0.5)
                axes.plot(pooled.lag, pooled[kind], **series_style(1))
                axes.set(title=f"{kind.upper()} of {of}", ylim=(-1, 1), xticks=pooled.lag)
        figure.supxlabel("Lag", fontsize=9)
    return figure


def change_point(fit: HmmFit) -> Figure:
    """The probability that each time is the first after the change."""
    law = fit.change_point
    if law is None:
        raise InputError("This fit has no change_point to plot.")
    with panels(height=2.4) as (figure, (axes,)):
        axes.bar(law.index, law, 0.8 * fit.layout.step, color=series_style(1)["color"])
        axes.set_ylabel("Probability")
        _time_axis(fit, axes)
    return figure


PLOTS = {
    "states": heat_map,
    "means": mean_counts,
    "effects": effects,
    "transitions": transitions,
    "correlation": serial_correlation,
    "change_point": change_point,
}
