"""The laws that importance sampling draws from, and how they learn from weighted points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

# A point with this many times the mean weight, this far out on some axis, marks a lobe that is missed.
_MISSED, _FAR = 15.0, 2.5


@dataclass(frozen=True)
class StudentT:
    centre: np.ndarray
    scale: np.ndarray
    degrees: float

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        standard = random.standard_normal((count, len(self.centre)))
        standard *= np.sqrt(self.degrees / random.chisquare(self.degrees, (count, 1)))
        return self.centre + standard @ np.linalg.cholesky(self.scale).T

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant that depends on the dimension and the degrees alone."""
        power = (self.degrees + len(self.centre)) / 2
        return -power * np.log1p(self.squares(points) / self.degrees) + np.log(np.diag(self._whitening)).sum()

    def squares(self, points: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distances from the centre."""
        return (((points - self.centre) @ self._whitening) ** 2).sum(axis=1)

    @cached_property
    def _whitening(self) -> np.ndarray:
        return np.linalg.inv(np.linalg.cholesky(self.scale)).T

    def refitted(self, points: np.ndarray, weights: np.ndarray, inertia: float) -> StudentT:
        """Moved towards the weighted moments; the present ones count as `inertia` effective points."""
        size, dimension = 1 / np.sum(weights**2), len(self.centre)
        root = np.linalg.cholesky(self.scale)
        standard = np.linalg.solve(root, (points - self.centre).T).T
        mean = weights @ standard
        covariance = (standard - mean).T * weights @ (standard - mean)
        trust = size / (size + inertia)
        variances = trust * np.diag(covariance) + 1 - trust
        joint_trust = trust * size / (size + dimension**2)
        covariance = joint_trust * (covariance - np.diag(np.diag(covariance))) + np.diag(variances)
        return StudentT(self.centre + trust * root @ mean, root @ covariance @ root.T, self.degrees)


@dataclass(frozen=True)
class Mixture:
    """A t law for each lobe of a posterior, such as the one where a subgroup has excess zeros after all."""

    lobes: tuple[StudentT, ...]
    shares: np.ndarray
    inertia: float = 10.0
    most_lobes: int = 6
    least_share: float = 0.08

    @classmethod
    def with_tails(cls, normal: StudentT, laws: Sequence[StudentT], log_shares: Sequence[float]) -> Mixture:
        """The tails' `laws` divide half of the proposals, the more to those with the larger shares of a variance."""
        shares = np.append(0.5, 0.3 * softmax(np.array(log_shares) / 2) + 0.2 / len(laws))
        # Each law sees few points, and was fitted to the density itself.
        return cls((normal, *laws), shares, 10.0 + 3 * len(normal.centre), len(laws) + 12, 0.2 / (len(laws) + 3))

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        counts = random.multinomial(count, self.shares)
        return np.concatenate([lobe.draw(random, own) for lobe, own in zip(self.lobes, counts, strict=True)])

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return logsumexp(self._by_lobe(points), axis=0)

    def refitted(self, points: np.ndarray, weights: np.ndarray) -> Mixture:
        """One step of EM. No lobe is starved, so that its share can recover."""
        owned = softmax(self._by_lobe(points), axis=0) * weights + 1e-300
        pairs = zip(self.lobes, owned, strict=True)
        lobes = tuple(lobe.refitted(points, own / own.sum(), self.inertia) for lobe, own in pairs)
        shares = np.maximum((self.shares + owned.sum(axis=1)) / 2, self.least_share)
        return replace(self, lobes=lobes, shares=shares / shares.sum())

    def with_envelope(self, points: np.ndarray, weights: np.ndarray) -> Mixture:
        """With one more law, as wide as the whole posterior, for whatever lies between the others."""
        centre, main = weights @ points, self.lobes[0]
        scale = (points - centre).T * weights @ (points - centre)
        return self._with(StudentT(centre, 0.9 * scale + 0.1 * main.scale, main.degrees), 0.2)

    def extended(self, points: np.ndarray, log_target: np.ndarray, log_mean_weight: float) -> Mixture:
        """With a new lobe near the point that this mixture misses most, if it misses any."""
        excess = log_target - self.log_density(points) - log_mean_weight
        missed = points[excess.argmax()]
        nearest = self.lobes[self._by_lobe(missed[None]).argmax()]
        root = np.linalg.cholesky(nearest.scale)
        standard = np.linalg.solve(root, missed - nearest.centre)
        # In many dimensions weights vary by chance, and a point is noise except where it lies far out.
        far = standard**2 > max(_FAR**2, 0.3 * standard @ standard)
        if len(self.lobes) == self.most_lobes or not (excess.max() > np.log(_MISSED) and far.any()):
            return self
        lobe = replace(nearest, centre=nearest.centre + root @ np.where(far, standard, standard / 3))
        return self._with(lobe, 0.25)

    def _with(self, lobe: StudentT, share: float) -> Mixture:
        return replace(self, lobes=(*self.lobes, lobe), shares=np.append((1 - share) * self.shares, share))

    def _by_lobe(self, points: np.ndarray) -> np.ndarray:
        return np.log(self.shares)[:, None] + [lobe.log_density(points) for lobe in self.lobes]
