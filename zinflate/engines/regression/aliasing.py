"""Which rows a fit can predict when some of its columns were exact combinations of others."""

from collections.abc import Iterable

import numpy as np

from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.terms import Covariates, Terms

_ROUNDING = 1e-8


def aliases(sample: Sample, scaling: Scaling) -> np.ndarray | None:
    """For each aliased column, the combination of all columns that is 0 in every row fitted, in that column's units."""
    found = []
    for part, where in sample.terms.coefficients.items():
        whitening, matrix = scaling.fixed[part], sample.covariates.fixed[part]
        for index in np.flatnonzero(whitening.aliased):
            combination, column = np.zeros(len(sample.terms.labels)), matrix[index]
            combination[where] = -whitening.transform @ (whitening.columns @ column) / len(column)
            combination[where.start + index] = 1.0
            found.append(combination / (np.sqrt(np.mean(column**2)) or 1.0))
    return np.array(found) if found else None


def without_restatements(terms: Terms, combinations: np.ndarray, name: str) -> np.ndarray:
    """Less those which say that another column is `name` in other units. That one changes whenever `name` does."""
    read = [
        {column for index in variables for column in design.variables[index].readers}
        for design in terms.designs.values()
        for variables in design.column_variables
    ]

    def restates(combination: np.ndarray) -> bool:
        *earlier, aliased = np.flatnonzero(np.abs(combination) > _ROUNDING * np.abs(combination).max())
        return name not in read[aliased] and all(read[index] <= {name} for index in earlier)

    return combinations[[not restates(combination) for combination in combinations]]


def estimable(
    terms: Terms, combinations: np.ndarray | None, covariates: Covariates, parts: Iterable[str] | None = None
) -> np.ndarray:
    """Which rows keep to the `combinations` in these parts, by default all. Of any other row, such as one in an
    empty cell of an interaction, the data say nothing."""
    found = np.ones(len(covariates.trials), bool)
    if combinations is not None:
        for part in parts or terms.designs:
            own, matrix = combinations[:, terms.coefficients[part]], covariates.fixed[part]
            found &= (np.abs(own @ matrix) <= _ROUNDING * (1 + np.abs(own) @ np.abs(matrix))).all(axis=0)
    return found
