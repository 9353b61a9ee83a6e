"""The laws that importance sampling draws from, and how they learn from weighted points."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

MOST_LOBES = 6
# A point with this many times the mean weight, this far out on some axis, marks a lobe that is missed.
_MISSED, _FAR = 15.0, 2.5
_LEAST_SHARE = 0.08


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
        root = np.linalg.cholesky(self.scale)
        squares = (np.linalg.solve(root, (points - self.centre).T) ** 2).sum(axis=0)
        return -(self.degrees + len(root)) / 2 * np.log1p(squares / self.degrees) - np.log(np.diag(root)).sum()

    def refitted(self, points: np.ndarray, weights: np.ndarray) -> "StudentT":
        """Moved towards the weighted moments, each as far as the weights' effective size can support."""
        size, dimension = 1 / np.sum(weights**2), len(self.centre)
        root = np.linalg.cholesky(self.scale)
        standard = np.linalg.solve(root, (points - self.centre).T).T
        mean = weights @ standard
        covariance = (standard - mean).T * weights @ (standard - mean)
        trust = size / (size + 10)
        variances = trust * np.diag(covariance) + 1 - trust
        joint_trust = trust * size / (size + dimension**2)
        covariance = joint_trust * (covariance - np.diag(np.diag(covariance))) + np.diag(variances)
        return StudentT(self.centre + trust * root @ mean, root @ covariance @ root.T, self.degrees)


@dataclass(frozen=True)
class Mixture:
    """A t law for each lobe of a posterior, such as the one where a subgroup has excess zeros after all."""

    lobes: tuple[StudentT, ...]
    shares: np.ndarray

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        counts = random.multinomial(count, self.shares)
        return np.concatenate([lobe.draw(random, own) for lobe, own in zip(self.lobes, counts, strict=True)])

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return logsumexp(self._by_lobe(points), axis=0)

    def refitted(self, points: np.ndarray, weights: np.ndarray) -> "Mixture":
        """One step of EM. No lobe is starved, so that its share can recover."""
        owned = softmax(self._by_lobe(points), axis=0) * weights + 1e-300
        lobes = tuple(lobe.refitted(points, own / own.sum()) for lobe, own in zip(self.lobes, owned, strict=True))
        shares = np.maximum((self.shares + owned.sum(axis=1)) / 2, _LEAST_SHARE)
        return Mixture(lobes, shares / shares.sum())

    def extended(self, points: np.ndarray, log_target: np.ndarray, log_mean_weight: float) -> "Mixture":
        """With a new lobe near the point that this mixture misses most, if it misses any."""
        excess = log_target - self.log_density(points) - log_mean_weight
        missed = points[excess.argmax()]
        nearest = self.lobes[self._by_lobe(missed[None]).argmax()]
        root = np.linalg.cholesky(nearest.scale)
        standard = np.linalg.solve(root, missed - nearest.centre)
        # In many dimensions weights vary by chance, and a point is noise except where it lies far out.
        far = standard**2 > max(_FAR**2, 0.3 * standard @ standard)
        if len(self.lobes) == MOST_LOBES or not (excess.max() > np.log(_MISSED) and far.any()):
            return self
        lobe = replace(nearest, centre=nearest.centre + root @ np.where(far, standard, standard / 3))
        return Mixture((*self.lobes, lobe), np.append(0.75 * self.shares, 0.25))

    def _by_lobe(self, points: np.ndarray) -> np.ndarray:
        return np.log(self.shares)[:, None] + [lobe.log_density(points) for lobe in self.lobes]
