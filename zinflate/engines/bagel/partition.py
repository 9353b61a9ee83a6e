"""Summaries of draws of a partition, (draws, people), in memory linear in the number of people."""

import numpy as np
from scipy.optimize import linear_sum_assignment

CANDIDATES, JUDGES = 100, 200
PEOPLE_AT_ONCE = 2048


def evenly(total: int, count: int) -> np.ndarray:
    """At most `count` evenly spaced indices below `total`."""
    return np.arange(min(count, total)) * total // min(count, total)


def overlap(one: np.ndarray, other: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The contingency table of two labellings."""
    return np.bincount(one.astype(int) * shape[1] + other, minlength=shape[0] * shape[1]).reshape(shape)


def sizes(labels: np.ndarray, slots: int) -> np.ndarray:
    return np.array([np.bincount(draw, minlength=slots) for draw in labels])


def _indicators(labels: np.ndarray, slots: int) -> np.ndarray:
    return (labels[:, None] == np.arange(slots)[:, None]).reshape(-1, labels.shape[1]).astype(np.float32)


def point_partition(labels: np.ndarray) -> np.ndarray:
    """The draw nearest to the mean co-clustering matrix (Dahl), its clusters numbered from 0 by size.

    Up to a constant, the squared distance is the sum of squared sizes less twice the mean sum of squared
    cells of the contingency tables with the other draws.
    """
    slots = int(labels.max()) + 1
    candidates, judges = (labels[evenly(len(labels), count)] for count in (CANDIDATES, JUDGES))
    tables = np.zeros((len(candidates) * slots, len(judges) * slots))
    for first in range(0, labels.shape[1], PEOPLE_AT_ONCE):
        people = slice(first, first + PEOPLE_AT_ONCE)
        tables += _indicators(candidates[:, people], slots) @ _indicators(judges[:, people], slots).T
    counts = sizes(candidates, slots)
    loss = (counts**2).sum(axis=1) - 2 * (tables**2).reshape(len(candidates), -1).sum(axis=1) / len(judges)
    best = loss.argmin()
    return np.argsort(np.argsort(-counts[best], kind="stable"))[candidates[best]]


def matches(labels: np.ndarray, partition: np.ndarray) -> np.ndarray:
    """The slot (draws, clusters) that stands for each cluster of `partition` in each draw.

    Clusters and slots are paired to share the most people. A cluster left without a slot that holds any of
    its people takes the slot that holds most of them.
    """
    shape = int(partition.max()) + 1, int(labels.max()) + 1
    matched = np.empty((len(labels), shape[0]), int)
    for slots, draw in zip(matched, labels, strict=True):
        table = overlap(partition, draw, shape)
        clusters, paired = linear_sum_assignment(table, maximize=True)
        shared = table[clusters, paired] > 0
        slots[:] = table.argmax(axis=1)
        slots[clusters[shared]] = paired[shared]
    return matched


def by_cluster(values: np.ndarray, matched: np.ndarray) -> np.ndarray:
    """Draws by slot (draws, slots, ...) as draws by cluster (draws, clusters, ...)."""
    return values[np.arange(len(matched))[:, None], matched]


def clusters_of_slots(matched: np.ndarray, slots: int) -> np.ndarray:
    """The cluster (draws, slots), from 1, that each slot stands for: the largest of several, or 0."""
    stands = matched[:, None] == np.arange(slots)[:, None]
    return np.where(stands.any(axis=2), stands.argmax(axis=2) + 1, 0)


def coclustering(labels: np.ndarray) -> np.ndarray:
    together = np.zeros((labels.shape[1],) * 2)
    for slot in range(int(labels.max()) + 1):
        members = (labels == slot).astype(np.float32)
        together += members.T @ members
    return together / len(labels)


def adjusted_rand(one: np.ndarray, other: np.ndarray) -> float:
    """The adjusted Rand index of two labellings by whole numbers: 1 if they agree, near 0 by chance."""
    table = overlap(np.asarray(one), np.asarray(other), (np.max(one) + 1, np.max(other) + 1)).astype(float)
    both, rows, cols, total = (
        np.sum(count * (count - 1)) for count in (table, table.sum(axis=1), table.sum(axis=0), table.sum())
    )
    chance = rows * cols / total
    return 1.0 if rows == cols == both else float((both - chance) / ((rows + cols) / 2 - chance))
