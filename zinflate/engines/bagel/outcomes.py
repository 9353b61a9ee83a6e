"""The items' columns as categories from 0, or as standardised values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.errors import InputError
from zinflate.storage import stored

MAX_CATEGORIES = 21


@stored("bagel.outcomes")
@dataclass(frozen=True, eq=False)
class Outcomes:
    """`categories` run from lowest to highest. Continuous items have a `centre` and `unit` instead."""

    items: list[str]
    categories: list[Any] | None
    centre: np.ndarray
    unit: np.ndarray

    @classmethod
    def learn(
        cls,
        frame: pd.DataFrame,
        items: list[str],
        used: np.ndarray,
        continuous: bool,
        categories: Sequence[Any] | None,
    ) -> Outcomes:
        if continuous and categories is not None:
            raise InputError('categories are for ordinal items, not for outcome="continuous".')
        found = None if continuous else _categories(frame, items, categories)
        outcomes = cls(items, found, np.zeros(len(items)), np.ones(len(items)))
        scores = outcomes.read(frame)[used]
        for item, values in zip(items, scores.T, strict=True):
            if len(np.unique(values[~np.isnan(values)])) < 2:
                fault = "is empty" if np.isnan(values).all() else "has one value"
                raise InputError(f"The item '{item}' {fault} in every visit used. Leave it out.")
        return cls(items, None, np.nanmean(scores, axis=0), np.nanstd(scores, axis=0)) if continuous else outcomes

    @property
    def continuous(self) -> bool:
        return self.categories is None

    @property
    def values(self) -> np.ndarray:
        """The categories as numbers: their own if they have them, else their places from 0."""
        labels = self.categories or []
        return np.arange(len(labels)) if _are_words(labels) else np.array(labels)

    def units(self, log_gaps: np.ndarray) -> np.ndarray:
        """One unit of the latent scale (draws, items), in the units that effects are given in."""
        return self.unit * (np.exp(-log_gaps) if self.continuous else np.ones((len(log_gaps), 1)))

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """The scores (rows, items), with NaN where one is missing."""
        return (np.column_stack([self._column(frame, item) for item in self.items]) - self.centre) / self.unit

    def _column(self, frame: pd.DataFrame, item: str) -> np.ndarray:
        if self.categories is None:
            return columns.numbers(frame, item)
        values: Any = columns.labels(frame, item) if _are_words(self.categories) else columns.numbers(frame, item)
        codes = pd.Index(self.categories).get_indexer(np.asarray(values))
        if (stray := (codes < 0) & ~pd.isna(values)).any():
            raise _stray(item, values, stray, f"is not one of the categories {self.categories}")
        return np.where(codes < 0, np.nan, codes)

    def written(self, latent: np.ndarray, log_gaps: np.ndarray) -> list[Any]:
        """Each item's column, as a user would hold it, for latent scores (rows, items)."""
        if self.categories is None:
            return list((self.centre + self.unit * latent * np.exp(-log_gaps)).T)
        codes = np.searchsorted(thresholds(log_gaps), latent.T)
        if _are_words(self.categories):
            return [pd.Categorical.from_codes(item, self.categories, ordered=True) for item in codes]
        return list(self.values[codes])


def thresholds(log_gaps: np.ndarray) -> np.ndarray:
    return np.insert(np.exp(log_gaps).cumsum(axis=-1), 0, 0.0, axis=-1)


def _are_words(categories: Sequence[Any]) -> bool:
    return any(isinstance(category, str) for category in categories)


def _stray(item: str, values: Any, marked: np.ndarray, fault: str) -> InputError:
    value = values[marked.argmax()]
    return InputError(
        f"The item '{item}' has {value if isinstance(value, str) else format(value, 'g')} in row "
        f"{columns.first_row(marked)}, which {fault}. Correct it, or empty the cell if it is missing."
    )


def _categories(frame: pd.DataFrame, items: list[str], given: Sequence[Any] | None) -> list[Any]:
    first = columns.find(frame, items[0]).dtype
    if given is None and isinstance(first, pd.CategoricalDtype) and first.ordered:
        given = first.categories.tolist()
    if given is not None:
        listed = list(given) if isinstance(given, Sequence | np.ndarray | pd.Index) else []
        if isinstance(given, str) or not 2 <= len(set(listed)) == len(listed) <= MAX_CATEGORIES:
            raise InputError(f"categories must list 2 to {MAX_CATEGORIES} distinct scores, not {given!r}.")
        return [str(category) for category in listed] if _are_words(listed) else np.array(listed).tolist()
    scores = {item: columns.numbers(frame, item) for item in items}
    seen = pd.Series(np.concatenate(list(scores.values()))).value_counts()
    whole = seen[(seen.index % 1 == 0) & (seen.index >= 0)]
    # The unbroken run around the commonest score. A code for "missing", such as 9 or -1, lies outside it.
    lowest = highest = int(whole.idxmax()) if len(whole) else 0
    while lowest - 1 in whole.index:
        lowest -= 1
    while highest + 1 in whole.index:
        highest += 1
    advice = 'name the categories, or use outcome="continuous", if it is meant'
    for item, values in scores.items():
        if (stray := ~np.isin(values, np.arange(lowest, highest + 1)) & ~np.isnan(values)).any():
            raise _stray(item, values, stray, f"is not a category from {lowest} to {highest} ({advice})")
    if highest - lowest >= MAX_CATEGORIES:
        raise InputError(
            f"The items run from {lowest} to {highest}, past the limit of {MAX_CATEGORIES} categories. "
            'Use outcome="continuous".'
        )
    return list(range(lowest, highest + 1))
