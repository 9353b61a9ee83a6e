"""Effects on the outcome's own scale, averaged over rows and random effects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.engines.regression.averaging import average
from zinflate.engines.regression.estimates import Estimates, Inference
from zinflate.engines.regression.prediction import MOST_DRAWS, checked_covariates, exposed, usable_rows
from zinflate.engines.regression.tables import p_values
from zinflate.engines.regression.terms import Terms
from zinflate.errors import InputError, suggestion
from zinflate.formula.rows import Rows, Values

if TYPE_CHECKING:
    from zinflate.engines.regression.result import RegressionFit

COMPONENTS = ("total", "any use", "amount")
MOST_LEVELS = 30
MOST_SUBGROUPS = 1000


@dataclass(frozen=True)
class Contrast:
    """The column set to `after` against the column set to `before`, for each `distance` between them."""

    label: str
    before: Values
    after: Values
    distance: float = 1.0


def variables(fit: "RegressionFit") -> list[str]:
    """The covariates that have an effect to report by default."""
    found = [variable for design in fit.terms.designs.values() for variable in design.variables]
    crowded = {name for v in found if len(v.levels or ()) > MOST_LEVELS for name in v.readers}
    return list(dict.fromkeys(name for variable in found for name in variable.readers if name not in crowded))


def table(
    fit: "RegressionFit",
    variable: str | Sequence[str] | None,
    values: Sequence[Any] | None,
    by: str | None,
    data: Any,
) -> pd.DataFrame:
    names = variables(fit) if variable is None else [variable] if isinstance(variable, str) else list(variable)
    if not names or (values is not None and (len(names) != 1 or len(values) < 2)):
        raise InputError("effects needs a covariate; values needs exactly one, and at least two settings of it.")
    if by is not None and data is None and by not in fit.sample.rows.frame:
        raise InputError(f"The fit keeps only its model's columns, and '{by}' is not one. Pass data too.")
    rows = usable_rows(fit, data, () if by is None else (by,))
    if data is None:
        rows = rows.where(np.isin(rows.index(), fit.sample.rows.index()))
    rows = rows.where(exposed(checked_covariates(fit.terms, rows)))
    if not len(rows):
        raise InputError("No row has all of the model's covariates.")
    weighted = fit.model.weights is not None and (data is None or fit.model.weights in rows.frame)
    weights = np.nan_to_num(rows.get(str(fit.model.weights), columns.numbers)) if weighted else np.ones(len(rows))
    subgroups = {None: np.ones(len(rows), bool)} if by is None else _subgroups(rows, by)
    records = []
    for name in names:
        for contrast in contrasts(fit.terms, rows, name, values):
            for level, member in subgroups.items():
                part = Contrast(contrast.label, contrast.before[member], contrast.after[member], contrast.distance)
                found = infer(fit.terms, fit.estimates, rows.where(member), weights[member], name, part)
                numbers = zip(COMPONENTS, *found, p_values(fit, found), strict=True)
                records += [(level, name, contrast.label, *row) for row in numbers]
    found = pd.DataFrame(records, columns=[by, "variable", "contrast", "component", *Inference._fields, "p"])
    return found.iloc[:, int(by is None) :]


def _subgroups(rows: Rows, by: str) -> dict[Any, np.ndarray]:
    groups = rows.get(by, columns.labels).remove_unused_categories()
    if len(groups.categories) > MOST_SUBGROUPS:
        raise InputError(f"'{by}' has {len(groups.categories):,} values; by takes at most {MOST_SUBGROUPS:,}.")
    return {level: groups.codes == code for code, level in enumerate(groups.categories)}


def contrasts(terms: Terms, rows: Rows, name: str, values: Sequence[Any] | None) -> Iterator[Contrast]:
    if name not in terms.readers:
        hint = suggestion(name, terms.readers) or f" It has: {', '.join(terms.readers)}."
        raise InputError(f"The model has no covariate '{name}'.{hint}")
    current = rows.get(name, terms.readers[name])
    if values is None:
        own = (v.levels for d in terms.designs.values() for v in d.variables if v.levels and list(v.readers) == [name])
        values = next(own, None) if isinstance(current, pd.Categorical) else None
        values = values or (list(current.categories) if isinstance(current, pd.Categorical) else None)
    if values is None and np.isin(current, (0, 1)).all():
        values = [0, 1]
    if values is None:
        if _is_stepwise(terms, name):
            yield Contrast("+1", current, current + 1)
        else:
            step = 1e-4 * (current.std() or 1.0)
            # At the low end a term such as sqrt(x) may be undefined a step below.
            before = np.maximum(current - step / 2, current.min())
            yield Contrast("slope", before, before + step, step)
        return
    settings = [_constant(value, len(rows)) for value in values]
    for value, setting in zip(values[1:], settings[1:], strict=True):
        yield Contrast(f"{value} vs {values[0]}", settings[0], setting)


def _is_stepwise(terms: Terms, name: str) -> bool:
    """Whether the column enters through a threshold or a rounding, where a slope means nothing."""
    found = (v for design in terms.designs.values() for v in design.variables if name in v.readers)
    marks = "<", ">", "=", "%", "floor(", "ceiling("
    jumps = (v.levels or (v.width is None and any(mark in v.text for mark in marks)) for v in found)
    return name == terms.model.trials or any(jumps)


def _constant(value: Any, count: int) -> Values:
    if isinstance(value, Real):
        return np.full(count, float(value))
    return pd.Categorical.from_codes(np.zeros(count, np.int8), [str(value)])


def infer(
    terms: Terms, estimates: Estimates, rows: Rows, weights: np.ndarray, name: str, contrast: Contrast
) -> Inference:
    before, after = (checked_covariates(terms, rows.replace(name, v)) for v in (contrast.before, contrast.after))
    changed = np.concatenate([(before.fixed[part] != after.fixed[part]).any(axis=1) for part in terms.designs])
    if (changed & estimates.aliased).any():
        # The data cannot tell this change from that of another column.
        return Inference(*np.full((4, len(COMPONENTS)), np.nan))
    # Both settings go in one call, so that they share one rule and its error cancels.
    both, shares = before.joined(after), np.kron(np.eye(2), weights / weights.sum())

    def statistic(parameters: np.ndarray, slopes: bool) -> tuple[np.ndarray, np.ndarray | None]:
        found = average(terms, both, parameters, ("mean", "p_zero"), slopes)
        gradient = np.vstack([shares @ found.gradient(index) for index in (0, 1)]) if slopes else None
        return (found.values @ shares.T).ravel(), gradient

    def components(averages: np.ndarray) -> np.ndarray:
        """The mean is the share of users times their amount; each takes its change at the other's midpoint."""
        mean, users = averages[:2], 1 - averages[2:]
        total, any_use = mean[1] - mean[0], (users[1] - users[0]) * (mean / users).mean(axis=0)
        return np.array([total, any_use, total - any_use]) / contrast.distance

    return estimates.infer(statistic, components, most_draws=MOST_DRAWS)
