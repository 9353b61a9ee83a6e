"""The result of `zinflate.study`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from zinflate import __version__
from zinflate.errors import check_choice
from zinflate.levels import Z_95
from zinflate.output.document import ABSENT, Block, Heading, Note, Plot, number
from zinflate.output.figures import GREY, panels, point_style
from zinflate.result import Result
from zinflate.storage import stored

# Each measure that can be plotted, with its name and the value of a perfect method.
MEASURES = {
    "bias": ("Bias", 0.0),
    "rmse": ("RMSE", 0.0),
    "coverage": ("Coverage", 0.95),
    "power": ("Power", 0.05),
}
_MOST_PANELS, _MOST_TERMS = 12, 30
# The versions that did not record their number.
UNRECORDED = "0.3.0 or earlier"


@stored("study.result")
@dataclass(frozen=True, eq=False, repr=False)
class Study(Result):
    """Shares run from 0 to 1, and each figure's Monte Carlo error is in a column that ends in `_mcse`.

    Attributes:
        table: A row for each scenario, model and term.
        models: A row for each scenario and model: how often it was `selected`, `failed` or was `flagged`.
        estimates: Every replicate's estimates and intervals.
        scenarios: What sets each scenario apart.
        converged: Whether every model gave a fit in some replicate of every scenario.
        version: The version of zinflate that computed the results.
        dependence: `pilot` if any pilot's people kept their own outcomes, else `model`.
        sources: For each scenario, what was made of its pilot; empty for a stated model.
    """

    table: pd.DataFrame
    models: pd.DataFrame
    estimates: pd.DataFrame
    scenarios: tuple[str, ...]
    replicates: int
    seed: int
    device: str
    converged: bool
    version: str = UNRECORDED
    dependence: str = "model"
    sources: tuple[str, ...] = ()

    def plot(self, kind: str = "coverage") -> Figure:
        """`bias`, `rmse`, `coverage` or `power` by term, with 95% Monte Carlo intervals; a panel a scenario."""
        check_choice("kind", kind, MEASURES)
        label, ideal = MEASURES[kind]
        table = self.table.dropna(subset=kind).assign(name=lambda rows: rows.part + ": " + rows.term)
        names, models = list(table.name.unique()[:_MOST_TERMS]), list(self.table.model.unique())
        titles = self.scenarios[:_MOST_PANELS]
        height = 1.3 + len(names) * (0.14 + 0.06 * len(models))
        with panels(len(titles), height=height, sharex=True, sharey=True) as (figure, axes):
            for scenario, (panel, title) in enumerate(zip(axes, titles, strict=True)):
                panel.axvline(ideal, color=GREY)
                for index, model in enumerate(models):
                    own = table[(table.scenario == scenario) & (table.model == model)].set_index("name").reindex(names)
                    heights = np.arange(len(names)) + 0.7 * ((index + 0.5) / len(models) - 0.5)
                    style = point_style(index)
                    panel.errorbar(own[kind], heights, xerr=Z_95 * own[f"{kind}_mcse"], label=model, **style)
                panel.set_yticks(range(len(names)), names)
                panel.set(title=title, xlabel=label, ylim=(max(len(names), 1) - 0.5, -0.5))
            figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        return figure

    def _provenance(self) -> list[Block]:
        """What a reader must know of where the figures come from."""
        blocks: list[Block] = list(dict.fromkeys(filter(None, self.sources)))
        if self.version != __version__:
            stale = (
                f"These are stored results of zinflate {self.version}. Zinflate {__version__} has not computed them, "
                "and its own may differ. To get those, run the study with a new checkpoint folder."
            )
            blocks.insert(0, Note(stale))
        return blocks

    def _title(self) -> str:
        return f"Simulation study of {self.replicates:,} replicates{'' if self.converged else ': NOT CONVERGED'}"

    def _summary_blocks(self) -> list[Block]:
        blocks: list[Block] = [] if self.converged else [Note("Some model failed in every replicate of a scenario.")]
        blocks += self._provenance()
        blocks.append("Monte Carlo errors are in brackets. Where the truth is 0, power is the type I error.")
        for scenario, title in enumerate(self.scenarios):
            models, terms = (
                self.models[self.models.scenario == scenario],
                self.table[self.table.scenario == scenario],
            )
            blocks += [
                Heading(title or "Results"),
                _with_errors(models, ["model"], ["selected", "failed", "flagged"]),
            ]
            blocks += [
                Note(f"{row.model} failed in {row.failed:.1%}, most often thus: {row.usual_failure}")
                for row in models.itertuples()
                if row.failed
            ]
            keys = ["model"] * (len(models) > 1) + ["part", "term", "truth"]
            blocks.append(_with_errors(terms, keys, [*MEASURES, "failed"]))
        return blocks

    def _report_blocks(self) -> list[Block]:
        methods = (
            f"We simulated {self.replicates:,} data sets for each scenario from seed {self.seed}, "
            "and fitted each candidate "
            "to each. Bias, RMSE and the coverage of 95% intervals are over the fits that gave an estimate. Power is "
            "the share of all replicates whose interval excludes 0, so a failed fit counts against it. The model "
            "selected in a replicate is the one with the best information criterion."
        )
        plots = [
            Plot(self.plot(kind), f"{label}, with 95% Monte Carlo intervals.") for kind, (label, _) in MEASURES.items()
        ]
        return [Heading("Methods"), methods, *plots]

    def _main_table(self) -> pd.DataFrame:
        return self.table

    def _as_dict(self) -> dict[str, Any]:
        tables = {"table": self.table.to_dict("records"), "models": self.models.to_dict("records")}
        return {
            "converged": self.converged,
            "replicates": self.replicates,
            "seed": self.seed,
            "device": self.device,
            "version": self.version,
            "dependence": self.dependence,
            **tables,
        }


def _with_errors(table: pd.DataFrame, keys: list[str], measures: list[str]) -> pd.DataFrame:
    def written(value: float, error: float) -> str:
        return ABSENT if np.isnan(value) else f"{number(value)} ({number(error)})" if value else "0"

    return table[keys].assign(
        **{name: list(map(written, table[name], table[f"{name}_mcse"], strict=True)) for name in measures}
    )
