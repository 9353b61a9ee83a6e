"""A pilot's people: whose rows are whose, and how copies of them make a trial."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.data.identifiers import names_people, names_places
from zinflate.data.resampling import places_within
from zinflate.engines.truth import Pilot
from zinflate.errors import InputError, suggestion

EACH_ROW = "row"
_TIMES = ("week", "visit", "session", "wave", "period", "month", "day", "time", "year", "post")
_TRAITS = ("treated", "treatment", "trt", "arm", "sex", "gender", "male", "female")
_Grouping = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class People:
    """A pilot's rows, person by person and in order of time.

    Attributes:
        sizes: Each person's number of rows.
        name: The columns that name them; empty if each row is one.
        doubt: Why they may not be people after all; empty if they surely are.
        own: The columns of groups that lie within one person, so that each copy of a person needs new labels.
        modelled: Whether the model has effects for the people, and for any clusters that the fit names.
        site: Each person's site, if the analysis compares whole sites, and `site_columns` those of such groups.
        versions: If above 0, the outcomes in `rows` are ready for use, and `rows` holds all people this many
            times over, for each arm that the design assigns in turn.
    """

    rows: pd.DataFrame
    sizes: np.ndarray
    name: str
    doubt: str
    own: tuple[str, ...]
    modelled: bool
    site: np.ndarray | None = None
    site_columns: tuple[str, ...] = ()
    versions: int = 0

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def _codes(self) -> dict[str, np.ndarray]:
        return {name: columns.labels(self.rows, name).codes.astype(np.intp) for name in self.own + self.site_columns}

    def first_rows(self, most: int | None) -> People:
        if most is None or most == self.sizes.max():
            return self
        if most > self.sizes.max():
            raise InputError(f"weeks is {most}, but no subject of the fit has that many rows. State a model.")
        rows = self.rows[places_within(self.sizes) < most].reset_index(drop=True)
        return dataclasses.replace(self, rows=rows, sizes=np.minimum(self.sizes, most))

    def only(self, chosen: np.ndarray) -> People:
        site = None if self.site is None else pd.factorize(self.site[chosen])[0]
        return dataclasses.replace(self, rows=self.copies(chosen), sizes=self.sizes[chosen], site=site)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
        """People with replacement. Where they keep their outcomes and sites are compared, sites are drawn
        first, and the second array says which draw each person came from."""
        if self.site is None or not self.versions:
            return rng.integers(len(self), size=count), None
        members = np.split(np.argsort(self.site, kind="stable"), np.bincount(self.site).cumsum()[:-1])
        drawn = [members[site] for site in rng.integers(len(members), size=len(members))]
        sizes = np.array(list(map(len, drawn)))
        counts = np.diff(np.round(count * sizes.cumsum() / sizes.sum()).astype(int), prepend=0)
        # A site's mean already holds its people's noise, which drawing them with replacement would add again.
        chosen = [np.resize(rng.permutation(own), size) for own, size in zip(drawn, counts, strict=True)]
        return np.concatenate(chosen), np.repeat(np.arange(len(drawn)), counts)

    def copies(self, chosen: np.ndarray, version: np.ndarray | int = 0, site: np.ndarray | None = None) -> pd.DataFrame:
        """The rows of the `chosen`, each as a new person in the given `version` and new `site`."""
        sizes = self.sizes[chosen]
        copy = np.repeat(np.arange(len(chosen)), sizes)
        rows = (self.starts[chosen] + version * self.sizes.sum())[copy] + places_within(sizes)
        frame = self.rows.take(rows).reset_index(drop=True)
        owners = dict.fromkeys(self.own, copy) | ({} if site is None else dict.fromkeys(self.site_columns, site[copy]))
        for name, owner in owners.items():
            codes = self._codes[name][rows]
            frame[name] = pd.factorize(owner * (codes.max() + 1) + codes)[0] + 1
        return frame

    def assigned(self, rows: pd.DataFrame, treatment: str, arm: np.ndarray) -> pd.DataFrame:
        """`rows` with the first or the second of the pilot's values of `treatment`, as `arm` says."""
        column, examples = columns.find(self.rows, treatment), columns.labels(self.rows, treatment).codes
        values = column.array.take([(examples == code).argmax() for code in (0, 1)])
        return rows.assign(**{str(column.name): values.take(arm)})


def people_of(pilot: Pilot, subject: str | None) -> People:
    every = [*pilot.groupings, *([(pilot.cluster,)] if pilot.cluster else [])]
    groups = {names: _codes(pilot.rows, names) for names in every}
    groups = dict(sorted(groups.items(), key=lambda entry: entry[1].max()))
    name, person, doubt = _inferred(pilot, groups) if subject is None else _named(pilot, groups, subject)
    person = pd.factorize(person)[0]
    order = np.lexsort((_times(pilot), person))
    within = [names for names, codes in groups.items() if _lies_in(codes, person)]
    shared = pilot.covariates.union(*(names for names in groups if names not in within))
    own: list[str] = []
    for names in within:
        if not set(own) & set(names):
            own.append(max(names, key=lambda column: (column not in shared, names_people(column))))
    rows = pilot.rows.assign(**{name: codes + 1 for name, codes in pilot.identifiers.items()})
    own += [column for column in name.split(":")[-1:] if column in rows and column not in own and not within]
    if fixed := pilot.covariates.intersection(own):
        doubt = doubt or f"'{min(fixed)}' names people and is a covariate too, so the model has no place for new ones."
    effects = [groups[names] for names in pilot.groupings] + [np.arange(len(rows))]
    levels = [person, *([groups[pilot.cluster,]] if pilot.cluster else [])]
    modelled = all(any(_lies_in(a, b) and _lies_in(b, a) for b in effects) for a in levels)
    people = People(rows.take(order).reset_index(drop=True), np.bincount(person), name, doubt, tuple(own), modelled)
    above = {names: codes for names, codes in groups.items() if names not in within and _lies_in(person, codes)}
    for names, codes in above.items():
        if not pilot.covariates & set(names) and (names == (pilot.cluster,) or _constant_in(pilot, codes)):
            inside = {column for other in above if _lies_in(above[other], codes) for column in other}
            site_columns = tuple(sorted(inside - pilot.covariates - set(own)))
            return dataclasses.replace(people, site=codes[order][people.starts], site_columns=site_columns)
    return people


def _codes(rows: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    return _combined(*(columns.labels(rows, name).codes for name in names))


def _combined(*codes: np.ndarray) -> np.ndarray:
    found = np.zeros(len(codes[0]), np.intp)
    for own in codes:
        found = pd.factorize(found * (int(own.max()) + 2) + own)[0]
    return found


def _lies_in(inner: np.ndarray, outer: np.ndarray) -> bool:
    return bool(_combined(inner, outer).max() == inner.max())


def _repeats(codes: np.ndarray) -> bool:
    return bool(np.bincount(codes[codes >= 0]).max(initial=0) > 1)


def _constant_in(pilot: Pilot, groups: np.ndarray) -> list[str]:
    """The covariates that vary between the groups only."""
    codes = {name: pd.factorize(columns.find(pilot.rows, name))[0] for name in sorted(pilot.covariates)}
    return [name for name, own in codes.items() if own.any() and _lies_in(groups, own)]


def _times(pilot: Pilot) -> np.ndarray:
    """What orders a person's rows. Where the model names no time, they stay in the order of the data."""
    numeric = {columns.plain(name): name for name in pilot.rows.select_dtypes(["number", "bool"])}
    name = pilot.time or next((numeric[word] for word in _TIMES if word in numeric), None)
    return np.zeros(len(pilot.rows)) if name is None else columns.numbers(pilot.rows, name)


def _named(pilot: Pilot, groups: dict[_Grouping, np.ndarray], subject: str) -> tuple[str, np.ndarray, str]:
    known = {columns.plain(name): name for name in [*pilot.identifiers, *pilot.rows.columns]}
    name = known.get(columns.plain(subject))
    if pilot.subject and name != pilot.subject:
        raise InputError(f"subject is '{subject}', but this fit's subjects are named by '{pilot.subject}'.")
    if name is None and subject == EACH_ROW:
        return "", np.arange(len(pilot.rows)), ""
    if name is None:
        raise InputError(
            f"The pilot has no column '{subject}'.{suggestion(subject, known.values())} A fit keeps its model's "
            f"columns and those with names like id, subject or person. If each row is a person, give "
            f'subject="{EACH_ROW}"; if not, call the column id and fit again.'
        )
    for names, codes in groups.items():
        # People may be numbered afresh in each site, as (1 | site/id) says.
        if name in names and not set(map(columns.plain, names)) & set(_TIMES):
            return ":".join(names), codes, ""
    codes = pilot.identifiers[name] if name in pilot.identifiers else columns.labels(pilot.rows, name).codes
    if (codes < 0).any():
        raise InputError(f"The subject '{name}' is empty in {(codes < 0).sum():,} of the pilot's rows.")
    codes = _combined(codes)
    for names, places in groups.items():
        if any(map(names_places, names)) and _combined(codes, places).max() + 1 > 1.5 * (codes.max() + 1):
            return ":".join((*names, name)), _combined(codes, places), ""
    return name, codes, ""


def _inferred(pilot: Pilot, groups: dict[_Grouping, np.ndarray]) -> tuple[str, np.ndarray, str]:
    """`groups` run from the coarsest. In doubt, the units are the model's finest groups or else its rows."""
    if pilot.subject:
        return pilot.subject, groups[pilot.subject,], ""
    rows = np.arange(len(pilot.rows))
    for names, codes in groups.items():
        if any(map(names_people, names)) and not set(map(columns.plain, names)) & set(_TIMES):
            return ":".join(names), codes, ""
    unclear = [
        names
        for names, codes in groups.items()
        if not all(names_places(name) or columns.plain(name) in _TIMES for name in names) and codes.max() < rows[-1]
    ]
    named = {name: _codes(pilot.rows, [name]) for name in sorted(pilot.covariates) if names_people(name)}
    repeated = [name for name, codes in (named | dict(pilot.identifiers)).items() if _repeats(codes)]
    if len(unclear) == 1 and _look_like_people(pilot, groups[unclear[0]]):
        return ":".join(unclear[0]), groups[unclear[0]], ""
    one_each = bool(pilot.identifiers) or all(codes.max() == rows[-1] for codes in list(groups.values())[-1:])
    if one_each and not unclear and not repeated:
        return "", rows, ""
    finest = list(groups)[-1] if groups else ()
    cause = (
        f"its groups by '{':'.join(finest)}' may not be people" if finest else f"'{repeated[0]}' repeats in its rows"
    )
    example = next(iter(repeated), finest[-1] if finest in unclear else "id")
    doubt = (
        f"The pilot's formula does not say who its people are: {cause}. Name their column, as in "
        f'subject="{example}", or give subject="{EACH_ROW}" if each row is a person.'
    )
    return ":".join(finest), groups[finest] if finest else rows, doubt


def _look_like_people(pilot: Pilot, groups: np.ndarray) -> bool:
    """Many small groups, each with one arm, one sex and one value of any identifier."""
    sizes = np.bincount(groups)
    traits = [_codes(pilot.rows, [name]) for name in pilot.covariates if columns.plain(name) in _TRAITS]
    alike = all(_lies_in(groups, codes) for codes in [*traits, *pilot.identifiers.values()])
    return alike and len(sizes) >= max(10, np.median(sizes))
