"""Put the fits of each outcome in order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zinflate.comparison import tests
from zinflate.comparison.result import CLOSE, Comparison
from zinflate.engines.regression.model import Model
from zinflate.engines.regression.result import RegressionFit

LEVEL = 0.05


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


class Tested(NamedTuple):
    """A test of two entries, the smaller `first`. `label` names what stood for the second."""

    first: Entry
    second: Entry
    label: str
    test: tests.Test

    @property
    def against_second(self) -> bool:
        """Whether AIC would prefer a larger model that its test does not support, where AIC is not to be trusted:
        it flatters a zero part, and any term when the data vary more than the model allows."""
        fit = self.second.fit
        assert fit
        flattered = self.test.test == "zero inflation" or (fit.extra_dependence and not fit.estimates.by_model)
        return self.test.test != "Vuong" and flattered and self.test.p > LEVEL


def rank(entries: list[Entry], tested: list[Tested]) -> Comparison:
    outcomes = list(dict.fromkeys(entry.model.outcome for entry in entries))
    places, notes = {entry: (entry.score, 0) for entry in entries}, {}
    # The smaller models come first, so a chain of them is settled in one pass.
    for pair in sorted(tested, key=lambda pair: pair.second.fit.n_params if pair.second.fit else 0):
        score, behind = places[pair.first]
        if pair.against_second and places[pair.second] <= (score, behind):
            places[pair.second] = score, behind + 1
            notes[pair.second] = f"no better than {pair.first.label} by its test"
    entries = sorted(entries, key=lambda entry: (outcomes.index(entry.model.outcome), places[entry]))
    best = {entry.model.outcome: entry for entry in reversed(entries)}
    table = pd.DataFrame([_row(entry, best[entry.model.outcome], notes.get(entry)) for entry in entries])
    # Fits with and without random effects count their units differently, and a ranking needs one n.
    own_n = pd.Series([entry.fit.bic_n if entry.fit else np.nan for entry in entries])
    table["bic"] = np.log(own_n.groupby(table.outcome).transform("min")) * table.n_params - 2 * table.loglik
    for criterion in ("aic", "bic"):
        table[f"{criterion}_rank"] = table.groupby("outcome")[criterion].rank(method="min")
    rows = [(pair.first.model.outcome, pair.first.label, pair.label, *pair.test) for pair in tested]
    frame = pd.DataFrame(rows, columns=["outcome", "first", "second", *tests.Test._fields])
    converged = all(np.isfinite(entry.score) for entry in best.values())
    return Comparison(table, frame, tuple(entry.fit for entry in entries), converged)


def _row(entry: Entry, best: Entry, held_back: str | None) -> dict[str, Any]:
    fit, model, ranked = entry.fit, entry.model, bool(np.isfinite(entry.score))
    row = {"outcome": model.outcome, "model": entry.label, "family": model.family, "zero": model.zero}
    numbers = {name: getattr(fit, name) if ranked else np.nan for name in ("loglik", "n_params", "aic", "bic")}
    if fit and fit.bayes and ranked and best.fit and best.fit.bayes:
        own, other = fit.bayes.unit_loo, best.fit.bayes.unit_loo
        spread = np.nan if own is None or other is None else np.sqrt(len(own) * np.var(own - other))
        numbers |= {name: fit.bayes.criteria[name] for name in ("elpd_loo", "waic")} | {"elpd_difference_se": spread}
    delta = entry.score - best.score if ranked else np.nan
    note = entry.refusal or (fit.failure or ", ".join(filter(None, [held_back, *fit.flags])) if fit else "")
    ranking = {"delta": delta, "close": bool(delta <= CLOSE), "converged": ranked, "note": note}
    return row | {"ceiling": model.distribution.ceiling} | numbers | ranking
