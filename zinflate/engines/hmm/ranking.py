"""Fits of the same counts, ranked on the same times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from zinflate.device import using
from zinflate.engines.hmm.criteria import by_subject, subject_logliks
from zinflate.errors import InputError
from zinflate.inference.units import sum_by
from zinflate.output.document import Block, Note, Plot
from zinflate.output.figures import panels, series_style
from zinflate.progress import progress
from zinflate.result import Result
from zinflate.runtime import float64
from zinflate.sampling import Criterion
from zinflate.storage import ROWS, stored
lazy from zinflate.engines.hmm.result import HmmFit


@stored("hmm.ranking")
@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Result):
    """`table` has a row for each model, best first, and is indexed by its place in the list of fits.

    `log_cpo` has a row for each subject and a column for each Bayesian model.
    """

    table: pd.DataFrame
    n_obs: int
    n_given: int
    converged: bool
    log_cpo: pd.DataFrame | None = field(metadata=ROWS)

    def plot(self) -> Figure:
        """Each model's sorted -log CPO: the lower line predicts subjects better."""
        if self.log_cpo is None:
            raise InputError("The CPO plot needs Bayesian fits, and a saved ranking needs include_data=True.")
        with panels(height=4) as (figure, (axes,)):
            for index, (name, values) in enumerate(self.log_cpo.items()):
                axes.plot(
                    np.arange(len(values)) + 1,
                    np.sort(-values),
                    label=name,
                    markevery=0.15,
                    **series_style(index),
                )
            axes.set(xlabel="Subjects, from best to worst predicted", ylabel="-log CPO")
            axes.legend()
        return figure

    def _title(self) -> str:
        return "Comparison of models over time"

    def _summary_blocks(self) -> list[Block]:
        table, blocks = self.table, list[Block]()
        if not self.converged:
            blocks.append(Note(f"Not converged, and so ranked last: {'; '.join(table.model[~table.converged])}."))
        scope = f"Every model is scored on the same {self.n_obs:,} counts"
        blocks += [
            f"{scope}, given {self.n_given:,} others that some model cannot score." if self.n_given else f"{scope}.",
            table,
        ]
        if "lpml" not in table:
            return [*blocks, "Smaller AIC and BIC are better."]
        return [
            *blocks,
            "LPML leaves out one subject at a time; larger is better, and smaller WAIC and DIC are. "
            "A difference from the best model under two standard errors decides nothing. high_k counts "
            "the subjects whose term is unreliable (Pareto k above 0.7).",
        ]

    def _report_blocks(self) -> list[Block]:
        return [] if self.log_cpo is None else [Plot(self.plot(), "Sorted -log CPO of each model; lower is better.")]

    def _as_dict(self) -> dict[str, Any]:
        return {
            "converged": self.converged,
            "n_obs": self.n_obs,
            "n_given": self.n_given,
            "table": self.table.to_dict("records"),
        }


def _scored_cells(fits: Sequence[HmmFit]) -> np.ndarray:
    """The cells that every fit scores. Only a lagged model's want of earlier counts may differ."""
    first, *others = (fit.subjects.series for fit in fits)
    for number, other in enumerate(others, 2):
        one, two = first.layout.specification, other.layout.specification
        if (fits[0].estimate.posterior is None) != (fits[number - 1].estimate.posterior is None):
            raise InputError(f"Only one of fits 1 and {number} has a posterior. Compare fits of one method.")
        same = first.timeline.labels.equals(other.timeline.labels) and np.array_equal(
            first.timeline.time, other.timeline.time
        )
        same = same and np.array_equal(first.cells.count, other.cells.count, equal_nan=True)
        if not same or not np.array_equal(first.dropped, other.dropped):
            raise InputError(
                f"Fits 1 and {number} are of different counts, subjects or times, so they cannot be compared."
            )
        if one.amount != two.amount:
            raise InputError(f"Fits 1 and {number} do not model the same amount, so they cannot be compared.")
    return np.logical_and.reduce([series.observed for series in (first, *others)])


def _by_cluster(fits: Sequence[HmmFit], values: np.ndarray) -> np.ndarray:
    """`values` (subjects, fits), summed within the fewest clusters that any of the fits names."""
    named = [fit.subjects.series.cells.clusters for fit in fits if fit.specification.cluster is not None]
    if not named:
        return values
    clusters = min(named, key=np.max)
    return sum_by(clusters[clusters >= 0], values[clusters >= 0])


@float64
@using("auto")  # type: ignore[has-type]
@progress("Ranking")
def rank(results: Sequence[Result] | Mapping[str, Result]) -> Ranking:
    """Rank Bayesian fits by leave-one-subject-out LPML, and maximum-likelihood fits by AIC.

    The keys of a mapping name the models.
    """
    named = list(map(str, results)) if isinstance(results, Mapping) else None
    fits = [fit for fit in (results.values() if isinstance(results, Mapping) else results) if isinstance(fit, HmmFit)]
    if not fits or len(fits) < len(results):
        raise InputError("Compare a list of fits that all come from zinflate.fit, or all from zinflate.hmm.")
    scored, series = _scored_cells(fits), fits[0].subjects.series
    names = named or [fit.specification.label for fit in fits]
    names = [f"{name} (fit {number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]
    table, log_cpo = pd.DataFrame({"model": names, "n_params": [len(fit.parameters) for fit in fits]}), None
    logliks = (subject_logliks(fit.subjects, scored) for fit in fits)
    if fits[0].estimate.posterior is None:
        table["loglik"] = [found.sum() for found in logliks]
        table["aic"], table["bic"] = (cost * table.n_params - 2 * table.loglik for cost in (2, np.log(scored.sum())))
        loss = table.aic
    else:
        found = [by_subject(each) for each in logliks]
        log_cpo = pd.DataFrame(
            {name: each.lpml.pointwise for name, each in zip(names, found, strict=True)},
            series.timeline.labels,
        )
        loss = pd.Series([-each.lpml.elpd for each in found])
        best = min(range(len(fits)), key=lambda index: (not fits[index].converged, loss[index]))
        behind = log_cpo.to_numpy() - found[best].lpml.pointwise[:, None]
        independent = _by_cluster(fits, behind)
        table = table.assign(
            lpml=-loss,
            difference=behind.sum(0),
            se_difference=[Criterion(each, 0.0).se for each in independent.T],
            waic=[each.waic.deviance for each in found],
            dic=[each.dic.deviance for each in found],
            high_k=[each.lpml.unreliable for each in found],
        )
    table["converged"] = [fit.converged for fit in fits]
    table = table.iloc[np.lexsort((loss, ~table.converged))]
    given = max(int(fit.subjects.series.observed.sum()) for fit in fits) - int(scored.sum())
    return Ranking(
        table,
        int(scored.sum()),
        given,
        bool(table.converged.all()),
        None if log_cpo is None else log_cpo[table.model],
    )
