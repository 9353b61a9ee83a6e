"""A regression as the truth of a simulation study."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from zinflate import device
from zinflate.data import columns
from zinflate.engines.regression import effects, wording
from zinflate.engines.regression.contrasts import contrasts
from zinflate.engines.regression.estimates import Estimates
from zinflate.engines.regression.matching import true_values
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.prediction import checked_covariates
from zinflate.engines.regression.quantities import infer_all, quantities, values_of
from zinflate.engines.regression.replicates import Refit, refit_all
from zinflate.engines.regression.result import RegressionFit
from zinflate.engines.regression.sample import Sample, model_readers, select
from zinflate.engines.regression.simulation import Source, draw_all, replicate_streams
from zinflate.engines.regression.terms import Terms, group_codes
from zinflate.engines.truth import (
    AdjustableTruth,
    Label,
    Pilot,
    Reading,
    Trial,
    Truth,
    is_flagged,
    require_pilot,
    undetermined,
)
from zinflate.errors import InputError, check_arguments, check_choice, suggestion
from zinflate.formula.expressions import expression
from zinflate.formula.rows import Rows
from zinflate.formula.whitening import whiten

_BATCH_PER_CORE = 50
_LAPSING = ("zero_formula", "dispersion_formula", "ceiling_formula", "penalty")


def truth_of(fit: RegressionFit | None, stated: Mapping[str, Any], template: pd.DataFrame | None) -> Truth:
    arguments, parameters = dict(stated), stated.get("parameters", {})
    arguments.pop("parameters", None)
    if fit is None:
        assert template is not None
        if "formula" not in arguments:
            raise InputError("A stated model needs a formula.")
        check_arguments(arguments, Model)
        terms = _simulable(Terms.learn(Model.stated(arguments, template), Rows(template))[0])
        return RegressionTruth(terms, _stated_values(terms, None, parameters), template)
    if arguments:
        raise InputError(
            f"A truth that is a fit takes only parameters, not {next(iter(arguments))}. Give that to a candidate."
        )
    require_pilot(fit.converged, fit.data)
    terms = _simulable(dataclasses.replace(fit.terms, model=dataclasses.replace(fit.model, weights=None)))
    known, pilot = values_of(terms, fit.estimates.values), _pilot_of(fit)
    truth = RegressionTruth(terms, _stated_values(terms, known, parameters), pilot.rows.assign(**pilot.identifiers))
    truth.pilot, truth.fitted = pilot, _stated_values(terms, known, {})
    truth.extra_dependence, truth.error_ratio = _dependence(fit)
    return truth


def _simulable(terms: Terms) -> Terms:
    if expression(str(terms.model.formulas["mean"].response)).column is None or terms.model.weights:
        raise InputError("A study needs an outcome that is a plain column, and no weights.")
    return terms


def _pilot_of(fit: RegressionFit) -> Pilot:
    rows = fit.sample.unweighted().rows
    return Pilot(
        rows.frame.iloc[rows.index()].reset_index(drop=True),
        tuple(grouping.columns for grouping in fit.terms.groupings),
        cluster=fit.model.cluster,
        covariates=frozenset(fit.terms.readers),
        identifiers={name: codes[rows.index()] for name, codes in (fit.identifiers or {}).items()},
    )


def _dependence(fit: RegressionFit) -> tuple[bool, float]:
    if not fit.extra_dependence and (fit.bayes or fit.model.cluster or not fit.estimates.covariance):
        # A few clusters can hide what their people show, and a fit that an earlier version saved was never tested.
        fit = fit.refit(method="ml", errors="jackknife", cluster=None)
    estimates, coefficients = fit.estimates, np.eye(fit.terms.size)[np.flatnonzero(~fit.estimates.aliased)]
    if estimates.covariance is None:
        return False, 1.0
    ratios = estimates.covariance.errors(coefficients)[0] / estimates.model_errors(coefficients)
    return fit.extra_dependence, float(np.fmax.reduce(ratios, initial=1.0))


def _stated_values(terms: Terms, known: np.ndarray | None, stated: Mapping[str, Any]) -> dict[Label, float]:
    """Every quantity. Without `known` values all must be stated, except that correlations default to 0."""
    listed = quantities(terms)
    labels = [(quantity.part, quantity.term) for quantity in listed]
    values = np.array([0.0 if q.kind == "corr" else np.nan for q in listed]) if known is None else np.nan_to_num(known)
    for part, own in stated.items():
        part = f"{part} by {terms.groupings[0].name}" if part in ("sd", "corr") and terms.groupings else part
        check_choice("A part of parameters", part, dict.fromkeys(part for part, _ in labels))
        names = [term for owner, term in labels if owner == part]
        for term, value in own.items() if isinstance(own, Mapping) else [(None, None)]:
            if term not in names or not isinstance(value, Real) or not math.isfinite(value):
                hint = "" if term in names else suggestion(term, names)
                raise InputError(f"The parameters of '{part}' must be numbers for {names}, not {term}: {value}.{hint}")
            values[labels.index((part, str(term)))] = value
    if absent := [f"{part}: {term}" for (part, term), value in zip(labels, values, strict=True) if np.isnan(value)]:
        raise InputError(f"The true model needs parameters for {'; '.join(absent)}.")
    return dict(zip(labels, values.tolist(), strict=True))


def _parameters(terms: Terms, stated: Mapping[Label, float]) -> np.ndarray:
    """The inverse of `values_of`."""
    values = np.array([stated[quantity.part, quantity.term] for quantity in quantities(terms)])
    parameters, start = np.zeros(terms.size), len(terms.labels)
    parameters[:start] = values[:start]
    for grouping, where in zip(terms.groupings, terms.roots, strict=True):
        for members in grouping.blocks:
            sds, upper = values[start : (start := start + len(members))], np.triu_indices(len(members), 1)
            correlations = np.eye(len(members))
            correlations[upper] = correlations.T[upper] = values[start : (start := start + len(upper[0]))]
            sizes, axes = np.linalg.eigh(correlations)
            if sizes[0] < -1e-8 or (sds < 0).any():
                raise InputError(f"The stated SDs and correlations of '{grouping.name}' are impossible.")
            parameters[where[np.ix_(members, members)]] = sds[:, None] * (axes * np.sqrt(np.abs(sizes)) @ axes.T)
    return parameters


class RegressionTruth(AdjustableTruth):
    """`template` has rows like the trials', from which the candidates learn their levels and knots."""

    uncorrected: ClassVar[Mapping[str, Any]] = {"errors": "model", "penalty": "none"}

    def __init__(self, terms: Terms, values: dict[Label, float], template: pd.DataFrame):
        self.terms, self.template, self.parameters = terms, template, _parameters(terms, values)
        self.values, self.fitted, self.coefficients = values, values, terms.labels
        self.name, self.outcome = wording.distribution_name(terms.model.distribution), terms.model.outcome
        self.pilot = None
        self.batch = _BATCH_PER_CORE * device.core_count() if device.on_cpu() else device.GPU_WIDTH

    def identity(self) -> Any:
        return [repr(self.terms.model), list(self.values.items())]

    def at(self, values: Mapping[Label, float]) -> Self:
        changed = super().at(values)
        changed.parameters = _parameters(self.terms, values)
        return changed

    def _source(self, rows: Rows) -> Source:
        groups = [group_codes(rows, grouping.columns)[0] for grouping in self.terms.groupings]
        return Source.at(self.terms, self.parameters, checked_covariates(self.terms, rows), groups)

    def simulate_all(
        self, designs: Sequence[pd.DataFrame], streams: Sequence[np.random.Generator]
    ) -> list[pd.DataFrame]:
        outcomes = draw_all(self.terms, list(zip(map(self._source, Rows.of_each(designs)), streams, strict=True)))
        return [design.assign(**{self.outcome: y}) for design, y in zip(designs, outcomes, strict=True)]

    def draws(self, rows: pd.DataFrame, count: int) -> np.ndarray:
        source = self._source(Rows(rows))
        return np.array(draw_all(self.terms, [(source, rng) for rng in replicate_streams(0, count)]))

    def estimates(self, rows: pd.DataFrame) -> dict[Label, tuple[float, float]]:
        return self.fit_all({"errors": "jackknife"}, [rows], None)[0].estimates

    def check(self, candidate: Mapping[str, Any], effect: str | None) -> None:
        terms = self._candidate_terms(candidate)
        if terms.model.outcome != self.outcome:
            raise InputError(f"A candidate's outcome must be '{self.outcome}'.")
        for name in filter(None, (terms.model.cluster, terms.model.weights)):
            columns.find(self.template, name)
        for own in (terms, self.terms) if effect else ():
            next(contrasts(own, Rows(self.template), str(effect), None))

    def check_design(self, rows: pd.DataFrame) -> None:
        designed = checked_covariates(self.terms, Rows(rows)).fixed
        for part, design in self.terms.designs.items():
            lost = whiten(designed[part]).aliased
            if self.pilot:
                lost &= ~whiten(design.matrix(Rows(self.template))).aliased
            if lost.any():
                raise undetermined(design.names[lost.argmax()], part)

    def reads(self, candidate: Mapping[str, Any], column: str) -> bool:
        return columns.plain(column) in map(columns.plain, model_readers(self._candidate_model(candidate)))

    def tested(self, candidate: Mapping[str, Any], effect: str | None) -> list[Label]:
        compared = contrasts(self.terms, Rows(self.template), effect, None) if effect else ()
        own = [(q.part, q.term) for q in quantities(self._candidate_terms(candidate)) if q.kind != "sd"]
        return own + [("effect", f"{effect}: {contrast.label}") for contrast in compared]

    def fit_all(
        self, candidate: Mapping[str, Any], replicates: Sequence[pd.DataFrame], effect: str | None
    ) -> list[Trial]:
        terms = self._candidate_terms(candidate)
        true = true_values(self.terms, self.values, terms, Rows(self.template), self.randomised)

        def prepared(rows: Rows) -> Sample | Trial:
            try:
                return select(terms.model, rows, learnt=terms)
            except InputError as error:
                return Trial(failure=str(error))

        samples = list(map(prepared, Rows.of_each(replicates)))
        refits = refit_all((sample for sample in samples if isinstance(sample, Sample)), seed=0)
        return [self._trial(next(refits), true, effect) if isinstance(each, Sample) else each for each in samples]

    def _candidate_model(self, candidate: Mapping[str, Any]) -> Model:
        check_arguments(candidate, Model)
        model = self.terms.model.changed(candidate, self.pilot.rows if self.pilot else self.template)
        # The true model's arguments lapse where the candidate has no use for them. Its own are refused instead.
        own = {
            name: candidate[name] for name in _LAPSING if name in candidate and getattr(model, name) in (None, "auto")
        }
        return dataclasses.replace(model, **own)

    def _candidate_terms(self, candidate: Mapping[str, Any]) -> Terms:
        return Terms.learn(self._candidate_model(candidate), Rows(self.template))[0]

    def _trial(self, refit: Refit, true: Mapping[Label, float], effect: str | None) -> Trial:
        sample, verdict = refit.sample, refit.verdict
        if verdict.failure:
            return Trial(failure=verdict.failure)
        readings, found = [], infer_all(sample.terms, verdict.estimates)
        numbers = np.transpose([found.estimate, found.se, found.lower, found.upper]).tolist()
        for (kind, part, term, _), (estimate, se, lower, upper) in zip(quantities(sample.terms), numbers, strict=True):
            estimate = np.nan if kind == "coef" and np.isnan(se) else estimate
            readings.append(Reading(part, term, true[part, term], estimate, se, lower, upper, kind != "sd"))
        readings += self._effects(refit, effect) if effect else []
        return Trial(readings, 2 * refit.n_params - 2 * refit.loglik, flagged=is_flagged(verdict.flags))

    def _effects(self, refit: Refit, name: str) -> list[Reading]:
        sample, size = refit.sample, self.terms.size
        exact = Estimates(self.parameters, np.zeros((size, 0)), np.zeros(0), np.zeros(len(self.terms.labels), bool))
        readings = []
        for contrast in contrasts(self.terms, sample.rows, name, None):
            where = sample.rows, sample.weights, name, contrast
            true, found = (
                effects.infer(self.terms, exact, *where),
                effects.infer(sample.terms, refit.verdict.estimates, *where),
            )
            truth = 0.0 if abs(true.estimate[0]) < 1e-9 else true.estimate[0]
            numbers = found.estimate[0], found.se[0], found.lower[0], found.upper[0]
            readings.append(Reading("effect", f"{name}: {contrast.label}", truth, *numbers))
        return readings
