"""A hidden Markov model as the truth of a simulation study."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from zinflate.engines.hmm.api import hmm
from zinflate.engines.hmm.result import HmmFit
from zinflate.engines.truth import Reading, Trial, Truth, TruthOfSlowFits
from zinflate.errors import InputError, check_arguments


def truth_of(fit: HmmFit | None, stated: Mapping[str, Any], template: pd.DataFrame | None) -> Truth:
    """Parameters go by the names of a fit's `parameters`."""
    arguments = {name: value for name, value in stated.items() if name != "parameters"}
    values = dict(stated.get("parameters", {}))
    if fit is None:
        if "formula" not in arguments:
            raise InputError("A stated model needs a formula.")
        check_arguments(arguments, hmm, "checkpoint")
        return HmmTruth(hmm(data=template, parameters=values, **{"subject": "id", "time": "week", **arguments}), None)
    if arguments or not fit.converged or fit.data is None:
        raise InputError("A truth that is a fit must have converged and hold its rows, and takes only parameters.")
    if values:
        given = {field.name: getattr(fit.specification, field.name) for field in dataclasses.fields(fit.specification)}
        return HmmTruth(hmm(data=fit.data, parameters=fit.parameters.estimate.to_dict() | values, **given), fit.data)
    return HmmTruth(fit, fit.data)


class HmmTruth(TruthOfSlowFits):
    def __init__(self, model: HmmFit, pilot: pd.DataFrame | None):
        self.model, self.pilot, self.values = model, pilot, model.parameters.estimate.to_dict()
        self.name, self.subject = model.specification.label, model.specification.subject

    def identity(self) -> Any:
        return [repr(self.model.specification), self.values]

    def simulate(self, design: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        return self.model.simulate(design, int(rng.integers(2**31)))

    def check(self, candidate: Mapping[str, Any], effect: str | None) -> None:
        if effect:
            raise InputError("A study of a hidden Markov model measures parameters and states; it takes no effect.")
        check_arguments(candidate, type(self.model.specification))
        dataclasses.replace(self.model.specification, **candidate)

    def fit(self, candidate: Mapping[str, Any], data: pd.DataFrame) -> HmmFit:
        return self.model.refit(data, **candidate)

    def trial(self, fit: HmmFit, data: pd.DataFrame) -> Trial:
        if not fit.converged:
            return Trial(failure=fit.estimate.reason)
        readings, given = [], fit.specification
        for name, estimate, se, lower, upper in fit.parameters[["estimate", "se", "lower", "upper"]].itertuples():
            truth, finite = self.values.get(name, np.nan), np.isfinite(se) or name.startswith("sd_")
            testable = not name.startswith(("sd_", "p_"))
            readings.append(
                Reading("parameter", name, truth, estimate if finite else np.nan, se, lower, upper, testable)
            )
        if given.model == "hmm" and given.states == self.model.specification.states:
            both = data.merge(fit.states, on=[given.subject, given.time])
            readings.append(Reading("recovery", "states", 1.0, (both.state == both.true_state).mean(), testable=False))
        criterion = fit.aic if fit.aic is not None else fit.criteria().waic.deviance
        return Trial(readings, criterion, flagged=bool(fit.flags))
