"""The people of a calendar, and what is known of each."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from zinflate.calendars import names
from zinflate.data.columns import distinct, find, first_row, labels, plain, positions
from zinflate.errors import InputError

log = logging.getLogger(__package__)


@dataclass(frozen=True)
class Sheet:
    frame: pd.DataFrame
    subject: str
    person: np.ndarray  # each row's position in the roster; -1 if it has none


@dataclass(frozen=True)
class Roster:
    ids: pd.Index
    calendar: Sheet
    subjects: Sheet | None

    @property
    def sheets(self) -> list[Sheet]:
        return [self.subjects, self.calendar] if self.subjects else [self.calendar]

    def has(self, name: str) -> bool:
        return any(plain(name) in map(plain, sheet.frame.columns) for sheet in self.sheets)

    def locate(self, name: str) -> tuple[Sheet, pd.Series]:
        """The column of that name in the table of subjects, or else in the calendar."""
        for sheet in self.sheets:
            if plain(name) in map(plain, sheet.frame.columns):
                return sheet, find(sheet.frame, name)
        every = [column for sheet in self.sheets for column in sheet.frame.columns]
        return self.calendar, find(pd.DataFrame(columns=every), name)

    def per_person(self, sheet: Sheet, column: pd.Series) -> pd.Series:
        """Each person's one value, which needs to stand on only one of their rows."""
        codes, _ = distinct(column.mask(column.isin([""])))
        rows = np.flatnonzero((codes >= 0) & (sheet.person >= 0))
        chosen = np.full(len(self.ids), -1)
        chosen[sheet.person[rows]] = rows
        other = chosen[sheet.person[rows]]
        differing = codes[rows] != codes[other]
        if differing.any():
            pair = sorted([rows[differing][0], other[differing][0]])
            raise InputError(
                f"Column '{column.name}' must have one value for each subject, but differs between rows "
                f"{pair[0] + 1} and {pair[1] + 1}, both of subject '{self.ids[sheet.person[pair[0]]]}'."
            )
        return pd.Series(column.array.take(chosen, allow_fill=True), name=column.name)

    def covariates(self, wanted: list[str] | None, taken: set[object]) -> list[pd.Series]:
        """The named columns, or else all of the subjects' that have no other job and one value a person."""
        if wanted is not None or self.subjects is None:
            return [self.per_person(*self.locate(name)) for name in wanted or []]
        carried = []
        for name, column in self.subjects.frame.items():
            if name not in taken and name != self.subjects.subject:
                try:
                    carried.append(self.per_person(self.subjects, column))
                except InputError as error:
                    log.warning("%s It is left out.", error)
        return carried


def build_roster(calendar: pd.DataFrame, subjects: pd.DataFrame | None, subject: str | None) -> Roster:
    name = _subject_column(calendar, subject)
    own = labels(calendar, name)
    if subjects is None:
        return Roster(own.categories, Sheet(calendar, name, own.codes), None)
    shared = plain(name) in map(plain, subjects.columns)
    listed_name = _subject_column(subjects, name if shared else None)
    listed = labels(subjects, listed_name)
    if listed.isna().any():
        raise InputError(f"Column '{listed_name}' of `subjects` is empty in row {first_row(listed.isna())}.")
    places = positions(own.categories, listed.categories)
    if (places < 0).all():
        raise InputError(
            f"No subject of the calendar ({names.listed(own.categories, 3)}) "
            f"is in `subjects` ({names.listed(listed.categories, 3)})."
        )
    if (places < 0).any():
        strangers = own.categories[places < 0]
        log.warning("Left out %s subject(s) not in `subjects`: %s.", len(strangers), names.listed(strangers, 5))
    person = np.append(places, -1).astype(np.int32)[own.codes]
    return Roster(listed.categories, Sheet(calendar, name, person), Sheet(subjects, listed_name, listed.codes))


def _subject_column(frame: pd.DataFrame, given: str | None) -> str:
    return names.required(frame, "subject", names.choose(frame, "subject", given, names.usual(frame, "subject")))
