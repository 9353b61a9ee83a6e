"""Whether one regression is a special case of another, and how many boundaries that puts it on."""

import itertools
from typing import NamedTuple

import numpy as np

from zinflate.engines.regression.result import RegressionFit
from zinflate.engines.regression.sample import Sample
from zinflate.formula.whitening import whiten

# The family that each dispersed one becomes when its extra variance goes to 0.
LIMITS = {"negbin": "poisson", "negbin1": "poisson", "betabinomial": "binomial"}


class Nesting(NamedTuple):
    """`added` names what the larger model adds on a boundary; `boundaries` counts those parameters."""

    added: tuple[str, ...]
    boundaries: int


def nesting(small: RegressionFit, large: RegressionFit) -> Nesting | None:
    inner, outer = small.model.distribution, large.model.distribution
    new_parts = [part for part in outer.parts if part not in inner.parts]
    same_family = inner.family in (outer.family, LIMITS.get(outer.family))
    same_zero = inner.zero == outer.zero or (inner.zero, outer.zero) == ("none", "inflated")
    if not (same_family and same_zero) or set(inner.parts) - set(outer.parts) or small.n_params > large.n_params:
        return None
    if "ceiling" in new_parts and outer.zero == "hurdle":
        return None
    if not np.array_equal(small.sample.covariates.trials, large.sample.covariates.trials):
        return None
    fewer, more = set(random_parameters(small)), set(random_parameters(large))
    if not (fewer <= more and all(_spans(large.sample, small.sample, part) for part in inner.parts)):
        return None
    new_effects = sum(len(effects) == 1 for effects in more - fewer)
    boundaries = new_effects + sum(len(large.terms.designs[part].names) for part in new_parts)
    return Nesting((*new_parts, *["variance"] * bool(new_effects)), boundaries)


def random_parameters(fit: RegressionFit) -> list[frozenset[object]]:
    """The effect of each SD and the two of each correlation, in the order of `quantities`.

    A grouping is known by how it splits the rows.
    """
    found: list[frozenset[object]] = []
    for grouping, codes in zip(fit.terms.groupings, fit.sample.groups, strict=True):
        split = np.sort(np.unique(codes, return_index=True)[1]).tobytes()
        for members in grouping.blocks:
            own = [(split, grouping.effects[j].label) for j in members]
            found += [frozenset(effects) for size in (1, 2) for effects in itertools.combinations(own, size)]
    return found


def _spans(large: Sample, small: Sample, part: str) -> bool:
    """Whether the larger model's predictor can equal any of the smaller one's."""
    big, little = large.covariates, small.covariates
    shift = little.offsets.get(part, 0.0) - big.offsets.get(part, np.zeros(len(large.y)))
    if np.array_equal(big.fixed[part], little.fixed[part]) and not shift.any():
        return True
    return bool(whiten(np.vstack([big.fixed[part], little.fixed[part], shift])).aliased[len(big.fixed[part]) :].all())
