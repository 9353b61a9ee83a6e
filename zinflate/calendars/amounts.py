"""What a calendar's cell says: use, no use, or nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from zinflate.data.columns import as_numbers, distinct, first_row
from zinflate.data.value_labels import LIKELY_CODES, as_quantity, codes_of
from zinflate.errors import InputError

NO_USE, USE, UNREPORTED, BLANK = range(4)

# REDCap's missing-data codes and CDISC's terms, which can mean nothing else.
UNREPORTED_WORDS = ["NI", "UNK", "NASK", "ASKU", "NAV", "MSK", "NAVU", "INV", "NA", "N/A", "U", "UNKNOWN"]
UNREPORTED_WORDS += ["NOT DONE", "MISSING", "REFUSED", "DK", "DON'T KNOW"]
_NOT_ASKED = ["NASK", "NOT DONE"]
_ANSWERS = dict.fromkeys(["N", "NO", "FALSE"], NO_USE) | dict.fromkeys(["Y", "YES", "TRUE"], USE)


class Answers(NamedTuple):
    states: np.ndarray  # int8: NO_USE, USE, UNREPORTED or BLANK
    amounts: np.ndarray  # NaN where no amount is known


@dataclass(frozen=True)
class Coding:
    """How the user's calendars write an unreported day, and the largest amount that is real."""

    missing: Sequence[str] = ()
    max_amount: float | None = None

    def answers(self, columns: list[pd.Series]) -> Answers:
        """The cells of one substance's `columns`, one column after another."""
        parts = [self._column(column) for column in columns]
        answers = Answers(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]
        self._refuse_codes(answers.amounts, columns)
        return answers

    def unknown(self, column: pd.Series) -> np.ndarray:
        """The cells whose word says that the amount is not known, unless the user made it an unreported day."""
        if column.dtype.kind in "biuf":
            return np.zeros(len(column), bool)
        words = set(UNREPORTED_WORDS).difference(_NOT_ASKED, (code.upper() for code in self.missing))
        codes, seen = distinct(column)
        return np.array([str(word).strip().upper() in words for word in seen] + [False])[codes]

    def _column(self, column: pd.Series) -> Answers:
        if isinstance(column.dtype, pd.CategoricalDtype) and (labels := codes_of(column.array)):
            # Yes and no may be coded 1 and 2.
            answered = column.isin([label for label in labels if label.upper() in _ANSWERS])
            column = as_quantity(column).astype(object).mask(answered, column.astype(object)).infer_objects()
        if column.dtype.kind in "iuf":
            return self._numbers(as_numbers(column))
        codes, seen = distinct(column)
        unreported = [*UNREPORTED_WORDS, *(code.upper() for code in self.missing)]
        meanings = _ANSWERS | dict.fromkeys(unreported, UNREPORTED) | {"": BLANK}
        states = np.array([meanings.get(str(word).strip().upper(), -1) for word in seen] + [BLANK], np.int8)
        numeric = states < 0
        amounts = np.where((states == NO_USE) & numeric.any(), 0.0, np.nan)
        try:
            states[numeric], amounts[numeric] = self._numbers(as_numbers(pd.Series(seen[numeric[:-1]])))
        except InputError:
            self._refuse_text(column, numeric[codes])
        return Answers(states[codes], amounts[codes])

    def _numbers(self, values: np.ndarray) -> Answers:
        states = (values > 0).astype(np.int8)
        states[np.isnan(values)] = BLANK
        for code in self._codes:
            states[values == code] = UNREPORTED
        return Answers(states, np.where(states == UNREPORTED, np.nan, values) if self._codes else values)

    @cached_property
    def _codes(self) -> list[float]:
        return pd.to_numeric(pd.Series(self.missing, dtype=object), errors="coerce").dropna().tolist()

    @staticmethod
    def _refuse_text(column: pd.Series, numeric: np.ndarray) -> None:
        try:
            as_numbers(column.where(numeric))
        except InputError as error:
            raise InputError(f"{error} If it marks an unreported day, add it to `missing`.") from None

    def _refuse_codes(self, amounts: np.ndarray, columns: list[pd.Series]) -> None:
        top = np.fmax.reduce(amounts)
        if np.fmin.reduce(amounts) < 0:
            wrong, remedy = amounts < 0, "an amount cannot be negative"
        elif self.max_amount is not None:
            wrong, remedy = (
                amounts > self.max_amount,
                f"otherwise it is above `max_amount` ({self.max_amount:g})",
            )
        elif top in LIKELY_CODES or (top == 9 and not ((amounts > 1) & (amounts < 9)).any()):
            wrong, remedy = (
                amounts == top,
                "if it is a real amount, give the largest real one as `max_amount`",
            )
        else:
            return
        if wrong.any():
            position, row = divmod(first_row(wrong) - 1, len(columns[0]))
            raise InputError(
                f"Column '{columns[position].name}' has {amounts[wrong][0]:g} in row {row + 1}. "
                f"If it marks an unreported day, add it to `missing`; {remedy}."
            )


def with_occurrence(doses: Answers, occurred: Answers, names: tuple[object, object]) -> Answers:
    """Join a column of amounts to a yes-or-no column of use, as CDISC's SUDOSE to SUOCCUR."""
    answered = occurred.states <= USE
    contrary = answered & (doses.states <= USE) & (doses.states != occurred.states)
    if contrary.any():
        raise InputError(f"Columns '{names[0]}' and '{names[1]}' disagree about use in row {first_row(contrary)}.")
    states = np.where(answered, occurred.states, np.minimum(doses.states, UNREPORTED))
    return Answers(states, doses.amounts)
