"""The values of a column that a formula tells apart, between which its effect is measured."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from zinflate.formula.design import Variable
from zinflate.formula.expressions import expression
from zinflate.formula.factors import as_factor
from zinflate.formula.rows import Rows, Values


def settings_of(name: str, variables: Sequence[Variable], rows: Rows, current: Values) -> list[tuple[str, Any]]:
    """Labelled values of the column that `variables` use, the reference first. A measurement has none."""
    own = next((variable for variable in variables if variable.levels and list(variable.readers) == [name]), None)
    if isinstance(current, pd.Categorical):
        return [(str(value), value) for value in _levels(name, own, current)]
    if np.isin(current, (0, 1)).all():
        return [("0", 0), ("1", 1)]
    intervals = _intervals(name, variables, rows)
    if own is not None and (intervals is not None or not own.knows(rows.replace(name, current + 1)).all()):
        alone = all(variable.text == own.text for variable in variables)
        return _middles(current, own.places(rows), own.levels if alone else None)
    return [] if intervals is None else _middles(current, intervals, None)


def _levels(name: str, own: Variable | None, current: pd.Categorical) -> list[Any]:
    values = list(current.categories)
    if own is None:
        return values
    if expression(own.text).column:
        return list(own.levels or [])
    places = own.places(Rows(pd.DataFrame({name: pd.Categorical(values, current.categories)})))
    return [values[index] for index in np.argsort(places, kind="stable") if places[index] >= 0]


def _intervals(name: str, variables: Sequence[Variable], rows: Rows) -> np.ndarray | None:
    """Each row's interval, if any variable cuts the column alone."""
    for variable in variables:
        for call in expression(variable.text).calls:
            if call.function == "cut" and list((cut := expression(call.text)).readers) == [name]:
                return as_factor(cut.evaluate(rows, variable.state)).groups.codes
    return None


def _middles(current: np.ndarray, places: np.ndarray, labels: list[Any] | None) -> list[tuple[str, Any]]:
    """One observed value for each group of rows. Without `labels`, it names itself."""
    middles = pd.Series(current).groupby(places).quantile(0.5, interpolation="lower")
    values = zip(np.unique(places), middles, strict=True)
    return [(str(labels[place]) if labels else f"{value:g}", value) for place, value in values]
