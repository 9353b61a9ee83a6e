"""The result of `zinflate.compare` for regressions."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from zinflate.engines.regression import plots
from zinflate.engines.regression.result import RegressionFit
from zinflate.errors import InputError, check_choice
from zinflate.output.document import ABSENT, Block, Heading, Note, Plot, number, p_value
from zinflate.result import Result
from zinflate.runtime import float64
from zinflate.storage import stored

CLOSE = 2.0
MOST_PLOTTED = 4
_CAPTIONS = {
    "histogram": "The observed counts (bars) and the best models' fitted distributions.",
    "observed_minus_expected": plots.CAPTIONS["observed_minus_expected"],
    "p_values": "Each term's p-value under each of the best models. The dotted line is 0.05.",
}


@stored("comparison.result")
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """Models ranked for each outcome.

    Attributes:
        table: A row for each model, best first; failed fits come last, without numbers. `delta` is the distance
            from the best AIC (under Bayes, from the best -2 elpd), and `close` marks those within 2. A model whose
            zero part or terms are not supported by their test comes after the simpler one, and its `note` says so.
        tests: A row for each pair that was tested.
        fits: The fit of each row of `table`; None for a model that the data cannot identify.
        converged: Whether every outcome has a converged fit.
    """

    table: pd.DataFrame
    tests: pd.DataFrame
    fits: tuple[RegressionFit | None, ...]
    converged: bool

    @property
    def outcomes(self) -> list[str]:
        return list(self.table.outcome.unique())

    def best(self, outcome: str | None = None) -> RegressionFit:
        """The top fit of an outcome, by default of the first."""
        return next(iter(self._ranked(outcome).values()))

    @property
    def coefficients(self) -> pd.DataFrame:
        """The coefficients of every converged fit, one under another."""
        tables = {(o, label): fit.coefficients for o in self._fitted for label, fit in self._ranked(o).items()}
        return pd.concat(tables, names=["outcome", "model"]).reset_index(["outcome", "model"]).reset_index(drop=True)

    def side_by_side(self, outcome: str | None = None, models: int = MOST_PLOTTED) -> pd.DataFrame:
        """Estimates with standard errors in brackets, a column for each of an outcome's best `models`."""
        columns = {}
        for label, fit in list(self._ranked(outcome).items())[:models]:
            own = fit.coefficients.dropna(subset="se").set_index(["part", "term"])
            columns[label] = own.estimate.map(number) + " (" + own.se.map(number) + ")"
        return pd.concat(columns, axis=1, sort=False).fillna(ABSENT).reset_index()

    @float64
    def plot(self, kind: str = "histogram", outcome: str | None = None, models: int = MOST_PLOTTED) -> Figure:
        """`histogram`, `observed_minus_expected` or `p_values`, for an outcome's best `models`."""
        check_choice("kind", kind, plots.SEVERAL)
        return plots.SEVERAL[kind](dict(list(self._ranked(outcome).items())[:models]))

    @property
    def _fitted(self) -> list[str]:
        return list(self.table.outcome[self.table.converged].unique())

    def _ranked(self, outcome: str | None) -> dict[str, RegressionFit]:
        outcome = outcome or self.outcomes[0]
        check_choice("outcome", outcome, self.outcomes)
        if outcome not in self._fitted:
            raise InputError(f"No model of '{outcome}' converged.")
        rows = zip(self.table.outcome, self.table.model, self.table.converged, self.fits, strict=True)
        return {label: fit for own, label, converged, fit in rows if own == outcome and converged and fit}

    def _title(self) -> str:
        return f"Models of {', '.join(self.outcomes)}{'' if self.converged else ': NOT CONVERGED'}"

    def _summary_blocks(self) -> list[Block]:
        blocks: list[Block] = [Note(f"No model of {o} converged.") for o in self.outcomes if o not in self._fitted]
        for outcome, rows in self.table.groupby("outcome", sort=False):
            blocks += [Heading(f"Ranking for {outcome}"), _ranking_table(rows)]
            blocks += [Note(f"Not ranked, {row.model}: {row.note}") for row in rows[~rows.converged].itertuples()]
            if outcome in self._fitted:
                best = self.best(outcome)
                bic_n = math.exp((rows.bic.iloc[0] + 2 * best.loglik) / best.n_params)
                rule = "-2 elpd, by leave-one-out" if best.bayes else f"AIC. BIC has n = {bic_n:,.0f}"
                blocks.append(f"{best.n_obs:,} rows. A * marks the models within {CLOSE:g} of the best {rule}.")
                blocks += [Note(best.flags["dropped_rows"])] if "dropped_rows" in best.flags else []
                blocks += self._test_blocks(outcome, rows.model.iloc[0])
        return blocks

    def _test_blocks(self, outcome: str, best: str) -> list[Block]:
        own = self.tests[self.tests.outcome == outcome]
        nested = own[own.test != "Vuong"].sort_values("test", kind="stable")
        vuong = own[(own.test == "Vuong") & ((own["first"] == best) | (own.second == best))]
        blocks: list[Block] = []
        if len(nested):
            columns = {"Test": nested.test, "Simpler model": nested["first"], "Larger model": nested.second}
            shown = pd.DataFrame(columns | {"2 log LR": nested.statistic, "p": nested.p.map(p_value)})
            blocks += [
                Heading(f"Nested models of {outcome}"),
                shown,
                f"Reference distributions: {'; '.join(nested.method.unique())}.",
            ]
        if len(vuong):
            leads = vuong["first"] == best
            columns = {
                "Against": vuong.second.where(leads, vuong["first"]),
                "z": vuong.statistic.where(leads, -vuong.statistic),
            }
            shown = pd.DataFrame(columns | {"p": vuong.p.map(p_value)}).sort_values("z")
            blocks += [
                Heading(f"Vuong tests of the {best} model"),
                shown,
                f"Tests are {vuong.method.iloc[0]}; a positive z favours the {best} model.",
            ]
        return blocks

    def _report_blocks(self) -> list[Block]:
        blocks: list[Block] = [Heading("Methods of the comparison"), self._methods()]
        for outcome in self._fitted:
            best = self.best(outcome)
            blocks += [
                Heading(f"The best models of {outcome} side by side"),
                "Estimates, with standard errors in brackets.",
            ]
            blocks.append(self.side_by_side(outcome))
            kinds = ["histogram", "observed_minus_expected"] * (best.data is not None) + ["p_values"] * (not best.bayes)
            blocks += [Plot(self.plot(kind, outcome), _CAPTIONS[kind]) for kind in kinds]
            blocks += [
                Heading(f"Chosen model: {best._title()}"),
                *best._summary_blocks(),
                *best._report_blocks(),
            ]
        return blocks

    def _methods(self) -> str:
        rule = "leave-one-out cross-validation" if "elpd_loo" in self.table else "AIC, with BIC beside it"
        sentences = [
            f"We fitted these models to the same rows and ranked them by {rule}: "
            f"{', '.join(self.table.model.unique())}."
        ]
        if (self.tests.test != "Vuong").any():
            sentences.append(
                "Nested models were compared by likelihood ratio. Where the simpler model lies on a boundary, the "
                "reference was a mixture of chi-squares, or a parametric bootstrap for several boundaries."
            )
        if self.tests.method.str.contains("Rao-Scott|rescaled").any():
            sentences.append("Likelihood ratios were rescaled by the sandwich covariance (Rao and Scott 1984).")
        if self.table.note.str.contains("by its test").any():
            sentences.append("A larger model was ranked below a simpler one that its test did not reject at 5%.")
        if (self.tests.test == "Vuong").any():
            sentences.append(
                "Other pairs were compared by Vuong's test, with a p-value that allows for their numbers of parameters."
            )
        return " ".join(
            [
                *sentences,
                "Intervals and p-values of the chosen model do not allow for its having been chosen.",
            ]
        )

    def _main_table(self) -> pd.DataFrame:
        return self.table

    def _as_dict(self) -> dict[str, Any]:
        models = [
            row | {"fit": fit and fit.to_dict()}
            for row, fit in zip(self.table.to_dict("records"), self.fits, strict=True)
        ]
        return {"converged": self.converged, "table": models, "tests": self.tests.to_dict("records")}


def _ranking_table(rows: pd.DataFrame) -> pd.DataFrame:
    def written(column: str, digits: int = 1) -> pd.Series:
        return rows[column].map(lambda value: ABSENT if pd.isna(value) else f"{value:.{digits}f}")

    names = {"elpd_loo": "elpd", "elpd_difference_se": "SE of difference", "waic": "WAIC"}
    names = names if "elpd_loo" in rows else {"loglik": "Log-likelihood", "aic": "AIC", "bic": "BIC"}
    columns = {
        "Model": rows.model + rows.close.map({True: " *", False: ""}),
        "Parameters": written("n_params", 0),
    }
    columns |= {label: written(name) for name, label in names.items()} | {"Above best": written("delta")}
    columns |= {} if "elpd_loo" in rows else {"BIC rank": written("bic_rank", 0)}
    notes = rows.note.where(rows.converged, "failed").str.replace(r"(, )?dropped_rows", "", regex=True)
    return pd.DataFrame(columns | ({"Flags": notes} if notes.any() else {}))
