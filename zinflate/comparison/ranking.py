"""Put the fits of each outcome in order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from zinflate.comparison import tests
from zinflate.comparison.result import CLOSE, Comparison
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.result import RegressionFit


@dataclass(frozen=True, eq=False)
class Entry:
    """A candidate and its fit, or the `refusal` that says why it has none."""

    model: Model
    label: str
    fit: RegressionFit | None
    refusal: str = ""

    @cached_property
    def contributions(self) -> tests.Contributions | None:
        return tests.contributions(self.fit) if self.fit else None

    @property
    def score(self) -> float:
        """AIC, or under Bayes its leave-one-out counterpart. A failed fit has none."""
        if not (self.fit and self.fit.converged):
            return np.inf
        return -2 * self.fit.bayes.criteria["elpd_loo"] if self.fit.bayes else self.fit.aic


def rank(entries: list[Entry], tested: list[dict[str, Any]]) -> Comparison:
    outcomes = list(dict.fromkeys(entry.model.outcome for entry in entries))
    entries = sorted(entries, key=lambda entry: (outcomes.index(entry.model.outcome), entry.score))
    best = {entry.model.outcome: entry for entry in reversed(entries)}
    table = pd.DataFrame([_row(entry, best[entry.model.outcome]) for entry in entries])
    for criterion in ("aic", "bic"):
        table[f"{criterion}_rank"] = table.groupby("outcome")[criterion].rank(method="min")
    columns = ["outcome", "first", "second", *tests.Test._fields]
    converged = all(np.isfinite(entry.score) for entry in best.values())
    return Comparison(table, pd.DataFrame(tested, columns=columns), tuple(entry.fit for entry in entries), converged)


def _row(entry: Entry, best: Entry) -> dict[str, Any]:
    fit, model, ranked = entry.fit, entry.model, bool(np.isfinite(entry.score))
    row = {"outcome": model.outcome, "model": entry.label, "family": model.family, "zero": model.zero}
    numbers = {name: getattr(fit, name) if ranked else np.nan for name in ("loglik", "n_params", "aic", "bic")}
    if fit and fit.bayes and ranked and best.fit and best.fit.bayes:
        own, other = fit.bayes.unit_loo, best.fit.bayes.unit_loo
        spread = np.nan if own is None or other is None else np.sqrt(len(own) * np.var(own - other))
        numbers |= {name: fit.bayes.criteria[name] for name in ("elpd_loo", "waic")} | {"elpd_difference_se": spread}
    delta = entry.score - best.score if ranked else np.nan
    note = entry.refusal or (fit.failure or ", ".join(fit.flags) if fit else "")
    ranking = {"delta": delta, "close": bool(delta <= CLOSE), "converged": ranked, "note": note}
    return row | {"ceiling": model.distribution.ceiling} | numbers | ranking
