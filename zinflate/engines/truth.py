"""What a simulation study asks of an engine: a true model that makes data, and fits to that data."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.errors import InputError

# A quantity's part and term.
Label = tuple[str, str]


class Reading(NamedTuple):
    """One quantity of one fit, with its 95% interval. What does not exist is NaN.

    `testable` says whether 0 is a value that the interval could exclude by chance.
    """

    part: str
    term: str
    truth: float
    estimate: float
    se: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    testable: bool = True


@dataclass(frozen=True)
class Trial:
    """One candidate's fit to one replicate. The lowest `criterion` is selected; `failure` says why it failed."""

    readings: list[Reading] = field(default_factory=list)
    criterion: float = np.nan
    failure: str = ""
    flagged: bool = False

    @property
    def estimates(self) -> dict[Label, tuple[float, float]]:
        return {(reading.part, reading.term): (reading.estimate, reading.se) for reading in self.readings}


@dataclass(frozen=True, eq=False)
class Pilot:
    """A fit's own rows, from which a study draws its trials. Columns are spelt as in `rows`.

    Attributes:
        groupings: The columns of each factor by which the model groups rows.
        subject, time: Those columns, where the engine's verb names them.
        cluster: The column that the fit was told names independent units.
        covariates: The columns whose values enter the model.
        identifiers: Each row's code in the columns that seem to name people and that the model does not use.
    """

    rows: pd.DataFrame
    groupings: tuple[tuple[str, ...], ...]
    subject: str | None = None
    time: str | None = None
    cluster: str | None = None
    covariates: frozenset[str] = frozenset()
    identifiers: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        def spelt(name: str) -> str:
            return str(columns.find(self.rows, name).name)

        object.__setattr__(self, "groupings", tuple(tuple(map(spelt, names)) for names in self.groupings))
        object.__setattr__(self, "covariates", frozenset(map(spelt, self.covariates)))
        for role in ("subject", "time", "cluster"):
            object.__setattr__(self, role, getattr(self, role) and spelt(getattr(self, role)))


def require_pilot(converged: bool, rows: pd.DataFrame | None) -> None:
    if not converged:
        raise InputError("A fit that did not converge cannot be the truth of a study.")
    if rows is None:
        raise InputError(
            "This fit was saved without its rows, and a study draws its people and their dependence from them. "
            "Save it with include_data, or state the model with its parameters."
        )


def undetermined(term: str, part: str) -> InputError:
    return InputError(
        f"This design cannot determine '{term}' in the {part} part of the true model: on its rows the term is "
        "constant or follows from the others. Change the design, as by more weeks, or the model."
    )


def is_flagged(flags: Collection[str]) -> bool:
    """Whether any flag is about the fit, and not only about the data."""
    return bool(set(flags) - {"dropped_rows", "extra_dependence"})


class Truth(ABC):
    """It must pickle, so that it can go to a worker.

    An engine's `truth.py` has `truth_of(fit, stated, template) -> Truth`. `fit` is one of its fits or None.
    `stated` holds `parameters` (by part and term, replacing the fit's) and, without a fit, the arguments of
    the engine's verb. `template` is None with a fit, and otherwise some rows of the study's design.

    Attributes:
        name: The model in a few words.
        pilot: None for a stated model.
        batch: How many replicates are worth fitting in one go.
        randomised: The columns that the design draws independently of all others.
        uncorrected: The arguments under which a candidate's intervals take its model at its word.
    """

    name: str
    pilot: Pilot | None
    batch: int = 1
    randomised: frozenset[str] = frozenset()
    uncorrected: ClassVar[Mapping[str, Any]] = {}

    @abstractmethod
    def identity(self) -> Any:
        """Plain data, fit for JSON, that differs for any other model or parameters."""

    @abstractmethod
    def simulate_all(
        self, designs: Sequence[pd.DataFrame], streams: Sequence[np.random.Generator]
    ) -> list[pd.DataFrame]:
        """The rows of each design with new outcomes. All of a design's randomness comes from its own stream."""

    @abstractmethod
    def check(self, candidate: Mapping[str, Any], effect: str | None) -> None:
        """Raise an `InputError` if `fit_all` could not work with these."""

    @abstractmethod
    def check_design(self, rows: pd.DataFrame) -> None:
        """Raise an `InputError` if no outcomes on these rows could determine the true model."""

    @abstractmethod
    def reads(self, candidate: Mapping[str, Any], column: str) -> bool:
        """Whether the candidate uses a column of the design."""

    def tested(self, candidate: Mapping[str, Any], effect: str | None) -> list[Label] | None:
        """The quantities that the candidate tests against 0, if that is known before it is fitted."""
        return None

    @abstractmethod
    def fit_all(
        self, candidate: Mapping[str, Any], replicates: Sequence[pd.DataFrame], effect: str | None
    ) -> list[Trial]:
        """Fit each replicate as a user would. `candidate` replaces arguments of the true model's verb.

        With `effect`, a covariate's name, the readings include its effect on the outcome, as part "effect".
        """


class AdjustableTruth(Truth):
    """A truth whose pilot's own outcomes can be adjusted to other parameters, keeping their dependence.

    Attributes:
        outcome: The outcome's column.
        values: The true value of each quantity.
        fitted: The pilot's estimates of them.
        coefficients: Those that say how the outcome's level moves, and not how much it varies.
        extra_dependence: Whether the pilot's data show more dependence than its model allows, beyond chance.
        error_ratio: The most by which a coefficient's jackknife error in the pilot exceeds the model's own.
    """

    outcome: str
    values: dict[Label, float]
    fitted: dict[Label, float]
    coefficients: list[Label]
    extra_dependence: bool = False
    error_ratio: float = 1.0

    def at(self, values: Mapping[Label, float]) -> Self:
        """The same model with these true values."""
        changed = copy.copy(self)
        changed.values = dict(values)
        return changed

    @abstractmethod
    def draws(self, rows: pd.DataFrame, count: int) -> np.ndarray:
        """Outcomes (count, rows), each with new random effects, from the same random numbers in every call."""

    @abstractmethod
    def estimates(self, rows: pd.DataFrame) -> dict[Label, tuple[float, float]]:
        """Each quantity's estimate by maximum likelihood, and its jackknife error; empty if the fit fails."""


class TruthOfSlowFits(Truth):
    """Each fit keeps the device busy alone, so replicates go one at a time."""

    @abstractmethod
    def simulate(self, design: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame: ...

    @abstractmethod
    def fit(self, candidate: Mapping[str, Any], data: pd.DataFrame) -> Any: ...

    @abstractmethod
    def trial(self, fit: Any, data: pd.DataFrame) -> Trial: ...

    def simulate_all(
        self, designs: Sequence[pd.DataFrame], streams: Sequence[np.random.Generator]
    ) -> list[pd.DataFrame]:
        return list(map(self.simulate, designs, streams, strict=True))

    def fit_all(
        self, candidate: Mapping[str, Any], replicates: Sequence[pd.DataFrame], effect: str | None
    ) -> list[Trial]:
        def attempt(data: pd.DataFrame) -> Trial:
            try:
                fit = self.fit(candidate, data)
            except InputError as error:
                return Trial(failure=str(error))
            return self.trial(fit, data)

        return list(map(attempt, replicates))
