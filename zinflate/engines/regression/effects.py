"""Effects on the outcome's own scale, averaged over rows and random effects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.engines.regression.aliasing import estimable, without_restatements
from zinflate.engines.regression.averaging import average
from zinflate.engines.regression.contrasts import Contrast, contrasts
from zinflate.engines.regression.estimates import Estimates, Inference
from zinflate.engines.regression.prediction import MOST_DRAWS, checked_covariates, exposed, usable_rows
from zinflate.engines.regression.terms import Covariates, Terms
from zinflate.errors import InputError
from zinflate.formula.rows import Rows
lazy from zinflate.engines.regression.result import RegressionFit

COMPONENTS = ("total", "any use", "amount")
_COLUMNS = ("estimate", "se", "lower", "upper", "p", "df")
MOST_LEVELS = 30
MOST_SUBGROUPS = 1000


def variables(fit: RegressionFit) -> list[str]:
    """The covariates that have an effect to report by default."""
    found = [variable for design in fit.terms.designs.values() for variable in design.variables]
    crowded = {name for v in found if len(v.levels or ()) > MOST_LEVELS for name in v.readers}
    return list(dict.fromkeys(name for variable in found for name in variable.readers if name not in crowded))


def table(
    fit: RegressionFit,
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
                part = contrast.take(member)
                found = infer(fit.terms, fit.estimates, rows.where(member), weights[member], name, part)
                numbers = zip(COMPONENTS, *(getattr(found, column) for column in _COLUMNS), strict=True)
                records += [(level, name, contrast.label, *row) for row in numbers]
    found = pd.DataFrame(records, columns=[by, "variable", "contrast", "component", *_COLUMNS])
    return found.iloc[:, int(by is None) :]


def _subgroups(rows: Rows, by: str) -> dict[Any, np.ndarray]:
    groups = rows.get(by, columns.labels).remove_unused_categories()
    if len(groups.categories) > MOST_SUBGROUPS:
        raise InputError(f"'{by}' has {len(groups.categories):,} values; by takes at most {MOST_SUBGROUPS:,}.")
    return {level: groups.codes == code for code, level in enumerate(groups.categories)}


def infer(
    terms: Terms, estimates: Estimates, rows: Rows, weights: np.ndarray, name: str, contrast: Contrast
) -> Inference:
    before, after = (checked_covariates(terms, rows.replace(name, v)) for v in (contrast.before, contrast.after))
    # Both settings go in one call, so that they share one rule and its error cancels.
    both, own = before.joined(after), weights / weights.sum()
    if not _identified(terms, estimates, name, before, after):
        return Inference(*np.full((len(Inference._fields), len(COMPONENTS)), np.nan))
    shares = np.vstack([np.kron(np.eye(2), own), np.kron([-1, 1], own / contrast.distance)])

    def statistic(parameters: np.ndarray, slopes: bool) -> tuple[np.ndarray, np.ndarray | None]:
        found = average(terms, both, parameters, ("mean", "p_zero"), slopes)
        gradient = np.vstack([shares @ found.gradient(index) for index in (0, 1)]) if slopes else None
        return (found.values @ shares.T).ravel(), gradient

    def components(averages: np.ndarray) -> np.ndarray:
        """The mean is the share of users times their amount; each takes its change at the other's midpoint."""
        mean, total, users, more_zeros = averages[:2], averages[2], 1 - averages[3:5], averages[5]
        any_use = -more_zeros * (mean / users).mean(axis=0)
        return np.array([total, any_use, total - any_use])

    return estimates.infer(statistic, components, most_draws=MOST_DRAWS)


def _identified(terms: Terms, estimates: Estimates, name: str, before: Covariates, after: Covariates) -> bool:
    if estimates.aliases is not None:
        combinations = without_restatements(terms, estimates.aliases, name)
        return all(estimable(terms, combinations, setting).all() for setting in (before, after))
    # A fit of format 1 or 2 knows only which columns were aliased.
    changed = np.concatenate([(before.fixed[part] != after.fixed[part]).any(axis=1) for part in terms.designs])
    return not (changed & estimates.aliased).any()
