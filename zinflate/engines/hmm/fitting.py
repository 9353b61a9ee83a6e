"""From a table and a specification to everything that a fit holds."""

import dataclasses
import itertools
import os
from collections.abc import Mapping
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from zinflate import device
from zinflate.atomic import check_writable
from zinflate.engines.hmm.bayes import posterior_estimate
from zinflate.engines.hmm.design import Layout, Series, learn
from zinflate.engines.hmm.estimate import Estimate, maximum_likelihood
from zinflate.engines.hmm.integration import Anchors
from zinflate.engines.hmm.optimum import Peak, Search
from zinflate.engines.hmm.overview import Overview, overview_of
from zinflate.engines.hmm.parameters import names_of, reported, stated
from zinflate.engines.hmm.specification import Specification
from zinflate.engines.hmm.subjects import Subjects
from zinflate.errors import InputError
from zinflate.progress import progress
from zinflate.runtime import float64
from zinflate_kernels.hmm.autoregression import Autoregression, band_for

# The sizes of a regression's grid of errors, and the most products for each count that one may take.
_GRID_POINTS = (32, 48, 64, 96, 128, 192, 256, 512)
_MOST_WORK = 64**3
# About what one core spends on a row of a model with subject effects, the kind that a GPU speeds up.
_SECONDS_A_ROW = 4e-4


@float64
def fit_parts(
    frame: pd.DataFrame,
    specification: Specification,
    parameters: Mapping[str, float] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> tuple[Layout, Estimate, Overview]:
    """With `parameters`, nothing is estimated."""
    suits_gpu = parameters is None and specification.subject_effects and specification.model == "hmm"
    with device.using(specification.device, bool(suits_gpu) * _SECONDS_A_ROW * len(frame)):
        series, rule = learn(frame, specification, parameters is not None), None
        if parameters is None:
            _check_estimable(series)
            with device.sharing():
                search, peak, estimate = _estimate(series, checkpoint)
            series, rule = search.series, peak.placement.rule
        else:
            estimate = _stated_estimate(series.layout, parameters)
        return series.layout, estimate, overview_of(Subjects(series, estimate), rule)


def _estimate(series: Series, checkpoint: str | os.PathLike[str] | None) -> tuple[Search, Peak, Estimate]:
    """A regression's grid of errors is refined until a finer one agrees, at the peak and at the draws."""
    given, search = series.layout.specification, Search.of(series)
    settings = dataclasses.replace(given.settings, checkpoint=checkpoint and check_writable(checkpoint))
    runs = itertools.chain([settings], map(settings.beside, itertools.count(2)))
    conclude = maximum_likelihood if given.method == "ml" else partial(posterior_estimate, runs=runs)
    with progress("Finding the maximum" if given.method == "ml" else "Finding the mode"):
        peak = search.run()
    if given.model == "hmm":
        return search, peak, conclude(search, peak)
    for rung, points in enumerate(_GRID_POINTS):
        at_peak = search.anchor(peak.problem, peak.position, peak.candidate)
        # Each grid's band holds longer moves than the last, so that their agreement tests the band too.
        correlation = search.integrator.model.split(at_peak.values[0])["correlation"][:1].sum()
        layout = dataclasses.replace(series.layout, points=points, band=band_for(points, correlation, 4.5 + rung / 4))
        finer = Search.of(dataclasses.replace(series, layout=layout))
        reason, last = _disagreement(search, finer, peak, at_peak), points == _GRID_POINTS[-1]
        last |= cast(Autoregression, layout.model).work > _MOST_WORK
        if not reason or last:
            estimate = conclude(search, peak)
            reason = reason or _disagreement(search, finer, peak, estimate.anchors.spaced(12))
            if not reason or last:
                break
        with progress("Refining the grid of errors"):
            search, peak = finer, finer.polish(peak, finer.exact)
    return search, peak, dataclasses.replace(estimate, reason=estimate.reason or reason)


def _disagreement(search: Search, finer: Search, peak: Peak, anchors: Anchors) -> str:
    coarse, fine = (each.integrator.logliks(anchors, peak.problem.rule).sum(1) for each in (search, finer))
    error = coarse - fine
    # An error that all draws share leaves the posterior as it is, and only shifts the criteria.
    shared = 0.1 if search.exact else 0.1 + search.series.subjects / 1000
    agree = abs(error.mean()) < shared and error.std() < 0.15
    return "" if agree else f"The integral over the errors is off by {abs(error).max():.2g} on the finest grid."


def _stated_estimate(layout: Layout, parameters: Mapping[str, float]) -> Estimate:
    if layout.specification.model != "hmm" or len(layout.candidates) > 1:
        raise InputError('Stated parameters need model="hmm" and at most one change_point.')
    point = stated(layout, parameters)
    table = pd.DataFrame({"parameter": names_of(layout), "estimate": reported(layout, point)})
    table[["se", "lower", "upper"]] = np.nan
    return Estimate(point, point[None], np.zeros(1, int), np.ones(1), table)


def _check_estimable(series: Series) -> None:
    specification, counts = series.layout.specification, series.cells.count[series.observed]
    name, size = specification.formulas["mean"].response, series.layout.model.size
    if not len(counts):
        raise InputError(f"No row has a count in '{name}' and all that the model needs beside it.")
    if counts.min() == counts.max():
        value = "zero" if counts[0] == 0 else f"{counts[0]:g}"
        raise InputError(f"Every count in '{name}' is {value}, so there is nothing to model.")
    if specification.method == "ml" and len(counts) <= size:
        raise InputError(f"The model has {size} parameters and the data only {len(counts)} counts.")
    law, trials = specification.distribution, np.broadcast_to(series.panel.trials, series.panel.counts.shape)
    parts = [part for part in law.parts if part != "ceiling"]
    if law.bounded and (most := trials[series.panel.observed].max()) < len(parts):
        raise InputError(
            f"With at most {most:.0f} trial(s) a row, the {' and '.join(parts)} parts cannot be told apart. "
            'Use family="binomial" with zero="none".'
        )
    lags = 0 if specification.model == "lagged" else specification.order
    if series.timeline.position[series.observed].max() < lags:
        raise InputError(f"order={lags} needs a subject whose counts span {lags + 1} times.")
    if series.layout.model.subject_effects and series.panel.observed.any(0).sum() == 1:
        raise InputError("One series cannot show how subjects differ. Set subject_effects to False.")
    if specification.cluster is not None:
        _check_clusters(series)
    if specification.amount is not None and not (series.panel.has_amount & series.panel.observed).any():
        raise InputError(f"Column '{specification.amount}' has no amount where the count is positive.")


def _check_clusters(series: Series) -> None:
    name, counted = series.layout.specification.cluster, np.flatnonzero(series.panel.observed.any(0))
    clusters = series.cells.clusters[counted]
    if clusters.min() < 0:
        subject = series.timeline.labels[counted[clusters.argmin()]]
        raise InputError(f"Column '{name}' is missing in every row of subject '{subject}', who needs a cluster.")
    if len(counted) > 1 and clusters.min() == clusters.max():
        raise InputError(f"Column '{name}' puts every subject in one cluster. Name another column, or no cluster.")
