"""Allow for a likelihood that flattens within two standard errors of its maximum.

A mixture that fits badly has bumps where a subject's counts pass from one explanation to another. A maximum lies on
one, so its curvature overstates how firmly the data hold it; the mean curvature over the interval does not.
"""

from collections.abc import Callable

import numpy as np

# Where the jackknife is this many times as wide as the model, the curvature is measured over its intervals too.
_FAR = 2.0
# A skewed likelihood alone can leave this share of the curvature on one side. No less than the second share counts.
_SKEWED, _FLATTEST = 0.9, 0.3

# From steps away from the maximum (steps, k) to how much the log-likelihood's gradient falls over each.
type GradientFall = Callable[[np.ndarray], np.ndarray]


def allowing_for_shoulders(root: np.ndarray, fall: GradientFall) -> np.ndarray:
    """A covariance's `root`, stretched where that is so, in coordinates where the model's is the identity."""
    directions, sds, _ = np.linalg.svd(root, full_matrices=False)
    if (wide := sds > _FAR).any():
        steps = 2 * np.vstack([side * (directions * sds).T[wide] for side in (-1, 1)])
        curvatures = (fall(steps) * steps).sum(axis=1) / (steps * steps).sum(axis=1)
        # A step on which the likelihood cannot be computed says nothing.
        flattest = np.fmin.reduce(curvatures.reshape(2, -1), initial=_SKEWED)
        sds[wide] *= _SKEWED / np.maximum(flattest, _FLATTEST)
    return directions * sds
