"""A fit's coefficients and random effects, with their intervals."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from zinflate.engines.regression.estimates import ATANH, LOG, Inference
from zinflate.errors import InputError

if TYPE_CHECKING:
    from zinflate.engines.regression.result import RegressionFit


def coefficient_columns(fit: "RegressionFit") -> dict[str, Any]:
    """One entry for each coefficient that is not aliased."""
    kept = np.flatnonzero(~fit.aliased)
    found = fit.estimates.infer_at(kept)
    robust = fit.estimates.errors(np.eye(fit.terms.size)[kept], robust=True)
    parts, terms = ([fit.terms.labels[index][side] for index in kept] for side in (0, 1))
    columns = {"part": parts, "term": terms, "estimate": found.estimate, "se": found.se, "robust_se": robust}
    return columns | {"lower": found.lower, "upper": found.upper, "p": p_values(fit, found)}


def p_values(fit: "RegressionFit", found: Inference) -> np.ndarray:
    """Two-sided Wald tests. A Bayesian fit has none."""
    with np.errstate(all="ignore"):
        return 2 * ndtr(-np.abs(found.estimate / found.se)) * (1.0 if fit.bayes is None else np.nan)


def coefficients(fit: "RegressionFit") -> pd.DataFrame:
    columns = coefficient_columns(fit)
    with np.errstate(over="ignore"):
        ratio = np.exp(np.where(np.isnan(columns["se"]), np.nan, columns["estimate"]))
        limits = {f"ratio_{side}": np.exp(columns[side]) for side in ("lower", "upper")}
    return pd.DataFrame(columns | {"ratio": ratio} | limits)


@dataclass(frozen=True)
class RandomBlock:
    """Correlated effects. `correlation` runs over `pairs`."""

    group: str
    terms: list[str]
    sd: Inference
    pairs: list[tuple[int, int]]
    correlation: Inference

    def as_dict(self) -> dict[str, Any]:
        matrix = np.eye(len(self.terms))
        for (j, k), value in zip(self.pairs, self.correlation.estimate, strict=True):
            matrix[j, k] = matrix[k, j] = value
        return {"group": self.group, "terms": self.terms, "sd": self.sd.estimate, "corr": matrix}


def spreads(root: np.ndarray) -> np.ndarray:
    """The SDs of effects with `root` (effects, scores, ...)."""
    return np.sqrt((root * root).sum(axis=1))


def correlations(root: np.ndarray) -> np.ndarray:
    """Their correlations, pair by pair in the order of `np.triu_indices`."""
    unit, (first, second) = root / spreads(root)[:, None], np.triu_indices(len(root), 1)
    return (unit[first] * unit[second]).sum(axis=1)


def random_blocks(fit: "RegressionFit") -> Iterator[RandomBlock]:
    for grouping, where, singular in zip(fit.terms.groupings, fit.terms.roots, fit.singular, strict=True):
        for members in grouping.blocks:
            entries, shape = where[members].ravel(), (len(members), len(where), -1)
            sd = fit.estimates.infer_at(entries, lambda x, shape=shape: spreads(x.reshape(shape)), LOG)  # type: ignore[misc]
            correlation = fit.estimates.infer_at(
                entries, lambda x, shape=shape: correlations(x.reshape(shape)), ATANH
            )  # type: ignore[misc]
            if grouping.effects[members[0]].block in singular:
                sd = _without_intervals(sd, sd.estimate == 0)
                correlation = _without_intervals(
                    correlation._replace(estimate=correlation.estimate.clip(-1, 1)), True
                )
            pairs = list(zip(*np.triu_indices(len(members), 1), strict=True))
            yield RandomBlock(
                grouping.name, [grouping.effects[j].label for j in members], sd, pairs, correlation
            )


def _without_intervals(found: Inference, absent: np.ndarray | bool) -> Inference:
    return Inference(found.estimate, *(np.where(absent, np.nan, column) for column in found[1:]))


def random_effects(fit: "RegressionFit") -> pd.DataFrame:
    rows: list[tuple[Any, ...]] = []
    for block in random_blocks(fit):
        rows += [(block.group, "sd", *row) for row in zip(block.terms, *block.sd, strict=True)]
        names = [f"{block.terms[j]}, {block.terms[k]}" for j, k in block.pairs]
        rows += [(block.group, "corr", *row) for row in zip(names, *block.correlation, strict=True)]
    return pd.DataFrame(rows, columns=["group", "parameter", "term", *Inference._fields])


def parameters(fit: "RegressionFit") -> pd.DataFrame:
    """Coefficients and random effects in one table. An estimate that is not finite is left empty."""
    if not fit.converged:
        raise InputError(f"The fit did not converge, so it has no table to export. {fit.failure}")
    fixed, random = coefficients(fit), random_effects(fit)
    fixed["estimate"] = fixed.estimate.where(fixed.se.notna())
    if random.empty:
        return fixed
    random = random.assign(part=random.parameter + " by " + random.group).drop(columns=["group", "parameter"])
    return pd.concat([fixed, random], ignore_index=True)


def as_dict(fit: "RegressionFit") -> dict[str, Any]:
    columns = coefficient_columns(fit)
    keys = {"coef": "estimate"} | {name: name for name in ("se", "robust_se", "lower", "upper", "p")}
    parts: dict[str, Any] = {part: {key: {} for key in keys} for part in fit.terms.designs}
    for key, name in keys.items():
        for part, term, value in zip(columns["part"], columns["term"], columns[name].tolist(), strict=True):
            parts[part][key][term] = value
    blocks, model = list(random_blocks(fit)), fit.model
    return {
        "formula": model.formula,
        "family": model.family,
        "zero": model.zero,
        "method": "ml" if fit.bayes is None else "bayes",
        "converged": fit.converged,
        "failure": fit.failure or None,
        "flags": list(fit.flags),
        "notes": fit.flags,
        "loglik": fit.loglik,
        "n_obs": fit.n_obs,
        "n_params": fit.n_params,
        "n_groups": {grouping.name: grouping.count for grouping in fit.terms.groupings},
        "deviance": -2 * fit.loglik,
        "aic": fit.aic,
        "bic": fit.bic,
        "bic_n": fit.bic_n,
        "parts": parts,
        "random": [block.as_dict() for block in blocks],
        "random_se": _random_errors(blocks) if blocks else None,
        "marginal": fit.marginal,
        "integration": vars(fit.integration) if fit.integration else None,
        "device": fit.device,
    } | (fit.bayes.as_dict() if fit.bayes else {})


def _random_errors(blocks: list[RandomBlock]) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        log_sd = np.concatenate([block.sd.se / block.sd.estimate for block in blocks])
        atanh = np.concatenate(
            [block.correlation.se * ATANH.slope(block.correlation.estimate) for block in blocks]
        )
    return {"log_sd": log_sd, "atanh_corr": atanh if len(atanh) > 1 else atanh[0] if len(atanh) else None}
