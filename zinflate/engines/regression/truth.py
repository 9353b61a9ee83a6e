"""A regression as the truth of a simulation study."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from zinflate import device
from zinflate.engines.regression import effects, wording
from zinflate.engines.regression.contrasts import contrasts
from zinflate.engines.regression.estimates import Estimates
from zinflate.engines.regression.model import Model, default_family
from zinflate.engines.regression.prediction import checked_covariates, require_converged
from zinflate.engines.regression.quantities import infer_all, quantities, values_of
from zinflate.engines.regression.replicates import Refit, refit_all
from zinflate.engines.regression.result import RegressionFit
from zinflate.engines.regression.sample import Sample, select
from zinflate.engines.regression.simulation import Source, draw_all
from zinflate.engines.regression.terms import Terms, group_codes
from zinflate.engines.truth import Reading, Trial, Truth
from zinflate.errors import InputError, check_arguments, check_choice, suggestion
from zinflate.formula.expressions import expression
from zinflate.formula.rows import Rows

_BATCH_PER_CORE = 50


def truth_of(fit: RegressionFit | None, stated: Mapping[str, Any], template: pd.DataFrame | None) -> Truth:
    arguments = {name: value for name, value in stated.items() if name != "parameters"}
    if fit is None:
        assert template is not None
        if "formula" not in arguments:
            raise InputError("A stated model needs a formula.")
        model = _changed(None, arguments)
        terms, known = Terms.learn(model, Rows(template))[0], None
    elif arguments:
        raise InputError(f"A truth that is a fit takes only parameters, not {next(iter(arguments))}.")
    else:
        require_converged(fit)
        sample = fit.sample.unweighted()
        template = sample.rows.frame.iloc[sample.rows.index()].reset_index(drop=True)
        terms = dataclasses.replace(fit.terms, model=dataclasses.replace(fit.model, weights=None))
        known = values_of(terms, fit.estimates.values)
    if expression(str(terms.model.formulas["mean"].response)).column is None or terms.model.weights:
        raise InputError("A study needs an outcome that is a plain column, and no weights.")
    return RegressionTruth(terms, _stated_values(terms, known, stated.get("parameters", {})), template, fit is not None)


def _changed(model: Model | None, arguments: Mapping[str, Any]) -> Model:
    check_arguments(arguments, Model)
    if model is None:
        return Model(**{"family": default_family(arguments.get("trials")), **arguments})
    return model.changed(arguments)


def _stated_values(terms: Terms, known: np.ndarray | None, stated: Mapping[str, Mapping[str, float]]) -> np.ndarray:
    """Every quantity. Without `known` values all must be stated, except that correlations default to 0."""
    listed = quantities(terms)
    labels = [(quantity.part, quantity.term) for quantity in listed]
    values = np.array([0.0 if q.kind == "corr" else np.nan for q in listed]) if known is None else np.nan_to_num(known)
    for part, own in stated.items():
        part = f"{part} by {terms.groupings[0].name}" if part in ("sd", "corr") and terms.groupings else part
        check_choice("A part of parameters", part, dict.fromkeys(part for part, _ in labels))
        names = [term for owner, term in labels if owner == part]
        for term, value in own.items() if isinstance(own, Mapping) else [(None, None)]:
            if term not in names or not isinstance(value, int | float) or not np.isfinite(value):
                hint = "" if term in names else suggestion(term, names)
                raise InputError(f"The parameters of '{part}' must be numbers for {names}, not {term}: {value}.{hint}")
            values[labels.index((part, str(term)))] = value
    if absent := [f"{part}: {term}" for (part, term), value in zip(labels, values, strict=True) if np.isnan(value)]:
        raise InputError(f"The true model needs parameters for {'; '.join(absent)}.")
    return values


def _parameters(terms: Terms, values: np.ndarray) -> np.ndarray:
    """The inverse of `values_of`."""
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


class RegressionTruth(Truth):
    def __init__(self, terms: Terms, values: np.ndarray, template: pd.DataFrame, is_pilot: bool):
        self.terms, self.template, self.parameters = terms, template, _parameters(terms, values)
        self.values = {(q.part, q.term): float(value) for q, value in zip(quantities(terms), values, strict=True)}
        self.name, self.pilot = (
            wording.distribution_name(terms.model.distribution),
            template if is_pilot else None,
        )
        self.subject = terms.groupings[0].columns[0] if terms.groupings else None
        self.batch = _BATCH_PER_CORE * device.core_count() if device.on_cpu() else device.GPU_WIDTH

    def identity(self) -> Any:
        return [repr(self.terms.model), list(self.values.items())]

    def simulate_all(
        self, designs: Sequence[pd.DataFrame], streams: Sequence[np.random.Generator]
    ) -> list[pd.DataFrame]:
        terms, orders = self.terms, []
        for rows, rng in zip(Rows.of_each(designs), streams, strict=True):
            groups = [group_codes(rows, grouping.columns)[0] for grouping in terms.groupings]
            orders.append((Source.at(terms, self.parameters, checked_covariates(terms, rows), groups), rng))
        outcomes = draw_all(terms, orders)
        return [design.assign(**{terms.model.outcome: y}) for design, y in zip(designs, outcomes, strict=True)]

    def check(self, candidate: Mapping[str, Any], effect: str | None) -> None:
        terms = self._candidate_terms(candidate)
        if terms.model.outcome != self.terms.model.outcome:
            raise InputError(f"A candidate's outcome must be '{self.terms.model.outcome}'.")
        for own in (terms, self.terms) if effect else ():
            next(contrasts(own, Rows(self.template), str(effect), None))

    def fit_all(
        self, candidate: Mapping[str, Any], replicates: Sequence[pd.DataFrame], effect: str | None
    ) -> list[Trial]:
        terms = self._candidate_terms(candidate)

        def prepared(rows: Rows) -> Sample | Trial:
            try:
                return select(terms.model, rows, learnt=terms)
            except InputError as error:
                return Trial(failure=str(error))

        samples = list(map(prepared, Rows.of_each(replicates)))
        refits = refit_all((sample for sample in samples if isinstance(sample, Sample)), seed=0)
        return [self._trial(next(refits), effect) if isinstance(sample, Sample) else sample for sample in samples]

    def _candidate_terms(self, candidate: Mapping[str, Any]) -> Terms:
        return Terms.learn(_changed(self.terms.model, candidate), Rows(self.template))[0]

    def _trial(self, refit: Refit, effect: str | None) -> Trial:
        sample, verdict = refit.sample, refit.verdict
        if verdict.failure:
            return Trial(failure=verdict.failure)
        readings, found = [], np.transpose(infer_all(sample.terms, verdict.estimates)).tolist()
        for (kind, part, term, _), (estimate, se, lower, upper) in zip(quantities(sample.terms), found, strict=True):
            estimate = np.nan if kind == "coef" and np.isnan(se) else estimate
            readings.append(
                Reading(
                    part,
                    term,
                    self._true(sample.terms.model, part, term),
                    estimate,
                    se,
                    lower,
                    upper,
                    kind != "sd",
                )
            )
        readings += self._effects(refit, effect) if effect else []
        return Trial(
            readings,
            2 * refit.n_params - 2 * refit.loglik,
            flagged=bool(set(verdict.flags) - {"dropped_rows"}),
        )

    def _true(self, model: Model, part: str, term: str) -> float:
        """A candidate's quantity is matched by name, where its scale is that of the true model."""
        own, other = self.terms.model.distribution, model.distribution
        if not any(value for (_, name), value in self.values.items() if name == term) and term != "Intercept":
            return 0.0
        on_mean = part == "mean" or "mean:" in term
        if (on_mean and own.bounded != other.bounded) or (part == "dispersion" and own.family != other.family):
            return np.nan
        return self.values.get((part, term), 0.0 if part in own.parts else np.nan)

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
            readings.append(Reading("effect", f"{name}: {contrast.label}", truth, *(column[0] for column in found)))
        return readings
