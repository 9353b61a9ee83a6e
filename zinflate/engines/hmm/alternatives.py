"""Refits that show how much a conclusion owes to the choice of model."""

from typing import Any

import pandas as pd

from zinflate.errors import InputError
lazy from zinflate.engines.hmm.result import HmmFit

_NO_ZEROS = {"zero": "none", "zero_formula": None}


def variant(fit: HmmFit, **changes: Any) -> HmmFit:
    """`fit` with other arguments; itself if they are its own."""
    same = all(getattr(fit.specification, name) == value for name, value in changes.items())
    return fit if same else fit.refit(**changes)


def competitors(fit: HmmFit) -> list[HmmFit]:
    """The paper's eight models: lagged regressions have no zero part, and AR-error ones have."""
    given = fit.specification
    if given.amount is not None:
        raise InputError("The regressions model no amount. Compare a fit of the counts alone.")
    zeros = {"zero": "inflated" if given.zero == "none" else given.zero}
    regression = {"states": 2, "emission_lag": 0, "prior": "default", "transition": given.transition}
    if fit.change_point is not None:
        regression["change_point"] = float(fit.change_point.idxmax())
    pooling = (True, False) if fit.subjects.series.panel.observed.any(0).sum() > 1 else (False,)
    choices: list[dict[str, Any]] = [
        {**zero, "subject_effects": effects} for zero in (zeros, _NO_ZEROS) for effects in pooling
    ]
    choices += [
        {**regression, **zero, "model": model, "order": order}
        for model, zero in (("lagged", _NO_ZEROS), ("ar_error", zeros))
        for order in (1, 2)
    ]
    return [variant(fit, **changes) for changes in choices]


def sensitivity(fit: HmmFit, prior_scale: float | None) -> pd.DataFrame:
    given, other = fit.specification, 3 - fit.specification.order
    fits = {"fit": fit}
    if given.method == "bayes" or prior_scale is not None:
        fits["wider priors"] = fit.refit(prior_scale=given.prior_scale * (2 if prior_scale is None else prior_scale))
    fits[f"order {other}"] = fit.refit(order=other)
    table, state = (
        pd.DataFrame({name: each.parameters.estimate for name, each in fits.items()}),
        fit.states.state,
    )
    table = table.loc[max((each.parameters.index for each in fits.values()), key=len)]
    table.loc["same state"] = [(each.states.state == state).mean() for each in fits.values()]
    table.loc["converged"] = [float(each.converged) for each in fits.values()]
    return table
