"""The true value of each coefficient of a study's candidate, however its formula spells it."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from zinflate.formula.design import Design
from zinflate.formula.rows import Rows
from zinflate.formula.whitening import whiten
from zinflate_kernels.distributions import Distribution


class Columns(NamedTuple):
    """A matrix (columns, rows), and the data columns that each of its columns is made from."""

    matrix: np.ndarray
    sources: list[set[str]]

    @classmethod
    def of(cls, design: Design, rows: Rows) -> Columns:
        sources = []
        for product in design.products:
            width = math.prod(len(design.variables[index].names(reduced)) for index, reduced in product)
            sources += [{name for index, _ in product for name in design.variables[index].readers}] * width
        return cls(design.matrix(rows), sources)


# One part of a true model: its columns and their coefficients.
Predictor = tuple[Columns, np.ndarray]


def unlike_parts(true: Distribution, own: Distribution) -> set[str]:
    """The parts of a candidate that the truth lacks, or has on another scale."""
    unlike = {part for part in own.parts if part not in true.parts}
    unlike |= {"mean"} if true.bounded != own.bounded else set()
    return unlike | ({"dispersion"} if true.family != own.family else set())


def mixed_parts(true: Distribution, own: Distribution) -> set[str]:
    """The parts of a candidate that also take up what the truth's other parts do."""
    return set() if true.zero == own.zero else {"mean"} if own.zero == "none" else {"zero"}


def true_coefficients(
    truth: Mapping[str, Predictor], part: str | None, own: Columns, mixed: bool, randomised: Collection[str]
) -> np.ndarray:
    """Those of the `own` columns, which stand for the truth's `part` if for any; NaN where there is none.

    A coefficient is 0 only where its term has no effect: in its part, or in all if that part is `mixed` or unlike.
    """
    by_part = {name: _rewritten(*predictor, own, set(randomised)) for name, predictor in truth.items()}
    values = np.full(len(own.matrix), np.nan) if part is None else by_part[part]
    idle = np.all([each == 0 for each in by_part.values()], axis=0) & np.array(list(map(bool, own.sources)), bool)
    return np.where(idle, 0.0, np.where(mixed & (values == 0), np.nan, values))


def _rewritten(true: Columns, coefficients: np.ndarray, own: Columns, randomised: set[str]) -> np.ndarray:
    """The coefficients of the `own` columns that give the true predictor, beside any true columns that they lack."""
    count, active = len(own.matrix), np.flatnonzero(coefficients)
    both, predictor = np.vstack([own.matrix, true.matrix[active]]), coefficients @ true.matrix
    kept = ~whiten(both).aliased
    lengths, solved = np.linalg.norm(both[kept], axis=1), np.full(len(both), np.nan)
    shares = np.linalg.lstsq((both[kept] / lengths[:, None]).T, predictor)[0]
    solved[kept] = np.where(np.abs(shares) > 1e-9 * np.linalg.norm(predictor), shares / lengths, 0.0)
    lacking = [true.sources[index] for index in active[kept[count:]]]
    left_out, found = set().union(*lacking), np.zeros(count)
    for index, (value, column, sources) in enumerate(zip(solved, own.matrix, own.sources, strict=False)):
        # A stated value comes back as it was typed, without the solver's rounding.
        typed = (each for each in coefficients if math.isclose(each, value, rel_tol=1e-8))
        value = next(typed, float(f"{value:.12g}"))
        same = bool(lacking) and any(np.array_equal(column, other) for other in true.matrix)
        # A term that stands in for part of what was left out is no test of "no effect".
        stands_in = bool(left_out & (sources or set().union(*own.sources)))
        no_effect = not stands_in and (same or bool(sources & randomised))
        known = no_effect if value == 0 else same or not stands_in
        found[index] = value if known or not lacking else np.nan
    return found
