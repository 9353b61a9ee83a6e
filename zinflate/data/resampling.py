"""Draw whole subjects with replacement."""

import numpy as np


def places_within(sizes: np.ndarray) -> np.ndarray:
    """0, 1, ... within each of consecutive runs of these sizes."""
    return np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)


def resampled_rows(units: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `count` units drawn from each row's code in `units`, and which draw each row is in."""
    sizes, order = np.bincount(units), np.argsort(units, kind="stable")
    chosen = rng.integers(len(sizes), size=count)
    copy = np.repeat(np.arange(count), sizes[chosen])
    return order[(sizes.cumsum() - sizes)[chosen][copy] + places_within(sizes[chosen])], copy
