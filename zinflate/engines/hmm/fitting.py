"""From a table and a specification to everything that a fit holds."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from zinflate.engines.hmm.bayes import posterior_estimate, settings_of
from zinflate.engines.hmm.design import Layout, Series, learn
from zinflate.engines.hmm.estimate import Estimate, maximum_likelihood
from zinflate.engines.hmm.optimum import find_peak
from zinflate.engines.hmm.overview import Overview, overview_of
from zinflate.engines.hmm.parameters import names_of, reported, stated
from zinflate.engines.hmm.specification import Specification
from zinflate.engines.hmm.subjects import Subjects
from zinflate.errors import InputError
from zinflate.progress import progress


def estimated(frame: pd.DataFrame, specification: Specification) -> tuple[Layout, Estimate, Overview]:
    series = learn(frame, specification)
    settings_of(series.layout)
    _check_estimable(series)
    with progress("Finding the maximum" if specification.method == "ml" else "Finding the mode"):
        search, peak = find_peak(series)
    estimate = (maximum_likelihood if specification.method == "ml" else posterior_estimate)(search, peak)
    return search.series.layout, estimate, overview_of(Subjects(search.series, estimate), peak.placement.rule)


def given(
    frame: pd.DataFrame, specification: Specification, parameters: Mapping[str, float]
) -> tuple[Layout, Estimate, Overview]:
    series = learn(frame, specification)
    if specification.model != "hmm" or len(series.layout.candidates) > 1:
        raise InputError('Stated parameters need model="hmm" and at most one change_point.')
    point = stated(series.layout, parameters)
    table = pd.DataFrame({"parameter": names_of(series.layout), "estimate": reported(series.layout, point)})
    table[["se", "lower", "upper"]] = np.nan
    estimate = Estimate(point, point[None], np.zeros(1, int), np.ones(1), table)
    return series.layout, estimate, overview_of(Subjects(series, estimate), None)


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
    if specification.amount is not None and not (series.panel.has_amount & series.panel.observed).any():
        raise InputError(f"Column '{specification.amount}' has no amount where the count is positive.")
