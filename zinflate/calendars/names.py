"""Recognise a calendar's columns by their usual names."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

import pandas as pd

from zinflate.data.columns import find, plain
from zinflate.errors import InputError

# For each role, patterns for `identifier(column)`; a later one is tried only if no column fits an earlier.
_USUAL = {
    "subject": [
        "usubjid",
        "id|who|pid|ptid|patid|subjid|(subject|participant|patient|person|record)(_?id)?",
    ],
    "date": ["sustdtc|(.*_)?date(_.*)?"],
    "day": ["sustdy|ady|(study_?|tlfb_)?day"],
    "day0": ["day_?0(_date)?", "rand(omi[sz]ation)?_?(date|dt)|rfstdtc"],
    "first": ["first_?(day|date)", "start(_day|_date)?"],
    "last": ["last_?(day|date)", "end(_day|_date)?"],
    "substance": ["sutrt|what|(substance|drug)s?(_name|_type)?"],
    "amount": ["sudose|(.*_)?(amount|quantity|qty|dose|drinks|cigarettes|joints|grams)(_.*)?"],
    "used": ["suoccur|used?"],
    "unit": ["sudosu|units?"],
}
_FEWEST_DAY_COLUMNS = 5


def identifier(name: object) -> str:
    """Lower case with underscores, as a formula can use it without backticks."""
    return re.sub(r"[\W_]+", "_", plain(name)).strip("_")


def usual(frame: pd.DataFrame, role: str, taken: Collection[object] = ()) -> list[str]:
    free = [name for name in frame.columns if name not in taken]
    for pattern in _USUAL[role]:
        if fitting := [name for name in free if re.fullmatch(pattern, identifier(name))]:
            return fitting
    return []


def choose(frame: pd.DataFrame, argument: str, given: str | None, candidates: list[str]) -> str | None:
    """The column that the user named, or else the only candidate."""
    if given is not None:
        return find(frame, given).name
    if len(candidates) > 1:
        raise InputError(f"Several columns could be the {argument}: {listed(candidates)}. Give `{argument}`.")
    return candidates[0] if candidates else None


def required(frame: pd.DataFrame, argument: str, name: str | None) -> str:
    if name is None:
        raise InputError(f"Give `{argument}`: no column has a usual name for it among {listed(frame.columns)}.")
    return name


def listed(names: Iterable[object], most: int = 12) -> str:
    every = [f"'{name}'" for name in names]
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")


def numbered_families(frame: pd.DataFrame) -> list[str]:
    """Patterns such as 'd*' for each run of columns such as d1, d2, ..."""
    signs = defaultdict(list)
    for name in frame.columns:
        if match := re.fullmatch(r"(\D*?)(-?)\d+(\D*)", str(name).strip().lower()):
            signs[f"{match[1]}*{match[3]}"].append(match[2])
    families = [pattern for pattern, members in signs.items() if len(members) >= _FEWEST_DAY_COLUMNS]
    for pattern in families:
        if all(signs[pattern]):
            raise InputError(
                f"The hyphen in the day columns may be a minus sign. Give `amount` as '{pattern}' if it is, "
                f"or as '{pattern.replace('*', '-*')}' if it is not."
            )
    return families


def numbered_columns(frame: pd.DataFrame, pattern: str) -> dict[int, str]:
    """The columns that fit `pattern`, by the number that stands in place of its *."""
    before, _, after = pattern.partition("*")
    shape = re.compile(rf"{re.escape(before)}(-?\d{{1,6}}){re.escape(after)}", re.IGNORECASE)
    columns: dict[int, str] = {}
    for name in frame.columns:
        if match := shape.fullmatch(str(name).strip()):
            if int(match[1]) in columns:
                raise InputError(f"The columns '{columns[int(match[1])]}' and '{name}' are the same day.")
            columns[int(match[1])] = name
    if not columns:
        raise InputError(f"No column fits '{pattern}', where * stands for a number: {listed(frame.columns)}.")
    return dict(sorted(columns.items()))
