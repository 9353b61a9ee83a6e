"""`zinflate.power`: the power curve, and the sample size that reaches a given power."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from zinflate.errors import InputError, suggestion
from zinflate.levels import Z_95
from zinflate.output.document import Block, Heading, Note, Plot
from zinflate.output.figures import GREY, panels
from zinflate.result import Result
from zinflate.storage import stored
from zinflate.studies.api import study
from zinflate.studies.result import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PEOPLE = 200_000
_PILOT_PEOPLE, _PILOT_REPLICATES = 200, 20
_SPAN = (0.5, 0.75, 1.0, 1.3, 1.7)


@stored("study.power")
@dataclass(frozen=True, eq=False, repr=False)
class Power(Result):
    """`people` reaches the `target`, with 95% Monte Carlo limits; it is None if the sizes tried do not span it.

    `table` is the simulated curve, and `line` the intercept and slope of probit(power) on the root of people.
    """

    table: pd.DataFrame
    quantity: str
    target: float
    people: int | None
    limits: tuple[int, int] | None
    line: tuple[float, float]
    study: Study
    converged: bool

    def plot(self) -> "Figure":
        """The power curve."""
        table, sizes = self.table, np.linspace(self.table.people.min(), self.table.people.max(), 200)
        with panels() as (figure, (panel,)):
            panel.axhline(self.target, color=GREY)
            panel.plot(sizes, ndtr(self.line[0] + self.line[1] * np.sqrt(sizes)), color="black")
            panel.errorbar(table.people, table.power, Z_95 * table.power_mcse, fmt="o", color="black")
            panel.set(xlabel="People", ylabel=f"Power for {self.quantity}", ylim=(0, 1.02))
        return figure

    def _title(self) -> str:
        return f"Power for {self.quantity}"

    def _summary_blocks(self) -> list[Block]:
        if self.people is None or self.limits is None:
            return [
                Note(f"The sizes tried do not span a power of {self.target:.0%}. Give others as people."),
                self.table,
            ]
        answer = (
            f"{self.people:,} people in all give {self.target:.0%} power in a two-sided test at the 5% level "
            f"(Monte Carlo limits {self.limits[0]:,} to {self.limits[1]:,})."
        )
        return [answer, self.table]

    def _report_blocks(self) -> list[Block]:
        methods = (
            f"At each size we simulated and fitted {self.study.replicates:,} trials from seed {self.study.seed}, "
            "and counted "
            "those whose 95% interval excludes 0; a failed fit counts as no rejection. The sample size is read from "
            "a straight line through the probit of power against the square root of the size."
        )
        return [Heading("Methods"), methods, Plot(self.plot(), "Power, with 95% Monte Carlo intervals.")]

    def _as_dict(self) -> dict[str, Any]:
        found = {name: getattr(self, name) for name in ("converged", "quantity", "target", "people", "limits")}
        return found | {"table": self.table.to_dict("records")}


def power(
    truth: Result | Mapping[str, Any],
    *,
    term: str | None = None,
    effect: str | None = None,
    target: float = 0.8,
    design: Mapping[str, Any] | None = None,
    replicates: int = 1000,
    **options: Any,
) -> Power:
    """Find how many people give power `target` for a coefficient, or for an effect on the expected outcome.

    Args:
        term: A coefficient as `part:term`, such as `"zero:treated"`.
        effect: A covariate, in place of `term`.
        design: As in `zinflate.study`, with no list but `people`. Without `people`, the sizes are chosen.
        options: `seed`, `checkpoint`, `executor`, `device`, and `candidates` with one entry.
    """
    if (term is None) == (effect is None):
        raise InputError('power needs either term, such as "zero:treated", or effect, such as "treated".')
    if term is not None and ":" not in str(term):
        raise InputError(f'term needs its part, such as "mean:{term}" or "zero:{term}".')
    if not (isinstance(target, int | float) and 0.1 <= target <= 0.99):
        raise InputError(f"target must be a power from 0.1 to 0.99, not {target!r}.")
    design = dict(design or {})
    sizes = design.get("people")
    if sizes is None:
        quick: dict[str, Any] = options | {
            "checkpoint": None,
            "effect": effect,
            "replicates": _PILOT_REPLICATES,
        }
        pilot = _curve(study(truth, design=design | {"people": [_PILOT_PEOPLE]}, **quick), term).iloc[0]
        needed = _PILOT_PEOPLE * ((Z_95 + ndtri(target)) * pilot.mean_se / pilot.truth) ** 2 if pilot.truth else np.inf
        if not needed < MOST_PEOPLE:
            raise InputError(f"The true value is {pilot.truth:.2g}, too small to detect with {MOST_PEOPLE:,} people.")
        sizes = sorted({math.ceil(max(needed, 12) * share) for share in _SPAN})
    found = study(
        truth,
        design=design | {"people": np.atleast_1d(sizes).tolist()},
        effect=effect,
        replicates=replicates,
        **options,
    )
    curve = _curve(found, term)
    line, people, limits = _solve(curve, replicates, target)
    quantity = f"{curve.part.iloc[0]}: {curve.term.iloc[0]}"
    table = curve[["people", "power", "power_mcse", "failed"]].sort_values("people", ignore_index=True)
    return Power(table, quantity, target, people, limits, line, found, people is not None)


def _curve(found: Study, term: str | None) -> pd.DataFrame:
    table = found.table
    labels = table.part + ":" + table.term
    curve = table[labels == term] if term else table[table.part == "effect"]
    if curve.empty:
        failure = found.models.usual_failure.max()
        raise InputError(f"No fit estimated '{term or 'the effect'}'.{suggestion(term, labels)} {failure}".strip())
    if curve.people.duplicated().any():
        raise InputError("power takes one truth, one candidate, one contrast, and no list in design but people.")
    return curve


def _solve(
    curve: pd.DataFrame, replicates: int, target: float
) -> tuple[tuple[float, float], int | None, tuple[int, int] | None]:
    shares = (curve.power.fillna(0).to_numpy() * replicates + 0.5) / (replicates + 1)
    probits, x = ndtri(shares), np.column_stack([np.ones(len(curve)), np.sqrt(curve.people)])
    errors = np.sqrt(shares * (1 - shares) / replicates * 2 * np.pi) * np.exp(probits**2 / 2)
    solver = np.linalg.pinv(x / errors[:, None])
    intercept, slope = (solver @ (probits / errors)).tolist()
    if not (shares.min() <= target <= shares.max() and slope > 0):
        return (intercept, slope), None, None
    root = (ndtri(target) - intercept) / slope
    # The sizes share their random numbers, so their errors are added as if perfectly correlated.
    reach = Z_95 * np.abs(np.array([1, root]) @ solver).sum() / slope
    return (
        (intercept, slope),
        math.ceil(root**2),
        (math.floor(max(root - reach, 0) ** 2), math.ceil((root + reach) ** 2)),
    )
