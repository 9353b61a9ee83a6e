"""A hidden Markov model as the truth of a simulation study."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.engines.hmm.api import hmm
from zinflate.engines.hmm.cells import outcome_columns, readers_of, used_columns
from zinflate.engines.hmm.design import learn
from zinflate.engines.hmm.matching import true_values
from zinflate.engines.hmm.parameters import names_of, stated
from zinflate.engines.hmm.result import HmmFit
from zinflate.engines.hmm.settings import settled
from zinflate.engines.hmm.specification import Specification
from zinflate.engines.truth import (
    AdjustableTruth,
    Label,
    Pilot,
    Reading,
    Trial,
    Truth,
    TruthOfSlowFits,
    is_flagged,
    require_pilot,
    undetermined,
)
from zinflate.errors import InputError, check_arguments
from zinflate.formula.spellings import respelled

PART = "parameter"


def truth_of(fit: HmmFit | None, given: Mapping[str, Any], template: pd.DataFrame | None) -> Truth:
    """Parameters go by the names of a fit's `parameters`."""
    arguments = {name: value for name, value in given.items() if name != "parameters"}
    values = dict(given.get("parameters", {}))
    if fit is None:
        assert template is not None
        if "formula" not in arguments:
            raise InputError("A stated model needs a formula.")
        check_arguments(arguments, hmm, "checkpoint")
        if not all(isinstance(arguments.get(role, ""), str) for role in ("subject", "time")):
            raise InputError("subject and time must each be the name of a column.")
        rows = _without_post(template, arguments.get("change_point"))
        return HmmTruth(hmm(data=rows, parameters=values, **{"subject": "id", "time": "week", **arguments}), template)
    if arguments:
        raise InputError(
            f"A truth that is a fit takes only parameters, not {next(iter(arguments))}. Give that to a candidate."
        )
    require_pilot(fit.converged, fit.data)
    assert fit.data is not None
    model = fit.specification
    if model.model != "hmm":
        raise InputError(f'A fit with model="{model.model}" can be a candidate, but not a truth.')
    truth = HmmTruth(fit, fit.data)
    covariates = frozenset(name for part in model.terms for name in readers_of(model, part)) | {model.time}
    truth.pilot = Pilot(fit.data, ((model.subject,),), model.subject, model.time, model.cluster, covariates)
    truth.extra_dependence, truth.error_ratio = _dependence(fit)
    return truth.at(truth.values | {(PART, name): value for name, value in values.items()}) if values else truth


def _dependence(fit: HmmFit) -> tuple[bool, float]:
    if not fit.extra_dependence and (fit.specification.cluster or not fit.estimate.covariance):
        # A few clusters can hide what their people show, and a fit that an earlier version saved was never tested.
        fit = fit.refit(**_by_likelihood(fit), cluster=None)
    ratios = [] if fit.estimate.ratios is None else fit.estimate.ratios[fit.parameters.index.str.contains("_coef")]
    return fit.extra_dependence, float(np.fmax.reduce(ratios, initial=1.0))


def _by_likelihood(fit: HmmFit) -> dict[str, Any]:
    """The changes that fit a model by maximum likelihood, at its likeliest change point."""
    change = None if fit.change_point is None else float(fit.change_point.idxmax())
    return {"method": "ml", "prior": "default", "errors": "jackknife", "change_point": change}


def _without_post(rows: pd.DataFrame, change_point: object) -> pd.DataFrame:
    """A model with a change point makes its own `post`, in place of the design's."""
    return rows if change_point is None else rows.drop(columns="post", errors="ignore")


class HmmTruth(TruthOfSlowFits, AdjustableTruth):
    """`template` has rows like the trials'."""

    uncorrected: ClassVar[Mapping[str, Any]] = {"errors": "model"}

    def __init__(self, model: HmmFit, template: pd.DataFrame):
        self.model, self.template, self.name = model, template, model.specification.label
        self.values = self.fitted = {(PART, str(name)): value for name, value in model.parameters.estimate.items()}
        self.coefficients = [label for label in self.values if "_coef[" in label[1]]
        self.outcome = outcome_columns(model.specification)[0]
        self.pilot = None

    @property
    def _by_name(self) -> dict[str, float]:
        return {name: value for (_, name), value in self.values.items()}

    def identity(self) -> Any:
        return [repr(self.model.specification), self._by_name]

    def at(self, values: Mapping[Label, float]) -> Self:
        changed = super().at(values)
        estimate = dataclasses.replace(self.model.estimate, point=stated(self.model.layout, changed._by_name))
        changed.model = dataclasses.replace(self.model, estimate=estimate)
        return changed

    def _simulated(self, design: pd.DataFrame, seed: int) -> pd.DataFrame:
        given = self.model.specification
        drawn = self.model.simulate(_without_post(design, given.change_point), seed)
        return design.assign(**{name: drawn[name].to_numpy() for name in [*outcome_columns(given), "true_state"]})

    def simulate(self, design: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        data = self._simulated(design, int(rng.integers(2**31)))
        if self.pilot:
            # What the pilot's people left unanswered, the trial's do too.
            unanswered = np.isnan(columns.numbers(design, self.outcome))
            for name in outcome_columns(self.model.specification):
                data[name] = data[name].mask(unanswered)
        return data

    def draws(self, rows: pd.DataFrame, count: int) -> np.ndarray:
        subject = self.model.specification.subject
        codes = columns.labels(rows, subject).codes.astype(np.intp)
        copies = rows.take(np.tile(np.arange(len(rows)), count)).reset_index(drop=True)
        copies[subject] = (np.arange(count)[:, None] * (codes.max() + 1) + codes).ravel()
        return np.nan_to_num(columns.numbers(self._simulated(copies, 0), self.outcome)).reshape(count, -1)

    def estimates(self, rows: pd.DataFrame) -> dict[Label, tuple[float, float]]:
        return self.fit_all(_by_likelihood(self.model), [rows], None)[0].estimates

    def _specification(self, candidate: Mapping[str, Any]) -> Specification:
        check_arguments(candidate, Specification)
        given = self.model.specification
        return settled(dataclasses.replace(given, **respelled(candidate, None, vars(given))), candidate)

    def _frame(self, given: Specification, rows: pd.DataFrame, outcome: bool) -> pd.DataFrame:
        return used_columns(_without_post(rows, given.change_point), given, outcome)

    def check(self, candidate: Mapping[str, Any], effect: str | None) -> None:
        if effect:
            raise InputError("A study of a hidden Markov model measures parameters and states; it takes no effect.")
        given = self._specification(candidate)
        if outcome_columns(given)[0] != self.outcome:
            raise InputError(f"A candidate's outcome must be '{self.outcome}'.")
        self._frame(given, self.template, False)
        if given.cluster:
            columns.find(self.template, given.cluster)

    def check_design(self, rows: pd.DataFrame) -> None:
        given = self.model.specification
        for part, learnt in learn(self._frame(given, rows, False), given).layout.parts.items():
            for term in self.model.layout.parts[part].names if self.pilot else learnt.aliased:
                if term not in learnt.names:
                    raise undetermined(term, part)

    def reads(self, candidate: Mapping[str, Any], column: str) -> bool:
        given = self._specification(candidate)
        if column == "post" and given.change_point is not None:
            return self.model.layout.candidates == (self.template.week[self.template.post == 1].min(),)
        used = [*self._frame(given, self.template, False).columns, given.cluster]
        return columns.plain(column) in map(columns.plain, used)

    def tested(self, candidate: Mapping[str, Any], effect: str | None) -> list[Label] | None:
        given = self._specification(candidate)
        if given.model != "hmm":
            return None
        names = names_of(learn(self._frame(given, self.template, False), given).layout)
        return [(PART, name) for name in names if _is_testable(name)]

    def fit(self, candidate: Mapping[str, Any], data: pd.DataFrame) -> HmmFit:
        return self.model.refit(_without_post(data, self._specification(candidate).change_point), **candidate)

    def trial(self, fit: HmmFit, data: pd.DataFrame) -> Trial:
        if not fit.converged:
            return Trial(failure=fit.estimate.reason)
        readings, given = [], fit.specification
        true = true_values(self.model.layout, self._by_name, fit.layout, data, self.randomised)
        for name, estimate, se, lower, upper in fit.parameters[["estimate", "se", "lower", "upper"]].itertuples():
            estimate = estimate if np.isfinite(se) or name.startswith("sd_") else np.nan
            readings.append(Reading(PART, name, true[name], estimate, se, lower, upper, _is_testable(name)))
        if given.model == "hmm" and given.states == self.model.specification.states and "true_state" in data:
            both = data.merge(fit.states, on=[given.subject, given.time])
            readings.append(Reading("recovery", "states", 1.0, (both.state == both.true_state).mean(), testable=False))
        criterion = fit.aic if fit.aic is not None else fit.criteria().waic.deviance
        return Trial(readings, criterion, flagged=is_flagged(fit.flags))


def _is_testable(name: str) -> bool:
    return not name.startswith(("sd_", "p_"))
