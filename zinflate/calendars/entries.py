"""Every layout of a calendar as the same thing: for each substance, what each row says about which day."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from zinflate.calendars import names
from zinflate.calendars.amounts import BLANK, NO_USE, UNREPORTED, USE, Answers, Coding, with_occurrence
from zinflate.data.columns import distinct, find, first_row
from zinflate.errors import InputError

log = logging.getLogger(__package__)

UNNAMED = ""  # the substance of a calendar that has only one and does not name it
_NOTHING_USED = ["", "none", "no_use", "abstinent"]


class Entries(NamedTuple):
    rows: np.ndarray
    states: np.ndarray  # NO_USE, USE, UNREPORTED, or BLANK for a substance named without an amount
    amounts: np.ndarray | None = None
    numbers: np.ndarray | None = None  # in a wide layout, the number of each entry's column

    def take(self, which: np.ndarray) -> Entries:
        return Entries._make(part if part is None else part[which] for part in self)

    def joined(self, other: Entries | None) -> Entries:
        if other is None or not len(other.rows):
            return self
        pairs = zip(self, other, strict=True)
        return Entries._make(None if a is None or b is None else np.concatenate([a, b]) for a, b in pairs)


@dataclass(frozen=True)
class Contents:
    entries: dict[str, Entries]
    columns: list[str]  # those that the entries came from
    numbers: list[int] = field(default_factory=list)  # of a wide layout's columns
    idle: Entries | None = None  # those that say "nothing used", if a column names the substances
    amount_columns: dict[str, str] = field(default_factory=dict)  # of the substances whose amounts alone show use


def read_contents(
    frame: pd.DataFrame,
    amount: list[str] | None,
    used: str | None,
    substance: str | None,
    coding: Coding,
    taken: Collection[object],
) -> Contents:
    substance = names.choose(frame, "substance", substance, names.usual(frame, "substance", taken))
    if amount is None:
        amount = _usual_amount(frame, taken)
    if len(amount) > 1 and substance is not None:
        raise InputError(f"Give one `amount`, since column '{substance}' already names the substances.")
    wide = any("*" in name for name in amount)
    if used is not None and (wide or len(amount) > 1):
        raise InputError("`used` goes with one column of amounts. Yes-or-no columns can be given as `amount`.")
    if wide:
        contents = _wide(frame, amount, coding)
    elif len(amount) > 1:
        columns = [find(frame, name) for name in amount]
        entries = [_entries(coding.answers([column]), len(frame)) for column in columns]
        contents = Contents(_named(amount, entries), [column.name for column in columns])
    else:
        used = names.choose(frame, "used", used, names.usual(frame, "used", [*taken, *amount]))
        contents = _long(frame, [*amount, *filter(None, [used])], coding, bool(amount), substance)
    contents = contents if substance is None else _by_substance(frame, contents, substance)
    if wide or used is not None or not amount:
        return contents
    each = amount if amount[1:] else amount * len(contents.entries)
    return replace(contents, amount_columns=dict(zip(contents.entries, each, strict=True)))


def as_uses(frame: pd.DataFrame, contents: Contents, coding: Coding, timed: np.ndarray) -> Contents:
    """In a list of uses, a row whose amount is empty or "unknown" is still a use. `timed` rows have a day."""
    entries = dict(contents.entries)
    for name, column in contents.amount_columns.items():
        part = entries[name]
        if 10 * np.count_nonzero(part.states == NO_USE) > len(part.rows):
            # This substance has rows on days without use too, so a row alone says nothing.
            continue
        unknown = (coding.unknown(find(frame, column))[part.rows] | (part.states == BLANK)) & timed[part.rows]
        part = part._replace(states=np.where(unknown, np.int8(USE), part.states))
        unlisted = timed & (name == UNNAMED)
        unlisted[part.rows] = False
        empty = np.flatnonzero(unlisted)
        entries[name] = part.joined(Entries(empty, np.full(len(empty), USE, np.int8), np.full(len(empty), np.nan)))
        if count := np.count_nonzero(unknown) + len(empty):
            log.warning(
                "Counted %s row(s) without a known amount%s as use. If such a row is an unreported day, give its "
                "word or code as `missing`.", f"{count:,}", name and f" of {name}",
            )  # fmt: skip
    return replace(contents, entries=entries)


def _usual_amount(frame: pd.DataFrame, taken: Collection[object]) -> list[str]:
    families = names.numbered_families(frame)
    numbered = {name for family in families for name in names.numbered_columns(frame, family).values()}
    candidates = families + names.usual(frame, "amount", {*taken, *numbered})
    return candidates if names.choose(frame, "amount", None, candidates) else []


def _named(labels: list[str], entries: list[Entries]) -> dict[str, Entries]:
    keys = [names.identifier(label) for label in labels] if labels[1:] else [UNNAMED]
    if len(set(keys)) < len(keys):
        raise InputError(f"`amount` names a substance twice: {names.listed(labels)}.")
    return dict(zip(keys, entries, strict=True))


def _entries(answers: Answers, height: int, numbers: list[int] | None = None) -> Entries:
    filled = np.flatnonzero(answers.states != BLANK)
    states, amounts = answers.states[filled], answers.amounts[filled]
    if numbers is None:
        return Entries(filled, states, amounts)
    position, rows = np.divmod(filled, height)
    return Entries(rows, states, amounts, np.array(numbers)[position])


def _wide(frame: pd.DataFrame, patterns: list[str], coding: Coding) -> Contents:
    families = [names.numbered_columns(frame, pattern) for pattern in patterns]
    entries = [
        _entries(coding.answers([find(frame, name) for name in family.values()]), len(frame), list(family))
        for family in families
    ]
    columns = [name for family in families for name in family.values()]
    return Contents(_named(patterns, entries), columns, sorted(set().union(*families)))


def _long(frame: pd.DataFrame, given: list[str], coding: Coding, has_amount: bool, substance: str | None) -> Contents:
    """`given` holds the column of amounts, the yes-or-no column, both or neither."""
    if not given:
        return Contents({UNNAMED: Entries(np.arange(len(frame)), np.full(len(frame), USE, np.int8))}, [])
    columns = [find(frame, name) for name in given]
    answers = coding.answers(columns[:1])
    if columns[1:]:
        occurred = replace(coding, max_amount=1).answers(columns[1:])
        answers = with_occurrence(answers, occurred, (given[0], given[1]))
    elif not has_amount and (answers.amounts > 1).any():
        raise InputError(
            f"Column '{given[0]}' is not 0 or 1 in row {first_row(answers.amounts > 1)}. "
            "If it holds amounts, give it as `amount`."
        )
    if substance is not None and has_amount and not columns[1:]:
        # A row that names a substance may stand for its use even without an amount.
        entries = Entries(np.arange(len(frame)), *answers)
    else:
        entries = _entries(answers, len(frame))
    entries = entries if has_amount else entries._replace(amounts=None)
    return Contents({UNNAMED: entries}, [column.name for column in columns])


def _by_substance(frame: pd.DataFrame, contents: Contents, substance: str) -> Contents:
    everything = contents.entries[UNNAMED]
    codes, seen = distinct(find(frame, substance))
    spelled = [_substance_name(label) for label in seen]
    kinds = sorted(set(spelled).difference(_NOTHING_USED))
    lookup = np.append(pd.Index(kinds).get_indexer(spelled), -1).astype(np.min_scalar_type(-len(kinds) - 1))
    kind = lookup[codes][everything.rows]
    order = np.argsort(kind, kind="stable")
    idle, *groups = np.split(order, np.bincount(kind + 1, minlength=len(kinds) + 1).cumsum()[:-1])
    idle_entries = everything.take(idle)
    unnamed_use = idle_entries.states == USE
    if contents.columns and unnamed_use.any():
        row = idle_entries.rows[unnamed_use][0] + 1
        raise InputError(f"Column '{substance}' names no substance in row {row}, which reports use.")
    named = codes[idle_entries.rows] >= 0
    reported = (idle_entries.states == NO_USE) | (named & (idle_entries.states != UNREPORTED))
    entries = {name: everything.take(group) for name, group in zip(kinds, groups, strict=True)}
    entries = {name: _in_one_unit(frame, name, part) for name, part in entries.items()}
    nothing = idle_entries.take(reported)
    nothing = nothing._replace(states=np.full_like(nothing.states, NO_USE), amounts=np.zeros(len(nothing.rows)))
    return Contents(entries, [*contents.columns, substance], contents.numbers, nothing)


def _substance_name(label: object) -> str:
    name = names.identifier(re.sub(r"\.0$", "", str(label)))
    return f"substance_{name}" if name[:1].isdigit() else name


def _in_one_unit(frame: pd.DataFrame, name: str, entries: Entries) -> Entries:
    for column in names.usual(frame, "unit") if entries.amounts is not None else []:
        seen = find(frame, column).iloc[entries.rows[entries.states == USE]].dropna().unique()
        units = sorted({names.identifier(unit).removesuffix("s") for unit in seen} - {""})
        if len(units) > 1:
            log.warning("The amounts of %s are not summed: they are in %s.", name, names.listed(units))
            return entries._replace(amounts=None)
    return entries
