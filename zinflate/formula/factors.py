"""R's functions that make, order and code factors."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zinflate.data import columns
from zinflate.data.value_labels import as_quantity, codes_of
from zinflate.errors import suggestion
from zinflate.formula import dates
from zinflate.formula.functions import MAX_VECTOR

MAX_POLYNOMIAL_LEVELS = 95
_TRUTHS = (("True", "TRUE", "1"), ("False", "FALSE", "0"))


@dataclass(frozen=True)
class Factor:
    """Groups, the reference first, and how they are coded.

    `kind` is `factor`, `ordered`, or, for a plain column that a function takes as groups, `values`.
    """

    groups: pd.Categorical
    contrasts: str = "treatment"
    kind: str = "factor"

    @property
    def levels(self) -> list[Any]:
        return list(self.groups.categories.tolist())

    def places(self, levels: Iterable[Any]) -> np.ndarray:
        """Each row's index in `levels`, or -1. The code of a value label may stand for it."""
        known, codes = lookup(levels), codes_of(self.groups)
        by_code = {label: known.get(spelling(code), -1) for label, code in codes.items()}
        found = (known.get(spelling(level), by_code.get(level, -1)) for level in self.levels)
        return np.array([*found, -1])[self.groups.codes]

    def position(self, label: Any) -> int:
        """The index of a level, which may be given by the code of its value label."""
        labels = {spelling(code): level for level, code in codes_of(self.groups).items()}
        return position(self.levels, label if label in self.levels else labels.get(spelling(label), label))


@dataclass(frozen=True)
class Coding:
    """What `contr.treatment(3, base = 2)` and its kin say. `base` is a level's position, `reference` the level."""

    contrasts: str
    count: float | None = None
    base: Any = None
    reference: Any = None


@dataclass(frozen=True)
class Memory:
    """What one call keeps from the rows that it is `learning` on, to treat other rows alike."""

    state: dict[str, Any]
    learning: bool


def spelling(level: Any) -> str:
    """A level as text, the same whether it was read as 2, 2.0 or "2"."""
    return f"{level + 0.0:.15g}" if isinstance(level, float) else str(level)


def lookup(levels: Iterable[Any]) -> dict[str, int]:
    """The index of each level by its spelling. A logical level answers to each way of writing it."""
    known = {spelling(level): index for index, level in enumerate(levels)}
    aliases = {alias: known[word] for words in _TRUTHS for word in words if word in known for alias in words}
    return aliases | known


def position(levels: Sequence[Any], label: Any) -> int:
    known, spelled = lookup(levels), spelling(label)
    if spelled not in known:
        hint = suggestion(spelled, map(spelling, levels))
        raise ValueError(f"it names the level '{spelled}', which is not in the data.{hint}")
    return known[spelled]


def as_factor(x: Any) -> Factor:
    if isinstance(x, Factor):
        return x
    if not isinstance(x, np.ndarray) or x.ndim != 1:
        raise ValueError("a factor is made from one column.")
    return Factor(columns.as_labels(pd.Series(x if x.dtype == object else 1.0 * x)))


def ranks(memory: Memory, x: Factor) -> np.ndarray:
    """Each row's level, numbered from 1 as when learning."""
    places = x.places(memory.state.setdefault("levels", x.levels))
    return np.where(places < 0, np.nan, places + 1.0)


def contrast_matrix(contrasts: str, count: int) -> np.ndarray:
    """(columns, levels), for any contrasts but the treatment's."""
    if contrasts == "sum":
        return np.hstack([np.eye(count - 1), -np.ones((count - 1, 1))])
    if contrasts == "helmert":
        return (np.diag(np.arange(count)) - np.tri(count, k=-1))[1:]
    powers, triangle = np.linalg.qr(np.vander(np.arange(count) - (count - 1) / 2, increasing=True))
    return (powers * np.sign(np.diag(triangle))).T[1:]


def contrast_names(contrasts: str, levels: Sequence[Any]) -> list[str]:
    if contrasts == "poly":
        return [".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, len(levels)))][: len(levels) - 1]
    return [f"{contrasts[0].upper()}.{level}" for level in (levels[:-1] if contrasts == "sum" else levels[1:])]


def _listed(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray | Factor | Coding):
        raise ValueError("levels, labels and breaks must be constants, such as c(1, 2).")
    return value if isinstance(value, list) else [value]


def _labelled(codes: np.ndarray, labels: Sequence[Any]) -> pd.Categorical:
    """Levels that share a label become one."""
    whole = [int(label) if isinstance(label, float) and label.is_integer() else label for label in labels]
    merged, levels = pd.factorize(pd.Index(whole, dtype=object))
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], levels)


def _factor(
    memory: Memory, x: Any, levels: Any = None, labels: Any = None, *, ordered: bool | None = None, ref: Any = None
) -> Factor:
    x = as_factor(x)
    groups = x.groups.remove_unused_categories()
    if levels is not None or labels is not None:
        order = memory.state.setdefault("levels", groups.categories.tolist()) if levels is None else _listed(levels)
        names = order if labels is None else _listed(labels)
        if len(names) != len(order):
            raise ValueError(f"it has {len(order)} levels but {len(names)} labels.")
        if labels is None:
            known = lookup(x.levels)
            names = [x.levels[known[spelling(name)]] if spelling(name) in known else name for name in names]
        groups = _labelled(x.places(order), names)
    found = Factor(groups, "poly", "ordered") if ordered else Factor(groups)
    if ordered is None and x.kind == "ordered":
        found = dataclasses.replace(x, groups=groups)
    return found if ref is None else _relevel(memory, found, spelling(ref))


def _first(x: Factor, index: int) -> Factor:
    order = [index, *(other for other in range(len(x.levels)) if other != index)]
    return Factor(x.groups.reorder_categories(x.groups.categories[order]))


def _relevel(memory: Memory, x: Any, ref: Any) -> Factor:
    """A number is the position of a level, unless `x` is a plain column of numbers, which R would refuse."""
    x = as_factor(x)
    if not memory.learning:
        return x
    is_factor = x.kind != "values" or np.isnan(_values(x)).all()
    counted = is_factor and isinstance(ref, float) and ref in range(1, len(x.levels) + 1)
    return _first(x, int(ref) - 1 if counted else x.position(ref))


def _coded(
    memory: Memory, object: Any, contr: Any = None, *, base: Any = None, ref: Any = None, levels: Any = None
) -> Factor:
    x = _factor(memory, object, levels)
    if not memory.learning:
        return x
    if isinstance(contr, str) and contr in CODINGS:
        contr = CODINGS[contr]()
    if not isinstance(contr, Coding):
        default = "poly" if x.kind == "ordered" and (contr, base, ref) == (None,) * 3 else "treatment"
        contr = Coding(default, reference=ref if contr is None else contr)
    base, count = contr.base if base is None else base, len(x.levels)
    if contr.count not in (None, count):
        raise ValueError(f"its contrasts are for {spelling(contr.count)} levels, but the factor has {count}.")
    if base is not None and contr.contrasts != "treatment":
        raise ValueError("only contr.treatment takes a base.")
    if isinstance(base, float):
        if base not in range(1, count + 1):
            raise ValueError(f"base is the position of a level, from 1 to {count}.")
        return _first(x, int(base) - 1)
    if (label := contr.reference if base is None else base) is not None:
        return _first(x, x.position(label))
    return _first(x, count - 1) if contr.contrasts == "SAS" else Factor(x.groups, contr.contrasts)


def _cut(
    memory: Memory,
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: float = 3,
    ordered_result: bool = False,
) -> Factor | np.ndarray:
    if "breaks" not in memory.state:
        memory.state["breaks"] = _breaks(x[np.isfinite(x)], _listed(breaks))
    edges = np.array(memory.state["breaks"])
    codes = np.searchsorted(edges, x, "left" if right else "right") - 1
    if include_lowest:
        codes[x == edges[0]], codes[x == edges[-1]] = 0, len(edges) - 2
    codes[codes > len(edges) - 2] = -1
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1.0)
    names = _intervals(edges, include_lowest, right, int(dig_lab)) if labels is None else _listed(labels)
    if len(names) != len(edges) - 1:
        raise ValueError(f"it has {len(edges) - 1} intervals but {len(names)} labels.")
    return Factor(_labelled(codes, names), *(("poly", "ordered") if ordered_result else ()))


def _find_interval(memory: Memory, x: np.ndarray, vec: Any) -> np.ndarray:
    if (edges := _listed(vec)) != sorted(edges):
        raise ValueError("its breaks must be in increasing order.")
    return np.where(np.isnan(x), np.nan, np.searchsorted(np.array(edges, float), x, "right"))


def _breaks(x: np.ndarray, breaks: list[Any]) -> list[float]:
    if any(isinstance(value, str) for value in breaks):
        raise ValueError("breaks must be numbers.")
    if len(breaks) == 1:
        if not 2 <= breaks[0] <= MAX_VECTOR:
            raise ValueError(f"the number of intervals must be from 2 to {MAX_VECTOR:,}.")
        edges = np.linspace(x.min(), x.max(), int(breaks[0]) + 1)
        edges[[0, -1]] += np.array([-1, 1]) * np.ptp(x) / 1000
        breaks = edges.tolist()
    if len(set(breaks)) < len(breaks):
        raise ValueError("its breaks are not all different.")
    return sorted(map(float, breaks))


def _intervals(edges: np.ndarray, include_lowest: bool, right: bool, digits: int) -> list[str]:
    for count in range(min(digits, 17), 18):
        ends = [f"{edge + 0.0:.{count}g}".replace("inf", "Inf") for edge in edges]
        if len(set(ends)) == len(ends):
            break
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in itertools.pairwise(ends)]
    if include_lowest:
        names[0 if right else -1] = f"[{names[0 if right else -1][1:-1]}]"
    return names


def _interaction(memory: Memory, *x: Any, drop: bool = True, sep: str = ".", lex_order: bool = False) -> Factor:
    """The first factor varies fastest, unless `lex_order`. A model drops the empty levels in any case."""
    parts = [as_factor(each) for each in x]
    codes = np.array([part.groups.codes for part in parts], np.intp)
    sizes, complete = [max(len(part.levels), 1) for part in parts], (codes >= 0).all(axis=0)
    order: Any = "C" if lex_order else "F"
    cells, inverse = np.unique(np.ravel_multi_index(tuple(codes[:, complete]), sizes, order=order), return_inverse=True)
    places, levels = np.unravel_index(cells, sizes, order), [part.levels for part in parts]
    words = [[spelling(own[index]) for index in indices] for own, indices in zip(levels, places, strict=True)]
    combined = np.full(codes.shape[1], -1)
    combined[complete] = inverse
    return Factor(pd.Categorical.from_codes(combined, [sep.join(cell) for cell in zip(*words, strict=True)]))


def _values(x: Factor) -> np.ndarray:
    """The number that each level spells or is the value label of; NaN for any other."""
    levels = pd.Series(pd.Categorical.from_codes(np.arange(len(x.levels)), x.groups.categories))
    return np.asarray(pd.to_numeric(as_quantity(levels).astype(object), errors="coerce"), float)


def _as_numeric(memory: Memory, x: Any) -> Any:
    """A factor's levels count from 1, but text that spells numbers is those numbers."""
    if "levels" in memory.state:
        return ranks(memory, as_factor(x))
    if not isinstance(x, Factor):
        return 1.0 * x
    values = _values(x)
    if memory.learning and (x.kind != "values" or np.isnan(values).any()):
        return ranks(memory, x)
    return np.append(values, np.nan)[x.groups.codes]


def _as_character(memory: Memory, x: Any) -> Factor:
    return Factor(as_factor(texts(as_factor(x))).groups, kind="values")


def _paste(memory: Memory, *x: Any, sep: str = " ") -> Factor:
    joined = functools.reduce(lambda left, right: left + sep + right, map(texts, x))
    return dataclasses.replace(as_factor(joined), kind="values")


def texts(x: Any) -> Any:
    """Each row's value as text, or a constant as text."""
    if isinstance(x, np.ndarray | Factor):
        x = as_factor(x)
        return np.array([*map(spelling, x.levels), None], dtype=object)[x.groups.codes]
    return np.array(spelling(x), dtype=object)


def _treatment(n: Any = None, base: Any = None) -> Coding:
    if isinstance(n, str):
        return Coding("treatment", reference=n)
    return Coding("treatment", len(n) if isinstance(n, list) else n, base)


CODINGS: dict[str, Any] = {
    "contr.treatment": _treatment,
    "contr.sum": lambda n=None: Coding("sum", n),
    "contr.poly": lambda n=None: Coding("poly", n),
    "contr.helmert": lambda n=None: Coding("helmert", n),
    "contr.SAS": lambda n=None: Coding("SAS", n),
    "Treatment": lambda reference=None: Coding("treatment", reference=reference),
    "Sum": lambda: Coding("sum"),
}
# These take a plain column as groups: the first argument, or every one for those `OF_SEVERAL_GROUPS`.
OF_GROUPS: dict[str, Callable[..., Any]] = {
    "factor": _factor,
    "as.factor": lambda memory, x: x if isinstance(x, Factor) and x.kind != "values" else _factor(memory, x),
    "ordered": lambda memory, x, levels=None, labels=None: _factor(memory, x, levels, labels, ordered=True),
    "as.ordered": lambda memory, x: _factor(memory, x, ordered=True),
    "droplevels": lambda memory, x: _factor(memory, x),
    "as.character": _as_character,
    "relevel": _relevel,
    "C": _coded,
    "interaction": _interaction,
    "paste": _paste,
    "paste0": lambda memory, *x: _paste(memory, *x, sep=""),
}
OF_SEVERAL_GROUPS = ("interaction", "paste", "paste0")
CONVERSIONS: dict[str, Callable[..., Any]] = {
    "as.numeric": _as_numeric,
    "as.double": _as_numeric,
    "as.integer": lambda memory, x: np.trunc(_as_numeric(memory, x)),
}
OF_NUMBERS: dict[str, Callable[..., Any]] = {
    "cut": _cut,
    "findInterval": _find_interval,
    "weekdays": lambda memory, x: as_factor(dates.calendar(x).day_name().to_numpy(object)),
    "months": lambda memory, x: as_factor(dates.calendar(x).month_name().to_numpy(object)),
}
