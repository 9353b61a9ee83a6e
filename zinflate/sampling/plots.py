"""Plots of how the chains moved."""

import numpy as np
lazy from matplotlib.figure import Figure
lazy from numpyro.diagnostics import autocorrelation

from zinflate.output.figures import GREY, panels, series_style
from zinflate.sampling.diagnostics import Labels, columns
from zinflate.sampling.posterior import Posterior

MAX_PANELS = 24
MAX_POINTS = 500
MAX_LAG = 30


def _lines(names: list[str], x: np.ndarray, y: np.ndarray, x_label: str, **sharing: bool) -> Figure:
    """A panel for each parameter of `y`, (chains, points, parameters), with a line for each chain."""
    with panels(len(names), columns=3, height=1.6, **sharing) as (figure, axes):
        for index, (name, panel) in enumerate(zip(names, axes, strict=True)):
            for chain, values in enumerate(y[:, :, index]):
                panel.plot(x, values, color=series_style(chain)["color"], linewidth=0.6, alpha=0.75)
            panel.set_title(name, fontsize=8)
        figure.supxlabel(x_label, fontsize=9)
    return figure


def plot_trace(posterior: Posterior, labels: Labels | None = None) -> Figure:
    """Each chain's draws in order, for the first 24 parameters of `labels` (default: all)."""
    names, values = columns(posterior.draws, labels)
    shown = np.arange(0, values.shape[1], -(-values.shape[1] // MAX_POINTS))
    return _lines(names[:MAX_PANELS], shown, values[:, shown], "Draw")


def plot_autocorrelation(posterior: Posterior, labels: Labels | None = None) -> Figure:
    """Each chain's autocorrelation by lag, for the same parameters as `plot_trace`."""
    names, values = columns(posterior.draws, labels)
    with np.errstate(divide="ignore", invalid="ignore"):
        correlations = autocorrelation(values[:, :, :MAX_PANELS], axis=1)[:, : MAX_LAG + 1]
    figure = _lines(names[:MAX_PANELS], np.arange(correlations.shape[1]), correlations, "Lag", sharey=True)
    for panel in figure.axes:
        panel.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    return figure
