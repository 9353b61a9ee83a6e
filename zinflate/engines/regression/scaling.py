"""The scale on which a model is fitted, and the way back to the user's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.terms import Grouping
from zinflate.errors import InputError
from zinflate.formula.design import INTERCEPT
from zinflate.formula.whitening import Whitening, whiten
from zinflate_kernels.regression.layout import ordered_parts


@dataclass(frozen=True, eq=False)
class ScaledEffects:
    """A grouping's effects in the kernels' order, with whitened `slopes` (effects, rows).

    The user's effects are `transform @ effects`. `free` marks the entries of the lower-triangular root.
    """

    parts: tuple[str, ...]
    slopes: np.ndarray
    transform: np.ndarray
    free: np.ndarray
    count: int


@dataclass(frozen=True, eq=False)
class Scaling:
    """A position holds each part's whitened coefficients, then each grouping's free root entries by row."""

    fixed: dict[str, Whitening]
    random: tuple[ScaledEffects, ...]
    # Parts that are one number for all rows.
    constant: frozenset[str]

    @classmethod
    def of(cls, sample: Sample) -> Scaling:
        terms, covariates = sample.terms, sample.covariates
        designs = {design: part for part, design in terms.designs.items()}
        whitened = {design: whiten(covariates.fixed[part]) for design, part in designs.items()}
        order = ordered_parts(terms.model.distribution)
        random = (
            _scale_effects(g, slopes, order) for g, slopes in zip(terms.groupings, covariates.slopes, strict=True)
        )
        varying = {effect.part for grouping in terms.groupings for effect in grouping.effects} | set(covariates.offsets)
        constant = frozenset(
            part for part, d in terms.designs.items() if d.names == (INTERCEPT,) and part not in varying
        )
        return cls({part: whitened[design] for part, design in terms.designs.items()}, tuple(random), constant)

    @cached_property
    def coefficients(self) -> dict[str, np.ndarray]:
        """Where each part's coefficients lie in a position."""
        sizes = [len(whitening.columns) for whitening in self.fixed.values()]
        return dict(zip(self.fixed, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))

    @cached_property
    def coefficient_count(self) -> int:
        return sum(map(len, self.coefficients.values()))

    @property
    def aliased(self) -> np.ndarray:
        """Which of the user's coefficients are left out."""
        return np.concatenate([whitening.aliased for whitening in self.fixed.values()])

    @cached_property
    def roots(self) -> list[np.ndarray]:
        """Where each entry of each root lies in a position; -1 where it is fixed at 0."""
        found, start = [], self.coefficient_count
        for effects in self.random:
            found.append(np.where(effects.free, start + effects.free.cumsum().reshape(effects.free.shape) - 1, -1))
            start += effects.free.sum()
        return found

    @cached_property
    def size(self) -> int:
        return self.coefficient_count + sum(int(effects.free.sum()) for effects in self.random)

    @cached_property
    def reach(self) -> np.ndarray:
        """The most that a unit step of each coordinate moves any row's predictor."""
        found = np.ones(self.size)
        for part, where in self.coefficients.items():
            columns = self.fixed[part].columns
            found[where] = np.maximum(columns.max(axis=1), -columns.min(axis=1))
        return found

    @cached_property
    def to_user(self) -> np.ndarray:
        """The matrix that turns a position into the parameters that `Terms` describes."""
        bands = []
        for part, where in self.coefficients.items():
            bands.append(np.zeros((len(self.fixed[part].transform), self.size)))
            bands[-1][:, where] = self.fixed[part].transform
        for effects, where in zip(self.random, self.roots, strict=True):
            entries = where[..., None] == np.arange(self.size)
            bands.append(np.tensordot(effects.transform, entries, 1).reshape(-1, self.size))
        return np.vstack(bands)

    def position_of(self, parameters: np.ndarray) -> np.ndarray:
        """The inverse of `to_user`."""
        sizes = np.maximum(np.linalg.norm(self.to_user, axis=1), 1e-300)
        return np.linalg.lstsq(self.to_user / sizes[:, None], parameters / sizes, rcond=1e-15)[0]


def _scale_effects(grouping: Grouping, slopes: np.ndarray, part_order: tuple[str, ...]) -> ScaledEffects:
    effects = grouping.effects
    transform = np.zeros((len(effects),) * 2)
    # Only effects that are correlated and in one part can be mixed without changing the model.
    for key in {(effect.part, effect.block) for effect in effects}:
        members = [j for j, effect in enumerate(effects) if (effect.part, effect.block) == key]
        whitening = whiten(slopes[members])
        if whitening.aliased.any():
            label = effects[members[whitening.aliased.argmax()]].label
            raise InputError(f"The random slope '{label}' of '{grouping.name}' is 0 or repeats the others.")
        transform[np.ix_(members, members)] = whitening.transform
    order = sorted(range(len(effects)), key=lambda j: part_order.index(effects[j].part))
    transform, blocks = transform[:, order], np.array([effects[j].block for j in order])
    parts = tuple(effects[j].part for j in order)
    return ScaledEffects(parts, transform.T @ slopes, transform, np.tril(blocks[:, None] == blocks), grouping.count)
