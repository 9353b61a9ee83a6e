"""A regression's covariance by the jackknife or the sandwich: which units speak for which coefficients.

Subjects, or else rows, speak for most. A term that varies only between sites, and its interactions, can be checked
only against the sites, however many people they hold.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zinflate.engines.regression.climbs import Peak
from zinflate.engines.regression.sample import Sample
from zinflate.engines.regression.scaling import Scaling
from zinflate.engines.regression.scores import Scores, holds, unit_of
from zinflate.engines.regression.terms import Grouping, group_codes
from zinflate.errors import InputError
from zinflate.formula.design import Variable
from zinflate.inference.covariance import Covariance, sandwich_root
from zinflate.inference.shoulders import GradientFall
from zinflate.inference.units import Units

# With this many groups above the subjects, little precision is lost by taking them as the units of every term.
MANY_GROUPS = 50


class Level(NamedTuple):
    """Independent units: their plural, and each row's unit, or None where the units are the rows."""

    name: str
    codes: np.ndarray | None


class Sandwich(NamedTuple):
    """`covariance` is of the parameters, and `plain` the root of the plain sandwich over the position."""

    covariance: Covariance
    plain: np.ndarray


def own_level(sample: Sample) -> Level:
    """The units that the user named, or else the subjects or the many groups that hold them, or else the rows."""
    cluster, groupings = sample.terms.model.cluster, sample.terms.groupings
    if cluster:
        codes, count = group_codes(sample.rows, (cluster,))
        _check_cluster(sample, cluster, codes, count)
        return Level(f"groups of {cluster}", codes)
    level = Level(f"groups of {groupings[0].name}", sample.groups[0]) if groupings else Level("rows", None)
    for grouping, codes in zip(groupings[1:], sample.groups[1:], strict=True):
        if grouping.count >= MANY_GROUPS and level.codes is not None and holds(codes, level.codes):
            level = Level(f"groups of {grouping.name}", codes)
    return level


def _check_cluster(sample: Sample, cluster: str, codes: np.ndarray, count: int) -> None:
    if count < 2:
        raise InputError(f"cluster '{cluster}' has one value in the rows used; it needs several independent units.")
    if sample.groups and not holds(codes, subjects := sample.groups[0]):
        name, row = sample.terms.groupings[0].name, sample.rows.first(unit_of(subjects, codes)[subjects] != codes)
        raise InputError(
            f"The group of '{name}' in {row} has several values of cluster '{cluster}'. A cluster must hold whole "
            f"groups of '{name}'; if '{cluster}' lies within those, add (1 | {name}:{cluster}) to the formula instead."
        )


def sandwich(
    sample: Sample, scaling: Scaling, peak: Peak, axes: np.ndarray, prior: np.ndarray | None, to_parameters: np.ndarray
) -> Sandwich:
    """`axes @ axes.T` is the model's covariance of the position, and `prior` the precision of any penalty in it.
    The parameters are `to_parameters @ position`.

    Under `errors="model"` this is the jackknife, which shows whether those errors hold.
    """
    errors = "sandwich" if sample.terms.model.errors == "sandwich" else "jackknife"
    scores, covariances, plain = Scores(sample, scaling, peak), [], []
    coarse = np.concatenate([np.zeros(0, int), *(root[root >= 0] for root in scaling.roots[1:])])
    # The approximation over the coarse groups gives their SDs no scores, so those keep the model's errors.
    modelled, axes = _split(axes, -peak.hessian, np.eye(scaling.size)[:, coarse])
    if modelled.size:
        covariances.append(Covariance.modelled(to_parameters @ modelled))
        plain.append(modelled)
    for level, own in _levels(sample, scaling, -peak.hessian, axes):
        scored = own.copy()
        scored[coarse] = 0.0
        held = None if prior is None else own.T @ prior @ own
        units = scores.of_rows(scored) if level.codes is None else scores.of_groups(scored, level.codes)
        covariances.append(_covariance(errors, to_parameters @ own, units, level, held, _fall(sample, peak, own)))
        plain.append(own @ sandwich_root(units, held))
    return Sandwich(Covariance.joined(covariances), np.hstack(plain))


def _covariance(
    errors: str, axes: np.ndarray, units: Units, level: Level, prior: np.ndarray | None, fall: GradientFall | None
) -> Covariance:
    if level.codes is None and units.count <= axes.shape[1]:
        # A table with a parameter for each row leaves no residual to learn from.
        return Covariance.modelled(axes)
    (found,) = Covariance.of(errors, axes, units, level.name, prior, fall).components
    # The units also hold the groups of any factor that spans them.
    return Covariance((found if level.codes is None else dataclasses.replace(found, count=int(level.codes.max()) + 1),))


def _fall(sample: Sample, peak: Peak, axes: np.ndarray) -> GradientFall | None:
    """Only an inflated model's subjects can be explained in two ways, which gives its likelihood shoulders."""
    gradients_at = peak.gradients_at
    if gradients_at is None or sample.terms.model.zero != "inflated" or not sample.groups:
        return None
    return lambda steps: (peak.gradient - gradients_at(peak.position + steps @ axes.T)) @ axes


def _levels(
    sample: Sample, scaling: Scaling, information: np.ndarray, axes: np.ndarray
) -> Iterator[tuple[Level, np.ndarray]]:
    """Each level of units, the coarsest first, with its share of the `axes`."""
    own = own_level(sample)
    for grouping, codes in reversed(list(zip(sample.terms.groupings[1:], sample.groups[1:], strict=True))):
        if own.codes is not None and grouping.count <= own.codes.max() and holds(codes, own.codes):
            between, axes = _split(axes, information, _between(sample, scaling, grouping, codes))
            if between.size:
                yield Level(f"groups of {grouping.name}", codes), between
    if axes.size:
        yield own, axes


def _split(axes: np.ndarray, information: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Axes along `directions` (position, d), and the axes that are uncorrelated with those under the model."""
    if not directions.size or not axes.size:
        return axes[:, :0], axes
    along = axes.T @ information @ directions
    lengths = np.linalg.norm(along, axis=0)
    # A direction that the likelihood is flat along has no share in the axes.
    turn, sizes, _ = np.linalg.svd(along / np.where(lengths > 1e-3, lengths, np.inf))
    rank = int((sizes > 1e-7).sum())
    return axes @ turn[:, :rank], axes @ turn[:, rank:]


def _between(sample: Sample, scaling: Scaling, grouping: Grouping, codes: np.ndarray) -> np.ndarray:
    """The directions (position, d) of the coefficients that only the groups of this grouping can check: those with
    a random effect there or with a variable that is constant within groups, and those terms' margins."""
    found = []
    for part, design in sample.terms.designs.items():
        constant = {index for index, variable in enumerate(design.variables) if _constant(sample, variable, codes)}
        random = {effect.term for effect in grouping.effects if effect.part == part}
        terms, whitening = design.column_variables, scaling.fixed[part]
        leading = [term for term, name in zip(terms, design.names, strict=True) if term & constant or name in random]
        chosen = np.array([any(term <= other for other in leading) for term in terms], bool)[~whitening.aliased]
        directions = np.zeros((scaling.size, chosen.sum()))
        directions[scaling.coefficients[part]] = np.linalg.inv(whitening.transform[~whitening.aliased])[:, chosen]
        found.append(directions / np.linalg.norm(directions, axis=0))
    return np.hstack(found)


def _constant(sample: Sample, variable: Variable, codes: np.ndarray) -> bool:
    return all(holds(row, codes) for row in np.atleast_2d(variable.values(sample.rows)))
