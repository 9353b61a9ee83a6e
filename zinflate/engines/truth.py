"""What a simulation study asks of an engine: a true model that makes data, and fits to that data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zinflate.errors import InputError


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


class Truth(ABC):
    """It must pickle, so that it can go to a worker.

    An engine's `truth.py` has `truth_of(fit, stated, template) -> Truth`. `fit` is one of its fits or None.
    `stated` holds `parameters` (by part and term, replacing the fit's) and, without a fit, the arguments of
    the engine's verb. `template` is None with a fit, and otherwise some rows of the study's design.

    Attributes:
        name: The model in a few words.
        pilot: A fit's own rows, from which designs are drawn; None for a stated model.
        subject: The column of `pilot` that names the subjects; None if each row is one.
        batch: How many replicates are worth fitting in one go.
    """

    name: str
    pilot: pd.DataFrame | None
    subject: str | None
    batch: int = 1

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
    def fit_all(
        self, candidate: Mapping[str, Any], replicates: Sequence[pd.DataFrame], effect: str | None
    ) -> list[Trial]:
        """Fit each replicate as a user would. `candidate` replaces arguments of the true model's verb.

        With `effect`, a covariate's name, the readings include its effect on the outcome, as part "effect".
        """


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
        return list(map(self.simulate, designs, streams))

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
