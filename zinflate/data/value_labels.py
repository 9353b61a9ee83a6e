"""What the value labels of a Stata or SPSS file say about a column of codes."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

LIKELY_CODES = [77, 88, 97, 98, 99] + [
    code for nines in (999, 9999, 99999) for code in (nines // 9 * 7, nines // 9 * 8, nines - 2, nines - 1, nines)
]
_NO_ANSWER = re.compile(
    r"\W*(-?\d+\W+)?(refus|declin|(don.?t|do not|did not|doesn.?t|does not|can.?t|cannot) (know|remember|recall)"
    r"|unknown|missing|(legitimate |valid |logical )?skip|inapp|prefer not|no (answer|response|data)"
    r"|not (known|sure|applicable|answered|asked|ascertained|assessed|available|done|recorded|reported|stated)"
    r"|(dk|rf|n/?a|unk|nask|blank)\W*$)",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_CODES = "codes"


def labelled(column: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """The column as its labels describe it.

    If most of its values have a label, they are groups, except for 0 and 1 alone, which already are an indicator.
    Otherwise they are a quantity, of which a labelled code may be no part.
    """
    values = np.unique(column.dropna()).tolist()
    names = {value: str(labels[value]).strip() for value in values if str(labels.get(value, "")).strip()}
    names = {value: name for value, name in names.items() if name != _written(value)}
    answers = [value for value in values if not _NO_ANSWER.match(names.get(value, ""))]
    named = sum(value in names for value in answers)
    if named >= 2 and 2 * named > len(answers) and values != [0, 1]:
        return _as_groups(column, {value: names.get(value, _written(value)) for value in values})
    numbers = _as_quantities(values, names)
    return column if numbers == values else column.map(dict(zip(values, numbers, strict=True)))


def codes_of(groups: pd.Categorical) -> dict[str, float]:
    """Each label's code, for groups that `labelled` made, and nothing for any others."""
    match groups.categories.name:
        case (str(mark), pairs) if mark == _CODES:
            return dict(pairs)
    return {}


def as_quantity(column: pd.Series) -> pd.Series:
    """Labelled groups as the numbers that they stand for, and any other column as it is."""
    if not isinstance(column.dtype, pd.CategoricalDtype) or not (codes := codes_of(column.array)):
        return column
    numbers = dict(zip(codes, _as_quantities(list(codes.values()), {v: k for k, v in codes.items()}), strict=True))
    lookup = pd.Series([numbers.get(label, label) for label in column.array.categories] + [np.nan])
    return pd.Series(lookup.to_numpy()[column.array.codes], column.index, name=column.name).infer_objects()


def _as_groups(column: pd.Series, names: dict[float, str]) -> pd.Series:
    repeats = Counter(names.values())
    codes = {name if repeats[name] == 1 else f"{name} ({_written(value)})": value for value, name in names.items()}
    # The codes travel as the name of the categories, which outlasts selecting, copying, pickling and saving.
    categories = pd.Index(list(codes), name=(_CODES, tuple(codes.items())))
    groups = pd.Categorical.from_codes(pd.Index(list(names)).get_indexer(column), categories)
    return pd.Series(groups, column.index, name=column.name)


def _as_quantities(values: list[float], names: Mapping[float, str]) -> list[float | str]:
    """Each value as a number. One that is no answer is missing, and any other code is its label, an error if used."""
    answers = [value for value in values if not _NO_ANSWER.match(names.get(value, ""))]
    # Stata's `encode` numbers the distinct texts of a column, even where those are numbers.
    encoded = all(_NUMBER.fullmatch(names.get(value, "")) for value in answers)
    lowest = min((value for value in answers if value not in names), default=-np.inf)
    highest = max((value for value in answers if value not in LIKELY_CODES), default=np.inf)

    def quantity(value: float) -> float | str:
        name = names.get(value, "")
        if _NO_ANSWER.match(name):
            return np.nan
        if encoded:
            return float(name)
        apart = value < 0 <= lowest or (value in LIKELY_CODES and value > highest + 1)
        # A label such as "99 or more" is about the number itself.
        return name if name and apart and _written(value) not in name else value

    return list(map(quantity, values))


def _written(value: float) -> str:
    return f"{value:.15g}"
