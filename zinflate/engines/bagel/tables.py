"""Tables of what each cluster is like and what the drugs do in it."""

import numpy as np
import pandas as pd

from zinflate.engines.bagel import partition, timing
from zinflate.errors import InputError
from zinflate.formula.rows import Rows
from zinflate.sampling.posterior import summarised
lazy from zinflate.engines.bagel.result import BagelFit


def _grid(fit: BagelFit, **axes: list[str]) -> pd.DataFrame:
    levels = {"cluster": range(1, len(fit.sizes) + 1), **axes}
    return pd.MultiIndex.from_product(list(levels.values()), names=list(levels)).to_frame(index=False)


def blocks(fit: BagelFit) -> np.ndarray:
    """The edges' coefficients (draws, clusters, drugs, items, G), in the outcome's units."""
    coefficients = partition.by_cluster(fit.snapshots.coefficients, fit.snapshots.matched)
    return fit.layout.blocks(coefficients * fit.units[:, None, :, None].astype(np.float32)).swapaxes(2, 3)


def edges(fit: BagelFit) -> pd.DataFrame:
    table = _grid(fit, drug=fit.layout.drugs, item=fit.layout.items)
    table["probability"] = fit.edge_probabilities.ravel()
    table["selected"] = table.probability > 0.5
    table["visits"] = fit.exposure.repeat(len(fit.layout.items))
    return table.assign(**summarised(np.einsum("mkdqg,kdg->mkdq", blocks(fit), fit.typical_columns)))


def select(table: pd.DataFrame, fdr: float) -> pd.DataFrame:
    if not isinstance(fdr, float) or not 0 < fdr < 1:
        raise InputError(f"fdr must be a number between 0 and 1, such as 0.05, not {fdr!r}.")
    ranked = table.drop(columns="selected").sort_values("probability", ascending=False, kind="stable")
    ranked["fdr"] = (1 - ranked.probability).expanding().mean()
    # Without the second condition, enough certain edges would buy places for edges that are surely false.
    return ranked[(ranked.fdr <= fdr) & (ranked.probability > 0.5)].reset_index(drop=True)


def _with_se(table: pd.DataFrame, draws: np.ndarray) -> pd.DataFrame:
    table = table.assign(**summarised(draws))
    table.insert(table.columns.get_loc("lower"), "se", draws.std(axis=0, ddof=1).ravel())
    return table


def covariate_effects(fit: BagelFit) -> pd.DataFrame:
    table = _grid(fit, item=fit.layout.items, term=fit.layout.covariates.names)
    return _with_se(table, fit.posterior.flat("covariate_effects"))


def modifier_effects(fit: BagelFit) -> pd.DataFrame:
    layout, draws = fit.layout, blocks(fit)
    names = layout.modifiers.names
    effects = layout.modifiers.in_own_units(draws[..., : len(names)])
    if layout.time_basis.size:
        start, end = timing.basis(np.array([0.0, 1.0]), layout.time_basis)[:, 0]
        slope = draws[..., len(names) : len(names) + 1]
        effects[..., :1] += slope * start
        effects, names = (
            np.concatenate([effects, slope * (end - start) / layout.span], axis=-1),
            [*names, "time trend"],
        )
    return _with_se(_grid(fit, drug=layout.drugs, item=layout.items, term=names), effects)


def baseline(fit: BagelFit) -> pd.DataFrame:
    layout, visits, clusters = fit.layout, fit.visits, fit.clusters.to_numpy()
    first = np.unique(visits.person, return_index=True)[1]
    rows = Rows(fit.rows, visits.rows[first])
    values = {"visits": np.bincount(visits.person).astype(float)}
    for name, reader in layout.readers.items():
        column = rows.get(name, reader)
        levels = [] if isinstance(column, np.ndarray) else column.categories
        values |= {f"{name}[{level}]": column == level for level in levels} or {name: column}
    scores, outcomes = visits.scores[first], layout.outcomes
    for item, score, centre, unit in zip(layout.items, scores.T, outcomes.centre, outcomes.unit, strict=True):
        values[item] = centre + unit * score if outcomes.continuous else pd.Series(outcomes.values).reindex(score).array
    grouped = pd.DataFrame(values).astype(float).groupby(clusters)
    table = pd.DataFrame(
        {"mean": grouped.mean().stack(future_stack=True), "sd": grouped.std().stack(future_stack=True)}
    )
    return table.rename_axis(["cluster", "variable"]).reset_index()


def drug_use(fit: BagelFit) -> pd.DataFrame:
    visits, clusters = fit.visits, fit.clusters.to_numpy()
    taken = pd.DataFrame(visits.drugs)
    table = _grid(fit, drug=fit.layout.drugs)
    table["subjects"] = taken.groupby(visits.person).any().groupby(clusters).sum().to_numpy().ravel()
    table["visits"] = fit.exposure.ravel()
    table["share"] = taken.groupby(clusters[visits.person]).mean().to_numpy().ravel()
    return table
