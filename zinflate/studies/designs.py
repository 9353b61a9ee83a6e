"""Who is in a simulated trial, and for how long."""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.data.resampling import places_within, resampled_rows
from zinflate.errors import InputError, check_choice, check_whole

MOST_ROWS = 20_000_000
# The settings that a list turns into a grid, with the range of each.
_WHOLE = {
    "people": (2, MOST_ROWS),
    "weeks": (1, 10_000),
    "sites": (1, 10_000),
    "days": (1, 10**6),
    "change_week": (1, 10_000),
}
_SHARES = ("allocation", "dropout")
_LAWS = {"normal": ("normal", 2), "uniform": ("uniform", 2), "bernoulli": ("binomial", 1)}


@dataclass(frozen=True)
class Design:
    """For a stated model, rows have `id`, `week` (from 1), `treated`, `post`, `days`, `site` and `covariates`.

    For a fit, `people` are drawn from its subjects with replacement; by default each is kept once.

    Attributes:
        weeks: Rows a person. A fit's subjects keep their first `weeks` rows.
        allocation: The share of people who are treated.
        dropout: The share who leave before their last row, at a time that is equally likely to be any.
        change_week: The first week with `post` = 1; by default the first of the second half.
        treatment: With a fit, the two-valued column that `allocation` assigns afresh.
        covariates: A law for each further column, constant within a person: `normal(mean, sd)`,
            `uniform(low, high)` or `bernoulli(p)`.
    """

    people: int | None = None
    weeks: int | None = None
    allocation: float | None = None
    dropout: float = 0.0
    sites: int | None = None
    days: int | None = None
    change_week: int | None = None
    treatment: str | None = None
    covariates: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, (least, most) in _WHOLE.items():
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), least, most)
        for name in _SHARES:
            share = getattr(self, name)
            if share is not None and not (isinstance(share, int | float) and 0 <= share < 1):
                raise InputError(f"{name} must be a share from 0 to below 1, not {share!r}.")
        if (self.people or 1) * (self.weeks or 1) > MOST_ROWS:
            raise InputError(f"A replicate may have up to {MOST_ROWS:,} rows.")
        if not isinstance(self.covariates, Mapping):
            raise InputError('covariates must give a law for each name, such as age = "normal(40, 10)".')

    def rows(self, pilot: pd.DataFrame | None, subject: str | None, rng: np.random.Generator) -> pd.DataFrame:
        frame, person = self._stated(rng) if pilot is None else self._from_pilot(pilot, subject, rng)
        if not self.dropout:
            return frame
        sizes = np.bincount(person)
        stays = np.where(rng.random(len(sizes)) < self.dropout, 1 + rng.integers(np.maximum(sizes - 1, 1)), sizes)
        return frame[places_within(sizes) < stays[person]].reset_index(drop=True)

    def _treated(self, people: int, rng: np.random.Generator) -> np.ndarray:
        share = 0.5 if self.allocation is None else self.allocation
        return (rng.permutation(people) < round(share * people)).astype(int)

    def _stated(self, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
        if self.people is None or self.treatment:
            raise InputError("The design of a stated model needs people, and its treatment is the column treated.")
        weeks = self.weeks or 1
        person, week = np.divmod(np.arange(self.people * weeks), weeks)
        found = {"id": person + 1, "week": week + 1, "treated": self._treated(self.people, rng)[person]}
        found["post"] = (week + 1 >= (self.change_week or weeks // 2 + 1)).astype(int)
        found |= {"days": np.full(len(person), self.days or 7), "site": person % (self.sites or 1) + 1}
        found |= {name: _draw(name, law, self.people, rng)[person] for name, law in self.covariates.items()}
        return pd.DataFrame(found), person

    def _from_pilot(
        self, pilot: pd.DataFrame, subject: str | None, rng: np.random.Generator
    ) -> tuple[pd.DataFrame, np.ndarray]:
        if self.sites or self.days or self.change_week or self.covariates:
            raise InputError("sites, days, change_week and covariates are for a stated model; a fit brings its own.")
        if self.allocation is not None and not self.treatment:
            raise InputError("With a fit, allocation needs treatment: the column that it assigns.")
        units = np.arange(len(pilot)) if subject is None else pd.factorize(columns.find(pilot, subject))[0]
        if self.weeks and self.weeks > np.bincount(units).max():
            raise InputError(f"weeks is {self.weeks}, but no subject of the fit has that many rows. State a model.")
        rows = np.argsort(units, kind="stable")
        rows, person = resampled_rows(units, self.people, rng) if self.people else (rows, units[rows])
        kept = places_within(np.bincount(person)) < (self.weeks or np.inf)
        frame, person = pilot.iloc[rows[kept]].reset_index(drop=True), person[kept]
        if subject and self.people:
            frame[subject] = person + 1
        if self.treatment:
            arms = columns.labels(pilot, self.treatment).categories
            if len(arms) != 2:
                raise InputError(f"The treatment '{self.treatment}' has {len(arms)} values; it needs two.")
            frame[self.treatment] = arms[self._treated(person.max() + 1, rng)[person]]
        return frame, person


def _draw(name: str, law: str, count: int, rng: np.random.Generator) -> np.ndarray:
    written = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", str(law))
    try:
        method, arguments = _LAWS[written[1] if written else ""]
        numbers = [float(text) for text in written[2].split(",")] if written else []
        if len(numbers) != arguments or not np.isfinite(numbers).all():
            raise ValueError
        return getattr(rng, method)(*[1] * (arguments == 1), *numbers, size=count)
    except (KeyError, ValueError):
        raise InputError(
            f"Cannot read the law '{law}' of '{name}'. Write normal(mean, sd), uniform(low, high) or bernoulli(p)."
        ) from None


def grid(settings: Mapping[str, Any]) -> list[tuple[dict[str, Any], Design]]:
    """Each combination of the settings that are lists, with those settings' values."""
    if not isinstance(settings, Mapping):
        raise InputError('design must map settings to values, such as {"people": [50, 100], "weeks": 16}.')
    for name in settings:
        check_choice("A setting of design", name, [entry.name for entry in dataclasses.fields(Design)])
    varied = {
        name: list(value) for name, value in settings.items() if isinstance(value, list | tuple | range | np.ndarray)
    }
    if not all(varied.values()):
        raise InputError("A list in design is empty.")
    combinations = (dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values()))
    return [(own, Design(**{**settings, **own})) for own in combinations]
