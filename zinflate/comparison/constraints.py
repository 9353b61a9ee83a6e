"""What a nested model holds fixed in a larger one, and how much more than the model those quantities vary."""

import numpy as np
from scipy.linalg import null_space

from zinflate.comparison.nesting import random_parameters
from zinflate.engines.regression.quantities import values_of
from zinflate.engines.regression.result import RegressionFit
from zinflate.formula.whitening import whiten
from zinflate.inference.likelihood_ratio import Scale


def scale_of(small: RegressionFit, large: RegressionFit) -> Scale:
    """By the larger fit's errors."""
    return Scale.of(_constraints(small, large), large.estimates.model_root, large.estimates.used)


def _constraints(small: RegressionFit, large: RegressionFit) -> np.ndarray:
    """The gradients (constraints, parameters) of what the larger model adds."""
    terms, found = large.terms, []
    for part, where in terms.coefficients.items():
        wide = whiten(large.sample.covariates.fixed[part])
        narrow = small.sample.covariates.fixed.get(part, wide.columns[:0])
        added = null_space(whiten(narrow).columns @ wide.columns.T) if len(narrow) else np.eye(len(wide.columns))
        rows, kept = np.zeros((added.shape[1], terms.size)), ~wide.aliased
        rows[:, where.start + np.flatnonzero(kept)] = added.T @ np.linalg.inv(wide.transform[kept])
        found.append(rows)
    known = set(random_parameters(small))
    new = np.array([parameter not in known for parameter in random_parameters(large)], bool)
    # A complex step differentiates exactly.
    stepped = values_of(terms, large.estimates.values[:, None] + 1e-30j * np.eye(terms.size))
    gradients = np.nan_to_num(stepped[len(terms.labels) :][new].imag * 1e30, posinf=0, neginf=0)
    return np.vstack([*found, gradients])
