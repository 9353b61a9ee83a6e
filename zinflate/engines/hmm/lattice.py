"""Each subject's own lattice for the trapezoid rule over its two effects.

A heavy user's effects lie on thin, curved ridges that no Gaussian rule follows. The trapezoid rule asks
only for a spacing below the ridges' width: where the log integrand has the second difference -d, it errs
by 2 exp(-2 pi^2 / d). So each lattice is refined and extended until it meets a tolerance, and nodes without
weight are dropped.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# A node is one integer: its subject, then its two indices. Sorted keys run subject by subject.
_BITS = 21
_MIDDLE = 1 << (_BITS - 1)
_STRIDES = np.array([1 << _BITS, 1])
_SHRINKS = np.array([1.0, 0.85, 0.7, 0.55, 0.42, 0.3])
# Multiples of this pair, modulo 1, fill the unit square evenly.
SPREAD_EVENLY = (0.7548776662, 0.5698402910)
_MAX_ROUNDS = 60
_MAX_NODES = 200_000

# (subject (M,), nodes (2, M)) -> the log integrand (anchors, M) under each of some sets of parameters.
Integrand = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Lattice(NamedTuple):
    """Nodes (2, M) in order of subject, with each one's `share` of its subject's integral.

    `information` (3, M) is the outer product of the log integrand's gradient: entries 11, 12 and 22.
    `resolved` is false where a subject's lattice met a limit before the tolerance.
    """

    subject: np.ndarray
    nodes: np.ndarray
    area: np.ndarray
    share: np.ndarray
    information: np.ndarray
    resolved: np.ndarray

    def where(self, keep: np.ndarray) -> Lattice:
        return Lattice(*(field[..., keep] for field in self))


def runs(subject: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of one subject starts, and the run of each element."""
    first = np.append(True, subject[1:] != subject[:-1])
    return np.flatnonzero(first), np.cumsum(first) - 1


def _encode(subject: np.ndarray, index: np.ndarray) -> np.ndarray:
    return (subject << 2 * _BITS) + _STRIDES @ (np.clip(index, 2 - _MIDDLE, _MIDDLE - 3).astype(np.int64) + _MIDDLE)


def _decode(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> 2 * _BITS, (np.stack([keys >> _BITS, keys]) & (2 * _MIDDLE - 1)) - _MIDDLE


def _with_neighbours(keys: np.ndarray) -> np.ndarray:
    for stride in _STRIDES[::-1]:
        keys = np.sort(np.concatenate([keys - stride, keys, keys + stride]), kind="stable")
        keys = keys[runs(keys)[0]]
    return keys


def _regridded(keys: np.ndarray, shrink: np.ndarray) -> np.ndarray:
    """The nodes of the finer lattices that fall in the cells of these. `shrink` is (2, N)."""
    subject, index = _decode(keys)
    for axis in (0, 1):
        low, high = (np.ceil((index[axis] + side) / shrink[axis, subject]).astype(int) for side in (-0.5, 0.5))
        parent = np.repeat(np.arange(len(subject)), high - low)
        subject, index = subject[parent], index[:, parent]
        index[axis] = low[parent] + np.arange(len(parent)) - runs(parent)[0][parent]
    return np.sort(_encode(subject, index))


def refine(integrand: Integrand, subject: np.ndarray, seeds: np.ndarray, spacing: float, tolerance: float) -> Lattice:
    """Grow lattices from around `seeds` (2, M) until each integral's relative error is below `tolerance`."""
    spacings = np.full((2, subject.max() + 1), spacing)
    # Each subject's lattice has its own origin, so that their errors differ in sign and cancel.
    origin = spacing * (np.outer(SPREAD_EVENLY, np.arange(spacings.shape[1])) % 1 - 0.5)
    keys, finished = _with_neighbours(_encode(subject, np.round((seeds - origin[:, subject]) / spacing))), []
    for number in range(1, _MAX_ROUNDS + 1):
        subject, index = _decode(keys)
        (starts, run), steps = runs(subject), spacings[:, subject]
        nodes = origin[:, subject] + index * steps
        logs = np.nan_to_num(integrand(subject, nodes), nan=-1e30).clip(-1e30)
        logs -= np.maximum.reduceat(logs, starts, 1)[:, run]
        logs -= np.log(np.add.reduceat(np.exp(logs), starts, 1))[:, run]
        shares, best = np.exp(logs), logs.max(0)
        share = shares.mean(0)
        slope, bend, enclosed = _differences(keys, logs, shares / np.maximum(shares.sum(0), 1e-300))
        shrink = np.ones_like(spacings)
        shrink[:, subject[starts]] = _shrinks(share, bend, starts, tolerance)
        # A coarse lattice can straddle a peak, which then stands this much above its nodes.
        hidden = np.add.reduceat(share * bend.sum(0), starts) / 4
        matters = best + hidden[run] > np.log(tolerance / 30)
        resolved = ~np.logical_or.reduceat(matters & ~enclosed, starts)[run] & (shrink == 1).all(0)[subject]
        done = resolved | (number == _MAX_ROUNDS) | (np.diff(starts, append=len(keys)) > _MAX_NODES)[run]
        slope /= steps
        information = np.stack([slope[0] ** 2, slope[0] * slope[1], slope[1] ** 2])
        finished.append(Lattice(subject, nodes, steps.prod(0), share, information, resolved).where(done))
        if done.all():
            break
        keys = _with_neighbours(keys[matters & ~done])
        # A lattice that is still growing this late is following a long ridge.
        for _ in range(number // 4):
            keys = _with_neighbours(keys)
        keys, spacings = _regridded(keys, shrink), spacings * shrink
    lattice = Lattice(*(np.concatenate(field, -1) for field in zip(*finished, strict=True)))
    return lattice.where(np.argsort(lattice.subject, kind="stable"))


def _differences(keys: np.ndarray, logs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """First and negated second differences (2, M) over the anchors, and which nodes are enclosed."""
    slope, bend, enclosed = np.zeros((2, len(keys))), np.zeros((2, len(keys))), np.ones(len(keys), bool)
    for axis, stride in enumerate(_STRIDES):
        before, after = (np.searchsorted(keys, keys + side).clip(max=len(keys) - 1) for side in (-stride, stride))
        inner = (keys[before] == keys - stride) & (keys[after] == keys + stride)
        down, up = logs[:, before] - logs, logs[:, after] - logs
        slope[axis] = inner * (weights * (up - down)).sum(0) / 2
        bend[axis] = inner * (weights * np.maximum(-up - down, 0)).sum(0)
        enclosed &= inner
    return slope, bend, enclosed


def _shrinks(share: np.ndarray, bend: np.ndarray, starts: np.ndarray, tolerance: float) -> np.ndarray:
    """For each axis and subject, what the spacing must be multiplied by."""
    exponent = -2 * np.pi**2 / np.maximum(bend, 0.4)
    errors = np.stack(
        [np.add.reduceat(2 * share * np.exp(exponent / shrink**2), starts, 1) for shrink in _SHRINKS[:-1]]
    )
    # A new spacing aims below the tolerance, so that it passes the next look.
    return _SHRINKS[np.where(errors[0] < tolerance, 0, (errors > tolerance / 2).sum(0))]
