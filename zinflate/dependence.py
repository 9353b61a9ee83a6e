"""How a subject's outcomes depart from independence, in statistics to set beside those of simulated data.

Rows run subject by subject and in order of time. `subject` numbers each row's subject from 0.
"""

import numpy as np

# A variance below this belongs to an outcome that is certain.
_LEAST_VARIANCE = 1e-12


def pearson_residuals(y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return (y - mean) / np.sqrt(np.maximum(variance, _LEAST_VARIANCE))


def residuals_given_totals(
    y: np.ndarray, mean: np.ndarray, trials: np.ndarray | None, subject: np.ndarray
) -> np.ndarray:
    """Poisson or binomial Pearson residuals, from means that are rescaled to add up to each subject's total.

    The rescaling stands in for the subject's own level, which would otherwise swamp the variation within it.
    """

    def rescaled(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return mean * (np.bincount(subject, y) / np.maximum(np.bincount(subject, mean), 1e-300))[subject]

    own = rescaled(y, mean)
    if trials is None:
        return pearson_residuals(y, own, own)
    # Scaling the successes up could take them past the trials, so the failures are scaled down instead.
    own = np.where(own > mean, trials - rescaled(trials - y, trials - mean), own)
    return pearson_residuals(y, own, own * (1 - own / trials))


def dispersion(residuals: np.ndarray, spent: int = 0) -> float:
    """Pearson's chi-square over its degrees of freedom, of which estimates have `spent` some."""
    return float((residuals**2).sum() / max(len(residuals) - spent, 1))


def serial_correlation(residuals: np.ndarray, subject: np.ndarray) -> float:
    """The correlation of successive residuals about each subject's own mean; near 0 if their order is random.

    Subjects who vary more than the model expects are scaled down, so that a few cannot decide the result.
    """
    rows = np.maximum(np.bincount(subject), 1)
    centred = residuals - (np.bincount(subject, residuals) / rows)[subject]
    squares = np.bincount(subject, centred**2)
    products = np.bincount(subject[1:], centred[1:] * centred[:-1] * (subject[1:] == subject[:-1]), len(rows))
    weights = (rows > 2) / np.maximum(squares / rows, 1)
    # Centring alone makes the products add up to -squares / rows, on average over all orders.
    return float((weights * (products + squares / rows)).sum() / max((weights * squares).sum(), _LEAST_VARIANCE))


def two_sided_p(observed: np.ndarray | float, simulated: np.ndarray) -> np.ndarray:
    """Twice the share of replicates, along the first axis, on the rarer side of the observed statistic."""
    tail = np.minimum((simulated <= observed).sum(axis=0), (simulated >= observed).sum(axis=0))
    return np.where(np.isnan(observed), np.nan, np.minimum(1, 2 * (tail + 1) / (len(simulated) + 1)))
