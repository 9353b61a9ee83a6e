"""The covariance of a fit's parameters by the sandwich or the jackknife, from its units' scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zinflate.inference.freedom import Freedom
from zinflate.inference.leverage import Leverage
from zinflate.inference.shoulders import GradientFall, allowing_for_shoulders
from zinflate.inference.units import Units
from zinflate.storage import stored

# With fewer units, the jackknife may only widen the model's errors.
FEW_UNITS = 6
# One-sided tests at about 1% each: of all parameters together, and of the largest of some ten.
_Z_OVERALL, _Z_SINGLE = 2.33, 3.1
_LEAST_RATIO = 1.1


@stored("inference.component")
@dataclass(frozen=True, eq=False)
class Component:
    """The covariance `root @ root.T` that comes from one level of units, such as subjects or sites.

    `name` is those units' plural and `count` their number, which is 0 where the covariance is the model's.
    `extra_dependence` says that their scores vary more than the model allows, beyond chance.
    """

    root: np.ndarray
    freedom: Freedom
    name: str = ""
    count: int = 0
    extra_dependence: bool = False


@stored("inference.covariance")
@dataclass(frozen=True, eq=False)
class Covariance:
    """A sum of independent components, the last of which is that of the fit's own units."""

    components: tuple[Component, ...]

    @classmethod
    def of(
        cls,
        errors: str,
        axes: np.ndarray,
        units: Units,
        name: str,
        prior: np.ndarray | None = None,
        fall: GradientFall | None = None,
    ) -> Covariance:
        """The model's covariance is `axes @ axes.T`, where `axes` is (parameters, k) and leaves out flat directions.

        `units` are over those k coordinates (`Units.along`), and so is the precision of any `prior` or penalty.
        A likelihood that may have shoulders gives its gradient's `fall` in them too.
        """
        size = axes.shape[1]
        prior = np.zeros((size, size)) if prior is None else prior
        if errors == "model" or units.count < 2 or not size:
            return cls((Component(axes, Freedom(np.inf), name, 0 if errors == "model" else units.count),))
        rest = prior if units.other_products is None else prior + units.other_products
        if errors == "sandwich":
            extra = _exceeds_model(axes, units, units.scores, rest)
            return cls((Component(axes @ sandwich_root(units, prior), Freedom(np.inf), name, units.count, extra),))
        leverage = Leverage.of(units, prior)
        moves, alone = leverage.moves, leverage.alone
        meat = (moves.T * units.weights @ moves) * (1 - 1 / units.count) + rest
        # A unit cannot be checked where it is alone, so it is taken to depart from the model as the others do.
        meat += alone.T @ alone * max(1.0, np.trace(meat) / max(size - len(alone), 1))
        # A few units can agree by chance, which must not give an error of 0.
        least = np.eye(size) if units.count < FEW_UNITS else leverage.squares()
        shortfall = _root(least - meat)
        root = _root(meat + shortfall @ shortfall.T)
        freedom = Freedom.of(leverage, axes, units.count, units.others)
        extra = _exceeds_model(axes, units, moves, rest + alone.T @ alone)
        root = allowing_for_shoulders(root, fall) if extra and fall else root
        return cls((Component(axes @ root, freedom, name, units.count, extra),))

    @classmethod
    def modelled(cls, axes: np.ndarray) -> Covariance:
        """`axes @ axes.T`, with normal intervals."""
        return cls((Component(axes, Freedom(np.inf)),))

    @classmethod
    def joined(cls, covariances: Sequence[Covariance]) -> Covariance:
        return cls(tuple(component for covariance in covariances for component in covariance.components))

    @property
    def root(self) -> np.ndarray:
        return np.hstack([component.root for component in self.components])

    @property
    def extra_dependence(self) -> bool:
        return any(component.extra_dependence for component in self.components)

    def errors(self, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standard error and degrees of freedom of quantities with these gradients (quantities, parameters)."""
        scaled = [gradient @ component.root for component in self.components]
        variances = [np.einsum("qk,qk->q", own, own) for own in scaled]
        if len(variances) == 1:
            return np.sqrt(variances[0]), self.components[0].freedom(gradient)
        total = np.sum(variances, axis=0)
        with np.errstate(all="ignore"):
            # Satterthwaite's rule.
            squares = sum(
                (v / total) ** 2 / c.freedom(gradient) for v, c in zip(variances, self.components, strict=True)
            )
            return np.sqrt(total), np.where(total > 0, 1 / squares, np.inf)


def sandwich_root(units: Units, prior: np.ndarray | None = None) -> np.ndarray:
    """Of the plain sandwich, in coordinates where the model's covariance is the identity."""
    terms = units.scores.T * units.weights @ units.scores, units.other_products, prior
    return _root(np.sum([term for term in terms if term is not None], axis=0))


def _root(matrix: np.ndarray) -> np.ndarray:
    """Of a symmetric matrix's positive part."""
    sizes, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(sizes, 0))


def _exceeds_model(axes: np.ndarray, units: Units, moves: np.ndarray, rest: np.ndarray) -> bool:
    """White's (1982) comparison of the scores' variance with the information, overall and for each parameter.

    A score is too small by its unit's leverage and a move too large, so their product is about right. The test is
    of the ratio's log, because a few units often make up most of a large one.
    """
    lengths = np.linalg.norm(axes, axis=1)
    contrasts, size = (axes[lengths > 0] / lengths[lengths > 0, None]).T, axes.shape[1]
    terms = np.column_stack([(units.scores * moves).sum(1) / size, (units.scores @ contrasts) * (moves @ contrasts)])
    unlisted = np.append(np.trace(rest) / size, (rest @ contrasts * contrasts).sum(0))
    weights = units.weights
    mean = weights @ terms / weights.sum()
    ratio = weights @ terms + unlisted
    variance = weights @ (terms - mean) ** 2 + np.abs(unlisted * mean) * bool(units.others)
    # Few units can look alike by chance. Normal scores would have this variance.
    variance = np.maximum(variance, 2 * ratio**2 / units.count / np.append(size, np.ones(contrasts.shape[1])))
    with np.errstate(all="ignore"):
        z = np.where(ratio > _LEAST_RATIO, np.log(ratio) * ratio / np.sqrt(variance), 0.0)
    return bool(z[0] > _Z_OVERALL or z[1:].max() > _Z_SINGLE)
