"""Pareto smoothing of importance weights, for many sets of weights at once."""

import math

import numpy as np
from scipy.special import boxcox, log_softmax, softmax


def smooth(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normalised smoothed log weights and Pareto k for each row of (sets, draws).

    The largest weights are replaced by quantiles of a generalised Pareto law fitted to them. Where those
    are all equal, k is minus infinity; where too few are positive to fit, it is infinity.
    """
    draws = log_weights.shape[1]
    size = int(min(draws / 5, 3 * math.sqrt(draws)))
    log_weights = log_weights - log_weights.max(axis=1, keepdims=True)
    k = np.full(len(log_weights), np.inf)
    if size >= 5:
        largest = np.argsort(log_weights, axis=1)[:, -size - 1 :]
        weights = np.exp(np.take_along_axis(log_weights, largest, axis=1))
        cutoff, excess = weights[:, :1], weights[:, 1:] - weights[:, :1]
        k[excess[:, -1] < 1e-12] = -np.inf
        rows = np.flatnonzero((excess[:, -1] >= 1e-12) & (weights[:, size // 4 + 1] > 1e-100))
        k[rows], scale = _fit(excess[rows])
        survival = 1 - (np.arange(size) + 0.5) / size
        quantiles = cutoff[rows] - scale[:, None] * boxcox(survival, -k[rows, None])
        log_weights[rows[:, None], largest[rows, 1:]] = np.log(np.minimum(quantiles, 1))
    return log_softmax(log_weights, axis=1), k


def _fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shape and scale for each ascending row: the posterior mean over a grid, with k shrunk to 0.5."""
    size = excess.shape[1]
    points = 30 + math.isqrt(size)
    # Repeated draws can tie with the cutoff, so the quartile is that of the positive excesses.
    ties = (excess <= 0).sum(axis=1, keepdims=True)
    quartile = np.take_along_axis(excess, ties + np.maximum((size - ties + 2) // 4 - 1, 0), axis=1)
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.stack([np.log1p(-rate[:, None] * excess).mean(axis=1) for rate in grid.T], axis=1)
    profile = size * (np.log(-grid / shapes) - shapes - 1)
    rate = (softmax(profile, axis=1) * grid).sum(axis=1)
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (size * shape + 5) / (size + 10), -shape / rate
