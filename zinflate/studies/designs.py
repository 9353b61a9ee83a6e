"""Who is in a simulated trial, and for how long."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.data.resampling import places_within
from zinflate.errors import InputError, check_choice, check_whole
from zinflate.studies.people import People

MOST_ROWS = 20_000_000
MOST_DESIGNS = 10_000
_EXAMPLE_PEOPLE = 500
# The settings that a list turns into a grid, with the range of each.
_WHOLE = {
    "people": (2, MOST_ROWS),
    "weeks": (1, 10_000),
    "sites": (1, 10_000),
    "days": (1, 10**6),
    "change_week": (1, 10_000),
}
_SHARES = ("allocation", "dropout")
# The column that each setting of a stated model makes.
_MAKES = {"allocation": "treated", "sites": "site", "days": "days", "change_week": "post"}
_LAWS = {"normal": ("normal", 2), "uniform": ("uniform", 2), "bernoulli": ("binomial", 1)}


@dataclass(frozen=True)
class Design:
    """For a stated model, rows have `id`, `week` (from 1), `treated`, `post`, `days`, `site` and `covariates`.

    For a fit, `people` are drawn from its subjects with replacement; by default each is kept once.

    Attributes:
        weeks: Rows a person. A fit's subjects keep their first `weeks` rows.
        allocation: The share of people who are treated.
        dropout: The share who leave before their last row, at a time that is equally likely to be any.
            Someone who has only one row loses it.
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
        if not isinstance(self.treatment, str | None):
            raise InputError(f"treatment must be the name of a column, not a {type(self.treatment).__name__}.")
        if not (isinstance(self.covariates, Mapping) and all(isinstance(name, str) for name in self.covariates)):
            raise InputError('covariates must give a law for each name, such as age = "normal(40, 10)".')

    def check(self, pilot: People | None) -> None:
        """Refuse what cannot be done with this pilot, or without one."""
        if pilot is None:
            self._check_stated()
        else:
            self._check_with(pilot)
        count = self.people or len(pilot or ())
        if self.allocation is not None and not 0 < round(self.allocation * count) < count:
            raise InputError(f"An allocation of {self.allocation:g} leaves one arm of {count:,} people empty.")

    def check_used(self, is_read: Callable[[str], bool]) -> None:
        """Refuse a stated model's setting whose column no model reads."""
        for setting, column in _MAKES.items():
            if getattr(self, setting) is not None and not is_read(column):
                raise InputError(
                    f"The design's {setting} makes the column '{column}', which no model of the study uses. "
                    "Put the column in the model, or leave the setting out."
                )

    def _check_stated(self) -> None:
        if self.people is None or self.treatment:
            raise InputError("The design of a stated model needs people, and its treatment is the column treated.")
        for name, law in self.covariates.items():
            _draw(name, law, 1, np.random.default_rng(0))
        if self.change_week and not 1 < self.change_week <= (self.weeks or 1):
            raise InputError(
                f"change_week is {self.change_week}, but the weeks run from 1 to {self.weeks or 1}. It needs a week "
                "before it, and must be one of them."
            )
        if (self.sites or 1) > self.people:
            raise InputError(f"There are {self.sites:,} sites for {self.people:,} people.")
        taken = {"id", "week", *(column for setting, column in _MAKES.items() if getattr(self, setting) is not None)}
        if twice := taken.intersection(self.covariates):
            raise InputError(f"The design already makes the column '{min(twice)}'. Give the covariate another name.")

    def _check_with(self, pilot: People) -> None:
        if self.sites or self.days or self.change_week or self.covariates:
            raise InputError("sites, days, change_week and covariates are for a stated model; a fit brings its own.")
        if self.allocation is not None and not self.treatment:
            raise InputError("With a fit, allocation needs treatment: the column that it assigns.")
        if pilot.doubt and (self.people or self.weeks or self.dropout or self.treatment):
            raise InputError(pilot.doubt)
        if self.treatment and len(arms := columns.labels(pilot.rows, self.treatment).categories) != 2:
            raise InputError(f"The treatment '{self.treatment}' has {len(arms)} values; it needs two.")
        if (size := (self.people or 0) * pilot.first_rows(self.weeks).sizes.mean()) > MOST_ROWS:
            raise InputError(f"{self.people:,} people have about {size:,.0f} rows; a replicate may have {MOST_ROWS:,}.")

    def example(self, pilot: People | None) -> pd.DataFrame:
        """Rows on which no term is constant by mere chance: the whole pilot, or a trial that is not small."""
        people = None if pilot else max(self.people or 0, min(_EXAMPLE_PEOPLE, MOST_ROWS // (self.weeks or 1)))
        allocation = 0.5 if self.treatment else self.allocation
        whole = dataclasses.replace(self, people=people, allocation=allocation, dropout=0.0)
        return whole.rows(pilot, np.random.default_rng(0))

    def rows(self, pilot: People | None, rng: np.random.Generator) -> pd.DataFrame:
        """One trial. A pilot must already be cut to the design's weeks."""
        frame, person = self._stated(rng) if pilot is None else self._from_pilot(pilot, rng)
        if not self.dropout:
            return frame
        sizes = np.bincount(person)
        leaves, last = rng.random(len(sizes)) < self.dropout, rng.integers(np.maximum(sizes - 1, 1))
        stays = np.where(leaves, last + (sizes > 1), sizes)
        # A trial that loses everybody is a failed replicate, and needs a row to fail on.
        stays[0] += not stays.any()
        return frame[places_within(sizes) < stays[person]].reset_index(drop=True)

    def _treated(self, people: int, rng: np.random.Generator) -> np.ndarray:
        share = 0.5 if self.allocation is None else self.allocation
        return (rng.permutation(people) < round(share * people)).astype(int)

    def _stated(self, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
        assert self.people is not None
        weeks = self.weeks or 1
        person, week = np.divmod(np.arange(self.people * weeks), weeks)
        found = {"id": person + 1, "week": week + 1, "treated": self._treated(self.people, rng)[person]}
        found["post"] = (week + 1 >= (self.change_week or weeks // 2 + 1)).astype(int)
        found |= {"days": np.full(len(person), self.days or 7), "site": person % (self.sites or 1) + 1}
        found |= {name: _draw(name, law, self.people, rng)[person] for name, law in self.covariates.items()}
        return pd.DataFrame(found), person

    def _from_pilot(self, pilot: People, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
        repeats, count = pilot.versions, self.people
        chosen, site = pilot.draw(count, rng) if count else (np.arange(len(pilot)), None)
        person = np.repeat(np.arange(len(chosen)), pilot.sizes[chosen])
        if not (count or self.treatment):
            return pilot.rows, person
        arm = self._treated(len(chosen), rng) if self.treatment else np.zeros(len(chosen), int)
        if repeats:
            return pilot.copies(chosen, arm * repeats + rng.integers(repeats, size=len(chosen)), site), person
        frame = pilot.copies(chosen)
        return pilot.assigned(frame, self.treatment, arm[person]) if self.treatment else frame, person


def _draw(name: str, law: str, count: int, rng: np.random.Generator) -> np.ndarray:
    written = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", str(law))
    try:
        method, arguments = _LAWS[written[1] if written else ""]
        numbers = [float(text) for text in written[2].split(",")] if written else []
        if len(numbers) != arguments or not np.isfinite(numbers).all():
            raise ValueError
        return getattr(rng, method)(*[1] * (arguments == 1), *numbers, size=count)
    except KeyError, ValueError:
        raise InputError(
            f"Cannot read the law '{law}' of '{name}'. Write normal(mean, sd), uniform(low, high) or bernoulli(p)."
        ) from None


def check_settings(settings: object) -> None:
    if not isinstance(settings, Mapping):
        raise InputError(
            'design must map settings to values, such as {"people": [50, 100], "weeks": 16}; it is a '
            f"{type(settings).__name__}."
        )
    for name in settings:
        check_choice("A setting of design", name, [entry.name for entry in dataclasses.fields(Design)])


def grid(settings: Mapping[str, Any]) -> list[tuple[dict[str, Any], Design]]:
    """Each combination of the settings that are lists, with those settings' values."""
    check_settings(settings)
    plain = {
        name: v.tolist() if isinstance(v, np.ndarray | np.generic | pd.Series) else v for name, v in settings.items()
    }
    varied = {name: value for name, value in plain.items() if isinstance(value, list | tuple | range)}
    if not all(varied.values()):
        raise InputError("A list in design is empty.")
    if (count := math.prod(map(len, varied.values()))) > MOST_DESIGNS:
        raise InputError(f"The lists in design make {count:,} designs, past the limit of {MOST_DESIGNS:,}.")
    combinations: Iterator[dict[str, Any]] = (
        dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values())
    )
    return [(own, Design(**plain | own)) for own in combinations]
