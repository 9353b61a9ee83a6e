"""How each candidate performed, with the Monte Carlo error of every figure."""

from typing import Any

import numpy as np
import pandas as pd


def _share(name: str, hits: int, count: int) -> dict[str, float]:
    share = hits / count if count else np.nan
    return {name: share, f"{name}_mcse": np.sqrt(share * (1 - share) / max(count, 1))}


def _mean(values: pd.Series) -> tuple[float, float]:
    return values.mean(), values.std() / np.sqrt(max(values.count(), 1))


def by_term(readings: pd.DataFrame, replicates: int) -> dict[str, Any]:
    """Bias, RMSE and coverage are over the replicates with an estimate, and one with no interval does not
    cover. Power is over all replicates, so a failure counts as no rejection."""
    usable = readings[readings.estimate.notna()]
    error = usable.estimate - usable.truth
    (bias, bias_mcse), (square, square_mcse) = _mean(error), _mean(error**2)
    # A mean of equal numbers can differ from them by rounding.
    truth = readings.truth.max() if readings.truth.nunique() == 1 else readings.truth.mean()
    found = {"truth": truth, "bias": bias, "bias_mcse": bias_mcse, "rmse": np.sqrt(square)}
    found["rmse_mcse"] = square_mcse / (2 * np.sqrt(square)) if square else 0.0
    covered = (usable.lower <= usable.truth) & (usable.truth <= usable.upper)
    found |= _share("coverage", covered.sum(), error.count() if usable.lower.notna().any() else 0)
    rejected = ((usable.lower > 0) | (usable.upper < 0)).sum()
    tested = replicates if readings.testable.all() and usable.lower.notna().any() else 0
    found |= _share("power", rejected, tested) | _share("type_1_error", rejected, tested * (readings.truth == 0).all())
    found |= _share("failed", replicates - len(usable), replicates)
    return found | {"mean_se": usable.se.mean(), "empirical_se": error.fillna(usable.estimate).std()}


def term_table(fits: pd.DataFrame, readings: pd.DataFrame, replicates: int) -> pd.DataFrame:
    keys = ["scenario", "model", "part", "term"]
    rows = [
        dict(zip(keys, key, strict=True)) | by_term(own, replicates) for key, own in readings.groupby(keys, sort=False)
    ]
    present = {(row["scenario"], row["model"]) for row in rows}
    # A candidate that never converged has no terms, and must still be seen.
    for scenario, model in fits[["scenario", "model"]].drop_duplicates().itertuples(index=False):
        if (scenario, model) not in present:
            rows.append(
                {"scenario": scenario, "model": model, "part": "", "term": ""} | by_term(readings[:0], replicates)
            )
    return pd.DataFrame(rows)


def model_table(fits: pd.DataFrame, replicates: int) -> pd.DataFrame:
    """A tie for the best criterion goes to the candidate listed first."""
    ranked = fits[(fits.failure == "") & fits.criterion.notna()]
    gaps = ranked.criterion - ranked.groupby(["scenario", "replicate"]).criterion.transform("min")
    selected = fits.index.isin(ranked[gaps < 1e-4].drop_duplicates(["scenario", "replicate"]).index)
    rows = []
    for (scenario, model), own in fits.assign(selected=selected).groupby(["scenario", "model"], sort=False):
        reasons = own.failure[own.failure != ""]
        row = {"scenario": scenario, "model": model} | _share("selected", own.selected.sum(), replicates)
        row |= _share("failed", len(reasons), replicates) | _share("flagged", own.flagged.sum(), replicates)
        rows.append(row | {"usual_failure": reasons.mode().iloc[0] if len(reasons) else ""})
    return pd.DataFrame(rows)
