"""A named column as numbers, a covariate or labels. Arrays may be read-only views of the user's table."""

import re
import unicodedata
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data.value_labels import as_quantity
from zinflate.errors import InputError, suggestion

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_PADDED_CODE = re.compile(r"0\d+")
# What a person reads as a number though it is not a plain one: 1,250 or $30 or 12 %.
_DRESSED_NUMBER = re.compile(r"[-+(\u2212]?[$€£]?\s?-?\d[\d.,'\u2019\s]*[%$€£)]?", re.ASCII)
_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T].*)?")
SUBJECT_NAME = re.compile(r"(^|[\W_])(p|pt|pat|u?subj)?id($|[\W_])|subject|participant|patient", re.IGNORECASE)
# Zeros that pad a number, as in 007 or P07, and the decimals that a spreadsheet adds to a whole one.
_IDLE_ZEROS = re.compile(r"(?<![\d.,:])0+(?=\d)|(?<=\d)\.0+$")
# Whole numbers stored as text are codes of groups if there are this few; more may be a measurement.
_MOST_CODES = 12


def plain(name: object) -> str:
    """A name without what people do not mean: letter case, spacing and the way accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """The table with its index, whose named levels are its first columns too."""
    levels = [(place, name) for place, name in enumerate(frame.index.names) if name is not None]
    wanted = {name: place for place, name in levels if name not in frame.columns}
    whole = frame.copy(deep=False) if wanted else frame
    for position, (name, place) in enumerate(wanted.items()):
        whole.insert(position, name, frame.index.get_level_values(place).array)
    return whole


def find(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """The column called `name`, or else the only one that differs from it in case or outer spaces."""
    if name not in frame.columns:
        if name is not None and name in frame.index.names:
            return _without_arrow(frame.index.get_level_values(name).to_series(index=frame.index))
        alike = [column for column in frame.columns if plain(column) == plain(name)]
        if not alike:
            raise InputError(f"The data have no column '{name}'.{_hint(frame, name)}")
        if len(set(alike)) > 1:
            raise InputError(f"'{name}' could be the column '{alike[0]}' or '{alike[1]}'. Spell it exactly.")
        name = alike[0]
    column = frame[name]
    if isinstance(column, pd.DataFrame):
        raise InputError(f"The data have {column.shape[1]} columns called '{name}'. Rename all but one.")
    return _without_arrow(column)


def numbers(frame: pd.DataFrame, name: Hashable) -> np.ndarray:
    """The column as float64, with NaN where it is missing."""
    return as_numbers(find(frame, name))


def covariate(frame: pd.DataFrame, name: Hashable) -> np.ndarray | pd.Categorical:
    """float64 for a column of numbers; labels for text or a categorical."""
    column = find(frame, name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return as_labels(column)
    if column.dtype.kind in "biufcmM" or _holds_numbers(column):
        return as_numbers(column)
    groups = as_labels(column)
    _refuse_numbers_as_groups(column, groups)
    return groups if len(groups.categories) else np.full(len(column), np.nan)


def labels(frame: pd.DataFrame, name: Hashable) -> pd.Categorical:
    """Any column as groups. Only levels that occur are kept, and a missing cell has code -1.

    Levels are numbers in numeric order (integers if all are whole), text in code-point order, or a
    categorical's own in its own order.
    """
    return as_labels(find(frame, name))


def as_numbers(column: pd.Series) -> np.ndarray:
    column = as_quantity(column)
    kind = column.dtype.kind
    if kind in "mM":
        raise _dates_error(column)
    if kind not in "biuf":
        values = _parse_numbers(column)
    elif isinstance(column.dtype, np.dtype):
        values = np.asarray(column.values, dtype=np.float64)
    else:
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if kind not in "biu" and np.isinf(values).any():
        row = int(np.isinf(values).argmax())
        raise InputError(f"Column '{column.name}' has {values[row]} in row {row + 1}; it must be finite.")
    return values


def as_labels(column: pd.Series) -> pd.Categorical:
    if isinstance(column.dtype, pd.CategoricalDtype):
        groups = column.array
        used = np.zeros(len(groups.categories) + 1, dtype=bool)
        used[groups.codes] = True
        groups = _recode(groups.codes, np.where(used[:-1], used[:-1].cumsum() - 1, -1), groups.categories[used[:-1]])
        if groups.categories.dtype.kind in "OU":
            # A categorical is how a user says that labels which differ in letter case are meant to.
            _refuse_two_spellings(column, groups, lambda level: _IDLE_ZEROS.sub("", str(level).strip()))
        return groups
    codes, seen = distinct(column)
    if seen.dtype == object and _holds_numbers(seen):
        seen = pd.Index(pd.to_numeric(seen))
    if seen.dtype.kind == "f" and np.all((np.abs(seen) <= 2**53) & (seen == np.round(seen))):
        seen = seen.astype(np.int64)
    if seen.dtype.kind in "biuf":
        levels, new_codes = np.unique(np.asarray(seen.tolist()), return_inverse=True)
        return _recode(codes, new_codes, pd.Index(levels))
    texts = [unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip() for text in seen.astype(str).tolist()]
    places = {text: place for place, text in enumerate(sorted(filter(None, set(texts))))}
    groups = _recode(codes, np.array([places.get(text, -1) for text in texts], int), pd.Index(list(places), dtype=str))
    _refuse_two_spellings(column, groups, _gist)
    return groups


def distinct(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the distinct values (-1 if missing), and those in order of appearance."""
    try:
        codes, seen = pd.factorize(column)
    except TypeError:
        raise InputError(f"Column '{column.name}' holds lists or other objects, not values.") from None
    return codes, pd.Index(np.asarray(seen)) if isinstance(seen, pd.CategoricalIndex) else seen


def positions(wanted: pd.Index, known: pd.Index) -> np.ndarray:
    """Where each label stands among the `known`, or -1. Another table may spell 007 as 7, or P1 as p1."""
    if wanted.dtype.kind in "iuf" and known.dtype.kind in "iuf":
        return known.get_indexer(wanted)
    found = known.astype(str).get_indexer(wanted.astype(str))
    if (found < 0).any():
        loose = [pd.Index([_gist(label) for label in labels], dtype=object) for labels in (wanted, known)]
        if loose[1].is_unique:
            other = loose[1].get_indexer(loose[0])
            # A label that stands beside the exact spelling is another one.
            found = np.where((found < 0) & ~np.isin(other, found), other, found)
    return found


def first_row(marked: np.ndarray) -> int:
    """The first marked row, counted from 1."""
    return int(marked.argmax()) + 1


def _without_arrow(column: pd.Series) -> pd.Series:
    """Arrow's dates, texts and dictionaries as pandas' own, which are what the readers know."""
    if not isinstance(column.dtype, pd.ArrowDtype) or column.dtype.kind in "biuf":
        return column
    values = column.array.__arrow_array__().to_pandas(date_as_object=False)
    return pd.Series(values.array, column.index, name=column.name)


def _gist(label: object) -> str:
    return _IDLE_ZEROS.sub("", plain(label).replace("\u200b", "").replace("\ufeff", ""))


def _recode(codes: np.ndarray, new_codes: np.ndarray, levels: pd.Index) -> pd.Categorical:
    lookup = np.append(new_codes, -1).astype(np.min_scalar_type(-len(levels) - 2))
    return pd.Categorical.from_codes(lookup[codes], levels, validate=False)


def _hint(frame: pd.DataFrame, name: object) -> str:
    shown = ", ".join(map(str, frame.columns[:20])) + (", ..." if frame.shape[1] > 20 else "")
    return suggestion(name, frame.columns) or f" Their columns are: {shown}."


def _holds_numbers(values: Any) -> bool:
    kinds = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
    return pd.api.types.infer_dtype(values, skipna=True) in kinds


def _parse_numbers(column: pd.Series) -> np.ndarray:
    codes, seen = distinct(column)
    values = np.full(len(seen) + 1, np.nan)
    for index, value in enumerate(seen.tolist()):
        text = str(int(value) if isinstance(value, bool) else value).strip()
        if _NUMBER.fullmatch(text):
            values[index] = float(text)
        elif text:
            raise _not_a_number(column, codes, seen, index)
    return values[codes]


def _not_a_number(column: pd.Series, codes: np.ndarray, seen: pd.Index, index: int) -> InputError:
    # One stray word leaves a column's decimal commas as text too, and it is the word that needs mending.
    words = (i for i in range(index, len(seen)) if not _DRESSED_NUMBER.fullmatch(str(seen[i]).strip() or "0"))
    index = next(words, index)
    value = str(seen[index]).strip()
    place = f"Column '{column.name}' has '{value}' in row {first_row(codes == index)}"
    if _DRESSED_NUMBER.fullmatch(value) and not _DATE.fullmatch(value):
        return InputError(
            f"{place}, which is not a plain number. Save it without thousands separators or units, "
            "and with a decimal point."
        )
    return InputError(f"{place}, which is not a number. Correct it, or empty the cell if it is missing.")


def _dates_error(column: pd.Series) -> InputError:
    return InputError(f"Column '{column.name}' holds dates or times. Make it a number, such as days since the start.")


def _refuse_numbers_as_groups(column: pd.Series, groups: pd.Categorical) -> None:
    levels = groups.categories.tolist()
    if any(map(_DATE.fullmatch, levels)):
        raise _dates_error(column)
    numeric = np.array(
        [
            bool(_NUMBER.fullmatch(level) or _DRESSED_NUMBER.fullmatch(level)) and not _PADDED_CODE.fullmatch(level)
            for level in levels
        ]
    )
    if not numeric.any():
        return
    as_groups = f"If its values are groups, write factor({column.name})."
    if all(level.isdigit() for level in levels):
        if len(levels) <= _MOST_CODES:
            return
    elif 2 * numeric.sum() <= len(levels) and numeric[groups.codes[groups.codes >= 0]].mean() < 0.5:
        return
    try:
        _parse_numbers(column)
    except InputError as error:
        raise InputError(f"{error} {as_groups}") from None
    raise InputError(f"Column '{column.name}' holds numbers stored as text. Convert it. {as_groups}")


def _refuse_two_spellings(column: pd.Series, groups: pd.Categorical, fold: Callable[[object], str]) -> None:
    forms = [fold(level) for level in groups.categories.tolist()]
    if len(set(forms)) == len(forms):
        return
    folded = pd.Index(forms, dtype=object)
    pair = np.flatnonzero(folded == folded[folded.duplicated()][0])[:2]
    one, other = (f"'{groups.categories[i]}' (row {first_row(groups.codes == i)})" for i in pair)
    raise InputError(
        f"Column '{column.name}' has both {one} and {other}. Spell them alike if they are one group, "
        "or apart by more than letter case, spacing or zeros if they are two."
    )
