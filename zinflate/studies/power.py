"""`zinflate.power`: the power curve, and the sample size that reaches a given power."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri
lazy from matplotlib.figure import Figure

from zinflate.errors import InputError, check_arguments, suggestion
from zinflate.levels import Z_95
from zinflate.output.document import Block, Heading, Note, Plot, number
from zinflate.output.figures import GREY, panels
from zinflate.result import Result
from zinflate.runtime import float64
from zinflate.storage import stored
from zinflate.studies.designs import check_settings
from zinflate.studies.result import UNRECORDED, Study
from zinflate.studies.running import Runner
from zinflate.studies.scenarios import Scenario, scenarios
from zinflate.studies.store import written_by
from zinflate.studies.truths import Truths

MOST_PEOPLE = 200_000
_GUESS_PEOPLE, _GUESS_REPLICATES, _FEWEST_PEOPLE = 200, 20, 12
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

    def plot(self) -> Figure:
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
        answer: Block = Note(f"The sizes tried do not span a power of {self.target:.0%}. Give others as people.")
        if self.people is not None and self.limits is not None:
            answer = (
                f"{self.people:,} people in all give {self.target:.0%} power in a two-sided test at the 5% level "
                f"(Monte Carlo limits {self.limits[0]:,} to {self.limits[1]:,})."
            )
        true = [] if np.isnan(self._largest.truth) else [f"The true value is {number(self._largest.truth)}."]
        return [answer, *self._false_rejections(), *true, *self.study._provenance(), self.table]

    @property
    def _largest(self) -> pd.Series:
        """The study's row for the quantity at the largest size."""
        table = self.study.table
        return table[table.part + ": " + table.term == self.quantity].sort_values("people").iloc[-1]

    def _false_rejections(self) -> list[Block]:
        """Power means little for a test whose standard errors are too small."""
        largest = self._largest
        if not largest.empirical_se > largest.mean_se * (1.15 + 3 / math.sqrt(2 * self.study.replicates)):
            return []
        return [
            Note(
                f"The estimates vary {largest.empirical_se / largest.mean_se:.1f} times as much as their standard "
                "errors say, so this test also rejects far too often when there is no effect, and a valid one needs "
                "more people. Fit with errors jackknife, and with a random effect or a cluster for repeated rows."
            )
        ]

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
        found |= {"version": self.study.version, "dependence": self.study.dependence}
        return found | {"table": self.table.to_dict("records")}


@float64
def power(
    truth: Result | Mapping[str, Any],
    *,
    term: str | None = None,
    effect: str | None = None,
    target: float = 0.8,
    design: Mapping[str, Any] | None = None,
    candidates: Mapping[str, Mapping[str, Any]] | None = None,
    subject: str | None = None,
    dependence: str = "auto",
    replicates: int = 1000,
    **options: Any,
) -> Power:
    """Find how many people give power `target` for a coefficient, or for an effect on the expected outcome.

    Args:
        term: A coefficient as `part:term`, such as `"zero:treated"`.
        effect: A covariate, in place of `term`.
        design: As in `zinflate.study`, with no list but `people`. Without `people`, the sizes are chosen.
        candidates, subject, dependence: As in `zinflate.study`, with one candidate at most.
        options: `seed`, `checkpoint`, `executor` and `device`.
    """
    _check_question(term, effect, target)
    check_arguments(options, Runner)
    check_settings(design := {} if design is None else design)
    runner = Runner(replicates, **options)
    with runner.on_device():
        truths = Truths(truth, subject, dependence)

        def planned(sizes: Any) -> list[Scenario]:
            found = scenarios(truths, {**design, "people": sizes}, candidates, effect, runner.seed)
            _check_one_curve(found, term)
            return found

        if (sizes := design.get("people")) is None:
            sizes = _sizes_around_guess(planned([_GUESS_PEOPLE])[0], runner, term, target)
        found = runner.study(planned([sizes] if isinstance(sizes, Integral) else sizes))
    curve = _curve(found, term)
    line, people, limits = _solve(curve, replicates, target)
    quantity = f"{curve.part.iloc[0]}: {curve.term.iloc[0]}"
    table = curve[["people", "power", "power_mcse", "failed"]].sort_values("people", ignore_index=True)
    return Power(table, quantity, target, people, limits, line, found, people is not None)


def _check_question(term: object, effect: object, target: object) -> None:
    if (term is None) == (effect is None):
        raise InputError('power needs either term, such as "zero:treated", or effect, such as "treated".')
    if not isinstance(term, str | None):
        raise InputError(f'term must be one coefficient as text, such as "zero:treated", not a {type(term).__name__}.')
    if term is not None and ":" not in term:
        raise InputError(f'term needs its part, such as "mean:{term}" or "zero:{term}".')
    if not (isinstance(target, int | float) and 0.1 <= target <= 0.99):
        raise InputError(f"target must be a power from 0.1 to 0.99, not {target!r}.")


def _check_one_curve(planned: Sequence[Scenario], term: str | None) -> None:
    first = planned[0]
    if len({scenario.design.people for scenario in planned}) < len(planned) or len(first.candidates) > 1:
        raise InputError("power takes one truth, one candidate, each size once, and no list in design but people.")
    labels = first.source.truth.tested(next(iter(first.candidates.values())), first.effect)
    if labels is None:
        return
    names = [":".join(label) for label in labels]
    if term is not None and term not in names:
        hint = suggestion(term, names) or f" It tests: {', '.join(names[:20])}."
        raise InputError(f"The model has no test of '{term}'.{hint}")
    if len(contrasts := [name for part, name in labels if part == "effect"]) > 1:
        raise InputError(f"power takes one contrast, and the effect has several: {'; '.join(contrasts)}. Give a term.")


def _sizes_around_guess(scenario: Scenario, runner: Runner, term: str | None, target: float) -> list[int]:
    if runner.checkpoint and written_by(runner.checkpoint) == UNRECORDED:
        # Such a folder does not list its sizes, so the guess is made as it was made then.
        source = dataclasses.replace(scenario.source, dependence="model")
        models = {name: {**own, **source.truth.uncorrected} for name, own in scenario.candidates.items()}
        scenario = dataclasses.replace(scenario, source=source, candidates=models)
    quick = dataclasses.replace(runner, checkpoint=None, replicates=_GUESS_REPLICATES).study([scenario])
    guess = _curve(quick, term).iloc[0]
    # A candidate's term may have no counterpart in the truth, and still detect it.
    own = quick.estimates[(quick.estimates.part == guess.part) & (quick.estimates.term == guess.term)]
    size = own.estimate.mean() if np.isnan(guess.truth) else guess.truth
    needed = _GUESS_PEOPLE * ((Z_95 + ndtri(target)) * guess.mean_se / size) ** 2 if size else np.inf
    if not needed < MOST_PEOPLE:
        raise InputError(f"The true value is {size:.2g}, too small to detect with {MOST_PEOPLE:,} people.")
    least = max(_FEWEST_PEOPLE, 2 * (scenario.design.sites or 0))
    return sorted({math.ceil(max(needed, least) * share) for share in _SPAN})


def _curve(found: Study, term: str | None) -> pd.DataFrame:
    table = found.table
    labels = table.part + ":" + table.term
    curve = table[labels == term] if term else table[table.part == "effect"]
    if curve.power.isna().all():
        hint = (suggestion(term, labels) if curve.empty else "") or f" {found.models.usual_failure.max()}"
        raise InputError(f"No fit gave a test of '{term or 'the effect'}'.{hint}".strip())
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
