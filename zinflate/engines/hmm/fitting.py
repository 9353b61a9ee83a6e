"""From a table and a specification to everything that a fit holds."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from zinflate.device import using
from zinflate.engines.hmm.bayes import posterior_estimate
from zinflate.engines.hmm.design import Layout, Series, learn
from zinflate.engines.hmm.estimate import Estimate, maximum_likelihood
from zinflate.engines.hmm.optimum import find_peak
from zinflate.engines.hmm.overview import Overview, overview_of
from zinflate.engines.hmm.parameters import names_of, reported, stated
from zinflate.engines.hmm.specification import Specification
from zinflate.engines.hmm.subjects import Subjects
from zinflate.errors import InputError
from zinflate.progress import progress
from zinflate.runtime import float64


@float64
def fit_parts(
    frame: pd.DataFrame, specification: Specification, parameters: Mapping[str, float] | None = None
) -> tuple[Layout, Estimate, Overview]:
    """With `parameters`, nothing is estimated."""
    with using(specification.device):
        series, rule = learn(frame, specification), None
        if parameters is None:
            _check_estimable(series)
            with progress("Finding the maximum" if specification.method == "ml" else "Finding the mode"):
                search, peak = find_peak(series)
            estimate = (maximum_likelihood if specification.method == "ml" else posterior_estimate)(
                search, peak
            )
            series, rule = search.series, peak.placement.rule
        else:
            estimate = _stated_estimate(series.layout, parameters)
        return series.layout, estimate, overview_of(Subjects(series, estimate), rule)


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
    if specification.amount is not None and not (series.panel.has_amount & series.panel.observed).any():
        raise InputError(f"Column '{specification.amount}' has no amount where the count is positive.")
