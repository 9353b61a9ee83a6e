"""Gauss-Hermite rules for integrals against the standard normal density."""

import functools

import numpy as np
from scipy.special import roots_hermitenorm


@functools.cache
def hermite_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights, summing to 1, that are exact for polynomials of degree below 2 `count`."""
    nodes, weights = roots_hermitenorm(count)
    return nodes, weights / weights.sum()


def product_rule(counts: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Nodes (points, axes) and weights (points,) of the grid with `counts[j]` nodes on axis j."""
    nodes, weights = np.zeros((1, 0)), np.ones(1)
    for count in counts:
        x, w = hermite_rule(count)
        nodes = np.column_stack([np.repeat(nodes, count, axis=0), np.tile(x, len(nodes))])
        weights = np.outer(weights, w).ravel()
    return nodes, weights
