"""Find the parts of a posterior that its mode and curvature do not show: flat tails and distant lobes.

No diagnostic of importance weights can see mass where no proposal falls, so it is looked for beforehand, along
the profile of each parameter. Only values of the density are needed. Distances are in SDs at the mode.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from zinflate.sampling.proposals import StudentT

Density = Callable[[np.ndarray], np.ndarray]  # from (..., parameters) to log densities (...)

# A profile is followed until it is this many log units below the mode.
DEPTH = 12.0
# The distances at which every direction is probed. A well-identified posterior costs little more than these.
_PROBES = np.array([6.5, 11.0])
_WIDEST_AXES = 6
# Besides the suspect ones, this many probes with the gentlest falls are followed uphill, by these shares of a step.
_UPHILL, _STEP_SHARES = 3, np.array([0.1, 0.25, 0.5, 1.0, 3.0])
# Where a profile is visited: first to learn whether it has a tail, then to cover that tail.
_COARSE, _FINE = 3.0 * 2.0 ** np.arange(9), 2.5 * 1.55 ** np.arange(14)
# What a stretch must add to its parameter's variance to show that there is a tail, and to be covered if there is one.
_TAIL_VARIANCE, _LEAST_VARIANCE = 0.1, 0.01
# A stretch with less of a variance than this borrows its curvature, which is dear to find, from a neighbour.
_MINOR_SHARE = 0.05
_MOST_CLIMBS, _MOST_AT_ONCE, _MOST_CANDIDATES, _MOST_TAILS_COMBINED = 6, 24, 150, 4
_SQRT_2PI = np.sqrt(2 * np.pi)


class _Stretch(NamedTuple):
    """The part of a profile that has the length `span` around `point`.

    `steps` are each parameter's SD given the others. `log_mass` is relative to the normal approximation's.
    """

    direction: np.ndarray
    distance: float
    point: np.ndarray
    span: np.ndarray
    steps: np.ndarray
    log_mass: float

    @property
    def log_variance(self) -> float:
        return self.log_mass + 2 * np.log(self.distance)


class Tail(NamedTuple):
    """A law that covers a part of the posterior.

    `log_mass` is relative to the mode's. `log_share` is the part's share of the variance in its own direction.
    """

    law: StudentT
    log_mass: float
    log_share: float


def find_tails(density: Density, normal: StudentT) -> list[Tail]:
    """What `normal`, the approximation at the mode, misses."""
    directions = _directions(normal.scale)
    probes = normal.centre + _PROBES[:, None, None] * (directions @ normal.scale)
    values = density(np.vstack([normal.centre, *probes]))
    if not np.isfinite(top := values[0]):
        return []
    near, far = top - values[1:].reshape(len(_PROBES), -1)
    suspect = _suspect(near, far)
    profiles = _Profiles(density, normal, top)
    walk = profiles.walk(directions, _COARSE, np.where(far < DEPTH, _PROBES[1], suspect), DEPTH)
    # The normal approximation accounts for some mass at the nearest distance.
    coarse = [stretch for stretch in _adding(walk, _TAIL_VARIANCE) if stretch.log_mass > 3 - stretch.distance**2 / 2]
    reach = [max((own.distance for own in coarse if (own.direction == each).all()), default=0) for each in directions]
    fine = _adding(profiles.walk(directions, _FINE, np.array(reach), DEPTH + 4), _LEAST_VARIANCE)
    gentlest = np.argsort(np.where(suspect, -np.inf, far))[: suspect.sum() + _UPHILL]
    gentlest = gentlest[far[gentlest] < 0.4 * _PROBES[1] ** 2]
    lobes = _adding(profiles.lobes(probes[1, gentlest], top - far[gentlest]), _TAIL_VARIANCE)
    # A profile can lose its ridge, or never meet it, where another profile or a lobe leads further its way.
    for direction in directions if (found := [*fine, *coarse, *lobes]) else ():
        farthest = max(found, key=lambda stretch: direction @ stretch.point)
        distance = direction @ (farthest.point - normal.centre)
        if distance > max([_COARSE[0], *(1.2 * own.distance for own in found if (own.direction == direction).all())]):
            start = farthest._replace(direction=direction, distance=distance, span=farthest.point - normal.centre)
            fine += _adding(profiles.onward(start, _FINE, 0, DEPTH + 4), _LEAST_VARIANCE)
    tails = _cover(profiles, fine, [*coarse, *lobes])
    return tails + _combinations(density, normal, top, tails) if len(tails) > 1 else tails


def _directions(covariance: np.ndarray) -> np.ndarray:
    """Linear combinations of the parameters that have an SD of 1, followed by their negatives."""
    # The coefficient of a rare group is a combination of parameters, but one that is poorly determined.
    size = len(covariance)
    directions = np.vstack([np.eye(size), np.linalg.eigh(covariance)[1].T[-_WIDEST_AXES:]])
    directions /= np.sqrt((directions @ covariance * directions).sum(axis=1, keepdims=True))
    # Every parameter stays, since two that move together at the mode may part in a tail.
    repeated = np.abs(directions[size:] @ covariance @ directions[:size].T).max(axis=1) > 0.95
    directions = np.vstack([directions[:size], directions[size:][~repeated]])
    return np.vstack([directions, -directions])


def _suspect(near: np.ndarray, far: np.ndarray) -> np.ndarray:
    """The directions whose falls at the two probes are far from those of a normal law."""
    opposite, normal = np.roll(near, len(near) // 2), _PROBES[0] ** 2 / 2
    # A straight line soon leaves a curved ridge, so a flat tail can show as a steep fall on the other side, or on both.
    lopsided = opposite > 3 * np.minimum(near, normal)
    curved = (near + opposite > 3 * normal) & (near < 1.3 * opposite)
    return (np.minimum(near, far) < DEPTH) | lopsided | curved


def _adding(stretches: Iterator[_Stretch], variance: float) -> list[_Stretch]:
    return [stretch for stretch in stretches if stretch.log_variance > np.log(variance)]


def _cover(profiles: _Profiles, fine: list[_Stretch], others: list[_Stretch]) -> list[Tail]:
    """Laws for the stretches, from the weightiest down. The `fine` ones of a profile do not overlap."""

    def log_share(stretch: _Stretch) -> float:
        rest = [own.log_variance for own in fine if own is not stretch and (own.direction == stretch.direction).all()]
        return stretch.log_variance - float(np.logaddexp.reduce([0, stretch.log_variance, *rest]))

    tails, curvatures = list[Tail](), list[np.ndarray]()
    for stretch in sorted([*fine, *others], key=log_share, reverse=True):
        # The profiles of correlated parameters run along the same ridge.
        if len(tails) == _MOST_AT_ONCE or _covered(stretch.point, tails):
            continue
        if not curvatures or log_share(stretch) > np.log(_MINOR_SHARE):
            curvatures.append(profiles.curvature(stretch))
        else:
            curvatures.append(curvatures[np.argmin([tail.law.squares(stretch.point[None]) for tail in tails])])
        tails.append(Tail(profiles.component(stretch, curvatures[-1]), stretch.log_mass, log_share(stretch)))
    return tails


def _covered(point: np.ndarray, tails: list[Tail]) -> bool:
    return any(tail.law.squares(point[None])[0] < 1.5 for tail in tails)


def _combinations(density: Density, normal: StudentT, top: float, tails: list[Tail]) -> list[Tail]:
    """Where several parameters are in their tails at once, which no one profile visits.

    Tails combine if their falls add up, as they do for parameters that are independent.
    """
    whiten = np.linalg.inv(np.linalg.cholesky(normal.scale))
    moves = np.array([tail.law.centre for tail in tails]) - normal.centre
    falls, found, others = top - density(normal.centre + moves), list[Tail](), moves @ whiten.T
    parents = list(zip(tails, falls, strict=True))
    for _ in range(_MOST_TAILS_COMBINED - 1):
        children = []
        for (law, log_mass, log_share), fall in parents:
            white = whiten @ (law.centre - normal.centre)
            for j in np.flatnonzero(
                np.abs(others @ white) < 0.3 * np.linalg.norm(white) * np.linalg.norm(others, axis=1)
            ):
                share = max(log_share + tails[j].log_mass, log_mass + tails[j].log_share)
                if share > np.log(_LEAST_VARIANCE):
                    moved = replace(law, centre=law.centre + moves[j])
                    children.append((Tail(moved, log_mass + tails[j].log_mass, share), fall + falls[j], j))
        parents = []
        for child, fall, j in sorted(children, key=lambda child: -child[0].log_share)[:_MOST_CANDIDATES]:
            if len(parents) == _MOST_AT_ONCE:
                break
            if not _covered(child.law.centre, tails + found) and top - density(child.law.centre[None])[0] < fall + 3:
                sizes, axes = np.linalg.eigh(whiten @ (tails[j].law.scale - normal.scale) @ whiten.T)
                wider = np.linalg.solve(whiten, axes * np.sqrt(np.maximum(sizes, 0)))
                found.append(child._replace(law=replace(child.law, scale=child.law.scale + wider @ wider.T)))
                parents.append((found[-1], fall))
    return found


@dataclass(frozen=True, eq=False)
class _Profiles:
    """The highest density at each value of a linear combination of the parameters. `top` is that at the mode."""

    density: Density
    normal: StudentT
    top: float

    def walk(
        self, directions: np.ndarray, distances: np.ndarray, reach: np.ndarray, depth: float
    ) -> Iterator[_Stretch]:
        """Follow each profile with a positive `reach` that far, and on until its marginal density is `depth` down."""
        for direction, own in zip(directions[reach > 0], reach[reach > 0], strict=True):
            span = direction @ self.normal.scale
            start = _Stretch(direction, 0.0, self.normal.centre, span, self._steps_at_mode, 0.0)
            yield from self.onward(start, distances, own, depth)

    def onward(self, last: _Stretch, distances: np.ndarray, reach: float, depth: float) -> Iterator[_Stretch]:
        direction = last.direction
        for distance in distances[distances > 1.2 * last.distance]:
            # A ridge goes on as it came, or flattens so that nothing else moves.
            gap, ways = distance - last.distance, np.array([last.span, direction * last.steps**2])
            starts = last.point + gap * ways / (ways @ direction)[:, None]
            point, steps, height = self._climbed(starts[self.density(starts).argmax()], last.steps, direction, depth)
            last = _Stretch(direction, distance, point, point - last.point, steps, height + np.log(gap / _SQRT_2PI))
            yield last
            if height < -depth and distance >= reach:
                return

    def lobes(self, starts: np.ndarray, heights: np.ndarray) -> Iterator[_Stretch]:
        """Lobes that lie off every profile: from near one, a step uphill leads to it and not back to the mode."""
        centre, root = self.normal.centre, np.linalg.cholesky(self.normal.scale)
        around = self.density(starts[:, None] + 0.2 * root.T)
        moves = -_falls(heights[:, None], around) / 0.2 @ root.T
        tries = starts[:, None] + _STEP_SHARES[:, None] * moves[:, None]
        for points, values in zip(tries, self.density(tries), strict=True):
            point, fall = points[values.argmax()][None], self.top - values.max()
            square = self.normal.squares(point)[0]
            if fall < min(DEPTH, square / 2 - DEPTH):
                direction = np.linalg.solve(self.normal.scale, point[0] - centre) / np.sqrt(square)
                point, steps, height = self._climbed(point[0], self._steps_at_mode, direction, DEPTH)
                yield _Stretch(direction, np.sqrt(square), point, 2.5 * direction @ self.normal.scale, steps, height)

    def curvature(self, stretch: _Stretch) -> np.ndarray:
        """By differences, in units of the stretch's steps."""
        moves, (first, second) = np.diag(stretch.steps), np.triu_indices(len(stretch.steps), 1)
        offsets = np.vstack([0 * stretch.point, moves, -moves, moves[first] + moves[second]])
        values = self.density(stretch.point + offsets)
        up, down, both = np.split(_falls(values[0], values[1:]), [len(moves), 2 * len(moves)])
        curvature = np.diag(up + down)
        curvature[first, second] = curvature[second, first] = both - up[first] - up[second]
        return curvature

    def component(self, stretch: _Stretch, curvature: np.ndarray) -> StudentT:
        """The normal approximation across the profile, spread along the stretch."""
        across = null_space((stretch.direction * stretch.steps)[None])
        sizes, axes = np.linalg.eigh(across.T @ curvature @ across)
        root = stretch.steps[:, None] * across @ axes / np.sqrt(np.maximum(np.abs(sizes), self._least_curvature))
        scale = root @ root.T + np.outer(stretch.span, stretch.span) / 3
        return StudentT(stretch.point, scale, self.normal.degrees)

    @property
    def _steps_at_mode(self) -> np.ndarray:
        return np.diag(np.linalg.inv(self.normal.scale)) ** -0.5

    @property
    def _curvature_at_mode(self) -> np.ndarray:
        """In units of `_steps_at_mode`."""
        return np.linalg.inv(self.normal.scale) * np.outer(self._steps_at_mode, self._steps_at_mode)

    @property
    def _least_curvature(self) -> float:
        return min(0.25, np.linalg.eigvalsh(self._curvature_at_mode)[0])

    def _climbed(
        self, point: np.ndarray, steps: np.ndarray, direction: np.ndarray, depth: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The highest point with the same `direction @ point`, its steps, and its log marginal density."""
        axes, height = np.eye(len(point)), -np.inf
        for _ in range(_MOST_CLIMBS):
            values = self.density(point + np.vstack([0 * point, axes, -axes]) * steps)
            if not np.isfinite(values[0]):
                break
            up, down = np.split(_falls(values[0], values[1:]), 2)
            growth = np.maximum(up + down, 0.1) ** -0.5
            steps = steps * growth
            gradient, held = (down - up) / 2 * growth, direction * steps
            # The parameters' correlations at the mode may or may not hold here, so a move is tried with and without.
            moves = np.array([_move(gradient, held, guess) for guess in (np.linalg.inv(self._curvature_at_mode), axes)])
            # Where a zero part vanishes its slopes are free, so a low tail can hold much mass by its width.
            others = 1 - held**2 / (held @ held)
            height = values[0] - self.top + others @ np.log(steps / self._steps_at_mode)
            gain, rescaled = (moves @ gradient).max() / 2, np.abs(others * np.log(growth)).max() > 0.7
            if not (gain > 0.5 or rescaled) or height + 1.5 * gain < -depth - 2:
                break
            tries = point + np.vstack([share * moves for share in (1, 0.5, 0.15)]) * steps
            found = self.density(tries)
            if (rise := found.max() - values[0]) > 0:
                point, height = tries[found.argmax()], height + rise
            if rise < 1 and not rescaled:
                break
        return point, steps, height


def _falls(centre: np.ndarray, around: np.ndarray) -> np.ndarray:
    """Bounded, so that a step outside the support counts as a steep fall."""
    return np.minimum(centre - around, 50.0)


def _move(gradient: np.ndarray, held: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The Newton step that leaves `held @ point` as it is."""
    free, back = covariance @ gradient, covariance @ held
    return free - back * (held @ free) / (held @ back)
