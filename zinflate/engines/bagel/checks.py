"""Posterior predictive checks: the data beside replicates drawn for the same people and visits."""

from itertools import combinations

import numpy as np
import pandas as pd

from zinflate.engines.bagel import partition
from zinflate.engines.bagel.outcomes import thresholds
from zinflate.errors import check_whole
from zinflate.sampling.posterior import summarised
lazy from zinflate.engines.bagel.result import BagelFit

# As many replicates as take about this many scores, within the bounds.
BUDGET, REPLICATES = 2e7, (40, 400)


def _correlations(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of each row of `one` with each row of `other`, over the columns where both are present."""
    seen, also = np.isfinite(one).astype(float), np.isfinite(other).astype(float).T
    x, y = np.nan_to_num(one), np.nan_to_num(other).T
    count, sum_x, sum_y = seen @ also, x @ also, seen @ y
    spreads = (count * (x**2 @ also) - sum_x**2) * (count * (seen @ y**2) - sum_y**2)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (count * (x @ y) - sum_x * sum_y) / np.sqrt(spreads)


def check(fit: BagelFit, seed: int) -> pd.DataFrame:
    check_whole("seed", seed, 0)
    layout, visits, random = fit.layout, fit.visits, np.random.default_rng(seed)
    outcomes, design, missing = layout.outcomes, layout.design(visits), np.isnan(visits.scores.T)
    followed = np.flatnonzero(np.diff(visits.person) == 0)

    def statistics(scores: np.ndarray) -> np.ndarray:
        if outcomes.categories is None:
            margins = [
                np.nanmean(scores, axis=1) * outcomes.unit + outcomes.centre,
                np.nanstd(scores, axis=1) * outcomes.unit,
            ]
        else:
            margins = [
                (scores == code).sum(axis=1) / (~missing).sum(axis=1) for code in range(len(outcomes.categories))
            ]
        carried = np.diag(_correlations(scores[:, followed], scores[:, followed + 1]))
        return np.concatenate([*margins, carried, _correlations(scores, scores)[np.triu_indices(len(scores), 1)]])

    def replicate(draw: int) -> np.ndarray:
        snapshot = fit.snapshots.take(np.array([draw]))
        assert snapshot.labels is not None
        latent = (snapshot.means(design, snapshot.labels[:, visits.person]) + snapshot.noise(random, len(visits)))[0]
        gaps = snapshot.log_gaps[0]
        scores = latent * np.exp(-gaps)[:, None] if outcomes.continuous else np.searchsorted(thresholds(gaps), latent)
        return statistics(np.where(missing, np.nan, scores))

    draws = partition.evenly(len(fit.snapshots), int(np.clip(BUDGET / missing.size, *REPLICATES)))
    observed, replicated = statistics(visits.scores.T), np.array([replicate(draw) for draw in draws])
    margins = ["mean", "sd"] if outcomes.categories is None else [f"share of {name}" for name in outcomes.categories]
    names = [(name, item) for name in [*margins, "correlation with the next visit"] for item in layout.items]
    names += [("correlation between items", f"{one}, {other}") for one, other in combinations(layout.items, 2)]
    table = pd.DataFrame(names, columns=["statistic", "item"]).assign(observed=observed, **summarised(replicated))
    table["p"] = np.mean((replicated > observed) + 0.5 * (replicated == observed), axis=0)
    return table.rename(columns={"estimate": "expected"}).dropna(subset="observed", ignore_index=True)
