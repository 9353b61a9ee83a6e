"""Predictions for rows, with intervals."""

from typing import Any

import numpy as np
import pandas as pd

from zinflate import device
from zinflate.data import columns
from zinflate.data.files import read
from zinflate.engines.regression import averaging
from zinflate.engines.regression.aliasing import estimable
from zinflate.engines.regression.estimates import LOG, Inference, Link, share_link, wald_interval
from zinflate.engines.regression.sample import check_counts, check_offsets
from zinflate.engines.regression.subject_effects import SubjectEffects
from zinflate.engines.regression.terms import Covariates, Terms
from zinflate.errors import InputError, check_choice, check_whole
from zinflate.formula.rows import Rows
lazy from zinflate.engines.regression.result import RegressionFit

# Each kind is one of the kernel's quantities, or the ratio of two.
KINDS = {
    "mean": ("mean",),
    "p_zero": ("p_zero",),
    "probability": ("probability",),
    "count_mean": ("count_mean",),
    "p_structural": ("zero",),
    "structural_given_zero": ("zero", "p_zero"),
    "p_ceiling": ("ceiling",),
}
MOST_DRAWS = 400
_CHUNK_CELLS = 2_000_000


def require_converged(fit: RegressionFit) -> None:
    if not fit.converged:
        raise InputError(f"The fit did not converge, so nothing can be computed from it. {fit.failure}")


def usable_rows(fit: RegressionFit, data: Any, also: tuple[str, ...] = ()) -> Rows:
    """The rows of `data`, or of the fit's own, that have every covariate and the labels `also`."""
    require_converged(fit)
    rows = Rows(fit.sample.rows.frame if data is None else read(data))
    rows = rows.where(~rows.missing(dict.fromkeys(also, columns.labels) | fit.terms.readers))
    if data is None:
        # A row that was dropped from the fit may hold a level that the fit never saw.
        for variable in (v for design in fit.terms.designs.values() for v in design.variables if v.levels):
            rows = rows.where(variable.knows(rows))
    return rows


def checked_covariates(terms: Terms, rows: Rows) -> Covariates:
    covariates = terms.covariates(rows)
    check_offsets(terms.model, rows, covariates.offsets)
    if isinstance(terms.model.trials, str):
        check_counts(covariates.trials, terms.model.trials, rows)
    return covariates


def exposed(covariates: Covariates) -> np.ndarray:
    """Which rows could have had a count above 0."""
    return (covariates.trials > 0) & (covariates.offsets.get("mean", 0.0) > -np.inf)


def predict(fit: RegressionFit, data: Any, kind: str, count: int | None, per_subject: bool) -> pd.DataFrame:
    _check_kind(fit, kind, count)
    groups = tuple(name for grouping in fit.terms.groupings for name in grouping.columns) if per_subject else ()
    rows = usable_rows(fit, data, groups)
    own = SubjectEffects(fit) if groups else None
    found, positions = np.full((3, len(rows.frame)), np.nan), rows.index()
    chunk = max(1, _CHUNK_CELLS // (fit.terms.size if fit.bayes is None else MOST_DRAWS))
    for name, reader in fit.terms.readers.items():
        rows.get(name, reader)

    def fill(start: int) -> None:
        part = Rows(rows.frame, positions[start : start + chunk], cache=rows.cache)
        covariates = checked_covariates(fit.terms, part)
        result = _infer(fit, part, covariates, kind, count or 0, own)
        certain = np.nan if kind not in ("mean", "p_zero", "probability") else float(kind != "mean" and not count)
        known = estimable(fit.terms, fit.estimates.aliases, covariates, _parts_read(fit, kind))
        numbers = np.where(known, [result.estimate, result.lower, result.upper], np.nan)
        found[:, part.index()] = np.where(exposed(covariates), numbers, certain)

    device.side_by_side(fill, range(0, len(rows), chunk))
    return pd.DataFrame(found.T, index=rows.frame.index, columns=["estimate", "lower", "upper"], copy=False)


def _check_kind(fit: RegressionFit, kind: str, count: int | None) -> None:
    check_choice("kind", kind, KINDS)
    if (kind == "probability") != (count is not None):
        raise InputError("kind probability needs count, and no other kind takes it.")
    check_whole("count", count or 0, 0)
    if "zero" in KINDS[kind] and fit.model.zero != "inflated":
        raise InputError(f"kind {kind} needs a zero-inflated fit. Use p_zero for the chance of any zero.")
    if kind == "p_ceiling" and not fit.model.distribution.ceiling:
        raise InputError("kind p_ceiling needs a fit with a ceiling_formula.")


def _parts_read(fit: RegressionFit, kind: str) -> tuple[str, ...]:
    distribution = fit.model.distribution
    if kind in ("p_structural", "p_ceiling") or (kind, distribution.zero) == ("p_zero", "hurdle"):
        return distribution.class_parts
    return distribution.count_parts if kind == "count_mean" else distribution.parts


def _link(fit: RegressionFit, kind: str, covariates: Covariates) -> Link:
    if kind not in ("mean", "count_mean"):
        return share_link()
    return share_link(covariates.trials) if fit.model.distribution.bounded else LOG


def _infer(
    fit: RegressionFit,
    rows: Rows,
    covariates: Covariates,
    kind: str,
    count: int,
    own: SubjectEffects | None,
) -> Inference:
    effects, doubt = own.of(rows, covariates) if own else (None, None)

    def evaluated(parameters: np.ndarray, slopes: bool) -> averaging.Averages:
        found = averaging.average(fit.terms, covariates, parameters, KINDS[kind], slopes, float(count), effects)
        return found.ratio() if len(KINDS[kind]) > 1 else found

    def statistic(parameters: np.ndarray, slopes: bool) -> tuple[np.ndarray, np.ndarray | None]:
        found = evaluated(parameters, slopes)
        return found.values[0], found.gradient(0) if slopes else None

    link = _link(fit, kind, covariates)
    if doubt is None:
        return fit.estimates.infer(statistic, link=link, most_draws=MOST_DRAWS)
    found = evaluated(fit.estimates.values, True)
    errors = np.linalg.norm(np.einsum("pr,psr->sr", found.slopes[0], doubt), axis=0)
    # A subject's own doubt is the model's and has no degrees of freedom, but the coefficients' have.
    shared, df = fit.estimates.errors(found.gradient(0))
    with np.errstate(all="ignore"):
        df = df * np.fmax(errors / shared, 1.0) ** 4
    estimate = fit.estimates.determined(found.values[0], found.gradient(0))
    return wald_interval(estimate, np.where(np.isnan(shared), np.nan, errors), df, link)
