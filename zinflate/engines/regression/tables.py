"""A fit's coefficients and random effects, with their intervals."""

from typing import Any

import numpy as np
import pandas as pd

from zinflate.engines.regression.estimates import Inference
from zinflate.engines.regression.prediction import require_converged
from zinflate.engines.regression.quantities import LINKS, infer_all, quantities
lazy from zinflate.engines.regression.result import RegressionFit


def _coefficient_columns(fit: RegressionFit, every: Inference) -> dict[str, Any]:
    kept = np.flatnonzero(~fit.estimates.aliased)
    found = Inference(*(column[kept] for column in every))
    own = np.eye(fit.terms.size)[kept]
    robust, modelled = fit.estimates.sandwich_errors(own), fit.estimates.model_errors(own)
    parts, terms = ([fit.terms.labels[index][side] for index in kept] for side in (0, 1))
    columns = {"part": parts, "term": terms, "estimate": found.estimate, "se": found.se, "robust_se": robust}
    return columns | {"lower": found.lower, "upper": found.upper, "p": found.p, "df": found.df, "model_se": modelled}


def coefficients(fit: RegressionFit) -> pd.DataFrame:
    columns = _coefficient_columns(fit, infer_all(fit.terms, fit.estimates))
    with np.errstate(over="ignore"):
        ratio = np.exp(np.where(np.isnan(columns["se"]), np.nan, columns["estimate"]))
        limits = {f"ratio_{side}": np.exp(columns[side]) for side in ("lower", "upper")}
    last = {name: columns.pop(name) for name in ("df", "model_se")}
    return pd.DataFrame(columns | {"ratio": ratio} | limits | last)


def random_effects(fit: RegressionFit) -> pd.DataFrame:
    listed = zip(quantities(fit.terms), *infer_all(fit.terms, fit.estimates)[:4], strict=True)
    rows = [
        (quantity.block[0], quantity.kind, quantity.term, *numbers) for quantity, *numbers in listed if quantity.block
    ]
    return pd.DataFrame(rows, columns=["group", "parameter", "term", *Inference._fields[:4]])


def parameters(fit: RegressionFit) -> pd.DataFrame:
    """Coefficients and random effects in one table. An estimate that is not finite is left empty."""
    require_converged(fit)
    fixed, random = coefficients(fit), random_effects(fit)
    fixed["estimate"] = fixed.estimate.where(fixed.se.notna())
    if random.empty:
        return fixed
    random = random.assign(part=random.parameter + " by " + random.group).drop(columns=["group", "parameter"])
    return pd.concat([fixed, random], ignore_index=True)


def _random_entries(fit: RegressionFit, every: Inference) -> dict[str, Any]:
    listed, blocks = quantities(fit.terms), []
    errors: dict[str, list[float]] = {"sd": [], "corr": []}
    for block in dict.fromkeys(quantity.block for quantity in listed if quantity.block):
        own = {kind: [i for i, q in enumerate(listed) if (q.block, q.kind) == (block, kind)] for kind in errors}
        matrix, upper = np.eye(len(own["sd"])), np.triu_indices(len(own["sd"]), 1)
        matrix[upper] = matrix.T[upper] = every.estimate[own["corr"]]
        terms = [listed[index].term for index in own["sd"]]
        blocks.append({"group": block[0], "terms": terms, "sd": every.estimate[own["sd"]], "corr": matrix})
        with np.errstate(all="ignore"):
            for kind, where in own.items():
                errors[kind] += list(every.se[where] * LINKS[kind].slope(every.estimate[where]))
    atanh = errors["corr"][0] if len(errors["corr"]) == 1 else errors["corr"] or None
    return {"random": blocks, "random_se": {"log_sd": errors["sd"], "atanh_corr": atanh} if blocks else None}


def as_dict(fit: RegressionFit) -> dict[str, Any]:
    every, model = infer_all(fit.terms, fit.estimates), fit.model
    columns = _coefficient_columns(fit, every)
    keys = {"coef": "estimate"} | {name: name for name in ("se", "robust_se", "lower", "upper", "p", "df", "model_se")}
    parts: dict[str, Any] = {part: {key: {} for key in keys} for part in fit.terms.designs}
    for key, name in keys.items():
        for part, term, value in zip(columns["part"], columns["term"], columns[name].tolist(), strict=True):
            parts[part][key][term] = value
    return {
        "formula": model.formula,
        "family": model.family,
        "zero": model.zero,
        "method": "ml" if fit.bayes is None else "bayes",
        "errors": model.errors,
        "cluster": model.cluster,
        "penalty": model.penalty,
        "extra_dependence": fit.extra_dependence,
        "converged": fit.converged,
        "failure": fit.failure or None,
        "flags": list(fit.flags),
        "notes": fit.flags,
        "loglik": fit.loglik,
        "supremum": fit.loglik + fit.supremum if fit.supremum else None,
        "n_obs": fit.n_obs,
        "n_params": fit.n_params,
        "n_groups": {grouping.name: grouping.count for grouping in fit.terms.groupings},
        "deviance": -2 * fit.loglik,
        "aic": fit.aic,
        "bic": fit.bic,
        "bic_n": fit.bic_n,
        "parts": parts,
        **_random_entries(fit, every),
        "marginal": fit.marginal,
        "integration": vars(fit.integration) if fit.integration else None,
        "device": fit.device,
    } | (fit.bayes.as_dict() if fit.bayes else {})
